"""Keeping one service's jobs up to date, and the one thread that runs their callbacks."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from muster.backoff import Backoff
from muster.saga import constants as c
from muster.saga.backend import Backend, Report
from muster.saga.exceptions import IncorrectState, SagaException
from muster.saga.translation import PreparedJob
from muster.saga.url import Url

log = logging.getLogger("muster.saga")
_THREAD = "saga-callbacks"


def poll_backoff(longest: float) -> Backoff:
    """Pauses are short at first, for the sake of short jobs."""
    return Backoff(0.013, longest, 1.3)


def deadline_of(timeout: float | None) -> float:
    """In SAGA, a negative timeout is none."""
    return time.monotonic() + timeout if timeout is not None and timeout >= 0 else math.inf


class TrackedJob:
    """What a monitor knows of one job, and who is to be told of its changes. A `Job` is the user's view of it."""

    def __init__(self, monitor: "Monitor", prepared: PreparedJob | None, native_id: str = "") -> None:
        self.monitor, self._prepared, self.native_id = monitor, prepared, native_id
        self.report = Report(c.NEW, created=time.time()) if prepared else Report(c.UNKNOWN)
        self.listeners: dict[int, tuple[str, Callable[[str], object]]] = {}
        """By cookie: a metric, and the function that is given its new values."""

    @property
    def id(self) -> str | None:
        return f"[{self.monitor.url}]-[{self.native_id}]" if self.native_id else None

    @property
    def ended(self) -> bool:
        return self.report.state in c.FINAL

    @property
    def underway(self) -> bool:
        return bool(self.native_id) and not self.ended

    def to_submit(self) -> PreparedJob:
        if not self._prepared or self.report.state != c.NEW:
            raise IncorrectState(f"job {self.id} has been run already; create another from its description")
        return self._prepared

    def update(self, report: Report) -> None:
        if self.ended:
            return
        old, self.report = self.report, replace(report, created=self.report.created or report.created)
        ran = report.started or report.exit_code is not None or report.state in (c.SUSPENDED, c.DONE)
        if old.state == c.PENDING and ran and report.state not in (c.PENDING, c.RUNNING):
            self._notify(c.STATE, c.RUNNING)  # It ran between two polls.
        if report.state != old.state:
            self._notify(c.STATE, report.state)
        if report.detail and report.detail != old.detail:
            self._notify(c.STATE_DETAIL, report.detail)

    def _notify(self, metric: str, value: str) -> None:
        for cookie, (wanted, _) in list(self.listeners.items()):
            if wanted == metric:
                self.monitor.post(partial(self._call, cookie, value))

    def _call(self, cookie: int, value: str) -> None:
        if entry := self.listeners.get(cookie):
            _, listener = entry
            try:
                if not listener(value):
                    self.listeners.pop(cookie, None)
            except BaseException:  # Even `sys.exit` must not take the other callbacks with it.
                log.exception("a callback of job %s raised an exception", self.id)


class Monitor:
    def __init__(self, backend: Backend, url: Url) -> None:
        self._backend, self.url = backend, url
        self.longest_pause = backend.longest_pause
        self.closed = False
        self._requesting = threading.RLock()
        """Held from a request to the use of its answer, so that no answer overtakes another."""
        self._changed = threading.Condition()
        self._watched: set[TrackedJob] = set()
        self._calls: deque[Callable[[], None]] = deque()
        """The callbacks that are due. Each stays here until it has returned."""
        self._thread: threading.Thread | None = None

    @property
    def backend(self) -> Backend:
        if self.closed:
            raise IncorrectState("this job service has been closed; open another, and use its get_job")
        return self._backend

    def run(self, jobs: Sequence[TrackedJob]) -> None:
        """Submit new jobs. Those that are not taken have failed."""
        with self._requesting:
            backend, prepared, left = self.backend, [job.to_submit() for job in jobs], deque(jobs)
            try:
                for native_id in backend.submit(prepared):
                    job = left.popleft()
                    job.native_id = native_id
                    job.update(Report(c.PENDING))
            except SagaException as error:
                for job in left:
                    job.update(Report(c.FAILED, reason=str(error)))
                raise

    def refresh(self, jobs: Iterable[TrackedJob]) -> None:
        if not (underway := [job for job in jobs if job.underway]):
            return
        with self._requesting:
            reports = self.backend.poll([job.native_id for job in underway])
            for job, report in zip(underway, reports, strict=True):
                job.update(report or Report(c.FAILED, reason="the service no longer knows this job"))

    def watch(self, job: TrackedJob) -> None:
        with self._changed:
            if not (self._thread or self.closed):
                self._thread = threading.Thread(target=self._serve, name=_THREAD, daemon=True)
                self._thread.start()
            self._watched.add(job)
            self._changed.notify_all()

    def post(self, call: Callable[[], None]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()

    def drain(self, deadline: float) -> None:
        """Wait for the callbacks of the changes so far, unless this is itself a callback."""
        if not self._thread or threading.current_thread().name == _THREAD:
            return
        reached = threading.Event()
        with self._requesting, self._changed:  # Another thread may be between learning of a change and posting it.
            if not self._calls:
                return
            self.post(reached.set)
        reached.wait(None if deadline == math.inf else max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        with self._requesting, self._changed:
            self.closed = True
            self._changed.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        self._backend.close()

    def _serve(self) -> None:
        backoff, due, last_error = poll_backoff(self.longest_pause), 0.0, ""
        while True:
            with self._changed:
                if not self._calls:
                    if self.closed:
                        return
                    self._watched = {job for job in self._watched if job.listeners and not job.ended}
                    underway = [job for job in self._watched if job.underway]
                    if not underway or time.monotonic() < due:
                        self._changed.wait(due - time.monotonic() if underway else None)
                        continue
                call = self._calls[0] if self._calls else None
            if call:
                call()
                with self._changed:
                    self._calls.popleft()
                continue
            try:
                self.refresh(underway)
            except Exception as error:  # Whoever waits for a callback depends on this thread.
                if not self.closed and last_error != str(error):
                    log.warning("callbacks are delayed: %s", last_error := str(error))
            due = time.monotonic() + backoff.next_pause()
