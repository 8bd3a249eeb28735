"""Functions that tell, make, split and format times."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Final

from jdl.classad.budget import Budget
from jdl.classad.functions.conversions import to_integer
from jdl.classad.functions.definition import ANY, RECORD, Function, Scope
from jdl.classad.syntax import Expression, Literal, record_from_values
from jdl.classad.times import DAY, AbsoluteTime, RelativeTime
from jdl.classad.values import ERROR, UNDEFINED, Value

if TYPE_CHECKING:
    from jdl.classad.evaluator import ClassAd

_PARTS = ("Days", "Hours", "Minutes", "Seconds")
_DATE_PARTS = ("Year", "Month", "Day", *_PARTS[1:])
# C's directives, but without a width, which could ask for any amount of memory.
_DIRECTIVE = re.compile(r"%[-_0^]?[aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%]")


def _now() -> AbsoluteTime:
    return AbsoluteTime.at(time.time())


def _seconds(value: Value) -> float:
    if isinstance(value, AbsoluteTime | RelativeTime):
        return value.seconds
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    raise ValueError("not a time")


def _absolute(value: "Value | None" = None, zone: "Value | None" = None) -> Value:
    if isinstance(zone, AbsoluteTime):
        return ERROR
    offset = None if zone is None else _seconds(zone)
    if value is None or value is UNDEFINED:
        return _now() if value is None else UNDEFINED
    if isinstance(value, AbsoluteTime):
        return value
    if isinstance(value, str):
        parsed = AbsoluteTime.parse(value)
        return parsed if offset is None else AbsoluteTime.at(parsed.seconds, offset)
    return AbsoluteTime.at(_seconds(value), offset)


def _relative(value: Value) -> Value:
    return RelativeTime.parse(value) if isinstance(value, str) else RelativeTime.lasting(_seconds(value))


def _instant(value: Value) -> AbsoluteTime:
    return value if isinstance(value, AbsoluteTime) else AbsoluteTime.at(_seconds(value))


def _day_time() -> Value:
    now = _now()
    return RelativeTime.lasting((now.seconds + now.offset) % DAY)


def _field(name: str, read: Callable[[time.struct_time], int] | None, value: Value) -> Value:
    if isinstance(value, AbsoluteTime) and read:
        return read(time.localtime(value.seconds))
    if isinstance(value, RelativeTime) and name in _PARTS:
        size = value.parts()[_PARTS.index(name)]
        return -size if value.seconds < 0 else size
    return ERROR


def _split(value: Value) -> dict[str, object]:
    if not isinstance(value, RelativeTime):
        instant = _instant(value)
        fields = dict(zip(_DATE_PARTS, instant.moment().timetuple(), strict=False))
        return {"Type": "AbsoluteTime", **fields, "Offset": instant.offset}
    *whole, seconds = value.parts()
    parts = [*whole, seconds + abs(value.seconds) % 1]
    if value.seconds < 0:
        leading = next(index for index, part in enumerate(parts) if part)
        parts[leading] *= -1
    return {"Type": "RelativeTime", **dict(zip(_PARTS, parts, strict=True))}


def _split_time(scope: Scope, argument: Expression) -> Value:
    value = scope.value(argument)
    scope.budget.spend(20)
    return UNDEFINED if value is UNDEFINED else scope.value(record_from_values(_split(value)))


def _assemble(record: "ClassAd") -> AbsoluteTime:
    """The instant that `splitTime` would split into this record."""

    def part(name: str) -> int:
        match record.get(name):
            case Literal(int(number)) if abs(number) < DAY:
                return number
            case None:
                return 0
        raise ValueError("not a part of a time")

    shown = AbsoluteTime.parse("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*map(part, _DATE_PARTS)))
    return AbsoluteTime.at(shown.seconds - part("Offset"), part("Offset"))


def _format(budget: Budget, value: "Value | None" = None, form: str = "%c") -> Value:
    if isinstance(value, RelativeTime):
        return ERROR
    instant = _now() if value is None else _assemble(value) if isinstance(value, RECORD) else _instant(value)
    budget.spend(10 + 4 * form.count("%"))
    local = instant == AbsoluteTime.at(instant.seconds)
    moment: datetime = instant.moment().astimezone() if local else instant.moment()  # Only a local zone has a name.
    return _DIRECTIVE.sub(lambda m: str(instant.seconds) if m[0].endswith("s") else moment.strftime(m[0]), form)


def _interval(value: Value) -> Value:
    seconds = to_integer(value)
    sign = "-" if seconds < 0 else ""
    return sign + str(RelativeTime(abs(seconds))).removeprefix("0")


_FIELDS: dict[str, Callable[[time.struct_time], int] | None] = {
    "Year": lambda local: local.tm_year,
    "Month": lambda local: local.tm_mon,
    "DayOfYear": lambda local: local.tm_yday - 1,
    "DayOfMonth": lambda local: local.tm_mday,
    "DayOfWeek": lambda local: (local.tm_wday + 1) % 7,
    "Days": None,
    "Hours": lambda local: local.tm_hour,
    "Minutes": lambda local: local.tm_min,
    "Seconds": lambda local: local.tm_sec,
}

FUNCTIONS: Final = (
    Function("time", lambda: int(time.time()), ()),
    Function("currentTime", _now, ()),
    Function("dayTime", _day_time, ()),
    Function("timeZoneOffset", lambda: RelativeTime.lasting(_now().offset), ()),
    Function("absTime", _absolute, (ANY, ANY), optional=2, propagates=()),
    Function("relTime", _relative),
    Function("splitTime", _split_time, lazy=True),
    Function("formatTime", _format, (ANY, str), optional=2, propagates=(), metered=True),
    Function("interval", _interval, propagates=()),
    *(Function(f"get{name}", partial(_field, name, read), propagates=()) for name, read in _FIELDS.items()),
)
