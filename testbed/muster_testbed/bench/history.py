"""Rate, latency and restart time with many ended and waiting jobs stored, beside those of an empty home."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

from muster import Client, State
from muster.errors import MusterError
from muster.messages.queries import SearchJobs
from muster_testbed.bench.harness import clone_history, work
from muster_testbed.bench.harness.figures import Figure, Setting
from muster_testbed.grid import Grid, until

_ENDED, _WAITING = 1_000_000, 100_000
_SAMPLES = 40
_ENDS = f'{work.TRUE} Arguments = "{clone_history.MARK}";'
_WAITS = f"{_ENDS} Requirements = other.Memory > 1000000000;"
_RATE, _LATENCY, _RESTART = "rate", "latency", "restart"

Samples = dict[str, list[float]]


def _fill(grid: Grid, ended: int, waiting: int) -> None:
    """Bring the home up to so many of each."""
    with Client(grid.home.path, on_warning=lambda _: None) as client:
        (done,) = work.run(client, [_ENDS])
        waits = client.status(client.submit(_WAITS))
        until(lambda: client.events(done.id)[-1].event == "Done" and client.events(waits.id))
    grid.halt()
    last = int(waits.id)
    clone_history.clone(grid.home, done, range(last + 1, ended + 2))
    clone_history.clone(grid.home, waits, range(ended + 2, ended + waiting + 1))

    client, copy = grid.client, str(ended + 1)
    story, original = ([event.event for event in client.events(job)] for job in (copy, done.id))
    if story != original or client.status(copy).state is not State.DONE:
        raise MusterError(f"job {copy} is no true copy of job {done.id}: its events are {story}")


def _counts(client: Client) -> tuple[int, int]:
    counts = client.ask(SearchJobs()).counts
    return counts[State.DONE], counts[State.WAITING]


def _turn(grid: Grid, setting: Setting, samples: Samples) -> None:
    grid.halt()
    began = time.perf_counter()
    grid.client.status(1)
    samples[_RESTART].append(1000 * (time.perf_counter() - began))
    work.run(grid.client, [work.TRUE] * setting.slots)
    samples[_LATENCY] += [1000 * each for each in work.latencies(grid.client, setting.scaled(_SAMPLES))]
    samples[_RATE].append(work.rate(grid.client, max(setting.jobs // 2, 1)))


def measure(setting: Setting) -> Iterator[Figure]:
    ended, waiting = max(setting.scaled(_ENDED), setting.slots + 2), setting.scaled(_WAITING)
    empty: Samples = defaultdict(list)
    full: Samples = defaultdict(list)
    with work.warm_grid(setting) as old:
        try:
            _fill(old, ended, waiting)
            if (counts := _counts(old.client)) != (ended, waiting):
                raise MusterError(f"the agent counts {counts} done and waiting jobs, and not {(ended, waiting)}")
            yield Figure("ended jobs stored", counts[0], "")
            yield Figure("waiting jobs stored", counts[1], "")
            for _ in range(setting.rounds):
                old.halt()
                with work.warm_grid(setting) as new:
                    _turn(new, setting, empty)
                _turn(old, setting, full)
            if (left := _counts(old.client)[1]) != waiting:
                raise MusterError(f"only {left} of {waiting} jobs were still waiting at the end")
        finally:
            old.halt()  # Or else each waiting job would be cancelled.
    for what, unit, at_most, at_least in (
        (_RATE, "jobs/s", None, 0.8),
        (_LATENCY, "ms", 1.2, None),
        (_RESTART, "ms", 3, None),
    ):
        without, with_history = statistics.median(empty[what]), statistics.median(full[what])
        yield Figure(f"{what} when empty", without, unit)
        yield Figure(f"{what} when full", with_history, unit)
        yield Figure(f"{what} when full / {what} when empty", with_history / without, "times", at_most, at_least)
