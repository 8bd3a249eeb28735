"""Muster's first release, taken from the checkout's history, with the emulated pilots of its own testbed."""

import compileall
import gc
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from muster_testbed.bench.harness.figures import SWEEP, Setting
from muster_testbed.bench.harness.interleave import Unavailable
from muster_testbed.bench.harness.subprocess_proxy import apart, serve

REVISION = "c38b371"
NAME = f"Release {REVISION}"


@contextmanager
def started(setting: Setting) -> Iterator[Callable[..., Any]]:
    """It runs on this Python and its libraries, with its own packages first on the path."""
    try:
        archive = subprocess.run(
            ["git", "archive", REVISION], cwd=Path(__file__).parents[4], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable("git does not find it; run this from a clone that has the whole history") from None
    with tempfile.TemporaryDirectory(prefix="muster-", dir=setting.parent) as folder:
        subprocess.run(["tar", "-x", "--exclude=tests", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder, quiet=2)
        with apart(__name__, parent=setting.parent, imports_from=[Path(folder).absolute()]) as call:
            yield call


class _Bench:
    def __init__(self, grid: Any, fleet: Any) -> None:
        self._grid = grid
        self._fleet = fleet

    def fleet_rate(self, pilots: int, size: int) -> float:
        client, work = self._grid.client, import_module("testbed.bench.work")
        import_module("testbed.bench.pilots")._grow(self._grid, lambda _: self._fleet.census(), pilots)
        began = time.perf_counter()
        work.run(client, [SWEEP.format(size=size)])
        seconds = time.perf_counter() - began
        if (census := self._fleet.census())["finished"] != size or census["dropped"]:
            raise RuntimeError(f"a sweep of {size} left the pilots with {census}")
        return size / seconds


def _end_jobs_at_once(pilot: Any) -> None:
    """As today's emulation does. Its own sends a frame for each job, which would count against its JSS."""
    messages = import_module("jss.pilot.messages")
    while pilot._queue:
        attempt, _ = pilot._queue.popitem()
        pilot.finished += 1
        pilot._say(attempt, messages.Started(attempt, time.time()))
        pilot._say(attempt, messages.Finished(attempt, messages.Cause.EXIT, 0, time=time.time()))


@contextmanager
def _grid() -> Iterator[_Bench]:
    site, fleet = import_module("testbed.bench.emulated_site"), import_module("testbed.bench.fleet")
    fleet._Pilot._fill_slots = _end_jobs_at_once
    gc.disable()
    with import_module("testbed.grid").temporary_grid({}) as grid, fleet._fleet() as pilots:
        grid.environment["PYTHONPATH"] += f":{site.plug_in(grid.home)}"
        pilots.attend(str(grid.home.path))
        try:
            yield _Bench(grid, pilots)
        finally:
            grid.halt()


if __name__ == "__main__":
    serve(_grid)
