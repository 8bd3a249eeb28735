"""Dispatching one member's jobs to the JSS. Each member has a dispatcher, so none waits for another."""

import asyncio
import itertools
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from muster.config import logins
from muster.config.settings import SiteConfig
from muster.errors import InvalidJob, MusterError
from muster.messages.broker import Announce, Demand, Matches, ResourceSet
from muster.messages.calendar import Sync, Want
from muster.messages.direct import ConfirmTurn, Turn, WithdrawTurn
from muster.messages.federation import Identity
from muster.messages.jss import FetchSites
from muster.runtime.group_commit import Committer
from muster.states import Code, State
from muster_broker.calendar.handlers import CalendarHandlers
from muster_broker.context import Context
from muster_broker.direct import augment
from muster_broker.direct.model import Job, Result
from muster_broker.direct.paired_jss import PairedJSS
from muster_broker.direct.queue import DirectQueue
from muster_broker.direct.sandboxes import Sandboxes
from muster_broker.direct.selection import Selection, Site
from muster_broker.information.announcements import Announcement, Announcements
from muster_broker.matching.handlers import Matching
from muster_broker.membership import Membership

log = logging.getLogger("direct")

_ROUND = 1.0
_LOAD_AGE, _ANSWER_AGE = 2.0, 30.0
"""How long a match stays valid once the sites' load has changed, and how long if nothing has."""
_versions = itertools.count()


@dataclass(frozen=True)
class Parts:
    """What admission and the dispatchers work with."""

    context: Context
    membership: Membership
    matching: Matching
    calendar: CalendarHandlers
    queue: DirectQueue
    committer: Committer
    sandboxes: Sandboxes
    jss: PairedJSS


class _Answer(NamedTuple):
    matches: Matches
    basis: object
    load: str
    time: float


