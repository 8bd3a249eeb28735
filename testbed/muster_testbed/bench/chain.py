"""The time for a chain of `/bin/true` jobs, each of which waits for the one before it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

from muster import Client, State
from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import hyperqueue, parsl

_LENGTH = 20
_SAMPLES = 5


def _seconds(client: Client) -> float:
    names = [f"n{number}" for number in range(_LENGTH)]
    nodes = " ".join(f"{name} = [ description = [ {work.TRUE} ] ];" for name in names)
    links = ", ".join(f"{{{parent}, {child}}}" for parent, child in pairwise(names))
    began = time.perf_counter()
    (status,) = work.run(client, [f'[ Type = "DAG"; Nodes = [ {nodes} ]; Dependencies = {{ {links} }} ]'])
    seconds = time.perf_counter() - began
    if status.counts != {State.DONE: _LENGTH}:
        raise MusterError(f"the chain of {_LENGTH} ended with {status.counts}")
    return seconds


def _warm_samples(setting: Setting, chain: Callable[[], float]) -> list[float]:
    return [chain() for _ in range(setting.scaled(_SAMPLES) + 1)][1:]


def _muster(setting: Setting) -> list[float]:
    with work.warm_grid(setting) as grid:
        return _warm_samples(setting, lambda: _seconds(grid.client))


def _peer(setting: Setting, peer: AbstractContextManager[Callable[..., Any]]) -> list[float]:
    with peer as call:
        return _warm_samples(setting, lambda: call("chain", _LENGTH))


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    interleaved = Interleaved(
        setting.rounds,
        {
            MUSTER: lambda: _muster(setting),
            parsl.NAME: lambda: _peer(setting, parsl.started(setting)),
            hyperqueue.NAME: lambda: _peer(setting, hyperqueue.started(setting)),
        },
    )
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(MUSTER, parsl.NAME, at_most=1)
    yield from interleaved.ratio(MUSTER, hyperqueue.NAME)
