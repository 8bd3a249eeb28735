"""Timed co-allocation, as the JSS does it: all the slots of one set, or none, by a deadline.

The client decides which sets to try. It is told who is slow, and widens the claim.
"""

from collections.abc import Iterable
from functools import partial

from jss.model import Attempt, Claim, PilotState, patience
from jss.scheduling.changes import Ledger
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.needs import Needs, needs_of
from jss.scheduling.pilots import Pool
from jss.scheduling.preemption import Preemption
from jss.scheduling.slots import Slots
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.broker import Member, ResourceSet

LAPSED = "no slot came free in the time that its lease allowed"
_UNUSED_GRANT = 30.0
"""How long a complete claim waits for its job."""


class Claims:
    def __init__(self, ledger: Ledger, pool: Pool, queue: JobQueue, stored: Iterable[tuple[str, m.Claim]]) -> None:
        self.open = {order.uri: Claim(client, order) for client, order in stored}
        self._ledger = ledger
        self._pool = pool
        self._queue = queue

    def place(self, client: str, order: m.Claim) -> None:
        claim = self.open.get(order.uri)
        if claim and claim.order.dispatch_number == order.dispatch_number:
            claim.order, claim.review_at, claim.reported = order, None, None
        elif order.widens:
            return
        else:
            claim = self.open[order.uri] = Claim(client, order)
            self.release_places(order.uri)
        self._ledger.changes.claims[order.uri] = claim

    def drop(self, uri: str) -> None:
        if self.open.pop(uri, None):
            self._ledger.changes.claims[uri] = None

    def release_places(self, uri: str) -> None:
        """Queued pilots need no longer be kept for this job."""
        for pilot in self._pool.pilots.values():
            pilot.kept_for.pop(uri, None)

    def fill(self, claim: Claim, slots: Slots, preemption: Preemption | None = None) -> bool:
        """Returns whether its turn in this round is over. With `preemption`, it may displace batch work."""
        if claim.order.layout and not all(member.hosts > 0 for each in claim.order.sets for member in each.members):
            self._give_up(claim, m.Outcome.ABORTED, "its broker is too old to choose hosts; upgrade it", ())
            return True
        if claim.order.start_by and self._ledger.passed(claim.order.start_by):
            self._pool.keep_places(claim.order.uri, {name for each in claim.order.sets for name in each.resources})
            self._give_up(claim, m.Outcome.WITHDRAWN, LAPSED, ())
            return True
        needs = needs_of(claim.order, slots)
        for candidate in filter(None, (claim.granted, *claim.order.sets)):
            if _is_free(needs, candidate):
                self._complete(claim, candidate, needs)
                return True
        return bool(preemption and self._displace(claim, needs, preemption))

    def wait(self, claim: Claim, slots: Slots) -> None:
        """Hold what there is for a claim that cannot be filled, and keep to its deadlines."""
        needs = needs_of(claim.order, slots)
        silent, busy, holding = self._hold_what_there_is(claim, needs)
        timeout = claim.order.timeout or self._default_timeout(claim)
        # Waiting only for our own jobs to end cannot deadlock, and giving up would let small jobs
        # starve this one. So that wait has no deadline, unless the job set one itself.
        stuck = all(set(each.resources) & set(silent) for each in claim.order.sets)
        now = self._ledger.now.steady
        claim.holding_since = (claim.holding_since or now) if holding and (stuck or claim.order.timeout) else None
        claim.review_at = claim.review_at or now + patience(timeout)
        if claim.holding_since and self._ledger.reached(claim.holding_since + timeout):
            self._expire(claim, silent, busy, timeout)
        elif stuck and claim.order.patience and self._ledger.reached(claim.review_at + claim.order.patience):
            self._expire(claim, silent, busy, claim.order.patience)
        elif self._ledger.reached(claim.review_at) and claim.reported != (silent, busy):
            claim.reported = silent, busy
            order = claim.order
            self._ledger.notify(
                claim.client, m.Stalled(order.uri, order.dispatch_number, self._ledger.now.wall, silent, busy)
            )

    def _displace(self, claim: Claim, needs: Needs, preemption: Preemption) -> bool:
        """Nobody is touched unless a whole set can be had, and the job is here to run on it."""
        for candidate in filter(None, (claim.granted, *claim.order.sets)):
            if victims := preemption.victims(candidate.resources, partial(_is_free, needs, candidate)):
                if attempt := self._attempt(claim):
                    preemption.evict(victims, attempt)
                else:
                    preemption.earmark(victims)
                self._complete(claim, candidate, needs)
                return True
        return False

    def amend(self, order: m.Amend) -> None:
        if (claim := self.open.get(order.uri)) and claim.order.dispatch_number == order.dispatch_number:
            claim.order.precedence, claim.order.wall_time = order.precedence, order.wall_time
            self._ledger.changes.claims[order.uri] = claim

    def _attempt(self, claim: Claim) -> Attempt | None:
        attempt = self._queue.by_uri.get(claim.order.uri)
        return attempt if attempt and attempt.order.dispatch_number == claim.order.dispatch_number else None

    def _default_timeout(self, claim: Claim) -> float:
        sites = (self._pool.sites.get(name) for each in claim.order.sets for name in each.resources)
        return max((site.coallocation_timeout for site in sites if site), default=1.0)

    def _complete(self, claim: Claim, chosen: ResourceSet, needs: Needs) -> None:
        order, now = claim.order, self._ledger.now
        layout = [share for member in chosen.members for share in needs.take(member)]
        if attempt := self._attempt(claim):
            self.drop(order.uri)
            self._queue.dispatch(attempt, layout, chosen.mpi)
            return
        if claim.granted is None:
            claim.granted, claim.granted_at = chosen, now.steady
            self._ledger.notify(claim.client, m.Granted(order.uri, order.dispatch_number, now.wall, chosen))
        if self._ledger.reached(claim.granted_at + _UNUSED_GRANT):
            self._give_up(claim, m.Outcome.WITHDRAWN, "its slots were granted, but the job did not follow", ())
            return
        for pilot, cpus in layout:
            pilot.held += pilot.cpus if needs.shape.whole else cpus

    def _hold_what_there_is(self, claim: Claim, needs: Needs) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """Returns the sites that lack pilots, those that lack free slots, and whether anything is held."""
        by_site: dict[str, list[Member]] = {}
        for member in (member for each in claim.order.sets for member in each.members):
            by_site.setdefault(member.resource, []).append(member)
        silent: list[str] = []
        busy: list[str] = []
        holding = False
        for site, members in by_site.items():
            hold = needs.hold(site, members)
            for pilot, cpus in hold.taken:
                pilot.held += cpus
                holding = True
            if hold.short:
                (silent if hold.silent else busy).append(site)
        return tuple(silent), tuple(busy), holding

    def _expire(self, claim: Claim, silent: tuple[str, ...], busy: tuple[str, ...], timeout: float) -> None:
        causes = [f"no pilot came from {', '.join(silent)}"] * bool(silent)
        causes += [f"no slot came free at {', '.join(busy)}"] * bool(busy)
        self._give_up(claim, m.Outcome.UNALLOCATED, f"{' and '.join(causes)} within {timeout:g} s", silent)
        wanted = {name for other in self.open.values() for each in other.order.sets for name in each.resources}
        wanted.update(name for lane in self._queue.lanes for name in lane.sites)
        self._pool.keep_places(claim.order.uri, silent)
        for pilot in self._pool.pilots.values():
            site = self._pool.sites.get(pilot.record.site)
            # With no queue to wait in, it hangs. The next trial gets a fresh one.
            hangs = site and site.name in silent and not site.traits.queues and pilot.record.state is PilotState.QUEUED
            if hangs and pilot.record.site not in wanted:
                self._pool.dismiss(pilot)

    def _give_up(self, claim: Claim, outcome: m.Outcome, reason: str, silent: tuple[str, ...]) -> None:
        order = claim.order
        self.drop(order.uri)
        self._ledger.changes.wake_at = self._ledger.now.steady  # For another round, with what it held.
        if attempt := self._attempt(claim):
            self._queue.abandon(attempt, outcome, reason=reason, silent=silent)
        else:
            self._ledger.log(order.uri, Kind.ABORT, reason=reason)
            ended = m.Ended(
                order.uri, order.dispatch_number, self._ledger.now.wall, outcome, reason=reason, silent=silent
            )
            self._ledger.notify(claim.client, ended)


def _is_free(needs: Needs, candidate: ResourceSet) -> bool:
    return all(map(needs.is_free, candidate.members))
