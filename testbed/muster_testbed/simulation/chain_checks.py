"""What a job that is chained to another is promised."""

from muster.messages.agent import JobStatus
from muster.states import Code, State
from muster_testbed.simulation.programs import HANDED, Run
from muster_testbed.simulation.work import Submission


def flaw(child: Submission, status: JobStatus, own: list[Run], every: list[Run]) -> str:
    """`status` and `own` are those of the child, or of one of its members."""
    if not (child.command and (parent := child.parent)):
        return ""
    needs_success = bool(child.command.after)
    if needs_success and parent.state is not State.DONE:
        if own or not (status.state is State.ABORTED or child.cancelled):
            return f"is {status.state} after {len(own)} starts, although its parent {parent.id} is {parent.state}"
        return ""
    # A parent that was cancelled or gave up may end with no run, or while a silent pilot still has one.
    gave_up = parent.state is State.ABORTED or (parent.is_dag and parent.state is not State.DONE)
    if gave_up or (parent.cancelled and parent.state is not State.DONE):
        return ""
    for run in own:
        for job in (parent.id + suffix for suffix in parent.programs):
            ends = [each for each in every if each.job == job and each.completed and (each.ended or 0) <= run.began]
            if not any(each.code == 0 or not needs_success for each in ends):
                return f"started before job {job}, which it is chained to, had ended"
            if "gives" in ends[0].options and run.taken not in [each.handed for each in ends]:
                return f"started without the {HANDED} of its parent {job}, but with {run.taken!r:.40}"
    return ""


def is_rightly_aborted(child: Submission, status: JobStatus) -> bool:
    """A parent that its user ran again may have ended otherwise at first."""
    if not (child.command and (parent := child.parent) and status.state is State.ABORTED):
        return False
    if status.reason_code == Code.DEPENDENCY_FAILED:
        return bool(child.command.after) and (parent.state is not State.DONE or (parent.forced and parent.is_dag))
    wrote_nothing = parent.state in (State.CANCELLED, State.ABORTED)
    return status.reason_code == Code.REFUSED and HANDED in child.command.inputs and wrote_nothing
