"""Finds where a pattern and its groups match, with Perl's order of preference.

The pattern becomes a program whose branches are tried in order. No state is tried twice, so one search takes
time linear in the text.
"""

from collections.abc import Iterator
from typing import Any

from jdl.classad.budget import Budget
from jdl.classad.regex.tree import Atom, Choice, Node, Repeat

Spans = tuple[int, ...]
"""The start and the end of each of the groups 0 to 9, or -1 for one that took no part."""

_NO_SPANS: Spans = (-1,) * 20
_ATOM, _FORK, _MARK, _ENTER, _LEAVE, _DONE = range(6)


class Program:
    """A pattern as steps, each a kind, an argument and the step that follows. It is built from its end."""

    def __init__(self, tree: Choice, budget: Budget) -> None:
        self._budget = budget
        self._steps: list[tuple[int, Any, int]] = [(_DONE, None, 0)]
        self._first = self._compile(tree, 0)

    def matches(self, text: bytes) -> Iterator[Spans]:
        """The matches that do not overlap, from the left."""
        start, empty_at = 0, -1
        while spans := self._search(text, start, empty_at):
            yield spans
            start, empty_at = spans[1], spans[1] if spans[0] == spans[1] else -1

    def _search(self, text: bytes, start: int, empty_at: int) -> Spans | None:
        tried: set[tuple[int, int, int]] = set()
        for origin in range(start, len(text) + 1):
            # `idle` counts the innermost loops whose current round has consumed nothing: such a round is the last.
            pending = [(self._first, origin, 0, _NO_SPANS)]
            while pending:
                step, position, idle, spans = pending.pop()
                if (step, position, idle) in tried:
                    continue
                tried.add((step, position, idle))
                self._budget.spend(1)
                kind, argument, then = self._steps[step]
                if kind == _ATOM:
                    if argument.test.match(text, position):
                        pending.append((then, position + argument.width, 0 if argument.width else idle, spans))
                elif kind == _FORK:
                    pending += (then, position, idle, spans), (argument, position, idle, spans)
                elif kind == _MARK:
                    pending.append((then, position, idle, (*spans[:argument], position, *spans[argument + 1 :])))
                elif kind == _ENTER:
                    pending.append((then, position, idle + 1, spans))
                elif kind == _LEAVE:
                    pending.append((then, position, idle - 1, spans) if idle else (argument, position, 0, spans))
                elif position != empty_at:
                    return spans
        return None

    def _add(self, kind: int, argument: object, then: int) -> int:
        self._steps.append((kind, argument, then))
        return len(self._steps) - 1

    def _compile(self, node: Node, then: int) -> int:
        """Add the steps that match a node and go on to `then`, and give the first of them."""
        self._budget.spend(2)
        match node:
            case Atom():
                return self._add(_ATOM, node, then)
            case Repeat():
                return self._repeat(node, then)
            case Choice(alternatives, int(group)) if group < 10:
                inner = self._compile(Choice(alternatives, None), self._add(_MARK, 2 * group + 1, then))
                return self._add(_MARK, 2 * group, inner)
        first, *others = (self._sequence(sequence, then) for sequence in reversed(node.alternatives))
        for preferred in others:
            first = self._add(_FORK, preferred, first)
        return first

    def _sequence(self, nodes: list[Node], then: int) -> int:
        self._budget.spend(1)
        for node in reversed(nodes):
            then = self._compile(node, then)
        return then

    def _repeat(self, repeat: Repeat, then: int) -> int:
        def fork(again: int) -> tuple[int, int, int]:
            return (_FORK, again, then) if repeat.greedy else (_FORK, then, again)

        first, required = then, repeat.least
        if repeat.most is None:
            first = self._add(_DONE, None, 0)  # A place for the loop's fork, which its body must already name.
            body = self._add(_ENTER, None, self._compile(repeat.part, self._add(_LEAVE, first, then)))
            self._steps[first] = fork(body)
            if required:
                first, required = body, required - 1
        else:
            for _ in range(repeat.most - required):
                first = self._add(*fork(self._compile(repeat.part, first)))
        for _ in range(required):
            first = self._compile(repeat.part, first)
        return first
