"""Group commit: all that happens in one iteration of the event loop shares one transaction."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from muster.errors import MusterError, NoRoom
from muster.runtime import faults
from muster.storage.database import Behind, explain


class Wakeup:
    """Wakes the tasks that wait for a change, in the order in which they began to wait."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object] | None] = {}

    def notify(self) -> None:
        # Few of the waiters are concerned, and testing a condition costs far less than waking its task.
        for waiter, condition in self._waiting.items():
            if not waiter.done() and (condition is None or _may_hold(condition)):
                waiter.set_result(None)

    async def wait(self, timeout: float, condition: Callable[[], object] | None = None) -> None:
        """Return at the next `notify` at which `condition` holds, or after `timeout` seconds."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = loop.call_later(timeout, _wake, waiter)
        self._waiting[waiter] = condition
        try:
            await waiter
        finally:
            timer.cancel()
            del self._waiting[waiter]

    async def until(self, condition: Callable[[], object], timeout: float) -> bool:
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout
        while not condition():
            if clock() >= deadline:
                return False
            await self.wait(deadline - clock(), condition)
        return True


def _may_hold(condition: Callable[[], object]) -> bool:
    try:
        return bool(condition())
    except Exception:  # The waiter's own task will meet this error again, and is the one that should fail.
        return True


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Committer:
    """Runs `tick` soon after any change. A tick decides, commits, and only then acts.

    `tick` returns the time on the steady clock at which to run it again, if any.
    """

    def __init__(self, tick: Callable[[], float | None], fail: Callable[[BaseException], None]) -> None:
        self.committed = Wakeup()
        self._tick = tick
        self._fail = fail
        self._loop = asyncio.get_running_loop()
        self._due = self._is_put_off = False
        self._followers = 0
        self._failure: MusterError | None = None
        self._fault: Exception | None = None
        self._writers: set[object] = set()
        """The tasks whose changes wait for the next tick."""
        self._timer: asyncio.TimerHandle | None = None

    def touch(self) -> None:
        """Have a tick run soon."""
        if not self._due:
            self._due = True
            self._loop.call_soon(self._run)

    async def commit(self) -> None:
        """Return once every change made so far is on disk."""
        self.touch()
        await self.settled()

    async def settled(self) -> None:
        """As `commit`, for a caller that changed nothing and is about to read."""
        if self._is_put_off:
            self.touch()
        if self._due and not self._failure:
            await self.committed.wait(3600)
        if self._fault and self._writers == {asyncio.current_task()}:
            raise faults.InternalError(faults.describe(self._fault)) from self._fault
        if self._failure:
            raise self._failure

    async def next_change(self, timeout: float) -> None:
        """Wait for a tick. Meanwhile no change is put off."""
        if self._is_put_off:
            self.touch()
        self._followers += 1
        try:
            await self.committed.wait(timeout)
        finally:
            self._followers -= 1

    @contextmanager
    def changing(self, can_wait: bool = False) -> Iterator[None]:
        """Wrap calls into the logic. If one fails half-way, what it did is never committed.

        A change that `can_wait` rides with the next commit, which a reader brings about if nothing else has.
        """
        try:
            yield
        except Exception as error:
            failure = self._halt(error)
            self._writers.clear()
            raise (faults.InternalError(faults.describe(error)) if error is self._fault else failure) from error
        if can_wait and not self._followers:
            self._is_put_off = True
            return
        if not self._failure:  # A change that comes after a failure cannot be its cause.
            self._writers.add(asyncio.current_task())
        self.touch()

    def _run(self) -> None:
        self._due = self._is_put_off = False
        if not self._failure:
            try:
                self._wake_at(self._tick())
                self._writers.clear()
            except Exception as error:
                self._halt(error)
        self.committed.notify()

    def _halt(self, error: Exception) -> MusterError:
        if self._failure:
            return self._failure
        if isinstance(error, sqlite3.Error) and faults.is_storage_error(error):
            error = self._failure = explain(error)
        elif isinstance(error, Behind | NoRoom):
            self._failure = error
        else:
            self._fault, self._failure = error, faults.Restarting("the daemon is starting again after an error")
            self._failure.__cause__ = error
            error = error if faults.code_fault(error) else self._failure
        self._loop.call_later(0.1, self._fail, error)  # Time enough to tell the callers that wait for a commit.
        return self._failure

    def _wake_at(self, when: float | None) -> None:
        # A timer that is too early does no harm, so it is left alone: resetting one costs more.
        if when is not None and (self._timer is None or when < self._timer.when()):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.touch()
