"""Dask's `LocalCluster`, with a single-threaded worker for each slot, in a namespace with only loopback."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any

from muster_testbed.bench.harness.calls import Calls, increment
from muster_testbed.bench.harness.figures import Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.bench.harness.subprocess_proxy import apart, serve
from muster_testbed.bench.peers import isolation

NAME = "Dask"
_TUNING = {
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-saturation": float("inf"),
    "distributed.worker.profile.enabled": False,
}
"""Tasks wait at the workers, where they stay, and are not profiled. That about triples the rate of `map`."""


def started(setting: Setting) -> AbstractContextManager[Callable[..., Any]]:
    """Its scheduler and its workers serve HTTP even with no dashboard."""
    if not (find_spec("dask") and find_spec("distributed")):
        raise Unavailable("it is not installed; `make bench` installs Muster's bench extra")
    return apart(__name__, setting.slots, parent=setting.parent, python=[*isolation.command(), sys.executable])


@contextmanager
def _cluster() -> Iterator[Calls]:
    isolation.furnish()
    import dask
    import dask.bag
    from distributed import Client, LocalCluster

    dask.config.set(_TUNING)
    size = {"n_workers": int(sys.argv[1]), "threads_per_worker": 1}
    with LocalCluster(**size, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        yield Calls(
            map=lambda numbers: client.gather(client.map(increment, numbers, pure=False)),
            submit=lambda numbers: client.gather([client.submit(increment, each, pure=False) for each in numbers]),
            chunks=lambda numbers: (
                dask.bag.from_sequence(numbers, npartitions=size["n_workers"]).map(increment).compute()
            ),
        )


if __name__ == "__main__":
    serve(_cluster)
