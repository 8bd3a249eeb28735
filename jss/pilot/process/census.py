"""The pilot's frequent and cheap look at its jobs' memory. A keeper, whose look is exact, is woken only by a change."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from jss.pilot.process import tree

_GAP_WITH_LIMIT, _LONGEST_GAP = 0.2, 5.0
"""Between two samples by a keeper. Without a limit, the gap is the program's age."""


class Census:
    """Of one program's processes. Memory is in megabytes, and a shared page counts for each process that has it."""

    def __init__(self, has_limit: bool = False) -> None:
        self.pids: list[int] = []
        self.resident = 0.0
        self._has_limit = has_limit
        self._began = time.monotonic()
        self._sample_due = -math.inf
        self._faults = 0
        self._is_unsampled = False

    def take(self, keeper: int, walk: Callable[[int], list[tree.Entry]]) -> bool:
        """Returns whether anything has changed. A process cannot come by more memory without a page fault."""
        before, entries = (self.pids, self.resident, self._faults), walk(keeper)
        self.pids = [each.pid for each in entries]
        self.resident = sum(each.resident for each in entries)
        self._faults = sum(each.faults for each in entries)
        has_changed = before != (self.pids, self.resident, self._faults)
        self._is_unsampled |= has_changed
        return has_changed

    def claim_sample(self) -> bool:
        """Whether the keeper is to take a sample now."""
        if not self._is_unsampled or (now := time.monotonic()) < self._sample_due:
            return False
        self._is_unsampled = False
        self._sample_due = now + (_GAP_WITH_LIMIT if self._has_limit else min(now - self._began, _LONGEST_GAP))
        return True
