"""A ClassAd value for each of many rows: numbers in arrays, and all else as codes into a list of distinct values."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jdl.classad.values import Special, Value

Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]
Numbers = NDArray[Any]

DTYPES: Final[dict[type, type[np.generic]]] = {int: np.int64, float: np.float64}
_FEW = 36
"""So many combinations are cheaper to work out than it is to see which of them occur."""


class Values(NamedTuple):
    """Its arrays may be shared, and are never changed."""

    known: Sequence[Any]
    """Values, some of which no row may have. The types `int` and `float` stand for the row's entry in `numbers`."""
    codes: Rows | None
    """Each row's place in `known`; None if all have its only value."""
    numbers: dict[type, Numbers]

    def at(self, rows: Rows) -> "Values":
        if self.codes is None or len(rows) == len(self.codes):
            return self
        return Values(self.known, self.codes.take(rows), {kind: each.take(rows) for kind, each in self.numbers.items()})

    def where(self, test: Callable[[Any], bool], size: int) -> Flags:
        """The rows whose entry in `known` passes."""
        passes = np.fromiter(map(test, self.known), bool, len(self.known))
        return passes.repeat(size) if self.codes is None else passes.take(self.codes)


def same(value: Value) -> Values:
    return Values((value,), None, {})


def of_flags(flags: Flags) -> Values:
    return Values((False, True), flags.astype(np.intp), {})


def of_numbers(kind: type, numbers: Numbers) -> Values:
    return Values((kind,), np.zeros(len(numbers), np.intp), {kind: numbers})


def of_list(values: Sequence[Value]) -> Values:
    return merged(np.arange(len(values)), values)


def merged(codes: Rows, outcomes: Sequence[Any], parts: Iterable[tuple[Rows, Values]] = ()) -> Values:
    """Each row has the outcome of its code, unless one of the parts is for it."""
    known: dict[Hashable, tuple[int, Any]] = {}

    def places(values: Sequence[Any]) -> Rows:
        entries = (type(each) if type(each) in DTYPES else each for each in values)
        found = [known.setdefault(_key(entry), (len(known), entry))[0] for entry in entries]
        return np.array(found, np.intp)

    parts = [(rows, part) for rows, part in parts if len(rows)]
    if parts and len(parts[-1][0]) == len(codes):
        return parts[-1][1]
    merged_codes, numbers = places(outcomes).take(codes), {}
    for kind in DTYPES.keys() & known.keys():
        numbers[kind] = np.array([each if type(each) is kind else 0 for each in outcomes], DTYPES[kind]).take(codes)
    for rows, part in parts:
        merged_codes[rows] = places(part.known).take(0 if part.codes is None else part.codes)
        given = {type(part.known[0]): part.known[0]} if part.codes is None else part.numbers
        for kind in DTYPES.keys() & given.keys():
            if kind not in numbers:
                numbers[kind] = np.zeros(len(codes), DTYPES[kind])
            numbers[kind][rows] = given[kind]
    return Values([entry for _, entry in known.values()], merged_codes, numbers)


def _key(entry: object) -> Hashable:
    return entry if isinstance(entry, str | bool | Special | type) else (id(entry),)


def combinations(operands: Sequence[Values]) -> tuple[Rows | None, list[tuple[Any, ...]]]:
    """Each row's place in a list of the operands' entries that go together."""
    codes: Rows | None = None
    found: list[tuple[Any, ...]] = [()]
    for operand in operands:
        known, width = operand.known, len(operand.known)
        occurring: Iterable[int] = range(size := len(found) * width)
        if operand.codes is not None:
            codes = operand.codes if codes is None else codes * width + operand.codes
            if size > _FEW:
                occurring, codes = _distinct(codes, size)
        found = [(*found[each // width], known[each % width]) for each in occurring]
    return codes, found


def _distinct(codes: Rows, size: int) -> tuple[list[int], Rows]:
    if size > 8 * len(codes):
        occurring, places = np.unique(codes, return_inverse=True)
        return occurring.tolist(), places
    occurs = np.zeros(size, bool)
    occurs[codes] = True
    return np.flatnonzero(occurs).tolist(), (np.cumsum(occurs, dtype=np.intp) - 1).take(codes)


def each(function: Callable[..., Value], *operands: Values) -> Values:
    """A function of plain values, called once for each combination of them."""
    codes, found = combinations(list(map(_without_arrays, operands)))
    outcomes = [function(*arguments) for arguments in found]
    return same(outcomes[0]) if codes is None else merged(codes, outcomes)


def _without_arrays(values: Values) -> Values:
    """The same values, with their numbers moved into `known`."""
    if values.codes is None or not values.numbers:
        return values
    known, codes = list(values.known), values.codes.copy()
    for kind, numbers in values.numbers.items():
        rows = np.flatnonzero(values.codes == (place := known.index(kind)))
        # By their bits, which tell 0.0 from -0.0.
        bits, places = np.unique(numbers.take(rows).view(np.int64), return_inverse=True)
        codes[rows], known[place] = len(known) + places, Special.UNDEFINED
        known += bits.view(numbers.dtype).tolist()
    return Values(known, codes, {})
