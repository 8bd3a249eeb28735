"""One round of deciding who may have what now. Nothing here outlives the round."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from muster.clock import local_iso
from muster.messages.calendar import Want, spoken
from muster_broker.calendar.model import MARGIN, Reservation
from muster_broker.calendar.state import CalendarState
from muster_broker.calendar.timeline import Timeline

_LEAST_START = 2.0


class Fit(NamedTuple):
    needs: dict[str, int]
    start_by: float


class AllocationRound:
    def __init__(self, state: CalendarState, now: float) -> None:
        self._state = state
        self._now = now
        self._used = state.in_use()
        self._used_within: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._reserved: dict[str, Timeline] = {}
        self._taken: dict[str, Timeline] = {}
        """What is reserved, leased, or set aside for an earlier want."""
        for reservation in state.open_reservations(now):
            for name, amount in reservation.needs.items():
                for line in self._lines(name):
                    line.add(reservation.start, reservation.end, amount)
        assumed = state.policy.assumed_wall_time
        for lease in state.live():
            if lease.reservation:
                self._used_within[lease.reservation].update(lease.needs)
            for name in lease.needs:
                self._holders[name].add(lease.name)
            end = lease.runs_out or (now if lease.started_at else max(lease.start_by, now)) + assumed
            self._take(state.unreserved(lease, now), max(end, now + _LEAST_START))

    def _lines(self, name: str) -> tuple[Timeline, Timeline]:
        if name not in self._taken:
            capacity = self._state.policy.capacity(name) or 0
            self._reserved[name], self._taken[name] = Timeline(capacity), Timeline(capacity)
        return self._reserved[name], self._taken[name]

    def _take(self, needs: Mapping[str, int], until: float) -> None:
        for name, amount in needs.items():
            self._lines(name)[1].add(self._now, until, amount)

    def consider(self, want: Want, reservation: Reservation | None, own: Counter[str]) -> Fit | str:
        """Set room aside for a want. Returns what it may have now, or why it must wait.

        `own` are CPUs that its holder has already, and from which it may displace the holder's other jobs.
        """
        now, covered = self._now, reservation.needs if reservation else {}
        length = (want.wall_time or self._state.policy.assumed_wall_time) + MARGIN
        options = [needs for needs in want.options if all(needs.get(name, 0) <= covered[name] for name in covered)]
        for needs in options:
            others = {name: amount for name, amount in needs.items() if name not in covered and amount > own[name]}
            latest = self._open_until(others, taken=True) - length
            if latest >= now + _LEAST_START and not (reservation and self._short_within(needs, reservation)):
                start_by = min(latest, now + want.start_within, reservation.end if reservation else math.inf)
                self._take(others, start_by + length)
                self._used.update(needs)
                self._used_within[want.reservation].update(needs)
                return Fit(needs, start_by)
        for needs in options:
            others = {name: amount for name, amount in needs.items() if name not in covered}
            if self._open_until(others, taken=False) - length >= now + _LEAST_START:
                return self._queue(needs, others, reservation, now + length + _LEAST_START)
        return self._why_blocked(want, options[0], covered) if options else "its reservation is too small for it"

    def _open_until(self, needs: Mapping[str, int], taken: bool) -> float:
        ends = (self._lines(name)[taken].open_until(amount, self._now) for name, amount in needs.items())
        return min(ends, default=math.inf)

    def _short_within(self, needs: Mapping[str, int], reservation: Reservation) -> list[str]:
        """The resources that a reservation is short of: its own jobs fill it, or another job has overrun its time."""
        return [
            name
            for name in needs.keys() & reservation.needs
            if self._used_within[reservation.id][name] + needs[name] > reservation.needs[name]
            or self._used[name] + needs[name] > (self._lines(name)[0].capacity or reservation.needs[name])
        ]

    def _queue(
        self, needs: dict[str, int], others: dict[str, int], reservation: Reservation | None, until: float
    ) -> str:
        """For a want that only leases block. What it needs is kept from later wants, so it cannot starve."""
        if reservation and (short := self._short_within(needs, reservation)):
            self._used_within[reservation.id].update({name: needs[name] for name in short})
            return f"waiting for {spoken(*short)}, in use within its reservation's window"
        short = [name for name in others if self._open_until({name: others[name]}, taken=True) < until]
        # CPUs are not left idle for a job that has yet to get its instrument.
        scarce = {name: others[name] for name in others if self._state.policy.is_unique(name)}
        self._take(scarce if scarce.keys() & short else others, until)
        holders = sorted({name for each in scarce.keys() & short for name in self._holders[each] if name})
        held = f", which {', '.join(holders[:3])} {'have' if holders[1:] else 'has'} now" if holders else ""
        return f"waiting for its turn at {spoken(*short or others)}{held}"

    def _why_blocked(self, want: Want, needs: dict[str, int], covered: Mapping[str, int]) -> str:
        since, name = min((self._open_until({n: needs[n]}, taken=False), n) for n in needs if n not in covered)
        line = self._reserved[name]
        if not line.capacity:
            return f"the size of {spoken(name)} is not known; its broker's [broker.shared] can give it"
        if needs[name] > line.capacity:
            return f"it needs {needs[name]} of {spoken(name)}, which has {line.capacity}"
        until = next(end for _, end in line.closed(needs[name]) if end > self._now)
        if since <= self._now:
            return f"{spoken(name)} is reserved until {local_iso(until)}"
        advice = "its WallTime would run into that" if want.wall_time else "with a WallTime it might fit before that"
        return f"{spoken(name)} is reserved from {local_iso(since)}; {advice}"
