"""What a DAG's node is promised, whether the agent, the JSS or a pilot starts it."""

from muster.messages.agent import JobStatus
from muster.states import State
from muster_testbed.simulation.programs import HANDED, Run


def flaw_in_start(run: Run, parent: str, parents_runs: list[Run]) -> str:
    if not any(each.completed and not each.code and (each.ended or 0) <= run.began for each in parents_runs):
        return f"started before its parent {parent} had finished"
    return ""


def flaw_in_result(accepted: Run, parent: JobStatus, parents_accepted: Run | None) -> str:
    """A child may have run after an attempt whose result was then lost. That run must not be the one that counts."""
    if parent.state is not State.DONE or not parents_accepted:
        return f"has a result, although its parent {parent.id} is {parent.state}"
    if (parents_accepted.ended or 0) > accepted.began:
        return f"has the result of run {accepted.number}, from before its parent's run {parents_accepted.number}"
    if "gives" in parents_accepted.options and accepted.taken != parents_accepted.handed:
        return f"ran without the {HANDED} of its parent {parent.id}, but with {accepted.taken!r:.40}"
    return ""
