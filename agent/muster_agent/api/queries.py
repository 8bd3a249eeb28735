"""Queries for the portal and other displays: pages of jobs, the shape of a group, and use over time."""

import time

from msgspec.structs import replace

from jdl.groups import Edges, Graph, Sweep
from muster.errors import Refused
from muster.messages import queries as m
from muster.messages.agent import GroupSpec, ListMembers, Single, Which
from muster.messages.work import Work
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.states import State
from muster.submission.members import for_a_client, with_each_job
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store
from muster_agent.workflows.group import Group

_LARGEST_BODY = 1000
"""The most members, or kinds of member, of a group that is described as a whole."""
_NOTABLE = (State.HELD, State.RUNNING, State.SUSPENDED)


def list_members(group: Group, store: Store, request: ListMembers) -> tuple[list[Job], int | None]:
    """The members, and where the following page starts. All changes must have been committed."""
    start, most = request.start, request.most
    if request.which is Which.ALL:
        end = min(start + most, group.tally.size)
        return list(map(group.member, range(start, end))), end if end < group.tally.size else None
    records = store.members(group.job.id, start, most, troubled_only=request.which is Which.NOTABLE)
    if request.which is Which.NOTABLE:
        live = (job for job in group.live.values() if job.membership.place >= start and job.state in _NOTABLE)
        records = sorted((*records, *live), key=lambda job: job.membership.place)[:most]
    members = [group.live.get(job.membership.place, job) for job in records if group.tally.counts(job)]
    return members, records[-1].membership.place + 1 if len(records) == most else None


class Queries:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer) -> None:
        self._scheduler = scheduler
        self._queue, self._groups = scheduler.queue, scheduler.workflows.groups
        self._store = store
        self._committer = committer

    def handlers(self) -> Handlers:
        return {m.SearchJobs: self._search, m.JobGraph: self._graph, m.JobBody: self._body, m.PastLoad: self._load}

    async def _job(self, name: str) -> Job:
        await self._committer.settled()
        return self._scheduler.require(name)

    async def _search(self, request: m.SearchJobs) -> m.Found:
        await self._committer.settled()
        numbers, following = self._store.index.search(request)
        statuses = [self._scheduler.status(job) for job in map(self._queue.job, numbers) if job]
        return m.Found(statuses, following, self._store.index.counts())

    async def _graph(self, request: m.JobGraph) -> m.Shape:
        job = await self._job(request.id)
        if not job.tally:
            return m.Shape([], [], 0)
        group, shown = self._groups.of(job), min(job.tally.size, request.most)
        members = map(group.member, range(shown))
        nodes = [m.Vertex(group.key(member.membership.place), member.known_as, member.state) for member in members]
        edges = [
            Edges(parents, children)
            for each in (group.spec.edges if isinstance(group.spec, Graph) else ())
            if (parents := tuple(place for place in each.parents if place < shown))
            and (children := tuple(place for place in each.children if place < shown))
        ]
        return m.Shape(nodes, edges, job.tally.size)

    async def _body(self, request: m.JobBody) -> Single | GroupSpec:
        body = with_each_job(self._stated(await self._job(request.id)), for_a_client)
        return Single(body) if isinstance(body, Work) else _without_values(body)

    def _stated(self, job: Job) -> Work | GroupSpec:
        if job.tally:
            return _small(job, self._groups.of(job).spec)
        if not job.membership.parent or job.has_work:
            return self._queue.work(job)
        group = self._groups.above(job)
        if isinstance(group.spec, Sweep):
            return group.work(job.membership.place)
        if (node := group.node(job.membership.place)).group:
            return _small(job, node.group)
        if node.job is None:
            why = "its file is read only when its turn comes" if node.deferred else "it has only scripts"
            raise Refused(f"job {job.known_as} has no description: {why}")
        return node.job

    async def _load(self, request: m.PastLoad) -> m.Load:
        await self._committer.settled()
        now = time.time()
        jobs = (job for job_class in self._scheduler.selection.classes() for job in job_class.placed.values())
        under_way = [interval for job in jobs if job.state.started for interval in job.intervals(now)]
        return self._store.load.read(request.hours, under_way, now)


def _without_values(spec: GroupSpec) -> GroupSpec:
    """A DAG keeps variables of its submitter's for its node files, among them the passwords of package indexes."""
    if isinstance(spec, Sweep):
        return spec
    nodes = tuple(replace(each, group=each.group and _without_values(each.group)) for each in spec.nodes)
    return replace(spec, nodes=nodes, environment=dict.fromkeys(spec.environment, ""))


def _small(job: Job, spec: GroupSpec) -> GroupSpec:
    if len(spec.runs if isinstance(spec, Sweep) else spec.nodes) > _LARGEST_BODY:
        raise Refused(f"job {job.known_as} has over {_LARGEST_BODY:,} members; ask for the description of one of them")
    return spec
