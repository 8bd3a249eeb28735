"""The Job Commander: it hands jobs to the JSS, steers their co-allocation, and takes them back."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from jdl import JobDescription
from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.messages.broker import Demand, Matches, ResourceSet
from muster.messages.calendar import Want
from muster.messages.work import Inheritance
from muster.policy.lease_needs import LeaseNeeds
from muster.states import Code, State
from muster_agent.model import Job, Result, Retries
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import Ask, JobClass, acceptable_sites, avoiding, connected
from muster_agent.unfit_sites import UnfitSites

_WINDOW_PER_SLOT = 32
_WINDOW_EXTRA = 64
"""The JSS is given enough of a class to keep every slot busy, and no more: the rest can still be changed."""
_MOST_SETS = 24
_MOST_FAILURES_KEPT = 100
"""Once so many members have failed, the files that further ones leave behind are not brought home."""
_MOST_ASKING, _MOST_OPTIONS = 64, 32

CANCELLED = Result(State.CANCELLED, "cancelled by its user", Code.CANCELLED)


class JobCommander:
    def __init__(self, queue: QueueHandler) -> None:
        self._queue = queue
        self._selection = queue.selection
        self.unfit = UnfitSites(queue)

    def plan(self, now: float) -> float | None:
        """Act on every class that has changed, and return when to be called again."""
        selection = self._selection
        for job_class, when in list(selection.patience_ends.items()):
            if when <= now:
                del selection.patience_ends[job_class]
                job_class.review = True
                selection.dirty[job_class] = None
        for job_class in sorted(selection.dirty, key=lambda job_class: -job_class.priority):
            job_class.asks = []
            if job_class.waiting or job_class.placed or job_class.ahead:
                if question := selection.question(job_class.demand):
                    self._queue.changes.questions.append(question)
                if (answer := selection.answers.get(job_class.demand)) and answer.void:
                    for job in job_class.waiting.head(len(job_class.waiting)):
                        self.abort(job, Result(State.ABORTED, answer.obstacle, Code.LEASE_ENDED), now)
                elif answer:
                    plan_class = self._plan_parallel if job_class.demand.mpi else self._plan_sequential
                    plan_class(job_class, answer.sets, self._lease_needs(job_class, answer), now)
        selection.dirty.clear()
        return min(self._selection.patience_ends.values(), default=None)

    def precedence(self, job: Job, position: float | None = None) -> m.Precedence:
        """A job that holds a lease goes first, as others may be waiting for that."""
        job_class = self._selection.class_of(job)
        position = 0 if job.dispatch.leases else position or job.queue_position
        return m.precedence(job_class.demand.interactive, job_class.priority, position)

    # Leases.

    def _lease_needs(self, job_class: JobClass, answer: Matches) -> LeaseNeeds:
        sites = self._selection.sites
        widths = {name: sites[name].node_cpus for name in answer.leased if name in sites}
        return LeaseNeeds(job_class.demand, answer, widths)

    def _ask(self, job: Job, leasing: LeaseNeeds, sets: list[ResourceSet], load: Counter[str]) -> None:
        """Ask for a lease. Sets with room go first, as the broker cannot see which sites the user's own jobs fill."""
        job_class = self._selection.class_of(job)
        demand, known = job_class.demand, self._selection.sites
        sites = [known[name] for name in {name for each in sets for name in each.resources} if name in known]
        roomy = [each for each in sets if self._selection.has_room(each, load)]
        sets, slotless = [*roomy, *sets], bool(demand.unique) and not roomy
        for owning_broker, options in leasing.options(job.dispatch.leases, sets).items():
            # Slots may be waited for as long as their site's queue takes. A unique resource is not held idle so long.
            waits = (site.coallocation_timeout if demand.unique else site.submission_timeout for site in sites)
            key = f"{job.uri_tail}/{job.dispatch.number}/{job.dispatch.lease_round}"
            want = Want(key, tuple(options[:_MOST_OPTIONS]), max(waits, default=60), demand.wall_time)
            how = {"reservation": leasing.reservation_at(owning_broker), "job": job.known_as[:300]}
            want = replace(want, slotless=slotless, urgent=demand.interactive, **how)
            job_class.asks.append(Ask(job, owning_broker, want))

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

    def _plan_sequential(self, job_class: JobClass, sets: list[ResourceSet], leasing: LeaseNeeds, now: float) -> None:
        best, every = acceptable_sites(sets)
        waiting, placed, patience_ends = job_class.waiting, job_class.placed, self._selection.patience_ends
        by_site = {each.members[0].resource: each for each in sets} if leasing.apply else {}

        def suitable(job: Job) -> tuple[str, ...]:
            fit = tuple(name for name in every if name not in unfit) if (unfit := self.unfit.of(job)) else every
            if (avoided := self._avoided(job)) and (others := tuple(name for name in fit if name not in avoided)):
                return others
            if unfit:
                return fit
            deadline = job.waiting_since + job_class.patience
            if best == every or now >= deadline or job.retries.trials:
                return every
            patience_ends[job_class] = min(patience_ends.get(job_class, deadline), deadline)
            return best

        def sites_for(job: Job) -> tuple[str, ...]:
            if not leasing.apply:
                return suitable(job)
            usable = leasing.usable(job.dispatch.leases, (by_site[name] for name in suitable(job)))
            return tuple(each.members[0].resource for each in usable)

        for job in list((placed if job_class.review else job_class.leased).values()):
            movable = job.state is State.SCHEDULED and not job.control.intent
            if movable and (sites := sites_for(job)) != job.dispatch.offered:
                self._reroute(job, sites, now)
        for job in job_class.ahead.values() if job_class.review else ():
            if (sites := () if leasing.apply else best) != job.dispatch.offered:
                self._reroute(job, sites, now)
        job_class.review = False
        for job in [job for job in job_class.leased.values() if job.state is State.WAITING]:
            self._dispatch(job, sites_for(job), now)
        slots = self._selection.capacity(sets) // job_class.demand.cpus_each
        window = _WINDOW_PER_SLOT * slots + _WINDOW_EXTRA + job_class.prefetch
        # Refilled in bursts, which makes for fewer and larger commits on both sides.
        if sets and (len(placed) + len(waiting) <= window or len(placed) <= window * 3 // 4):
            while waiting and len(placed) < window:
                if self.unfit.of(job := waiting.first()) and not suitable(job):
                    self.unfit.give_up(job, now)
                elif not self._dispatch(job, sites_for(job), now):
                    break
        if leasing.apply:
            count = min(slots + 1, _MOST_ASKING)
            unstarted = (job for job in placed.values() if job.state is State.SCHEDULED and not job.dispatch.leases)
            load = self._selection.load(job_class.demand.interactive)
            for job in [*islice(unstarted, count), *waiting.head(count)][:count]:
                if not job.control.intent:
                    self._ask(job, leasing, [by_site[name] for name in suitable(job)], load)

    def _avoided(self, job: Job) -> tuple[str, ...]:
        return tally.avoided if (tally := self._queue.tally_above(job)) else ()

    def _dispatch(self, job: Job, sites: tuple[str, ...], now: float) -> bool:
        if sites:
            self._queue.submit(job, self.dispatch_order(job, sites, now))
        return bool(sites)

    def dispatch_order(self, job: Job, sites: tuple[str, ...], now: float) -> m.Submit:
        """Count the job as scheduled, and return the order that is to make it so."""
        job.dispatch.number += 1
        job.dispatch.offered = sites
        self._queue.log(job, Kind.MATCH, now, sites=",".join(sites))
        self._queue.move(job, State.SCHEDULED)
        return self._order(job)

    def sites_for_range(self, demand: Demand, job: JobDescription) -> tuple[str, ...]:
        """None, if they depend on a job's lease or on how long it has waited."""
        answer = self._selection.answers[demand]
        best, every = acceptable_sites(answer.sets)
        is_own_choice = answer.void or LeaseNeeds(demand, answer, {}).apply or (job.rank_patience and best != every)
        return () if is_own_choice else every

    def send_ahead(
        self, job: Job, sites: tuple[str, ...], parents: list[Job], inheritance: Inheritance, now: float
    ) -> None:
        job.dispatch.number += 1
        job.dispatch.offered = sites
        self._queue.log(job, Kind.MATCH, now, sites=",".join(sites), after=",".join(each.known_as for each in parents))
        order = self._order(job)
        order.after = tuple((self._queue.uri(each), each.dispatch.number) for each in parents)
        order.inheritance = inheritance if inheritance.parents or inheritance.imports else None
        self._queue.order(order)

    def _reroute(self, job: Job, sites: tuple[str, ...], now: float) -> None:
        job.dispatch.offered = sites
        self._queue.save(job)
        if (tally := self._queue.tally_above(job)) and tally.ranges:
            self._queue.rerouted.add(job.membership.parent)
            self._queue.dirty_groups[job.membership.parent] = None
        if sites:
            if not job.is_ahead:  # It may wait through many changes of rank.
                self._queue.log(job, Kind.MATCH, now, sites=",".join(sites))
            self._queue.order(m.Reroute(self._queue.uri(job), job.dispatch.number, sites, job.dispatch.start_by))
        else:
            self.recall(job, now)

    def _submission_timeout(self, description: JobDescription, names: Iterable[str]) -> float | None:
        sites = (self._selection.sites.get(name) for name in names)
        return description.submission_timeout or max((site.submission_timeout for site in sites if site), default=None)

    def _submit(self, job: Job) -> None:
        self._queue.submit(job, self._order(job))
        self._queue.move(job, State.SCHEDULED)

    def _order(self, job: Job) -> m.Submit:
        work, uri, dispatch = self._queue.work(job), self._queue.uri(job), job.dispatch
        order = m.Submit(uri, dispatch.number, job.known_as, job.status.attempts + 1, work, self.precedence(job))
        order.sites, order.start_by = dispatch.offered, dispatch.start_by
        order.timeout = self._submission_timeout(work.description, dispatch.offered)
        if job.membership.parent and work.shares_a_folder:
            order.lineage = self._queue.lineage(job)
        order.repeatable = job.retries.retries < work.description.retry_count
        order.resumes, order.time_used = dispatch.checkpoint, dispatch.time_used
        ended = tally.ended if (tally := self._queue.tally_above(job)) else {}
        order.keeps_files = ended.get(State.FAILED, 0) + ended.get(State.ABORTED, 0) < _MOST_FAILURES_KEPT
        if answer := self._selection.answer_for(job):
            order.data = answer.data
        return order

    # Parallel jobs: a claim first, widened while sites are slow, and the job once it is granted.

    def _plan_parallel(self, job_class: JobClass, sets: list[ResourceSet], leasing: LeaseNeeds, now: float) -> None:
        if job_class.review:
            job_class.review = False
            for job in [job for job in job_class.placed.values() if job.state is State.ALLOCATING]:
                usable = leasing.usable(job.dispatch.leases, job.dispatch.sets)
                if job.dispatch.settings != self._selection.settings or len(usable) < len(job.dispatch.sets):
                    self.recall(job, now)
                elif job.dispatch.busy or job.status.reason_code == Code.SITE_SILENT:
                    self.widen(job, sets, now)
        window = self._selection.capacity(sets) // (job_class.demand.ranks * job_class.demand.cpus_each) + 2
        load = self._selection.load(job_class.demand.interactive) if sets and job_class.waiting else Counter()
        due = [job for job in job_class.leased.values() if job.state is State.WAITING]
        due += [job for job in job_class.waiting.head(window - len(job_class.placed)) if not job.dispatch.leases]
        for job in (job for job in due if sets or job.dispatch.apart):
            if sets and not avoiding(sets, unfit := self.unfit.of(job)):
                self.unfit.give_up(job, now)
            elif not (reachable := sets and connected(avoiding(sets, unfit), job.dispatch.apart)):
                self._queue.hold(job, now, job.status.reason, Code.SITES_APART)
            elif chosen := self._choose(job, leasing, avoiding(reachable, self._avoided(job)) or reachable, load):
                job.dispatch.number += 1
                job.dispatch.settings, job.dispatch.sets, job.dispatch.busy = self._selection.settings, (), ()
                self._claim(job, chosen, now)
                self._queue.move(job, State.ALLOCATING)
                load.update({member.resource: member.cpus for member in chosen[0].members})

    def _choose(self, job: Job, leasing: LeaseNeeds, sets: list[ResourceSet], load: Counter[str]) -> list[ResourceSet]:
        """The sets to claim now. If a lease must come first, that is asked for."""
        selection, usable = self._selection, leasing.usable(job.dispatch.leases, sets)
        if job.dispatch.leases and (paid := [each for each in usable if leasing.needs(each)]):
            return selection.first_choice(paid, job.dispatch.silent, load)
        first = selection.first_choice(sets, job.dispatch.silent, load)
        if len(usable) == len(sets) or (len(first) == 1 and first[0] in usable):
            return first
        # The user's own idle slots are better than a wait for shared ones.
        idle = [each for each in avoiding(usable, job.dispatch.silent) if selection.has_room(each, load)]
        self._ask(job, leasing, [*first, *(avoiding(sets, job.dispatch.silent) or sets)], load)
        if idle and (selection.delay(job) or not any(ask.job is job for ask in selection.class_of(job).asks)):
            selection.withdraw_asks(job)
            return idle[:1]
        return []

    def _claim(self, job: Job, more: list[ResourceSet], now: float) -> None:
        demand, description = self._selection.class_of(job).demand, self._queue.work(job).description
        dispatch, widens = job.dispatch, bool(job.dispatch.sets)
        dispatch.sets = (*dispatch.sets, *more)[-_MOST_SETS:]
        self._queue.save(job)
        self._queue.log(job, Kind.MATCH, now, sites=" or ".join(map(str, more)))
        order = m.Claim(self._queue.uri(job), dispatch.number, dispatch.sets, demand.cpus_each, self.precedence(job))
        order.timeout, order.wall_time = description.coallocation_timeout, description.time_in_one_piece
        order.checkpoints = bool(description.checkpoint_files)
        order.layout, order.start_by = demand.layout, dispatch.start_by
        order.gpus_each, order.memory_each, order.widens = description.gpus, description.memory, widens
        order.one_allocation, order.partitions = bool(description.slurm), description.partitions
        sites = (name for each in dispatch.sets for name in each.resources)
        order.patience = self._submission_timeout(description, sites)
        self._queue.order(order)

    def stalled(self, job: Job, notice: m.Stalled, now: float) -> None:
        """Try the next set on the list beside the slow sites; if there is none, ask the broker again."""
        job.dispatch.silent, job.dispatch.busy = notice.silent, notice.busy
        if notice.silent:
            reason = f"no pilot has come from {', '.join(notice.silent)}"
            self._queue.move(job, State.ALLOCATING, reason, Code.SITE_SILENT)
            self._queue.log(job, Kind.ALLOCATION, now, result="stalled", silent=",".join(notice.silent))
        else:
            self._queue.move(job, State.ALLOCATING, f"waiting for slots at {', '.join(notice.busy)}", Code.SLOTS_BUSY)
        answer = self._selection.answer_for(job)
        if not (answer and self.widen(job, answer.sets, now)) and not avoiding(job.dispatch.sets, notice.silent):
            question = self._selection.new_question(self._selection.class_of(job).demand)
            question = replace(question, silent=notice.silent, job=job.id, dispatch_number=job.dispatch.number)
            self._queue.changes.questions.append(question)

    def widen(self, job: Job, sets: list[ResourceSet], now: float) -> bool:
        """Add one of the sets to the job's claim. Returns whether any was worth adding."""
        dispatch, answer = job.dispatch, self._selection.answer_for(job)
        sets = self._lease_needs(self._selection.class_of(job), answer).usable(dispatch.leases, sets) if answer else []
        tried = {each.members for each in dispatch.sets}
        untried = (each for each in connected(sets, dispatch.apart) if each.members not in tried)
        fresh = avoiding(untried, (*dispatch.silent, *self.unfit.of(job)))
        # A set that is merely busy too is worth having only if every set so far has a silent site.
        choices = avoiding(fresh, dispatch.busy) or ([] if avoiding(dispatch.sets, dispatch.silent) else fresh)
        if choices:
            self._claim(job, choices[:1], now)
        return bool(choices)

    def granted(self, job: Job, notice: m.Granted, now: float) -> None:
        demand = self._selection.class_of(job).demand
        if (demand.data or demand.stores_data) and demand not in self._selection.answers:
            self.recall(job, now)  # A restart has lost the answer that said where its data is.
            return
        job.dispatch.sets, job.dispatch.silent, job.dispatch.busy = (notice.chosen,), (), ()
        self._queue.log(job, Kind.ALLOCATION, now, result="granted", sites=str(notice.chosen))
        self._submit(job)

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
            self.unfit.forget(job)
            self._queue.log(job, Kind.RELEASE, now)
            self._queue.requeue(job, now)
        else:
            return f"it is {job.state}, not held"
        return ""
