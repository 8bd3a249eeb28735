"""What a spreadsheet holds that a job would misread: numbers with commas, and rows of units or totals.

A column is given as one text, with a NUL after each cell.
"""

import re
from typing import NamedTuple

from muster.submission.table_text import excerpt

_WHOLE = r"(?:\d+|\d{1,3}(?:[. \xa0\u202f]\d{3})+)"
_WITH_COMMA = re.compile(rf"(?<![^\0])[-+]?{_WHOLE},\d+(?:[eE][-+]?\d+)?(?:\s?%)?(?=\0)")
_WITH_OR_WITHOUT = re.compile(rf"(?<![^\0])[-+]?{_WHOLE}(?:,\d+)?(?=(?:[eE][-+]?\d+)?(?:\s?%)?\0)")
_TO_POINT = str.maketrans(",", ".", ". \xa0\u202f")
_WITH_THOUSANDS = re.compile(r"(?<![^\0])[-+]?\d{1,3}(?:,\d{3})+\.\d+(?=\0)")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?")
_UNIT = re.compile(r"\[\D[^]]*]|\(\D[^)]*\)")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum(?:me)?:?|gesamt:?", re.IGNORECASE)


class Doubt(NamedTuple):
    member: int
    """The place of its row among the members."""
    problem: str


def with_points(column: str) -> str:
    """If the column has decimal commas, its numbers get points instead, and lose their separators of thousands."""
    if "," not in column or not _WITH_COMMA.search(column):
        return column
    return _WITH_OR_WITHOUT.sub(lambda number: number[0].translate(_TO_POINT), column)


def doubt_about_commas(column: str, title: str) -> Doubt | None:
    if "," not in column or not (found := _WITH_COMMA.search(column) or _WITH_THOUSANDS.search(column)):
        return None
    problem = "a number with separators of thousands, which most programs misread; remove them, or pass it"
    if found.re is _WITH_COMMA:
        problem = (
            "a number with a decimal comma, which most programs misread; "
            f"pass it as {found[0].translate(_TO_POINT)} with `--decimal-comma point`, or"
        )
    subject = f"{excerpt(found[0])} in column {excerpt(title)}"
    place = column.count("\0", 0, found.start())
    return Doubt(place, f"{subject} looks like {problem} as it is with `--decimal-comma keep`")


class Edges:
    """The first two rows of a table and its last two, where people put what is no job."""

    def __init__(self) -> None:
        self._first: list[list[str]] = []
        self._last: list[list[str]] = []

    def add(self, rows: list[list[str]]) -> None:
        self._first, self._last = (self._first + rows[:2])[:2], (self._last + rows[-2:])[-2:]

    def doubt(self) -> Doubt | None:
        if len(self._first) < 2:
            return None
        first, second, before, last = ([cell.strip() for cell in row] for row in (*self._first, *self._last))
        over_numbers = [cell for cell, below in zip(first, second, strict=False) if cell and _NUMBER.fullmatch(below)]
        has_gaps = any(below and not cell for cell, below in zip(first, second, strict=False))
        is_unit = all(_UNIT.fullmatch(cell) or (has_gaps and not _NUMBER.fullmatch(cell)) for cell in over_numbers)
        # A row of units has no label where the next row has one.
        if over_numbers and is_unit and (not first[0] or any(map(_UNIT.fullmatch, over_numbers))):
            return Doubt(0, f"this looks like a row of units, with {excerpt(over_numbers[0])} over a number; remove it")
        has_gaps = any(above and not cell for above, cell in zip(before, last, strict=False))
        label = next(filter(None, last))
        if _TOTAL.fullmatch(label) and (has_gaps or label[0].isupper()) and any(map(_NUMBER.fullmatch, last)):
            return Doubt(-1, f"this looks like a row of totals; remove it, or rename {excerpt(label)} if it is a job")
        return None
