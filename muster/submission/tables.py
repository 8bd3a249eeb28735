"""The values of a sweep, from a list, a table or a file of commands. Errors are `InvalidJob`s."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jdl import text
from jdl.groups import Column

ITEM = "item"
"""The name of the one column of a list."""


class Table(NamedTuple):
    names: tuple[str, ...]
    columns: tuple[Column, ...]
    size: int
    rows: Sequence[int]
    """For messages: where each member stands in the file, counted from 1."""


def read_items(path: str) -> Table:
    """One member for each line that is not empty. `-` is standard input."""
    with open(0 if path == "-" else path, "rb") as file:
        lines = [line for line in text.plain_lines(text.decode(file.read())).split("\n") if line]
    return Table((ITEM,), (Column(tuple(lines)),), len(lines), range(1, len(lines) + 1))


def read_commands(path: str) -> Table:
    """One member for each line of shell text."""
    return read_items(path)


def read_table(path: str, wanted: Collection[str]) -> Table:
    """One member for each row under the header. `wanted` are the words that the command has in braces."""
    header, *rows = (line.split(",") for line in read_items(path).columns[0].values)
    return Table(tuple(header), tuple(map(Column, zip(*rows, strict=True))), len(rows), range(2, len(rows) + 2))
