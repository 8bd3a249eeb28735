"""Time limits: for an awaitable, on every Python that a pilot may run on; and for many things at once."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_SLACK = 0.001
"""Keys that came together are due together."""


async def within(seconds: float | None, work: Awaitable[T]) -> T:
    """Raises `TimeoutError` when the time is up.

    Before Python 3.12, `asyncio.wait_for` drops a cancellation that comes just as the work ends, and
    a loop that retries would then never stop.
    """
    task = asyncio.ensure_future(work)
    try:
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            raise TimeoutError
        return task.result()
    finally:
        if not task.cancel() and not task.cancelled():
            task.exception()  # Mark the exception as retrieved, even if a cancellation came first.


class Timeouts(Generic[T]):
    """Calls `on_due` with the keys that have been here for so many seconds, oldest first.

    Most leave before then, and one timer for all costs much less than a timer for each.
    """

    def __init__(self, seconds: float, on_due: Callable[[list[T]], None]) -> None:
        self._seconds = seconds
        self._on_due = on_due
        self._due: dict[T, float] = {}
        self._is_armed = False

    def add(self, key: T) -> None:
        self._due[key] = time.monotonic() + self._seconds
        if not self._is_armed:
            self._arm()

    def discard(self, key: T) -> None:
        self._due.pop(key, None)

    def _arm(self) -> None:
        self._is_armed = bool(self._due)
        if self._due:
            asyncio.get_running_loop().call_at(next(iter(self._due.values())) + _SLACK, self._ring)

    def _ring(self) -> None:
        now = time.monotonic()
        keys = list(itertools.takewhile(lambda key: self._due[key] <= now, self._due))
        for key in keys:
            del self._due[key]
        self._arm()
        if keys:
            self._on_due(keys)
