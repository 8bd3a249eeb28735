"""Naming the dispatch at which the JSS met a fault in its own code. `Store` ends it, and `Scheduler` skips it."""

from typing import Any, get_args

from jss.model import Claim, Dispatch
from jss.pilot.messages import Report
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.lanes import Lane
from muster.messages import jss as m


def name(order: object) -> str | None:
    return f"{order.dispatch_number} {order.uri}" if isinstance(order, m.DispatchOrder) else None


def blame(arguments: list[Any]) -> str | None:
    queue = next((each for each in arguments if isinstance(each, JobQueue)), None)
    for subject in arguments:
        if isinstance(subject, Lane) and subject.line:
            subject = subject.line.first()
        elif isinstance(subject, m.SubmitRange):
            subject = subject.shared
        elif isinstance(subject, get_args(Report)) and queue:
            subject = queue.dispatches.get(subject.attempt)
        if found := name(subject.order if isinstance(subject, Dispatch | Claim) else subject):
            return found
    return None
