"""Spacing the tries of a job that this node could not start, so that a short shortage does not use up its retries."""

from __future__ import annotations

import time

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_MEMORY = 600.0


class FalseStarts:
    def __init__(self) -> None:
        self._pauses: dict[str, tuple[float, float]] = {}
        """For each job, when its last false start was, and the pause that follows it."""

    def note(self, job: str) -> None:
        now = time.monotonic()
        self._pauses = {each: last for each, last in self._pauses.items() if now - last[0] < _MEMORY}
        pause = min(2 * self._pauses[job][1], _LONGEST_PAUSE) if job in self._pauses else _FIRST_PAUSE
        self._pauses[job] = now, pause

    def wait_for(self, job: str) -> float:
        """Seconds until it may be tried again."""
        return max(sum(self._pauses[job]) - time.monotonic(), 0) if job in self._pauses else 0
