"""The rate of `/bin/true` jobs, from their submission until all are done. Muster's are written as people write them."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType

from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import Interleaved
from muster_testbed.bench.peers import htcondor, hyperqueue, taskvine

_ARRAY, _SWEEP, _SEPARATE = "muster submit --array", "A JDL sweep", "Separate descriptions"
_REQUIREMENTS = 'Requirements = other.TotalCPUs >= 1 && other.OpSys == "LINUX";'
_HTCONDOR_SHARE = 0.03
"""All the jobs would take it over ten minutes."""


def _array(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid, work.empty_folder(setting) as folder:
        return [work.array_rate(grid, folder, setting.jobs, "--", "/bin/true", "{}")]


def _sweep(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return [work.sweep_rate(grid.client, setting.jobs)]


def _separate(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return [work.rate(grid.client, setting.jobs, attributes=_REQUIREMENTS)]


def _peer(setting: Setting, peer: ModuleType) -> list[float]:
    with peer.started(setting) as call:
        return [call("rate", setting.jobs)]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    xargs, few = f"xargs -P{setting.slots}", max(setting.slots, round(setting.jobs * _HTCONDOR_SHARE))
    peers = {peer.NAME: partial(_peer, setting, peer) for peer in (hyperqueue, taskvine)}
    interleaved = Interleaved(
        setting.rounds,
        {
            _ARRAY: lambda: _array(setting),
            _SWEEP: lambda: _sweep(setting),
            xargs: lambda: [work.xargs_rate(setting, "/bin/true")],
            _SEPARATE: lambda: _separate(setting),
            **peers,
            htcondor.NAME: lambda: [htcondor.rate(setting, few)],
        },
        once=[htcondor.NAME],
    )
    yield from interleaved.figures("jobs/s")
    best = max(peers, key=lambda name: interleaved.medians.get(name, 0))
    for sweep in (_ARRAY, _SWEEP):
        yield from interleaved.ratio(sweep, xargs, at_least=0.65)
        yield from interleaved.ratio(sweep, best, at_least=2.5)
    yield from interleaved.ratio(_SEPARATE, xargs, at_least=0.45)
    yield from interleaved.ratio(_SEPARATE, hyperqueue.NAME, at_least=1.5)
    yield from interleaved.ratio(_SEPARATE, htcondor.NAME, at_least=30)
