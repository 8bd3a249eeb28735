"""The time for a chain of jobs, each of which waits for the one before it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from types import ModuleType

from muster import Client
from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.interleave import MUSTER, Interleaved
from muster_testbed.bench.peers import hyperqueue, parsl, taskvine

_LENGTH = 20
_SAMPLES = 5
_WITH_A_FILE = "Muster, passing a small file"


def _seconds(client: Client, descriptions: list[str] = [work.TRUE] * _LENGTH) -> float:
    names = [f"n{number}" for number in range(_LENGTH)]
    nodes = " ".join(f"{name} = [ description = [ {each} ] ];" for name, each in zip(names, descriptions, strict=True))
    links = ", ".join(f"{{{parent}, {child}}}" for parent, child in pairwise(names))
    dag = f'[ Type = "DAG"; Nodes = [ {nodes} ]; Dependencies = {{ {links} }} ]'
    return work.group_seconds(client, _LENGTH, lambda: client.submit(dag))


def _seconds_with_a_file(client: Client) -> float:
    """Each node copies its parent's file, and adds a line."""
    scripts = ["echo 0 > f0", *(f"(cat f{number - 1}; echo {number}) > f{number}" for number in range(1, _LENGTH))]
    node = 'Executable = "/bin/sh"; Arguments = {{"-c", "{1}"}}; OutputSandbox = "f{0}";'
    seconds = _seconds(client, [node.format(*each) for each in enumerate(scripts)])
    with work.empty_folder(Setting()) as folder:
        (file,) = client.output(f"{client.jobs()[-1].id}.n{_LENGTH - 1}", folder)
        if file.read_text().split() != [str(number) for number in range(_LENGTH)]:
            raise MusterError(f"the chain's last file has {file.read_text()!r}")
    return seconds


def _warm_samples(setting: Setting, chain: Callable[[], float]) -> list[float]:
    return [chain() for _ in range(setting.scaled(_SAMPLES) + 1)][1:]


def _muster(setting: Setting, chain: Callable[[Client], float]) -> list[float]:
    with work.warm_grid(setting) as grid:
        return _warm_samples(setting, lambda: chain(grid.client))


def _peer(setting: Setting, peer: ModuleType) -> list[float]:
    with peer.started(setting) as call:
        return _warm_samples(setting, lambda: call("chain", _LENGTH))


def measure(setting: Setting) -> Iterator[Figure | Absent]:
    interleaved = Interleaved(
        setting.rounds,
        {
            MUSTER: lambda: _muster(setting, _seconds),
            **{peer.NAME: partial(_peer, setting, peer) for peer in (parsl, hyperqueue, taskvine)},
            _WITH_A_FILE: lambda: _muster(setting, _seconds_with_a_file),
        },
    )
    yield from interleaved.figures("ms", 1000)
    yield from interleaved.ratio(MUSTER, parsl.NAME, at_most=1)
    yield from interleaved.ratio(MUSTER, hyperqueue.NAME)
    yield from interleaved.ratio(MUSTER, taskvine.NAME)
