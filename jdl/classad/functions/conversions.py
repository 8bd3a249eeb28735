"""Functions that test a value's type, or turn it into another."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final

from jdl.classad.budget import CHARACTERS_PER_STEP, Budget
from jdl.classad.functions.definition import RECORD, Function
from jdl.classad.times import AbsoluteTime, RelativeTime
from jdl.classad.values import ERROR, INTEGERS, UNDEFINED, Special, Value, quote, write

_LEADING_NUMBER = re.compile(
    r"\s*+[-+]?(?:(?P<hexadecimal>0x[0-9a-f]{1,200})|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)",
    re.IGNORECASE | re.ASCII,
)


def to_real(value: Value) -> float:
    """As C reads it, a string is the number that it starts with. Raises `ValueError` if there is none."""
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, AbsoluteTime | RelativeTime):
        return float(int(value.seconds))
    if isinstance(value, str) and (number := _LEADING_NUMBER.match(value)):
        return float.fromhex(number[0]) if number["hexadecimal"] else float(number[0])
    raise ValueError("not a number")


def to_integer(value: Value, rounding: Callable[[float], int] = math.trunc) -> int:
    if isinstance(value, int):
        return int(value)
    real = to_real(value)
    if not INTEGERS.start <= real < INTEGERS.stop:
        raise ValueError("too large for an integer")
    return rounding(real)


def to_string(budget: Budget, value: Value) -> str:
    if isinstance(value, Special):
        raise ValueError("no value")
    return str(value) if isinstance(value, str | AbsoluteTime | RelativeTime) else _unparsed(budget, value)


def _unparsed(budget: Budget, value: Value) -> str:
    """A value as HTCondor writes it."""
    if isinstance(value, list):
        text = f"{{ {','.join(_unparsed(budget, item) for item in value)} }}"
    elif isinstance(value, Mapping):
        text = f"[ {str(value)[1:-1]} ]"
        budget.spend(len(text))  # Each character may be a node to print.
    elif isinstance(value, float) and value and not math.isinf(value):
        text = 'real("NaN")' if math.isnan(value) else f"{value:.15E}"
    elif isinstance(value, str):
        text = quote(value)
    else:
        text = write(value)
    budget.spend(1 + len(text) // CHARACTERS_PER_STEP)
    return text


def _bool(value: Value) -> Value:
    if isinstance(value, str):
        return value.lower() == "true" if value.lower() in ("true", "false") else UNDEFINED
    return bool(to_real(value)) if isinstance(value, int | float | RelativeTime) else ERROR


_TESTS: dict[str, Callable[[Value], bool]] = {
    "isUndefined": lambda value: value is UNDEFINED,
    "isError": lambda value: value is ERROR,
    "isBoolean": lambda value: isinstance(value, bool),
    "isInteger": lambda value: type(value) is int,
    "isReal": lambda value: isinstance(value, float),
    "isString": lambda value: isinstance(value, str),
    "isList": lambda value: isinstance(value, list),
    "isClassAd": lambda value: isinstance(value, RECORD),
    "isAbsTime": lambda value: isinstance(value, AbsoluteTime),
    "isRelTime": lambda value: isinstance(value, RelativeTime),
}

FUNCTIONS: Final = (
    *(Function(name, test, propagates=()) for name, test in _TESTS.items()),
    Function("bool", _bool),
    Function("int", to_integer),
    Function("real", to_real),
    Function("string", to_string, metered=True),
    Function("floor", partial(to_integer, rounding=math.floor), propagates=()),
    Function("ceiling", partial(to_integer, rounding=math.ceil), propagates=()),
    Function("ceil", partial(to_integer, rounding=math.ceil), propagates=()),
    Function("round", partial(to_integer, rounding=round), propagates=()),
)
