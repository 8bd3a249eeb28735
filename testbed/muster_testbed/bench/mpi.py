"""The time for a small MPI job on warm pilots, from submission to done, beside that of a bare `mpiexec`."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import REST, Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import Interleaved
from muster_testbed.cluster.mpi import ON_LOOPBACK
from muster_testbed.cluster.tools import call
from muster_testbed.grid import temporary_grid

_RANKS = 4
_SAMPLES = 5
_PREFIX = Path(sysconfig.get_path("data"))
_ONE, _TWO, _BARE = "Muster, one pilot", "Muster, pilots at two sites", "mpiexec"


def _warm_samples(setting: Setting, job: Callable[[], object]) -> list[float]:
    def sample() -> float:
        time.sleep(REST)
        began = time.perf_counter()
        job()
        return time.perf_counter() - began

    return [sample() for _ in range(setting.scaled(_SAMPLES) + 1)][1:]


def _muster(setting: Setting, program: Path, names: list[str]) -> list[float]:
    site = {"cpus": _RANKS // len(names), "warm": 1, "interface": "lo", "setup": f"export {ON_LOOPBACK}"}
    description = f'JobType = "MPI"; CPUNumber = {_RANKS}; Executable = "{program}"; Arguments = {{"{_RANKS}"}};'
    with temporary_grid(dict.fromkeys(names, site), setting.parent) as grid:

        def job() -> None:
            (status,) = work.finish(grid.client, [grid.client.submit(description, require_match=True)])
            if sorted(status.sites) != names:
                raise MusterError(f"the MPI job ran at {status.sites}, and not at {names}")

        return _warm_samples(setting, job)


def _bare(setting: Setting, program: Path) -> list[float]:
    command = [_PREFIX / "bin/mpiexec", "-iface", "lo", "-n", _RANKS, program, _RANKS]
    environment = {**os.environ, **dict(word.split("=") for word in ON_LOOPBACK.split())}
    return _warm_samples(
        setting, lambda: subprocess.run(list(map(str, command)), env=environment, stdin=subprocess.DEVNULL, check=True)
    )


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    if not ((_PREFIX / "include/mpi.h").exists() and shutil.which("cc")):
        yield Absent("MPI", "it needs Muster's mpi extra, and a C compiler called `cc`")
        return
    with tempfile.TemporaryDirectory(prefix="muster-", dir=setting.parent) as folder:
        program, source, lib = (
            Path(folder, "barrier").absolute(),
            Path(__file__).with_name("barrier.c"),
            _PREFIX / "lib",
        )
        call(
            "cc",
            source,
            f"-I{_PREFIX}/include",
            f"-L{lib}",
            f"-Wl,-rpath,{lib}",
            "-lmpi",
            "-o",
            program,
            env=os.environ,
        )
        interleaved = Interleaved(
            setting.rounds,
            {
                _ONE: lambda: _muster(setting, program, ["bench"]),
                _TWO: lambda: _muster(setting, program, ["north", "south"]),
                _BARE: lambda: _bare(setting, program),
            },
        )
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(_ONE, _BARE, at_most=2)
    yield from interleaved.ratio(_TWO, _BARE, at_most=2)
