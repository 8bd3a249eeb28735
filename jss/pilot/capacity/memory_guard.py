"""Stopping one job when all together near the pilot's memory, before the site ends the pilot and every job with it."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Collection, Iterable

from jss.pilot.capacity.measurement import Measurement
from jss.pilot.job.execution import Execution
from jss.pilot.process.meter import unreclaimable

_MARGIN, _WIDEST_MARGIN = 0.05, 1024
"""A share of the pilot's memory, and megabytes. It is for what jobs take between two looks, and as they end."""
_SHARE_OF_A_CPU = 0.05
_FASTEST_GROWTH = 2000
"""In megabytes a second."""
_LOOKS_AHEAD = 5


class MemoryGuard:
    """It counts memory as whatever would end the pilot does: see `Measurement.sums_resident`."""

    def __init__(self, capacity: Measurement, running: Collection[Execution]) -> None:
        self._memory = capacity.memory or math.inf
        self._near = self._memory - min(_MARGIN * self._memory, _WIDEST_MARGIN)
        self._sums_resident = capacity.sums_resident
        self._running = running
        self._overcount = 0.0
        """By how much the sum of resident memory exceeded the exact count, which is dear, when that was last made."""
        self._exact_due = 0.0
        self._total = self._growth = 0.0
        """The sum of resident memory at the last census, and its rise since the one before."""

    async def review(self, own: dict[int, float]) -> float:
        """Call this after each census. Returns in how many seconds the memory could be nearly used up.

        `own` has the resident megabytes of each process that is no job's.
        """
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
        return (self._near - total + self._overcount) / _FASTEST_GROWTH

    def _relieve(self, total: float, uses: dict[Execution, float]) -> None:
        """A job has its usual time to end only while there is memory for that."""
        ending = {each for each in uses if each.limits.is_ending or each not in self._running}
        left = total - sum(uses[each] for each in ending)
        for job in sorted(uses.keys() - ending, key=lambda each: each.order.memory_share - uses[each]):
            is_over_share = uses[job] > job.order.memory_share
            is_fatal = self._sums_resident and left >= self._memory
            if uses[job] and left >= self._near and (is_over_share or is_fatal):
                job.limits.crowded_out(self._reason(uses[job], job.order.memory_share, total))
                ending.add(job)
                left -= uses[job]
        if total + _LOOKS_AHEAD * self._growth >= self._memory:
            for job in ending:
                if uses[job] > job.order.memory_share or job.limits.is_crowded_out:
                    job.processes.kill()

    def _reason(self, used: float, share: int, total: float) -> str:
        against = f", {'over' if used > share else 'within'} its share of {share} MB," if share else ""
        crowd = f"{math.ceil(total)} MB of its pilot's {self._memory} MB were in use"
        return f"it used {math.ceil(used)} MB{against} when {crowd}; ask for more memory"


def _count_exactly(groups: Iterable[Iterable[int]]) -> list[float]:
    return [sum(map(unreclaimable, pids)) for pids in groups]
