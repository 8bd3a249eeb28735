"""Jobs that wait for earlier submissions, as with `--after`: when they may start, and when they never will."""

from collections.abc import Iterator

from jdl.groups import Dependency, stated_jobs
from muster.errors import InvalidJob
from muster.events import Kind
from muster.files.manifest import MOST_FILES
from muster.messages.agent import GroupSpec
from muster.messages.jss import Work
from muster.states import Code, State
from muster_agent.job_commander import JobCommander
from muster_agent.model import Inherit, Job, Producer, Result
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.registry import GroupRegistry

_MOST_NAMED = 3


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
        while self._queue.dirty_chains:
            number, _ = self._queue.dirty_chains.popitem()
            if (job := self._queue.active.get(number)) and job.is_chained and number not in self._gathering:
                self._review(job, now)

    def reason(self, job: Job) -> str:
        names = [each.job for each in job.after if not _is_met(each, self._groups.find(each.job))]
        listed = ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")
        return f"waiting for job {listed}" if names else "its inputs are being gathered"

    def _review(self, job: Job, now: float) -> None:
        parents = [(each, self._groups.find(each.job)) for each in job.after]
        if job.status.sites:  # It has run before, so it has what a parent that was purged since gave it.
            parents = [(each, parent) for each, parent in parents if parent]
        for each, parent in parents:
            if not _is_met(each, parent) and (parent is None or parent.state.ended):
                how = "has been purged" if parent is None else f"ended as {parent.state}"
                self._abort(job, f"it depends on job {each.job}, which {how}", Code.DEPENDENCY_FAILED, now)
                return
        if all(_is_met(each, parent) for each, parent in parents):
            self._gather(job, [parent for _, parent in parents if parent and parent.state.ended], now)

    def _gather(self, job: Job, parents: list[Job], now: float) -> None:
        body = self._queue.body(job)
        producers = tuple(each for parent in parents for each in self._producers(parent, alone=len(parents) == 1))
        if producers or any(work.awaited for work in stated_jobs(body)):
            self._gathering[job.id] = body
            spans = tuple(span for parent in parents if (span := self._unseen_writes(parent)))
            self._queue.changes.node_tasks.append(Inherit(job.id, job.membership.step, body, producers, spans))
        else:
            self._queue.unchain(job, now)

    def _producers(self, parent: Job, alone: bool) -> Iterator[Producer]:
        """The outputs of a group that has more members than a job may have inputs are not looked through."""
        for job in self._groups.programs(parent) if not parent.tally or parent.tally.size <= MOST_FILES else ():
            key = job.known_as.removeprefix(f"{parent.known_as}.") if alone else job.known_as
            if producer := self._queue.producer(job, key):
                yield producer

    def _unseen_writes(self, parent: Job) -> tuple[float, float] | None:
        """When it ran, if it may have written files in its user's folder that are not among its outputs."""
        status = parent.status
        if not (
            status.started_at and status.ended_at and (parent.tally or parent.has_work or not parent.membership.parent)
        ):
            return None
        if any(work.may_write_unseen for work in stated_jobs(self._queue.body(parent))):
            return status.started_at, status.ended_at
        return None

    def gathered(self, task: Inherit, body: Work | GroupSpec | str, now: float) -> None:
        """`body` has the inputs, or says why they cannot be had."""
        asked = self._gathering.pop(task.job)
        if not ((job := self._queue.active.get(task.job)) and job.is_chained):
            return
        if job.membership.step != task.step or self._queue.body(job) != asked:  # Its user has changed it meanwhile.
            self._queue.dirty_chains[job.id] = None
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


def _is_met(dependency: Dependency, parent: Job | None) -> bool:
    if parent is None:
        return False
    if dependency.until == "started":
        return parent.state.ended or parent.status.started_at is not None
    return parent.state.ended and dependency.until in ("ended", "done" if parent.state is State.DONE else "failed")
