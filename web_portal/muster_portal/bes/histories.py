"""Asks an agent what its jobs have been through. Everything here blocks."""

from collections.abc import Iterator

from muster import Client
from muster.errors import UnknownJob
from muster.events import Kind
from muster.messages.agent import PAGE, JobStatus
from muster.messages.watch import WatchJobs
from muster.states import State
from muster_portal.bes.states import Observation

Histories = dict[str, list[Observation]]


def histories(client: Client, uris: list[str]) -> Histories:
    """The history of each uri, which ends with its present state. A job that has been purged has none."""
    found: Histories = {}
    for start in range(0, len(uris), PAGE):
        page = uris[start : start + PAGE]
        try:
            found |= _of_page(client, page)
        except UnknownJob:  # Purged between two questions.
            found |= _of_page(client, page)
    return found


def _of_page(client: Client, uris: list[str]) -> Histories:
    # The statuses come first: the log then reaches at least as far, and shows an end that they no longer do.
    jobs = {job.id: job for job in client.find(uris) if job}
    past: Histories = {job.id: list(_of_group(client, job)) if job.counts is not None else [] for job in jobs.values()}
    singles = [job.id for job in jobs.values() if job.counts is None]
    cursor, more = None, bool(singles)
    while more:
        page = client.ask(WatchJobs(singles, cursor, 0))
        for change in page.changes:
            past[change.id].append(Observation(change.state, change.reason, change.exit_code))
        cursor, more = page.cursor, page.more
    return {job.uri: [*past[job.id], Observation(job.state, job.reason, job.exit_code)] for job in jobs.values()}


def _of_group(client: Client, group: JobStatus) -> Iterator[Observation]:
    """A group's history is read from its events, as watching it would bring the changes of all its members."""
    if group.started_at:
        yield Observation(State.RUNNING)
    for event in client.events(group.id):
        if event.event == Kind.DONE and event.source == "agent" and event.job == group.uri:
            yield Observation(State(str(event.details["state"])), str(event.details.get("reason") or ""))
