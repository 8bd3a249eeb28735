"""The five states of BES, from a job's own. A job may go back to waiting or be run again; an activity never does."""

from collections.abc import Iterable

from msgspec import Struct

from muster.bes import ActivityState
from muster.states import State

_BASE = {
    State.RUNNING: ActivityState.RUNNING,
    State.SUSPENDED: ActivityState.RUNNING,
    State.DONE: ActivityState.FINISHED,
    State.FAILED: ActivityState.FAILED,
    State.ABORTED: ActivityState.FAILED,
    State.CANCELLED: ActivityState.CANCELLED,
}


class Observation(Struct, frozen=True):
    """A job in one of its states."""

    state: State
    reason: str = ""
    exit_code: int | None = None


class ReportedState(Struct, frozen=True):
    """An activity's state, with its job's as the sub-state."""

    state: ActivityState = ActivityState.PENDING
    sub_state: State | None = None
    reason: str = ""
    exit_code: int | None = None


def advance(reported: ReportedState, history: Iterable[Observation]) -> tuple[list[ReportedState], ReportedState]:
    """The changes of base state that a job's history adds to `reported`, and the activity's state after them.

    What has been seen before changes nothing, so the history may be given from its beginning each time.
    """
    steps = []
    for seen in history:
        if reported.state.ended:
            break
        before, state = reported.state, _BASE.get(seen.state, reported.state)
        if before is ActivityState.PENDING and state in (ActivityState.FINISHED, ActivityState.FAILED):
            # BES allows an end only from Running, though the job may never have been seen to run.
            steps.append(ReportedState(ActivityState.RUNNING))
        reported = ReportedState(state, seen.state, seen.reason, seen.exit_code)
        if state is not before:
            steps.append(reported)
    return steps, reported
