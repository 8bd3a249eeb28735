"""What an input folder of many small files costs a sweep, in time and in the databases."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import Interleaved

_MEMBERS = _FILES = 1000
_WITH, _WITHOUT = "With the folder", "Without it"


def _megabytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / (1 << 20)


def _rate(setting: Setting, sizes: list[tuple[float, float]] | None = None) -> list[float]:
    """Given `sizes`, the sweep has the folder, and each member fails unless it finds a file of its own there."""
    with work.warm_grid(setting) as grid, work.empty_folder(setting) as folder:
        if sizes is None:
            return [work.array_rate(grid, folder, setting.scaled(_MEMBERS), "--", "/usr/bin/test", "-n", "{}")]
        (folder / "data").mkdir()
        for number in range(1, setting.scaled(_FILES) + 1):
            (folder / "data" / f"{number}.txt").write_text(f"{number:>99}\n")
        words = "--input", "data", "--", "/usr/bin/test", "-s", "data/{}.txt"
        rate = work.array_rate(grid, folder, setting.scaled(_MEMBERS), *words)
        grid.halt()  # A write-ahead log is of one size however little is stored. This empties them into the databases.
        sizes.append((_megabytes(grid.home.path.rglob("*.db*")), _megabytes(grid.home.path.rglob("*"))))
        return [rate]


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    sizes: list[tuple[float, float]] = []
    interleaved = Interleaved(setting.rounds, {_WITH: lambda: _rate(setting, sizes), _WITHOUT: lambda: _rate(setting)})
    yield from interleaved.figures("jobs/s")
    yield from interleaved.ratio(_WITH, _WITHOUT, at_least=0.5)
    databases, home = max(sizes)
    yield Figure("all the databases afterwards", databases, "MB", 5)
    yield Figure("the whole home", home, "MB")
