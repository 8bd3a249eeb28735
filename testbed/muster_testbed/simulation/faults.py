"""The faults that strike at a moment of their own. Each returns what it struck, or nothing if there was no victim."""

import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from muster_testbed.simulation.home import Machine
from muster_testbed.simulation.loop import Host, Loop, Process, current
from muster_testbed.simulation.network_faults import NetworkFaults
from muster_testbed.simulation.sites import Allocation, BatchSystem
from muster_testbed.simulation.streams import Streams

_LONGEST = 60.0


class Faults:
    def __init__(
        self,
        loop: Loop,
        machine: Machine,
        systems: list[BatchSystem],
        network_faults: NetworkFaults,
        streams: Streams,
        chance: random.Random,
    ) -> None:
        self._loop = loop
        self._machine = machine
        self._systems = systems
        self._network_faults = network_faults
        self._streams = streams
        self._chance = chance
        self.set_back = 0
        """A clock that is set back while a daemon is down can delay its timers by as much."""
        self.kinds: dict[str, Callable[[], str]] = {
            "daemon killed": self._kill_daemon,
            "daemon stopped in good order": self._stop_daemon,
            "daemon frozen": self._freeze_daemon,
            "disk full": self._fill_disk,
            "clock stepped": self._step_clock,
            "batch system away": self._lose_batch_system,
            "batch system forgetful": self._confuse_batch_system,
            "pilot killed": self._on_a_pilot(self._kill_pilot),
            "pilot evicted": self._on_a_pilot(BatchSystem.evict),
            "pilot started again": self._on_a_pilot(self._requeue_pilot),
            "pilot frozen": self._on_a_pilot(self._freeze_pilot),
            "node frozen": self._on_a_pilot(self._freeze_node),
            "node crashed": self._on_a_pilot(self._crash_node),
            "link cut": self._on_a_pilot(self._cut_link),
        }

    def _while(self) -> float:
        """The time at which a fault ends. Most are short."""
        return self._loop.now + _LONGEST * self._chance.random() ** 2

    def _daemon(self) -> Process:
        return self._chance.choice(list(self._machine.daemons.values()))

    def _kill_daemon(self) -> str:
        victims = list(self._machine.daemons.values()) if self._chance.random() < 0.2 else [self._daemon()]
        for each in victims:
            each.kill()
        return ", ".join(each.name for each in victims)

    def _stop_daemon(self) -> str:
        daemon = self._daemon()
        daemon.at(0, lambda: self._machine.runs[daemon.name].stop())
        return daemon.name

    def _freeze_daemon(self) -> str:
        self._freeze(daemon := self._daemon())
        return daemon.name

    def _freeze(self, process: Process) -> None:
        def thaw() -> None:
            process.stopped = False
            process.resume()

        process.stopped = True
        current.get().at(self._while(), thaw)

    def _fill_disk(self) -> str:
        self._machine.full_until = self._loop.now + self._chance.uniform(0.1, 3)
        return "at home"

    def _step_clock(self) -> str:
        nodes = [each.node for system in self._systems for each in system.allocations.values() if each.listed]
        host = self._chance.choice(nodes) if nodes and self._chance.random() < 0.3 else self._machine.host
        step = self._chance.choice([2, 90, 3600]) * self._chance.choice([-1, 1])
        host.offset += step
        self.set_back += max(-step, 0)
        return f"{host.name}, by {step} s"

    def _lose_batch_system(self) -> str:
        system = self._chance.choice(self._systems)
        system.away_until = self._while()
        return system.login.name

    def _confuse_batch_system(self) -> str:
        system = self._chance.choice(self._systems)
        system.forgetful_until = self._while()
        return system.login.name

    def _on_a_pilot(self, fault: Callable[[BatchSystem, Allocation], None]) -> Callable[[], str]:
        def strike() -> str:
            live = [(s, each) for s in self._systems for each in s.allocations.values() if each.listed and each.pilot]
            busy = [pair for pair in live if any(keepers.busy for keepers in pair[1].keepers)]
            if not live:
                return ""
            system, allocation = self._chance.choice(live + 2 * busy)
            fault(system, allocation)
            return allocation.ticket.pilot

        return strike

    def _kill_pilot(self, system: BatchSystem, allocation: Allocation) -> None:
        assert allocation.pilot
        allocation.pilot.kill()

    def _requeue_pilot(self, system: BatchSystem, allocation: Allocation) -> None:
        self._kill_pilot(system, allocation)
        system.enqueue(allocation)

    def _freeze_pilot(self, system: BatchSystem, allocation: Allocation) -> None:
        assert allocation.pilot
        self._freeze(allocation.pilot)

    def _freeze_node(self, system: BatchSystem, allocation: Allocation) -> None:
        node = allocation.node

        def thaw() -> None:
            node.frozen = False
            for process in (*system.processes, *(each.process for each in allocation.keepers)):
                process.resume()

        node.frozen = node.was_frozen = True
        current.get().at(self._while(), thaw)

    def _cut_link(self, system: BatchSystem, allocation: Allocation) -> None:
        self._network_faults.cut_until[allocation.node] = self._while()
        if self._chance.random() < 0.5:
            self._streams.sever(allocation.node)

    def crash(self, node: Host) -> bool:
        """Returns whether it had a pilot."""
        found = [
            (s, each) for s in self._systems for each in s.allocations.values() if each.node is node and each.listed
        ]
        for system, allocation in found:
            self._crash_node(system, allocation)
        return bool(found)

    def _crash_node(self, system: BatchSystem, allocation: Allocation) -> None:
        node: Host = allocation.node
        self._streams.sever(node)
        for program in (program for keepers in allocation.keepers for program in keepers.busy):
            program.end(None)
        for process in (each for each in system.processes if each.host is node):
            process.kill()
        node.boots += 1
        if self._chance.random() < 0.2:
            shutil.rmtree(allocation.folder, ignore_errors=True)
        else:
            self._lose_unsynced(allocation.folder)

    def _lose_unsynced(self, folder: Path) -> None:
        """A pilot syncs nothing while it runs, so any of its files may come back cut short."""
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.name != "ticket" and self._chance.random() < 0.4:
                os.truncate(path, self._chance.randint(0, path.stat().st_size))
