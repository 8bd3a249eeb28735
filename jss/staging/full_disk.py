"""Putting off what the JSS makes for a pilot, while the home's disk has no room for it."""

import time
from collections.abc import Hashable
from typing import NamedTuple

from jss.pilot.errors import lack_of_room
from jss.pilot.messages import Receipt

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
"""Each try may fill the disk again, so they grow rare."""


class _Try(NamedTuple):
    cause: str
    pause: float
    failed_at: float


class WaitsForRoom:
    def __init__(self, what: str) -> None:
        self._what = what
        self._tries: dict[Hashable, _Try] = {}

    def note(self, key: Hashable, failure: str) -> bool:
        """For the end of each try. Returns whether it failed for lack of room, and is to be made again."""
        last = self._tries.pop(key, None)
        if cause := lack_of_room(failure):
            pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
            self._tries[key] = _Try(cause, pause, time.monotonic())
        return bool(cause)

    def is_due(self, key: Hashable) -> bool:
        last = self._tries.get(key)
        return not last or time.monotonic() - last.failed_at >= last.pause

    def not_yet(self, key: Hashable) -> Receipt:
        """The answer that has a pilot ask again."""
        last = self._tries.get(key)
        return Receipt(wait=f"{self._what} waits for room on your machine: {last.cause}" if last else "")
