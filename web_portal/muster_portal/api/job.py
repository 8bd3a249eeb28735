"""What there is to know of one job."""

from typing import Annotated, Any, cast

from fastapi import Query
from msgspec.structs import replace

import jdl
from jdl import urls
from jdl.errors import Source
from jdl.glite.writer import write_jdl
from jdl.groups import Graph as GroupSpec
from jdl.groups import with_jobs
from muster import Client
from muster.clock import iso
from muster.errors import Refused
from muster.events import Detail
from muster.messages import agent as m
from muster.messages.jss import Work
from muster.messages.queries import LARGEST_GRAPH, LONGEST_PAGE, JobBody, JobGraph
from muster.states import State
from muster_portal.api.descriptions import Clause
from muster_portal.api.jobs import Job
from muster_portal.api.models import Answer
from muster_portal.api.routing import CallersAgent, JobId, routes

router = routes("a job")


class Members(Answer):
    jobs: list[Job]
    next: int | None
    """The `start` of the following page, if there is one."""


class SiteNote(Answer):
    site: str
    matches: bool
    note: str


class Explanation(Answer):
    id: str
    state: State
    reason: str
    reason_code: str
    retry_at: str | None
    clauses: list[Clause]
    sites: list[SiteNote]
    advice: str


class Event(Answer):
    sequence: int
    time: str
    source: str
    event: str
    details: dict[str, Detail]


class Restated(Answer):
    description: str
    warnings: list[str]


class Node(Answer):
    key: str
    id: str
    state: State


class Edges(Answer):
    """Every one of `children` waits for every one of `parents`. Both are places in `nodes`, counted from 0."""

    parents: list[int]
    children: list[int]


class Graph(Answer):
    nodes: list[Node]
    edges: list[Edges]
    size: int
    """How many members there are, which may be more than are listed."""


@router.get("/jobs/{id}")
async def get_job(agent: CallersAgent, id: JobId) -> Job:
    return Job.model_validate(await agent.call(lambda client: client.status(id)))


@router.get("/jobs/{id}/members")
async def list_members(
    agent: CallersAgent,
    id: JobId,
    which: m.Which = m.Which.ALL,
    start: Annotated[int, Query(ge=0, le=1 << 62)] = 0,
    limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = 100,
) -> Members:
    """Those of a sweep, a collection or a DAG, in order. The `notable` ones went wrong, are held or are running."""
    page = await agent.ask(m.ListMembers(id, which, start, limit))
    return Members.model_validate({"jobs": page.statuses, "next": page.next})


@router.get("/jobs/{id}/why")
async def explain_job(agent: CallersAgent, id: JobId) -> Explanation:
    """Why it waits or failed, clause by clause and site by site."""
    return Explanation.model_validate(await agent.ask(m.Why(id)))


@router.get("/jobs/{id}/events")
async def list_events(agent: CallersAgent, id: JobId) -> list[Event]:
    """Its Logging and Bookkeeping history, oldest first."""
    return [
        Event(sequence=each.sequence, time=iso(each.time), source=each.source, event=each.event, details=each.details)
        for each in await agent.ask(m.JobEvents(id))
    ]


@router.get("/jobs/{id}/description")
async def get_description(agent: CallersAgent, id: JobId) -> Restated:
    """The job as its agent has it now, written as JDL. The text that was submitted is not kept.

    The passwords and queries of URLs, and the paths of webhooks, are shown as `***`.
    """
    return await agent.call(lambda client: _restate(client, id))


def _restate(client: Client, job: str) -> Restated:
    def reading(work: Work) -> jdl.Reading:
        shown = replace(work.description, notify=tuple(map(urls.without_paths, work.description.notify)))
        return jdl.Reading(shown, (), Source("", f"job {job}"), {})

    body = client.ask(JobBody(job))
    read = reading(body.work) if isinstance(body, m.Single) else with_jobs(cast(GroupSpec[Any], body), reading)
    try:
        text, warnings = write_jdl(jdl.Document("jdl", read))
    except jdl.JDLError as error:
        raise Refused(f"job {job} cannot be shown as JDL: {error.message}") from None
    return Restated(description=urls.scrubbed(text), warnings=list(map(urls.scrubbed, warnings)))


@router.get("/jobs/{id}/graph")
async def get_graph(
    agent: CallersAgent, id: JobId, limit: Annotated[int, Query(ge=1, le=LARGEST_GRAPH)] = 500
) -> Graph:
    """The first nodes of a DAG, and the dependencies between them. Other groups have no edges."""
    return Graph.model_validate(await agent.ask(JobGraph(id, limit)))
