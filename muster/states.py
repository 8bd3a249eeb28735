"""The states of a job as its user sees them, and the moves between them."""

from collections.abc import Mapping
from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    ALLOCATING = "allocating"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    SUSPENDED = "suspended"
    DONE = "done"
    FAILED = "failed"
    ABORTED = "aborted"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in ENDED

    @property
    def started(self) -> bool:
        """Whether the job's program has started, and has not ended."""
        return self is State.RUNNING or self is State.SUSPENDED

    def settled(self, retry_at: object) -> bool:
        """Whether a job in this state has ended, or is held until its user acts."""
        return self in ENDED or (self is State.HELD and retry_at is None)


class Code(StrEnum):
    """A job's `reason_code`. It travels as plain text, since a newer daemon may know more of them."""

    NO_MATCH = "no_match"
    BROKER_AWAY = "broker_away"
    SLOTS_BUSY = "slots_busy"
    SITE_SILENT = "site_silent"
    SITE_PROBLEM = "site_problem"
    ALLOCATION_FAILED = "allocation_failed"
    TRIALS_EXHAUSTED = "trials_exhausted"
    RESUBMITTED = "resubmitted"
    RETRIES_EXHAUSTED = "retries_exhausted"
    HELD_BY_USER = "held_by_user"
    CANCELLING = "cancelling"
    CANCELLED = "cancelled"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    MPI_LAUNCHER = "mpi_launcher"
    INPUT_DATA = "input_data"
    OUTPUT_MISSING = "output_missing"
    WALL_TIME = "wall_time"
    OUTPUT_UNDELIVERED = "output_undelivered"
    OUTPUT_BESIDE = "output_beside"
    INPUT_CHANGED = "input_changed"
    INPUT_REPLACED = "input_replaced"
    SITE_FAULT = "site_fault"
    REFUSED = "refused"
    PILOT_EXPIRED = "pilot_expired"
    PROLOGUE = "prologue"
    CREDENTIAL = "credential"
    PREPARING = "preparing"
    SOFTWARE = "software"
    SITES_APART = "sites_apart"
    PARENTS = "parents"
    PARENT_FAILED = "parent_failed"
    DEPENDENCY = "dependency"
    DEPENDENCY_FAILED = "dependency_failed"
    CHECKPOINT = "checkpoint"
    TURN = "turn"
    SCRIPT = "script"
    SCRIPT_FAILED = "script_failed"
    MEMBERS_HELD = "members_held"
    MEMBERS_FAILED = "members_failed"
    GROUP_ABORTED = "group_aborted"
    MEMORY = "memory"
    OUTPUT_SIZE = "output_size"
    START_TIME = "start_time"
    PREEMPTED = "preempted"
    SUSPENDED_BY_USER = "suspended_by_user"
    LEASE = "lease"
    LEASE_ENDED = "lease_ended"
    RESTORED = "restored"


_STOPPED = State.ABORTED, State.CANCELLED
ENDED = frozenset({State.DONE, State.FAILED, *_STOPPED})

TRANSITIONS: dict[State, frozenset[State]] = {
    State.WAITING: frozenset({State.HELD, State.ALLOCATING, State.SCHEDULED, *_STOPPED}),
    State.HELD: frozenset({State.WAITING, *_STOPPED}),
    State.ALLOCATING: frozenset({State.WAITING, State.HELD, State.SCHEDULED, *_STOPPED}),
    # A short job can end before the report of its start arrives.
    State.SCHEDULED: frozenset({State.WAITING, State.HELD, State.RUNNING, *ENDED}),
    State.RUNNING: frozenset({State.WAITING, State.HELD, State.SUSPENDED, *ENDED}),
    State.SUSPENDED: frozenset({State.WAITING, State.HELD, State.RUNNING, *ENDED}),
    **dict.fromkeys(ENDED, frozenset()),
}
"""The moves of a job that runs a program. A group's state follows from its members'."""


def count_text(counts: Mapping[State, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())
