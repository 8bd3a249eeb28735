"""Stopping one job when all together near the pilot's memory, before the site ends the pilot and every job with it."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from jss.pilot.capacity.measurement import Measurement
from jss.pilot.eviction import memory_complaint
from jss.pilot.job.execution import Execution
from jss.pilot.process.meter import unreclaimable
from jss.pilot.spool import Result, Spool

_MARGIN, _WIDEST_MARGIN = 0.05, 1024
"""A share of the pilot's memory, and megabytes. It is for what jobs take between two looks, and as they end."""
_SHARE_OF_A_CPU = 0.05
_FASTEST_GROWTH = 2000
"""In megabytes a second."""
_FASTEST_FORKS = 200
"""In a second. Where resident memory is summed, each adds its parent's whole size."""
_LEAST_GAP_FOR_FORKS = 0.03
"""Most large jobs never fork, and should not pay much for those that do."""
_LOOKS_AHEAD = 5
_AFTERMATH = 10.0
"""For so many seconds after the memory ran out, the pilot's end is put down to that."""
_LOG_TAIL = 2000


class MemoryGuard:
    """It counts memory as whatever would end the pilot does: see `Measurement.sums_resident`."""

    def __init__(self, capacity: Measurement, running: Collection[Execution], spool: Spool) -> None:
        self._memory = capacity.memory or math.inf
        self._near = self._memory - min(_MARGIN * self._memory, _WIDEST_MARGIN)
        self._sums_resident = capacity.sums_resident
        self._running = running
        self._spool = spool
        self._before_shortage: dict[Execution, Result] = {}
        """What the journal said of the jobs that ran when the memory ran out."""
        self._shortage_ends = 0.0
        self._overcount = 0.0
        """By how much the sum of resident memory exceeded the exact count, which is dear, when that was last made."""
        self._exact_due = 0.0
        self._total = self._growth = 0.0
        """The sum of resident memory at the last census, and its rise since the one before."""

    async def review(self, own: dict[int, float]) -> float:
        """Call this after each census. Returns in how many seconds the memory could be nearly used up.

        `own` has the resident megabytes of each process that is no job's.
        """
        if self._before_shortage and time.monotonic() > self._shortage_ends:
            self._end_shortage()
        uses = {each: each.processes.resident for each in self._running}
        total = sum(own.values()) + sum(uses.values())
        self._total, self._growth = total, max(total - self._total, 0)
        if total < self._near:
            self._overcount = 0
        elif self._sums_resident:
            self._relieve(total, uses)
        elif total - self._overcount >= self._near or time.monotonic() >= self._exact_due:
            began, groups = time.monotonic(), [own, *(each.processes.pids for each in uses)]
            overhead, *exact = await asyncio.to_thread(_count_exactly, groups)
            self._exact_due = began + (time.monotonic() - began) / _SHARE_OF_A_CPU
            self._overcount = total - overhead - sum(exact)
            self._relieve(overhead + sum(exact), dict(zip(uses, exact)))
        room = self._near - total + self._overcount
        largest = max(uses.values(), default=0) if self._sums_resident else 0
        by_forks = max(room / largest / _FASTEST_FORKS, _LEAST_GAP_FOR_FORKS) if largest else math.inf
        return min(room / _FASTEST_GROWTH, by_forks)

    def pilot_signalled(self) -> None:
        """The site may have seen a burst that no census did."""
        if complaint := memory_complaint(_end_of_log()):
            self._note_shortage(f"its pilot ran out of memory: {complaint}")

    def _relieve(self, total: float, uses: dict[Execution, float]) -> None:
        """A job has its usual time to end only while there is memory for that."""
        ending = {each for each in uses if each.limits.is_ending or each not in self._running}
        left = total - sum(uses[each] for each in ending)
        for job in sorted(uses.keys() - ending, key=lambda each: each.order.memory_share - uses[each]):
            is_over_share = uses[job] > job.order.memory_share
            is_fatal = self._sums_resident and left >= self._memory
            if uses[job] and left >= self._near and (is_over_share or is_fatal):
                job.limits.crowded_out(self._reason(job, uses[job], total))
                ending.add(job)
                left -= uses[job]
        if total + _LOOKS_AHEAD * self._growth >= self._memory:
            for job in ending:
                if uses[job] > job.order.memory_share or job.limits.is_crowded_out:
                    job.processes.kill()
            if total >= self._near:
                self._note_shortage(f"its pilot ran out of memory, with {math.ceil(total)} of {self._memory} MB in use")

    def _note_shortage(self, reason: str) -> None:
        """The site may now end the pilot with no warning, so the journal is told what each job is lost to."""
        self._shortage_ends = time.monotonic() + _AFTERMATH
        for job in self._running:
            if job.started_at and (noted := self._spool.noted(job.order.attempt)):
                self._before_shortage.setdefault(job, noted)
                job.limits.shortage = job.limits.shortage or reason
                cause, detail = job.limits.cut_off
                if noted.report.detail != detail:
                    self._journal(replace(noted, report=replace(noted.report, cause=cause, detail=detail)))

    def _end_shortage(self) -> None:
        while self._before_shortage:
            job, noted = self._before_shortage.popitem()
            if job in self._running and not job.limits.is_ending:
                job.limits.shortage = ""
                self._journal(noted)

    def _journal(self, result: Result) -> None:
        with suppress(OSError):
            self._spool.note(result)

    def _reason(self, job: Execution, used: float, total: float) -> str:
        share, processes = job.order.memory_share, len(job.processes.pids)
        against = f", {'over' if used > share else 'within'} its share of {share} MB," if share else ""
        crowd = f"{math.ceil(total)} MB of its pilot's {self._memory} MB were in use"
        if self._sums_resident and processes > 1:
            crowd += f" (at this site, pages that its {processes} processes share count once for each)"
        return f"it used {math.ceil(used)} MB{against} when {crowd}; ask for more memory"


def _end_of_log() -> str:
    """A batch system writes to the same file as the pilot."""
    with suppress(OSError):
        if os.path.isfile(path := "/proc/self/fd/2"):
            with open(path, "rb") as log:
                log.seek(max(os.fstat(2).st_size - _LOG_TAIL, 0))
                return log.read().decode(errors="replace")
    return ""


def _count_exactly(groups: Iterable[Iterable[int]]) -> list[float]:
    return [sum(map(unreclaimable, pids)) for pids in groups]
