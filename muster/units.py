"""Durations and sizes as people type them, in settings, options and the Python API."""

import math
import re

DURATION_FORMS = "write seconds, or a duration such as 90s, 45m, 1h30m, 2d or 04:00:00"
MEGABYTES_FORMS = "write a number of MB, or a size such as 500M, 4G or 1.5G"

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_SECONDS = {
    word: length
    for length, words in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for word in words.split()
}
_PREFIXES = "kmgtp"


def seconds(text: str) -> float | None:
    """None if the text is no duration. `1:30` is none, as batch systems differ on whether it has hours or minutes."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if found := re.fullmatch(r"(?:([0-9]{1,5})-)?([0-9]{1,6}):([0-5]?[0-9])(?::([0-5]?[0-9]))?", text):
        if not (found[1] or found[4]):
            return None
        return float(sum(int(part or 0) * _SECONDS[unit] for part, unit in zip(found.groups(), "dhms", strict=True)))
    term = rf"({_NUMBER})\s*([a-z]+)\s*"
    terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
    if terms and all(unit in _SECONDS for _, unit in terms):
        return sum(float(number) * _SECONDS[unit] for number, unit in terms)
    return None


def size(text: str, unit: int = 1) -> int | None:
    """How many `unit`s of bytes, rounded up; None if the text is no size. A bare number is already in units.

    As in Slurm and HTCondor, `G`, `GB` and `GiB` all mean 1024 M.
    """
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,20}", text):
        return int(text)
    if not (found := re.fullmatch(rf"({_NUMBER})\s*(?:([{_PREFIXES}])i?b?|b)", text)):
        return None
    scale = 1 << 10 * (_PREFIXES.index(found[2]) + 1) if found[2] else 1
    return math.ceil(float(found[1]) * scale / unit)


def megabytes(text: str) -> int | None:
    return size(text, 1 << 20)
