"""Fetching the outputs of a large sweep, each of whose members has one small file."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from muster.errors import MusterError
from muster.home import AGENT, JSS
from muster.runtime import launcher
from muster_testbed.bench.harness import usage, work
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.bench.harness.metered import metered
from muster_testbed.grid import Grid

_MEMBERS = 10_000
_SWEEP = """
JobType = "Parametric"; Parameters = {size}; Executable = "/bin/echo"; Arguments = {{"_PARAM_"}};
StdOutput = "result-_PARAM_.txt"; OutputSandbox = {{"result-_PARAM_.txt"}};
"""


def _fetch(grid: Grid, sweep: str, size: int, folder: Path, flat: bool) -> tuple[float, float]:
    """The CPU time of the client and the daemons together, and the time from start to exit."""
    daemons = launcher.running(grid.home, [AGENT, JSS]).values()
    before = usage.cpu_seconds(daemons)
    cost = metered(grid, grid.home.path, "output", sweep, "--dir", folder, *(["--flat"] if flat else []))
    cpu_seconds = cost.cpu_seconds + usage.cpu_seconds(daemons) - before
    for number in range(size):
        path = folder / ("" if flat else str(number)) / f"result-{number}.txt"
        if not path.is_file() or path.read_text() != f"{number}\n":
            raise MusterError(f"{path} was not fetched as it was written")
    return cpu_seconds, cost.seconds


def measure(setting: Setting) -> Iterator[Figure]:
    size = setting.scaled(_MEMBERS)
    with work.warm_grid(setting) as grid:
        [sweep] = work.run(grid.client, [_SWEEP.format(size=size)])
        for flat in (False, True):
            folders = (grid.home.path / f"fetched-{flat}-{number}" for number in range(setting.rounds))
            samples = [_fetch(grid, sweep.id, size, folder, flat) for folder in folders]
            what = f"muster output{' --flat' if flat else ''}, {size:,} members"
            yield Figure(f"{what}, CPU time", median(each[0] for each in samples), "s", 3)
            yield Figure(f"{what}, start to exit", median(each[1] for each in samples), "s")
