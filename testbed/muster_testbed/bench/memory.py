"""What the daemons and a pilot hold and do when idle, and how they grow over many jobs and over a large file."""

import filecmp
import os
import shutil
import time
from collections.abc import Iterator

from muster.errors import MusterError
from muster.home import AGENT, BROKER, JSS, SUPERVISOR
from muster.runtime import launcher
from muster_testbed.bench.harness import usage, work
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.grid import Grid, temporary_grid, until

_JOBS, _BATCHES = 100_000, 50
_MEGABYTES, _SMALLER_BY = 1024, 32
_IDLE = 10
_FLAT = 10
"""MB. A leak of 105 bytes a job would pass it, and so would holding a hundredth of the file."""
_DAEMONS, _PILOT = "daemons", "pilot"

Groups = dict[str, list[int]]


def _idle(grid: Grid, groups: Groups, seconds: float) -> Iterator[Figure]:
    keepers = [pid for pid, command in grid.processes().items() if " keep " in command]
    every = [*groups[_DAEMONS], *groups[_PILOT], *keepers]
    time.sleep(seconds / 5)
    began, cpu, wake_ups = time.monotonic(), usage.cpu_seconds(every), usage.wake_ups(every)
    time.sleep(seconds)
    cpu, wake_ups = usage.cpu_seconds(every) - cpu, usage.wake_ups(every) - wake_ups
    seconds = time.monotonic() - began
    yield Figure("idle daemons and supervisor, summed RSS", usage.resident(groups[_DAEMONS]), "MB", 150)
    yield Figure("idle daemons and supervisor, PSS", usage.proportional(groups[_DAEMONS]), "MB")
    yield Figure("a pilot, RSS", usage.resident(groups[_PILOT]), "MB", 25)
    yield Figure("a pilot, PSS", usage.proportional(groups[_PILOT]), "MB")
    if keepers:
        yield Figure("a keeper, RSS", usage.resident(keepers[:1]), "MB")
        yield Figure("a keeper, PSS", usage.proportional(keepers[:1]), "MB")
    yield Figure("idle CPU, all of them", 100 * cpu / seconds, "% of a core", 1)
    yield Figure("idle wake-ups, all of them", wake_ups / seconds, "a second")


def _over_jobs(grid: Grid, groups: Groups, jobs: int) -> Iterator[Figure]:
    """Growth counts from after two batches, which bring queues and caches to their working size."""
    batch = -(-jobs // _BATCHES)
    for first in (-2 * batch, -batch):
        work.rate(grid.client, batch, first)
    before = {name: usage.resident(pids) for name, pids in groups.items()}
    for first in range(0, jobs, batch):
        work.rate(grid.client, min(batch, jobs - first), first)
    for name, pids in groups.items():
        yield Figure(f"growth over {jobs:,} jobs, {name}", usage.resident(pids) - before[name], "MB", _FLAT)


def _send_and_fetch(grid: Grid, megabytes: int) -> None:
    folder = grid.home.folder("transfer")
    with open(folder / "in", "wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(1 << 20))
    description = 'Executable = "/bin/cp"; Arguments = "in out"; InputSandbox = "in"; OutputSandbox = "out";'
    (status,) = work.finish(grid.client, [grid.client.submit(description, base_dir=folder)])
    grid.client.output(status.id, folder)
    if not filecmp.cmp(folder / "in", folder / "out", shallow=False):
        raise MusterError("the file came back changed")
    shutil.rmtree(folder)


def _over_a_transfer(grid: Grid, groups: Groups, megabytes: int) -> Iterator[Figure]:
    """It is the peak that counts, since memory that held the file would be free again afterwards.

    A small file goes first. What that takes is buffers, and only what the large one takes beyond it is growth.
    """
    small = -(-megabytes // _SMALLER_BY)
    usage.forget_peak(pid for pids in groups.values() for pid in pids)
    peaks = {name: usage.peak(pids) for name, pids in groups.items()}
    for size, what, bound in ((small, "buffers for", None), (megabytes, "further growth over", _FLAT)):
        _send_and_fetch(grid, size)
        for name, pids in groups.items():
            before, peaks[name] = peaks[name], usage.peak(pids)
            yield Figure(f"{what} {size:,} MB in and out, {name}", peaks[name] - before, "MB", bound)


def measure(setting: Setting) -> Iterator[Figure]:
    # A pilot that is kept warm stays the same process throughout.
    with temporary_grid({"bench": {"cpus": setting.slots, "warm": 1}}, setting.parent) as grid:
        work.run(grid.client, [work.TRUE] * setting.slots)
        until(lambda: launcher.running(grid.home, [SUPERVISOR]))
        groups = {
            _DAEMONS: list(launcher.running(grid.home, [AGENT, JSS, BROKER, SUPERVISOR]).values()),
            _PILOT: [pilot.pid for pilot in grid.client.pilots() if pilot.pid],
        }
        yield from _idle(grid, groups, max(_IDLE * setting.scale, 0.25))
        # First, or it could hide in memory that the jobs had freed.
        yield from _over_a_transfer(grid, groups, setting.scaled(_MEGABYTES))
        yield from _over_jobs(grid, groups, setting.scaled(_JOBS))
