"""One job: its status, members, history, description and graph."""

from typing import Annotated, Any, cast

from fastapi import Query
from msgspec import Struct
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
from muster.messages.queries import LARGEST_GRAPH, LONGEST_PAGE, JobBody, JobGraph, Shape
from muster.messages.work import Work
from muster_portal.api.routing import CallersAgent, JobId, Router

router = Router("a job")


class Members(Struct):
    jobs: list[m.JobStatus]
    next: int | None
    """The `start` of the following page, if there is one."""


class Event(Struct):
    sequence: int
    time: str
    source: str
    event: str
    details: dict[str, Detail]


class JobText(Struct):
    description: str
    warnings: list[str]


@router.get("/jobs/{id}")
async def get_job(agent: CallersAgent, id: JobId) -> m.JobStatus:
    return await agent.call(lambda client: client.status(id))


@router.get("/jobs/{id}/members")
async def list_members(
    agent: CallersAgent,
    id: JobId,
    which: m.Which = m.Which.ALL,
    start: Annotated[int, Query(ge=0, le=1 << 62)] = 0,
    limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = 100,
) -> Members:
    """The members of a sweep, a collection or a DAG, in order. `notable` ones went wrong, are held or are running."""
    page = await agent.ask(m.ListMembers(id, which, start, limit))
    return Members(page.statuses, page.next)


@router.get("/jobs/{id}/why")
async def explain_job(agent: CallersAgent, id: JobId) -> m.Explanation:
    """Why the job waits or failed, clause by clause and site by site."""
    return await agent.ask(m.Why(id))


@router.get("/jobs/{id}/events")
async def list_events(agent: CallersAgent, id: JobId) -> list[Event]:
    """The job's Logging and Bookkeeping history, oldest first."""
    return [
        Event(sequence=each.sequence, time=iso(each.time), source=each.source, event=each.event, details=each.details)
        for each in await agent.ask(m.JobEvents(id))
    ]


@router.get("/jobs/{id}/description")
async def get_description(agent: CallersAgent, id: JobId) -> JobText:
    """The job as its agent has it now, written as JDL. The text that was submitted is not kept.

    The passwords and queries of URLs, and the paths of webhooks, are shown as `***`.
    """
    return await agent.call(lambda client: _as_jdl(client, id))


def _as_jdl(client: Client, job: str) -> JobText:
    def reading(work: Work) -> jdl.Reading:
        shown = replace(work.description, notify=tuple(map(urls.without_paths, work.description.notify)))
        return jdl.Reading(shown, (), Source("", f"job {job}"), {})

    body = client.ask(JobBody(job))
    read = reading(body.work) if isinstance(body, m.Single) else with_jobs(cast(GroupSpec[Any], body), reading)
    try:
        text, warnings = write_jdl(jdl.Document("jdl", read))
    except jdl.JDLError as error:
        raise Refused(f"job {job} cannot be shown as JDL: {error.message}") from None
    return JobText(description=urls.scrubbed(text), warnings=list(map(urls.scrubbed, warnings)))


@router.get("/jobs/{id}/graph")
async def get_graph(
    agent: CallersAgent, id: JobId, limit: Annotated[int, Query(ge=1, le=LARGEST_GRAPH)] = 500
) -> Shape:
    """The first nodes of a DAG, and the dependencies between them. Other groups have no edges.

    An edge gives places in `nodes`, counted from 0.
    """
    return await agent.ask(JobGraph(id, limit))
