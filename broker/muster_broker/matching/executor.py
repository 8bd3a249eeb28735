"""Running members' requests in threads: one at a time for each member, and for a bounded time."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from muster.errors import Busy, InvalidJob

T = TypeVar("T")
Pace = Callable[[], None]
"""Called between steps of the work. It raises once the request has had its share."""

_CPU_SECONDS = 3.0
_SECONDS_AN_AD = 0.0002
"""Extra time for each ad: a job is not to blame if the pool is large, or if it is the first to read the ads."""
_MOST_WAITING = 32


class MemberExecutor:
    def __init__(self, cpu_seconds: float = _CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._threads = ThreadPoolExecutor(max_workers=16)
        self._waiting: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, member: str, work: Callable[[Pace], T], ads: int = 0) -> T:
        if self._waiting[member] >= _MOST_WAITING:
            raise Busy(f"the broker already has {_MOST_WAITING} requests of yours; try again")
        self._waiting[member] += 1
        try:
            async with self._locks[member]:
                return await asyncio.get_running_loop().run_in_executor(self._threads, self._work, work, ads)
        finally:
            self._waiting[member] -= 1

    def _work(self, work: Callable[[Pace], T], ads: int) -> T:
        share = self._cpu_seconds + ads * _SECONDS_AN_AD
        deadline, earliest = time.thread_time() + share, time.monotonic() + share

        def pace() -> None:
            # Reading the CPU's clock is a system call, at which a busy machine takes the core away.
            if time.monotonic() > earliest and time.thread_time() > deadline:
                raise InvalidJob(f"matching it takes over {share:.2g} s; simplify Requirements and Rank")

        return work(pace)
