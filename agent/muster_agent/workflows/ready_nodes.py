"""Which nodes of a DAG are free to start, and which never will be, at a cost linear in its text."""

import functools
import operator
from collections.abc import Iterator, Sequence

from jdl.groups import Edges

_REMEMBERED = 2000


class ReadyNodes:
    def __init__(self, size: int, edges: Sequence[Edges]) -> None:
        self.edges = [each for each in edges if each.parents]
        self.incoming: list[list[int]] = [[] for _ in range(size)]
        self.blocked: dict[int, int] = {}
        """The nodes that cannot run, each with the ancestor that failed."""
        self.results: dict[int, bool] = {}
        self._outgoing: list[list[int]] = [[] for _ in range(size)]
        for number, each in enumerate(self.edges):
            for parent in each.parents:
                self._outgoing[parent].append(number)
            for child in each.children:
                self.incoming[child].append(number)
        self._parents_left = [len(each.parents) for each in self.edges]
        self._edges_left = [len(each) for each in self.incoming]
        self._cut: set[int] = set()
        self._ancestors: dict[int, int] = {}

    def free(self, node: int) -> bool:
        return not self._edges_left[node]

    def children(self, node: int) -> Iterator[int]:
        return (child for number in self._outgoing[node] for child in self.edges[number].children)

    def awaited(self, node: int) -> list[int]:
        """Some of the parents that a node still waits for."""
        edges = (self.edges[number] for number in self.incoming[node][:100] if self._parents_left[number])
        return [parent for each in edges for parent in each.parents[-100:] if parent not in self.results]

    def blocker(self, node: int) -> int | None:
        """An ancestor that did not succeed, if the node has one."""
        parents = (parent for number in self.incoming[node] for parent in self.edges[number].parents)
        return next(
            (self.blocked.get(n, n) for n in parents if n in self.blocked or self.results.get(n) is False), None
        )

    def ancestors(self, node: int) -> int:
        """A node's ancestors, as a bit for each of their places."""
        return functools.reduce(operator.or_, map(self._above, self.incoming[node]), 0)

    def _above(self, edge: int) -> int:
        """The parents of an edge and their ancestors. Those of recent edges are kept, so a chain is walked once."""
        places, pending, seen = 0, [edge], {edge}
        for number in pending:
            if number in self._ancestors:
                places |= self._ancestors[number]
                continue
            for parent in self.edges[number].parents:
                places |= 1 << parent
                pending += (each for each in self.incoming[parent] if each not in seen)
                seen.update(self.incoming[parent])
        self._ancestors[edge] = places
        if len(self._ancestors) > _REMEMBERED:
            del self._ancestors[next(iter(self._ancestors))]
        return places

    def succeeded(self, node: int) -> list[int]:
        """The nodes that this sets free."""
        self.results[node] = True
        freed = []
        for number in self._outgoing[node]:
            self._parents_left[number] -= 1
            for child in () if self._parents_left[number] else self.edges[number].children:
                self._edges_left[child] -= 1
                if self.free(child):
                    freed.append(child)
        return freed

    def failed(self, node: int) -> list[int]:
        """The nodes that this blocks."""
        self.results[node] = False
        self.blocked.pop(node, None)
        lost = [node]
        for each in lost:
            for number in set(self._outgoing[each]) - self._cut:
                self._cut.add(number)
                for child in self.edges[number].children:
                    if child not in self.results and child not in self.blocked:
                        self.blocked[child] = node
                        lost.append(child)
        return lost[1:]
