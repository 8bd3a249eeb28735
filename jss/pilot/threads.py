"""The pilot's threads for work that blocks on a disk."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """Threads count against `ulimit -u`. With none to be had the caller does the work, and the pilot lives on."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()
        once = threading.Lock()

        def work() -> None:
            if once.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **options))
                except BaseException as error:
                    future.set_exception(error)

        try:
            super().submit(work)
        except RuntimeError:  # It has been queued all the same.
            work()
        return future
