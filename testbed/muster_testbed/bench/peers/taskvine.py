"""TaskVine's manager and one worker, on the Python of their conda environment, in a namespace with only loopback."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from muster_testbed.bench.harness.calls import Calls, increment
from muster_testbed.bench.harness.figures import PATIENCE, REST, STAMP, Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.bench.harness.subprocess_proxy import apart, serve
from muster_testbed.bench.peers import isolation

NAME = "TaskVine"
_TUNING = {"resource-submit-multiplier": 4, "prefer-dispatch": 1, "max-retrievals": 0, "attempt-schedule-depth": 10}
"""Tasks wait at the worker, and the manager sends and fetches many at a time. That adds about a fifth to its rate."""


def _environment(setting: Setting) -> Path:
    return setting.taskvine or Path(sys.prefix, "taskvine")


def version(setting: Setting) -> str | None:
    records = _environment(setting).glob("conda-meta/ndcctools-*.json")
    return next((record.name.split("-")[1] for record in records), None)


def started(setting: Setting, functions: bool = False) -> AbstractContextManager[Callable[..., Any]]:
    """The manager and the worker both listen on every interface, and take no password by default."""
    if not version(setting):
        raise Unavailable(
            f"{_environment(setting)} does not have conda-forge's ndcctools; "
            "`make bench` installs it if micromamba is on the PATH, or --taskvine names another environment"
        )
    python = [*isolation.command(), str(_environment(setting) / "bin" / "python")]
    return apart(
        __name__, setting.slots, "functions" if functions else "commands", parent=setting.parent, python=python
    )


class _Bench:
    """Its tasks are shell text. One that says it needs one core shares the worker, which by default it would fill."""

    def __init__(self, manager: Any, new_task: Callable[..., Any]) -> None:
        self._manager = manager
        self._new_task = new_task

    def rate(self, jobs: int) -> float:
        began = time.perf_counter()
        self._run([f"/bin/true {number}" for number in range(jobs)])
        return jobs / (time.perf_counter() - began)

    def latencies(self, samples: int) -> list[float]:
        def sample() -> float:
            time.sleep(REST)
            began = time.time()
            return float(self._run([" ".join(STAMP)]).output) - began

        return [sample() for _ in range(samples + 1)][1:]

    def chain(self, length: int) -> float:
        """Its tasks depend on each other only through files, so each is submitted as the one before it returns."""
        began = time.perf_counter()
        for _ in range(length):
            self._run(["/bin/true"])
        return time.perf_counter() - began

    def _run(self, commands: list[str]) -> Any:
        """Returns the task that ended last."""
        return _finish(self._manager, (self._new_task(f"exec {command}", cores=1) for command in commands))[-1]


def _finish(manager: Any, tasks: Iterable[Any]) -> list[Any]:
    """Returns them in the order in which they ended."""
    ended = []
    for _ in [manager.submit(task) for task in tasks]:
        if not (task := manager.wait(PATIENCE)) or not task.successful():
            raise RuntimeError(f"a task ended with {task and (task.result, task.exit_code)}")
        ended.append(task)
    return ended


def _library_calls(vine: Any, manager: Any) -> Calls:
    """The worker keeps a library up on each core, whereas a `PythonTask` starts an interpreter for each call."""
    library = manager.create_library_from_functions("bench", increment, add_env=False, exec_mode="direct")
    library.set_cores(1)
    library.set_function_slots(1)
    manager.install_library(library)

    def call(numbers: range) -> list[int]:
        ended = _finish(manager, (vine.FunctionCall("bench", increment.__name__, number) for number in numbers))
        return [task.output for task in sorted(ended, key=lambda task: task.id)]

    return Calls(map=call, submit=call)


@contextmanager
def _manager() -> Iterator[_Bench | Calls]:
    isolation.furnish()
    os.environ["CATALOG_HOST"] = "127.0.0.1"  # In place of its makers' public catalogue.
    os.environ["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"  # A library is started as `python`.
    vine = import_module("ndcctools.taskvine")
    with vine.Manager(port=0) as manager:
        for name, value in _TUNING.items():
            manager.tune(name, value)
        worker = [f"{sys.prefix}/bin/vine_worker", f"--cores={sys.argv[1]}", "127.0.0.1", str(manager.port)]
        with subprocess.Popen(worker) as process:
            try:
                bench = _Bench(manager, vine.Task)
                bench.rate(10)
                yield _library_calls(vine, manager) if sys.argv[2] == "functions" else bench
            finally:
                process.terminate()


if __name__ == "__main__":
    serve(_manager)
