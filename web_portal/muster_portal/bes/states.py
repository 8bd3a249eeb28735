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


class Sighting(Struct, frozen=True):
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


def advance(standing: ReportedState, history: Iterable[Sighting]) -> tuple[list[ReportedState], ReportedState]:
    """The changes of base state that a job's history adds to `standing`, and where the activity stands then.

    What has been seen before changes nothing, so the history may be given from its beginning each time.
    """
    steps = []
    for seen in history:
        if standing.state.ended:
            break
        before, state = standing.state, _BASE.get(seen.state, standing.state)
        if before is ActivityState.PENDING and state in (ActivityState.FINISHED, ActivityState.FAILED):
            steps.append(
                ReportedState(ActivityState.RUNNING)
            )  # The only way there, though the job may never be seen on it.
        standing = ReportedState(state, seen.state, seen.reason, seen.exit_code)
        if state is not before:
            steps.append(standing)
    return steps, standing
