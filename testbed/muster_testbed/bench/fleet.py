"""The rate of a sweep over many emulated pilots, which run nothing, so that the agent and the JSS are the limit."""

from collections.abc import Iterator

from muster.errors import MusterError
from muster_testbed.bench.harness import emulated_grid, work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import first_release

_LARGER_BY = 3
"""So that each pilot gets tens of members."""


def _muster(setting: Setting, pilots: int, size: int) -> list[float]:
    with emulated_grid.started(setting) as (grid, call):
        emulated_grid.grow(grid, call, pilots)
        rate = work.sweep_rate(grid.client, size)
        if (census := call("census"))["finished"] != size or census["dropped"]:
            raise MusterError(f"a sweep of {size} left the pilots with {census}")
        return [rate]


def _first_release(setting: Setting, pilots: int, size: int) -> list[float]:
    with first_release.started(setting) as call:
        return [call("fleet_rate", pilots, size)]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    same = setting, emulated_grid.size(setting), _LARGER_BY * setting.jobs
    interleaved = Interleaved(
        setting.rounds, {MUSTER: lambda: _muster(*same), first_release.NAME: lambda: _first_release(*same)}
    )
    yield from interleaved.figures("jobs/s")
    yield from interleaved.ratio(MUSTER, first_release.NAME, at_least=3)
