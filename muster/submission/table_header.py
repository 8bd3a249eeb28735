"""Finding a table's separator and its header, which may stand under a title."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from muster.errors import InvalidJob
from muster.submission.table_text import blocks, excerpt

ONE_COLUMN = "\0"
"""The separator of a table that has none. The text holds no NUL."""

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas"}
_DECLARED = re.compile(r'"?sep=([^\w"\n])"?[,;\t ]*(?:\n|\Z)', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_FILE_NAME = re.compile(r".+(\.[a-z]\w{0,4})")
_ROWS_SEARCHED = 100


class Row(NamedTuple):
    number: int
    """As a spreadsheet counts."""
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell)


class Header(NamedTuple):
    separator: str
    row: Row


class _Reading(NamedTuple):
    """The start of the table, as one separator would have it."""

    separator: str
    above: list[Row]
    header: Row
    below: list[Row]
    matches: int

    @property
    def merit(self) -> tuple[int, bool, bool, int]:
        width = self.header.width
        is_even = all(row.width <= width <= len(row.cells) for row in self.below)
        return self.matches, len(self.header.cells) > 1, is_even, -self.header.number


def lines_of(content: str) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, blocks(content)))


def find_header(content: str, wanted: Collection[str], name: str) -> Header:
    # A number in braces, as in a regular expression, would find a row of values.
    words = {word.strip().casefold() for word in wanted if word.strip() and not _NUMBER.fullmatch(word)}
    declared = _DECLARED.match(content)
    samples = {
        each: _sample(content, each, bool(declared), words) for each in (declared[1] if declared else _SEPARATORS)
    }
    if not all(samples.values()):
        raise InvalidJob(f"{name} is empty; a table needs a header that names its columns, and a row for each job")
    readings = [_read(separator, rows, words) for separator, rows in samples.items()]
    best, *others = sorted(readings, key=lambda each: each.merit, reverse=True)
    where, is_split = f"{name}, row {best.header.number}", len(best.header.cells) > 1
    if is_split and others and others[0].merit == best.merit and best.separator != "\t":
        raise InvalidJob(
            f'{where}: either semicolons or commas could separate the columns; add a first line "sep=;" or "sep=,"'
        )
    _check_title(best, name)
    if not best.matches:
        _check_is_header(best, words, where)
    _check_names(best.header.cells, where)
    return Header(best.separator if is_split or declared else ONE_COLUMN, best.header)


def _sample(content: str, separator: str, is_declared: bool, words: set[str]) -> list[Row]:
    """The first rows that are not empty, with their cells spelt as names."""
    reader, rows = csv.reader(lines_of(content), delimiter=separator, skipinitialspace=True), list[Row]()
    with suppress(csv.Error):  # If this is the separator, the fault is reported when the rows are read.
        for number, cells in islice(enumerate(reader, 1), is_declared, None):
            if "".join(cells).strip():
                rows.append(Row(number, reader.line_num, [_as_name(cell, words) for cell in cells]))
            if len(rows) == _ROWS_SEARCHED:
                break
    return rows


def _as_name(cell: str, words: set[str]) -> str:
    """A header's cell may be wrapped, and some programs write the header as a comment."""
    name = cell.strip().replace("\n", " ")
    return bare if (bare := name.lstrip("# ")).casefold() in words else name


def _read(separator: str, rows: list[Row], words: set[str]) -> _Reading:
    """The header is the row with most of the wanted words, or else the first that has several cells."""
    matches = [len(words.intersection(map(str.casefold, row.cells))) for row in rows]
    place = max(range(len(rows)), key=lambda each: (matches[each], rows[each].filled > 1, -each))
    # A row of values may hold wanted words too, and an index column has no name.
    for earlier, row in enumerate(rows[:place]):
        is_as_wide = row.width >= rows[place].width
        if is_as_wide and (matches[earlier] or not (matches[place] or row.cells[0])):
            place = earlier
            break
    return _Reading(separator, rows[:place], rows[place], rows[place + 1 :], matches[place])


def _check_title(reading: _Reading, name: str) -> None:
    """Rows above the header are dropped, so there must be good reason to think that they are no part of the table."""
    header, above = reading.header, reading.above
    if not above or reading.matches > 1 or (len(above) == 1 and above[0].number < header.number - 1):
        return
    if reading.matches:
        doubtful = [row for row in above if row.filled >= header.filled and not any(" " in each for each in row.cells)]
    else:
        doubtful = [row for row in above if len(row.cells) == 1 and above[-1].number == header.number - 1]
    if doubtful:
        first, second = (excerpt(reading.separator.join(row.cells)) for row in (doubtful[0], header))
        raise InvalidJob(
            f"{name}: either row {doubtful[0].number}, {first}, or row {header.number}, {second}, could be the header; "
            "remove what stands above the header, or name its columns in the command, as {COLUMN}"
        )


def _check_is_header(reading: _Reading, words: set[str], where: str) -> None:
    """For a row in which the command names no column."""
    cells = reading.header.cells
    under = reading.below[0].cells if reading.below else []
    files = (cell for cell, below in zip(cells, under, strict=False) if _have_one_suffix(cell, below))
    if value := next(chain(filter(_NUMBER.fullmatch, cells), files), ""):
        raise InvalidJob(
            f"{where}: the table seems to have no header, since {excerpt(value)} looks like a value; "
            "add a first row that names the columns"
        )
    parts = re.split(r"[\s|]+", cells[0].casefold())
    if len(cells) == 1 and words.intersection(parts):
        raise InvalidJob(f"{where}: {excerpt(cells[0])} is one column; separate columns by commas, semicolons or tabs")


def _have_one_suffix(cell: str, below: str) -> bool:
    found = _FILE_NAME.fullmatch(cell)
    return found is not None and below.endswith(found[1])


def _check_names(names: list[str], where: str) -> None:
    places: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        if name and (first := places.setdefault(name.casefold(), place)) != place:
            note = "" if name == names[first - 1] else ", since case does not count"
            raise InvalidJob(f"{where}: columns {first} and {place} are both named {excerpt(name)}{note}; rename one")
