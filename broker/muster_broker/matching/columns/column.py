"""One attribute of every ad of a pool."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from jdl import ClassAd
from jdl.classad.budget import CHARACTERS_PER_STEP
from jdl.classad.operators import UNARY
from jdl.classad.syntax import Expression, List, Literal, Unary
from jdl.classad.values import UNDEFINED, Value
from muster_broker.matching.columns.text_index import TextIndex
from muster_broker.matching.columns.values import DTYPES, Numbers, Rows, Values

MISSING: Final = 0
"""The code of the ads that lack the attribute."""


class Column:
    """A column is not changed once it has been made, so threads may share it."""

    def __init__(self, name: str, ads: Iterable[ClassAd], rows: Rows, basis: "tuple[Column, Rows] | None") -> None:
        """`ads` are those of `rows`. `basis` is an earlier column, and the place in that of each of the other rows."""
        self._known = TextIndex()
        self._known.append(UNDEFINED)
        self._places: dict[object, int] = {None: MISSING}
        self.computed: dict[int, Expression] = {}
        """By code, the expressions that must be evaluated. In `values` they are undefined."""
        self.weight = 1
        """The most steps that the plain evaluator spends on one of the other values."""
        self.codes: Rows = np.zeros(len(rows), np.intp)
        self._numbers: dict[type, Numbers] = {}
        if basis:
            earlier, sources = basis
            self._known, self._places = TextIndex(earlier._known), earlier._places.copy()
            self.computed, self.weight = earlier.computed.copy(), earlier.weight
            self.codes = earlier.codes.take(sources)
            self._numbers = {kind: numbers.take(sources) for kind, numbers in earlier._numbers.items()}
        self._fill(rows, [ad.get(name) for ad in ads])
        self.values = Values(self._known, self.codes, self._numbers)

    @property
    def mostly_unused(self) -> bool:
        """Most of the values that it knows are those of ads that have gone."""
        return len(self._known) > 2 * len(self.codes) + 64

    def _fill(self, rows: Rows, expressions: list[Expression | None]) -> None:
        values = [each if each is None else _fixed(each) for each in expressions]
        self.codes[rows] = list(map(self._code, values))
        for kind in DTYPES.keys() & self._places.keys():
            if kind not in self._numbers:
                self._numbers[kind] = np.zeros(len(self.codes), DTYPES[kind])
            self._numbers[kind][rows] = [each if type(each) is kind else 0 for each in values]

    def _code(self, value: "Value | Expression | None") -> int:
        kind = type(value)
        # `repr` tells apart what Python takes for equal: 1, 1.0 and true; 0.0 and -0.0.
        key: object = kind if kind in DTYPES else value if value is None or isinstance(value, str) else (repr(value),)
        if (code := self._places.get(key)) is None:
            code = self._places[key] = len(self._known)
            if isinstance(value, Expression):
                self.computed[code] = value
                self._known.append(UNDEFINED)
            else:
                self._known.append(kind if kind in DTYPES else value)
                self.weight = max(self.weight, weight(value))
        return code


def _fixed(expression: Expression) -> "Value | Expression":
    """The expression's value if that needs no evaluation, and otherwise the expression."""
    if isinstance(expression, Literal):
        return expression.value
    if isinstance(expression, Unary) and isinstance(expression.operand, Literal):
        return UNARY[expression.operator](expression.operand.value)
    if isinstance(expression, List):
        items: list[Value] = [item.value for item in expression.items if isinstance(item, Literal)]
        if len(items) == len(expression.items):
            return items
    return expression


def weight(value: object) -> int:
    """No less than the steps that the plain evaluator spends on the value, when it is written out."""
    if isinstance(value, list):
        return 1 + sum(map(weight, value))
    return 2 + len(value) // CHARACTERS_PER_STEP if isinstance(value, str) else 2
