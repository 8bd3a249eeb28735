"""What a group is promised as a whole, and a member of a sweep that a site fails."""

from collections import Counter
from collections.abc import Sequence

from muster.events import Event, Kind
from muster.messages.agent import JobStatus
from muster.states import State
from muster_agent.workflows.failing_sites import blame
from muster_testbed.simulation.programs import Run
from muster_testbed.simulation.work import SITES


def flaw_in_counts(whole: JobStatus, members: list[JobStatus]) -> str:
    counted, found = +Counter(whole.counts or {}), Counter(each.state for each in members)
    if counted != found:
        return f"counts its members as {_shown(counted)}, but they are {_shown(found)}"
    if whole.state in (State.DONE, State.FAILED) and (whole.state is State.DONE) != (set(found) == {State.DONE}):
        return f"is {whole.state}, although its members are {_shown(found)}"
    return ""


def moves(events: Sequence[Event]) -> int:
    """How often a member was run again because its site was blamed."""
    reasons = {blame(site) for site in SITES}
    return sum(each.event == Kind.RESUBMISSION and each.details.get("reason") in reasons for each in events)


def flaw_in_moves(runs: list[Run], events: Sequence[Event]) -> str:
    """A result may be lost with its node, so a program that ran to its end does not by itself show a move."""
    lost = sum(each.event == Kind.RESUBMISSION for each in events) - moves(events)
    times = max(moves(events), sum(run.completed for run in runs) - lost - 1)
    return f"was moved to another site {times} times" if times > 1 else ""


def _shown(counts: Counter[State]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
