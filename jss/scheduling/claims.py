"""Timed co-allocation, as the JSS does it: all the slots of one set, or none, by a deadline.

The client decides which sets to try. It is told who is slow, and widens the claim.
"""

from collections.abc import Iterable
from functools import partial

from jss.model import Claim, PilotState, patience
from jss.scheduling.calls import Call
from jss.scheduling.changes import Tick
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.needs import Needs, needs_of
from jss.scheduling.pilots import PilotPool
from jss.scheduling.preemption import Preemption
from jss.scheduling.slots import Slots
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.broker import Member, ResourceSet

LAPSED = "no slot came free in the time that its lease allowed"
_UNUSED_GRANT = 30.0
"""How long a complete claim waits for its job."""


class Claims:
    def __init__(self, tick: Tick, pool: PilotPool, queue: JobQueue, stored: Iterable[tuple[str, m.Claim]]) -> None:
        self.open = {order.uri: Claim(client, order) for client, order in stored}
        self._tick = tick
        self._pool = pool
        self._queue = queue

    def find(self, uri: str, dispatch_number: int) -> Claim | None:
        claim = self.open.get(uri)
        return claim if claim and claim.order.dispatch_number == dispatch_number else None

    def place(self, client: str, order: m.Claim) -> None:
        if claim := self.find(order.uri, order.dispatch_number):
            claim.order, claim.review_at, claim.reported = order, None, None
        elif order.widens:
            return
        else:
            claim = self.open[order.uri] = Claim(client, order)
            self.release_places(order.uri)
        self._tick.changes.claims[order.uri] = claim

    def drop(self, uri: str) -> None:
        if self.open.pop(uri, None):
            self._tick.changes.claims[uri] = None

    def release_places(self, uri: str) -> None:
        """Queued pilots need no longer be kept for this job."""
        for pilot in self._pool.pilots.values():
            pilot.kept_for.pop(uri, None)

    def fill(self, claim: Claim, slots: Slots, preemption: Preemption | None = None) -> bool:
        """Returns whether the claim is settled for this round. With `preemption`, it may displace batch work."""
        dispatch = self._queue.find(claim.order.uri, claim.order.dispatch_number)
        if dispatch and (dispatch.parts or not dispatch.parallel):  # It gets its slots without this claim.
            self.drop(claim.order.uri)
            return True
        if flaw := _flaw(claim.order):
            self._give_up(claim, m.Outcome.ABORTED, flaw, ())
            return True
        if claim.order.start_by and self._tick.passed(claim.order.start_by):
            self._pool.keep_places(claim.order.uri, {name for each in claim.order.sets for name in each.resources})
            self._give_up(claim, m.Outcome.WITHDRAWN, LAPSED, ())
            return True
        needs = needs_of(claim.order, slots, self._pool)
        for candidate in filter(None, (claim.granted, *claim.order.sets)):
            if _is_free(needs, candidate):
                self._complete(claim, candidate, needs)
                return True
        return bool(preemption and self._displace(claim, needs, preemption))

    def wait(self, claim: Claim, slots: Slots) -> list[Call]:
        """Hold what there is for a claim that cannot be filled, and keep to its deadlines. Returns what it lacks."""
        needs = needs_of(claim.order, slots, self._pool)
        calls, holding = self._hold_what_there_is(claim, needs)
        silent = tuple(call.sites[0] for call in calls if call.lacking)
        busy = tuple(call.sites[0] for call in calls if not call.lacking)
        timeout = claim.order.timeout or self._default_timeout(claim)
        # Waiting only for our own jobs to end cannot deadlock, and giving up would let small jobs
        # starve this one. So that wait has no deadline, unless the job set one itself.
        stuck = all(set(each.resources) & set(silent) for each in claim.order.sets)
        now = self._tick.now.steady
        claim.holding_since = (claim.holding_since or now) if holding and (stuck or claim.order.timeout) else None
        claim.review_at = claim.review_at or now + patience(timeout)
        if claim.holding_since and self._tick.reached(claim.holding_since + timeout):
            self._expire(claim, silent, busy, timeout)
        elif stuck and claim.order.patience and self._tick.reached(claim.review_at + claim.order.patience):
            self._expire(claim, silent, busy, claim.order.patience)
        elif self._tick.reached(claim.review_at) and claim.reported != (silent, busy):
            claim.reported = silent, busy
            order = claim.order
            self._tick.notify(
                claim.client, m.Stalled(order.uri, order.dispatch_number, self._tick.now.wall, silent, busy)
            )
        return calls

    def _displace(self, claim: Claim, needs: Needs, preemption: Preemption) -> bool:
        """No job is pre-empted unless a whole set can be had, and the claim's job has arrived."""
        for candidate in filter(None, (claim.granted, *claim.order.sets)):
            if victims := preemption.victims(candidate.resources, partial(_is_free, needs, candidate)):
                if dispatch := self._queue.find(claim.order.uri, claim.order.dispatch_number):
                    preemption.evict(victims, dispatch)
                else:
                    preemption.earmark(victims)
                self._complete(claim, candidate, needs)
                return True
        return False

    def amend(self, order: m.Amend) -> None:
        if claim := self.find(order.uri, order.dispatch_number):
            claim.order.precedence = order.precedence
            claim.order.wall_time = None if claim.order.checkpoints else order.wall_time
            self._tick.changes.claims[order.uri] = claim

    def _default_timeout(self, claim: Claim) -> float:
        sites = (self._pool.sites.get(name) for each in claim.order.sets for name in each.resources)
        return max((site.coallocation_timeout for site in sites if site), default=1.0)

    def _complete(self, claim: Claim, chosen: ResourceSet, needs: Needs) -> None:
        order, now = claim.order, self._tick.now
        layout = [share for member in chosen.members for share in needs.take(member)]
        if dispatch := self._queue.find(claim.order.uri, claim.order.dispatch_number):
            self.drop(order.uri)
            self._queue.assign(dispatch, layout, chosen.mpi)
            return
        if claim.granted is None:
            claim.granted, claim.granted_at = chosen, now.steady
            self._tick.notify(claim.client, m.Granted(order.uri, order.dispatch_number, now.wall, chosen))
        if self._tick.reached(claim.granted_at + _UNUSED_GRANT):
            self._give_up(claim, m.Outcome.WITHDRAWN, "its slots were granted, but the job did not follow", ())
            return
        for pilot, cpus in layout:
            pilot.held += pilot.cpus if needs.each.whole else cpus

    def _hold_what_there_is(self, claim: Claim, needs: Needs) -> tuple[list[Call], bool]:
        """Returns what each site lacks, and whether anything is held."""
        by_site: dict[str, list[Member]] = {}
        for member in (member for each in claim.order.sets for member in each.members):
            by_site.setdefault(member.resource, []).append(member)
        calls, holding = [], False
        for site, members in by_site.items():
            hold = needs.hold(site, members)
            for pilot, cpus in hold.taken:
                pilot.held += cpus
                holding = True
            if hold.call:
                calls.append(hold.call)
        return calls, holding

    def _expire(self, claim: Claim, silent: tuple[str, ...], busy: tuple[str, ...], timeout: float) -> None:
        slow = {"no pilot came from": silent, "no slot came free at": busy}
        causes = [f"{cause} {', '.join(sites)}" for cause, sites in slow.items() if sites]
        self._give_up(claim, m.Outcome.UNALLOCATED, f"{' and '.join(causes)} within {timeout:g} s", silent)
        wanted = {name for other in self.open.values() for each in other.order.sets for name in each.resources}
        wanted.update(name for lane in self._queue.lanes for name in lane.sites)
        self._pool.keep_places(claim.order.uri, silent)
        for pilot in self._pool.pilots.values():
            site = self._pool.sites.get(pilot.record.site)
            # A pilot with no queue to wait in must be hung. The next trial gets a fresh one.
            hangs = site and site.name in silent and not site.traits.queues and pilot.record.state is PilotState.QUEUED
            if hangs and pilot.record.site not in wanted:
                self._pool.dismiss(pilot)

    def _give_up(self, claim: Claim, outcome: m.Outcome, reason: str, silent: tuple[str, ...]) -> None:
        order = claim.order
        self.drop(order.uri)
        self._tick.changes.wake_at = self._tick.now.steady  # Another round gives out what the claim held.
        if dispatch := self._queue.find(claim.order.uri, claim.order.dispatch_number):
            self._queue.abandon(dispatch, outcome, reason=reason, silent=silent)
        else:
            self._tick.log(order.uri, Kind.ABORT, reason=reason)
            self._tick.notify(claim.client, order.ended(self._tick.now.wall, outcome, reason=reason, silent=silent))


def _flaw(order: m.Claim) -> str:
    members = [member for each in order.sets for member in each.members]
    if order.layout and not all(member.hosts > 0 for member in members):
        return "its broker chose no hosts for its layout"
    if not all(each.members for each in order.sets) or not all(0 < order.cpus_each <= each.cpus for each in members):
        return "its broker chose a set with no room for a rank"
    if not (
        0 <= (order.wall_time or 0) < 1e15 and 0 <= order.gpus_each < 1e15 and 0 <= (order.memory_each or 0) < 1e15
    ):
        return "it asks for an impossible time, memory or number of GPUs"
    return ""


def _is_free(needs: Needs, candidate: ResourceSet) -> bool:
    return all(map(needs.is_free, candidate.members))
