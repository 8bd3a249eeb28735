"""Parsl's high-throughput executor on loopback, with one warm pool of workers and no logs or checkpoints."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any

from muster_testbed.bench.harness.calls import Calls, increment, through_futures
from muster_testbed.bench.harness.figures import Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.bench.harness.subprocess_proxy import apart, serve

NAME = "Parsl"


def started(setting: Setting) -> AbstractContextManager[Callable[..., Any]]:
    if not find_spec("parsl"):
        raise Unavailable("it is not installed; `make bench` installs Muster's bench extra")
    return apart(__name__, setting.slots, parent=setting.parent)


def _true(*after: object) -> None:
    """A `bash_app` would start a shell as well."""
    import subprocess  # A worker gets the function without its module.

    subprocess.run(["/bin/true"], check=True)


class _Bench(Calls):
    def __init__(self, app: Callable[..., Any], function: Callable[..., Any]) -> None:
        """It has no `map`, so every call is submitted by itself."""
        super().__init__(map=through_futures(function), submit=through_futures(function))
        self._app = app

    def chain(self, length: int) -> float:
        began = time.perf_counter()
        last = self._app()
        for _ in range(length - 1):
            last = self._app(last)
        last.result()
        return time.perf_counter() - began


@contextmanager
def _kernel() -> Iterator[_Bench]:
    import parsl

    slots = int(sys.argv[1])
    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1",  # Without one, it listens everywhere and asks a web service for its address.
        max_workers_per_node=slots,
        cores_per_worker=1 / slots,
        poll_period=1,
    )
    with parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False, strategy="none")):
        app = parsl.python_app(_true)
        for future in [app() for _ in range(10 * slots)]:
            future.result()
        yield _Bench(app, parsl.python_app(increment))


if __name__ == "__main__":
    serve(_kernel)
