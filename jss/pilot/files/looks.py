"""Looking at a job's files: on the event loop if that is quickly done, since a thread costs more than a few calls."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MOST_FILES = 64
_LONGEST = 0.01
_REST = 20
"""After a look that took longer than that, the loop is spared for so many times as long: the disk may be far away."""


class TooMuch(Exception):
    """A look on the event loop has used up its budget, and is to begin again in a thread."""


class Budget:
    def __init__(self, is_limited: bool = False) -> None:
        self.is_limited = is_limited
        self._files = _MOST_FILES
        self._deadline = time.monotonic() + _LONGEST

    @property
    def most_listed(self) -> int | None:
        """A folder need be read no further than this, which is enough to overspend."""
        return self._files + 1 if self.is_limited else None

    def spend(self, files: int = 1) -> None:
        """Call this before looking at so many files."""
        if self.is_limited:
            self._files -= files
            if self._files < 0 or time.monotonic() > self._deadline:
                raise TooMuch

    def needs_thread(self) -> None:
        """Call this before work that has no bound, or that cannot be done twice."""
        if self.is_limited:
            raise TooMuch


class Looks:
    """One pilot's looks."""

    def __init__(self) -> None:
        self._rests_until = 0.0

    async def run(self, look: Callable[[Budget], T]) -> T:
        """`look` must change nothing before it has last spent of its budget."""
        if (began := time.monotonic()) >= self._rests_until:
            try:
                return look(Budget(is_limited=True))
            except TooMuch:
                pass
            finally:
                if (took := time.monotonic() - began) > _LONGEST:
                    self._rests_until = began + _REST * took
        return await asyncio.to_thread(look, Budget())
