"""The Job Commander: it hands jobs to the JSS, steers their co-allocation, and takes them back."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from jdl import JobDescription
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.messages.broker import Matches, ResourceSet
from muster.messages.calendar import Want
from muster.policy.lease_needs import LeaseNeeds
from muster.states import Code, State
from muster_agent.model import Job, Result, Retries
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import Ask, JobClass, ResourceSelection, acceptable_sites, avoiding, connected

_WINDOW_PER_SLOT = 32
_WINDOW_EXTRA = 64
"""The JSS is given enough of a class to keep every slot busy, and no more: the rest can still be changed."""
_MOST_SETS = 24
_MOST_ASKING, _MOST_OPTIONS = 64, 32

CANCELLED = Result(State.CANCELLED, "cancelled by its user", Code.CANCELLED)


class JobCommander:
    def __init__(self, queue: QueueHandler, selection: ResourceSelection) -> None:
        self._queue = queue
        self._selection = selection

    def plan(self, now: float) -> float | None:
        """Act on every class that has changed, and return when to be called again."""
        selection = self._selection
        for group, when in list(self._selection.impatient.items()):
            if when <= now:
                del self._selection.impatient[group]
                group.review = True
                selection.touched[group] = None
        for group in sorted(selection.touched, key=lambda group: -group.priority):
            group.asks = []
            if group.waiting or group.placed:
                if question := selection.question(group.demand):
                    self._queue.changes.questions.append(question)
                if (answer := selection.answers.get(group.demand)) and answer.void:
                    for job in group.waiting.head(len(group.waiting)):
                        self.abort(job, Result(State.ABORTED, answer.obstacle, Code.LEASE_ENDED), now)
                elif answer:
                    terms = self._terms(group, answer)
                    (self._plan_parallel if group.demand.mpi else self._plan_sequential)(group, answer.sets, terms, now)
        selection.touched.clear()
        return min(self._selection.impatient.values(), default=None)

    def precedence(self, job: Job) -> m.Precedence:
        """A job that holds a lease goes first, as others may be waiting for that."""
        group = self._selection.class_of(job)
        return m.precedence(group.demand.interactive, group.priority, 0 if job.dispatch.leases else job.queue_position)

    # Leases.

    def _terms(self, group: JobClass, answer: Matches) -> LeaseNeeds:
        sites = self._selection.sites
        return LeaseNeeds(
            group.demand, answer, {name: sites[name].node_cpus for name in answer.leased if name in sites}
        )

    def _ask(self, job: Job, group: JobClass, terms: LeaseNeeds, sets: list[ResourceSet], load: Counter[str]) -> None:
        """The broker cannot see which of the user's sites their own jobs fill, so those that have room go first."""
        demand, known = group.demand, self._selection.sites
        sites = [known[name] for name in {name for each in sets for name in each.resources} if name in known]
        roomy = [each for each in sets if self._selection.has_room(each, load)]
        sets, slotless = [*roomy, *sets], bool(demand.unique) and not roomy
        for owning_broker, options in terms.options(job.dispatch.leases, sets).items():
            # Slots may be waited for as long as their site's queue takes. What is unique is not held idle so long.
            waits = (site.coallocation_timeout if demand.unique else site.submission_timeout for site in sites)
            key = f"{job.uri_tail}/{job.dispatch.number}/{job.dispatch.lease_round}"
            want = Want(key, tuple(options[:_MOST_OPTIONS]), max(waits, default=60), demand.wall_time)
            how = {"reservation": terms.reservation_at(owning_broker), "job": job.known_as[:300]}
            group.asks.append(
                Ask(job, owning_broker, replace(want, slotless=slotless, urgent=demand.interactive, **how))
            )

    def recall(self, job: Job, now: float) -> None:
        """Take a job back from the JSS, unless it has started."""
        self._queue.order(m.Withdraw(self._queue.uri(job), job.dispatch.number))
        if job.state is State.ALLOCATING:
            self._queue.requeue(job, now)

    def abort(self, job: Job, result: Result, now: float) -> None:
        if job.control.intent is not Action.CANCEL and not job.state.ended:
            job.control.pending_result = result
            self.cancel(job, now)

    # Sequential jobs: sites are chosen here, and the slot by the JSS. A lease adds a site to a job's list.

    def _plan_sequential(self, group: JobClass, sets: list[ResourceSet], terms: LeaseNeeds, now: float) -> None:
        best, every = acceptable_sites(sets)
        by_site = {each.members[0].resource: each for each in sets} if terms.apply else {}

        def suitable(job: Job) -> tuple[str, ...]:
            deadline = job.waiting_since + group.patience
            if best == every or now >= deadline or job.retries.trials:
                return every
            self._selection.impatient[group] = min(self._selection.impatient.get(group, deadline), deadline)
            return best

        def sites_for(job: Job) -> tuple[str, ...]:
            if not terms.apply:
                return suitable(job)
            return tuple(
                each.members[0].resource
                for each in terms.usable(job.dispatch.leases, map(by_site.__getitem__, suitable(job)))
            )

        for job in list((group.placed if group.review else group.leased).values()):
            if (
                job.state is State.SCHEDULED
                and not job.control.intent
                and (sites := sites_for(job)) != job.dispatch.offered
            ):
                self._reroute(job, sites, now)
        group.review = False
        for job in [job for job in group.leased.values() if job.state is State.WAITING]:
            self._offer(job, group, sites_for(job), now)
        slots = self._selection.capacity(sets) // group.demand.cpus_each
        window = _WINDOW_PER_SLOT * slots + _WINDOW_EXTRA + group.stock
        # Refilled in bursts, which makes for fewer and larger commits on both sides.
        if sets and (len(group.placed) + len(group.waiting) <= window or len(group.placed) <= window * 3 // 4):
            while group.waiting and len(group.placed) < window:
                if not self._offer(job := group.waiting.first(), group, sites_for(job), now):
                    break
        if terms.apply:
            count = min(slots + 1, _MOST_ASKING)
            unstarted = (
                job for job in group.placed.values() if job.state is State.SCHEDULED and not job.dispatch.leases
            )
            load = self._selection.load(group.demand.interactive)
            for job in [*islice(unstarted, count), *group.waiting.head(count)][:count]:
                if not job.control.intent:
                    self._ask(job, group, terms, [by_site[name] for name in suitable(job)], load)

    def _offer(self, job: Job, group: JobClass, sites: tuple[str, ...], now: float) -> bool:
        if sites:
            job.dispatch.number += 1
            job.dispatch.offered = sites
            self._queue.log(job, Kind.MATCH, now, sites=",".join(sites))
            self._submit(job, group)
        return bool(sites)

    def _reroute(self, job: Job, sites: tuple[str, ...], now: float) -> None:
        job.dispatch.offered = sites
        self._queue.save(job)
        if sites:
            self._queue.log(job, Kind.MATCH, now, sites=",".join(sites))
            self._queue.order(m.Reroute(self._queue.uri(job), job.dispatch.number, sites, _start_by(job)))
        else:
            self.recall(job, now)

    def _submission_timeout(self, description: JobDescription, names: Iterable[str]) -> float | None:
        sites = (self._selection.sites.get(name) for name in names)
        return description.submission_timeout or max((site.submission_timeout for site in sites if site), default=None)

    def _submit(self, job: Job, group: JobClass) -> None:
        work = self._queue.work(job)
        order = m.Submit(
            self._queue.uri(job), job.dispatch.number, job.known_as, job.status.attempts + 1, work, self.precedence(job)
        )
        order.sites, order.timeout = (
            job.dispatch.offered,
            self._submission_timeout(work.description, job.dispatch.offered),
        )
        order.start_by = _start_by(job)
        if job.membership.parent and work.shares_a_folder:
            order.lineage = self._queue.lineage(job)
        order.repeatable = job.retries.retries < work.description.retry_count
        if answer := self._selection.answers.get(group.demand):
            order.data = answer.data
        self._queue.order(order)
        self._queue.move(job, State.SCHEDULED)

    # Parallel jobs: a claim first, widened while sites are slow, and the job once it is granted.

    def _plan_parallel(self, group: JobClass, sets: list[ResourceSet], terms: LeaseNeeds, now: float) -> None:
        if group.review:
            group.review = False
            for job in [job for job in group.placed.values() if job.state is State.ALLOCATING]:
                if job.dispatch.settings != self._selection.settings or len(
                    terms.usable(job.dispatch.leases, job.dispatch.sets)
                ) < len(job.dispatch.sets):
                    self.recall(job, now)
                elif job.dispatch.busy or job.status.reason_code == Code.SITE_SILENT:
                    self.widen(job, sets, now)
        window = self._selection.capacity(sets) // (group.demand.ranks * group.demand.cpus_each) + 2
        load = self._selection.load(group.demand.interactive) if sets and group.waiting else Counter()
        turn = [job for job in group.leased.values() if job.state is State.WAITING]
        turn += [job for job in group.waiting.head(window - len(group.placed)) if not job.dispatch.leases]
        for job in (job for job in turn if sets or job.dispatch.apart):
            if not (reachable := connected(sets, job.dispatch.apart)):
                self._queue.hold(job, now, job.status.reason, Code.SITES_APART)
            elif chosen := self._choose(job, group, terms, reachable, load):
                job.dispatch.number += 1
                job.dispatch.settings, job.dispatch.sets, job.dispatch.busy = self._selection.settings, (), ()
                self._claim(job, chosen, now)
                self._queue.move(job, State.ALLOCATING)
                load.update({member.resource: member.cpus for member in chosen[0].members})

    def _choose(
        self, job: Job, group: JobClass, terms: LeaseNeeds, sets: list[ResourceSet], load: Counter[str]
    ) -> list[ResourceSet]:
        """The sets to claim now. If a lease must come first, that is asked for."""
        selection, usable = self._selection, terms.usable(job.dispatch.leases, sets)
        if job.dispatch.leases and (paid := [each for each in usable if terms.needs(each)]):
            return selection.first_choice(paid, job.dispatch.silent, load)
        first = selection.first_choice(sets, job.dispatch.silent, load)
        if len(usable) == len(sets) or (len(first) == 1 and first[0] in usable):
            return first
        # Its own idle slots are better than a wait for shared ones.
        idle = [each for each in avoiding(usable, job.dispatch.silent) if selection.has_room(each, load)]
        self._ask(job, group, terms, [*first, *(avoiding(sets, job.dispatch.silent) or sets)], load)
        if idle and (selection.delay(job) or not any(ask.job is job for ask in group.asks)):
            group.asks = [ask for ask in group.asks if ask.job is not job]
            return idle[:1]
        return []

    def _claim(self, job: Job, more: list[ResourceSet], now: float) -> None:
        group, description = self._selection.class_of(job), self._queue.work(job).description
        widens = bool(job.dispatch.sets)
        job.dispatch.sets = (*job.dispatch.sets, *more)[-_MOST_SETS:]
        self._queue.save(job)
        self._queue.log(job, Kind.MATCH, now, sites=" or ".join(map(str, more)))
        order = m.Claim(
            self._queue.uri(job), job.dispatch.number, job.dispatch.sets, group.demand.cpus_each, self.precedence(job)
        )
        order.timeout, order.wall_time = description.coallocation_timeout, description.wall_time
        order.layout, order.start_by = group.demand.layout, _start_by(job)
        order.gpus_each, order.widens = description.gpus, widens
        order.patience = self._submission_timeout(
            description, (name for each in job.dispatch.sets for name in each.resources)
        )
        self._queue.order(order)

    def stalled(self, job: Job, notice: m.Stalled, now: float) -> None:
        """Try the next set on the list beside the slow sites; if there is none, ask the broker again."""
        job.dispatch.silent, job.dispatch.busy = notice.silent, notice.busy
        if notice.silent:
            self._queue.move(
                job, State.ALLOCATING, f"no pilot has come from {', '.join(job.dispatch.silent)}", Code.SITE_SILENT
            )
            self._queue.log(job, Kind.ALLOCATION, now, result="stalled", silent=",".join(job.dispatch.silent))
        else:
            self._queue.move(
                job, State.ALLOCATING, f"waiting for slots at {', '.join(job.dispatch.busy)}", Code.SLOTS_BUSY
            )
        demand = self._selection.class_of(job).demand
        answer = self._selection.answers.get(demand)
        if not self.widen(job, answer.sets if answer else [], now) and not avoiding(
            job.dispatch.sets, job.dispatch.silent
        ):
            question = self._selection.phrase(demand, job)
            self._queue.changes.questions.append(question)

    def widen(self, job: Job, sets: list[ResourceSet], now: float) -> bool:
        tried, group = {each.members for each in job.dispatch.sets}, self._selection.class_of(job)
        answer = self._selection.answers.get(group.demand)
        sets = self._terms(group, answer).usable(job.dispatch.leases, sets) if answer else []
        fresh = avoiding(
            (each for each in connected(sets, job.dispatch.apart) if each.members not in tried), job.dispatch.silent
        )
        # A set that is merely busy too is worth having only if every set so far has a silent site.
        choices = avoiding(fresh, job.dispatch.busy) or (
            [] if avoiding(job.dispatch.sets, job.dispatch.silent) else fresh
        )
        if choices:
            self._claim(job, choices[:1], now)
        return bool(choices)

    def granted(self, job: Job, notice: m.Granted, now: float) -> None:
        demand = self._selection.class_of(job).demand
        if (demand.data or demand.stores_data) and demand not in self._selection.answers:
            self.recall(job, now)  # Where its data is has been forgotten in a restart.
            return
        job.dispatch.sets, job.dispatch.silent, job.dispatch.busy = (notice.chosen,), (), ()
        self._queue.log(job, Kind.ALLOCATION, now, result="granted", sites=str(notice.chosen))
        self._submit(job, self._selection.class_of(job))

    # The user's controlling commands. Each returns its objection, or an empty string.

    def cancel(self, job: Job, now: float) -> str:
        if job.state.ended:
            return "" if job.state is State.CANCELLED else f"it has already ended, as {job.state}"
        if job.control.intent is Action.CANCEL:
            return ""
        pending = job.control.pending_result
        self._queue.log(job, Kind.CANCEL, now, **{"reason": pending.reason} if pending else {})
        if job.dispatch.number:  # Even for a held job, the JSS may be keeping pilots in a queue.
            self._queue.order(m.Cancel(self._queue.uri(job)))
        if job.state is State.SCHEDULED or job.state.started:
            job.control.intent = Action.CANCEL
            job.set_reason(f"being ended: {pending.reason}" if pending else "being cancelled", Code.CANCELLING)
            self._queue.save(job)
        else:
            self._queue.end(job, CANCELLED, now, now)
        return ""

    def hold(self, job: Job, now: float) -> str:
        if job.state.ended or job.state.started or job.control.intent is Action.CANCEL:
            state = job.status.reason if job.control.intent else job.state
            return f"it is {state}; only a job that has not started can be held"
        if job.dispatch.number:
            self._queue.order(m.Withdraw(self._queue.uri(job), job.dispatch.number))
        if job.state is State.SCHEDULED:
            job.control.intent = Action.HOLD
            self._queue.save(job)
        elif job.state is not State.HELD or job.status.retry_at is not None:
            self._queue.hold_for_user(job, now)
        return ""

    def release(self, job: Job, now: float) -> str:
        if job.control.intent is Action.HOLD:
            job.control.intent = None
            self._queue.save(job)
        elif job.state is State.HELD:
            job.retries = Retries(failures=job.retries.failures)
            job.dispatch.apart = ()
            self._queue.log(job, Kind.RELEASE, now)
            self._queue.requeue(job, now)
        else:
            return f"it is {job.state}, not held"
        return ""


def _start_by(job: Job) -> float | None:
    return min(each.start_by for each in job.dispatch.leases.values()) if job.dispatch.leases else None
