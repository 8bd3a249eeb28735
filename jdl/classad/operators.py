"""What the ClassAd operators make of values, with HTCondor's rules for `undefined` and `error`."""

import math
import operator
import string
from collections.abc import Callable, Mapping
from typing import Any, Final

from jdl.classad.times import AbsoluteTime, RelativeTime
from jdl.classad.values import ERROR, UNDEFINED, Value, truth, wrap

Operator = Callable[[Value, Value], Value]

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold_case(text: str) -> str:
    """Comparisons ignore the case of ASCII letters only."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def _wrong_types(left: Value, right: Value) -> Value:
    """The result for operands that an operator cannot take."""
    if left is ERROR or right is ERROR:
        return ERROR
    return UNDEFINED if left is UNDEFINED or right is UNDEFINED else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, str) and isinstance(right, str):
            return compare(fold_case(left), fold_case(right))
        if isinstance(left, int) and isinstance(right, int):
            return compare(left, right)
        if isinstance(left, int | float) and isinstance(right, int | float):
            return compare(float(left), float(right))
        if isinstance(left, AbsoluteTime | RelativeTime) and isinstance(right, type(left)):
            return compare(left.seconds, right.seconds)
        return _wrong_types(left, right)

    return apply


def _arithmetic(on_integers: Callable[[int, int], int], on_reals: Callable[[float, float], float] | None) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        try:
            if isinstance(left, int) and isinstance(right, int):
                return wrap(on_integers(left, right))
            if on_reals and isinstance(left, int | float) and isinstance(right, int | float):
                result = on_reals(float(left), float(right))
                return ERROR if result == math.inf else result  # As in HTCondor, minus infinity is a value.
            if (type(left), on_reals, type(right)) in _TIME_ARITHMETIC:
                return _time_arithmetic(left, on_reals, right)
        except (ZeroDivisionError, ValueError):
            return ERROR
        return _wrong_types(left, right)

    return apply


def _divide(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


_TIME_ARITHMETIC: Final = {
    *(
        (kind, operation, RelativeTime)
        for kind in (AbsoluteTime, RelativeTime)
        for operation in (operator.add, operator.sub)
    ),
    *((RelativeTime, operation, number) for number in (int, float) for operation in (operator.mul, _divide)),
    *((number, operator.mul, RelativeTime) for number in (int, float)),
    (RelativeTime, operator.add, AbsoluteTime),
    (AbsoluteTime, operator.sub, AbsoluteTime),
}


def _time_arithmetic(left: Any, operation: Any, right: Any) -> Value:
    """With one instant among the operands the result is an instant in its zone, and otherwise a length of time."""
    instants = [side for side in (left, right) if isinstance(side, AbsoluteTime)]
    sizes = [getattr(side, "seconds", side) for side in (left, right)]
    if len(instants) == 1:
        return AbsoluteTime.at(operation(*map(int, sizes)), instants[0].offset)
    return RelativeTime.lasting(operation(*sizes))


def _bitwise(combine: Callable[[int, int], int]) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(combine(left, right))
        return _wrong_types(left, right)

    return apply


def _logical(decisive: bool) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        sides = truth(left), truth(right)
        for side in sides:
            if side is decisive or side is ERROR:
                return side
        return UNDEFINED if UNDEFINED in sides else not decisive

    return apply


def _quotient(dividend: int, divisor: int) -> int:
    """Division that rounds toward zero, as in C."""
    size = abs(dividend) // abs(divisor)
    return size if (dividend < 0) == (divisor < 0) else -size


def _identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    return ERROR if isinstance(left, list | Mapping) else left == right


def _not(value: Value) -> Value:
    condition = truth(value)
    return not condition if isinstance(condition, bool) else condition


def _negative(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if isinstance(value, RelativeTime):
        return RelativeTime(-value.seconds)
    return -value if isinstance(value, float) else _wrong_types(value, value)


UNARY: Final[dict[str, Callable[[Value], Value]]] = {
    "!": _not,
    "-": _negative,
    "+": lambda value: value if type(value) in (int, float, RelativeTime) else _wrong_types(value, value),
    "~": lambda value: ~value if type(value) is int else _wrong_types(value, value),
}

BINARY: Final[dict[str, Operator]] = {
    "||": _logical(decisive=True),
    "&&": _logical(decisive=False),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "&": _bitwise(operator.and_),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "=?=": _identical,
    "=!=": lambda left, right: _not(_identical(left, right)),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "<<": _bitwise(lambda bits, places: bits << places % 64),
    ">>": _bitwise(lambda bits, places: bits >> places % 64),
    ">>>": _bitwise(lambda bits, places: bits % 2**64 >> places % 64),
    "+": _arithmetic(operator.add, operator.add),
    "-": _arithmetic(operator.sub, operator.sub),
    "*": _arithmetic(operator.mul, operator.mul),
    "/": _arithmetic(_quotient, _divide),
    "%": _arithmetic(lambda dividend, divisor: dividend - divisor * _quotient(dividend, divisor), None),
    "?:": lambda left, right: right if left is UNDEFINED else left,
}

SHORT_CIRCUITS: Final[dict[str, Callable[[Value], bool]]] = {
    "||": lambda left: truth(left) in (True, ERROR),
    "&&": lambda left: truth(left) in (False, ERROR),
    "?:": lambda left: left is not UNDEFINED,
}
"""For the operators that have one: whether the left operand settles the result."""
