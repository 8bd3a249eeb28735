"""The values of sbatch's options. Each function raises `ValueError`, with what to write instead."""

import math
import re
import signal
from datetime import datetime, time, timedelta
from typing import NamedTuple, cast, get_args

from jdl.description import WarningSignal
from jdl.groups import Dependency

_MOST_COUNTED = 1_000_000
_LARGEST = 1_000_000_000
"""The bound of a description on seconds and on megabytes."""
_MEGABYTES = {"k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_HOURS = {"midnight": "00:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([ap]m)?")
_WAITS = {"afterok": "done", "afterany": "ended", "afternotok": "failed", "after": "started"}


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text) or not 0 < int(text) <= _MOST_COUNTED:
        raise ValueError(f"write a whole number from 1 to {_MOST_COUNTED:,}")
    return int(text)


def least_nodes(text: str) -> int:
    least, dash, most = text.partition("-")
    if dash and count(most) < count(least):
        raise ValueError("give the lower number first")
    return count(least)


def time_limit(text: str) -> float | None:
    """In seconds, rounded up to a minute as Slurm does. None is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    found = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})?", text)
    if not found or not text:
        raise ValueError("write MINUTES, MM:SS, HH:MM:SS, DAYS-HH, DAYS-HH:MM or DAYS-HH:MM:SS")
    parts = [int(part) for part in (found[2] or "0").split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if seconds > _LARGEST - 60:
        raise ValueError("for no limit, write 0")
    return math.ceil(seconds / 60) * 60.0 or None


def megabytes(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,15})(?:([kmgt])b?)?", text.lower())):
        raise ValueError("write a whole number of megabytes, or one with K, M, G or T, such as 1500M")
    return math.ceil(int(found[1]) * _MEGABYTES[found[2] or "m"])


def niceness(text: str) -> int:
    if not re.fullmatch(r"(?:[-+]?[0-9]{1,10})?", text):
        raise ValueError("write a whole number")
    return max(-_MOST_COUNTED, min(int(text or 100), _MOST_COUNTED))


class GPUs(NamedTuple):
    number: int
    models: tuple[str, ...]


def gpus(text: str) -> GPUs:
    """A list such as `2` or `volta:3,kepler:1`."""
    found = [re.fullmatch(r"(?:([^:]+):)?([0-9]{1,4})|([A-Za-z][^:]*)", each) for each in text.split(",")]
    if not all(found):
        raise ValueError("write a number, or MODEL:NUMBER")
    wanted = [(each[1] or each[3], int(each[2] or 1)) for each in found if each]
    return GPUs(sum(number for _, number in wanted), tuple(model for model, number in wanted if model and number))


def generic_resources(text: str) -> GPUs:
    if text.lower() == "none":
        return GPUs(0, ())
    entries = [re.sub("^gres[:/]", "", each).partition(":") for each in text.split(",")]
    if any(name != "gpu" for name, _, _ in entries):
        raise ValueError("of generic resources Muster has only gpu; put the others in the `directives` of a site")
    return gpus(",".join(rest or "1" for _, _, rest in entries))


class Signal(NamedTuple):
    name: WarningSignal
    seconds: int
    to_script: bool


def warning_signal(text: str) -> Signal:
    found = re.fullmatch(r"(?:([rb]{1,2}):)?(?:sig)?(\w{1,10})(?:@([0-9]{1,5}))?", text.lower(), re.ASCII)
    names = get_args(WarningSignal)
    numbered = {str(signal.Signals[f"SIG{name.upper()}"].value): name for name in names}
    if not found or (name := numbered.get(found[2], found[2])) not in names:
        raise ValueError(f"write B:SIGNAL@SECONDS, with one of {', '.join(names).upper()}")
    return Signal(cast(WarningSignal, name), int(found[3] or 60), "b" in (found[1] or ""))


def dependencies(text: str) -> tuple[Dependency, ...]:
    if "?" in text:
        raise ValueError("Muster waits for all the jobs that are named, not for any one; join them with commas")
    return tuple(dict.fromkeys(each for entry in filter(None, text.lower().split(",")) for each in _waits(entry)))


def _waits(entry: str) -> list[Dependency]:
    if entry == "singleton":
        return [Dependency("", "singleton")]
    kind, *jobs = entry.split(":") if entry[0].isalpha() else ("afterany", entry)
    if kind not in _WAITS:
        raise ValueError("Muster has afterok, afterany, afternotok, after and singleton; use one of those")
    if any("+" in job for job in jobs):
        raise ValueError("Muster has no delay after a job's start; remove it, or use --begin")
    if not jobs or not all(re.fullmatch(r"[0-9]{1,18}(?:[_.][0-9]{1,18}|_\*)?", job) for job in jobs):
        raise ValueError("write ids of Muster's, as in afterok:41:42, or use `muster submit --after`")
    return [Dependency(job.removesuffix("_*").replace("_", "."), _WAITS[kind]) for job in jobs]  # type: ignore[arg-type]


def start_time(text: str) -> float | None:
    """Seconds since the epoch, or None for at once. A time of day that has passed is tomorrow's."""
    text, now = _HOURS.get(text.lower(), text.lower()), datetime.now()
    today = datetime.combine(now, time())
    if text in ("now", "today"):
        return None
    if text == "tomorrow":
        return (today + timedelta(1)).timestamp()
    if later := re.fullmatch(rf"now\+([0-9]{{1,9}}) ?(?:({'|'.join(_SECONDS)})s?)?", text):
        return now.timestamp() + min(int(later[1]) * _SECONDS[later[2] or "second"], _LARGEST)
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        moment = today.replace(hour=hour, minute=int(clock[2]), second=int(clock[3] or 0))
        return (moment if moment > now else moment + timedelta(1)).timestamp()
    if re.fullmatch(r"2[0-9]{3}-[0-9]{2}-[0-9]{2}(?:t[0-9]{2}(?::[0-9]{2}){0,2})?", text):
        return datetime.fromisoformat(text).timestamp()
    raise ValueError("write now+2hours, 16:00, tomorrow or YYYY-MM-DDTHH:MM")
