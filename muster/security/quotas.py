"""Limits on each caller of a listener, so that the others are still served."""

import logging
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from muster.errors import Busy

_LOG_INTERVAL = 10.0
_CALLERS_KEPT = 4096


class Rate:
    """A token bucket: `burst` at once, and then `per_second`."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._tokens = burst
        self._time = -math.inf

    def take(self, count: int, now: float) -> float:
        """Take `count` tokens, overdrawing if need be, and return 0. If none is left, return the seconds to wait."""
        self._tokens = min(self._tokens + (now - self._time) * self._per_second, self._burst)
        self._time = now
        if self._tokens < 1:
            return (1 - self._tokens) / self._per_second
        self._tokens -= count
        return 0


class Quota(NamedTuple):
    calls: int
    """How many may be in flight at once."""
    size: int
    """The bytes of those calls, and of replies that wait to be read."""
    per_second: float
    burst: int


@dataclass(slots=True)
class Account:
    rate: Rate
    calls: int = 0
    size: int = 0

    def release(self, size: int) -> None:
        self.calls -= 1
        self.size -= size


class Accounts:
    """Holds each caller to the same quota."""

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self._accounts: dict[str, Account] = {}
        self._prune_at = _CALLERS_KEPT

    def charge(self, caller: str, size: int, now: float) -> Account:
        """Begin a call, which must be released from the account, or raise `Busy`."""
        quota, account = self.quota, self._accounts.get(caller) or self._open(caller)
        if account.calls >= quota.calls:
            excess = f"{quota.calls:,} requests under way"
        elif account.size + size > quota.size:
            excess = f"{quota.size >> 20} MB of requests and unread replies"
        elif account.rate.take(1, now):
            excess = f"{quota.per_second:,.0f} requests a second"
        else:
            account.calls += 1
            account.size += size
            return account
        raise Busy(f"you are over your limit of {excess}; nothing was done, so try again in a moment")

    def _open(self, caller: str) -> Account:
        if len(self._accounts) >= self._prune_at:
            self._accounts = {name: each for name, each in self._accounts.items() if each.calls}
            self._prune_at = len(self._accounts) + _CALLERS_KEPT
        account = self._accounts[caller] = Account(Rate(self.quota.per_second, self.quota.burst))
        return account


class PendingConnections:
    """A bounded set of connections, such as those that have not authenticated yet.

    When it is full, the oldest is closed. Refusing the newest would let silent connections lock everyone out.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: dict[Hashable, Callable[[], object]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def enter(self, connection: Hashable, hang_up: Callable[[], object]) -> None:
        if len(self._waiting) >= self._room:
            self._waiting.pop(next(iter(self._waiting)))()
        self._waiting[connection] = hang_up

    def leave(self, connection: Hashable) -> None:
        self._waiting.pop(connection, None)


class RateLimitedLog:
    """Logs peers' errors, but not so often that they could push everything else out of the log."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._rate = Rate(1 / _LOG_INTERVAL, 20)
        self._suppressed = 0

    def __call__(self, text: str) -> None:
        if self._rate.take(1, time.monotonic()):
            self._suppressed += 1
        else:
            suffix = f" ({self._suppressed} others were not logged)" if self._suppressed else ""
            self._log.warning("%.500s%s", text, suffix)
            self._suppressed = 0
