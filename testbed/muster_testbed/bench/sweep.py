"""Accepting a sweep of a million jobs, running the first of them, and cancelling the rest."""

import time
from collections.abc import Iterator

from muster import State
from muster.errors import MusterError
from muster.home import AGENT
from muster.runtime import launcher
from muster_testbed.bench.harness import usage
from muster_testbed.bench.harness.figures import SWEEP, Figure, Setting
from muster_testbed.grid import Grid, temporary_grid, until

_SWEEP = 1_000_000


def _timed(grid: Grid, *arguments: object) -> float:
    began = time.perf_counter()
    if grid.run(*arguments, quiet=True):
        raise MusterError(f"muster {arguments[0]} failed")
    return time.perf_counter() - began


def measure(setting: Setting) -> Iterator[Figure]:
    ended = min(setting.jobs, _SWEEP // 2)
    with temporary_grid({"bench": {"cpus": setting.slots}}, setting.parent) as grid:
        file = grid.home.path / "sweep.jdl"
        file.write_text(SWEEP.format(size=_SWEEP))
        grid.client.jobs()
        yield Figure(f"muster submit, {_SWEEP:,} jobs", _timed(grid, "submit", file), "s", 2)
        began = time.perf_counter()
        grid.client.wait(f"1.{ended}")
        yield Figure(f"the first {ended:,} ran at", ended / (time.perf_counter() - began), "jobs/s")
        yield Figure("muster cancel", _timed(grid, "cancel", 1), "s", 2)
        until(lambda: grid.client.status(1).state is State.CANCELLED)
        yield Figure("the agent's peak memory", usage.peak(launcher.running(grid.home, [AGENT]).values()), "MB", 200)
