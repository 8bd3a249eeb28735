"""The rate of jobs that each write one small file, from their submission until all the files are delivered."""

from collections.abc import Iterator
from pathlib import Path

from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved

_SCRIPT = "echo {} > out-{}.txt"


def check(folder: Path, size: int) -> None:
    found = {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}
    if wrong := found.items() ^ {f"out-{number}.txt": f"{number}\n" for number in range(1, size + 1)}.items():
        raise MusterError(f"the output {next(iter(wrong))[0]} is missing, wrong or unexpected")


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid, work.empty_folder(setting) as folder:
        rate = work.array_rate(grid, folder, setting.jobs, "--output", "out-{}.txt", "--", "sh", "-c", _SCRIPT)
        check(folder, setting.jobs)
        return [rate]


def _xargs(setting: Setting) -> list[float]:
    with work.empty_folder(setting) as folder:
        rate = work.xargs_rate(setting, "sh", "-c", _SCRIPT.replace("{}", "$0"), folder=folder)
        check(folder, setting.jobs)
        return [rate]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    xargs = f"xargs -P{setting.slots} sh -c"
    interleaved = Interleaved(setting.rounds, {MUSTER: lambda: _muster(setting), xargs: lambda: _xargs(setting)})
    yield from interleaved.figures("jobs/s")
    yield from interleaved.ratio(MUSTER, xargs, at_least=0.5)
