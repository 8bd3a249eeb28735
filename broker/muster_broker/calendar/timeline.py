"""How much of one resource is taken, from now on."""

import bisect
import math
from collections.abc import Iterable, Iterator, Mapping


class Timeline:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._moments: list[tuple[float, bool]] = []
        """Times, and whether each is a start. At equal times an end goes first, so one window may follow another."""
        self._changes: dict[tuple[float, bool], int] = {}
        self._last_start = -math.inf

    def add(self, start: float, end: float, amount: int) -> None:
        if start < end:
            self._change((start, True), amount)
            self._change((end, False), -amount)
            self._last_start = max(self._last_start, start)

    def _change(self, moment: tuple[float, bool], amount: int) -> None:
        if moment not in self._changes:
            bisect.insort(self._moments, moment)
        self._changes[moment] = self._changes.get(moment, 0) + amount

    def _steps(self) -> Iterator[tuple[float, int]]:
        return ((moment[0], self._changes[moment]) for moment in self._moments)

    def closed(self, amount: int) -> Iterator[tuple[float, float]]:
        """The spans, in order, in which `amount` more would be too much."""
        spare, since = self.capacity - amount, -math.inf
        for time, change in self._steps():
            if spare >= 0 > spare - change:
                since = time
            elif spare < 0 <= spare - change:
                yield since, time
            spare -= change
        if spare < 0:
            yield since, math.inf

    def open_until(self, amount: int, start: float) -> float:
        """Until when there is room for `amount`; no later than `start` if there is none then."""
        spare, since = self.capacity - amount, -math.inf
        for time, change in self._steps():
            # The ends of all the leases lie ahead, and cannot change the answer.
            if time > (start if spare < 0 else self._last_start):
                break
            if spare >= 0 > spare - change:
                since = time
            spare -= change
        return since if spare < 0 else math.inf


def first_window(needs: Mapping[str, int], lines: Mapping[str, Timeline], start: float, duration: float) -> float:
    """The earliest time from `start` on at which all of `needs` are free for so long."""
    spans: Iterable[tuple[float, float]] = (span for name in needs for span in lines[name].closed(needs[name]))
    for since, until in sorted(spans):
        if since >= start + duration:
            break
        start = max(start, until)
    return start
