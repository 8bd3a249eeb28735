"""Resource Selection: asking the broker once for each class of jobs, and choosing from its answer."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

import jdl
from jdl.urls import scrubbed
from muster.messages.broker import Demand, Matches, ResourceSet
from muster.messages.calendar import Want
from muster.messages.jss import SiteReport, Sites
from muster.priority_queue import PriorityQueue
from muster.states import State
from muster_agent.model import Job, Question

WITH_THE_JSS = (State.ALLOCATING, State.SCHEDULED, State.RUNNING, State.SUSPENDED)
_CONDITIONS = ("requirements", "rank", "setrequirements", "setrank")
_MOST_KEPT = 32
_FEW_JOBS = 64
_SHORT, _MOST_PREFETCH = 0.1, 512


@dataclass(slots=True, eq=False)
class JobClass:
    """Jobs whose needs are equal."""

    demand: Demand
    priority: int
    patience: float
    preemptible: bool
    digest: str
    """Two digests, joined: of the attributes that sites could read when the class was formed, and of its fields."""
    size: int = 0
    waiting: PriorityQueue[Job] = field(default_factory=PriorityQueue)
    placed: dict[int, Job] = field(default_factory=dict)
    ahead: dict[int, Job] = field(default_factory=dict)
    """The nodes that wait for their parents in the JSS."""
    review: bool = True
    """Whether the jobs that are with the JSS may have better places now."""
    leased: dict[int, Job] = field(default_factory=dict)
    """The jobs that hold a lease."""
    asks: list["Ask"] = field(default_factory=list)
    prefetch: int = 0
    """How many more jobs to give the JSS, because they are so short that a commit outlasts several."""


class Ask(NamedTuple):
    """A job's request for a lease."""

    job: Job
    owning_broker: str
    want: Want


