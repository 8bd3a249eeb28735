"""The order of a gLite DAG: its `Dependencies`, and the outputs that one node takes from another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jdl.classad.syntax import Binding, Expression, List, Literal, Reference, Select
from jdl.cycles import describe_cycle, find_cycle
from jdl.errors import Source, quoted, suggestion
from jdl.groups import Edges

_FORM = "write {{parent, child}, {{a, b}, c}}, with a name or a list of names on each side"


class Order:
    """The edges of one DAG, gathered with the place where each was stated."""

    def __init__(self, names: Sequence[str], source: Source) -> None:
        self._names = names
        self._places: Mapping[str, int] = {name.lower(): place for place, name in enumerate(names)}
        self._source = source
        self._edges: dict[Edges, int] = {}

    def place_of(self, name: str, offset: int) -> int:
        if name.lower() not in self._places:
            advice = suggestion(name, self._names[:1000]) or "; add it to Nodes"
            raise self._source.error(offset, f"there is no node {quoted(name)}{advice}")
        return self._places[name.lower()]

    def declare(self, binding: Binding) -> None:
        if not isinstance(binding.expression, List):
            raise self._source.error(binding.offset, f"{binding.name} must be a list of pairs; {_FORM}")
        pairs = binding.expression.items
        if len(pairs) == 2 and not all(isinstance(pair, List) for pair in pairs):
            pairs = [binding.expression]  # A lone pair needs no list around it.
        for pair in pairs:
            if not isinstance(pair, List) or len(pair.items) not in (0, 2):
                raise self._source.error(
                    binding.offset, f"{binding.name} has {quoted(str(pair))}, which is no pair; {_FORM}"
                )
            sides = [tuple(dict.fromkeys(self._side(side, binding))) for side in pair.items]
            if sides and all(sides):
                self._edges.setdefault(Edges(*sides), binding.offset)

    def imply(self, links: Sequence["Link"]) -> None:
        """A node that takes another's outputs waits for it, whether or not `Dependencies` says so."""
        as_parent: list[set[int]] = [set() for _ in self._names]
        as_child: list[set[int]] = [set() for _ in self._names]
        for number, each in enumerate(self._edges):
            for sets, side in ((as_parent, each.parents), (as_child, each.children)):
                for node in side:
                    sets[node].add(number)
        for parent, child, offset in links:
            if as_parent[parent].isdisjoint(as_child[child]):
                self._edges.setdefault(Edges((parent,), (child,)), offset)

    def edges(self) -> tuple[Edges, ...]:
        edges = tuple(self._edges)
        if cycle := find_cycle(len(self._names), edges):
            nodes, last = cycle
            raise self._source.error(self._edges[edges[last]], describe_cycle([self._names[node] for node in nodes]))
        return edges

    def _side(self, side: Expression, binding: Binding) -> Iterator[int]:
        match side:
            case List(items):
                for item in items:
                    yield from self._side(item, binding)
            case Reference(name, "") | Literal(str(name)) | Select(Reference("nodes" | "Nodes") | Select(), name):
                yield self.place_of(name, binding.offset)
            case _:
                message = f"{binding.name} has {quoted(str(side))}, which is not the name of a node"
                raise self._source.error(binding.offset, f'{message}; put a name with signs in it in "quotes"')


class Link(NamedTuple):
    parent: int
    child: int
    offset: int
