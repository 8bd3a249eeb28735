"""Making, changing and cancelling reservations."""

from collections.abc import Mapping

from msgspec.structs import replace

from muster.clock import local_iso
from muster.errors import Refused
from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster_broker.calendar.leases import Leases
from muster_broker.calendar.model import Reservation
from muster_broker.calendar.state import CalendarState
from muster_broker.calendar.timeline import Timeline, first_window

_MOST_OPEN = 200
_SLACK = 60.0
"""A start this far in the past means now: clocks differ."""


class Reservations:
    def __init__(self, state: CalendarState, leases: Leases) -> None:
        self._state = state
        self._leases = leases

    def create(self, member: Identity, request: m.Reserve, suffix: str, now: float) -> m.Reservation:
        state = self._state
        own = [each for each in state.reservations.values() if each.member == member.key]
        if made := next((each for each in own if each.request == request.request), None):
            return self.describe(made, now)
        if sum(each.is_open(now) for each in own) >= _MOST_OPEN:
            raise Refused(f"you have {_MOST_OPEN} reservations that have not ended; cancel some first")
        start, number = _start(request.start, now), state.last_reservation + 1
        end, name = start + request.duration, f"r{number}{suffix}"
        reservation = Reservation(name, number, member.key, member.name, request.request, start, end, request.resources)
        reservation.title, reservation.site_reservation = request.name, request.site_reservation
        answer = self._place(reservation, now)
        state.last_reservation = number
        return answer

    def change(self, old: Reservation, request: m.ChangeReservation, now: float) -> m.Reservation:
        if not old.is_open(now):
            raise Refused(f"the reservation {old.id} is {old.state(now)}; make a new one")
        start = old.start if request.start is None else _start(request.start, now)
        if start != old.start and self._state.in_use(old.id):
            raise Refused(f"jobs are running in {old.id}, so its start cannot be moved; change its end, or cancel it")
        end = request.end or start + (request.duration or old.end - old.start)
        if end <= max(start, now):
            raise Refused(
                f"{old.id} would end at {local_iso(end)}, before it can be used; give a later end, or cancel it"
            )
        needs, used = {**old.needs, **(request.resources or {})}, self._state.in_use(old.id)
        if name := next((name for name in needs if needs[name] < used[name]), None):
            raise Refused(f"the jobs in {old.id} have {used[name]} of {m.spoken(name)} now; let them end first")
        return self._place(replace(old, start=start, end=end, needs=needs), now)

    def cancel(self, reservation: Reservation, now: float) -> m.Reservation:
        if reservation.state(now) == "ended":
            raise Refused(f"the reservation {reservation.id} has already ended")
        reservation.cancelled = True
        self._state.save_reservation(reservation)
        self._leases.notify_member(reservation.member)
        return self.describe(reservation, now)

    def forget_old(self, cutoff: float) -> None:
        for reservation in [each for each in self._state.reservations.values() if each.end < cutoff]:
            del self._state.reservations[reservation.id]
            self._state.changes.reservations[reservation.id] = None

    def describe(self, reservation: Reservation, now: float, warning: str = "") -> m.Reservation:
        state = reservation.state(now)
        used = dict(self._state.in_use(reservation.id)) if state == "active" else {}
        what = reservation.id, reservation.name, state, reservation.start, reservation.end, reservation.needs
        return m.Reservation(*what, used, reservation.title, reservation.site_reservation, warning)

    def _place(self, reservation: Reservation, now: float) -> m.Reservation:
        start = max(reservation.start, now)
        lines = self._timelines(reservation, now)
        if (free := first_window(reservation.needs, lines, start, reservation.end - start)) > start:
            taken = _too_full(reservation, lines, now)
            window = f"from {local_iso(free)} to {local_iso(free + reservation.end - start)}"
            raise Refused(f"that overlaps what others have of {m.spoken(*taken)}; the next free window is {window}")
        self._state.save_reservation(reservation)
        self._leases.notify_member(reservation.member)
        return self.describe(reservation, now, self._make_way(reservation, lines, now))

    def _timelines(self, reservation: Reservation, now: float) -> dict[str, Timeline]:
        """What is certain to be taken: other reservations, and jobs that run and have a WallTime."""
        lines = {}
        for name, amount in reservation.needs.items():
            if (capacity := self._state.policy.capacity(name)) is None:
                raise Refused(f"the size of {m.spoken(name)} is not known; its broker's [broker.shared] can give it")
            if amount > capacity:
                raise Refused(f"{m.spoken(name)} has only {capacity}, and you ask for {amount}")
            lines[name] = Timeline(capacity)
        others = (each for each in self._state.open_reservations(now) if each.id != reservation.id)
        spans = [(each.start, each.end, each.needs) for each in others]
        for lease in self._state.live():
            if lease.started_at and lease.runs_out:
                spans.append((now, lease.runs_out, self._state.unreserved(lease, now)))
        for start, end, needs in spans:
            for name in needs.keys() & lines:
                lines[name].add(start, end, needs[name])
        return lines

    def _make_way(self, reservation: Reservation, lines: Mapping[str, Timeline], now: float) -> str:
        """Recall the leases whose jobs have not started, and warn of those that have and may not end in time."""
        for lease in self._state.live():
            if not (shared := self._state.unreserved(lease, now).keys() & lines):
                continue
            if not lease.started_at:
                lease.recalled = True
                self._state.save(lease)
                self._leases.notify_member(lease.member)
            if not lease.wall_time:
                for name in shared:
                    lines[name].add(now, reservation.end, lease.needs[name])
        if not (doubtful := _too_full(reservation, lines, now)):
            return ""
        return f"jobs with no WallTime hold {m.spoken(*doubtful)} now; yours wait if they have not ended"


def _too_full(reservation: Reservation, lines: Mapping[str, Timeline], now: float) -> list[str]:
    """The resources that have no room for the reservation at some time in its window."""
    start, needs = max(reservation.start, now), reservation.needs
    return [name for name, line in lines.items() if line.open_until(needs[name], start) < reservation.end]


def _start(asked: float | None, now: float) -> float:
    if asked is not None and asked < now - _SLACK:
        raise Refused(f"{local_iso(asked)} has passed; give a later start, or none for now")
    return max(asked or now, now)
