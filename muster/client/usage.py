"""`Client.usage`, and the times in the past that it takes."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from muster import units
from muster.client.connection import Requester
from muster.errors import Refused
from muster.messages.accounting import ReadUsage, UsageReport

_FORMS = "write a date (2027-03-01), a date and time (2027-03-01T09:00), 14:30, 7d, 12h, today, yesterday or monday"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = re.compile(r"([a-z]*) *(?:([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?")


def read_usage(agent: Requester, since: date | float | str | None = None) -> UsageReport:
    if isinstance(since, str | date):
        since = past_time(since if isinstance(since, str) else since.isoformat(), datetime.now())
    if since is not None and not math.isfinite(since):
        raise Refused(f"{since} is no time; give seconds since 1970, a datetime, or text such as 7d")
    return agent.ask(ReadUsage(float(since or 0)))


def past_time(text: str, now: datetime) -> float:
    """Seconds since the epoch. A time with no zone is local, as `now` is."""
    moment = None
    with suppress(ValueError, OverflowError):
        moment = _read(text.strip().lower(), now)
    if moment is None:
        raise Refused(f"{text!r} is no time; {_FORMS}")
    if moment > now.timestamp() + 1:
        raise Refused(f"{text!r} is in the future; {_FORMS}")
    return moment


def _read(text: str, now: datetime) -> float | None:
    if text == "now":
        return now.timestamp()
    if re.fullmatch(r"@?[0-9]{10}(?:\.[0-9]+)?", text):
        return float(text.removeprefix("@"))
    if text and (found := _DAY_AND_TIME.fullmatch(text)):
        hour, minute, second = (int(each or 0) for each in found.groups()[1:])
        return _on_day(found[1], time(hour, minute, second), now)
    # A bare number might be of days or of seconds, so a span needs its unit.
    span = re.sub(r"\A(?:now *)?-| ago\Z", "", text)
    if span[-1:].isalpha() and (seconds := units.seconds(span)) is not None:
        return now.timestamp() - seconds
    first_day = "-01" if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text) else ""
    return datetime.fromisoformat(text.upper().replace("/", "-") + first_day).timestamp()


def _on_day(day: str, clock: time, now: datetime) -> float | None:
    """A weekday, or a time with no day, is the last one that has been."""
    moment = datetime.combine(now.date(), clock)
    if day in ("today", "midnight", "yesterday"):
        days = int(day == "yesterday")
    elif day in _WEEKDAYS:
        days = (now.weekday() - _WEEKDAYS.index(day)) % 7 or 7 * (moment > now)
    elif not day:
        days = int(moment > now)
    else:
        return None
    return (moment - timedelta(days=days)).timestamp()
