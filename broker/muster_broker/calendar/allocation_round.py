"""One round of deciding who may have what now. Nothing here outlives the round."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from muster.clock import spoken_time
from muster.messages.calendar import Want, spoken
from muster_broker.calendar.model import MARGIN, Booking
from muster_broker.calendar.state import Book
from muster_broker.calendar.timeline import Timeline

_LEAST_START = 2.0


class Fit(NamedTuple):
    needs: dict[str, int]
    start_by: float


class Allotment:
    def __init__(self, book: Book, now: float) -> None:
        self._book = book
        self._now = now
        self._used = book.in_use()
        self._used_within: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._booked: dict[str, Timeline] = {}
        self._taken: dict[str, Timeline] = {}
        """Booked, leased, or set aside for an earlier want."""
        for booking in book.bookings.values():
            for name, amount in booking.needs.items() if booking.is_open(now) else ():
                for line in self._lines(name):
                    line.add(booking.start, booking.end, amount)
        assumed = book.policy.assumed_wall_time
        for grant in book.live():
            if grant.reservation:
                self._used_within[grant.reservation].update(grant.needs)
            for name in grant.needs:
                self._holders[name].add(grant.name)
            end = grant.runs_out or (now if grant.started_at else max(grant.start_by, now)) + assumed
            self._take(book.unbooked(grant, now), max(end, now + _LEAST_START))

    def _lines(self, name: str) -> tuple[Timeline, Timeline]:
        if name not in self._taken:
            capacity = self._book.policy.capacity(name) or 0
            self._booked[name], self._taken[name] = Timeline(capacity), Timeline(capacity)
        return self._booked[name], self._taken[name]

    def _take(self, needs: Mapping[str, int], until: float) -> None:
        for name, amount in needs.items():
            self._lines(name)[1].add(self._now, until, amount)

    def consider(self, want: Want, booking: Booking | None, own: Counter[str]) -> Fit | str:
        """Set room aside for a want. Returns what it may have now, or why it must wait.

        `own` are CPUs that its holder has already, and from which it may displace the holder's other jobs.
        """
        now, covered = self._now, booking.needs if booking else {}
        length = (want.wall_time or self._book.policy.assumed_wall_time) + MARGIN
        options = [needs for needs in want.options if all(needs.get(name, 0) <= covered[name] for name in covered)]
        for needs in options:
            others = {name: amount for name, amount in needs.items() if name not in covered and amount > own[name]}
            latest = self._open_until(others, taken=True) - length
            if latest >= now + _LEAST_START and not (booking and self._short_within(needs, booking)):
                start_by = min(latest, now + want.start_within, booking.end if booking else math.inf)
                self._take(others, start_by + length)
                self._used.update(needs)
                self._used_within[want.reservation].update(needs)
                return Fit(needs, start_by)
        for needs in options:
            others = {name: amount for name, amount in needs.items() if name not in covered}
            if self._open_until(others, taken=False) - length >= now + _LEAST_START:
                return self._queue(needs, others, booking, now + length + _LEAST_START)
        return self._barrier(want, options[0], covered) if options else "its reservation is too small for it"

    def _open_until(self, needs: Mapping[str, int], taken: bool) -> float:
        ends = (self._lines(name)[taken].open_until(amount, self._now) for name, amount in needs.items())
        return min(ends, default=math.inf)

    def _short_within(self, needs: Mapping[str, int], booking: Booking) -> list[str]:
        """Its own jobs may fill a reservation, and so may another's job that has outstayed its time."""
        return [
            name
            for name in needs.keys() & booking.needs
            if self._used_within[booking.id][name] + needs[name] > booking.needs[name]
            or self._used[name] + needs[name] > (self._lines(name)[0].capacity or booking.needs[name])
        ]

    def _queue(self, needs: dict[str, int], others: dict[str, int], booking: Booking | None, until: float) -> str:
        """Only leases are in its way. What it needs is kept from later wants as it comes free, so it cannot starve."""
        if booking and (short := self._short_within(needs, booking)):
            self._used_within[booking.id].update({name: needs[name] for name in short})
            return f"waiting for {spoken(*short)}, in use within its reservation's window"
        short = [name for name in others if self._open_until({name: others[name]}, taken=True) < until]
        # CPUs are not left idle for a job that has yet to get its instrument.
        scarce = {name: others[name] for name in others if self._book.policy.is_unique(name)}
        self._take(scarce if scarce.keys() & short else others, until)
        holders = sorted({name for each in scarce.keys() & short for name in self._holders[each] if name})
        held = f", which {', '.join(holders[:3])} {'have' if holders[1:] else 'has'} now" * bool(holders)
        return f"waiting for its turn at {spoken(*short or others)}{held}"

    def _barrier(self, want: Want, needs: dict[str, int], covered: Mapping[str, int]) -> str:
        since, name = min((self._open_until({n: needs[n]}, taken=False), n) for n in needs if n not in covered)
        line = self._booked[name]
        if not line.capacity:
            return f"the size of {spoken(name)} is not known; its broker's [broker.shared] can give it"
        if needs[name] > line.capacity:
            return f"it needs {needs[name]} of {spoken(name)}, which has {line.capacity}"
        until = next(end for _, end in line.closed(needs[name]) if end > self._now)
        if since <= self._now:
            return f"{spoken(name)} is reserved until {spoken_time(until)}"
        advice = "its WallTime would run into that" if want.wall_time else "with a WallTime it might fit before that"
        return f"{spoken(name)} is reserved from {spoken_time(since)}; {advice}"
