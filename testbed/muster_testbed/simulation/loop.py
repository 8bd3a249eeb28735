"""An event loop on which many processes share one made-up clock. Each can be frozen, or killed between two steps."""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

EPOCH = 1_800_000_000.0
_ROUND = 2e-5
"""What a round of callbacks takes, so that waiting for an instant that has all but come ends."""


class Killed(BaseException):
    """Unwinds the step in which a process died. No handler of errors catches it."""


@dataclass(eq=False)
class Host:
    name: str
    offset: float = 0
    """Of its wall clock."""
    boots: int = 0
    frozen: bool = False
    was_frozen: bool = False


class Process:
    """Its tasks and callbacks are known by their context."""

    def __init__(self, loop: "Loop", name: str, host: Host) -> None:
        self.name = name
        self.host = host
        self.alive = True
        self.stopped = False
        self.succeeded = False
        self.parked: list[Step] = []
        self.signals: dict[int, Callable[[], object]] = {}
        self.on_death: list[Callable[[], object]] = []
        """What the kernel does for it: closing its files and its connections."""
        self.context = Context()
        self.context.run(current.set, self)
        self._loop = loop

    def main(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An error that escapes it is reported."""
        task = self._loop.create_task(work, context=self.context.copy())
        task.add_done_callback(asyncio.Task.result, context=self.context)
        return task

    def at(self, when: float, callback: Callable[..., object], *arguments: object) -> "Step":
        return self._loop.call_at(when, callback, *arguments, context=self.context.copy())

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            for action in self.on_death:
                action()

    def resume(self) -> None:
        """Once neither it nor its host is frozen, it does what it has missed."""
        if not (self.stopped or self.host.frozen):
            self._loop.ready.extend(self.parked)
            self.parked.clear()


current: ContextVar[Process] = ContextVar("process")


@dataclass(slots=True, eq=False)
class Step:
    """As asyncio's handles."""

    time: float
    callback: Callable[..., object] | None
    arguments: tuple[object, ...]
    context: Context

    def cancel(self) -> None:
        self.callback = None

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.time


class Loop:
    """As much of an asyncio loop as the daemons and the pilot use. `Streams` adds its connections."""

    def __init__(self, thread_delay: Callable[[], float], on_error: Callable[[str, BaseException], None]) -> None:
        self.now = 1000.0
        self.steps = 0
        self.ready: deque[Step] = deque()
        self.create_connection: Callable[..., Any]
        self._timers: list[tuple[float, int, Step]] = []
        self._order = itertools.count()
        self._tasks: list[asyncio.Task[Any]] = []
        """All are kept: collecting one of a dead process would run its `finally` blocks."""
        self._thread_delay = thread_delay
        self._on_error = on_error

    def run(self, over: Callable[[], bool]) -> None:
        ready, timers = self.ready, self._timers
        while not over():
            self.now = self.now + _ROUND if ready else max(self.now + _ROUND, timers[0][0])
            while timers and timers[0][0] <= self.now:
                ready.append(heapq.heappop(timers)[2])
            for _ in range(len(ready)):
                self._take(ready.popleft())

    def _take(self, step: Step) -> None:
        process = step.context[current]
        if step.callback is None or not process.alive:
            return
        if process.stopped or process.host.frozen:
            process.parked.append(step)
            return
        self.steps += 1
        try:
            step.context.run(step.callback, *step.arguments)
        except Killed:
            pass
        except (Exception, asyncio.CancelledError) as error:
            if process.alive:
                self._on_error(process.name, error)

    def time(self) -> float:
        return self.now

    def wall_time(self) -> float:
        return EPOCH + self.now + current.get().host.offset

    def call_soon(self, callback: Callable[..., object], *arguments: object, context: Context | None = None) -> Step:
        self.ready.append(step := Step(self.now, callback, arguments, context or copy_context()))
        return step

    call_soon_threadsafe = call_soon

    def call_at(
        self, when: float, callback: Callable[..., object], *arguments: object, context: Context | None = None
    ) -> Step:
        step = Step(max(when, self.now), callback, arguments, context or copy_context())
        heapq.heappush(self._timers, (step.time, next(self._order), step))
        return step

    def call_later(
        self, delay: float, callback: Callable[..., object], *arguments: object, context: Context | None = None
    ) -> Step:
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self.as_asyncio())

    def create_task(self, work: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        self._tasks.append(task := asyncio.Task(work, loop=self.as_asyncio(), **options))
        return task

    def run_in_executor(self, _: None, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Like a thread, it does its work at some later moment, even if nobody waits for it by then."""
        outcome = self.create_future()

        def run() -> None:
            try:
                result = work(*arguments)
            except Exception as error:
                if not outcome.done():
                    outcome.set_exception(error)
            else:
                if not outcome.done():
                    outcome.set_result(result)

        self.call_later(self._thread_delay(), run)
        return outcome

    def add_signal_handler(self, number: int, callback: Callable[..., object], *arguments: object) -> None:
        current.get().signals[number] = lambda: callback(*arguments)

    def call_exception_handler(self, report: dict[str, Any]) -> None:
        """Only futures that nobody looked at come here, and asyncio would merely log them."""

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def as_asyncio(self) -> Any:
        return self
