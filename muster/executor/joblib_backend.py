"""An executor as a backend of joblib, and so of scikit-learn."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import ParallelBackendBase
from joblib.parallel import AutoBatchingMixin

from muster.executor.executor import Executor


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = supports_timeout = True

    def __init__(self, executor: Executor) -> None:
        super().__init__(nesting_level=0)
        self._executor = executor
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """For one, joblib makes the calls in this process, which is right only if the user asked for it."""
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        return n_jobs if n_jobs and n_jobs > 0 else max(self._executor.slots() + 1 + (n_jobs or -1), 2)

    def submit(self, func: Callable[[], Any], callback: Callable[..., object]) -> Future[Any]:
        future: Future[Any]
        try:
            future = self._executor.submit(func)
        except Exception as error:  # joblib submits from callbacks too, where nobody would hear of it.
            (future := Future()).set_exception(error)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._unfinished):
            future.cancel()

    def terminate(self) -> None:
        self.reset_batch_stats()
