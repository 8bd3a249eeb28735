"""The time that two commands take, from their start to their exit, beside that of an interpreter that does nothing."""

import compileall
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import Interleaved
from muster_testbed.grid import Grid, temporary_grid

_SAMPLES = 10
_PACKAGES = ("muster_agent", "muster_broker", "jdl", "jss", "muster")
_STATUS, _RUN, _NOTHING = "muster status ID", "first muster run -- true", "python -c pass"


def _seconds(command: list[str], grid: Grid | None = None) -> float:
    environment, folder = (grid.environment, grid.home.path) if grid else (None, None)
    began = time.perf_counter()
    # With a timeout, `run` would look for the exit only now and then.
    subprocess.run(command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - began


def _muster(grid: Grid, *arguments: str) -> float:
    script = Path(sysconfig.get_path("scripts"), "muster")
    return _seconds([sys.executable, str(script), *arguments] if script.exists() else grid.command(*arguments), grid)


def _status(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return [_muster(grid, "status", "1") for _ in range(setting.scaled(_SAMPLES))]


def _first_run(setting: Setting) -> list[float]:
    with temporary_grid({}, setting.parent) as grid:
        grid.home.config_file.unlink()  # As a new user has it.
        return [_muster(grid, "run", "--", "true")]


def _nothing(setting: Setting) -> list[float]:
    return [_seconds([sys.executable, "-c", "pass"]) for _ in range(setting.scaled(_SAMPLES))]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    for package in _PACKAGES:  # As pip does for a wheel.
        compileall.compile_dir(import_module(package).__path__[0], quiet=2)
    interleaved = Interleaved(
        setting.rounds,
        {_STATUS: lambda: _status(setting), _NOTHING: lambda: _nothing(setting), _RUN: lambda: _first_run(setting)},
    )
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(_STATUS, _NOTHING, at_most=8)
    yield from interleaved.ratio(_RUN, _NOTHING, at_most=80)
