"""The agent's part in an executor's work: finding a named one's jobs, and telling of ends with their values."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from jdl.groups import Sweep
from jss.client import JSS
from muster.errors import Refused
from muster.files.manifest import VALUE
from muster.messages import calls as m
from muster.messages.agent import PAGE as PAGE_OF_JOBS
from muster.messages.agent import GroupSpec, Single, SubmitJobs
from muster.messages.outputs import PAGE, ListManyOutputs
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer, Wakeup
from muster.states import State
from muster_agent.model import Changes, Job
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store

_FORGET_AFTER = 600.0


@dataclass(slots=True)
class _Follower:
    heard_at: float
    awaited: dict[str, set[str]] = field(default_factory=dict)
    """Ids, by that of their outermost group."""
    ended: list[tuple[m.End, tuple[str, int] | None]] = field(default_factory=list)
    """Each with the attempt whose value is yet to be looked up, if any."""
    had: int = 0
    """How many ends came before those."""
    news: Wakeup = field(default_factory=Wakeup)

    def add(self, end: tuple[m.End, tuple[str, int] | None]) -> None:
        self.ended.append(end)
        self.news.notify()


class Calls:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer, service: JSS) -> None:
        self._scheduler, self._queue, self._find = scheduler, scheduler.queue, scheduler.find
        self._store = store
        self._committer = committer
        self._jss = service
        self._followers: dict[str, _Follower] = {}

    def handlers(self) -> Handlers:
        return {m.FindCalls: self._find_calls, m.FollowJobs: self._follow, m.CollectEnds: self._collect}

    # Named executors.

    async def _find_calls(self, request: m.FindCalls) -> list[str | None]:
        await self._committer.settled()
        return list(map(self._job_of, request.keys))

    def _job_of(self, key: str) -> str | None:
        name = self._queue.changes.calls.get(key) or self._store.call(key)
        job = self._find(name) if name else None
        return name if job and (job.state is State.DONE or not _is_over(job)) else None

    def check(self, request: SubmitJobs) -> None:
        if request.follower and not all(isinstance(each, Single) or _is_of_calls(each) for each in request.jobs):
            raise Refused(f"an executor submits jobs, and sweeps of up to {PAGE_OF_JOBS:,} calls")
        if name := next(filter(None, (self._job_of(key) for keys in request.call_keys for key in keys)), None):
            raise Refused(f"another executor of this name has just made the same call, as job {name}")

    def submitted(self, request: SubmitJobs, first: int, is_new: bool) -> None:
        """In the commit that queues an executor's jobs."""
        ids = [
            [str(number)] if isinstance(body, Single) else [f"{number}.{place}" for place in range(body.size)]
            for number, body in enumerate(request.jobs, first)
        ]
        for keys, names in zip(request.call_keys if is_new else (), ids, strict=False):
            self._queue.changes.calls.update(zip(keys, names, strict=False))
        self._add(request.follower, chain.from_iterable(ids), is_new)

    # Following.

    async def _follow(self, request: m.FollowJobs) -> None:
        await self._committer.settled()
        if request.is_first:
            self._followers.setdefault(request.follower, _Follower(time.monotonic()))
        self._add(request.follower, request.ids, are_new=False)

    def _add(self, name: str, ids: Iterable[str], are_new: bool) -> None:
        if follower := self._followers.get(name):
            for each in ids:
                if not are_new and _is_over(job := self._find(each)):
                    follower.add(self._end(each, job, {}))
                else:
                    follower.awaited.setdefault(each.partition(".")[0], set()).add(each)

    def committed(self, changes: Changes) -> None:
        now = time.monotonic() if self._followers else 0
        for name in [name for name, each in self._followers.items() if now - each.heard_at > _FORGET_AFTER]:
            del self._followers[name]
        self._note_ends(changes.jobs.values(), changes.call_values)

    async def hand_on_values(self) -> None:
        """Call this between taking notices and committing them, which a lone call's executor need not wait for.

        The JSS has those on its disk, and sends them again until we have: the call is done whatever becomes of us.
        """
        changes = self._queue.changes
        if len(changes.call_values) == 1 and self._followers:
            [(uri, _)] = changes.call_values
            if (job := self._queue.by_uri(uri)) and job.state is State.DONE:
                self._note_ends([job], changes.call_values)
                await asyncio.sleep(0)  # The long poll answers.

    def _note_ends(self, jobs: Iterable[Job], values: Mapping[tuple[str, int], bytes]) -> None:
        """A group that ends takes with it the members that have no record."""
        for job in jobs if self._followers else ():
            if not job.state.ended:
                continue
            name, top = job.known_as, job.top_id
            for follower in self._followers.values():
                awaited = follower.awaited.get(top, ())
                found = {each: self._find(each) for each in awaited} if job.tally else {name: job}
                for each, member in found.items():
                    if each in awaited and _is_over(member):
                        follower.awaited[top].remove(each)
                        follower.add(self._end(each, member, values))
                if not awaited:
                    follower.awaited.pop(top, None)

    async def _collect(self, request: m.CollectEnds) -> list[m.End] | None:
        if not (follower := self._followers.get(request.follower)):
            return None
        follower.heard_at = time.monotonic()
        if request.had > follower.had:
            del follower.ended[: request.had - follower.had]
            follower.had = request.had
        await follower.news.until(lambda: follower.ended, request.patience)
        ended = follower.ended[:PAGE]
        attempts = [attempt for _, attempt in ended if attempt]
        found = iter(await self._jss.request(ListManyOutputs(attempts, roles=("", VALUE))) if attempts else ())
        ends = []
        for end, attempt in ended:
            if (files := next(found, None) if attempt else []) is None:  # The JSS's answer was full.
                break
            value = next((each for each in files if each.role == VALUE and not end.value), None)
            has_outputs = end.has_outputs and any(not each.role for each in files)
            ends.append(replace(end, file=value, has_outputs=has_outputs) if attempt else end)
        return ends

    def _end(
        self, name: str, job: Job | None, values: Mapping[tuple[str, int], bytes]
    ) -> tuple[m.End, tuple[str, int] | None]:
        if job is None:
            return m.End(name, None), None
        status, attempt = job.status, (self._queue.uri(job), job.dispatch.last_started)
        end = m.End(name, job.state, status.reason, status.reason_code, status.last_line, values.get(attempt, b""))
        has_run = bool(job.dispatch.last_started)
        end.has_outputs = has_run and not job.status.folder
        return end, attempt if has_run and (end.has_outputs or not end.value) else None


def _is_of_calls(spec: GroupSpec) -> bool:
    return isinstance(spec, Sweep) and not spec.is_array and spec.size <= PAGE_OF_JOBS


def _is_over(job: Job | None) -> bool:
    return job is None or job.state.ended
