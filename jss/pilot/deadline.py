"""A time limit for an awaitable, on every Python that a pilot may run on."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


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
