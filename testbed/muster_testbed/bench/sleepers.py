"""What a pilot and its keepers hold and do for a large node's worth of jobs that only sleep."""

import time
from collections.abc import Iterator

from jss.pilot.process import tree
from muster import State
from muster_testbed.bench.harness import usage
from muster_testbed.bench.harness.figures import PATIENCE, Figure, Setting
from muster_testbed.grid import Grid, temporary_grid, until

_JOBS, _SECONDS = 128, 15
_SLEEP = 'Executable = "/bin/sleep"; Arguments = {"3600"};'
_KINDS = {"jobs": "", "jobs with a memory limit": "Memory = 20;"}


def _cost(grid: Grid, kind: str, jobs: int, seconds: float) -> Iterator[Figure]:
    ids = grid.client.submit_many([_SLEEP + _KINDS[kind]] * jobs)
    until(lambda: sum(each.state is State.RUNNING for each in grid.client.jobs(active_only=True)) == jobs)
    (pilot,) = (each.pid for each in grid.client.pilots() if each.pid)

    def keepers() -> list[int]:
        return [each.pid for each in tree.processes() if each.parent == pilot]

    until(lambda: len(tree.descendants(of=keepers())) == jobs, timeout=PATIENCE)
    time.sleep(seconds / 5)
    own = [pilot, *keepers()]
    began, cpu = time.monotonic(), usage.cpu_seconds(own)
    time.sleep(seconds)
    share = (usage.cpu_seconds(own) - cpu) / (time.monotonic() - began)
    yield Figure(f"CPU for {jobs} {kind}", 100 * share, "% of a core", 2)
    yield Figure(f"PSS for each of {jobs} {kind}", usage.proportional(own) / jobs, "MB", 3)
    yield Figure(f"summed RSS for each of {jobs} {kind}", usage.resident(own) / jobs, "MB")
    grid.client.cancel(ids)
    until(lambda: not tree.descendants(of=keepers()))


def measure(setting: Setting) -> Iterator[Figure]:
    jobs = setting.scaled(_JOBS)
    with temporary_grid({"bench": {"cpus": jobs, "warm": 1}}, setting.parent) as grid:
        for kind in _KINDS:
            yield from _cost(grid, kind, jobs, max(_SECONDS * setting.scale, 0.25))
