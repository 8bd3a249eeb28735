"""Whether the time for a DAG grows in step with its size."""

import time
from collections.abc import Callable, Iterator

from muster import State
from muster.errors import MusterError
from muster_testbed.bench.harness import work
from muster_testbed.bench.harness.figures import Figure, Setting

_NODES = 1000
_WIDTH = 10


def _layers(nodes: int) -> Iterator[tuple[list[str], list[str]]]:
    names = [f"n{number}" for number in range(nodes)]
    return ((names[at - _WIDTH : at], names[at : at + _WIDTH]) for at in range(_WIDTH, nodes, _WIDTH))


def _dagman(nodes: int) -> str:
    jobs = (f"JOB n{number} true.sub\n" for number in range(nodes))
    return "".join((*jobs, *(f"PARENT {' '.join(a)} CHILD {' '.join(b)}\n" for a, b in _layers(nodes))))


def _glite(nodes: int) -> str:
    jobs = "".join(f'n{number} = [ description = [ Executable = "/bin/true" ] ];\n' for number in range(nodes))
    links = ",\n".join(f"{{{{{', '.join(a)}}}, {{{', '.join(b)}}}}}" for a, b in _layers(nodes))
    return f'[ Type = "DAG"; Nodes = [ {jobs} ]; Dependencies = {{ {links} }} ]'


def _seconds(write: Callable[[int], str], nodes: int, setting: Setting) -> float:
    with work.warm_grid(setting) as grid:
        (grid.home.path / "true.sub").write_text("executable = /bin/true\nqueue\n")
        (file := grid.home.path / "dag").write_text(write(nodes))
        began = time.perf_counter()
        [status] = grid.client.wait(grid.client.submit(file))
        if status.counts != {State.DONE: nodes}:
            raise MusterError(f"the DAG is {status.state}: {status.reason}")
        return time.perf_counter() - began


def measure(setting: Setting) -> Iterator[Figure]:
    nodes = max(setting.scaled(_NODES), 2 * _WIDTH)
    for language, write in (("DAGMan", _dagman), ("gLite", _glite)):
        small, large = (_seconds(write, size, setting) for size in (nodes, 10 * nodes))
        yield Figure(f"{language}, {nodes:,} nodes", small, "s")
        yield Figure(f"{language}, {10 * nodes:,} nodes", large, "s")
        yield Figure(f"{language}, a node of the larger against one of the smaller", large / small / 10, "times", 1.25)
