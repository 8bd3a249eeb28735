"""Running one `muster` command, and learning what it took."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from muster.errors import MusterError
from muster_testbed.grid import Grid

# A child's peak memory begins at its parent's, so the command gets a small parent of its own.
_METER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def metered(grid: Grid, folder: Path, *arguments: object) -> Cost:
    command = [sys.executable, "-S", "-c", _METER, *grid.command(*arguments)]
    done = subprocess.run(
        command, env=grid.environment, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise MusterError(f"muster {arguments[0]} failed: {done.stderr.strip()}")
    return Cost(*map(float, done.stdout.split()))
