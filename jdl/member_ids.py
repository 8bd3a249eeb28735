"""The ids of a group's members. Each is its group's id, a dot and its key, and a key may hold dots itself."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final, TypeVar

from jdl.errors import quoted
from jdl.groups import Graph, Sweep

J = TypeVar("J")

MAX_WORDS: Final = 50
"""The most parts that dots may divide a key into."""


class Siblings:
    """The keys of one group's nodes, for finding those that could be taken for a member of another node."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._under: dict[str, dict[str, str]] = defaultdict(dict)
        """For `B`, the keys such as `B.x` and `B.x.y`, by the word that follows it."""
        for key in keys:
            words = key.split(".", MAX_WORDS)
            for length in range(1, len(words)):
                self._under[".".join(words[:length])][words[length]] = key

    def clash(self, key: str, body: Sweep[J] | Graph[J]) -> str:
        """Why the node `key` cannot have this body; empty if it can."""
        if not (under := self._under.get(key)):
            return ""
        if isinstance(body, Sweep):
            taken = [word for word in under if (place := body.place_of(word)) is not None and body.key(place) == word]
        else:
            taken = [word for node in body.nodes if (word := node.key.partition(".")[0]) in under]
        if not taken:
            return ""
        other = quoted(under[taken[0]])
        return f"the id of the node {other} would also name a member of the node {quoted(key)}; rename {other}"
