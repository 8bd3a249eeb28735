"""The types of options that take a time, a duration or a size."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import click

from muster import units
from muster.units import seconds

_LONGEST = 1e9


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if (found := seconds(str(value))) and found > _LONGEST:
            self.fail(f"{value} is over thirty years", param, ctx)
        if not found:
            self.fail(f"{value!r}: {units.DURATION_FORMS}", param, ctx)
        return found


class TimeLimit(click.ParamType[float]):
    """How long to wait: a duration, which may also be 0 or `inf`."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        with suppress(ValueError):
            if float(value) >= 0:
                return float(value)
        if (found := seconds(str(value))) is None:
            self.fail(f"{value!r}: {units.DURATION_FORMS}", param, ctx)
        return found


class Size(click.ParamType[int]):
    """A size, converted to bytes, or with `megabytes` to MB."""

    name = "size"

    def __init__(self, megabytes: bool = False, least: int = 1) -> None:
        self._unit, self._unit_name = (1 << 20, "MB") if megabytes else (1, "bytes")
        self._least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = units.size(str(value), self._unit)
        if found is None or not self._least <= found < 1 << 63:
            self.fail(f"{value!r}: write a number of {self._unit_name}, or a size such as 500M, 4G or 1.5G", param, ctx)
        return found


class Moment(click.ParamType[float]):
    """A time with no zone is local."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        if text == "now" or (text.startswith(("+", "now+")) and seconds(text.partition("+")[2]) is not None):
            delay = text.partition("+")[2]
            return time.time() + (Duration().convert(delay, param, ctx) if seconds(delay) else 0)
        if re.fullmatch(r"[0-9]{10}(?:\.[0-9]+)?", text):
            return float(text)
        with suppress(ValueError, OverflowError):
            if found := re.fullmatch(r"(tomorrow +)?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
                hour, minute, second = (int(each or 0) for each in found.groups()[1:])
                today = datetime.now().replace(hour=hour, minute=minute, second=second, microsecond=0)
                is_tomorrow = bool(found[1]) or today < datetime.now()
                return (today + timedelta(days=1) if is_tomorrow else today).timestamp()
            if 0 < (moment := datetime.fromisoformat(text).timestamp()) < 1e11:
                return moment
        raise click.BadParameter(f"{value!r}: write now, +2h, 14:30, or a date and time such as 2027-03-01T09:00")
