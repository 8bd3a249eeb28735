"""The agent's leases: what it tells each owning broker that it wants and holds, and what follows from the answers.

A lease is given back by leaving it out of the next statement. So it stays in the job's record until the JSS has
confirmed that the job is not running, and will not.
"""

from msgspec.structs import replace

from muster.events import Kind
from muster.messages import jss
from muster.messages.calendar import MOST_WANTS, HeldLease, Lease, LeaseReport, Reservation, Want, private_site, spoken
from muster.states import Code, State
from muster_agent.job_commander import JobCommander
from muster_agent.model import Job, Result, StoredLease, UnconfirmedLease
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import WITH_THE_JSS, Ask

_ASKING = (State.WAITING, State.SCHEDULED)

Statement = tuple[list[Want], list[HeldLease]]


class Leases:
    def __init__(self, queue: QueueHandler, commander: JobCommander) -> None:
        self.owning_brokers: set[str] = set()
        """The brokers where the user may have reservations, or leases that this agent does not know of."""
        self._queue = queue
        self._selection = queue.selection
        self._commander = commander
        self._holders = {job.id: job for job in queue.active.values() if job.dispatch.leases}
        self._reservations: dict[str, list[Reservation]] = {}
        self._expected: tuple[jss.ReservedSlots, ...] = ()

    # Statements to brokers.

    def _asks(self) -> list[Ask]:
        """The requests of jobs that have not moved on since the last tick, most urgent first."""
        asks = (ask for job_class in self._selection.classes() for ask in job_class.asks)
        current = [ask for ask in asks if ask.job.state in _ASKING and self._selection.has(ask.job)]
        return sorted(current, key=lambda ask: self._commander.precedence(ask.job)) if current else current

    def statements(self) -> dict[str, Statement]:
        found: dict[str, Statement] = {owning_broker: ([], []) for owning_broker in self.owning_brokers}
        for _, owning_broker, want in self._asks():
            if len(wants := found.setdefault(owning_broker, ([], []))[0]) < MOST_WANTS:
                wants.append(want)
        for job in self._holders.values():
            silent = any(site.problem for site in map(self._selection.sites.get, job.status.sites) if site)
            for owning_broker, each in job.dispatch.leases.items():
                held = HeldLease(each.key, each.needs, each.wall_time, job.state.started, silent=silent)
                found.setdefault(owning_broker, ([], []))[1].append(held)
        for message in self._queue.for_brokers.values():
            if isinstance(message, UnconfirmedLease):
                found.setdefault(message.owning_broker, ([], []))[1].append(message.held)
        return found

    # Brokers' answers.

    def on_report(self, owning_broker: str, sent: Statement, report: LeaseReport, asked_at: float, now: float) -> None:
        leases = {lease.key: lease for lease in report.leases}
        for held in (each for each in sent[1] if each.unheard and each.key not in leases):
            self._queue.set_message(f"{owning_broker} {held.key}", None)
        for job in list(self._holders.values()):
            if owning_broker in job.dispatch.leases and (lease := leases.get(job.dispatch.leases[owning_broker].key)):
                self._review(job, owning_broker, lease, asked_at, now)
        for job, _, want in (ask for ask in self._asks() if ask.owning_broker == owning_broker):
            if (lease := leases.get(want.key)) and owning_broker not in job.dispatch.leases:
                self._accept(job, owning_broker, want, lease, asked_at, now)
            elif want.key in report.refused:
                self._commander.abort(job, Result(State.ABORTED, report.refused[want.key], Code.LEASE_ENDED), now)
        self._selection.delayed(owning_broker, report.waiting)
        self._reservations[owning_broker] = report.reservations
        self.expect()

    def on_unreachable(self, owning_broker: str, sent: Statement, problem: str) -> None:
        self._selection.delayed(owning_broker, {want.key: f"it needs a lease, and {problem}" for want in sent[0]})

    def _accept(self, job: Job, owning_broker: str, want: Want, lease: Lease, asked_at: float, now: float) -> None:
        job_class, start_by = self._selection.class_of(job), asked_at + lease.start_within
        self._selection.withdraw_asks(job)
        job.dispatch.lease_round += 1  # This gives up the job's other wants, and this one if it is of no use.
        if lease.needs in want.options and start_by > now and not (lease.recalled or lease.ended):
            ends_at = _moment(asked_at, lease.ends_within)
            exclusive = any(name in lease.needs for name, _ in job_class.demand.unique)
            job.dispatch.leases[owning_broker] = StoredLease(
                lease.key, lease.needs, _leased_dispatch(job), start_by, ends_at, want.wall_time, exclusive
            )
            self._holders[job.id] = job
            what = ",".join(f"{spoken(name)}:{amount}" for name, amount in lease.needs.items())
            self._queue.log(job, Kind.LEASE, now, resources=what, reservation=want.reservation or None)
        self._queue.save(job)
        self._selection.refile(job)

    def _review(self, job: Job, owning_broker: str, lease: Lease, asked_at: float, now: float) -> None:
        held = job.dispatch.leases[owning_broker]
        if lease.ended and (job.state.started or held.ends_at):
            self._commander.abort(job, Result(State.ABORTED, lease.ended, Code.LEASE_ENDED), now)
        elif lease.ended or lease.recalled:
            if job.state is State.WAITING:
                self._drop(job)
            elif not job.state.started:
                self._commander.recall(job, now)
        elif held.ends_at and (ends_at := _moment(asked_at, lease.ends_within)) and abs(ends_at - held.ends_at) > 1:
            job.dispatch.leases[owning_broker] = replace(held, ends_at=ends_at)
            self._queue.save(job)

    # Leases that run out, or are no longer needed.

    def plan(self, now: float) -> float | None:
        times: list[float] = []
        for job in list(self._holders.values()):
            ends_at = min((each.ends_at for each in job.dispatch.leases.values() if each.ends_at), default=None)
            start_by = job.dispatch.start_by if job.state is State.WAITING else None
            if self._is_spent(job) or (start_by and start_by <= now):
                self._drop(job)
            elif ends_at and ends_at <= now:
                self._commander.abort(job, Result(State.ABORTED, "its reservation ended", Code.LEASE_ENDED), now)
            else:
                times += filter(None, (ends_at, start_by))
        return min(times, default=None)

    def _is_spent(self, job: Job) -> bool:
        if not job.is_program or not (job.state is State.WAITING or job.state in WITH_THE_JSS):
            return True
        if any(each.dispatch_number != _leased_dispatch(job) for each in job.dispatch.leases.values()):
            return True
        if not job.state.started:
            return False
        # A sequential job may have found a slot of the user's own first.
        demand, answer = self._selection.class_of(job).demand, self._selection.answer_for(job)
        elsewhere = answer is not None and not answer.leased.keys() & set(job.status.sites)
        return elsewhere and not (demand.unique or demand.reservation)

    def _drop(self, job: Job) -> None:
        job.dispatch.leases = {}
        del self._holders[job.id]
        self._queue.save(job)
        self._selection.refile(job)

    def given_up(self, job: Job) -> None:
        """Keep the exclusive leases of a job that counts as cancelled, but whose pilot has not confirmed that."""
        for owning_broker, each in job.dispatch.leases.items():
            if each.exclusive:
                held = HeldLease(each.key, each.needs, each.wall_time, job.state.started, unheard=True)
                message = UnconfirmedLease(owning_broker, held, job.status.sites or job.dispatch.offered)
                self._queue.set_message(f"{owning_broker} {each.key}", message)

    def expect(self, again: bool = False) -> None:
        """Tell the JSS of the reservations at the user's sites, so that it has pilots ready."""
        logins = {report.ce: report.name for report in reversed(self._selection.sites.values())}
        reserved = tuple(
            jss.ReservedSlots(site, cpus, each.start, each.end, each.site_reservation)
            for reservations in self._reservations.values()
            for each in reservations
            for name, cpus in each.resources.items()
            if (site := private_site(name) or logins.get(name))
        )
        if reserved != self._expected or (again and reserved):
            self._expected = reserved
            self._queue.order(jss.Expect(reserved))


def _leased_dispatch(job: Job) -> int:
    """The dispatch that a lease is for: a waiting job's next, or else the present one."""
    return job.dispatch.number + 1 if job.state is State.WAITING else job.dispatch.number


def _moment(asked_at: float, within: float | None) -> float | None:
    return None if within is None else asked_at + within
