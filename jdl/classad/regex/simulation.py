"""Tells whether a pattern matches, by trying every position at once.

Each part of a pattern maps the set of positions where it may start to the set where it may end. A set is an
integer with one bit for each position in the text.
"""

import re
from collections.abc import Callable

from jdl.classad.budget import Budget
from jdl.classad.regex.tree import Atom, Choice, Node, Repeat


class _Subject:
    """A text being searched, and the positions where each atom is already known to match."""

    def __init__(self, text: bytes, budget: Budget) -> None:
        self._text = text
        self._budget = budget
        self._positions: dict[re.Pattern[bytes], int] = {}

    def step(self) -> None:
        self._budget.spend(1 + len(self._text) // 4096)

    def positions(self, atom: re.Pattern[bytes]) -> int:
        self.step()
        if atom not in self._positions:
            self._budget.spend(len(self._text) // 4)
            bits = bytearray(b"0" * (len(self._text) + 1))
            for match in atom.finditer(self._text):
                bits[~match.start()] = ord("1")
            self._positions[atom] = int(bits, 2)
        return self._positions[atom]


_Part = Callable[[_Subject, int], int]


def searcher(tree: Choice) -> Callable[[bytes, Budget], bool]:
    """A function that tells whether the pattern matches anywhere in a text."""
    whole = _part(tree)
    return lambda text, budget: bool(whole(_Subject(text, budget), (1 << len(text) + 1) - 1))


def _part(node: Node) -> _Part:
    match node:
        case Atom(test, width):
            return lambda subject, starts: (starts & subject.positions(test)) << width
        case Repeat(part, least, most):
            return _repeat(_part(part), least, most)
        case Choice(alternatives):
            return _choice([list(map(_part, sequence)) for sequence in alternatives])


def _choice(alternatives: list[list[_Part]]) -> _Part:
    def advance(subject: _Subject, starts: int) -> int:
        ends = 0
        for sequence in alternatives:
            subject.step()
            reached = starts
            for part in sequence:
                reached = part(subject, reached)
                if not reached:
                    break
            ends |= reached
        return ends

    return advance


def _repeat(part: _Part, least: int, most: int | None) -> _Part:
    def advance(subject: _Subject, starts: int) -> int:
        subject.step()
        for _ in range(least):
            starts = part(subject, starts)
        ends, count = starts, least
        while starts and count != most:
            starts = part(subject, starts) & ~ends
            ends |= starts
            count += 1
        return ends

    return advance
