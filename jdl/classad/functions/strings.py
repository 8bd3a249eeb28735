"""Functions that join, cut and compare strings, versions among them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Final

from jdl.classad.budget import CHARACTERS_PER_STEP, Budget
from jdl.classad.functions.conversions import to_string
from jdl.classad.functions.definition import ANY, UNDEFINED_FIRST, Function
from jdl.classad.values import ERROR, INTEGERS, UNDEFINED, Special, Value

_DIGITS = b"0123456789"


def _strcat(budget: Budget, *values: Value) -> Value:
    for value in values:
        if isinstance(value, Special):
            return value
    return "".join([to_string(budget, value) for value in values])


def _join(budget: Budget, *values: Value) -> Value:
    """Takes a list, a separator and a list, or a separator and items. What is undefined is left out."""
    match values:
        case [list(items)]:
            separator: Value = ""
        case [separator, list(items)] | [separator, *items]:
            pass
        case _:
            return ""
    joiner = "" if separator is UNDEFINED else to_string(budget, separator)
    pieces = [to_string(budget, item) for item in items if item is not UNDEFINED]
    if not pieces and UNDEFINED in (separator, *items):
        return UNDEFINED
    budget.spend(len(pieces) * len(joiner) // CHARACTERS_PER_STEP)
    first = next((index for index, piece in enumerate(pieces) if piece), len(pieces))
    return joiner.join(pieces[first:])


def _bytes(budget: Budget, value: Value) -> bytes:
    return to_string(budget, value).encode(errors="surrogatepass")


def _recase(change: Callable[[bytes], bytes], budget: Budget, value: Value) -> Value:
    """Change the case of ASCII letters only, as comparisons do."""
    return change(_bytes(budget, value)).decode(errors="surrogatepass")


def _substr(text: Value, start: Value, length: Value = INTEGERS[-1]) -> Value:
    if isinstance(text, str) and type(start) is int and type(length) is int:
        return text[start:][:length]
    return ERROR


def _order(fold: Callable[[bytes], bytes], budget: Budget, left: Value, right: Value) -> Value:
    first, second = fold(_bytes(budget, left)), fold(_bytes(budget, right))
    return (first > second) - (first < second)


def _version_order(budget: Budget, left: Value, right: Value) -> int:
    """Negative, zero or positive. Digits compare as numbers, or as fractions if they start with a zero."""
    texts = _bytes(budget, left) + b"\0", _bytes(budget, right) + b"\0"
    if texts[0] == texts[1]:
        return 0
    budget.spend(len(texts[0]) // 8)
    shared = next((index for index, pair in enumerate(zip(*texts, strict=False)) if pair[0] != pair[1]), -1)
    start = len(texts[0][:shared].rstrip(_DIGITS))
    first, second = (text[start : -len(text[start:].lstrip(_DIGITS))] for text in texts)
    difference = texts[0][shared] - texts[1][shared]
    if not (first and second):
        return difference
    first_zeros, second_zeros = (len(digits) - 1 - len(digits[:-1].lstrip(b"0")) for digits in (first, second))
    if first_zeros or second_zeros:
        return second_zeros - first_zeros or difference
    return len(first) - len(second) or difference


def _version_test(holds: Callable[[int, int], bool], budget: Budget, left: Value, right: Value) -> Value:
    return holds(_version_order(budget, left, right), 0)


def _version_in_range(budget: Budget, version: Value, least: Value, most: Value) -> Value:
    if UNDEFINED in (least, most):
        return UNDEFINED
    return max(_version_order(budget, least, version), _version_order(budget, version, most)) <= 0


_comparison = partial(Function, parameters=(ANY, ANY), propagates=UNDEFINED_FIRST, metered=True)

FUNCTIONS: Final = (
    Function("strcat", _strcat, (), variadic=True, propagates=(), metered=True),
    Function("join", _join, (), variadic=True, propagates=(), metered=True),
    Function("substr", _substr, (ANY, ANY, ANY), optional=1, propagates=UNDEFINED_FIRST),
    Function("toLower", partial(_recase, bytes.lower), metered=True),
    Function("toUpper", partial(_recase, bytes.upper), metered=True),
    _comparison("strcmp", partial(_order, bytes)),
    _comparison("stricmp", partial(_order, bytes.lower)),
    _comparison("versioncmp", _version_order),
    *(
        _comparison(f"version{name.upper()}", partial(_version_test, getattr(operator, name)))
        for name in ("lt", "le", "eq", "ge", "gt")
    ),
    Function("version_in_range", _version_in_range, (ANY, ANY, ANY), propagates=(), metered=True),
)
