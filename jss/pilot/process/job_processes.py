"""The processes of one attempt as a whole: suspending and signalling them, and what they have used."""

from __future__ import annotations

import asyncio
import functools
import os
import signal
import time
from collections.abc import Callable

from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Run
from jss.pilot.process.keeper_pool import KeeperPool, Process
from jss.pilot.process.spawning import SoftLimits, set_by_site
from jss.pilot.process.tree import Profile


@functools.lru_cache(maxsize=8)
def _left_to_job(limits: SoftLimits) -> SoftLimits:
    return tuple((name, limit) for name, limit in limits if name not in set_by_site())


class JobProcesses:
    """`clock` stands still while they are frozen."""

    def __init__(self, order: Run, keepers: KeeperPool, workspace: Workspace) -> None:
        self._umask = order.umask
        self._limits = _left_to_job(tuple(order.limits.items()))
        self._share = order.cpus, order.memory_share
        self._keepers = keepers
        self.cpus: tuple[int, ...] = ()
        """Those that they are bound to, if any."""
        self.workspace = workspace
        self.on_excess: Callable[[float, str], None] | None = None
        """It is given megabytes, and a rank if one is known."""
        self._processes: list[Process] = []
        self._program: Process | None = None
        self.is_frozen = False
        self._clock_stopped_at: float | None = None
        self._time_frozen = 0.0
        self._released = False

    @functools.cached_property
    def _thawed(self) -> asyncio.Event:
        return asyncio.Event()

    def start(
        self, argv: list[str], streams: list[int], profile: Profile, environment: dict[str, str] | None = None
    ) -> Process:
        workspace = self.workspace
        memory, rank_variable, wrappers, program, as_shell = profile[:5]
        shells = (*wrappers, *workspace.bash.texts) if wrappers else ()
        note = workspace.container.note if workspace.container else ""
        given = self._umask, self._limits, self.cpus, note, self._share, profile.call
        profile = Profile(memory, rank_variable, shells, program, as_shell, *given)
        process = self._keepers.start(argv, environment or workspace.environment, workspace.folder, streams, profile)
        process.on_excess = self.on_excess
        self._processes.append(process)
        if profile.program:
            self._program = process
        return process

    def bind(self, cpus: tuple[int, ...]) -> None:
        """Call this before they start, or while they are frozen."""
        if cpus != self.cpus:
            self.cpus = cpus
            for process in self._processes:
                process.bind(cpus)

    def signal(self, number: int) -> None:
        if self._program:
            self._program.signal(number)
            if number == signal.SIGKILL:
                self.release()

    def kill(self) -> None:
        for process in self._processes:
            process.kill()

    @property
    def pids(self) -> list[int]:
        """At the last census, as is `resident`."""
        return [pid for each in self._processes for pid in each.census.pids]

    @property
    def resident(self) -> float:
        return sum(each.census.resident for each in self._processes)

    def interrupt(self, number: int, grace: float, checkpoint: tuple[str, ...]) -> bool:
        """Have the program save that checkpoint and end. Returns whether there is a program."""
        if not self._program or self._program.ended.done():
            return False
        self.release()
        self._program.interrupt(number, grace, self.workspace.folder, checkpoint)
        return True

    @property
    def interruption(self) -> str:
        """Once the program has ended: its `Ending.interruption`."""
        return self._program.ending.interruption if self._program and self._program.ending else ""

    def freeze(self, frozen: bool) -> list[asyncio.Future[None]]:
        """The futures are done once the keepers have carried it out."""
        self.is_frozen = frozen and not self._released
        if self.is_frozen:
            self._thawed.clear()
            self.stop_clock()
        else:
            self._thawed.set()
            if self._clock_stopped_at is not None:
                self._time_frozen += time.monotonic() - self._clock_stopped_at
                self._clock_stopped_at = None
        return [process.freeze(self.is_frozen) for process in self._processes]

    def stop_clock(self) -> None:
        """The clock goes on at the next thaw."""
        self._clock_stopped_at = self._clock_stopped_at or time.monotonic()

    def release(self) -> None:
        """Thaw the processes for good: they are being ended, and must run to take the signal."""
        self._released = True
        if self._clock_stopped_at is not None:
            self.freeze(False)

    async def thawed(self) -> None:
        while self.is_frozen:
            await self._thawed.wait()

    def clock(self) -> float:
        return (self._clock_stopped_at or time.monotonic()) - self._time_frozen

    async def sleep(self, seconds: float) -> None:
        deadline = self.clock() + seconds
        while (left := deadline - self.clock()) > 0:
            await asyncio.sleep(left if self._clock_stopped_at is None else 1)
            await self.thawed()

    @property
    def refusal(self) -> str:
        """Why the node could not start the latest process; empty if it could."""
        ending = self._processes[-1].ending if self._processes else None
        return ending.complaint if ending and ending.code is None and not ending.started else ""

    def write_error(self) -> OSError | None:
        """Why some of what the job printed could not be stored, if so."""
        for each in self._processes:
            if each.ending and each.ending.write_failure:
                number, stream = each.ending.write_failure
                paths = self.workspace.streams
                return OSError(number, os.strerror(number), paths[stream] or paths[0])
        return self.workspace.write_error

    def usage(self) -> tuple[float | None, float | None]:
        """CPU seconds and peak megabytes, if any keeper reported them."""
        cpu_time = peak = 0.0
        for each in self._processes:
            if each.ending and each.ending.peak_memory:
                cpu_time, peak = cpu_time + each.ending.cpu_time, max(peak, each.ending.peak_memory)
        return (cpu_time, peak) if peak else (None, None)