class ResourceSelection:
    def __init__(self) -> None:
        self.sites: dict[str, SiteReport] = {}
        self.settings = ""
        self.revision = ""
        self.news = ""
        self.delays: dict[str, dict[str, str]] = {}
        """For each owning broker, why wants are not granted."""
        self.broker_problem = ""
        self.answers: dict[Demand, Matches] = {}
        self.awaited: Collection[Demand] = ()
        """The answers that are wanted for nodes which have no class yet."""
        self.dirty: dict[JobClass, None] = {}
        """The classes that the Job Commander should look at."""
        self.patience_ends: dict[JobClass, float] = {}
        """When it should look at a class again, because a job's `RankPatience` runs out."""
        self.prefetch = 0
        """The prefetch of the class whose job ended last."""
        self._classes: dict[tuple[Demand, int, float, bool], JobClass] = {}
        self._by_demand: dict[Demand, list[JobClass]] = {}
        self._class_of: dict[int, JobClass] = {}
        self._significant: frozenset[str] = frozenset()
        self._significant_digest = _digest([])
        self._stale: set[Demand] = set()
        self._asking: set[Demand] = set()

    @property
    def cpus(self) -> int:
        return sum(site.cpus for site in self.sites.values())

    def endpoint_of(self, job: Job) -> str:
        """The site at which another scheduler has the job, if one has."""
        return next((name for name in job.status.sites if name in self.sites and self.sites[name].delegates), "")

    # Classes.

    def demand(self, job: jdl.JobDescription) -> Demand:
        """The job's ad cut down to what can affect a match: all that either side's expressions can read."""
        kept: dict[str, str] = {}
        names = [*_CONDITIONS, *self._significant]
        for name in names:
            if name == jdl.EVERY_ATTRIBUTE:
                kept = job.attributes
                break
            if name not in kept and (text := job.attributes.get(name)) is not None:
                kept[name] = text
                names.extend(_references(text))
        ad = _ad_text(tuple(sorted(kept.items())))
        return Demand.of(job, ad)

    def classify(self, job: Job, description: jdl.JobDescription) -> JobClass:
        try:
            demand = self.demand(description)
        except jdl.JDLError:  # In an attribute that no site read when the job was admitted.
            demand = Demand("[ Requirements = false ]")
        priority = description.priority + job.membership.node_priority
        key = demand, priority, description.rank_patience, description.preemptible
        if not (job_class := self._classes.get(key)):
            job_class = self._classes[key] = JobClass(*key, self._significant_digest + _digest(key))
            self._by_demand.setdefault(demand, []).append(job_class)
        self._class_of[job.id] = job_class
        job_class.size += 1
        return job_class

    def classify_all(self, jobs: Iterable[Job], describe: Callable[[Job], jdl.JobDescription]) -> None:
        """Sort jobs into classes anew, and put each where its state says."""
        for table in (self._classes, self._by_demand, self._class_of, self.dirty, self.patience_ends):
            table.clear()
        known: dict[str, JobClass] = {}
        for job in jobs:
            if job_class := known.get(job.job_class):
                self._class_of[job.id] = job_class
                job_class.size += 1
            else:
                job_class = self.classify(job, describe(job))
                if job.job_class and (not self._significant or job.job_class.startswith(self._significant_digest)):
                    known[job.job_class] = job_class
            _place(job, job_class)
        self.dirty.update(dict.fromkeys(self._classes.values()))

    def note_runtime(self, job: Job, seconds: float) -> None:
        job_class = self.class_of(job)
        self.prefetch = job_class.prefetch = next_prefetch(job_class.prefetch, seconds, _MOST_PREFETCH)

    def class_of(self, job: Job) -> JobClass:
        return self._class_of[job.id]

    def answer_for(self, job: Job) -> Matches | None:
        return self.answers.get(self.class_of(job).demand)

    def withdraw_asks(self, job: Job) -> None:
        job_class = self.class_of(job)
        job_class.asks = [ask for ask in job_class.asks if ask.job is not job]

    def classes(self) -> Iterable[JobClass]:
        return self._classes.values()

    def has_backlog(self, demand: Demand) -> bool:
        return any(job_class.waiting for job_class in self._by_demand.get(demand, ()))

    def is_waiting_behind(self, demand: Demand, group: int) -> bool:
        """Whether more such jobs wait than the JSS will be given at once, and the first is no member of that group."""
        classes = (each for each in self._by_demand.get(demand, ()) if each.waiting and each.size > _FEW_JOBS)
        return any(each.waiting.first().membership.parent != group for each in classes)

    def has(self, job: Job) -> bool:
        return job.id in self._class_of

    def refile(self, job: Job) -> None:
        """Put a job where its state says."""
        if job.state.ended:
            self.leave(job)
        elif job_class := self._remove_from_class(job):
            _place(job, job_class)

    def leave(self, job: Job) -> None:
        if job_class := self._remove_from_class(job):
            del self._class_of[job.id]
            job_class.size -= 1
            if not job_class.size:
                del self._classes[job_class.demand, job_class.priority, job_class.patience, job_class.preemptible]
                del self.dirty[job_class]
                self._by_demand[job_class.demand].remove(job_class)
                if not self._by_demand[job_class.demand]:
                    del self._by_demand[job_class.demand]

    def _remove_from_class(self, job: Job) -> JobClass | None:
        if job_class := self._class_of.get(job.id):
            job_class.waiting.discard(job.id)
            job_class.placed.pop(job.id, None)
            job_class.ahead.pop(job.id, None)
            job_class.leased.pop(job.id, None)
            self.dirty[job_class] = None
        return job_class

    # The broker's answers.

    def observe(self, sites: Sites) -> bool:
        """Take in new ads. Returns whether the jobs must be sorted into classes anew."""
        self.sites, self.revision = {report.name: report for report in sites.reports}, sites.revision
        # An answer outlives a change of load, until the next one comes, but not a change of settings.
        self.invalidate(forget=sites.settings != self.settings)
        if sites.settings == self.settings:
            return False
        self.settings, before = sites.settings, self._significant
        ads = [jdl.parse(report.ad) for report in sites.reports]
        self._significant = frozenset(name for ad in ads for each in ad.values() for name in jdl.references(each))
        self._significant_digest = _digest(sorted(self._significant))
        return self._significant != before

    def on_news(self, news: str) -> None:
        self.news = news
        self.answers = {key: each for key, each in self.answers.items() if key in self._by_demand}
        self.invalidate()

    def invalidate(self, forget: bool = False) -> None:
        """Mark every answer as stale. Some for interactive jobs outlive them, so that the next waits for no broker."""
        kept = self._by_demand.keys() | [key for key in self.answers if key.interactive][-_MOST_KEPT:]
        self.answers = {} if forget else {key: each for key, each in self.answers.items() if key in kept}
        self._stale = set(self.answers)
        self.dirty.update(dict.fromkeys(self._classes.values()))

    def question(self, demand: Demand) -> Question | None:
        """What to ask the broker, unless a current answer is here or on its way."""
        if not self.settings or demand in self._asking or (demand in self.answers and demand not in self._stale):
            return None
        self._asking.add(demand)
        return self.new_question(demand)

    def new_question(self, demand: Demand) -> Question:
        return Question(demand, self.settings, self.revision, news=self.news)

    def still_asks(self, demand: Demand) -> bool:
        """Whether any job waits for that answer. If none does, the question is closed."""
        if not (is_wanted := demand in self._by_demand or demand in self.awaited):
            self._asking.discard(demand)
        return is_wanted

    def answered(self, question: Question, matches: Matches) -> None:
        demand = question.demand
        self._asking.discard(demand)
        changed = matches != self.answers.get(demand)
        if question.settings == self.settings:
            self.answers[demand] = matches
            current = (question.revision, question.news) == (self.revision, self.news)
            (self._stale.discard if current else self._stale.add)(demand)
        for job_class in self._by_demand.get(demand, ()):
            job_class.review |= changed
            self.dirty[job_class] = None

    def delayed(self, owning_broker: str, reasons: dict[str, str]) -> None:
        if reasons.keys() - self.delays.get(owning_broker, {}).keys():
            self.dirty.update({each: None for each in self._classes.values() if each.asks and each.demand.mpi})
        self.delays[owning_broker] = reasons

    def delay(self, job: Job) -> str:
        """Why a job has no lease yet. One that is too far back to have asked gets the reason of the last that did."""
        asks = self.class_of(job).asks
        own = [ask for ask in asks if ask.job is job] or asks[-1:]
        return next((why for ask in own if (why := self.delays.get(ask.owning_broker, {}).get(ask.want.key))), "")

    def has_unmatched(self) -> bool:
        answers = (self.answers.get(job_class.demand) for job_class in self._classes.values() if job_class.waiting)
        return any(answer and not answer.sets for answer in answers)

    def site_problems(self) -> str:
        """An addition to the reason why nothing matches, as a site that cannot be reached has little in its ad."""
        return "".join(f"; at site {site.name}, {site.problem}" for site in self.sites.values() if site.problem)

    # Choosing.

    def capacity(self, sets: list[ResourceSet]) -> int:
        names = {member.resource for each in sets for member in each.members}
        return sum(self.sites[name].cpus for name in names if name in self.sites)

    def load(self, interactive: bool) -> Counter[str]:
        """The CPUs at each site that the user's own jobs have, or are next in line for, and would not give up."""
        load: Counter[str] = Counter()
        for job_class in self._classes.values():
            for job in () if interactive and job_class.preemptible else job_class.placed.values():
                if job.dispatch.sets:
                    load.update({member.resource: member.cpus for member in job.dispatch.sets[0].members})
                elif job.state.started:
                    load.update(dict.fromkeys(job.status.sites, job_class.demand.cpus_each))
                elif job.dispatch.leases and len(job.dispatch.offered) == 1:
                    load[job.dispatch.offered[0]] += job_class.demand.cpus_each
        return load

    def first_choice(self, sets: list[ResourceSet], suspects: Collection[str], load: Counter[str]) -> list[ResourceSet]:
        """The best set that has room. If none has, several: the job takes the first to come free."""
        trusted = avoiding(sets, suspects) or sets
        return next(([each] for each in trusted if self.has_room(each, load)), trusted[:8])

    def has_room(self, chosen: ResourceSet, load: Counter[str]) -> bool:
        members = (member for member in chosen.members if member.resource in self.sites)
        return all(load[member.resource] + member.cpus <= self.sites[member.resource].cpus for member in members)


