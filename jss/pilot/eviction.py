"""Telling a job's own end from the eviction of its pilot.

A site that takes a pilot back signals its processes one by one, and the job may be first. How the job then
ends is not its result. So a result waits a moment, and is never recorded if the pilot's own signal comes.
"""

from __future__ import annotations

import math
import re
import signal
import time

from jss.pilot.messages import Cause, Finished

_LONGEST, _SHORTEST = 0.3, 0.01
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_AFTER_FAILURE, _AFTER_SUCCESS = 2.0, 0.01
"""Multiples of the job's length: a short job is seldom caught, and has the most to lose by waiting."""
_AFTER_WARNING = 5.0
_OUT_OF_MEMORY = re.compile(r"(?i)exceeded (?:job |step )?memory limit|oom[_-]kill event|job killed: p?v?mem")
"""What Slurm writes, without a cgroup and with one, and what PBS does."""


def memory_complaint(log: str) -> str:
    """The line of a pilot's log in which its batch system says that it took too much memory, if there is one."""
    return next((line.strip() for line in log.splitlines() if _OUT_OF_MEMORY.search(line)), "")


class EvictionWarning:
    """Slurm wakes every process with SIGCONT before it ends any. No result is trusted for a while after that."""

    def __init__(self) -> None:
        self._expires = -math.inf

    def listen(self) -> None:
        # Not through the event loop, which might first report the job's end, though that came later.
        signal.signal(signal.SIGCONT, self._note)

    def _note(self, *_: object) -> None:
        self._expires = time.monotonic() + _AFTER_WARNING

    @property
    def remaining(self) -> float:
        return max(self._expires - time.monotonic(), 0)


def result_delay(report: Finished, warning_left: float = 0) -> float:
    """For how many seconds to hold a result back, given the seconds that remain of an `EvictionWarning`."""
    if report.cause in (Cause.STOPPED, Cause.FAULT):
        return 0
    if report.exit_code in _KILLED:
        return max(warning_left, _LONGEST)
    seconds = (report.wall_time or 0) * (_AFTER_SUCCESS if report.exit_code == 0 else _AFTER_FAILURE)
    return max(warning_left, min(seconds, _LONGEST) if seconds >= _SHORTEST else 0)
