"""Answering clients that watch. The L&B log is the record, so a job that nobody watches costs nothing."""

from functools import cache

from jss.client import JSS
from muster.clock import iso
from muster.events import Event, Kind
from muster.messages.watch import Change, HoldQuestion, ReadFeed, Watched, WatchJobs
from muster.runtime.group_commit import Committer
from muster.states import Code, State
from muster_agent.links.jss import JSSLink
from muster_agent.scheduler import Scheduler

_STATES: dict[str, State] = {
    Kind.REGISTERED: State.WAITING,
    Kind.RELEASE: State.WAITING,
    Kind.RESUBMISSION: State.WAITING,
    Kind.HOLD: State.HELD,
    Kind.RUNNING: State.RUNNING,
    Kind.RESUME: State.RUNNING,
    Kind.SUSPEND: State.SUSPENDED,
}
KINDS = [*map(str, _STATES), Kind.DONE.value]


def change_of(event: Event, job_id: str) -> Change | None:
    details = event.details
    if details.get("result") == "WONTRESUB":  # A hold or the end follows.
        return None
    if details.get("of") == "members":  # The group's own state is as it was.
        return None
    state = _STATES.get(event.event) or State(str(details["state"]))
    reason, code = (str(details.get(name) or "") for name in ("reason", "code"))
    if details.get("result") in ("WILLRESUB", "SHALLOW"):
        reason, code = f"to be run again: {reason}", code or Code.RESUBMITTED
    exit_code, retry_at = details.get("exit_code"), details.get("retry_at")
    return Change(
        job_id,
        state,
        reason,
        code,
        iso(event.time),
        exit_code if isinstance(exit_code, int) else None,
        str(retry_at) if retry_at else None,
        HoldQuestion.of(job_id, state, code, retry_at),
        event.sequence,
    )


class WatchHandlers:
    def __init__(self, scheduler: Scheduler, committer: Committer, jss: JSS, orders: JSSLink) -> None:
        self._queue = scheduler.queue
        self._find, self._job = scheduler.find, scheduler.require
        self._committer = committer
        self._jss = jss
        self._orders = orders

    async def watch(self, request: WatchJobs) -> Watched:
        await self._committer.settled()
        jobs = list(map(self._job, request.ids or ()))
        named = request.ids is not None
        settled = named and all(job.settled for job in jobs)
        if settled or request.after is None:
            await self._orders.flush()
        uris = {self._queue.uri(job) for job in jobs}
        roots = list({self._lineage(uri)[0] for uri in uris}) if named else None
        patience = 0 if settled else request.patience
        page = await self._jss.request(ReadFeed(KINDS, roots, request.after, patience), patience)

        find = cache(self._find)
        wanted = (event for event in page.events if not named or not uris.isdisjoint(self._lineage(event.job)))
        changes = (change_of(event, job.known_as) for event in wanted if (job := find(event.job)))
        return Watched(list(filter(None, changes)), page.cursor, page.more, settled and not page.more)

    def _lineage(self, uri: str) -> list[str]:
        """The uris of the groups above a job, from the top, and its own."""
        tail = self._queue.local(uri)
        prefix, places = uri.removesuffix(tail), tail.split(".")
        return [prefix + ".".join(places[: depth + 1]) for depth in range(len(places))]
