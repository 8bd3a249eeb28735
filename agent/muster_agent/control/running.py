"""The user's commands on programs that have started. On a group, they act on such members."""

from collections.abc import Callable

from muster.events import Kind
from muster.messages import jss as m
from muster.messages.agent import Action
from muster.signals import signal_name
from muster.states import Code, State
from muster_agent.model import Job
from muster_agent.queue_handler import QueueHandler
from muster_agent.resource_selection import ResourceSelection
from muster_agent.workflows.registry import Groups


class Steering:
    """Each command returns its objection, or an empty string."""

    def __init__(self, queue: QueueHandler, groups: Groups, selection: ResourceSelection) -> None:
        self._selection = selection
        self._queue = queue
        self._groups = groups

    def _each(self, job: Job, act: Callable[[Job], str], lack: str) -> str:
        if job.state.ended:
            return f"it has already ended, as {job.state}"
        objections = [act(each) for each in self._groups.underway(job)]
        if not all(objections):
            return ""
        if job.is_program:
            return objections[0]
        return f"none of its members is {lack}" if job.is_group else f"it is {job.state}, and has no program running"

    def _out_of_reach(self, job: Job) -> str:
        name = self._selection.endpoint_of(job)
        return name and f"it is at the BES site {name}, where a job can only be cancelled"

    def suspend(self, job: Job) -> str:
        return self._each(
            job, lambda each: _idle(each) or self._out_of_reach(each) or self._pause(each, True), "running"
        )

    def resume(self, job: Job) -> str:
        def act(each: Job) -> str:
            if each.control.paused or each.status.reason_code == Code.SUSPENDED_BY_USER:
                return _idle(each) or self._pause(each, False)
            if each.state is State.SUSPENDED:
                return _idle(each) or f"{each.status.reason}; it goes on by itself when that has ended"
            return f"it is {each.state}, not suspended"

        return self._each(job, act, "suspended by you")

    def _pause(self, job: Job, paused: bool) -> str:
        job.control.paused = paused
        self._queue.save(job)
        self._queue.order(m.Pause(self._queue.uri(job), job.dispatch.number, paused))
        return ""

    def signal(self, job: Job, number: int, now: float) -> str:
        def act(each: Job) -> str:
            if not (objection := _idle(each) or self._out_of_reach(each)):
                self._queue.log(each, Kind.SIGNAL, now, signal=signal_name(number))
                self._queue.order(m.Signal(self._queue.uri(each), each.dispatch.number, number))
            return objection

        return self._each(job, act, "running")

    def restart(self, job: Job) -> str:
        """End the attempt. The Job Monitor puts the job in line again when the JSS has confirmed that."""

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


def _idle(job: Job) -> str:
    """Why there is no program to steer, if so."""
    if not job.state.started:
        return f"it is {job.state}, and has not started"
    return f"it is {job.status.reason}" if job.control.intent else ""
