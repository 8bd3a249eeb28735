"""From a job's end and its value to what each of its calls returned or raised."""

import linecache
import pickle
import re
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from muster.errors import CallFailed
from muster.executor.future import Job, JobCancelled
from muster.messages.calls import End
from muster.states import Code, State
from muster_worker.values import Record, records

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.*)", line ([0-9]+), in .*\n(?!    )', re.MULTILINE)


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised."""


class Outcome(NamedTuple):
    value: Any
    error: BaseException | None = None
    seconds: float = 0
    has_files: bool = False


def outcomes_of(job: Job, end: End | BaseException, value: bytes, count: int) -> list[Outcome]:
    """For the first of its `count` calls, and at least one. The others were not begun."""
    if isinstance(end, BaseException):
        return [Outcome(None, end)] * count
    found = list(records(value))
    is_paused = bool(found) and not found[-1].content
    outcomes = [_outcome(job, each)._replace(has_files=each.has_files) for each in found if each.content]
    if len(outcomes) == count or is_paused:
        is_explained = end.reason_code == Code.EXIT_CODE and not all(each.has_returned for each in found)
        is_sound = end.state in (State.DONE, State.CANCELLED) or is_explained
        return outcomes if is_sound else [Outcome(None, each.error or _failure(job, end)) for each in outcomes]
    was_in_a_call = end.has_value and end.state is not State.CANCELLED
    return outcomes + [Outcome(None, _failure(job, end))] * (1 if was_in_a_call else count - len(outcomes))


def inherited(parents: Sequence[Future[Any]]) -> BaseException | None:
    """A call raises what the first of its arguments to fail did."""
    for parent in (each for each in parents if each.done()):
        if (error := JobCancelled() if parent.cancelled() else parent.exception()) is not None:
            return error
    return None


def _failure(job: Job, end: End) -> BaseException:
    if end.state is State.CANCELLED:
        return JobCancelled(f"job {end.id} was cancelled")
    if end.reason_code == Code.DEPENDENCY_FAILED and (error := inherited(job.parents)) is not None:
        return error
    if end.state is None:
        return CallFailed(f"job {end.id} was purged before its value was fetched")
    last_words = f": {end.last_line}" if end.last_line not in end.reason else ""
    reason = end.reason or "it left no value"
    return CallFailed(f"job {end.id} gave no value: {reason}{last_words}; `muster why {end.id}` has more")


def _outcome(job: Job, record: Record) -> Outcome:
    if not record.has_returned:
        return Outcome(None, _exception(job, *pickle.loads(record.content)), record.seconds)
    try:
        return Outcome(pickle.loads(record.content), None, record.seconds)
    except BaseException as cause:
        error = CallFailed(f"what job {job.id} returned cannot be unpickled here: {cause!r}; return plain data")
        error.__cause__ = cause
        return Outcome(None, error, record.seconds)


def _exception(job: Job, pickled: bytes, traceback: str) -> BaseException:
    error: BaseException
    try:
        error = pickle.loads(pickled)
    except BaseException:
        last = traceback.rstrip().rpartition("\n")[2]
        error = CallFailed(f"job {job.id} raised an exception that cannot be brought here: {last}")
    text = _FRAME_WITHOUT_SOURCE.sub(_with_source, traceback).rstrip()
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"in job {job.id}\n{text}"))
    return error


def _with_source(frame: re.Match[str]) -> str:
    """The site has neither the script nor the notebook."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]
