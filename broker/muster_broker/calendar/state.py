"""The calendar's state: leases, reservations and usage, and their changes since the last commit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from muster_broker.calendar.model import Changes, Lease, Reservation, Stored, Usage


@dataclass(slots=True)
class Policy:
    capacity: Callable[[str], int | None]
    """A resource's size; None while that is not known."""
    is_unique: Callable[[str], bool]
    half_life: float = 86400
    assumed_wall_time: float = 3600


class CalendarState:
    def __init__(self, stored: Stored, policy: Policy) -> None:
        self.policy = policy
        self.changes = Changes()
        self.reservations = {reservation.id: reservation for reservation in stored.reservations}
        self.leases = {lease.id: lease for lease in stored.leases}
        self.last_lease, self.last_reservation = stored.last_lease, stored.last_reservation
        self._usage = stored.usage
        self._by_member: dict[str, dict[int, Lease]] = defaultdict(dict)
        self._used: Counter[str] = Counter()
        for lease in stored.leases:
            self._enter(lease)

    def _enter(self, lease: Lease) -> None:
        self._by_member[lease.member][lease.id] = lease
        if not lease.freed:
            self._used.update(lease.needs)

    def save(self, lease: Lease) -> None:
        if lease.id not in self.leases:
            self._enter(lease)
        self.leases[lease.id] = self.changes.leases[lease.id] = lease

    def save_reservation(self, reservation: Reservation) -> None:
        self.reservations[reservation.id] = self.changes.reservations[reservation.id] = reservation

    def free(self, lease: Lease, now: float, why: str = "") -> None:
        """With `why`, the lease is kept as `freed` until its holder has heard of that."""
        if not lease.freed:
            amount = self._past(lease.member, now) + self._cost(lease, now)
            self._usage[lease.member] = self.changes.usage[lease.member] = Usage(lease.name, amount, now)
            self._used -= Counter(lease.needs)
        if why and not lease.unheard:
            lease.freed, lease.ended = True, why
            self.save(lease)
        else:
            del self.leases[lease.id], self._by_member[lease.member][lease.id]
            self.changes.leases[lease.id] = None

    def live(self) -> Iterator[Lease]:
        return (lease for lease in self.leases.values() if not lease.freed)

    def open_reservations(self, now: float) -> list[Reservation]:
        return [each for each in self.reservations.values() if each.is_open(now)]

    def of_member(self, member: str) -> list[Lease]:
        return list(self._by_member.get(member, {}).values())

    def in_use(self, reservation: str | None = None) -> Counter[str]:
        """What all leases hold, or only those within one reservation."""
        if reservation is None:
            return self._used.copy()
        used: Counter[str] = Counter()
        for lease in self.live():
            if lease.reservation == reservation:
                used.update(lease.needs)
        return used

    def unreserved(self, lease: Lease, now: float) -> dict[str, int]:
        """What a lease holds beyond what an open reservation holds for it."""
        reservation = self.reservations.get(lease.reservation)
        covered = reservation.needs if reservation and reservation.state(now) == "active" else {}
        return {name: amount for name, amount in lease.needs.items() if name not in covered}

    # Usage.

    def usage(self, now: float) -> defaultdict[str, float]:
        """Each member's usage, including that of their current leases so far."""
        amounts = defaultdict(float, {member: self._past(member, now) for member in self._usage})
        for lease in self.live():
            amounts[lease.member] += self._cost(lease, now)
        return amounts

    def usage_by_name(self, now: float) -> dict[str, float]:
        names = {member: each.name for member, each in self._usage.items()} | {g.member: g.name for g in self.live()}
        return {names[member]: amount for member, amount in self.usage(now).items()}

    def _past(self, member: str, now: float) -> float:
        usage = self._usage.get(member)
        return usage.amount * self._left_after(now - usage.at) if usage else 0

    def _cost(self, lease: Lease, now: float) -> float:
        """A lease's usage so far. Each of its seconds has decayed since it passed."""
        mean_life = self.policy.half_life / math.log(2)
        return sum(lease.needs.values()) * mean_life * (1 - self._left_after(now - lease.granted_at))

    def _left_after(self, seconds: float) -> float:
        return math.exp2(-max(seconds, 0) / self.policy.half_life)
