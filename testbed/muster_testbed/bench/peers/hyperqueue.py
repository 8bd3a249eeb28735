"""HyperQueue's server, worker and Python client, with no journal, in a network namespace that has only loopback."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from muster_testbed.bench.harness.figures import REST, STAMP, Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.bench.harness.subprocess_proxy import apart, serve
from muster_testbed.bench.peers import isolation

NAME = "HyperQueue"


def started(setting: Setting) -> AbstractContextManager[Callable[..., Any]]:
    """It has no option to listen on loopback alone, and whoever reaches it can try to run programs."""
    if not find_spec("hyperqueue"):
        raise Unavailable("it is not installed; `make bench` installs Muster's bench extra")
    return apart(__name__, setting.slots, parent=setting.parent, python=[*isolation.command(), sys.executable])


class _Unfinished(Exception):
    pass


class _Bench:
    """The tasks of a measurement go in one job and keep no output, which is its fastest way."""

    def __init__(self, client: Any, new_job: Callable[[], Any]) -> None:
        self._client = client
        self._new_job = new_job

    def rate(self, jobs: int) -> float:
        job = self._new_job()
        for number in range(jobs):
            job.program(["/bin/true", str(number)], stdout=None, stderr=None)
        return jobs / self._seconds(job, pause=0.02)

    def latencies(self, samples: int) -> list[float]:
        def sample(file: Path) -> float:
            job = self._new_job()
            job.program(STAMP, stdout=str(file), stderr=None)
            time.sleep(REST)
            began = time.time()
            self._seconds(job, pause=REST)
            return float(file.read_text()) - began

        return [sample(Path(f"stamp{number}").absolute()) for number in range(samples + 1)][1:]

    def chain(self, length: int) -> float:
        job = self._new_job()
        last: list[object] = []
        for _ in range(length):
            last = [job.program(["/bin/true"], stdout=None, stderr=None, deps=last)]
        return self._seconds(job, pause=0.005)

    def _seconds(self, job: Any, pause: float) -> float:
        """Its own wait asks once a second, which would be counted against it. So that is cut short, and begun anew."""

        def on_progress(jobs: dict[int, dict[str, Any]]) -> None:
            if not all(each["completed"] for each in jobs.values()):
                raise _Unfinished

        began = time.perf_counter()
        number = self._client.submit(job).id
        while True:
            time.sleep(pause)
            with suppress(_Unfinished):
                if self._client.connection.wait_for_jobs([number], on_progress):
                    raise RuntimeError(f"tasks failed: {self._client.connection.get_failed_tasks([number])}")
                return time.perf_counter() - began


@contextmanager
def _cluster() -> Iterator[_Bench]:
    isolation.furnish()
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    with LocalCluster(os.getcwd(), WorkerConfig(cores=int(sys.argv[1]))) as cluster:
        bench = _Bench(cluster.client(), Job)
        bench.rate(10)
        yield bench


if __name__ == "__main__":
    serve(_cluster)
