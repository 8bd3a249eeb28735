"""Made-up batch systems, which run real pilots and collectors, and the adaptor by which the JSS reaches them."""

import asyncio
import fcntl
import random
import shutil
import signal
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from jss.model import PilotRecord, SiteTraits
from jss.pilot import collector, glidein
from jss.pilot.connection import link
from jss.pilot.framing import to_json
from jss.pilot.messages import Ticket
from jss.pilot.spool import TICKET, Spool
from jss.sites.adaptor import Adaptor, Facts, NodeType, NotSent, Presence, Sighting, SiteError
from muster.config.settings import SiteConfig
from muster_testbed.simulation.keepers import KeeperPool
from muster_testbed.simulation.loop import Host, Loop, Process, current
from muster_testbed.simulation.network_faults import NetworkFaults

_KILL_WAIT = 10.0
_LOCK_PATIENCE = 60.0


@dataclass(eq=False)
class Allocation:
    ticket: Ticket
    folder: Path
    node: Host
    queued: bool = True
    cancelled: bool = False
    """A batch system may start a job again, but not once its owner has cancelled it."""
    pilot: Process | None = None
    collector: Process | None = None
    keepers: list[KeeperPool] = field(default_factory=list)

    @property
    def listed(self) -> bool:
        return self.queued or bool(self.pilot and self.pilot.alive)

    @property
    def holds_lock(self) -> bool:
        alive = any(each and each.alive for each in (self.pilot, self.collector))
        return alive or any(each.busy for each in self.keepers)


class BatchSystem:
    """Every pilot has a node of its own, whose clock may be far out."""

    def __init__(self, loop: Loop, network_faults: NetworkFaults, folder: Path, chance: random.Random) -> None:
        self.allocations: dict[str, Allocation] = {}
        self.processes: list[Process] = []
        self.away_until = self.forgetful_until = 0.0
        self.walltime: int | None = None
        self.node_types: list[NodeType] = []
        self.loop, self.network_faults, self.chance = loop, network_faults, chance
        self.login = Host(f"the login node of {folder.name}")
        self._controller = Process(loop, f"the controller of {folder.name}", self.login)
        self._longest_wait = chance.choice([0.2, 2, 20])
        self._folder = folder

    def submit(self, ticket: Ticket) -> None:
        node = Host(f"node-{ticket.pilot}", offset=self.chance.choice([0, 0, 3600, -3600, 2]))
        allocation = self.allocations[ticket.pilot] = Allocation(ticket, self._folder / ticket.pilot, node)
        self.enqueue(allocation)

    def enqueue(self, allocation: Allocation) -> None:
        allocation.queued = not allocation.cancelled
        self._controller.at(self.loop.now + self.chance.uniform(0.05, self._longest_wait), self._start, allocation)

    def evict(self, allocation: Allocation) -> None:
        allocation.queued = False
        if pilot := allocation.pilot:
            pilot.at(0, pilot.signals.get(signal.SIGTERM, pilot.kill))
            self._controller.at(self.loop.now + _KILL_WAIT, self._kill, pilot)

    def _kill(self, pilot: Process) -> None:
        if pilot.host.frozen:
            self._controller.at(self.loop.now + 1, self._kill, pilot)
        else:
            pilot.kill()

    def _start(self, allocation: Allocation) -> None:
        if allocation.queued and allocation.holds_lock:
            self.enqueue(allocation)
        elif allocation.queued:
            allocation.queued = False
            allocation.folder.mkdir(parents=True, exist_ok=True)
            (allocation.folder / TICKET).write_text(to_json(allocation.ticket))
            name = f"pilot {allocation.ticket.pilot}"
            allocation.pilot = self.run(name, allocation.node, allocation, lambda spool: glidein.Pilot(spool).run())
            if self.walltime:
                self._controller.at(self.loop.now + self.walltime, self._kill, allocation.pilot)

    def run(
        self, name: str, host: Host, allocation: Allocation, role: Callable[[Spool], Coroutine[Any, Any, object]]
    ) -> Process:
        """A process that exits with an error is simply no longer alive, with `succeeded` unset."""
        process = Process(self.loop, name, host)

        async def main() -> None:
            try:
                spool = Spool(str(allocation.folder))
                process.on_death.append(lambda: fcntl.flock(spool.lock, fcntl.LOCK_UN))
                await role(spool)
                process.succeeded = True
            except (*link.BROKEN, link.PilotRejected):
                pass
            process.kill()

        self.processes.append(process)
        process.main(main())
        return process


