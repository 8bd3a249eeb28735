"""LDIF (RFC 2849), as information providers and `ldapsearch` write it. A fault costs only its own record."""

import base64
import io
import re
from collections.abc import Iterator

from jdl.errors import quoted
from muster_broker.information.glue.records import Flaws, InvalidRecord, Record

_LINE = re.compile(r"([A-Za-z0-9][\w.-]*)(?:;[\w;-]*)?[ \t]*:([:<]?)(.*)", re.ASCII | re.DOTALL)
_PART = re.compile(r'(?>(?:[^,\\"]++|\\.|"[^"]*"|")+)', re.DOTALL)
_ESCAPE = re.compile(r"((?:\\[0-9A-Fa-f]{2})+)|\\(.)")
_SEARCH_KEYS = ("version", "search", "result", "ref", "matcheddn", "text", "control")
"""What `ldapsearch` writes outside any record."""


def read(text: str, flaws: Flaws) -> Iterator[Record]:
    for lines in _paragraphs(text):
        record = Record(f"line {lines[0][0]}")
        for number, line in lines:
            try:
                _take(record, number, line, flaws)
            except InvalidRecord as error:
                flaws.skip(record.where, f"line {number}: {error}" if record.path else str(error))
                break
        else:
            if record.path:
                yield record


def path(dn: str) -> list[tuple[str, str]]:
    parts = [part.partition("=") for part in _PART.findall(dn)]
    return [(name.strip().lower(), _ESCAPE.sub(_unescape, value.strip().strip('"'))) for name, _, value in parts]


def _unescape(found: re.Match[str]) -> str:
    return found[2] or bytes.fromhex(found[1].replace("\\", "")).decode(errors="replace")


def _paragraphs(text: str) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines of each record, unfolded and without comments."""
    lines: list[tuple[int, list[str]]] = []

    def unfolded() -> Iterator[list[tuple[int, str]]]:
        if whole := [(number, "".join(pieces)) for number, pieces in lines if pieces[0][0] != "#"]:
            yield whole
        lines.clear()

    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        line = line.removesuffix("\n")
        if not line.strip():
            yield from unfolded()
        elif line[0] in " \t" and lines:
            lines[-1][1].append(line[1:])
        else:
            # Files that were joined end to end lack the blank line.
            if line[:3].lower() == "dn:":
                yield from unfolded()
            lines.append((number, [line.lstrip()]))
    yield from unfolded()


def _take(record: Record, number: int, line: str, flaws: Flaws) -> None:
    if not (found := _LINE.fullmatch(line)):
        raise InvalidRecord(f'{quoted(line)} is not of the form "name: value"')
    name, how, value = found.groups()
    key, value = name.lower(), value.strip()
    if how == "<":
        raise InvalidRecord(f"{name} refers to a URL, which is never opened; write its value out")
    if how == ":":
        try:
            value = base64.b64decode(value, validate=True).decode(errors="replace")
        except ValueError:
            raise InvalidRecord(f"{name} has two colons, but its value is not base64") from None
    if record.path:
        if key == "changetype" and value.lower() != "add":
            raise InvalidRecord("it is a change to an entry, not an entry")
        record.add(name, value)
    elif key == "dn":
        record.where, record.path = f"line {number}, {value[:300]}", path(value) or [("", "")]
    elif key not in _SEARCH_KEYS:
        raise InvalidRecord(f'a record must begin with "dn:", not with {quoted(name)}')
    elif key == "result" and not value.startswith("0"):
        flaws.note(f"line {number}", f"the search ended with {quoted(value)}, so records may be missing")
