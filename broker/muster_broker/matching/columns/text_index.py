"""The distinct values of a column, indexed by the text in them. Names and lists of software are nearly all distinct."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jdl.classad.operators import fold_case
from muster_broker.matching.columns.values import Rows, Values, merged

_NOWHERE = np.zeros(0, np.intp)


class _Index(NamedTuple):
    places: dict[str, Rows]
    """For each text in lower case, the values that are it, or list it."""
    other_kind: Rows
    """1 for each value that is of another kind, and otherwise 0."""


class TextIndex(list[Any]):
    """Values are only added, and only before the first search."""

    def __init__(self, earlier: "TextIndex | None" = None) -> None:
        super().__init__(earlier or ())
        self._indexes: dict[type, _Index] = earlier._indexes.copy() if earlier else {}

    def search(self, values: Values, kind: type, text: str, found: bool, rest: Callable[[Values], Values]) -> Values:
        """`found` for each string that is the text, or list that has it. `rest` answers for values of other kinds."""
        assert values.codes is not None
        index = self._index(kind)
        outcomes = 2 * index.other_kind
        outcomes[index.places.get(fold_case(text), _NOWHERE)] = 1
        codes = outcomes.take(values.codes)
        if not len(rows := np.flatnonzero(codes == 2)):
            return Values((not found, found), codes, {})
        return merged(codes, (not found, found, found), [(rows, rest(values.at(rows)))])

    def _index(self, kind: type) -> _Index:
        index = self._indexes.get(kind) or _Index({}, _NOWHERE)
        if (done := len(index.other_kind)) < len(self):
            added = defaultdict(list)
            for place, entry in enumerate(self[done:], done):
                for item in entry if isinstance(entry, list) else [entry]:
                    if isinstance(item, str) and type(entry) is kind:
                        added[fold_case(item)].append(place)
            places = {text: np.concatenate((index.places.get(text, _NOWHERE), new)) for text, new in added.items()}
            other_kind = np.concatenate((index.other_kind, [int(type(entry) is not kind) for entry in self[done:]]))
            index = self._indexes[kind] = _Index(index.places | places, other_kind)
        return index
