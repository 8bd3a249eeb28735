"""The ClassAd operators on many rows. Only numbers have rules here: the rest go to `jdl.classad.operators`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from jdl.classad.operators import BINARY, UNARY
from jdl.classad.times import RelativeTime
from jdl.classad.values import ERROR, UNDEFINED, truth
from muster_broker.matching.columns.text_index import TextIndex
from muster_broker.matching.columns.values import (
    Flags,
    Numbers,
    Rows,
    Values,
    combinations,
    each,
    merged,
    of_flags,
    of_numbers,
)

_Rule = Callable[[Any, Any], Values]
"""An operator on two numbers, of which one at least is an array."""


def truths(values: Values) -> Values:
    """The values, taken as conditions."""
    if values.codes is None or not values.numbers:
        return each(truth, values)
    parts = [(rows, of_flags(numbers != 0)) for _, rows, numbers in _numbers(values)]
    return merged(values.codes, list(map(truth, values.known)), parts)


def are_true(values: Values, size: int) -> Flags:
    return truths(values).where(lambda entry: entry is True, size)


def unary(operator: str, values: Values) -> Values:
    if operator == "-" and values.codes is not None and values.numbers:
        parts = [(rows, of_numbers(kind, -numbers)) for kind, rows, numbers in _numbers(values)]
        return merged(values.codes, list(map(UNARY["-"], values.known)), parts)
    return each(UNARY[operator], truths(values) if operator == "!" else values)


def _numbers(values: Values) -> list[tuple[type, Rows, Numbers]]:
    found = [(kind, np.flatnonzero(values.codes == values.known.index(kind))) for kind in values.numbers]
    return [(kind, rows, _taken(values.numbers[kind], rows)) for kind, rows in found]


def _taken(numbers: Numbers, rows: Rows) -> Numbers:
    return numbers if len(rows) == len(numbers) else numbers.take(rows)


def text_of(values: Values) -> str | None:
    """The string that all the rows have, if that is known."""
    return values.known[0] if values.codes is None and isinstance(values.known[0], str) else None


def binary(operator: str, left: Values, right: Values) -> Values:
    if operator in ("&&", "||"):
        return each(BINARY[operator], *(truths(side) if side.numbers else side for side in (left, right)))
    if operator in ("==", "!="):
        for one, other in ((left, right), (right, left)):
            if isinstance(one.known, TextIndex) and (text := text_of(other)) is not None:
                return one.known.search(one, str, text, operator == "==", partial(_by_kinds, operator, other))
    return _by_kinds(operator, left, right)


def _by_kinds(operator: str, left: Values, right: Values) -> Values:
    plain = BINARY[operator]
    if not (left.numbers or right.numbers) or operator not in _RULES:
        return each(plain, left, right)
    codes, pairs = combinations((left, right))
    if codes is None or any(isinstance(entry, RelativeTime) for pair in pairs for entry in pair):
        return each(plain, left, right)
    outcomes, parts = [], []
    for code, pair in enumerate(pairs):
        # With anything but a number or a length of time, what comes of a number depends only on its type.
        one, other = (entry() if isinstance(entry, type) else entry for entry in pair)
        if not ((int in pair or float in pair) and isinstance(one, int | float) and isinstance(other, int | float)):
            outcomes.append(plain(one, other))
            continue
        outcomes.append(UNDEFINED)
        if len(rows := np.flatnonzero(codes == code)):
            sides = zip(pair, (left, right), strict=True)
            operands = (_taken(side.numbers[x], rows) if isinstance(x, type) else np.array(x) for x, side in sides)
            with np.errstate(all="ignore"):
                parts.append((rows, _RULES[operator](*operands)))
    return merged(codes, outcomes, parts)


def _alike(left: Numbers, right: Numbers) -> tuple[type, Numbers, Numbers]:
    kind, dtype = (float, np.float64) if "f" in (left.dtype.kind, right.dtype.kind) else (int, np.int64)
    return kind, left.astype(dtype, copy=False), right.astype(dtype, copy=False)


def _comparison(compare: np.ufunc, left: Numbers, right: Numbers) -> Values:
    return of_flags(compare(*_alike(left, right)[1:]))


def _identity(wanted: bool, left: Numbers, right: Numbers) -> Values:
    return of_flags(((left == right) & (left.dtype.kind == right.dtype.kind)) == wanted)


def _arithmetic(operation: np.ufunc, left: Numbers, right: Numbers) -> Values:
    kind, left, right = _alike(left, right)
    result = operation(left, right)
    return of_numbers(int, result) if kind is int else _failing(float, result, result == np.inf)


def _quotient(left: Numbers, right: Numbers) -> Values:
    kind, left, right = _alike(left, right)
    if kind is float:
        return _arithmetic(np.divide, left, right)
    divisor = np.where((right == 0) | (right == -1), 1, right)
    result = np.where(right == -1, -left, (left - np.fmod(left, divisor)) // divisor)
    return _failing(int, result, np.broadcast_to(right == 0, result.shape))


def _failing(kind: type, numbers: Numbers, failed: Flags) -> Values:
    return Values((kind, ERROR), failed.astype(np.intp), {kind: numbers})


_RULES: Final[dict[str, _Rule]] = {
    "==": partial(_comparison, np.equal),
    "!=": partial(_comparison, np.not_equal),
    "<": partial(_comparison, np.less),
    "<=": partial(_comparison, np.less_equal),
    ">": partial(_comparison, np.greater),
    ">=": partial(_comparison, np.greater_equal),
    "=?=": partial(_identity, True),
    "=!=": partial(_identity, False),
    "+": partial(_arithmetic, np.add),
    "-": partial(_arithmetic, np.subtract),
    "*": partial(_arithmetic, np.multiply),
    "/": _quotient,
}
