"""Groups of jobs, whatever language they were written in: sweeps, collections and DAGs.

`J` is a single job. Readers give `Reading`s; a client puts in their place what it sends to its agent.
"""

import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import Annotated, Final, Generic, Literal, Protocol, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace


class _Described(Protocol):
    @property
    def description(self) -> object: ...


J = TypeVar("J")
D = TypeVar("D", bound=_Described)

MAX_SWEEP: Final = 1_000_000_000
MAX_MEMBERS: Final = 100_000
"""The most jobs of one submission that are each written out, as those of a sweep need not be."""
MAX_NESTING: Final = 20

Index = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1, le=MAX_SWEEP)]
Umask = Annotated[int, Meta(ge=0, le=0o777)]
Limits = dict[Annotated[str, Meta(pattern=r"\ARLIMIT_[A-Z]+\Z")], Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]]
"""Soft resource limits, by their names in `resource`. -1 is no limit."""


class Dependency(Struct, frozen=True):
    """A job or a group of an earlier submission, for which a later one waits."""

    job: str
    """Its id. Empty for `singleton`."""
    until: Literal["done", "ended", "failed", "started", "singleton"] = "done"
    """`failed` is any end but `done`. `singleton` waits for the end of every earlier job of the same name."""


class Column(Struct, frozen=True, omit_defaults=True, dict=True):
    """The values of one parameter: those listed, or else `length` whole numbers. They repeat in a cycle."""

    values: tuple[str, ...] = ()
    start: int = 0
    step: int = 1
    length: Size = 1
    width: Annotated[int, Meta(ge=0, le=100)] = 0
    """Numbers are padded with zeros to this width."""
    stride: Size = 1
    """This many consecutive jobs have the same value."""
    lines: str = ""
    """In place of `values`, each ended by a newline: a million short strings would take several times the memory."""

    @cached_property
    def _line_starts(self) -> "array[int]":
        return array("L", chain([0], map(re.Match.end, re.finditer("\n", self.lines))))

    def at(self, index: int) -> str:
        if self.lines:
            starts = self._line_starts
            place = index // self.stride % (len(starts) - 1)
            return self.lines[starts[place] : starts[place + 1] - 1]
        place = index // self.stride % (len(self.values) or self.length)
        return self.values[place] if self.values else f"{self.start + place * self.step:0{self.width}}"


class Run(Struct, Generic[J], frozen=True, omit_defaults=True):
    """Jobs that differ only in text: each is `template`, with its columns' values in place of their marks."""

    template: J
    count: Size = 1
    columns: tuple[Column, ...] = ()
    names: tuple[str, ...] = ()
    """The user's names for the columns, from the first. One that has none, or an empty one, is no parameter."""
    values: dict[str, str] = {}
    """The parameters of a job that was read by itself, and so has no columns."""

    def parameters(self, index: int) -> dict[str, str]:
        return self.values or {
            name: column.at(index) for name, column in zip(self.names, self.columns, strict=False) if name
        }


class Sweep(Struct, Generic[J], frozen=True, tag="sweep", omit_defaults=True):
    """Jobs that are known by number: unless the sweep `is_array`, counted from 0 through all the runs."""

    runs: Annotated[tuple[Run[J], ...], Meta(min_length=1)]
    name: str = ""
    max_running: Index = 0
    """The most members that may be under way at once; 0 is no limit."""
    is_array: bool = False
    """There is one run. Its first column holds whole numbers in rising order, and they are the members' keys."""
    after: tuple[Dependency, ...] = ()

    @property
    def size(self) -> int:
        return sum(run.count for run in self.runs)

    def key(self, place: int) -> str:
        """The end of a member's id."""
        return self.runs[0].columns[0].at(place) if self.is_array else str(place)

    def place_of(self, key: str) -> int | None:
        if not (key.isascii() and key.isdecimal() and len(key) < 19):
            return None
        size, number = self.size, int(key)
        place = bisect_left(range(size), number, key=lambda each: int(self.key(each)))
        return place if place < size and int(self.key(place)) == number else None


class Script(Struct, frozen=True, omit_defaults=True):
    """A program for the submitter's machine. An argument such as `$RETURN` is filled in when it runs."""

    argv: Annotated[tuple[str, ...], Meta(min_length=1)]
    defer_code: int | None = None
    """On this exit code the script is run again, after `defer_seconds`."""
    defer_seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0
    log: str = ""
    """A file to which its output is added."""


