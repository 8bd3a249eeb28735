"""Conversions for the attributes that say when a job starts, what may interrupt it, and how much it may write."""

import math
from typing import Final

from jdl import description as types
from jdl.classad.times import AbsoluteTime
from jdl.classad.values import Value
from jdl.errors import quoted, suggestion
from jdl.glite import converters as to

MEGABYTE: Final = 1 << 20

_PREEMPTIONS = ("suspend", "requeue", "never")
_EARLIEST = 100_000_000
"""In 1973. A smaller number is a delay, or a date without its quotes."""
_moment = to.number(types.Moment)
_bytes = to.number(types.Bytes)


def preemption(value: Value) -> str:
    if (name := to.text(value).strip().lower()) not in _PREEMPTIONS:
        advice = suggestion(name, _PREEMPTIONS) or f"; use one of: {', '.join(_PREEMPTIONS)}"
        raise to.Unfit(f"cannot be {quoted(to.text(value))}{advice}")
    return name


def start_time(value: Value) -> float | None:
    if value in to.NOTHING:
        return None
    try:
        if isinstance(value, str) and not (value.strip().isdecimal() and len(value.strip()) in (9, 10, 11)):
            value = AbsoluteTime.parse(value)
        if (seconds := _moment(value.seconds if isinstance(value, AbsoluteTime) else value)) >= _EARLIEST:
            return seconds
    except (ValueError, OverflowError, to.Unfit):
        pass
    raise to.Unfit('must be a time: a date such as "2031-05-17T08:00", seconds since 1970, or time() + 3600')


def exit_codes(value: Value) -> tuple[int, ...]:
    codes = [code for code in to.items(value) if type(code) is int and 0 < abs(code) < 256]
    if len(codes) < len(to.items(value)):
        raise to.Unfit("must list exit codes from 1 to 255, or minus the numbers of signals")
    return tuple(sorted(set(codes)))


def output_bytes(value: Value, unit: int = 1) -> object:
    """Neither 0 nor a negative number is a limit: gLite and HTCondor write -1 for none."""
    if (size := to.score(value) * unit) <= 0:
        return to.UNSTATED
    try:
        return _bytes(math.ceil(size))
    except (ValueError, OverflowError, to.Unfit):
        raise to.Unfit("is larger than any disk; write -1 for no limit") from None


def output_megabytes(value: Value) -> object:
    return output_bytes(value, MEGABYTE)
