"""The work that several benchmarks give to Muster, and the check that it was really done."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from muster import Client, State
from muster.errors import MusterError
from muster.messages.agent import JobStatus
from muster_testbed.bench.harness.figures import Setting
from muster_testbed.grid import Grid, temporary_grid

TRUE = 'Executable = "/bin/true";'
STAMP = ["/bin/date", "+%s.%N"]
"""A program that says when it ran."""
REST = 0.02
"""Between two samples, so that each finds its system idle."""
PATIENCE = 900


@contextmanager
def warm_grid(setting: Setting) -> Iterator[Grid]:
    """A new home with default settings, whose daemons and pilot are up."""
    with temporary_grid({"bench": {"cpus": setting.slots}}, setting.parent) as grid:
        run(grid.client, [TRUE] * setting.slots)
        yield grid


def run(client: Client, descriptions: Iterable[str]) -> list[JobStatus]:
    return finish(client, client.submit_many(descriptions))


def finish(client: Client, ids: list[str]) -> list[JobStatus]:
    """Wait for jobs or groups, which must be done, and at their first attempt."""
    statuses = client.wait(ids, timeout=PATIENCE)
    if wrong := [status for status in statuses if status.state is not State.DONE or status.attempts > 1]:
        raise MusterError(f"{len(wrong)} jobs were not done at their first attempt: {wrong[0]}")
    return statuses


def rate(client: Client, jobs: int, first: int = 0, attributes: str = "") -> float:
    """Jobs a second, from the submission to the last status."""
    # No two descriptions are the same, so that each is read, as those of real jobs are.
    descriptions = [f'{TRUE} Arguments = "{number}";{attributes}' for number in range(first, first + jobs)]
    began = time.perf_counter()
    run(client, descriptions)
    return jobs / (time.perf_counter() - began)


def latencies(client: Client, samples: int) -> list[float]:
    """Seconds from the call that submits a job to the time that its process prints."""
    description = f'Executable = "{STAMP[0]}"; Arguments = {{"{STAMP[1]}"}};'

    def sample() -> float:
        time.sleep(REST)
        began = time.time()
        job = client.submit(description)
        finish(client, [job])
        return float(client.logs(job)) - began

    return [sample() for _ in range(samples + 1)][1:]
