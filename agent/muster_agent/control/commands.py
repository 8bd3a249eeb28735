"""The user's commands, on a job of any kind. Each returns its objection, or an empty string."""

from collections.abc import Callable, Sequence

from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action, FreshFiles
from muster.signals import signal_name
from muster.states import Code, State
from muster.submission.settings import Settings
from muster_agent.control import refresh
from muster_agent.control.modify import Modifier
from muster_agent.job_commander import CANCELLED, JobCommander
from muster_agent.model import Job, Retries, Stage
from muster_agent.queue_handler import QueueHandler
from muster_agent.workflows.runner import WorkflowRunner

_ON_WAITING_MEMBERS = (Action.CANCEL, Action.HOLD, Action.MODIFY, Action.RESUBMIT)


class Commands:
    def __init__(
        self, queue: QueueHandler, commander: JobCommander, workflows: WorkflowRunner, modifier: Modifier
    ) -> None:
        self._queue = queue
        self._commander = commander
        self._groups, self._nodes, self._ahead = workflows.groups, workflows.nodes, workflows.ahead
        self._ranges = workflows.ranges
        self._modifier = modifier

    def apply(
        self,
        action: Action,
        name: str,
        now: float,
        *,
        force: bool = False,
        signal: int = 0,
        settings: Settings | None = None,
        fresh: Sequence[FreshFiles] = (),
        afresh: bool = False,
    ) -> str:
        acts: dict[Action, Callable[[Job, float], str]] = {
            Action.CANCEL: self.cancel,
            Action.HOLD: self.hold,
            Action.RELEASE: self.release,
            Action.RESUBMIT: lambda job, now: self._run_again(job, now, force, settings or {}, fresh, afresh),
            Action.SUSPEND: lambda job, _: self.suspend(job),
            Action.RESUME: lambda job, _: self.resume(job),
            Action.SIGNAL: lambda job, now: self.signal(job, signal, now),
            Action.MODIFY: lambda job, now: self._modifier.modify(job, settings or {}, now),
            Action.PURGE: lambda job, _: self.purge(job),
        }
        if not (job := self._groups.find(name)):
            return "there is no such job"
        if action in _ON_WAITING_MEMBERS and (job.tally or job.membership.parent):
            self._ranges.before_command(self._groups.require(job.top_id) if fresh else job, now)
            job = self._groups.require(name)
        return acts[action](job, now)

    def cancel(self, job: Job, now: float) -> str:
        self._ahead.adopt(job, now)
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
        self._ahead.adopt(job, now)
        if job.control.intent is Action.RESUBMIT:
            return f"it is {job.status.reason}; hold it then"
        if job.state.ended or job.is_program or job.control.intent or job.membership.stage is Stage.POST:
            return self._commander.hold(job, now)
        if job.is_group:
            group = self._groups.of(job)
            if group.tally.stop_result:
                return "it is being stopped"
            group.tally.held = True
            self._ahead.recall(job, now)
            for member in list(group.underway.values()):
                if not member.settled:
                    self.hold(member, now)
        if job.status.reason_code != Code.HELD_BY_USER:
            self._queue.hold_for_user(self._groups.recorded(job, now), now)
        return ""

    def release(self, job: Job, now: float, undoing: bool = False) -> str:
        """When `undoing` a group's hold, a member whose retries are used up stays held."""
        if job.is_group and not job.state.ended:
            return self._release_group(job, now, undoing)
        if undoing and job.status.reason_code == Code.RETRIES_EXHAUSTED:
            return job.status.reason
        if not job.id and job.state is State.HELD:
            return f"{job.status.reason}; release that"
        objection = self._commander.release(job, now)
        if not objection and job.membership.stage is Stage.EARLY:
            self._groups.above(job).enqueue(job.membership.place)
        return objection

    def _release_group(self, job: Job, now: float, undoing: bool) -> str:
        group = self._groups.of(job)
        objections = [self.release(member, now, undoing or group.tally.held) for member in list(group.live.values())]
        if not group.tally.held and all(objections):
            return f"it is {job.state}, and none of its members is held"
        group.tally.held = False
        self._commander.unfit.forget(job)
        self._queue.log(job, Kind.RELEASE, now, of=None if job.state is State.HELD else "members")
        self._queue.mark_dirty(job)
        if job.state is State.HELD:
            self._queue.requeue(job, now)
        return ""

    def purge(self, job: Job) -> str:
        if job.membership.parent:
            return f"a member goes only with its whole group; purge {job.top_id}"
        if not job.state.ended:
            return f"it is {job.state}, and has not ended; cancel it first"
        if waiting := self._queue.dependents.of(job):
            return f"job {min(waiting)} still waits for it, or for its outputs; let that start, or cancel it"
        self._groups.unload(job)
        self._queue.purge(job)
        return ""

    def _run_again(
        self, job: Job, now: float, force: bool, settings: Settings, fresh: Sequence[FreshFiles], afresh: bool
    ) -> str:
        """Nothing is placed before the next tick, so a job can be changed after it has been resubmitted."""
        name, top = job.known_as, self._groups.require(job.top_id)
        if fresh and not refresh.fits(top, fresh, self._queue):
            return "those files were read for another job"
        if objection := self.force(job, now) if force else self.resubmit(job, now):
            return objection
        job, top = self._groups.require(name), self._groups.require(job.top_id)
        if fresh:
            refresh.refresh(top, fresh, self._queue, self._groups, self._commander, now)
            self._ahead.recall(top, now)
        if afresh:
            self._drop_checkpoints(job)
        return self._modifier.modify_resubmitted(job, settings, now) if settings else ""

    def _drop_checkpoints(self, job: Job) -> None:
        if job.tally:
            job.tally.first_checkpoint = job.tally.round
        for each in (job, *self._groups.underway(job)):
            if each is job or each.control.intent is Action.RESUBMIT:
                each.dispatch.checkpoint = 0

    def force(self, job: Job, now: float) -> str:
        """As `resubmit`; but what is running is ended first."""
        if job.state.ended:
            return self.resubmit(job, now)
        objection = self.restart(job)
        return self._resubmit_members(job, now) and objection if job.is_group else objection

    def resubmit(self, job: Job, now: float) -> str:
        """Run again what did not succeed. It keeps its id and its history."""
        if job.state is State.HELD and job.status.reason_code == Code.SOFTWARE:
            if job.is_group:
                self._resubmit_members(job, now)
            return self.release(self._groups.require(job.top_id), now)
        if not job.state.ended:
            if job.is_group:
                return self._resubmit_members(job, now)
            return f"it is {job.state}, and has not ended" + ("; --force ends the attempt" if job.state.started else "")
        if job.state is State.DONE and not (job.tally and job.tally.ended.get(State.DONE) != job.tally.size):
            return "it is done; only what did not succeed is run again"
        if job.membership.parent:
            return self._resubmit_member(job, now)
        self._reactivate(job, now)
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
        self._commander.unfit.forget(job)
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
            self._reactivate(above, now)
            group = self._groups.of(above)
        member = self._groups.run_again(group, job, now)
        self._commander.unfit.forget(member)
        self._queue.log(member, Kind.RESUBMISSION, now, reason="by its user")
        self._groups.renew(group)
        return ""

    def _reactivate(self, job: Job, now: float) -> None:
        job.state, job.waiting_since = State.WAITING, now
        job.set_reason("", "")
        job.status.exit_code = job.status.started_at = job.status.ended_at = None
        job.retries, job.dispatch.time_used = Retries(), 0
        job.dispatch.silent = job.dispatch.apart = ()
        job.dispatch.unfit, job.control.too_late = {}, False
        if job.tally:
            job.tally.held = False
        self._groups.unload(job)
        self._queue.activate(job, now)
        if job.after:
            self._queue.chain(job)
        self._queue.log(job, Kind.RESUBMISSION, now, reason="by its user")

    # Commands on programs that have started. On a group, they act on each such member.

    def _each(self, job: Job, act: Callable[[Job], str], lack: str) -> str:
        if job.state.ended:
            return f"it has already ended, as {job.state}"
        objections = [act(each) for each in self._groups.underway(job)]
        if not all(objections):
            return ""
        if job.is_program:
            return objections[0]
        return f"none of its members is {lack}" if job.is_group else f"it is {job.state}, and has no program running"

    def _at_bes_site(self, job: Job) -> str:
        name = self._queue.selection.endpoint_of(job)
        return name and f"it is at the BES site {name}, where a job can only be cancelled"

    def suspend(self, job: Job) -> str:
        def act(each: Job) -> str:
            return _not_running(each) or self._at_bes_site(each) or self._pause(each, True)

        return self._each(job, act, "running")

    def resume(self, job: Job) -> str:
        def act(each: Job) -> str:
            if each.control.paused or each.status.reason_code == Code.SUSPENDED_BY_USER:
                return _not_running(each) or self._pause(each, False)
            if each.state is State.SUSPENDED:
                return _not_running(each) or f"{each.status.reason}; it goes on by itself when that has ended"
            return f"it is {each.state}, not suspended"

        return self._each(job, act, "suspended by you")

    def _pause(self, job: Job, paused: bool) -> str:
        job.control.paused = paused
        self._queue.save(job)
        self._queue.order(m.Pause(self._queue.uri(job), job.dispatch.number, paused))
        return ""

    def signal(self, job: Job, number: int, now: float) -> str:
        def act(each: Job) -> str:
            if not (objection := _not_running(each) or self._at_bes_site(each)):
                self._queue.log(each, Kind.SIGNAL, now, signal=signal_name(number))
                self._queue.order(m.Signal(self._queue.uri(each), each.dispatch.number, number))
            return objection

        return self._each(job, act, "running")

    def restart(self, job: Job) -> str:
        """End the attempt. The Job Monitor requeues the job when the JSS has confirmed that."""

        def act(each: Job) -> str:
            if each.control.intent is Action.CANCEL:
                return f"it is {each.status.reason}"
            # A job that a silent pilot was given is not known to have started.
            if not (each.state.started or (each.state is State.SCHEDULED and job is each)):
                return f"it is {each.state}, and has no attempt to end"
            if each.control.intent is not Action.RESUBMIT:
                each.control.intent, each.control.too_late = Action.RESUBMIT, False
                each.set_reason("being ended, to be run again", Code.RESUBMITTED)
                self._queue.save(each)
                self._queue.order(m.Cancel(self._queue.uri(each)))
            return ""

        return self._each(job, act, "running")


def _not_running(job: Job) -> str:
    """Why the job has no program to act on, if so."""
    if not job.state.started:
        return f"it is {job.state}, and has not started"
    return f"it is {job.status.reason}" if job.control.intent else ""
