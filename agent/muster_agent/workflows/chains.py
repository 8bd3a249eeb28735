"""Jobs that wait for earlier submissions, as with `--after`: when they may start, and when they never will."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from jdl.groups import Dependency, stated_jobs
from muster.errors import InvalidJob
from muster.events import Kind
from muster.files.manifest import MOST_FILES
from muster.messages.agent import GroupSpec
from muster.messages.work import Producer, Work
from muster.states import Code, State
from muster_agent.job_commander import JobCommander
from muster_agent.model import Inherit, Job, Result
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.registry import GroupRegistry

_MOST_NAMED = 3
_MOST_ANCESTORS = 1000
_FILE_TIME_LAG = 0.05


class Chains:
    def __init__(self, queue: QueueHandler, groups: GroupRegistry, commander: JobCommander) -> None:
        self._queue = queue
        self._groups = groups
        self._commander = commander
        self._gathering: dict[int, Work | GroupSpec] = {}
        """The bodies whose inputs are being gathered, by their jobs' ids."""

    def checked(self, after: tuple[Dependency, ...]) -> tuple[Dependency, ...]:
        """The dependencies, with each job under its id. Raises `InvalidJob` if one does not exist."""
        found = []
        for each in after:
            if each.until == "singleton":
                found.append(each)
            elif parent := self._groups.find(each.job):
                found.append(Dependency(parent.known_as, each.until))
            else:
                raise InvalidJob(f"there is no job {each.job} to wait for; `muster status` lists yours")
        return tuple(dict.fromkeys(found))

    def plan(self, now: float) -> None:
        while self._queue.dependents.dirty:
            number, changed = self._queue.dependents.dirty.popitem()
            job = self._queue.active.get(number)
            if job and job.is_chained and number not in self._gathering and not self._still_waits(job, changed):
                self._review(job, now)

    def reason(self, job: Job) -> str:
        names = [each.job for each in islice(self._unmet(job.after), _MOST_NAMED + 1)]
        listed = ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")
        return f"waiting for job {listed}" if names else "its inputs are being gathered"

    def _unmet(self, after: Iterable[Dependency]) -> Iterator[Dependency]:
        return (each for each in after if each.job and not _is_met(each, self._groups.find(each.job)))

    def _still_waits(self, job: Job, changed: set[str]) -> bool:
        """Spares a job with many parents a look at them all whenever one changes. The last tends to end last."""
        suspects = self._unmet(each for each in job.after if each.job.partition(".")[0] in changed)
        if not changed or any(_is_over(self._groups.find(each.job)) for each in suspects):
            return False
        return any(self._unmet(reversed(job.after)))

    def _review(self, job: Job, now: float) -> None:
        self._follow_namesake(job)
        parents = [(each, self._groups.find(each.job)) for each in job.after if each.job]
        if job.status.sites:  # It has run before, so it has what a parent that was purged since gave it.
            parents = [(each, parent) for each, parent in parents if parent]
        for each, parent in parents:
            if not _is_met(each, parent) and _is_over(parent):
                how = "has been purged" if parent is None else f"ended as {parent.state}"
                self._abort(job, f"it depends on job {each.job}, which {how}", Code.DEPENDENCY_FAILED, now)
                return
        if all(_is_met(each, parent) for each, parent in parents):
            self._gather(job, [parent for _, parent in parents if parent and parent.state.ended], now)

    def _follow_namesake(self, job: Job) -> None:
        """A singleton waits for the last job of its name before it, and then for any other that is still there."""
        if not any(each.until == "singleton" for each in job.after):
            return
        others = (each for each in self._queue.active.values() if each.name == job.name and not each.membership.parent)
        last = max((each.id for each in others if each.id < job.id), default=0)
        if last and (dependency := Dependency(str(last), "ended")) not in job.after:
            self._queue.dependents.remove(job)
            job.after += (dependency,)
            self._queue.dependents.add(job)
            self._queue.save(job)

    def _gather(self, job: Job, parents: list[Job], now: float) -> None:
        body = self._queue.body(job)
        names_inputs = any(work.awaited for work in stated_jobs(body))
        ancestors = islice(self._ancestors(parents), _MOST_ANCESTORS if names_inputs else 0)
        earlier = sorted(ancestors, key=lambda each: -int(each.top_id))
        listings: list[tuple[Producer, ...]] = []
        spans, room = [], MOST_FILES
        for each in (*parents, *earlier):
            producers = self._producers(each, room, alone=len(parents) == 1 or len(listings) >= len(parents))
            room -= len(producers or ())
            listings.append(producers or ())
            if (start := each.status.started_at) and (producers is None or self._may_write_unseen(each)):
                spans.append((start - _FILE_TIME_LAG, each.status.ended_at or now))
        own = tuple(producer for listing in listings[: len(parents)] for producer in listing)
        if own or names_inputs:
            self._gathering[job.id] = body
            uris = tuple(map(self._queue.uri, (*parents, *earlier)))
            gathered = body, own, tuple(listings[len(parents) :]), uris, tuple(spans), self._values(body)
            self._queue.changes.node_tasks.append(Inherit(job.id, job.membership.step, *gathered))
        else:
            self._queue.unchain(job, now)

    def _values(self, body: Work | GroupSpec) -> tuple[Producer | None, ...]:
        """The attempts whose values a call takes. None for one that has been purged since an earlier run of it."""
        jobs = map(self._groups.find, body.call.parents if isinstance(body, Work) and body.call else ())
        return tuple(self._queue.producer(job, job.known_as) if job else None for job in jobs)

    def _ancestors(self, parents: list[Job]) -> Iterator[Job]:
        """The nearest first."""
        seen, line = {each.known_as for each in parents}, deque(parents)
        while line:
            for each in self._groups.require(line.popleft().top_id).after:
                if each.job not in seen and (found := self._groups.find(each.job)) and found.state.ended:
                    seen.add(each.job)
                    line.append(found)
                    yield found

    def _producers(self, parent: Job, most: int, alone: bool) -> tuple[Producer, ...] | None:
        """None if it has more members, at any depth, than are looked through."""
        found, pending = [], [parent]
        while pending:
            job = pending.pop()
            if (most := most - (job.tally.size if job.tally else 0)) < 0:
                return None
            key = job.known_as.removeprefix(f"{parent.known_as}.") if alone else job.known_as
            if job.tally:
                pending += filter(None, map(self._groups.of(job).record, reversed(range(job.tally.size))))
            elif job.dispatch.last_started and (producer := self._queue.producer(job, key)):
                found.append(producer)
        return tuple(found)

    def _may_write_unseen(self, job: Job) -> bool:
        """Whether it may have written files in its user's folder that are not among its outputs."""
        has_body = job.tally or job.has_work or not job.membership.parent
        return bool(has_body) and any(work.may_write_unseen for work in stated_jobs(self._queue.body(job)))

    def gathered(self, task: Inherit, body: Work | GroupSpec | str, now: float) -> None:
        """`body` has the inputs, or says why they cannot be had."""
        asked = self._gathering.pop(task.job)
        if not ((job := self._queue.active.get(task.job)) and job.is_chained):
            return
        if job.membership.step != task.step or self._queue.body(job) != asked:  # Its user has changed it meanwhile.
            self._queue.dependents.add(job)
        elif isinstance(body, str):
            self._queue.log(job, Kind.REFUSED, now, reason=body)
            self._abort(job, body, Code.REFUSED, now)
        else:
            self._groups.replace_body(job, body)
            self._queue.unchain(job, now)

    def _abort(self, job: Job, reason: str, code: str, now: float) -> None:
        result = Result(State.ABORTED, reason, code)
        if not job.tally:
            self._commander.abort(job, result, now)
        elif not job.tally.stop_result:
            self._groups.of(job).stop(result, result)


def _is_over(parent: Job | None) -> bool:
    return parent is None or parent.state.ended


def _is_met(dependency: Dependency, parent: Job | None) -> bool:
    if parent is None:
        return False
    if dependency.until == "started":
        return parent.state.ended or parent.status.started_at is not None
    return parent.state.ended and dependency.until in ("ended", "done" if parent.state is State.DONE else "failed")
