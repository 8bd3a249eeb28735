"""A home's whole history as rows, fetched a page at a time. Times are ISO 8601 in UTC, and no URL has its secret."""

from collections.abc import Iterator
from typing import Any

import msgspec

from jdl.urls import redacted, scrubbed
from muster.client.connection import Requester
from muster.clock import iso
from muster.messages import accounting
from muster.messages.agent import PAGE, JobStatus, ListJobs, ListMembers

Row = dict[str, Any]

_ENDS = dict.fromkeys(("started_at", "ended_at"), str)
_FIGURES = dict.fromkeys(("wall_time", "cpu_time", "peak_memory"), float)
COLUMNS: dict[str, dict[str, type]] = {
    "jobs": {
        **dict.fromkeys(("id", "parent", "name", "type", "state"), str),
        **dict.fromkeys(("exit_code", "attempts"), int),
        **dict.fromkeys(("reason_code", "reason", "sites", "hosts"), str),
        "cpus": int,
        "submitted_at": str,
        **_ENDS,
        **_FIGURES,
        **dict.fromkeys(("folder", "uri", "parameters"), str),
    },
    "attempts": {
        "job_id": str,
        "attempt": int,
        **dict.fromkeys(("outcome", "reason_code"), str),
        "exit_code": int,
        **dict.fromkeys(("sites", "hosts", "pilots"), str),
        **dict.fromkeys(("cpus", "gpus"), int),
        **_ENDS,
        **_FIGURES,
        "uri": str,
    },
    "events": {"id": int, **dict.fromkeys(("job_id", "time", "source", "event", "details", "uri"), str)},
    "pilots": {
        **dict.fromkeys(("id", "site", "kind", "state", "native_id", "host"), str),
        **dict.fromkeys(("cpus", "gpus", "memory"), int),
        "requested_at": str,
        **_ENDS,
    },
}


def jobs(agent: Requester) -> Iterator[tuple[JobStatus, str | None]]:
    """Each job with its group's id. A group is followed by its members."""
    page = agent.ask(ListJobs())
    while True:
        for job in page:
            yield from _with_members(agent, job, None)
        if len(page) < PAGE:
            return
        page = agent.ask(ListJobs(int(page[-1].id)), continued=True)


def _with_members(agent: Requester, job: JobStatus, parent: str | None) -> Iterator[tuple[JobStatus, str | None]]:
    yield job, parent
    start = 0 if job.counts else None
    while start is not None:
        page = agent.ask(ListMembers(job.id, start=start, most=accounting.PAGE), continued=True)
        for member in page.statuses:
            yield from _with_members(agent, member, job.id)
        start = page.next


def job_row(job: JobStatus, parent: str | None) -> Row:
    """Its figures are those of its last attempt that has ended. `parameters` is a dictionary, or None."""
    last = job.usage[-1] if job.usage else None
    return {
        "id": _safe(job.id),
        "parent": parent and _safe(parent),
        "name": job.name,
        "type": job.type,
        "state": job.state.value,
        "exit_code": job.exit_code,
        "attempts": job.attempts,
        "reason_code": job.reason_code or None,
        "reason": job.reason or None,
        "sites": ",".join(job.sites) or None,
        "hosts": ",".join(dict.fromkeys(place.host for place in job.places)) or None,
        "cpus": sum(place.cpus for place in job.places) or None,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        **{name: getattr(last, name, None) for name in _FIGURES},
        "folder": job.folder,
        "uri": job.uri,
        "parameters": job.parameters and {_safe(name): _safe(value) for name, value in job.parameters.items()},
    }


def _safe(text: str) -> str:
    return scrubbed(redacted(text)) if "://" in text else text


def attempts(agent: Requester) -> Iterator[Row]:
    return map(_flat, _paged(agent, accounting.ListAttempts))


def pilots(agent: Requester) -> Iterator[Row]:
    return map(_flat, _paged(agent, accounting.ListPilotHistory))


def events(agent: Requester) -> Iterator[Row]:
    for each in _paged(agent, accounting.ListEvents):
        head = {"id": each.sequence, "time": iso(each.time), "source": each.source, "event": each.event}
        yield head | {"details": each.details, "uri": each.job or None}


def _paged(
    agent: Requester, request: type[accounting.ListAttempts | accounting.ListPilotHistory | accounting.ListEvents]
) -> Iterator[Any]:
    after: int | None = 0
    while after is not None:
        page: Any = agent.ask(request(after), continued=True)  # type: ignore[misc]
        yield from page.rows
        after = page.next


def _flat(record: msgspec.Struct) -> Row:
    row = msgspec.structs.asdict(record)
    for name, value in row.items():
        if isinstance(value, list):
            row[name] = ",".join(value)
        elif name.endswith("_at") and value is not None:
            row[name] = iso(value)
    return row
