"""The two kinds of time in the ClassAd language, and how each is read and written."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import Final

DAY: Final = 86_400

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 1 to 9999, less a margin so that the date exists in every zone.
_FIRST, _LAST = -62_135_596_800 + 2 * DAY, 253_402_300_800 - 2 * DAY
_DATE = re.compile(
    r"\s*(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d))?)?)?\s*+(Z|[-+]\d\d:?\d\d)?\s*",
    re.ASCII | re.IGNORECASE,
)
_COUNT, _SECONDS = r"(\d{1,18})", r"(\d{1,18}(?:\.\d*)?)"
_CLOCK = re.compile(rf"(?:{_COUNT}\+)?(?:(?:{_COUNT}:)?{_COUNT}:)?{_SECONDS}", re.ASCII)
_UNITS = re.compile(rf"(?:{_COUNT}d *)?(?:{_COUNT}h *)?(?:{_COUNT}m *)?(?:{_SECONDS}s?)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class AbsoluteTime:
    """An instant, in seconds since 1970, and the zone that it is shown in, in seconds east of Greenwich."""

    seconds: int
    offset: int

    @staticmethod
    def at(seconds: float, offset: float | None = None) -> "AbsoluteTime":
        """The instant in that zone, or else in the local one. Raises `ValueError` if either is out of range."""
        if not (_FIRST <= seconds <= _LAST and (offset is None or abs(offset) < DAY)):
            raise ValueError("no such time")
        return AbsoluteTime(int(seconds), time.localtime(int(seconds)).tm_gmtoff if offset is None else int(offset))

    @staticmethod
    def parse(text: str) -> "AbsoluteTime":
        """Read an ISO 8601 date with an optional time and zone. Raises `ValueError`."""
        if not (found := _DATE.fullmatch(text)):
            raise ValueError("not a date")
        *fields, zone = found.groups()
        year, month, day, hour, minute, second = (int(field or 0) for field in fields)
        moment = datetime(year, month, day, hour, minute, second)
        if zone is None:
            return AbsoluteTime.at(time.mktime(moment.timetuple()))
        offset = datetime.strptime(zone.upper(), "%z").utcoffset() or timedelta()
        return AbsoluteTime.at(moment.replace(tzinfo=timezone(offset)).timestamp(), offset.total_seconds())

    def moment(self) -> datetime:
        return (_EPOCH + timedelta(seconds=self.seconds)).astimezone(timezone(timedelta(seconds=self.offset)))

    def __str__(self) -> str:
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        return f"{self.moment().isoformat()[:19]}{'+' if self.offset > 0 else '-'}{hours:02}:{minutes:02}"


@dataclass(frozen=True, slots=True)
class RelativeTime:
    """A length of time, which may be negative."""

    seconds: float

    @staticmethod
    def lasting(seconds: float) -> "RelativeTime":
        """Raises `ValueError` unless the whole seconds fit 64 bits."""
        if not abs(seconds) < 2**63:
            raise ValueError("no such time")
        return RelativeTime(float(seconds))

    @staticmethod
    def parse(text: str) -> "RelativeTime":
        """Read `1+02:03:04.5` or `1d 2h 3m 4.5s`, with any part left out. Raises `ValueError`."""
        size = text.strip().removeprefix("-")
        if not (size and (found := _CLOCK.fullmatch(size) or _UNITS.fullmatch(size))):
            raise ValueError("not a length of time")
        seconds = sum(float(part or 0) * unit for part, unit in zip(found.groups(), (DAY, 3600, 60, 1), strict=True))
        return RelativeTime.lasting(-seconds if "-" in text else seconds)

    def parts(self) -> tuple[int, int, int, int]:
        """Days, hours, minutes and whole seconds, without the sign."""
        days, rest = divmod(int(abs(self.seconds)), DAY)
        return days, rest // 3600, rest // 60 % 60, rest % 60

    def __str__(self) -> str:
        days, hours, minutes, seconds = self.parts()
        clock = f"{hours:02}:{minutes:02}:{seconds:02}"
        size = f"{days}+{clock}" if days else clock.removeprefix("00:").removeprefix("00:")
        return f"-{size}" if self.seconds <= -1 else size
