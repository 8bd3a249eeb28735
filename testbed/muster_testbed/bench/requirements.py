"""The rate of jobs whose descriptions hold an expression, and so take no short cut past the parser."""

from collections.abc import Iterator

from muster_testbed.bench import jobs
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Turns

_REQUIREMENTS = 'Requirements = other.TotalCPUs >= 1 && other.OpSys == "LINUX";'


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return [work.rate(grid.client, setting.jobs, attributes=_REQUIREMENTS)]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    xargs = f"xargs -P{setting.slots}"
    turns = Turns(setting.rounds, {MUSTER: lambda: _muster(setting), xargs: lambda: jobs.xargs_rate(setting)})
    yield from turns.figures("jobs/s")
    yield from turns.ratio(MUSTER, xargs)
