"""Waiting for jobs and cancelling them, with one request to each of their services."""

import time
from collections.abc import Callable, Sequence

from muster.saga import constants as c
from muster.saga.exceptions import IncorrectState, NoSuccess
from muster.saga.job.monitor import Monitor, TrackedJob, deadline_of, poll_backoff

_OUTAGE = 300.0
"""A wait of days should survive a restart of its service."""


def by_monitor(jobs: Sequence[TrackedJob]) -> dict[Monitor, list[TrackedJob]]:
    groups: dict[Monitor, list[TrackedJob]] = {}
    for job in jobs:
        groups.setdefault(job.monitor, []).append(job)
    return groups


def await_jobs(
    jobs: Sequence[TrackedJob], enough: Callable[[list[bool]], bool], timeout: float | None
) -> TrackedJob | None:
    """One of the jobs that have ended, once `enough` (`all` or `any`) have; None if the time runs out first."""
    if any(job.report.state == c.NEW for job in jobs):
        raise IncorrectState("cannot wait for a job that is New; run it first")
    deadline, groups = deadline_of(timeout), by_monitor(jobs)
    backoff = poll_backoff(max(monitor.longest_pause for monitor in groups))
    heard = time.monotonic()
    while True:
        try:
            for monitor, group in groups.items():
                monitor.refresh(group)
            heard = time.monotonic()
        except NoSuccess:
            if time.monotonic() >= min(heard + _OUTAGE, deadline):
                raise
        if enough(ended := [job.ended for job in jobs]):
            for monitor in groups:
                monitor.drain(deadline)
            return jobs[ended.index(True)]
        if (left := deadline - time.monotonic()) <= 0:
            return None
        time.sleep(min(backoff.next_pause(), left))


def cancel_jobs(jobs: Sequence[TrackedJob], timeout: float | None) -> None:
    """Jobs that have ended stay as they are."""
    if any(job.report.state == c.NEW for job in jobs):
        raise IncorrectState("cannot cancel a job that is New")
    for monitor, group in by_monitor(jobs).items():
        if ids := [job.native_id for job in group if job.underway]:
            monitor.backend.control("cancel", ids)
    await_jobs(jobs, all, timeout)
