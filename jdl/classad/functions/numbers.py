"""Functions of numbers, and of lists of them."""

import math
import random
from functools import partial, reduce
from typing import Final

from jdl.classad.functions.conversions import to_real
from jdl.classad.functions.definition import ANY, Function
from jdl.classad.operators import BINARY
from jdl.classad.values import ERROR, UNDEFINED, Value, wrap

_NEGLIGIBLE = 1e-8


def _pow(base: Value, exponent: Value) -> Value:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return wrap(pow(base, exponent, 2**64))
    x, y = to_real(base), to_real(exponent)
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):  # Where C has an answer, Python raises.
        if x < 0 and not y.is_integer():
            return math.nan
        return math.copysign(math.inf, x if y % 2 == 1 else 1)


def _quantize(value: Value, step: Value) -> Value:
    """The first of a list that is no less than the value; otherwise the next multiple of the last, or only, step."""
    real = to_real(value)
    if isinstance(step, list):
        for candidate in step:
            if to_real(candidate) >= real:
                return candidate
        step = step[-1] if step else 0
    size = to_real(step)
    if abs(size) <= _NEGLIGIBLE:
        return value
    if type(value) is int and type(step) is int:
        return wrap(-(-value // step) * step)
    count = real / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


def _random(limit: Value = 1.0) -> Value:
    if type(limit) is int and limit > 0:
        return random.randrange(limit)
    return random.random() * limit if isinstance(limit, float) and limit > 0 else ERROR


def _numbers(items: list[Value]) -> list[Value]:
    numbers: list[Value] = [item for item in items if item is not UNDEFINED]
    if not all(isinstance(number, int | float) for number in numbers):
        raise ValueError("not a list of numbers")
    return numbers


def total(items: list[Value]) -> Value:
    return reduce(BINARY["+"], _numbers(items) or [0])


def _average(items: list[Value]) -> Value:
    count = len(_numbers(items))
    return BINARY["/"](total(items), float(count)) if count else 0


def extreme(comparison: str, items: list[Value]) -> Value:
    """The number that wins every comparison. One real makes the result a real."""
    numbers = _numbers(items)
    if len(numbers) < 2:
        return numbers[0] if numbers else UNDEFINED
    best = reduce(lambda best, item: item if BINARY[comparison](item, best) else best, numbers)
    return to_real(best) if any(isinstance(number, float) for number in numbers) else BINARY["+"](best, 0)


FUNCTIONS: Final = (
    Function("pow", _pow, (ANY, ANY), propagates=()),
    Function("quantize", _quantize, (ANY, ANY), propagates=()),
    Function("random", _random, optional=1, propagates=()),
    Function("sum", total, (list,)),
    Function("avg", _average, (list,)),
    Function("min", partial(extreme, "<"), (list,)),
    Function("max", partial(extreme, ">"), (list,)),
)
