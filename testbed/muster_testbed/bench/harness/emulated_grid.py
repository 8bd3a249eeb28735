"""Real daemons whose one site is a process of emulated pilots."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from muster.errors import MusterError
from muster_testbed.bench.harness import emulated_pilots, emulated_site
from muster_testbed.bench.harness.figures import Setting
from muster_testbed.bench.harness.subprocess_proxy import apart
from muster_testbed.grid import Grid, temporary_grid, until

Fleet = Callable[..., Any]


def size(setting: Setting) -> int:
    return max(setting.scaled(1000), 2)


def running(grid: Grid) -> set[str]:
    return {pilot.id for pilot in grid.client.pilots() if pilot.state == "running"}


def grow(grid: Grid, call: Fleet, pilots: int) -> None:
    grid.configure({"fleet": {"kind": emulated_site.KIND, "cpus": 1, "nodes": pilots, "warm": pilots}})
    if grid.run("up", quiet=True):
        raise MusterError("the daemons did not start")
    until(lambda: call("census")["connected"] >= pilots, timeout=300)
    until(lambda: len(running(grid)) == pilots)


@contextmanager
def started(setting: Setting) -> Iterator[tuple[Grid, Fleet]]:
    with temporary_grid({}, setting.parent) as grid, apart(emulated_pilots.__name__, parent=setting.parent) as call:
        paths = [str(emulated_site.plug_in(grid.home)), os.environ.get("PYTHONPATH")]
        grid.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        call("attend", str(grid.home.path))
        try:
            yield grid, call
        finally:
            grid.halt()  # While the pilots can still hear of it.
