"""Calls of a trivial Python function: mapped, submitted one by one, and one at a time there and back."""

import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import muster
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.calls import Calls, increment, through_futures
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import dask, parsl, taskvine

System = Callable[[Setting], AbstractContextManager[Callable[..., Any]]]
"""It starts, and gives a function of the name of a method of `Calls` and that method's arguments."""

_FLOOR = "ProcessPoolExecutor"
_PEERS = dask.NAME, parsl.NAME, taskvine.NAME
_SUBMITTED_SHARE = 0.2
_SAMPLES = 60


def _calls_of(pool: Executor, slots: int) -> Callable[..., Any]:
    calls = Calls(
        map=partial(pool.map, increment),
        submit=through_futures(lambda number: pool.submit(increment, number)),
        chunks=lambda numbers: pool.map(increment, numbers, chunksize=math.ceil(len(numbers) / slots)),
    )
    return lambda method, *values: getattr(calls, method)(*values)


@contextmanager
def _muster(setting: Setting) -> Iterator[Callable[..., Any]]:
    with work.warm_grid(setting) as grid, muster.Executor(home=grid.home.path) as pool:
        yield _calls_of(pool, setting.slots)


@contextmanager
def _process_pool(setting: Setting) -> Iterator[Callable[..., Any]]:
    with ProcessPoolExecutor(setting.slots, multiprocessing.get_context("spawn")) as pool:
        pool.submit(increment, 0).result()
        yield _calls_of(pool, setting.slots)


_SYSTEMS: dict[str, System] = {
    MUSTER: _muster,
    dask.NAME: dask.started,
    parsl.NAME: parsl.started,
    taskvine.NAME: partial(taskvine.started, functions=True),
    _FLOOR: _process_pool,
}


def _turn(setting: Setting, system: str, method: str, way: str, size: int) -> list[float]:
    with _SYSTEMS[system](setting) as call:
        return list(call(method, way, size))


def _turns(setting: Setting, title: str, method: str, way: str, size: int) -> dict[str, Callable[[], list[float]]]:
    return {f"{title}, {system}": partial(_turn, setting, system, method, way, size) for system in _SYSTEMS}


def _rates(
    setting: Setting, title: str, turns: dict[str, Callable[[], list[float]]], at_least: float
) -> Iterator[Figure | Absent]:
    interleaved = Interleaved(setting.rounds, turns)
    yield from interleaved.figures("calls/s")
    best = max((f"{title}, {peer}" for peer in _PEERS), key=lambda name: interleaved.medians.get(name, 0))
    yield from interleaved.ratio(f"{title}, {MUSTER}", best, at_least=at_least)
    yield from interleaved.ratio(f"{title}, {MUSTER}", f"{title}, {_FLOOR}")


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    mapped = _turns(setting, "map", "calls_per_second", "map", setting.jobs)
    chunked = _turns(setting, "a chunk for each slot", "calls_per_second", "chunks", setting.jobs)
    mapped |= {name: turn for name, turn in chunked.items() if name.endswith((dask.NAME, _FLOOR))}
    yield from _rates(setting, "map", mapped, at_least=5)

    few = math.ceil(setting.jobs * _SUBMITTED_SHARE)
    yield from _rates(setting, "submit", _turns(setting, "submit", "calls_per_second", "submit", few), at_least=1.5)

    single = Interleaved(setting.rounds, _turns(setting, "one call", "round_trips", "submit", setting.scaled(_SAMPLES)))
    yield from single.figures("ms", 1000)
    yield from single.ratio(f"one call, {MUSTER}", f"one call, {dask.NAME}", at_most=1)
