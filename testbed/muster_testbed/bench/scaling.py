"""Whether a member's time, and the memory of all Muster's processes, stay the same in a sweep ten times as large."""

from collections.abc import Iterator

from muster_testbed.bench.harness import usage, work
from muster_testbed.bench.harness.figures import Figure, Setting

_LARGER_BY = 10
_FLAT = 1.25
_COSTS = ("time for each", "ms"), ("peak memory", "MB")


def _cost(setting: Setting, size: int) -> tuple[float, float]:
    with work.warm_grid(setting) as grid:
        return 1000 / work.sweep_rate(grid.client, size), usage.peak(grid.processes())


def measure(setting: Setting) -> Iterator[Figure]:
    """The small sweep runs before the large one and after it, since the machine's speed drifts."""
    small, large = setting.jobs, _LARGER_BY * setting.jobs
    costs = zip(*(_cost(setting, size) for size in (small, large, small)), strict=True)
    for (what, unit), (before, of_large, after) in zip(_COSTS, costs, strict=True):
        of_small = (before + after) / 2
        yield Figure(first := f"{what} of {small:,}", of_small, unit)
        yield Figure(second := f"{what} of {large:,}", of_large, unit)
        yield Figure(f"{second} / {first}", of_large / of_small, "times", _FLAT)
