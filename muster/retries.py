"""Which of a job's allowances pays for an attempt that the grid broke. The agent and the broker both go by this."""

from typing import NamedTuple, Protocol

from jdl import JobDescription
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
