"""The rows of a `queue ... from` list, and the marks of a table that HTCondor would split in the wrong places."""

import csv
import re
from collections.abc import Sequence

from jdl.errors import quoted
from jdl.glite.converters import InvalidValue

_SEPARATOR = re.compile(r"\s*+,\s*+|\s++")
_NO_ROW = re.compile(r"#\s|```|sep=.$")
"""A comment, the fence of pasted text, or a spreadsheet's note of its delimiter."""
_QUOTED_NUMBER = re.compile(r'"[-+]?[0-9.]+"')
_DELIMITERS = {";": "semicolons", "|": "bars", "\t": "tabs", ",": "commas"}
_NO_QUOTING = "only the last value may hold a space or a comma, and quotes do not change that"


def rows(items: Sequence[str], variables: Sequence[str]) -> list[list[str]]:
    """The values of the variables in each item. The last variable takes what is left of the line."""
    count = len(variables)
    if count == 1 or not items:
        return [[item] for item in items]
    found = [_SEPARATOR.split(item, count - 1) for item in items]
    _check(items, found, variables)
    return [fields + [""] * (count - len(fields)) for fields in found]


def _check(items: Sequence[str], found: Sequence[list[str]], variables: Sequence[str]) -> None:
    count = len(variables)
    if [word.lower() for word in re.findall(r"[\w.+]+", items[0])] == [name.lower() for name in variables]:
        raise InvalidValue(
            f"begins with the header {quoted(items[0])}, which would be a job; remove it, or write from [1:]"
        )
    for item, fields in zip(items, found, strict=True):
        if len(fields) < count and (stray := re.search("[;|]", item)):
            raise _wrong_delimiter(item, stray[0])
        if not item.strip(", \t") or _NO_ROW.match(item):
            raise InvalidValue(f"has the line {quoted(item)}, which holds no values, and would be a job; remove it")
        if any(field.startswith('"') and field.count('"') % 2 for field in fields[:-1]):
            raise InvalidValue(f"would split {quoted(item)} within its quotes: {_NO_QUOTING}")
    if all(len(fields) == count and fields[-1].endswith(",") for fields in found):
        raise InvalidValue(f"ends each row with a comma, which would be part of {quoted(variables[-1])}; remove those")
    values = [field for fields in found for field in fields]
    if all(value.startswith('"') for value in values) and any(map(_QUOTED_NUMBER.fullmatch, values)):
        raise InvalidValue(f"has quotes around every value, as in {quoted(items[0])}, and they would stay; remove them")
    for delimiter in _DELIMITERS:
        if all(delimiter in item for item in items):
            _check_table(items, found, count, delimiter)


def _check_table(items: Sequence[str], found: Sequence[list[str]], count: int, delimiter: str) -> None:
    """Every row has this delimiter. If it gives each a cell for each variable, those are what the author means."""
    try:
        table = [[cell.strip() for cell in next(csv.reader([item], delimiter=delimiter))] for item in items]
    except csv.Error:
        return
    if any(len(cells) != count for cells in table):
        return
    misread = [item for item, cells, fields in zip(items, table, found, strict=True) if cells != _unquoted(fields)]
    if delimiter in ";|":
        # Within the last value they may be a shell's, as in "make; make test", or separate variables.
        if not any(re.search(r"=|[;|]\s", item) for item in items):
            raise _wrong_delimiter(items[0], delimiter)
    elif misread and (delimiter == "\t" or len(misread) < len(items)):
        cause = "tabs in a row count as one" if "\t\t" in misread[0] else _NO_QUOTING
        raise InvalidValue(f"would not split {quoted(misread[0])} at its {_DELIMITERS[delimiter]} alone: {cause}")


def _unquoted(fields: Sequence[str]) -> list[str]:
    return [re.sub(r'^"(.*)"$', lambda found: found[1].replace('""', '"').strip(), field) for field in fields]


def _wrong_delimiter(item: str, delimiter: str) -> InvalidValue:
    return InvalidValue(f"has {_DELIMITERS[delimiter]} between its values, as in {quoted(item)}; use commas or spaces")
