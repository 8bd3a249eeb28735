"""Granting leases, by fair share, and taking them back.

A lease is granted only in answer to a request that has just come. A holder that becomes next in line during a long
poll is called back first, so one that has died meanwhile is never given what only it could return.
"""

import heapq
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.clock import local_iso
from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster_broker.calendar.allocation_round import AllocationRound, Fit
from muster_broker.calendar.model import Lease, no_reservation
from muster_broker.calendar.state import CalendarState

_CALL_PATIENCE = 5.0
_WANTS_LAST = 90.0
_REVIEW = 2.0


@dataclass(slots=True)
class Holder:
    member: Identity
    name: str
    version: tuple[float, int] = (0, 0)
    heard_at: float = 0
    wants: list[m.Want] = field(default_factory=list)
    present: bool = False
    called_at: float | None = None
    waiting: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    revision: str = field(default_factory=lambda: secrets.token_hex(8))

    def notify(self) -> None:
        """End its long poll."""
        self.revision = secrets.token_hex(8)


class Leases:
    def __init__(self, state: CalendarState) -> None:
        self._state = state
        self._holders: dict[tuple[str, str], Holder] = {}

    def sync(self, member: Identity, request: m.Sync, denial: Callable[[str], str], now: float) -> Holder:
        """`denial` says why the member may not have a resource, if so."""
        holder = self._holders.setdefault((member.key, request.holder), Holder(member, request.holder))
        if request.version < holder.version:
            return holder
        holder.member, holder.version, holder.heard_at = member, request.version, now
        holder.present, holder.called_at = True, None
        leases, held = {lease.key: lease for lease in self.of(holder)}, {each.key: each for each in request.held}
        for key in leases.keys() - held.keys() - {want.key for want in request.wants}:
            if not leases[key].unheard:
                self._state.free(leases[key], now)
        for each in held.values():
            if each.key in leases:
                self._renew(leases[each.key], each, now)
            elif not each.unheard and not any(map(denial, each.needs)):  # This calendar has been lost, or is new.
                self._renew(self._grant(holder, each.key, Fit(each.needs, now), each.wall_time, now), each, now)
        holder.wants, refused = [], {}
        for want in {want.key: want for want in request.wants if want.key not in leases}.values():
            options = tuple(needs for needs in want.options if not any(map(denial, needs)))
            if options:
                holder.wants.append(replace(want, options=options))
            else:
                refused[want.key] = next(filter(None, map(denial, want.options[0])))
        self._inform(holder, holder.waiting, refused)
        return holder

    def _renew(self, lease: Lease, held: m.HeldLease, now: float) -> None:
        if held.over or (lease.freed and held.unheard):
            self._state.free(lease, now)
        if held.over or lease.freed:
            return
        before = lease.started_at, lease.unheard
        lease.unheard |= held.unheard
        if held.started:
            lease.started_at = lease.started_at or now
        # The holder says that the job has not ended, so the lease is extended: outputs may be on their way.
        overdue = lease.wall_time and (lease.started_at or lease.start_by) + lease.wall_time < now
        if lease.wall_time and overdue and not (held.unheard or held.silent):
            lease.started_at = now - lease.wall_time
        if (lease.started_at, lease.unheard) != before:
            self._state.save(lease)

    def of(self, holder: Holder) -> list[Lease]:
        return [lease for lease in self._state.of_member(holder.member.key) if lease.holder == holder.name]

    def notify_member(self, member: str) -> None:
        for holder in self._holders.values():
            if holder.member.key == member:
                holder.notify()

    def free(self, lease: Lease, why: str, now: float) -> None:
        self._state.free(lease, now, why)
        self.notify_member(lease.member)

    def clock_set_forward(self, seconds: float) -> None:
        """Shift the leases, so that none runs out by the step. A step back only makes them last longer."""
        for lease in list(self._state.live()):
            lease.granted_at, lease.start_by = lease.granted_at + seconds, lease.start_by + seconds
            lease.started_at = lease.started_at and lease.started_at + seconds
            self._state.save(lease)
        for holder in self._holders.values():
            holder.heard_at += seconds

    def plan(self, now: float) -> float | None:
        """Returns when to be called again."""
        for lease in list(self._state.live()):
            self._review(lease, now)
        for key, holder in list(self._holders.items()):
            # Otherwise a clock that is set back would keep the holder for that much longer.
            holder.heard_at = min(holder.heard_at, now)
            holder.called_at = holder.called_at and min(holder.called_at, now)
            if now > holder.heard_at + _WANTS_LAST:
                del self._holders[key]
            elif holder.called_at and now > holder.called_at + _CALL_PATIENCE:
                holder.wants, holder.called_at = [], None
        if wanting := [holder for holder in self._holders.values() if holder.wants]:
            self._allocate(wanting, now)
        for holder in self._holders.values():
            holder.present = False
        times = [lease.runs_out for lease in self._state.live()]
        times += [time for each in self._state.reservations.values() for time in (each.start, each.end)]
        if wanting:  # Sizes become known, and callers may not come back.
            times.append(now + _REVIEW)
        return min((time for time in times if time and time > now), default=None)

    def _review(self, lease: Lease, now: float) -> None:
        if lease.runs_out and lease.runs_out <= now:
            self.free(lease, "its lease ran out with its WallTime", now)
        elif lease.reservation and not lease.ended and (why := self._why_closed(lease.reservation, lease.member, now)):
            lease.ended = why
            self._state.save(lease)
            self.notify_member(lease.member)

    def _why_closed(self, name: str, member: str, now: float) -> str:
        """Why no job of this member's can run in a reservation; empty if one can, now or later."""
        reservation = self._state.reservations.get(name)
        if not reservation or reservation.member != member:
            return no_reservation(name)
        if reservation.cancelled:
            return f"its reservation, {name}, was cancelled"
        return "" if now < reservation.end else f"its reservation, {name}, ended at {local_iso(reservation.end)}"

    def _allocate(self, holders: list[Holder], now: float) -> None:
        """Jobs within reservations go first. After those, the member with the least usage is always next."""
        allocation, usage = AllocationRound(self._state, now), self._state.usage(now)
        waiting: dict[int, dict[str, str]] = defaultdict(dict)
        queue = []
        for number, holder in enumerate(holders):
            for reserved in (True, False):
                if wants := [want for want in holder.wants if bool(want.reservation) is reserved]:
                    queue.append((not reserved, usage[holder.member.key], number, wants[::-1]))
        heapq.heapify(queue)
        while queue:
            later, _, number, wants = heapq.heappop(queue)
            holder, want = holders[number], wants.pop()
            answer = self._consider(holder, want, allocation, now)
            if isinstance(answer, Fit):
                usage[holder.member.key] += sum(answer.needs.values())  # So that equals alternate.
                self._offer(holder, want, answer, now)
            elif answer:
                waiting[number][want.key] = answer
                while wants and _ask_the_same(wants[-1], want):
                    waiting[number][wants.pop().key] = answer
            if wants:
                heapq.heappush(queue, (later, usage[holder.member.key], number, wants))
        for number, holder in enumerate(holders):
            holder.wants = [want for want in holder.wants if want.key not in holder.refused]
            self._inform(holder, waiting[number], holder.refused)
        self._recall_idle(holders, now)

    def _recall_idle(self, holders: list[Holder], now: float) -> None:
        idle = (each for each in self._state.live() if each.slotless and not (each.started_at or each.recalled))
        for lease in [lease for lease in idle if now > lease.granted_at + _REVIEW / 2]:
            wants = (w for each in holders if each.member.key != lease.member for w in each.wants if not w.slotless)
            if any(lease.needs.keys() & want.options[0] for want in wants):
                lease.recalled = True
                self._state.save(lease)
                self.notify_member(lease.member)

    def _consider(self, holder: Holder, want: m.Want, allocation: AllocationRound, now: float) -> Fit | str:
        if not want.reservation:
            return allocation.consider(want, None, self._displaceable(holder) if want.urgent else Counter())
        if why := self._why_closed(want.reservation, holder.member.key, now):
            self._inform(holder, holder.waiting, holder.refused | {want.key: why})
            return ""
        reservation = self._state.reservations[want.reservation]
        if now < reservation.start:
            return f"its reservation, {reservation.id}, begins at {local_iso(reservation.start)}"
        return allocation.consider(want, reservation, Counter())

    def _displaceable(self, holder: Holder) -> Counter[str]:
        own: Counter[str] = Counter()
        for lease in self.of(holder):
            if lease.freed or lease.reservation:
                continue
            cpus = {name: n for name, n in lease.needs.items() if not self._state.policy.is_unique(name)}
            if lease.urgent:
                own.subtract(cpus)
            elif lease.started_at:
                own.update(cpus)
        return own

    def _offer(self, holder: Holder, want: m.Want, fit: Fit, now: float) -> None:
        if holder.present:
            lease = self._grant(holder, want.key, fit, want.wall_time, now)
            lease.reservation, lease.job, lease.urgent = want.reservation, want.job or "", want.urgent
            lease.slotless = want.slotless
            holder.wants.remove(want)
        elif not holder.called_at:
            holder.called_at = now
            holder.notify()

    def _grant(self, holder: Holder, key: str, fit: Fit, wall_time: float | None, now: float) -> Lease:
        member, state = holder.member, self._state
        state.last_lease += 1
        who = member.key, member.name, holder.name
        lease = Lease(state.last_lease, *who, key, fit.needs, now, fit.start_by, wall_time)
        state.save(lease)
        holder.notify()
        return lease

    @staticmethod
    def _inform(holder: Holder, waiting: dict[str, str], refused: dict[str, str]) -> None:
        if waiting.items() - holder.waiting.items() or refused.items() - holder.refused.items():
            holder.notify()
        holder.waiting, holder.refused = waiting, refused

    def report(self, holder: Holder, arrived: float) -> list[m.Lease]:
        """A holder's leases, with their times counted from when its request `arrived`."""
        found = []
        for lease in self.of(holder):
            reservation = self._state.reservations.get(lease.reservation)
            ends = reservation.end - arrived if reservation else None
            found.append(m.Lease(lease.key, lease.needs, lease.start_by - arrived, ends, lease.recalled, lease.ended))
        return found


def _ask_the_same(one: m.Want, other: m.Want) -> bool:
    return (one.options, one.wall_time, one.reservation) == (other.options, other.wall_time, other.reservation)
