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
from muster.messages.queries import LONGEST_PAGE, Found, SearchJobs
from muster.states import State
from muster_portal.api.routing import Body, CallersAgent, JobId, RequestId, Router

router = Router("jobs")

_SEARCH_TIME = 2.0
"""After this many seconds a search answers with what it has, and says where to go on."""


class Action(Body):
    action: Literal["cancel", "hold", "release", "suspend", "resume", "resubmit", "purge"]
    ids: list[str | int] = Field(max_length=m.PAGE)
    request_id: RequestId = None


@router.get("/jobs")
async def list_jobs(
    agent: CallersAgent,
    state: Annotated[list[str] | None, Query(description="Any of these states; repeat it, or use commas.")] = None,
    name: Annotated[str, Query(max_length=200, description="A part of the name, or a glob, in any case.")] = "",
    site: Annotated[str, Query(max_length=200, description="A site where it runs or last ran.")] = "",
    before: Annotated[int | None, Query(ge=1, le=1 << 62, description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = 50,
) -> Found:
    """Newest first. A group is one job."""
    states, deadline = _states(state or []), time.monotonic() + _SEARCH_TIME
    jobs: list[m.JobStatus] = []
    while True:
        found = await agent.ask(SearchJobs(states, name, site, before, limit - len(jobs)))
        jobs, before = jobs + found.jobs, found.next
        if before is None or len(jobs) == limit or time.monotonic() > deadline:
            return Found(jobs, before, found.counts)


def _states(given: list[str]) -> tuple[State, ...]:
    try:
        return tuple({State(word) for each in given for word in each.split(",") if word})
    except ValueError as error:
        raise HTTPException(422, f"{error}; use one of {', '.join(State)}") from None


@router.post("/jobs/actions")
async def act_on_jobs(agent: CallersAgent, body: Action) -> list[m.ActionResult]:
    """One job's failure does not stop the rest: each has its own result."""
    ids = list(map(str, body.ids))
    key = hashlib.sha256(ascii((body.request_id or os.urandom(16), body.action, ids)).encode()).hexdigest()
    return await agent.ask(m.Control(m.Action(body.action), ids, key))


@router.delete("/jobs/{id}")
async def cancel_job(agent: CallersAgent, id: JobId) -> m.ActionResult:
    """End the job, and every process that it started. The action `purge` then removes it."""
    return _single_result("cancel", await agent.call(lambda client: client.cancel(id)))


@router.patch("/jobs/{id}")
async def modify_job(
    agent: CallersAgent,
    id: JobId,
    settings: Annotated[
        dict[str, bool | int | float | str | None],
        InBody(min_length=1, max_length=100, examples=[{"Priority": 5, "Requirements": "other.Memory >= 4096"}]),
    ],
) -> m.ActionResult:
    """Change attributes. A string is read as JDL, and null takes an attribute away."""
    return _single_result("modify", await agent.call(lambda client: client.modify(id, settings)))


def _single_result(verb: str, results: list[m.ActionResult]) -> m.ActionResult:
    (result,) = results
    if not result.ok:
        raise (Refused if result.state else UnknownJob)(f"cannot {verb} job {result.id}: {result.message}")
    return result
