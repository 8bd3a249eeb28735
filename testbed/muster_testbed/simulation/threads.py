"""Threads that call back into the event loop. Each is a real one, but it and the loop never run at the same time."""

import _thread
import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Call = Coroutine[Any, Any, Any]
_own: ContextVar["_Thread"] = ContextVar("thread")


class _Thread:
    def __init__(self, work: Callable[[], object]) -> None:
        self.outcome: Future[Any] = Future()
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._answers: SimpleQueue[Future[Any]] = SimpleQueue()
        self._work = work

    def start(self) -> _Call | None:
        """Like `resume`, this blocks the loop until the thread has ended, or wants something of it."""
        _thread.start_new_thread(copy_context().run, (self._main,))
        return self._calls.get()

    def resume(self, answer: Future[Any]) -> _Call | None:
        self._answers.put(answer)
        return self._calls.get()

    def call(self, work: _Call) -> Future[Any]:
        self._calls.put(work)
        return self._answers.get()

    def _main(self) -> None:
        _own.set(self)
        try:
            self.outcome.set_result(self._work())
        except BaseException as error:
            self.outcome.set_exception(error)
        self._calls.put(None)


async def to_thread(work: Callable[[], T]) -> T:
    """The thread of a process that dies is never woken again."""
    loop, thread = asyncio.get_running_loop(), _Thread(work)
    call = await loop.run_in_executor(None, thread.start)
    while call:
        answer: Future[Any] = Future()
        try:
            answer.set_result(await call)
        except Exception as error:
            answer.set_exception(error)
        call = await loop.run_in_executor(None, thread.resume, answer)
    result: T = thread.outcome.result()
    return result


def run_coroutine_threadsafe(work: Coroutine[Any, Any, T], _: object) -> Future[T]:
    return _own.get().call(work)
