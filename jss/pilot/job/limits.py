"""Holding an attempt to its wall time, its memory and its output size."""

from __future__ import annotations

import asyncio
import math
import signal
import time
from collections.abc import Callable

from jss.pilot.deadline import Timeouts
from jss.pilot.files.find_outputs import OutputFinder
from jss.pilot.job import streams
from jss.pilot.messages import Cause, Finished, Run, too_much_output
from jss.pilot.process.job_processes import JobProcesses

_SOON = 1.0
_OUTPUT_INTERVAL = 0.1
_OUTPUT_SHARE = 0.02
"""The largest share of the time that is spent on sizing a job's files."""


class Limits:
    def __init__(self, order: Run, processes: JobProcesses, later: Timeouts[Callable[[], None]]) -> None:
        self._order = order
        self._processes = processes
        self._later = later
        self._finder: OutputFinder | None = None
        self._on_breach: Callable[[], None] | None = None
        self._began: float | None = None
        self._warned_of: float | None = None
        self._over = False
        self.is_crowded_out = False
        self.shortage = ""
        """If the pilot's memory has just run out: why the attempt is lost, should the site end it now."""
        self.send_warning: Callable[[int], None] = processes.signal
        self._breach: tuple[str, str] | None = None
        self._watches: dict[str, asyncio.Future[None]] = {}
        self._cutter: asyncio.Future[None] | None = None
        self._cut: set[str] = set()

    def begin(self, finder: OutputFinder | None, on_breach: Callable[[], None]) -> None:
        """`on_breach` is called once, for the first limit that is passed before the `end`."""
        order = self._order
        self._finder, self._on_breach, self._began = finder, on_breach, self._processes.clock()
        self._processes.on_excess = self.memory_exceeded
        if order.wall_time and order.wall_time - (order.warning_time or 0) - order.time_used < _SOON:
            self._watch()
        elif order.wall_time or order.output_limit:
            self._later.add(self._watch)

    def _watch(self) -> None:
        self.extend(self._order.wall_time)
        if self._order.output_limit:
            self._watches[Cause.OUTPUT_SIZE] = asyncio.ensure_future(self._watch_output())

    def end(self) -> None:
        self._over, self._on_breach = True, None
        self._later.discard(self._watch)
        for watch in self._watches.values():
            watch.cancel()

    def extend(self, wall_time: float | None) -> None:
        self._order.wall_time = wall_time
        if watch := self._watches.pop(Cause.WALL_TIME, None):
            watch.cancel()
        if wall_time and self._began is not None and not self._over:
            self._watches[Cause.WALL_TIME] = asyncio.ensure_future(self._watch_time(wall_time))

    def memory_exceeded(self, megabytes: float, rank: str) -> None:
        order = self._order
        who = f"rank {rank}" if rank else "a rank" if order.world and order.flavour != "plain" else "it"
        self._note(Cause.MEMORY, f"{who} used {math.ceil(megabytes)} MB, over its Memory of {order.memory} MB")

    def crowded_out(self, detail: str) -> None:
        """The pilot is running out of memory, and this is the attempt to go."""
        self.is_crowded_out = True
        self._note(Cause.MEMORY, detail)

    @property
    def is_ending(self) -> bool:
        return self._over or self._breach is not None

    @property
    def cut_off(self) -> tuple[str, str]:
        """The cause and detail of an attempt that is lost in a `shortage`. One that caused it is not run again."""
        return self._breach if self._breach and self._breach[0] == Cause.MEMORY else (Cause.FAULT, self.shortage)

    async def conclude(self, report: Finished) -> None:
        """Add what the attempt used, and the limit that it passed: its exit after a warning is not its result."""
        if self._began is None:
            return
        self._processes.on_excess = None  # With no cycle, the attempt is freed without the garbage collector.
        report.wall_time = self._elapsed()
        report.cpu_time, report.peak_memory = self._processes.usage()
        if report.cause not in (Cause.FAULT, Cause.STOPPED) and self._order.output_limit:
            await self._check_output()
        if self._cutter:
            self._cutter.cancel()
        self._cut_streams()
        if report.cause == Cause.FAULT and self.shortage:
            report.cause, report.detail = self.cut_off
        elif self._breach and report.cause != Cause.FAULT:
            (report.cause, report.detail), report.exit_code = self._breach, None
        elif report.cause != Cause.FAULT and (error := self._processes.write_error()):
            report.unreadable.append(f"the end of what it printed ({error.filename}: {error.strerror})")
        if self._cut:
            note = f"the rest of its {' and '.join(sorted(self._cut, reverse=True))} was cut off"
            report.detail = "; ".join(filter(None, (report.detail, note)))

    def _cut_streams(self) -> None:
        if self._order.output_limit:
            self._cut |= streams.cut(self._processes.workspace.streams, self._order.output_limit)

    async def _keep_cutting(self) -> None:
        """A job that ignores its warning would fill the disk in the time that it has left."""
        while True:
            self._cut_streams()
            await asyncio.sleep(_OUTPUT_INTERVAL)

    def _elapsed(self) -> float:
        return self._processes.clock() - (self._began or 0)

    def _used(self) -> float:
        return self._order.time_used + self._elapsed()

    def _note(self, cause: str, detail: str) -> None:
        if not self._breach:
            self._breach = cause, detail
            if self._on_breach:
                if self._order.output_limit:
                    self._cutter = asyncio.ensure_future(self._keep_cutting())
                self._on_breach()

    async def _watch_time(self, limit: float) -> None:
        if self._order.warning_time and self._warned_of != limit:
            await self._processes.sleep(limit - self._order.warning_time - self._used())
            self._warned_of = limit
            self.send_warning(signal.Signals[self._order.warning_signal])
        await self._processes.sleep(limit - self._used())
        self._note(Cause.WALL_TIME, f"it ran past its WallTime of {limit:g} s, and was stopped at {self._used():.1f} s")

    async def _watch_output(self) -> None:
        pause = 0.0
        while not self._breach:
            await self._processes.sleep(pause)
            began = time.monotonic()
            await self._check_output()
            pause = max(_OUTPUT_INTERVAL, (time.monotonic() - began) / _OUTPUT_SHARE)

    async def _check_output(self) -> None:
        assert self._finder and self._order.output_limit
        if (size := await asyncio.to_thread(self._finder.size)) > self._order.output_limit:
            self._note(Cause.OUTPUT_SIZE, too_much_output(size, self._order.output_limit))
