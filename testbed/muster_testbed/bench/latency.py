"""The time from the Python call that submits a job to the start of its process, on a warm pilot."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType

from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import hyperqueue, taskvine

_SAMPLES = 60


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return work.latencies(grid.client, setting.scaled(_SAMPLES))


def _peer(setting: Setting, peer: ModuleType) -> list[float]:
    with peer.started(setting) as call:
        return list(call("latencies", setting.scaled(_SAMPLES)))


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    peers = {peer.NAME: partial(_peer, setting, peer) for peer in (hyperqueue, taskvine)}
    interleaved = Interleaved(setting.rounds, {MUSTER: lambda: _muster(setting), **peers})
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(MUSTER, hyperqueue.NAME, at_most=1)
    yield from interleaved.ratio(MUSTER, taskvine.NAME)