class Dispatcher:
    def __init__(self, parts: Parts, owner: Identity) -> None:
        self._parts = parts
        self._queue = parts.queue
        self._owner = owner
        self._selection = Selection(parts.queue, owner.key)
        self._announcements = Announcements()
        self._demands: dict[int, Demand] = {}
        self._answers: dict[Demand, _Answer] = {}
        self._stopping: dict[int, tuple[int, bool]] = {}
        """For each job that the JSS was told to stop: the dispatch, and whether it was cancelled or withdrawn."""
        self._sync_time = 0.0
        self.news = asyncio.Event()

    async def run(self) -> None:
        """Returns when the member has no job left, and every lease has been given back."""
        while self._owner.key in self._queue.by_owner or self._owner.key in self._queue.accounts:
            self.news.clear()
            await self._round()
            await self._parts.committer.commit()
            with suppress(TimeoutError):
                async with asyncio.timeout(_ROUND):
                    await self.news.wait()

    def _jobs(self, *states: State) -> list[Job]:
        return [job for job in self._queue.of(self._owner.key) if job.state in states]

    def _member(self) -> Identity | None:
        return self._parts.membership.identify(self._owner.key)

    def _sites(self, job: Job) -> dict[str, SiteConfig]:
        """The sites that a job may use. Logins go by name, so it has none once its owner's key has another name."""
        member = self._member()
        known = member and member.name == job.owner.name
        return logins.sites_of(self._parts.context.settings, job.owner.name) if known else {}

    async def _round(self) -> None:
        waiting, dispatched = [], self._jobs(State.SCHEDULED, State.RUNNING)
        self._stopping = {job.number: self._stopping[job.number] for job in dispatched if job.number in self._stopping}
        try:
            for job in dispatched:
                await self._reconcile(job)
            waiting = await self._match()
        except MusterError as error:
            for job in self._jobs(State.WAITING):
                self._queue.explain(job, str(error), Code.SITE_PROBLEM)
        await self._lease(self._selection.wants(waiting, time.time()))
        with suppress(MusterError):  # The next round asks the JSS what became of the call.
            for job, matches in waiting:
                if chosen := self._selection.choose(job, matches, time.time()):
                    await self._dispatch(job, chosen)

    async def _reconcile(self, job: Job) -> None:
        """Find out what became of a call that went unanswered, and stop a job that must not go on."""
        jss, dispatch_number = self._parts.jss, job.dispatch_number
        if not job.confirmed:
            taken = await jss.request(ConfirmTurn(job.uri, dispatch_number))
            self._queue.answered(job, dispatch_number, taken, "", time.time())
        if job.lease and time.time() >= (job.lease.ends_at or math.inf):
            self._queue.stop(job, Result(State.ABORTED, "its reservation has ended", Code.REFUSED), time.time())
        stop = dispatch_number, bool(job.pending_result)
        if not job.with_the_jss or stop == self._stopping.get(job.number):
            return
        recalled = job.lease and job.lease.key in self._selection.recalled
        if job.pending_result:
            await self._parts.committer.commit()
            await jss.job_cancel([job.uri])
        elif job.state is State.SCHEDULED and (recalled or not self._sites(job).keys() >= set(job.sites)):
            await jss.request(WithdrawTurn(job.uri, dispatch_number))
        else:
            return
        self._stopping[job.number] = stop

    # Matching.

    async def _match(self) -> list[tuple[Job, Matches]]:
        member, jobs, context = self._member(), [], self._parts.context
        for job in self._jobs(State.WAITING):
            if member and member.name == job.owner.name:
                jobs.append(job)
            else:
                self._queue.explain(job, f"its user is no longer the member {job.owner.name}", Code.REFUSED)
        if not member or not jobs:
            return []
        if not (sites := logins.sites_of(context.settings, member.name)):
            for job in jobs:
                self._queue.explain(job, logins.no_login_message(context.settings, member.name), Code.NO_MATCH)
            return []
        own, basis = await self._read_sites(member, sites)
        found, before, self._answers = [], self._answers, {}
        demands, self._demands = self._demands, {}
        for job in jobs:
            try:
                demand = demands.get(job.number) or await asyncio.to_thread(augment.demand, job.description)
                answer = self._answers.get(demand) or before.get(demand)
                lasts = _ANSWER_AGE if answer and answer.load == own.revision else _LOAD_AGE
                if not answer or answer.basis != basis or time.monotonic() > answer.time + lasts:
                    matches = await self._parts.matching.match(member, own, demand)
                    answer = _Answer(matches, basis, own.revision, time.monotonic())
            except InvalidJob as error:
                self._queue.stop(job, Result(State.ABORTED, str(error), Code.REFUSED), time.time())
            except MusterError as error:
                self._queue.explain(job, str(error), Code.NO_MATCH)
            except Exception as fault:  # One member's job must not end the broker, at this start and at every other.
                log.exception("matching a job failed", extra={"job": str(job.number), "uri": job.uri})
                self._queue.stop(job, Result(State.ABORTED, f"internal error: {fault!r}", Code.REFUSED), time.time())
            else:
                self._demands[job.number], self._answers[demand] = demand, answer
                found.append((job, answer.matches))
        return found

    async def _read_sites(self, member: Identity, sites: dict[str, SiteConfig]) -> tuple[Announcement, object]:
        """The ads of the member's own sites, and everything but load that a match on them depends on."""
        context, jss = self._parts.context, self._parts.jss
        revision = context.revision
        await jss.keep_up(context.settings)
        all_sites = await jss.request(FetchSites())
        names = {logins.paired_name(member.name, name): name for name in sites}
        reports = {names[each.name]: each for each in all_sites.reports if each.name in names}
        announce = Announce(all_sites.revision, {name: each.ad for name, each in reports.items()}, _ANSWER_AGE)
        resources = await asyncio.to_thread(self._announcements.read, member.key, announce)
        self._announcements.announce(member.key, announce, resources, time.monotonic())
        sizes = {each.name: each.count("TotalCPUs") for each in resources}
        self._selection.sites = {
            name: Site(sizes[name], each.submission_timeout, each.problem, each.node_cpus)
            for name, each in reports.items()
        }
        own = self._announcements.of(member.key, announce.revision, time.monotonic())
        return own, (revision, all_sites.settings, tuple(reports))

    async def _lease(self, wants: dict[str, list[Want]]) -> None:
        queue, owner = self._queue, self._member() or self._owner
        for broker in wants:
            queue.open_account(owner, broker)
        # A lease is given back by being left out, which is safe only once its job's end is on disk.
        unheard = queue.accounts[owner.key].owning_brokers if owner.key in queue.accounts else {}
        held_at = {broker: [*self._selection.held(broker), *leases] for broker, leases in unheard.items()}
        await self._parts.committer.commit()
        for broker, held in held_at.items():
            asked_at = time.time()
            self._sync_time = max(self._sync_time, asked_at)
            holder = f"{queue.stem}/{broker}"  # A broker may have had two names, and each list must stand alone.
            version = self._sync_time, next(_versions)
            request = Sync(holder, version, wants.get(broker, []), held, owning_broker=broker)
            try:
                report = await self._parts.calendar.sync(owner, request)
            except MusterError as error:
                self._selection.unanswered(broker, str(error))
                continue
            self._selection.hear(broker, report, asked_at)
            for lease in (each for each in held if each.unheard):
                queue.forget_unheard(owner, broker, lease.key)
            if not (request.wants or held):
                queue.close_account(owner, broker)

    # Submitting.

    async def _dispatch(self, job: Job, chosen: ResourceSet) -> None:
        parts, dispatch_number, key = self._parts, job.dispatch_number, job.owner.key
        await parts.committer.commit()
        sites, taken, refusal = self._sites(job), False, ""
        if sites.keys() >= set(job.sites) and not job.pending_result:
            members = (replace(m, resource=logins.paired_name(job.owner.name, m.resource)) for m in chosen.members)
            start_by = job.lease.start_by if job.lease else None
            paired = replace(chosen, members=tuple(members))
            turn = Turn(dispatch_number, str(job.number), job.attempts + 1, start_by, paired)
            inputs = parts.sandboxes.inputs(key, job.request)
            outputs = parts.sandboxes.outputs(key, job.request, dispatch_number)
            try:
                text = await asyncio.to_thread(augment.augmented, job, {name: sites[name] for name in job.sites})
            except InvalidJob as error:
                refusal = str(error)
            else:
                refusal = await parts.jss.job_submit(text, inputs, outputs, turn)
                # An error may come after the JSS has taken the job, as when its disk is full.
                taken = not refusal or await parts.jss.request(ConfirmTurn(job.uri, dispatch_number))
        self._queue.answered(job, dispatch_number, taken, refusal.replace(f" {job.uri}", " it"), time.time())
        if refusal:
            self.news.set()
