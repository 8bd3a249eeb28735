"""Whether a job runs again, and which of its retry counts pays for that. For agents' jobs and direct jobs alike."""

from typing import NamedTuple, Protocol

from msgspec.structs import replace

from jdl import JobDescription
from muster.messages.jss import Ended, Outcome
from muster.states import Code, State

FINAL_STATES = {Outcome.DONE: State.DONE, Outcome.FAILED: State.FAILED, Outcome.ABORTED: State.ABORTED}
"""The outcomes that end a job, unless `charge_failure` lets it run again."""


class Counted(Protocol):
    retries: int
    shallow_retries: int
    failures: int


class Charge(NamedTuple):
    result: str
    """For the job's `Resubmission` event."""
    spent: str
    """What was used up, in words; empty if the job may run again."""


def charge(job: Counted, description: JobDescription, started: bool, code: str) -> Charge:
    """Count a dispatch that the grid broke."""
    # Running out of a pilot's time is no accident, and is not charged as one to a job that may run again.
    if started and not (code == Code.PILOT_EXPIRED and description.retry_count):
        job.retries += 1
        used, name, allowed = job.retries, "RetryCount", description.retry_count
    else:
        job.shallow_retries += 1
        used, name, allowed = job.shallow_retries, "ShallowRetryCount", description.shallow_retry_count
    if used > allowed:
        return Charge("WONTRESUB", f"{name} = {allowed} is used up")
    return Charge("WILLRESUB" if started else "SHALLOW", "")


def charge_failure(job: Counted, description: JobDescription, notice: Ended) -> bool:
    """Count a failure of the program itself, if the job may run again after it. Returns whether it may."""
    if notice.outcome is not Outcome.FAILED or job.failures >= description.failure_retries:
        return False
    if description.is_final(notice.exit_code, notice.code == Code.SIGNAL):
        return False
    job.failures += 1
    return True


def as_it_counts(notice: Ended) -> Ended:
    """A job that never started has not failed. If its launcher or its Prologue was killed, the grid broke it."""
    if notice.outcome is Outcome.FAILED and not notice.started and notice.code in (Code.SIGNAL, Code.MPI_LAUNCHER):
        return replace(notice, outcome=Outcome.LOST, exit_code=None)
    return notice
