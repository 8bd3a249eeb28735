"""The calendar's facts: leases, reservations and usage, and what has changed of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from muster_broker.calendar.model import Booking, Changes, Grant, Stored, Usage


@dataclass(slots=True)
class Policy:
    capacity: Callable[[str], int | None]
    """None while it is not known."""
    is_unique: Callable[[str], bool]
    half_life: float = 86400
    assumed_wall_time: float = 3600


class Book:
    def __init__(self, stored: Stored, policy: Policy) -> None:
        self.policy = policy
        self.changes = Changes()
        self.bookings = {booking.id: booking for booking in stored.bookings}
        self.grants = {grant.id: grant for grant in stored.grants}
        self.last_grant, self.last_booking = stored.last_grant, stored.last_booking
        self._usage = stored.usage
        self._by_member: dict[str, dict[int, Grant]] = defaultdict(dict)
        self._used: Counter[str] = Counter()
        for grant in stored.grants:
            self._enter(grant)

    def _enter(self, grant: Grant) -> None:
        self._by_member[grant.member][grant.id] = grant
        self._used.update({} if grant.freed else grant.needs)

    def save(self, grant: Grant) -> None:
        if grant.id not in self.grants:
            self._enter(grant)
        self.grants[grant.id] = self.changes.grants[grant.id] = grant

    def save_booking(self, booking: Booking) -> None:
        self.bookings[booking.id] = self.changes.bookings[booking.id] = booking

    def free(self, grant: Grant, now: float, why: str = "") -> None:
        """With `why`, its holder has yet to hear of it."""
        if not grant.freed:
            amount = self._past(grant.member, now) + self._cost(grant, now)
            self._usage[grant.member] = self.changes.usage[grant.member] = Usage(grant.name, amount, now)
            self._used -= Counter(grant.needs)
        if why and not grant.unheard:
            grant.freed, grant.ended = True, why
            self.save(grant)
        else:
            del self.grants[grant.id], self._by_member[grant.member][grant.id]
            self.changes.grants[grant.id] = None

    def live(self) -> Iterator[Grant]:
        return (grant for grant in self.grants.values() if not grant.freed)

    def of_member(self, member: str) -> list[Grant]:
        return list(self._by_member.get(member, {}).values())

    def in_use(self, reservation: str | None = None) -> Counter[str]:
        """By all leases, or by those of one reservation."""
        if reservation is None:
            return self._used.copy()
        used: Counter[str] = Counter()
        for grant in self.live():
            if grant.reservation == reservation:
                used.update(grant.needs)
        return used

    def unbooked(self, grant: Grant, now: float) -> dict[str, int]:
        """What a lease holds beyond what an open reservation holds for it."""
        booking = self.bookings.get(grant.reservation)
        covered = booking.needs if booking and booking.state(now) == "active" else {}
        return {name: amount for name, amount in grant.needs.items() if name not in covered}

    # Usage.

    def usage(self, now: float) -> defaultdict[str, float]:
        """By member, with that of the leases that they hold so far."""
        amounts = defaultdict(float, {member: self._past(member, now) for member in self._usage})
        for grant in self.live():
            amounts[grant.member] += self._cost(grant, now)
        return amounts

    def usage_by_name(self, now: float) -> dict[str, float]:
        names = {member: each.name for member, each in self._usage.items()} | {g.member: g.name for g in self.live()}
        return {names[member]: amount for member, amount in self.usage(now).items()}

    def _past(self, member: str, now: float) -> float:
        usage = self._usage.get(member)
        return usage.amount * self._left_after(now - usage.at) if usage else 0

    def _cost(self, grant: Grant, now: float) -> float:
        """Each of its seconds has decayed since it passed."""
        mean_life = self.policy.half_life / math.log(2)
        return sum(grant.needs.values()) * mean_life * (1 - self._left_after(now - grant.granted_at))

    def _left_after(self, seconds: float) -> float:
        return math.exp2(-max(seconds, 0) / self.policy.half_life)
