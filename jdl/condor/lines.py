"""The lines that both of HTCondor's languages are made of, and the other files that they name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from jdl import disk
from jdl.classad.parser import MAX_CHARACTERS
from jdl.errors import JDLError, Source, quoted
from jdl.files import read_text
from jdl.groups import MAX_NESTING

CURLY_QUOTES: Final = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
NOT_TEXT: Final = re.compile("[\0\ud800-\udfff]")

_CONTENT = re.compile(r"\S.*")


class Absent(JDLError):
    """A file or a list that a description needs is not there. In a DAG, an earlier node may yet make it."""


class Line(NamedTuple):
    """A line with its continuations joined, and where it begins."""

    text: str
    source: Source
    offset: int

    @property
    def number(self) -> int:
        return self.source.position(self.offset)[0]

    def error(self, message: str) -> JDLError:
        return self.source.error(self.offset, message)

    def absence(self, message: str) -> Absent:
        return Absent(message, self.source.file, *self.source.position(self.offset))

    def warning(self, message: str) -> str:
        return f"{self.source.place(self.offset)}: {message}"


class Block(NamedTuple):
    """A stretch of a file."""

    source: Source
    start: int
    end: int

    @staticmethod
    def whole(text: str, file: str) -> "Block":
        source = Source(text.removeprefix("\ufeff"), file)
        if len(text) > MAX_CHARACTERS:
            raise JDLError(f"the file is too long: it may have {MAX_CHARACTERS:,} characters", file)
        if found := NOT_TEXT.search(source.text):
            raise source.error(found.start(), "this is not valid text; save the description as UTF-8")
        return Block(source, 0, len(source.text))

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]


class Lines(Iterator[Line]):
    """The lines of a block, without comments and blank ones."""

    def __init__(self, block: Block) -> None:
        self._source, self._at, self._end = block

    def __next__(self) -> Line:
        parts: list[str] = []
        offset = 0
        while found := _CONTENT.search(self._source.text, self._at, self._end):
            if parts and self._source.text.count("\n", self._at, found.start()) > 1:
                break
            self._at, part = found.end(), found[0].rstrip()
            if part.startswith("#"):
                continue
            offset = offset if parts else found.start()
            parts.append(part.removesuffix("\\"))
            if not part.endswith("\\"):
                break
        if not parts:
            raise StopIteration
        return Line("".join(parts).rstrip(), self._source, offset)

    def until(self, closer: str, opening: Line) -> tuple[Block, str]:
        """What stands before the next line that begins with `closer`, and the rest of that line."""
        start = min(self._at + 1, self._end)
        ending = re.compile(rf"^[^\S\n]*+{re.escape(closer)}(?!\w)(.*)", re.MULTILINE)
        found = ending.search(self._source.text, start, self._end)
        if not found:
            raise opening.error(f"this is never closed; end it with a line that holds only {quoted(closer)}")
        self._at = found.end()
        return Block(self._source, start, found.start()), found[1].strip()


def load(path: Path, line: Line) -> Block:
    """The file that a line names."""
    if disk.is_confined() and not disk.exists(path):
        raise line.absence(f"the file {quoted(path.name)} is not among the files that were sent")
    if not disk.is_file(path):  # A pipe or a device could keep the reader waiting.
        fault = "is not a regular file" if disk.exists(path) else "does not exist"
        raise line.absence(f"the file {quoted(path.name)} {fault} (looked in {os.path.abspath(path.parent)})")
    return Block.whole(read_text(path), str(path))


def descend(within: tuple[Path, ...], path: Path, line: Line) -> tuple[Path, ...]:
    """The chain of files that are being read, with one more."""
    real = Path(disk.real(path))
    if real in within:
        chain = " -> ".join(each.name for each in (*within[within.index(real) :], real))
        raise line.error(f"a file may not contain itself: {chain}; remove this line")
    if len(within) >= MAX_NESTING:
        raise line.error(f"files may be nested {MAX_NESTING} deep; merge some of them")
    return *within, real


def refusal(what: str, advice: str) -> str:
    return f"{what} is not supported by this version of Muster; {advice}"
