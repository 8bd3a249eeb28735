"""How long the agent takes to give a page of jobs from a long history."""

import statistics
import time
from collections.abc import Iterator

from muster import State
from muster.messages.queries import SearchJobs
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.grid import Grid, temporary_grid

_JOBS, _AT_ONCE = 100_000, 5000
_SEARCHES = {
    "the newest 50": SearchJobs(),
    "the oldest 50": SearchJobs(before=51),
    "50 of a state that only the oldest have": SearchJobs((State.HELD,)),
    "a name that none has, through all of them": SearchJobs(name="absent"),
}


def _milliseconds(grid: Grid, search: SearchJobs) -> float:
    began, before = time.perf_counter(), search.before
    while not (found := grid.client.ask(SearchJobs(search.states, search.name, before=before))).jobs and found.next:
        before = found.next
    return 1000 * (time.perf_counter() - began)


def measure(setting: Setting) -> Iterator[Figure]:
    jobs = setting.scaled(_JOBS)
    with temporary_grid({"bench": {"cpus": 1}}, setting.parent) as grid:
        for first in range(0, jobs, _AT_ONCE):
            ids = grid.client.submit_many(['Executable = "/bin/true";'] * min(_AT_ONCE, jobs - first), hold=True)
            grid.client.cancel(ids if first else ids[100:])
        grid.client.events(jobs)  # By now the JSS has caught up, and leaves the CPUs free.
        for what, search in _SEARCHES.items():
            yield Figure(
                f"of {jobs:,} jobs, {what}", statistics.median(_milliseconds(grid, search) for _ in range(9)), "ms"
            )
