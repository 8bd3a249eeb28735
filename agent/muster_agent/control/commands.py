"""The user's commands, on a job of any kind. Each returns its objection, or an empty string."""

from collections.abc import Callable

from muster.events import Kind
from muster.messages.agent import Action
from muster.states import Code, State
from muster_agent.control.modifiable import Settings
from muster_agent.control.modify import Amendments
from muster_agent.control.running import Steering
from muster_agent.job_commander import CANCELLED, JobCommander
from muster_agent.model import Job, Retries, Stage
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import ResourceSelection
from muster_agent.workflows.runner import Workflows


class Controls:
    def __init__(
        self,
        queue: QueueHandler,
        selection: ResourceSelection,
        commander: JobCommander,
        workflows: Workflows,
        amendments: Amendments,
    ) -> None:
        self._queue = queue
        self._commander = commander
        self._groups, self._nodes = workflows.groups, workflows.nodes
        self._amendments = amendments
        self._steering = Steering(queue, workflows.groups, selection)

    def apply(
        self,
        action: Action,
        name: str,
        now: float,
        *,
        force: bool = False,
        signal: int = 0,
        settings: Settings | None = None,
    ) -> str:
        acts: dict[Action, Callable[[Job, float], str]] = {
            Action.CANCEL: self.cancel,
            Action.HOLD: self.hold,
            Action.RELEASE: self.release,
            Action.RESUBMIT: self.force if force else self.resubmit,
            Action.SUSPEND: lambda job, _: self._steering.suspend(job),
            Action.RESUME: lambda job, _: self._steering.resume(job),
            Action.SIGNAL: lambda job, now: self._steering.signal(job, signal, now),
            Action.MODIFY: lambda job, now: self._amendments.modify(job, settings or {}, now),
            Action.PURGE: lambda job, _: self.purge(job),
        }
        job = self._groups.find(name)
        return acts[action](job, now) if job else "there is no such job"

    def cancel(self, job: Job, now: float) -> str:
        if job.state.ended or job.is_program:
            return self._commander.cancel(job, now)
        job = self._groups.recorded(job, now)
        self._queue.log(job, Kind.CANCEL, now)
        if job.is_group:
            job.control.intent = Action.CANCEL
            job.set_reason("being cancelled", Code.CANCELLING)
            if job.state is State.HELD:  # Or it would count as settled.
                job.state = State.WAITING
            self._groups.of(job).stop(CANCELLED, CANCELLED)
        else:
            self._nodes.interrupt(job, CANCELLED, now)
        return ""

    def hold(self, job: Job, now: float) -> str:
        if job.control.intent is Action.RESUBMIT:
            return f"it is {job.status.reason}; hold it then"
        if job.state.ended or job.is_program or job.control.intent or job.membership.stage is Stage.POST:
            return self._commander.hold(job, now)
        if job.is_group:
            group = self._groups.of(job)
            if group.tally.stop_result:
                return "it is being stopped"
            group.tally.held = True
            for member in list(group.underway.values()):
                if not member.settled:
                    self.hold(member, now)
        if job.status.reason_code != Code.HELD_BY_USER:
            self._queue.hold_for_user(self._groups.recorded(job, now), now)
        return ""

    def release(self, job: Job, now: float, undoing: bool = False) -> str:
        """`undoing` a group's hold is no request to run again a member that has had all its retries."""
        if job.is_group and not job.state.ended:
            return self._release_group(job, now, undoing)
        if undoing and job.status.reason_code == Code.RETRIES_EXHAUSTED:
            return job.status.reason
        if not job.id and job.state is State.HELD:
            return f"{job.status.reason}; release that"
        objection = self._commander.release(job, now)
        if not objection and job.membership.stage is Stage.EARLY:
            self._groups.above(job).offer(job.membership.place)
        return objection

    def _release_group(self, job: Job, now: float, undoing: bool) -> str:
        group = self._groups.of(job)
        objections = [self.release(member, now, undoing or group.tally.held) for member in list(group.live.values())]
        if not group.tally.held and all(objections):
            return f"it is {job.state}, and none of its members is held"
        group.tally.held = False
        self._queue.log(job, Kind.RELEASE, now, of=None if job.state is State.HELD else "members")
        self._queue.stirred[job.id] = None
        if job.state is State.HELD:
            self._queue.requeue(job, now)
        return ""

    def purge(self, job: Job) -> str:
        if job.membership.parent:
            return f"a member goes only with its whole group; purge {job.top_id}"
        if not job.state.ended:
            return f"it is {job.state}, and has not ended; cancel it first"
        self._groups.retire(job)
        self._queue.purge(job)
        return ""

    def force(self, job: Job, now: float) -> str:
        """As `resubmit`; but what is running is ended first."""
        if job.state.ended:
            return self.resubmit(job, now)
        objection = self._steering.restart(job)
        return self._resubmit_members(job, now) and objection if job.is_group else objection

    def resubmit(self, job: Job, now: float) -> str:
        """Run again what did not succeed. It keeps its id and its history."""
        if not job.state.ended:
            if job.is_group:
                return self._resubmit_members(job, now)
            return f"it is {job.state}, and has not ended" + "; --force ends the attempt" * job.state.started
        if job.state is State.DONE and not (job.tally and job.tally.ended.get(State.DONE) != job.tally.size):
            return "it is done; only what did not succeed is run again"
        if job.membership.parent:
            return self._resubmit_member(job, now)
        self._revive(job, now)
        if job.tally:
            self._groups.next_round(job)
        else:
            self._queue.enter(job, self._queue.work(job))
        return ""

    def _resubmit_members(self, job: Job, now: float) -> str:
        group = self._groups.of(job)
        if group.tally.stop_result or group.final in group.underway:
            return "it is about to end; resubmit it then"
        inner = [self._resubmit_members(member, now) for member in group.underway.values() if member.is_group]
        if not any(count for state, count in group.tally.ended.items() if state is not State.DONE):
            return "none of its members has failed" if all(inner) else ""
        self._queue.log(job, Kind.RESUBMISSION, now, reason="by its user", of="members")
        self._groups.next_round(job)
        return ""

    def _resubmit_member(self, job: Job, now: float) -> str:
        group = self._groups.above(job)
        above = group.job
        wound_up = above.membership.parent and (above.state.ended or not above.is_group)
        if wound_up or group.tally.stop_result or group.final in group.underway:
            return f"its group has been stopped or wound up, so it cannot run by itself; resubmit {job.top_id}"
        if (blocker := group.blocker(job.membership.place)) is not None:
            return f"it depends on {group.node(blocker).key}, which did not succeed; resubmit that"
        if above.state.ended:
            self._revive(above, now)
            group = self._groups.of(above)
        group.tally.ended[job.state] -= 1
        if group.tally.first_failure.startswith(f"{job.membership.label} "):
            group.tally.first_failure = ""
        self._queue.log(
            self._groups.enlist(group, job.membership.place, now), Kind.RESUBMISSION, now, reason="by its user"
        )
        self._groups.renew(group)
        return ""

    def _revive(self, job: Job, now: float) -> None:
        job.state, job.status.reason, job.status.reason_code, job.waiting_since = State.WAITING, "", "", now
        job.status.exit_code = job.status.started_at = job.status.ended_at = None
        job.retries = Retries()
        job.dispatch.silent = job.dispatch.apart = ()
        job.control.too_late = False
        if job.tally:
            job.tally.held = False
        self._groups.retire(job)
        self._queue.activate(job, now)
        self._queue.log(job, Kind.RESUBMISSION, now, reason="by its user")
