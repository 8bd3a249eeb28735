"""The agent's leases: what it tells each home broker that it wants and holds, and what follows from the answers.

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
from muster_agent.resource_selection import WITH_THE_JSS, Ask, ResourceSelection

_ASKING = (State.WAITING, State.SCHEDULED)

Statement = tuple[list[Want], list[HeldLease]]


class Leases:
    def __init__(self, queue: QueueHandler, selection: ResourceSelection, commander: JobCommander) -> None:
        self.owning_brokers: set[str] = set()
        """Where the user may have reservations, or leases that this agent does not know of."""
        self._queue = queue
        self._selection = selection
        self._commander = commander
        self._holders = {job.id: job for job in queue.active.values() if job.dispatch.leases}
        self._reservations: dict[str, list[Reservation]] = {}
        self._expected: tuple[jss.ReservedSlots, ...] = ()

    # What it says.

    def _asks(self) -> list[Ask]:
        """Those of jobs that have not moved on since the last plan."""
        selection = self._selection
        asks = [
            a for group in selection.classes() for a in group.asks if a.job.state in _ASKING and selection.has(a.job)
        ]
        return sorted(asks, key=lambda ask: self._commander.precedence(ask.job)) if asks else asks

    def statements(self) -> dict[str, Statement]:
        found: dict[str, Statement] = {owning_broker: ([], []) for owning_broker in self.owning_brokers}
        for _, owning_broker, want in self._asks():
            if len(wants := found.setdefault(owning_broker, ([], []))[0]) < MOST_WANTS:
                wants.append(want)
        for job in self._holders.values():
            silent = any(
                self._selection.sites[name].problem for name in job.status.sites if name in self._selection.sites
            )
            for owning_broker, each in job.dispatch.leases.items():
                held = HeldLease(each.key, each.needs, each.wall_time, job.state.started, silent=silent)
                found.setdefault(owning_broker, ([], []))[1].append(held)
        for errand in self._queue.for_brokers.values():
            if isinstance(errand, UnconfirmedLease):
                found.setdefault(errand.owning_broker, ([], []))[1].append(errand.held)
        return found

    # What it hears.

    def heard(self, owning_broker: str, said: Statement, standing: LeaseReport, asked_at: float, now: float) -> None:
        leases = {lease.key: lease for lease in standing.leases}
        for held in (each for each in said[1] if each.unheard and each.key not in leases):
            self._queue.set_errand(f"{owning_broker} {held.key}", None)
        for job in list(self._holders.values()):
            if owning_broker in job.dispatch.leases and (lease := leases.get(job.dispatch.leases[owning_broker].key)):
                self._review(job, owning_broker, lease, asked_at, now)
        for job, _, want in (ask for ask in self._asks() if ask.owning_broker == owning_broker):
            if (lease := leases.get(want.key)) and owning_broker not in job.dispatch.leases:
                self._accept(job, owning_broker, want, lease, asked_at, now)
            elif want.key in standing.refused:
                self._commander.abort(job, Result(State.ABORTED, standing.refused[want.key], Code.LEASE_ENDED), now)
        self._selection.delayed(owning_broker, standing.waiting)
        self._reservations[owning_broker] = standing.reservations
        self.expect()

    def unheard(self, owning_broker: str, said: Statement, problem: str) -> None:
        self._selection.delayed(owning_broker, {want.key: f"it needs a lease, and {problem}" for want in said[0]})

    def _accept(self, job: Job, owning_broker: str, want: Want, lease: Lease, asked_at: float, now: float) -> None:
        group, start_by = self._selection.class_of(job), asked_at + lease.start_within
        group.asks = [ask for ask in group.asks if ask.job is not job]
        job.dispatch.lease_round += 1  # Its other wants, or this one if it is of no use, are thereby given up.
        if lease.needs in want.options and start_by > now and not (lease.recalled or lease.ended):
            dispatch_number, ends_at = (
                job.dispatch.number + (job.state is State.WAITING),
                _moment(asked_at, lease.ends_within),
            )
            exclusive = any(name in lease.needs for name, _ in group.demand.unique)
            job.dispatch.leases[owning_broker] = StoredLease(
                lease.key, lease.needs, dispatch_number, start_by, ends_at, want.wall_time, exclusive
            )
            self._holders[job.id] = job
            what = ",".join(f"{spoken(name)}:{amount}" for name, amount in lease.needs.items())
            self._queue.log(job, Kind.LEASE, now, resources=what, reservation=want.reservation or None)
        self._queue.save(job)
        self._selection.file(job)

    def _review(self, job: Job, owning_broker: str, lease: Lease, asked_at: float, now: float) -> None:
        held = job.dispatch.leases[owning_broker]
        if lease.ended and (job.state.started or held.ends_at):
            self._commander.abort(job, Result(State.ABORTED, lease.ended, Code.LEASE_ENDED), now)
        elif lease.ended or lease.recalled:
            self._give_back(job, now)
        elif held.ends_at and (ends_at := _moment(asked_at, lease.ends_within)) and abs(ends_at - held.ends_at) > 1:
            job.dispatch.leases[owning_broker] = replace(held, ends_at=ends_at)
            self._queue.save(job)

    def _give_back(self, job: Job, now: float) -> None:
        """Unless it has started."""
        if job.state is State.WAITING:
            self._drop(job)
        elif not job.state.started:
            self._commander.recall(job, now)

    # What time, and its jobs' fates, bring.

    def plan(self, now: float) -> float | None:
        times: list[float] = []
        for job in list(self._holders.values()):
            ends_at = min((each.ends_at for each in job.dispatch.leases.values() if each.ends_at), default=None)
            start_by = (
                min(each.start_by for each in job.dispatch.leases.values()) if job.state is State.WAITING else None
            )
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
        if any(
            each.dispatch_number != job.dispatch.number + (job.state is State.WAITING)
            for each in job.dispatch.leases.values()
        ):
            return True
        if not job.state.started:
            return False
        # A sequential job may have found a slot of the user's own first.
        demand = self._selection.class_of(job).demand
        answer = self._selection.answers.get(demand)
        elsewhere = answer is not None and not answer.leased.keys() & set(job.status.sites)
        return elsewhere and not (demand.unique or demand.reservation)

    def _drop(self, job: Job) -> None:
        job.dispatch.leases = {}
        del self._holders[job.id]
        self._queue.save(job)
        self._selection.file(job)

    def given_up(self, job: Job) -> None:
        """It counts as cancelled, but its pilot has not confirmed that."""
        for owning_broker, each in job.dispatch.leases.items():
            if each.exclusive:
                held = HeldLease(each.key, each.needs, each.wall_time, job.state.started, unheard=True)
                self._queue.set_errand(
                    f"{owning_broker} {each.key}",
                    UnconfirmedLease(owning_broker, held, job.status.sites or job.dispatch.offered),
                )

    def expect(self, again: bool = False) -> None:
        """Tell the JSS of the reservations at the user's sites, so that it has pilots ready."""
        logins = {report.ce: report.name for report in reversed(self._selection.sites.values())}
        bookings = tuple(
            jss.ReservedSlots(site, cpus, each.start, each.end, each.site_reservation)
            for reservations in self._reservations.values()
            for each in reservations
            for name, cpus in each.resources.items()
            if (site := private_site(name) or logins.get(name))
        )
        if bookings != self._expected or (again and bookings):
            self._expected = bookings
            self._queue.order(jss.Expect(bookings))


def _moment(asked_at: float, within: float | None) -> float | None:
    return None if within is None else asked_at + within
