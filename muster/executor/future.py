"""A call's future, and the job behind it."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from muster.errors import MusterError, UnknownJob
from muster.messages.agent import JobStatus
from muster.messages.calls import End
from muster.messages.work import InputFile, Work

if TYPE_CHECKING:
    from muster.executor.dispatcher import Dispatcher

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job:
    """One call, or a batch of them, from before it is submitted until it has ended."""

    template: Work
    payload: str
    files: Sequence[InputFile]
    parents: Sequence["Future[Any]"]
    key: str
    """Only a named executor's jobs have one."""
    folder: Path
    """Where the files that it writes are to go."""
    on_end: Callable[["Job", End | BaseException, bytes], None]
    """It is given the job's value too. An exception means that the job was not submitted, or cannot be followed."""
    id: str = ""
    is_cancelled: bool = False
    is_decided: threading.Event = field(default_factory=threading.Event)
    """It has its id, or will get none."""

    def release(self) -> None:
        """Else a chain's last future would keep every value before it."""
        self.payload, self.parents, self.on_end = "", (), lambda *_: None


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can be cancelled while it runs, and be an argument of a later call."""

    def __init__(self, dispatcher: "Dispatcher", job: Job) -> None:
        super().__init__()
        self._dispatcher, self._job = dispatcher, job
        self._cancelling = threading.Lock()

    @property
    def job_id(self) -> str | None:
        """Waits until the agent has the call on disk. None if it was cancelled or refused before that."""
        self._job.is_decided.wait()
        return self._job.id or None

    @property
    def home(self) -> Path:
        return self._dispatcher.home.path

    @property
    def is_submitted(self) -> bool:
        """Whether `job_id` would not wait."""
        return self._job.is_decided.is_set()

    @property
    def key(self) -> str:
        """What a named executor knows the call by. Empty for any other."""
        return self._job.key

    def __repr__(self) -> str:
        return super().__repr__().replace("<Future ", f"<Future of job {self._job.id} " if self._job.id else "<Future ")

    def status(self) -> JobStatus:
        """That of its job, whose `reason` says why it waits."""
        return self._dispatcher.client.status(self._require_job())

    def logs(self, *, stderr: bool = False) -> str:
        """What it has printed so far."""
        return self._dispatcher.client.logs(self._require_job(), stderr=stderr).decode(errors="replace")

    def _require_job(self) -> str:
        if not self.job_id:
            raise UnknownJob("this call was cancelled or refused before it had a job")
        return self._job.id

    def running(self) -> bool:
        """Asks the agent."""
        with suppress(MusterError):
            if self._job.id and not self.done():
                return self.status().state.started
        return False

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        if self._cancelling.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # `wait` and `as_completed` hear of it only by this.
            self._dispatcher.cancel(self._job)
        return True

    def settle(self, value: Any, error: BaseException | None) -> None:
        with suppress(concurrent.futures.InvalidStateError):  # It has been cancelled meanwhile.
            if isinstance(error, JobCancelled):
                self.cancel()
            elif error is None:
                self.set_result(value)
            else:
                self.set_exception(error)


class JobCancelled(concurrent.futures.CancelledError):
    """The job was cancelled, as opposed to a function that raised `CancelledError`."""
