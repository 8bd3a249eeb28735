"""The rate of `/bin/true` jobs, from their submission until all are done. Muster's are written as people write them."""

import subprocess
import time
from collections.abc import Iterator

from muster import State
from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import htcondor, hyperqueue

_SWEEP = "Muster, as one sweep"
_REQUIREMENTS = 'Requirements = other.TotalCPUs >= 1 && other.OpSys == "LINUX";'
_HTCONDOR_SHARE = 0.03
"""All the jobs would take it over ten minutes."""


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return [work.rate(grid.client, setting.jobs, attributes=_REQUIREMENTS)]


def _sweep(setting: Setting) -> list[float]:
    description = f'JobType = "Parametric"; Parameters = {setting.jobs}; {work.TRUE} Arguments = "_PARAM_";'
    with work.warm_grid(setting) as grid:
        began = time.perf_counter()
        (status,) = work.run(grid.client, [description])
        seconds = time.perf_counter() - began
    if status.counts != {State.DONE: setting.jobs}:
        raise MusterError(f"the sweep of {setting.jobs} ended with {status.counts}")
    return [setting.jobs / seconds]


def _hyperqueue(setting: Setting) -> list[float]:
    with hyperqueue.started(setting) as call:
        return [call("rate", setting.jobs)]


def _xargs(setting: Setting) -> list[float]:
    began = time.perf_counter()
    subprocess.run(["xargs", f"-P{setting.slots}", "-n1", "/bin/true"], input=b"x\n" * setting.jobs, check=True)
    return [setting.jobs / (time.perf_counter() - began)]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    xargs, few = f"xargs -P{setting.slots}", max(setting.slots, round(setting.jobs * _HTCONDOR_SHARE))
    interleaved = Interleaved(
        setting.rounds,
        {
            MUSTER: lambda: _muster(setting),
            _SWEEP: lambda: _sweep(setting),
            hyperqueue.NAME: lambda: _hyperqueue(setting),
            htcondor.NAME: lambda: [htcondor.rate(setting, few)],
            xargs: lambda: _xargs(setting),
        },
        once=(_SWEEP, htcondor.NAME),
    )
    yield from interleaved.figures("jobs/s")
    yield from interleaved.ratio(MUSTER, hyperqueue.NAME, at_least=1.5)
    yield from interleaved.ratio(MUSTER, htcondor.NAME, at_least=30)
    yield from interleaved.ratio(MUSTER, xargs, at_least=0.45)
