"""The numbers of a job array, as `sbatch --array` takes them: `1-300`, `0-99:2` or `1,5,9`, and then perhaps `%4`."""

import re
from typing import Final, NamedTuple

from jdl.errors import quoted
from jdl.groups import MAX_SWEEP, Column

MAX_LISTED: Final = 1_000_000
"""The most numbers in an array of several ranges, which are written out."""
_FORMS = "write numbers and ranges, such as 1-300, 0-99:2 or 1,5,9, and then %N for at most N at once"
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")


class Array(NamedTuple):
    numbers: Column
    """In rising order, each once."""
    size: int
    max_running: int
    """0 is no limit."""


def read_array(text: str) -> Array:
    """Raises `ValueError`, with a message for the user."""
    listed, has_limit, limit = re.sub(r"\s*([-,:%])\s*", r"\1", text.strip()).partition("%")
    if has_limit and not re.fullmatch("[0-9]{1,9}", limit):
        raise ValueError(f"{quoted('%' + limit)} is no limit; {_FORMS}")
    ranges = [_range(each) for each in listed.removeprefix("[").removesuffix("]").split(",")]
    size, most = sum(map(len, ranges)), MAX_LISTED if ranges[1:] else MAX_SWEEP
    if size > most:
        raise ValueError(f"that makes {size:,} members, and such an array may have {most:,}; split it")
    if not ranges[1:]:
        return Array(Column(start=ranges[0].start, step=ranges[0].step, length=size), size, int(limit or 0))
    numbers = sorted(set().union(*ranges))
    return Array(Column(tuple(map(str, numbers))), len(numbers), int(limit or 0))


def _range(text: str) -> range:
    if not (found := _RANGE.fullmatch(text)):
        raise ValueError(f"{quoted(text)} is no number or range; {_FORMS}")
    first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if last < first or not step:
        raise ValueError(f"the range {text} has no numbers; give the lowest first, and a step of at least 1")
    return range(first, last + 1, step)