class Deferred(Struct, frozen=True, omit_defaults=True):
    """A description that is read only when its node is ready to run, since earlier nodes and scripts may write it."""

    file: str
    """As seen from the node's folder."""
    macros: dict[str, str] = {}
    """Macros that override the file's own."""
    defaults: dict[str, str] = {}
    """Macros that the file's own override."""
    text: str | None = None
    """The description itself, if it was written within the DAG's `file`."""
    line: int = 1
    """Where in that file `text` begins."""
    jobs: Index = 1
    """How many jobs the description held when the DAG was read."""


class Import(Struct, frozen=True):
    """Outputs of an earlier node that are inputs of this one."""

    node: Index
    pattern: str
    """A name in that node's output sandbox, or a glob."""


class Node(Struct, Generic[J], frozen=True, omit_defaults=True):
    """A member of a collection or a DAG. With no `job`, `group` or `deferred`, only its scripts run."""

    key: Annotated[str, Meta(pattern=r"\A[^\s/\x00]+\Z", max_length=1000)]
    """The end of its id: its name, or its number if it has none."""
    job: J | None = None
    group: "Sweep[J] | Graph[J] | None" = None
    deferred: Deferred | None = None
    imports: tuple[Import, ...] = ()
    folder: str = ""
    """Where its scripts run and its `deferred` is read, as seen from the graph's folder."""

    pre: Script | None = None
    post: Script | None = None
    pre_skip: int | None = None
    """If `pre` ends with this code, the node is done."""
    retries: Index = 0
    unless_exit: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority: Annotated[int, Meta(ge=-1_000_000, le=1_000_000)] = 0
    category: str = ""
    done: bool = False
    final: bool = False
    """The node runs last, however the others ended, and its result is the DAG's."""


class Edges(Struct, frozen=True, array_like=True):
    """Every one of `children` waits for every one of `parents`. Both are places in a graph's nodes."""

    parents: tuple[Index, ...]
    children: tuple[Index, ...]


class Graph(Struct, Generic[J], frozen=True, tag="graph", omit_defaults=True):
    kind: Literal["collection", "dag"]
    nodes: Annotated[tuple[Node[J], ...], Meta(min_length=1, max_length=MAX_MEMBERS)]
    edges: tuple[Edges, ...] = ()
    name: str = ""
    max_running: Index = 0
    """The most nodes that may run at once; 0 is no limit."""
    limits: dict[str, Index] = {}
    """The most nodes of each category that may be under way at once."""
    environment: dict[str, str] = {}
    """Variables for the scripts of its nodes."""
    umask: Umask | None = None
    soft_limits: Limits = {}
    """The submitter's limits. Like `umask`, they apply to scripts and to the jobs of deferred nodes."""
    submitted: float = 0
    settings: dict[str, str] = {}
    """Attributes, as JDL text, that override those of the jobs of deferred nodes."""
    after: tuple[Dependency, ...] = ()

    @property
    def size(self) -> int:
        return len(self.nodes)


def kind_of(group: "Sweep[J] | Graph[J]") -> str:
    return "parametric" if isinstance(group, Sweep) else group.kind


def count_jobs(group: "Sweep[J] | Graph[J]") -> int:
    if isinstance(group, Sweep):
        return group.size
    return sum(count_jobs(n.group) if n.group else n.deferred.jobs if n.deferred else 1 for n in group.nodes)


def stated_jobs(body: "Sweep[D] | Graph[D] | D | None") -> Iterator[D]:
    """A job itself, or every job and template that is written out in a group."""
    if isinstance(body, Sweep):
        yield from (run.template for run in body.runs)
    elif isinstance(body, Graph):
        yield from (job for node in body.nodes for job in stated_jobs(node.job or node.group))
    elif body:
        yield body


def with_jobs(group: "Sweep[J] | Graph[J]", change: Callable[[J], J]) -> "Sweep[J] | Graph[J]":
    """A copy in which every job and template that is written out has been through `change`."""
    if isinstance(group, Sweep):
        return replace(group, runs=tuple(replace(run, template=change(run.template)) for run in group.runs))
    nodes = (
        replace(n, job=None if n.job is None else change(n.job), group=n.group and with_jobs(n.group, change))
        for n in group.nodes
    )
    return replace(group, nodes=tuple(nodes))
