"""Making, changing and cancelling reservations."""

from collections.abc import Mapping

from msgspec.structs import replace

from muster.clock import spoken_time
from muster.errors import Refused
from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster_broker.calendar.leases import Leases
from muster_broker.calendar.model import Booking
from muster_broker.calendar.state import Book
from muster_broker.calendar.timeline import Timeline, first_window

_MOST_OPEN = 200
_SLACK = 60.0
"""A start this far in the past means now: clocks differ."""


class Reservations:
    def __init__(self, book: Book, leases: Leases) -> None:
        self._book = book
        self._leases = leases

    def create(self, member: Identity, request: m.Reserve, suffix: str, now: float) -> m.Reservation:
        book = self._book
        own = [each for each in book.bookings.values() if each.member == member.key]
        if made := next((each for each in own if each.request == request.request), None):
            return self.describe(made, now)
        if sum(each.is_open(now) for each in own) >= _MOST_OPEN:
            raise Refused(f"you have {_MOST_OPEN} reservations that have not ended; cancel some first")
        start, number = _start(request.start, now), book.last_booking + 1
        booking = Booking(
            f"r{number}{suffix}",
            number,
            member.key,
            member.name,
            request.request,
            start,
            start + request.duration,
            request.resources,
            request.name,
            request.site_reservation,
        )
        answer = self._place(booking, now)
        book.last_booking = number
        return answer

    def change(self, old: Booking, request: m.ChangeReservation, now: float) -> m.Reservation:
        if not old.is_open(now):
            raise Refused(f"the reservation {old.id} is {old.state(now)}; make a new one")
        start = old.start if request.start is None else _start(request.start, now)
        if start != old.start and self._book.in_use(old.id):
            raise Refused(f"jobs are running in {old.id}, so its start cannot be moved; change its end, or cancel it")
        end = request.end or start + (request.duration or old.end - old.start)
        if end <= max(start, now):
            raise Refused(
                f"{old.id} would end at {spoken_time(end)}, before it can be used; give a later end, or cancel it"
            )
        needs, used = {**old.needs, **(request.resources or {})}, self._book.in_use(old.id)
        if name := next((name for name in needs if needs[name] < used[name]), None):
            raise Refused(f"the jobs in {old.id} have {used[name]} of {m.spoken(name)} now; let them end first")
        return self._place(replace(old, start=start, end=end, needs=needs), now)

    def cancel(self, booking: Booking, now: float) -> m.Reservation:
        if booking.state(now) == "ended":
            raise Refused(f"the reservation {booking.id} has already ended")
        booking.cancelled = True
        self._book.save_booking(booking)
        self._leases.tell_member(booking.member)
        return self.describe(booking, now)

    def forget_old(self, cutoff: float) -> None:
        for booking in [each for each in self._book.bookings.values() if each.end < cutoff]:
            del self._book.bookings[booking.id]
            self._book.changes.bookings[booking.id] = None

    def describe(self, booking: Booking, now: float, warning: str = "") -> m.Reservation:
        state = booking.state(now)
        used = dict(self._book.in_use(booking.id)) if state == "active" else {}
        what = booking.id, booking.name, state, booking.start, booking.end, booking.needs
        return m.Reservation(*what, used, booking.title, booking.site_reservation, warning)

    def _place(self, booking: Booking, now: float) -> m.Reservation:
        start = max(booking.start, now)
        lines = self._timelines(booking, now)
        if (free := first_window(booking.needs, lines, start, booking.end - start)) > start:
            taken = (name for name, line in lines.items() if line.open_until(booking.needs[name], start) < booking.end)
            window = f"from {spoken_time(free)} to {spoken_time(free + booking.end - start)}"
            raise Refused(f"that overlaps what others have of {m.spoken(*taken)}; the next free window is {window}")
        self._book.save_booking(booking)
        self._leases.tell_member(booking.member)
        return self.describe(booking, now, self._make_way(booking, lines, now))

    def _timelines(self, booking: Booking, now: float) -> dict[str, Timeline]:
        """What is certain to be taken: other reservations, and jobs that run and have a WallTime."""
        lines = {}
        for name, amount in booking.needs.items():
            if (capacity := self._book.policy.capacity(name)) is None:
                raise Refused(f"the size of {m.spoken(name)} is not known; its broker's [broker.shared] can give it")
            if amount > capacity:
                raise Refused(f"{m.spoken(name)} has only {capacity}, and you ask for {amount}")
            lines[name] = Timeline(capacity)
        others = (each for each in self._book.bookings.values() if each.id != booking.id and each.is_open(now))
        spans = [(each.start, each.end, each.needs) for each in others]
        for grant in self._book.live():
            if grant.started_at and grant.runs_out:
                spans.append((now, grant.runs_out, self._book.unbooked(grant, now)))
        for start, end, needs in spans:
            for name in needs.keys() & lines:
                lines[name].add(start, end, needs[name])
        return lines

    def _make_way(self, booking: Booking, lines: Mapping[str, Timeline], now: float) -> str:
        """Ask back the leases whose jobs have not started, and warn of those that have and may not end in time."""
        for grant in self._book.live():
            if not (shared := self._book.unbooked(grant, now).keys() & lines):
                continue
            if not grant.started_at:
                grant.recalled = True
                self._book.save(grant)
                self._leases.tell_member(grant.member)
            for name in shared if not grant.wall_time else ():
                lines[name].add(now, booking.end, grant.needs[name])
        start = max(booking.start, now)
        doubtful = [name for name, line in lines.items() if line.open_until(booking.needs[name], start) < booking.end]
        return f"jobs with no WallTime hold {m.spoken(*doubtful)} now; yours wait if they have not ended" * bool(
            doubtful
        )


def _start(asked: float | None, now: float) -> float:
    if asked is not None and asked < now - _SLACK:
        raise Refused(f"{spoken_time(asked)} has passed; give a later start, or none for now")
    return max(asked or now, now)
