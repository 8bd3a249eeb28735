"""Putting off what the JSS makes for a pilot, while the home's disk has no room for it or its server is out."""

import time
from collections.abc import Hashable
from typing import NamedTuple

from jss.pilot.errors import lack_of_room
from jss.pilot.messages import Receipt

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
"""Each try may fill the disk again, so they grow rare."""
_LONGEST_OUTAGE = 3600.0
"""A server may be gone for good, and a pilot is waiting."""


class _Try(NamedTuple):
    awaited: str
    pause: float
    failed_at: float
    out_since: float | None


class Postponements:
    def __init__(self, what: str, server: str) -> None:
        self._what, self._server = what, server
        self._tries: dict[Hashable, _Try] = {}

    def note(self, key: Hashable, failure: str, outage: str) -> bool:
        """For the end of each try. `outage` is its cause, if that was the server. Returns whether to try again."""
        last, now = self._tries.pop(key, None), time.monotonic()
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
        since = last.out_since if last and last.out_since is not None else now
        if lack := lack_of_room(failure):
            self._tries[key] = _Try(f"room on your machine: {lack}", pause, now, None)
        elif outage and now - since < _LONGEST_OUTAGE:
            self._tries[key] = _Try(f"{self._server}: {outage}", pause, now, since)
        return key in self._tries

    def is_due(self, key: Hashable) -> bool:
        last = self._tries.get(key)
        return not last or time.monotonic() - last.failed_at >= last.pause

    def not_yet(self, key: Hashable) -> Receipt:
        """The answer that has a pilot ask again."""
        last = self._tries.get(key)
        return Receipt(wait=f"{self._what} waits for {last.awaited}" if last else "")
