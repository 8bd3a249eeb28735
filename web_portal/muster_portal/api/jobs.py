"""Listing jobs, and acting on them."""

import hashlib
import os
import time
from typing import Annotated, Literal

from fastapi import Body as InBody
from fastapi import HTTPException, Query
from pydantic import Field

from muster.errors import Refused, UnknownJob
from muster.messages import agent as m
from muster.messages.queries import LONGEST_PAGE, SearchJobs
from muster.states import State
from muster_portal.api.models import Answer, Body, RequestId
from muster_portal.api.routing import CallersAgent, JobId, routes

router = routes("jobs")

_SEARCH_FOR = 2.0
"""After this many seconds a search answers with what it has, and says where to go on."""


class Place(Answer):
    site: str
    host: str
    cpus: int
    ranks: int
    """How many of an MPI job's it has. They follow those of the places before it."""


class Usage(Answer):
    """What one attempt took, in seconds and megabytes."""

    attempt: int
    wall_time: float
    cpu_time: float | None
    peak_memory: float | None


class Job(Answer):
    """Times are ISO 8601, in UTC."""

    id: str
    uri: str
    name: str
    type: str
    """`job`, `parametric`, `collection` or `dag`."""
    state: State
    settled: bool
    """It has ended, or is held until its user acts."""
    reason: str
    reason_code: str
    exit_code: int | None
    attempts: int
    sites: list[str]
    retry_at: str | None
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    counts: dict[State, int] | None
    """How many of a group's members are in each state."""
    places: list[Place]
    usage: list[Usage]


class Jobs(Answer):
    jobs: list[Job]
    next: int | None
    """The `before` of the following page, if there may be one."""
    counts: dict[State, int]
    """Of all your jobs, whatever the filters. A group counts as one."""


class Action(Body):
    action: Literal["cancel", "hold", "release", "suspend", "resume", "resubmit", "purge"]
    ids: list[str | int] = Field(max_length=m.PAGE)
    request_id: RequestId = None


class Result(Answer):
    id: str
    ok: bool
    state: State | None
    message: str


@router.get("/jobs")
async def list_jobs(
    agent: CallersAgent,
    state: Annotated[list[str] | None, Query(description="Any of these states; repeat it, or use commas.")] = None,
    name: Annotated[str, Query(max_length=200, description="A part of the name, or a glob, in any case.")] = "",
    site: Annotated[str, Query(max_length=200, description="A site where it runs or last ran.")] = "",
    before: Annotated[int | None, Query(ge=1, le=1 << 62, description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = 50,
) -> Jobs:
    """Newest first. A group is one job."""
    states, deadline = _states(state or []), time.monotonic() + _SEARCH_FOR
    jobs: list[m.JobStatus] = []
    while True:
        found = await agent.ask(SearchJobs(states, name, site, before, limit - len(jobs)))
        jobs, before = jobs + found.jobs, found.next
        if before is None or len(jobs) == limit or time.monotonic() > deadline:
            return Jobs.model_validate({"jobs": jobs, "next": before, "counts": found.counts})


def _states(given: list[str]) -> tuple[State, ...]:
    try:
        return tuple({State(word) for each in given for word in each.split(",") if word})
    except ValueError as error:
        raise HTTPException(422, f"{error}; use one of {', '.join(State)}") from None


@router.post("/jobs/actions")
async def act_on_jobs(agent: CallersAgent, body: Action) -> list[Result]:
    """One job's failure does not stop the rest: each has its own result."""
    ids = list(map(str, body.ids))
    key = hashlib.sha256(ascii((body.request_id or os.urandom(16), body.action, ids)).encode()).hexdigest()
    results = await agent.ask(m.Control(m.Action(body.action), ids, key))
    return list(map(Result.model_validate, results))


@router.delete("/jobs/{id}")
async def cancel_job(agent: CallersAgent, id: JobId) -> Result:
    """End it, and every process that it started. The action `purge` then removes it."""
    return _only("cancel", await agent.call(lambda client: client.cancel(id)))


@router.patch("/jobs/{id}")
async def modify_job(
    agent: CallersAgent,
    id: JobId,
    settings: Annotated[
        dict[str, bool | int | float | str | None],
        InBody(min_length=1, max_length=100, examples=[{"Priority": 5, "Requirements": "other.Memory >= 4096"}]),
    ],
) -> Result:
    """Change attributes. A string is read as JDL, and null takes an attribute away."""
    return _only("modify", await agent.call(lambda client: client.modify(id, settings)))


def _only(verb: str, results: list[m.ActionResult]) -> Result:
    (result,) = results
    if not result.ok:
        raise (Refused if result.state else UnknownJob)(f"cannot {verb} job {result.id}: {result.message}")
    return Result.model_validate(result)
