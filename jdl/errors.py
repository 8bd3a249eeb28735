"""The one exception that this package raises for bad input, and the places in a text that it names."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from jdl.urls import redacted, scrubbed


class JDLError(Exception):
    """A fault in a description. `line` and `column` count from 1, and are 0 for a file as a whole."""

    def __init__(self, message: str, file: str = "<string>", line: int = 0, column: int = 0) -> None:
        message = scrubbed(message)
        super().__init__(message, file, line, column)
        self.message = message
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else self.file
        return f"{place}: {self.message}"


class Source:
    """A text and the name of its file. Offsets become lines and columns only when someone asks."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file

    def error(self, offset: int, message: str) -> JDLError:
        return JDLError(message, self.file, *self.position(offset))

    def place(self, offset: int) -> str:
        line, column = self.position(offset)
        return f"{self.file}:{line}:{column}"

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.text.split("\n")[:-1]), initial=0))


class Included(Source):
    """A node's file. Attributes that it inherits from the outer file have offsets beyond its own end."""

    def __init__(self, text: str, file: str, outer: Source) -> None:
        super().__init__(text, file)
        self._outer = outer
        self.outer_start = len(text) + 1

    def error(self, offset: int, message: str) -> JDLError:
        outer = offset - self.outer_start
        return super().error(offset, message) if outer < 0 else self._outer.error(outer, message)

    def place(self, offset: int) -> str:
        return super().place(offset) if offset < self.outer_start else self._outer.place(offset - self.outer_start)

    def position(self, offset: int) -> tuple[int, int]:
        outer = offset - self.outer_start
        return super().position(offset) if outer < 0 else self._outer.position(outer)


def quoted(text: str) -> str:
    """A user's text as a message shows it: in quotes, short, with no secret and nothing a terminal would act on."""
    text = redacted(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:60])
    return f'"{shown}..."' if len(text) > 60 else f'"{shown}"'


def suggestion(word: str, known: Iterable[str]) -> str:
    """The ending `; did you mean "X"?` for a misspelt word, or nothing if no known one is close."""
    from difflib import get_close_matches  # Only a faulty description pays for this import.

    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word[:60].lower(), spellings, n=1, cutoff=0.75)
    return f'; did you mean "{spellings[close[0]]}"?' if close else ""
