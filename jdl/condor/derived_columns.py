"""Functions of a sweep's variables, such as `$INT(Process,%04d)`, as further columns: its jobs stay one template."""

import re
from collections.abc import Callable
from functools import cache

from jdl.condor.functions import Call, Varies
from jdl.glite.converters import InvalidValue
from jdl.groups import MAX_MEMBERS, Column
from jdl.templates import mark

_MAX_COLUMNS = 120
_MAX_CHARACTERS = 2**24
_LINEAR = re.compile(r"[-+*()0-9\s]*+x[-+*()0-9\s]*+")
_PADDED = re.compile(r"(?:%(?:0([0-9]{1,2}))?[di])?")


def apply(function: Callable[[Call], str], call: Call) -> str:
    """The function's value or, if that differs from job to job, the mark of a column that holds them all."""
    try:
        return function(call)
    except Varies as varies:
        operand = varies.operand
    columns, derived, key = call.scope.columns, call.scope.derived, (call.name, call.text)
    if key not in derived:
        if len(columns) >= _MAX_COLUMNS:
            raise InvalidValue("differs from job to job")  # The caller then reads each job by itself.
        columns.append(_column(function, call, operand))
        derived[key] = mark(len(columns) - 1)
    return derived[key]


def _column(function: Callable[[Call], str], call: Call, operand: str) -> Column:
    used = [(mark(n), column) for n, column in enumerate(call.scope.columns) if mark(n) in operand]
    if len(used) != 1:
        raise InvalidValue("depends on several variables")
    word, base = used[0]
    macro = cache(call.macro)

    def at(place: int) -> str:
        value = base.at(place * base.stride)
        try:
            return function(
                call._replace(
                    text=call.text.replace(word, value),
                    macro=lambda name: (text := macro(name)) and text.replace(word, value),
                )
            )
        except Varies:
            raise InvalidValue("depends on several variables") from None

    padding = _PADDED.fullmatch(call.text.partition(",")[2].strip())
    # The mark must stand alone: as digits, "1" and 9 make 19, but "1" and 10 make 110.
    is_linear = _LINEAR.fullmatch(sum_ := operand.replace(word, "x")) and not re.search("[0-9]x|x[0-9]", sum_)
    if call.name == "INT" and not base.values and padding and is_linear:
        first, second = int(at(0)), int(at(1))
        return Column((), first, second - first, base.length, int(padding[1] or 0), base.stride)
    size = len(base.values) or base.length
    if size > MAX_MEMBERS or size * len(operand) > _MAX_CHARACTERS:
        raise InvalidValue("has too many values to list")
    return Column(tuple(map(at, range(size))), stride=base.stride)
