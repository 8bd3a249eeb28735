"""Which of a job's allowances pays for an attempt that the grid broke. The agent and the broker both go by this."""

from typing import NamedTuple, Protocol

from msgspec.structs import replace

from jdl import JobDescription
from muster.messages.jss import Ended, Outcome
from muster.states import Code


class Counted(Protocol):
    retries: int
    shallow_retries: int


class Charge(NamedTuple):
    result: str
    """For its `Resubmission` event."""
    spent: str
    """What was used up, in words; empty if the job may run again."""


def charge(job: Counted, description: JobDescription, started: bool, code: str) -> Charge:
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


def as_it_counts(notice: Ended) -> Ended:
    """A job that never started has not failed. If its launcher or its Prologue was killed, the grid broke it."""
    if notice.outcome is Outcome.FAILED and not notice.started and notice.code in (Code.SIGNAL, Code.MPI_LAUNCHER):
        return replace(notice, outcome=Outcome.LOST, exit_code=None)
    return notice
