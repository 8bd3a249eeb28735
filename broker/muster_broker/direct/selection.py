"""Choosing from a match for one member's waiting jobs, and the leases that a choice calls for.

A job is bound to one set of sites when it goes to the JSS. So it waits here, where it can still go anywhere,
until a set has room for it.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from muster.messages.broker import Demand, Matches, ResourceSet
from muster.messages.calendar import MOST_WANTS, HeldLease, Lease, LeaseReport, Want
from muster.policy.lease_needs import LeaseNeeds
from muster.states import Code, State
from muster_broker.direct.model import Job, JobLease, Result
from muster_broker.direct.queue import DirectQueue

_MOST_OPTIONS = 64
_GRACE = 10.0
"""A lease outlasts the JSS's wait for a pilot by this much, so that a silent site is reported as one."""


class Site(NamedTuple):
    cpus: int
    submission_timeout: float
    problem: str = ""
    node_cpus: int = 1


class Option(NamedTuple):
    sites: ResourceSet
    owning_broker: str | None
    """The broker that grants its lease, if it needs one."""
    needs: dict[str, int]


class Selection:
    """Each round calls `wants`, then `hear` for each calendar's answer, then `choose` for each job."""

    def __init__(self, queue: DirectQueue, owner: str) -> None:
        self.sites: Mapping[str, Site] = {}
        self._queue = queue
        self._owner = owner
        self._load: Counter[str] = Counter()
        self._wanted: dict[int, tuple[str, str]] = {}
        """The owning broker and the key of each job's want. A lease whose key is dropped here is given back."""
        self._granted: dict[str, JobLease] = {}
        self._delays: dict[str, str] = {}
        self.recalled: set[str] = set()

    def wants(self, waiting: list[tuple[Job, Matches]], now: float) -> dict[str, list[Want]]:
        """What the waiting jobs ask for, by owning broker."""
        before, self._wanted, self._granted, self._load = self._wanted, {}, {}, Counter()
        for job in (job for job in self._queue.of(self._owner) if job.with_the_jss):
            self._load.update(dict.fromkeys(job.sites, -(-job.description.cpus // len(job.sites))))
        wants: dict[str, list[Want]] = {}
        for job, matches in waiting:
            options = self._options(job, matches, now)
            if not options or (owning_broker := options[0].owning_broker) is None or len(self._wanted) >= MOST_WANTS:
                continue
            options = [each for each in options if each.owning_broker == owning_broker][:_MOST_OPTIONS]
            asked_before, key = before.get(job.number, (None, ""))
            if asked_before != owning_broker:
                key = f"{job.number}@{now!r}"
            self._wanted[job.number] = owning_broker, key
            timeouts = (self.sites[name].submission_timeout for each in options for name in each.sites.resources)
            asked, needs = job.description, tuple(each.needs for each in options)
            patience = min((asked.submission_timeout or max(timeouts)) + _GRACE, 1e9)
            want = Want(key, needs, patience, asked.wall_time, asked.reservation, f"{job.number} (direct)")
            wants.setdefault(owning_broker, []).append(want)
        return wants

    def held(self, owning_broker: str) -> list[HeldLease]:
        return [
            HeldLease(job.lease.key, job.lease.needs, job.description.wall_time, job.state is State.RUNNING)
            for job in self._queue.of(self._owner)
            if job.lease and job.lease.owning_broker == owning_broker
        ]

    def hear(self, owning_broker: str, report: LeaseReport, asked_at: float) -> None:
        leases = {lease.key: lease for lease in report.leases}
        for job in self._queue.of(self._owner):
            wanted_at, key = self._wanted.get(job.number, (None, ""))
            if job.lease and job.lease.owning_broker == owning_broker and job.lease.key in leases:
                self._review(job, leases[job.lease.key], asked_at)
            elif wanted_at != owning_broker:
                continue
            elif key in report.refused:
                self._queue.stop(job, Result(State.ABORTED, report.refused[key], Code.REFUSED), asked_at)
            elif not (lease := leases.get(key)):
                self._delays[key] = report.waiting.get(key, "")
            elif lease.ended or lease.recalled or lease.start_within <= 0:
                del self._wanted[job.number]
            else:
                ends_at = None if lease.ends_within is None else asked_at + lease.ends_within
                self._granted[key] = JobLease(owning_broker, key, lease.needs, asked_at + lease.start_within, ends_at)

    def unanswered(self, owning_broker: str, why: str) -> None:
        self._delays |= {key: f"no lease can be had: {why}" for at, key in self._wanted.values() if at == owning_broker}

    def _review(self, job: Job, lease: Lease, now: float) -> None:
        assert job.lease
        job.lease.ends_at = None if lease.ends_within is None else now + lease.ends_within
        if lease.ended:
            self._queue.stop(job, Result(State.ABORTED, lease.ended, Code.REFUSED), now)
        elif lease.recalled:
            self.recalled.add(lease.key)

    def choose(self, job: Job, matches: Matches, now: float) -> ResourceSet | None:
        """Assign the job, or else say why it waits."""
        options, (_, key) = self._options(job, matches, now), self._wanted.get(job.number, ("", ""))
        lease, delay = self._granted.pop(key, None), self._delays.pop(key, "")
        if lease:
            del self._wanted[job.number]
        granted = (lease.owning_broker, lease.needs) if lease else None
        covered = [each for each in options if (each.owning_broker, each.needs) == granted]
        if not (usable := covered or [each for each in options if each.owning_broker is None]):
            if options and not lease:
                self._queue.explain(job, delay or "waiting for a lease", Code.SLOTS_BUSY)
            return None
        chosen = usable[0].sites
        self._load.update({member.resource: member.cpus for member in chosen.members})
        self._queue.assign(job, tuple(chosen.resources), lease if covered else None, now)
        return chosen

    def _options(self, job: Job, matches: Matches, now: float) -> list[Option]:
        """Where the job could go now, best first. If nowhere, its status says why."""
        if job.state is not State.WAITING:
            return []
        if matches.void:
            self._queue.stop(job, Result(State.ABORTED, matches.obstacle, Code.REFUSED), now)
            return []
        if not matches.sets:
            problems = (f"; at site {name}, {site.problem}" for name, site in self.sites.items() if site.problem)
            self._queue.explain(job, matches.obstacle + "".join(problems), Code.NO_MATCH)
            return []
        if not (options := self._with_needs(job, matches)):
            why = "it needs leases from several brokers at once, which a direct job cannot have; use `muster submit`"
            self._queue.stop(job, Result(State.ABORTED, why, Code.REFUSED), now)
            return []
        fresh = [each for each in options if not set(each.sites.resources) & set(job.avoided)]
        if not fresh and not self._queue.await_retry(job, now):
            return []
        options = fresh or options
        options = [each for each in options if not any(self.sites[n].problem for n in each.sites.resources)] or options
        if now < job.submitted_at + job.description.rank_patience:
            best = max(each.sites.rank for each in options)
            options = [each for each in options if each.sites.rank == best]
        # A job that does not fit yet goes once any slot is free, or small ones would keep it out for ever.
        roomy = [each for each in options if all(self._free(name) > 0 for name in each.sites.resources)]
        if not roomy:
            self._queue.explain(job, "your other jobs fill the sites that it could use", Code.SLOTS_BUSY)
        return sorted(roomy, key=lambda each: any(self._free(m.resource) < m.cpus for m in each.sites.members))

    def _with_needs(self, job: Job, matches: Matches) -> list[Option]:
        """The matching sets for which one broker can grant all that the job needs."""
        widths = {name: site.node_cpus for name, site in self.sites.items()}
        lease_needs, options = LeaseNeeds(Demand.of(job.description, ""), matches, widths), []
        for sites in matches.sets:
            if not (by_broker := lease_needs.needs(sites)):
                options.append(Option(sites, None, {}))
            elif len(by_broker) == 1:
                options.append(Option(sites, *next(iter(by_broker.items()))))
        return options

    def _free(self, site: str) -> int:
        return self.sites[site].cpus - self._load[site]