def next_prefetch(prefetch: int, seconds: float, most: int) -> int:
    """After a job that ran so long."""
    return min(prefetch + 4, most) if seconds < _SHORT else prefetch // 2


def _place(job: Job, job_class: JobClass) -> None:
    if job.dispatch.leases:
        job_class.leased[job.id] = job
    if job.is_ahead:
        job_class.ahead[job.id] = job
    elif job.state is State.WAITING and not (job.not_before or job.is_chained):
        job_class.waiting.add(job.id, job.queue_position, job)
    elif job.state in WITH_THE_JSS:
        job_class.placed[job.id] = job


def _digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value), digest_size=8).hexdigest()


def avoiding(sets: Iterable[ResourceSet], sites: Collection[str]) -> list[ResourceSet]:
    return [each for each in sets if not any(member.resource in sites for member in each.members)]


def connected(sets: list[ResourceSet], apart: Collection[tuple[str, ...]]) -> list[ResourceSet]:
    """The sets that hold no two sites that were found unable to reach each other."""
    return [each for each in sets if not any(set(pair) <= set(each.resources) for pair in apart)]


def acceptable_sites(sets: list[ResourceSet]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """For a sequential job: the best-ranked sites, and all of them, best first.

    Nearness to the job's data goes before rank. Ties go by name, so that the lists do not change with the sites' load.
    """
    ranked = sorted(((each.transfer, -each.rank), each.members[0].resource) for each in sets)
    return tuple(name for rank, name in ranked if rank == ranked[0][0]), tuple(name for _, name in ranked)


@lru_cache(maxsize=4096)
def _references(text: str) -> frozenset[str]:
    return jdl.references(jdl.parse_expression(text))


@lru_cache(maxsize=4096)
def _ad_text(attributes: tuple[tuple[str, str], ...]) -> str:
    """A broker may be someone else's, and gets no URL's secrets but those that a condition itself spells out."""
    shown = {name: text if name in _CONDITIONS else scrubbed(text) for name, text in attributes}
    return str(jdl.ClassAd.from_values({name: jdl.parse_expression(text) for name, text in shown.items()}))
