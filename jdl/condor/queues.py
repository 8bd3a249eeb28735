"""The `queue` statement: how many jobs it makes, and the values that its variables take in each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jdl import disk
from jdl.condor import item_lists
from jdl.condor.functions import number
from jdl.condor.lines import Block, Line, load, refusal
from jdl.errors import quoted
from jdl.glite.converters import InvalidValue
from jdl.groups import MAX_SWEEP, Column

_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_+][\w.]*")
_SLICE = re.compile(r"\[\s*+(-?[0-9]{1,18})?\s*+(?::\s*+(-?[0-9]{1,18})?\s*+(?::\s*+(-?[0-9]{1,18})?\s*+)?)?\]")
_KIND = re.compile(r"(files?|dirs?|any)(?![^\s(\[])", re.IGNORECASE)
_MAX_VARIABLES = 100


class Queue(NamedTuple):
    count_each: int
    variables: Sequence[str]
    rows: Sequence[Sequence[str]]
    places: range
    """The indexes of the rows in the list as written, from which a slice may have picked them."""

    @property
    def jobs(self) -> int:
        return self.count_each * len(self.places)

    def columns(self, first_process: int) -> dict[str, Column]:
        each, places = self.count_each, self.places
        found = {
            "Process": Column(start=first_process, length=self.jobs),
            "Step": Column(length=each),
            "ItemIndex": Column(start=places.start, step=places.step, length=len(places), stride=each),
        }
        for name, values in zip(self.variables, zip(*self.rows, strict=True), strict=True):
            found[name.lower()] = Column(values, stride=each)
        return found


def read_queue(text: str, listed: Block | None, line: Line, folder: Path) -> Queue:
    """`text` follows the word `queue`, with its macros expanded. `listed` is the lines after a lone parenthesis."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return Queue(_count(text, line), (), (), range(1))
    words = text[: keyword.start()].replace(",", " ").split()
    variables: list[str] = []
    while words and _VARIABLE.fullmatch(words[-1]):
        variables.append(words.pop())
    variables = variables[::-1] or ["Item"]
    if len({name.lower() for name in variables}) < len(variables) or len(variables) > _MAX_VARIABLES:
        raise line.error(f"queue takes at most {_MAX_VARIABLES} variables, each with a name of its own")

    form, rest, kind = keyword[1].lower(), text[keyword.end() :].strip(), "any"
    if form == "matching" and (found := _KIND.match(rest)):
        kind, rest = found[1].lower(), rest[found.end() :].lstrip()
    picked = slice(None)
    if (found := _SLICE.match(rest)) and (":" in found[0] or form != "matching"):
        picked, rest = _slice(found, line), rest[found.end() :].lstrip()
    items = _items(form, rest, listed, line, folder)
    if form == "matching":
        items = _matches(items, kind, folder)
    try:
        rows = item_lists.rows(items[picked], variables)
    except InvalidValue as unfit:
        name = "" if listed or form != "from" or rest.startswith("(") else f" {quoted(rest)}"
        raise line.error(f"the list{name} {unfit}") from None
    return Queue(_count(" ".join(words), line), variables, rows, range(len(items))[picked])


def _count(text: str, line: Line) -> int:
    try:
        count = number(text) if text.strip() else 1
    except InvalidValue:
        forms = '"queue 5", "queue x in (a, b)", "queue x, y from list.txt" or "queue x matching *.dat"'
        raise line.error(f"{quoted(text)} is not a number of jobs; write {forms}") from None
    if not 0 <= count <= MAX_SWEEP or count != int(count):
        raise line.error(f"queue needs a whole number from 0 to {MAX_SWEEP:,}, not {quoted(text)}")
    return int(count)


def _slice(found: re.Match[str], line: Line) -> slice:
    start, stop, step = (int(part) if part else None for part in found.groups())
    if step is not None and step < 1:
        raise line.error("the step of a slice must be 1 or more")
    return slice(start, stop, step)


def _items(form: str, rest: str, listed: Block | None, line: Line, folder: Path) -> list[str]:
    if listed:
        text = f"{rest.removeprefix('(')}\n{listed.text}"
    elif rest.startswith("("):
        if not rest.endswith(")"):
            raise line.error('the list of items must end with ")", and nothing may follow it')
        text = rest[1:-1]
    elif form != "from":
        text = rest
    elif rest.endswith("|") or rest == "-":
        what = "queue from a command or from standard input"
        raise line.error(refusal(what, "write the items to a file, and name that"))
    elif not rest:
        raise line.error('"queue from" needs a file, or a list in parentheses')
    else:
        return list(filter(None, map(str.strip, load(folder / rest, line).text.split("\n"))))
    lines = [each for each in map(str.strip, text.split("\n")) if each and not each.startswith("#")]
    return lines if form == "from" else " ".join(lines).replace(",", " ").split()


def _matches(patterns: list[str], kind: str, folder: Path) -> list[str]:
    """As in HTCondor, the name of a folder ends in a slash."""
    found = (name for pattern in dict.fromkeys(patterns) for name in disk.glob(pattern, folder))
    is_folder = {name.rstrip("/"): disk.is_folder(folder / name) for name in found}
    wanted = (name for name in is_folder if kind == "any" or is_folder[name] == kind.startswith("dir"))
    return [f"{name}/" if is_folder[name] else name for name in wanted]
