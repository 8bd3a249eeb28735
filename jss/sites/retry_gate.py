"""Pausing between failed tries to reach a site, since sites ban those who try too often."""

import time

from jss.sites.adaptor import NotSent
from muster.backoff import Backoff


class RetryGate:
    def __init__(self) -> None:
        self._backoff = Backoff(first=1, longest=60, factor=2)
        self._until = 0.0
        self._reason = ""
        self._kind = NotSent

    def check(self) -> None:
        """Raise the last failure again, unless its pause is over."""
        if time.monotonic() < self._until:
            raise self._kind(self._reason)

    def failed(self, reason: str, least_pause: float = 0, kind: type[NotSent] = NotSent) -> NotSent:
        self._until = time.monotonic() + max(self._backoff.next_pause(), least_pause)
        self._reason, self._kind = reason, kind
        return kind(reason)

    def reset(self) -> None:
        self._backoff.reset()
        self._until = 0
