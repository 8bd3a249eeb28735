"""Granting leases, by fair share, and taking them back.

A lease is granted only in answer to a request that has just come. A holder whose turn comes while it waits is
called back first, so one that has died meanwhile is never given something that only it could return.
"""

import heapq
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.clock import spoken_time
from muster.messages import calendar as m
from muster.messages.federation import Identity
from muster_broker.calendar.allocation_round import Allotment, Fit
from muster_broker.calendar.model import Booking, Grant
from muster_broker.calendar.state import Book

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
    edition: str = field(default_factory=lambda: secrets.token_hex(8))

    def tell(self) -> None:
        self.edition = secrets.token_hex(8)


class Leases:
    def __init__(self, book: Book) -> None:
        self._book = book
        self._holders: dict[tuple[str, str], Holder] = {}

    def sync(self, member: Identity, request: m.Sync, denial: Callable[[str], str], now: float) -> Holder:
        """`denial` says why the member may not have a resource, if so."""
        holder = self._holders.setdefault((member.key, request.holder), Holder(member, request.holder))
        if request.version < holder.version:
            return holder
        holder.member, holder.version, holder.heard_at = member, request.version, now
        holder.present, holder.called_at = True, None
        grants, held = {grant.key: grant for grant in self.of(holder)}, {each.key: each for each in request.held}
        for key in grants.keys() - held.keys() - {want.key for want in request.wants}:
            if not grants[key].unheard:
                self._book.free(grants[key], now)
        for each in held.values():
            if each.key in grants:
                self._renew(grants[each.key], each, now)
            elif not each.unheard and not any(map(denial, each.needs)):  # This calendar has been lost, or is new.
                self._renew(self._grant(holder, each.key, Fit(each.needs, now), each.wall_time, now), each, now)
        holder.wants, refused = [], {}
        for want in {want.key: want for want in request.wants if want.key not in grants}.values():
            options = tuple(needs for needs in want.options if not any(map(denial, needs)))
            if options:
                holder.wants.append(replace(want, options=options))
            else:
                refused[want.key] = next(filter(None, map(denial, want.options[0])))
        self._inform(holder, holder.waiting, refused)
        return holder

    def _renew(self, grant: Grant, held: m.HeldLease, now: float) -> None:
        if held.over or (grant.freed and held.unheard):
            self._book.free(grant, now)
        if held.over or grant.freed:
            return
        before = grant.started_at, grant.unheard
        grant.unheard |= held.unheard
        if held.started:
            grant.started_at = grant.started_at or now
        # Its holder says that the job has not ended: its outputs may be on their way.
        if (
            grant.wall_time
            and not (held.unheard or held.silent)
            and (grant.started_at or grant.start_by) + grant.wall_time < now
        ):
            grant.started_at = now - grant.wall_time
        if (grant.started_at, grant.unheard) != before:
            self._book.save(grant)

    def of(self, holder: Holder) -> list[Grant]:
        return [grant for grant in self._book.of_member(holder.member.key) if grant.holder == holder.name]

    def tell_member(self, member: str) -> None:
        for holder in self._holders.values():
            if holder.member.key == member:
                holder.tell()

    def free(self, grant: Grant, why: str, now: float) -> None:
        self._book.free(grant, now, why)
        self.tell_member(grant.member)

    def clock_set_forward(self, seconds: float) -> None:
        """No lease runs out by that. A step back only makes them last longer."""
        for grant in list(self._book.live()):
            grant.granted_at, grant.start_by = grant.granted_at + seconds, grant.start_by + seconds
            grant.started_at = grant.started_at and grant.started_at + seconds
            self._book.save(grant)
        for holder in self._holders.values():
            holder.heard_at += seconds

    def plan(self, now: float) -> float | None:
        """Returns when to be called again."""
        for grant in list(self._book.live()):
            self._review(grant, now)
        for key, holder in list(self._holders.items()):
            # Or a clock that is set back would keep them for as much longer.
            holder.heard_at, holder.called_at = (
                min(holder.heard_at, now),
                holder.called_at and min(holder.called_at, now),
            )
            if now > holder.heard_at + _WANTS_LAST:
                del self._holders[key]
            elif holder.called_at and now > holder.called_at + _CALL_PATIENCE:
                holder.wants, holder.called_at = [], None
        if wanting := [holder for holder in self._holders.values() if holder.wants]:
            self._allot(wanting, now)
        for holder in self._holders.values():
            holder.present = False
        times = [grant.runs_out for grant in self._book.live()]
        times += [time for each in self._book.bookings.values() for time in (each.start, each.end)]
        times += [now + _REVIEW] * bool(wanting)  # Sizes become known, and callers may not come back.
        return min((time for time in times if time and time > now), default=None)

    def _review(self, grant: Grant, now: float) -> None:
        if grant.runs_out and grant.runs_out <= now:
            self.free(grant, "its lease ran out with its WallTime", now)
        elif grant.reservation and not grant.ended and (why := self._closure(grant.reservation, grant.member, now)):
            grant.ended = why
            self._book.save(grant)
            self.tell_member(grant.member)

    def _closure(self, name: str, member: str, now: float) -> str:
        return closure(self._book.bookings.get(name), name, member, now)

    def _allot(self, holders: list[Holder], now: float) -> None:
        """Jobs within reservations go first. Then it is always the turn of the member who has had least."""
        allotment, usage = Allotment(self._book, now), self._book.usage(now)
        waiting: dict[int, dict[str, str]] = defaultdict(dict)
        turns = []
        for number, holder in enumerate(holders):
            for reserved in (True, False):
                if wants := [want for want in holder.wants if bool(want.reservation) is reserved]:
                    turns.append((not reserved, usage[holder.member.key], number, wants[::-1]))
        heapq.heapify(turns)
        while turns:
            later, _, number, wants = heapq.heappop(turns)
            holder, want = holders[number], wants.pop()
            answer = self._consider(holder, want, allotment, now)
            if isinstance(answer, Fit):
                usage[holder.member.key] += sum(answer.needs.values())  # So that equals take turns.
                self._offer(holder, want, answer, now)
            elif answer:
                waiting[number][want.key] = answer
                while wants and (wants[-1].options, wants[-1].wall_time, wants[-1].reservation) == (
                    want.options,
                    want.wall_time,
                    want.reservation,
                ):
                    waiting[number][wants.pop().key] = answer
            if wants:
                heapq.heappush(turns, (later, usage[holder.member.key], number, wants))
        for number, holder in enumerate(holders):
            holder.wants = [want for want in holder.wants if want.key not in holder.refused]
            self._inform(holder, waiting[number], holder.refused)
        self._recall_idle(holders, now)

    def _recall_idle(self, holders: list[Holder], now: float) -> None:
        idle = (g for g in self._book.live() if g.slotless and not (g.started_at or g.recalled))
        for grant in [grant for grant in idle if now > grant.granted_at + _REVIEW / 2]:
            wants = (w for each in holders if each.member.key != grant.member for w in each.wants if not w.slotless)
            if any(grant.needs.keys() & want.options[0] for want in wants):
                grant.recalled = True
                self._book.save(grant)
                self.tell_member(grant.member)

    def _consider(self, holder: Holder, want: m.Want, allotment: Allotment, now: float) -> Fit | str:
        if not want.reservation:
            return allotment.consider(want, None, self._displaceable(holder) if want.urgent else Counter())
        if why := self._closure(want.reservation, holder.member.key, now):
            self._inform(holder, holder.waiting, holder.refused | {want.key: why})
            return ""
        booking = self._book.bookings[want.reservation]
        if now < booking.start:
            return f"its reservation, {booking.id}, begins at {spoken_time(booking.start)}"
        return allotment.consider(want, booking, Counter())

    def _displaceable(self, holder: Holder) -> Counter[str]:
        own: Counter[str] = Counter()
        for grant in self.of(holder):
            if grant.started_at or grant.urgent:
                cpus = {name: n for name, n in grant.needs.items() if not self._book.policy.is_unique(name)}
                (own.subtract if grant.urgent else own.update)({} if grant.freed or grant.reservation else cpus)
        return own

    def _offer(self, holder: Holder, want: m.Want, fit: Fit, now: float) -> None:
        if holder.present:
            grant = self._grant(holder, want.key, fit, want.wall_time, now)
            grant.reservation, grant.job, grant.urgent = want.reservation, want.job or "", want.urgent
            grant.slotless = want.slotless
            holder.wants.remove(want)
        elif not holder.called_at:
            holder.called_at = now
            holder.tell()

    def _grant(self, holder: Holder, key: str, fit: Fit, wall_time: float | None, now: float) -> Grant:
        member, book = holder.member, self._book
        book.last_grant += 1
        book.save(
            grant := Grant(
                book.last_grant, member.key, member.name, holder.name, key, fit.needs, now, fit.start_by, wall_time
            )
        )
        holder.tell()
        return grant

    @staticmethod
    def _inform(holder: Holder, waiting: dict[str, str], refused: dict[str, str]) -> None:
        if waiting.items() - holder.waiting.items() or refused.items() - holder.refused.items():
            holder.tell()
        holder.waiting, holder.refused = waiting, refused

    def standing(self, holder: Holder, arrived: float) -> list[m.Lease]:
        def lease(grant: Grant) -> m.Lease:
            booking = self._book.bookings.get(grant.reservation)
            ends = booking.end - arrived if booking else None
            return m.Lease(grant.key, grant.needs, grant.start_by - arrived, ends, grant.recalled, grant.ended)

        return list(map(lease, self.of(holder)))


def closure(booking: Booking | None, name: str, member: str, now: float) -> str:
    """Why no job of this member's can run in a reservation; empty if one can, now or later."""
    if not booking or booking.member != member:
        return f"you have no reservation {name}; `muster reserve list` shows yours"
    if booking.cancelled:
        return f"its reservation, {name}, was cancelled"
    return "" if now < booking.end else f"its reservation, {name}, ended at {spoken_time(booking.end)}"
