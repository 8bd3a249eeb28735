"""Timing calls of a trivial function, alike for every system. TaskVine's Python imports this, and has no Muster."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from muster_testbed.bench.harness.figures import PATIENCE, REST

Mapper = Callable[[range], Iterable[int]]
_WARM_UP = 50


def increment(number: int) -> int:
    return number + 1


def through_futures(submit: Callable[[int], Future[Any]]) -> Mapper:
    """All the calls are submitted, one by one, before the first value is asked for."""
    return lambda numbers: [future.result(PATIENCE) for future in [submit(number) for number in numbers]]


class Calls:
    """`ways` are a system's ways to call `increment` for many numbers, and include "submit".

    No number is used twice, so no value can come from a cache.
    """

    def __init__(self, **ways: Mapper) -> None:
        self._ways = ways
        self._used = 0

    def calls_per_second(self, way: str, calls: int) -> list[float]:
        self._seconds(way, _WARM_UP)
        return [calls / self._seconds(way, calls)]

    def round_trips(self, way: str, samples: int) -> list[float]:
        def sample() -> float:
            time.sleep(REST)
            return self._seconds(way, 1)

        self._seconds(way, _WARM_UP)
        return [sample() for _ in range(samples)]

    def _seconds(self, way: str, calls: int) -> float:
        numbers = range(self._used, self._used + calls)
        self._used += calls
        began = time.perf_counter()
        values = list(self._ways[way](numbers))
        seconds = time.perf_counter() - began
        if values != [number + 1 for number in numbers]:
            raise RuntimeError(f"{way} of {numbers} gave wrong values: {values!r:.200}")
        return seconds
