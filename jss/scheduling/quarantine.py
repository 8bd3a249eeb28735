"""Naming the dispatch at which the JSS met a fault in its own code. `Store` ends it, and `Service` skips it."""

from typing import Any, get_args

from jss.model import Attempt, Claim
from jss.pilot.messages import Report
from jss.scheduling.job_queue import JobQueue
from jss.scheduling.lanes import Lane
from muster.messages import jss as m
from muster.states import Code

_OF_A_DISPATCH = (m.Submit, m.Claim, m.Reroute, m.Withdraw, m.Pause, m.Signal, m.Amend)


def name(order: object) -> str | None:
    return f"{order.dispatch_number} {order.uri}" if isinstance(order, _OF_A_DISPATCH) else None


def blame(arguments: list[Any]) -> str | None:
    queue = next((each for each in arguments if isinstance(each, JobQueue)), None)
    for subject in arguments:
        if isinstance(subject, Lane) and subject.line:
            subject = subject.line.first()
        elif isinstance(subject, get_args(Report)) and queue:
            subject = queue.attempts.get(subject.attempt)
        if found := name(subject.order if isinstance(subject, Attempt | Claim) else subject):
            return found
    return None


def ending(order: m.Submit | m.Claim, reason: str, now: float) -> m.Ended:
    return m.Ended(order.uri, order.dispatch_number, now, m.Outcome.ABORTED, Code.REFUSED, reason)
