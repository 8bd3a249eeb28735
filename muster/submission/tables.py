"""The values of a sweep, from a list, a table or a file of commands. Errors are `InvalidJob`s."""

import csv
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress, count, islice
from typing import Literal, NamedTuple

from jdl.groups import Column
from muster.errors import InvalidJob
from muster.submission import command_lines, table_cells
from muster.submission.table_header import Header, find_header, lines_of
from muster.submission.table_text import blocks, excerpt, name_of, read_text

ITEM = "item"
"""The name of the one column of a list."""

DecimalComma = Literal["point", "keep"]
"""What the user wants done with a cell such as `0,5`."""

_BATCH = 500


class Table(NamedTuple):
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    size: int
    rows: Sequence[int]
    """For messages: where each member stands in the file, counted from 1."""
    warnings: tuple[str, ...] = ()


def read_items(path: str) -> Table:
    """One member for each line that is not empty. `-` is standard input."""
    pieces, rows, first = [], array("I"), 1
    for block in blocks(read_text(path)):
        lines = list(map(str.strip, block.split("\n")))
        rows.extend(compress(count(first), lines))
        pieces.append("\n".join([*filter(None, lines), ""]))
        first += len(lines) - 1
    if not rows:
        raise InvalidJob(f"{name_of(path)} is empty; give one line for each job")
    return Table((ITEM,), (Column(lines="".join(pieces)),), len(rows), rows)


def read_commands(path: str) -> Table:
    """One member for each line of shell text. Comments are skipped, and a line that ends in a backslash goes on."""
    name, pieces, rows = name_of(path), [], array("I")
    every_line = chain.from_iterable(block[:-1].split("\n") for block in blocks(read_text(path)))
    commands = command_lines.commands(every_line, name)
    while batch := list(islice(commands, _BATCH)):
        numbers, lines = zip(*batch, strict=True)
        command_lines.check(lines, numbers, name)
        rows.extend(numbers)
        pieces.append("\n".join([*lines, ""]))
    if not rows:
        raise InvalidJob(f"{name} has no commands; give one line for each job")
    return Table((ITEM,), (Column(lines="".join(pieces)),), len(rows), rows)


def read_table(path: str, wanted: Collection[str], decimal_comma: DecimalComma | None = None) -> Table:
    """One member for each row under the header. `wanted` are the words that the command has in braces."""
    name = name_of(path)
    header, pieces, rows = _gather(read_text(path), wanted, name)
    names = tuple(header.row.cells[place] for place in pieces)
    used = {each.casefold() for each in names} & {word.strip().casefold() for word in wanted}
    columns, warnings = [], []
    for title, place in zip(names, list(pieces), strict=True):
        text = "".join(pieces.pop(place))
        if decimal_comma == "point":
            text = table_cells.with_points(text)
        if decimal_comma != "keep" and (doubt := table_cells.doubt_about_commas(text, title)):
            warnings.append(f"{name}, row {rows[doubt.member]}: {doubt.problem}")
            # Between commas the cell was quoted, and is as likely a list. An unused column does no harm.
            if header.separator != "," and (title.casefold() in used or not used):
                raise InvalidJob(warnings[-1])
        columns.append(Column(tuple(text[:-1].split("\0"))) if "\n" in text else Column(lines=text.replace("\0", "\n")))
    return Table(names, tuple(columns), len(rows), rows, tuple(warnings[:1]))


def _gather(content: str, wanted: Collection[str], name: str) -> tuple[Header, dict[int, list[str]], Sequence[int]]:
    """The header, each named column by its place, and the rows' numbers."""
    header = find_header(content, wanted, name)
    # A column is gathered as pieces of text, with a NUL after each cell.
    pieces: dict[int, list[str]] = {place: [] for place, cell in enumerate(header.row.cells) if cell}
    rows, edges = array("I"), table_cells.Edges()
    for numbers, batch in _batches(content, header, name):
        rows.extend(numbers)
        edges.add(batch)
        for place, cells in enumerate(islice(zip(*batch, strict=False), header.row.width)):
            if place in pieces:
                pieces[place].append("\0".join(map(str.strip, cells)) + "\0")
            elif place and "".join(cells).strip():  # The first may be the index that pandas and R write.
                _refuse_unnamed(place, cells, numbers, name)
    if not rows:
        raise InvalidJob(f"{name} has no rows under its header, row {header.row.number}; add one for each job")
    if doubt := edges.doubt():
        raise InvalidJob(f"{name}, row {rows[doubt.member]}: {doubt.problem}")
    return header, pieces, rows


def _batches(content: str, header: Header, name: str) -> Iterator[tuple[list[int], list[list[str]]]]:
    """The rows under the header that are not empty, with their numbers. Each has a cell for every column."""
    lines = islice(lines_of(_without_space_after_quotes(content, header.separator)), header.row.last_line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    first, width = header.row.number + 1, header.row.width
    while True:
        batch: list[list[str]] = []
        try:
            batch.extend(islice(reader, _BATCH))
        except csv.Error as error:
            problem = "a quote is not closed" if "expected after" not in str(error) else "text follows a closing quote"
            problem += ", or a cell has over 128 KB" if "limit" in str(error) else ""
            advice = 'put the whole cell in quotes, and write a quote within it as ""'
            raise InvalidJob(f"{name}, row {first + len(batch)}: {problem}; {advice}") from None
        if not batch:
            return
        filled = list(map(str.strip, map("".join, batch)))
        numbers, rows = list(compress(count(first), filled)), list(compress(batch, filled))
        if set(map(len, rows)) != {width} or "".join(header.row.cells) in filled:
            for number, cells in zip(numbers, rows, strict=True):
                if problem := _fault(cells, header, width):
                    raise InvalidJob(f"{name}, row {number}: {problem}")
        yield numbers, rows
        first += len(batch)


def _without_space_after_quotes(content: str, separator: str) -> str:
    """Columns that were lined up by hand have such spaces, which `csv` refuses unless it also allows broken quotes."""
    end = f"[{re.escape(separator)}\n]"
    if not re.search(rf'" +(?:{end}|\Z)', content):
        return content
    return re.sub(rf'({end} *"[^"]*(?:""[^"]*)*") *', r"\1", content)


def _fault(cells: list[str], header: Header, width: int) -> str:
    if len(cells) < width or "".join(cells[width:]).strip():
        has = f"{excerpt(header.separator.join(cells))} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'}"
        advice = "add the missing cells, even if they are empty, or remove the row"
        if len(cells) > width:
            advice = f"name every column, and put a cell that holds {header.separator!r} in quotes"
        return f"{has}, but the header in row {header.row.number} has {width}; {advice}"
    if width > 1 and cells == header.row.cells:
        return "the header is repeated here; remove this row"
    return ""


def _refuse_unnamed(place: int, cells: Sequence[str], numbers: Sequence[int], name: str) -> None:
    number, cell = next((number, cell) for number, cell in zip(numbers, cells, strict=True) if cell.strip())
    raise InvalidJob(f"{name}, row {number}: {excerpt(cell)} is in column {place + 1}, which has no name; give it one")
