"""Time as an argument: decision code is told what time it is and never asks."""

import math
import time
from datetime import UTC, datetime
from typing import NamedTuple


class Now(NamedTuple):
    wall: float
    """Seconds since the epoch: for what is stored or shown."""
    steady: float
    """A clock that never steps: for deadlines, which start afresh with the process."""


def now() -> Now:
    return Now(time.time(), time.monotonic())


class Steps:
    """Notices that the wall clock has been set. A machine that has slept seems to have had it set forward."""

    def __init__(self, start: Now) -> None:
        self._offset = start.wall - start.steady

    def take(self, now: Now) -> float:
        """The step in seconds since the last call. Less than one second counts as drift, and gives 0."""
        before, self._offset = self._offset, now.wall - now.steady
        return self._offset - before if abs(self._offset - before) >= 1 else 0


def iso(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def local_iso(wall: float) -> str:
    """Local time with its offset, for a message that may be read in another time zone. Options accept it back."""
    return datetime.fromtimestamp(math.ceil(wall - 1e-6)).astimezone().isoformat(timespec="seconds")
