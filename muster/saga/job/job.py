"""`Job`: one job of a service."""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from muster.saga import constants as c
from muster.saga import exceptions
from muster.saga.attributes import folded
from muster.saga.backend import Action, Report
from muster.saga.description import Description
from muster.saga.exceptions import BadParameter, DoesNotExist, IncorrectState, NoSuccess, SagaException
from muster.saga.job.monitor import TrackedJob, deadline_of, poll_backoff
from muster.saga.job.waiting import await_jobs, cancel_jobs
from muster.saga.url import Url

Listener = Callable[["Job", str, str], object]

_PROPERTIES = ("id", "name", "state", "state_detail", "exit_code", "execution_hosts", "service_url")
_ATTRIBUTES = {folded(name): name for name in (*_PROPERTIES, "created", "started", "finished")} | {"jobid": "id"}
_CONTROL_TIMEOUT = 60.0


class Job:
    """Made by a `Service`, which is passed only so that `get_object` can return it."""

    def __init__(self, service: Any, description: Description | None, tracked: TrackedJob) -> None:
        self._service, self._description = service, description
        self._tracked, self._monitor = tracked, tracked.monitor
        self._cookies = itertools.count()

    # Controlling.

    def run(self) -> None:
        self._monitor.run([self._tracked])

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the job has ended. If so, its files are here and its callbacks have been called."""
        return bool(await_jobs([self._tracked], all, timeout))

    def cancel(self, timeout: float | None = None) -> None:
        cancel_jobs([self._tracked], timeout)

    def suspend(self) -> None:
        self._control("suspend", [c.RUNNING])

    def resume(self) -> None:
        self._control("resume", [c.SUSPENDED])

    def signal(self, signum: int) -> None:
        self._control("signal", [c.RUNNING, c.SUSPENDED], signum)

    def _control(self, action: Action, allowed: list[str], signal: int = 0) -> None:
        if (before := self.state) not in allowed:
            raise IncorrectState(f"cannot {action} a job that is {before}; it must be {' or '.join(allowed)}")
        self._monitor.backend.control(action, [self._tracked.native_id], signal)
        deadline, backoff = deadline_of(_CONTROL_TIMEOUT), poll_backoff(self._monitor.longest_pause)
        while action != "signal" and self.state == before:
            if time.monotonic() > deadline:
                raise exceptions.Timeout(f"job {self.id} is still {before}; it will {action} when its site hears")
            time.sleep(backoff.next_pause())

    def checkpoint(self) -> None:
        raise exceptions.NotImplemented("jobs cannot be checkpointed; send the program a signal that it knows")

    def migrate(self, jd: Description) -> None:
        raise exceptions.NotImplemented("jobs cannot be migrated; cancel this one and run another")

    # Asking.

    def _refreshed(self) -> Report:
        self._monitor.refresh([self._tracked])
        return self._tracked.report

    def get_id(self) -> str | None:
        return self._tracked.id

    def get_name(self) -> str | None:
        return self._description.name if self._description else self._tracked.report.name

    def get_description(self) -> Description | None:
        """None for a job from `get_job`."""
        return self._description and self._description.clone()

    def get_state(self) -> str:
        return self._refreshed().state

    def get_object(self) -> Any:
        return self._service

    def get_stdout(self) -> str:
        return self._stream(stderr=False)

    def get_stderr(self) -> str:
        return self._stream(stderr=True)

    def _stream(self, stderr: bool) -> str:
        if (state := self.state) in (c.NEW, c.PENDING) or not self._tracked.native_id:
            raise IncorrectState(f"a job has no output until it has started, and this one is {state}")
        return self._monitor.backend.stream(self._tracked.native_id, stderr).decode(errors="replace")

    def get_log(self) -> str:
        return (
            self._monitor.backend.log(self._tracked.native_id)
            if self._tracked.native_id
            else self._tracked.report.reason
        )

    def get_exception(self) -> SagaException | None:
        """Why the job failed, if it did."""
        report = self._refreshed()
        return NoSuccess(f"job {self.id} failed: {report.reason}") if report.state == c.FAILED else None

    def re_raise(self) -> None:
        if error := self.get_exception():
            raise error

    get_stdout_string, get_stderr_string, get_log_string = get_stdout, get_stderr, get_log
    id = property(get_id)
    name = property(get_name)
    description = property(get_description)
    state = property(get_state)
    stdout = property(get_stdout)
    stderr = property(get_stderr)
    log = property(get_log)
    exception = property(get_exception)

    @property
    def service_url(self) -> Url:
        return Url(self._monitor.url)

    @property
    def state_detail(self) -> str:
        return self._refreshed().detail

    @property
    def exit_code(self) -> int | None:
        """None until the job has ended, and if its program did not exit."""
        return self._refreshed().exit_code

    @property
    def execution_hosts(self) -> list[str] | None:
        return list(self._refreshed().hosts) or None

    @property
    def created(self) -> float | None:
        return self._tracked.report.created

    @property
    def started(self) -> float | None:
        return self._refreshed().started

    @property
    def finished(self) -> float | None:
        return self._refreshed().finished

    def get_attribute(self, key: str) -> Any:
        if folded(key) not in _ATTRIBUTES:
            raise DoesNotExist(f"a job has no attribute {key!r}")
        return getattr(self, _ATTRIBUTES[folded(key)])

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt name.

        def __getattr__(self, key: str) -> Any:
            if key.startswith("_") or folded(key) not in _ATTRIBUTES:
                raise AttributeError(f"a job has no attribute {key!r}")
            return self.get_attribute(key)

    def __str__(self) -> str:
        return str(self.id)

    # Callbacks.

    def add_callback(self, metric: str, cb: Listener) -> int:
        """Call `cb(job, metric, value)` at each change from now on, for as long as it returns True."""
        known = next((each for each in (c.STATE, c.STATE_DETAIL) if folded(each) == folded(metric)), None)
        if not known:
            raise DoesNotExist(f"a job has no metric {metric!r}; there are {c.STATE} and {c.STATE_DETAIL}")
        if not callable(cb):
            raise BadParameter(f"a callback is a function or a saga.Callback, not a {type(cb).__name__}")
        self._tracked.listeners[cookie := next(self._cookies)] = known, partial(cb, self, known)
        self._monitor.watch(self._tracked)
        return cookie

    def remove_callback(self, metric: str, cookie: int | None = None) -> None:
        """With no cookie, remove all the callbacks of the metric."""
        for each, (known, _) in list(self._tracked.listeners.items()):
            if folded(known) == folded(metric) and cookie in (None, each):
                self._tracked.listeners.pop(each, None)
