"""What a pilot costs a real JSS, and whether any of a great many is taken for dead while jobs run through them."""

import resource
import time
from collections.abc import Iterator

from jss.pilot.messages import HEARTBEAT, SILENCE
from muster.errors import MusterError
from muster.home import JSS
from muster.runtime import launcher
from muster_testbed.bench.harness import emulated_grid, emulated_pilots, usage, work
from muster_testbed.bench.harness.emulated_grid import Fleet, grow, running
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.grid import Grid

_HOLD = SILENCE + 2 * HEARTBEAT
"""The JSS looks for silent pilots once in a heartbeat."""
_QUIET = 2 * HEARTBEAT
_CONNECTIONS_EACH = 2
"""A real pilot opens a second one when it has files to move."""


def _under_load(grid: Grid, call: Fleet, setting: Setting, pilots: int) -> Iterator[Figure]:
    """Half of the pilots have one long job and only their heartbeats to send. Short jobs stream through the rest."""
    client, hold, before = grid.client, _HOLD * min(setting.scale, 1), running(grid)
    began, short = time.monotonic(), 0
    long = client.submit_many([f'Executable = "{emulated_pilots.SLEEP}"; Arguments = {{"{hold:f}"}};'] * (pilots // 2))
    while not short or time.monotonic() - began < hold:
        work.rate(client, 2 * pilots, short)
        short += 2 * pilots
    rate = short / (time.monotonic() - began)
    work.finish(client, long)
    census = call("census")
    if census["finished"] != short + len(long):
        raise MusterError(f"{short + len(long)} jobs are done, but the pilots finished {census['finished']}")
    yield Figure("held under load for", time.monotonic() - began, "s")
    yield Figure("pilots that ran a job", census["used"], "")
    yield Figure("pilots hung up on, or taken for dead", max(census["dropped"], len(before - running(grid))), "", 0)
    yield Figure("job rate with all connected", rate, "jobs/s")
    yield Figure("ceiling: slots kept full of one-minute jobs", 60 * rate, "slots")


def _measure(grid: Grid, call: Fleet, setting: Setting) -> Iterator[Figure]:
    pilots = emulated_grid.size(setting)
    grow(grid, call, 1)
    jss = [launcher.running(grid.home, [JSS])[JSS]]
    with_one, began = usage.resident(jss), time.monotonic()
    grow(grid, call, pilots)
    yield Figure("pilots connected", len(running(grid)), "")
    yield Figure("time to start and connect them", time.monotonic() - began, "s")
    cpu, began = usage.cpu_seconds(jss), time.monotonic()
    time.sleep(_QUIET * min(setting.scale, 1))
    share = (usage.cpu_seconds(jss) - cpu) / (time.monotonic() - began) / pilots
    memory = (usage.resident(jss) - with_one) / (pilots - 1)
    yield Figure("the JSS's CPU for each idle pilot", 1000 * share, "ms/s")
    yield Figure("the JSS's memory for each", 1024 * memory, "kB")
    yield from _under_load(grid, call, setting, pilots)
    if share > 0:
        yield Figure("ceiling: idle pilots in half a core", 0.5 / share, "pilots")
    if memory > 0:
        yield Figure("ceiling: pilots in 1 GB", 1024 / memory, "pilots")
    files, _ = resource.prlimit(jss[0], resource.RLIMIT_NOFILE)
    yield Figure(f"ceiling: pilots within the JSS's {files:,} open files", files // _CONNECTIONS_EACH, "pilots")


def measure(setting: Setting) -> Iterator[Figure]:
    with emulated_grid.started(setting) as (grid, call):
        yield from _measure(grid, call, setting)
