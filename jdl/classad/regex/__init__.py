"""Regular expressions that cannot stall their caller.

`re` backtracks, and cannot be interrupted, so here it only ever tests one character or anchor, and all other work
is paid for from a budget. As in HTCondor, a position in a text is a byte of UTF-8.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from jdl.classad.budget import CHARACTERS_PER_STEP, Budget
from jdl.classad.regex import captures, simulation, tree
from jdl.classad.regex.tree import MAX_LENGTH, MAX_NESTING, PatternError

__all__ = [
    "MAX_LENGTH",
    "MAX_NESTING",
    "Pattern",
    "PatternError",
    "compile_pattern",
    "known_options",
    "prepare",
    "search",
]

_GROUP = re.compile(rb"\\([0-9])")


class Pattern:
    def __init__(self, pattern: str, options: str) -> None:
        self._tree = tree.parse(pattern, options)
        self._search = simulation.searcher(self._tree)

    def search(self, text: str, budget: Budget) -> bool:
        """Whether the pattern matches anywhere in the text."""
        return self._search(text.encode(errors="surrogatepass"), budget)

    def substitute(self, text: str, template: str, budget: Budget, *, every: bool, in_place: bool) -> str:
        r"""The template filled in for the first match or for every one, alone or in its place in the text.

        In a template, `\0` to `\9` stand for groups; one later than the last that matched is a `PatternError`.
        """
        subject, pieces = text.encode(errors="surrogatepass"), _GROUP.split(template.encode(errors="surrogatepass"))
        result, done = bytearray(), 0
        for spans in islice(captures.Program(self._tree, budget).matches(subject), None if every else 1):
            if in_place:
                result += subject[done : spans[0]]
            for piece in _fill(pieces, subject, spans):
                budget.spend(1 + len(piece) // CHARACTERS_PER_STEP)
                result += piece
            done = spans[1]
        return (result + subject[done:] if in_place else result).decode(errors="replace")


def _fill(pieces: list[bytes], subject: bytes, spans: captures.Spans) -> Iterator[bytes]:
    """A template's pieces, which are text and the numbers of groups by turns, with the groups filled in."""
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            yield piece
        elif max(onward := spans[2 * int(piece) :]) < 0:
            raise PatternError(f"it has no group {int(piece)}")
        else:
            yield subject[onward[0] : onward[1]]


@lru_cache(maxsize=64)
def compile_pattern(pattern: str, options: str = "") -> Pattern:
    return Pattern(pattern, options)


def prepare(pattern: str, options: str, budget: Budget) -> Pattern:
    """Compile a pattern, at the same price whether or not it was cached."""
    budget.spend(2 * len(pattern))
    return compile_pattern(pattern, options and known_options(options))


def known_options(options: str) -> str:
    """The letters that bear on compiling. As in HTCondor, any other is passed over."""
    return "".join(letter for letter in "imsx" if letter in options.lower())


def search(pattern: str, text: str, options: str, budget: Budget) -> bool:
    return prepare(pattern, options, budget).search(text, budget)
