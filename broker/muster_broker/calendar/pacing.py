"""Gathering members' statements into rounds. A round costs as much as there are leases, however many it answers."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from muster.runtime.group_commit import Wakeup

_NEGLIGIBLE = 0.002
_REST = 15
"""After a round, statements wait for this many times the CPU that it took."""
_LONGEST_REST = 1.0
"""Well within both the time that a holder has to answer a callback, and the margin that its statements renew."""


class Pacing:
    def __init__(self) -> None:
        self._resting_until = 0.0
        self._rested = Wakeup()
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def round(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        if (cost := time.thread_time() - began) > _NEGLIGIBLE:
            self._resting_until = time.monotonic() + min(_REST * cost, _LONGEST_REST)

    async def rested(self) -> None:
        """Wait out the rest. All callers go on together, in the order of their arrival, and share the next round."""
        if not self._alarm and (rest := self._resting_until - time.monotonic()) > 0:
            self._alarm = asyncio.get_running_loop().call_later(rest, self._wake)
        if self._alarm:
            await self._rested.wait(2 * _LONGEST_REST)

    def _wake(self) -> None:
        self._alarm = None
        self._rested.notify()
