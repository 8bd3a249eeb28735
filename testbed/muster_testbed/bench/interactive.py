"""How soon an interactive MPI job starts when every slot is busy, beside how soon it does on idle pilots."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import click

from muster import State
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.grid import Grid, temporary_grid, until

_RANKS = 4
_ROUNDS = 15
_TARGET = 2
_SITE = {"cpus": _RANKS // 2, "warm": 1}
_INTERACTIVE = f"""
JobType = "MPI"; CPUNumber = {_RANKS}; Interactive = true; Executable = "/bin/date"; Arguments = {{"+%s.%N"}};
"""
_BATCH = """
Executable = "/bin/sh"; Arguments = {{"-c", "until [ -e '{gate}' ]; do sleep 0.25; done"}};
"""


def _time_to_start(grid: Grid) -> float:
    """From the call that submits it to the moment that its last rank runs, as that rank tells it."""
    began = time.time()
    (status,) = grid.client.wait([grid.client.submit(_INTERACTIVE, require_match=True)], timeout=120)
    if status.state is not State.DONE or len(status.sites) != 2:
        raise click.ClickException(f"the interactive job did not run over both sites: {status}")
    return max(map(float, grid.client.logs(status.id).split())) - began


def _time_when_busy(grid: Grid, gate: Path) -> float:
    client = grid.client
    batch = client.submit_many([_BATCH.format(gate=gate)] * _RANKS)
    until(lambda: all(status.state is State.RUNNING for status in client.statuses(batch)))
    seconds = _time_to_start(grid)
    gate.touch()
    if wrong := [each for each in client.wait(batch, timeout=120) if (each.state, each.attempts) != (State.DONE, 1)]:
        raise click.ClickException(f"a batch job was not done at its first attempt: {wrong[0]}")
    return seconds


def measure(setting: Setting) -> Iterator[Figure]:
    """The two cases take turns, so that other load on the machine falls on both alike."""
    with temporary_grid({"north": _SITE, "south": _SITE}, setting.parent) as grid:
        _time_to_start(grid)  # This one waits for the daemons and the pilots.
        gates = [grid.home.path / f"gate{number}" for number in range(setting.scaled(_ROUNDS))]
        rounds = [(_time_to_start(grid), _time_when_busy(grid, gate)) for gate in gates]
    idle, busy = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    yield Figure(f"{_RANKS} ranks over two sites, on idle warm pilots", idle, "ms")
    yield Figure("with every slot busy", busy, "ms")
    yield Figure("busy against idle", busy / idle, "times", _TARGET)
