"""The time from the Python call that submits a job to the start of its process, on a warm pilot."""

from collections.abc import Iterator

from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import hyperqueue

_SAMPLES = 60


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return work.latencies(grid.client, setting.scaled(_SAMPLES))


def _hyperqueue(setting: Setting) -> list[float]:
    with hyperqueue.started(setting) as call:
        return list(call("latencies", setting.scaled(_SAMPLES)))


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    interleaved = Interleaved(
        setting.rounds, {MUSTER: lambda: _muster(setting), hyperqueue.NAME: lambda: _hyperqueue(setting)}
    )
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(MUSTER, hyperqueue.NAME, at_most=1)