class SimulatedSite(Adaptor):
    traits = SiteTraits(coallocation_timeout=20, submission_timeout=600, poll_interval=3, rate=30, queues=True)
    settings = frozenset({"lease", "memory", "walltime"})
    systems: ClassVar[dict[str, BatchSystem]] = {}
    cancels_by_tag = True

    @property
    def _system(self) -> BatchSystem:
        return self.systems[self.name]

    async def _reach(self) -> None:
        system = self._system
        await asyncio.sleep(system.network_faults.arrival(current.get().host, system.login) - system.loop.now)
        if system.loop.now < system.away_until:
            raise NotSent("the site does not answer")

    async def _return(self) -> None:
        """The command has had its effect, but may seem to have failed."""
        await asyncio.sleep(self._system.chance.uniform(0.01, 0.2))
        if self._system.network_faults.brings("answer of a site lost"):
            raise SiteError("the command timed out")

    async def discover(self) -> Facts:
        await self._reach()
        return Facts("Linux", "x86_64", "3.9", node_types=self._system.node_types)

    def complete(self, facts: Facts) -> SiteConfig:
        return self.config

    async def open_way_home(self, port: int, on_cut: Callable[[], None]) -> list[str]:
        return [f"home:{port}"]

    async def close_way_home(self) -> None:
        pass

    async def submit(self, tickets: list[Ticket], avoid: list[str]) -> str:
        await self._reach()
        if self._system.network_faults.brings("pilot refused"):
            raise SiteError("the queue is closed")
        for ticket in tickets:
            self._system.submit(ticket)
        await self._return()
        return tickets[0].pilot

    async def poll(self, pilots: list[PilotRecord]) -> list[Sighting]:
        await self._reach()
        system = self._system

        def presence(allocation: Allocation | None) -> Presence:
            if not allocation or system.loop.now < system.forgetful_until:
                return Presence.UNLISTED
            return Presence.PRESENT if allocation.listed else Presence.GONE

        sightings = [Sighting(presence(system.allocations.get(pilot.id))) for pilot in pilots]
        await self._return()
        return sightings

    async def cancel(self, pilots: list[PilotRecord]) -> None:
        await self._reach()
        for allocation in filter(None, (self._system.allocations.get(pilot.id) for pilot in pilots)):
            allocation.cancelled = True
            self._system.evict(allocation)
        await self._return()

    async def collect(self, ticket: Ticket) -> None:
        await self._reach()
        system, allocation = self._system, self._system.allocations.get(ticket.pilot)
        if not allocation or not allocation.folder.exists():
            return
        deadline = system.loop.now + _LOCK_PATIENCE
        while allocation.holds_lock:
            if system.loop.now > deadline:
                raise SiteError("the pilot, or one of its jobs, is still alive")
            await asyncio.sleep(0.5)
        if not allocation.folder.exists():
            return
        # On the node itself, as at an ssh site, the collector can tell whether the journal is whole.
        host = allocation.node if system.chance.random() < 0.5 else system.login

        def role(spool: Spool) -> Coroutine[Any, Any, None]:
            spool.ticket.addresses = ticket.addresses
            return collector.collect(spool)

        process = allocation.collector = system.run(f"the collector of {ticket.pilot}", host, allocation, role)
        while process.alive:
            await asyncio.sleep(0.1)
        if not process.succeeded:
            raise SiteError("the collector failed")

    async def discard(self, pilot: PilotRecord, last: bool) -> str:
        await self._reach()
        if allocation := self._system.allocations.get(pilot.id):
            shutil.rmtree(allocation.folder, ignore_errors=True)
        await self._return()
        return ""
