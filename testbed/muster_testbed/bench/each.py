"""Accepting a command for each line of a list of a million file names."""

from collections.abc import Iterator
from statistics import median

from muster.errors import MusterError
from muster.home import AGENT
from muster.runtime import launcher
from muster_testbed.bench.harness import usage, work
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.bench.harness.metered import metered

_LINES = 1_000_000


def _name(number: int) -> str:
    return f"data/run-{number // 1000:04}/sample_{number:07}.fastq.gz"


def _accept(setting: Setting, size: int) -> tuple[float, float, float]:
    """The seconds, and the peak memory of the client and of the agent."""
    with work.warm_grid(setting) as grid:
        (folder := grid.home.path / "bench").mkdir()
        with open(folder / "files.txt", "w") as file:
            file.writelines(f"{_name(number)}\n" for number in range(size))
        cost = metered(grid, folder, "submit", "--each", "files.txt", "--", "/bin/echo", "{}")
        sweep = grid.client.jobs()[-1]
        work.finish(grid.client, [f"{sweep.id}.0"])
        printed, last = grid.client.logs(f"{sweep.id}.0").decode(), grid.client.status(f"{sweep.id}.{size - 1}")
        if printed != f"{_name(0)}\n" or _name(size - 1) not in (last.parameters or {}).values():
            raise MusterError("the members were not given the lines of the list")
        return cost.seconds, cost.peak_megabytes, usage.peak(launcher.running(grid.home, [AGENT]).values())


def measure(setting: Setting) -> Iterator[Figure]:
    size = setting.scaled(_LINES)
    seconds, client, agent = map(median, zip(*(_accept(setting, size) for _ in range(setting.rounds)), strict=True))
    yield Figure(f"muster submit --each, {size:,} lines", seconds, "s", 5)
    yield Figure("the client's peak memory", client, "MB", 200)
    yield Figure("the agent's peak memory", agent, "MB", 200)
