"""Telling a job's own end from the start of its pilot's.

A site that takes a pilot back signals its processes one by one, and the job may be first. How the job takes
that is not its result. So a result waits a moment, and is never recorded if the pilot's own signal comes.
"""

from __future__ import annotations

import math
import signal
import time

from jss.pilot.messages import Cause, Finished

_LONGEST, _SHORTEST = 0.3, 0.01
_KILLED = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_AFTER_FAILURE, _AFTER_SUCCESS = 2.0, 0.01
"""Times the job's length: a short job is seldom caught, and has the most to lose by waiting."""
_AFTER_WARNING = 5.0


class Forewarning:
    """Slurm wakes every process with SIGCONT before it ends any. No result is trusted for a while after that."""

    def __init__(self) -> None:
        self._lapses = -math.inf

    def listen(self) -> None:
        # Not through the event loop, which might first tell of the job's end, though that came later.
        signal.signal(signal.SIGCONT, self._note)

    def _note(self, *_: object) -> None:
        self._lapses = time.monotonic() + _AFTER_WARNING

    @property
    def remaining(self) -> float:
        return max(self._lapses - time.monotonic(), 0)


def lag(report: Finished, forewarned: float = 0) -> float:
    """For how many seconds to hold a result back, given how long a forewarning still stands."""
    return 0 if report.cause in (Cause.STOPPED, Cause.FAULT) else max(forewarned, _unwarned_lag(report))


def _unwarned_lag(report: Finished) -> float:
    if report.exit_code in _KILLED:
        return _LONGEST
    seconds = (report.wall_time or 0) * (_AFTER_SUCCESS if report.exit_code == 0 else _AFTER_FAILURE)
    return min(seconds, _LONGEST) if seconds >= _SHORTEST else 0
