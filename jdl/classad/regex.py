"""Regular expressions on RE2, which takes time linear in the text. All work is paid for from a budget.

As in HTCondor, patterns are in PCRE's dialect, and a position in a text is a byte of UTF-8.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, Final

from jdl.classad.budget import CHARACTERS_PER_STEP, STEPS, Budget

MAX_LENGTH: Final = 10_000

_MAX_REPEATS = 10_000
"""All the counts of a pattern together. RE2 writes repeats out before it checks their size."""
_MAX_MEMORY = 256 << 10
"""Bytes for one compiled pattern. RE2's module keeps the latest 128."""
_WORK_PER_STEP = 64
"""At worst, RE2 runs each instruction of a pattern at each byte. This many of those take about one step."""

_TOKEN = re.compile(rb"\[\^?+\]?+(?>(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*)\]?|\\.|\{(?P<count>[0-9,]{1,11})\}|.", re.DOTALL)
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_LAYOUT = re.compile(rb"(?:\s|#[^\n]*)*")
_LEADING_OPTIONS = re.compile(r"\(\?([imsx]+)\)")
_SPACE_CLASSES = {rb"\s": b"[:space:]", rb"\S": b"[:^space:]"}
"""RE2's own `\\s` lacks the vertical tab."""
_GROUP = re.compile(rb"\\([0-9])")

_Spans = list[tuple[int, int]]


class PatternError(ValueError):
    """A pattern is malformed, too large, or needs backtracking: a back-reference or a look-around."""


class Pattern:
    def __init__(self, pattern: str, options: str, budget: Budget) -> None:
        """Compile a pattern, at the same price whether or not it was cached. Unknown options are ignored."""
        if len(pattern) > MAX_LENGTH:
            raise PatternError(f"it is longer than {MAX_LENGTH:,} characters")
        self._pattern, self._budget = pattern, budget
        self._options = options and "".join(letter for letter in "imsx" if letter in options.lower())
        self._usual = self._program(final_newline=False)

    def search(self, text: str) -> bool:
        """Whether the pattern matches anywhere in the text."""
        return any(self._matches(_encode(text)))

    def substitute(self, text: str, template: str, *, every: bool, in_place: bool) -> str:
        r"""The template filled in for the first match or for every one, alone or in its place in the text.

        In a template, `\0` to `\9` stand for groups; one later than the last that matched is a `PatternError`.
        """
        subject, pieces = _encode(text), _GROUP.split(_encode(template))
        result, done = bytearray(), 0
        for spans in islice(self._matches(subject), None if every else 1):
            if in_place:
                result += subject[done : spans[0][0]]
            for piece in _fill(pieces, subject, spans):
                self._budget.spend(1 + len(piece) // CHARACTERS_PER_STEP)
                result += piece
            done = spans[0][1]
        return (result + subject[done:] if in_place else result).decode(errors="replace")

    def _program(self, final_newline: bool) -> Any:
        self._budget.spend(2 * len(self._pattern))
        try:
            program = _compile(self._pattern, self._options, final_newline)
        except PatternError:
            self._budget.spend(STEPS // 20)  # RE2 may have filled all its memory before it gave up.
            raise
        size = program.programsize
        self._budget.spend(size + size**2 // 2000)  # Long runs of optional parts take quadratic time to compile.
        return program

    def _matches(self, subject: bytes) -> Iterator[_Spans]:
        """The spans of the groups of each match, from the left. Each search is paid for at its worst, beforehand."""
        program, newlines = self._usual, set[int]()
        if subject.endswith(b"\n"):
            program = self._program(final_newline=True)
            newlines = {number for name, number in program.groupindex.items() if name.startswith(b"__newline")}
        size, groups, start = program.programsize, program.groups + 1, 0
        copying = size * groups // 16  # Each instruction may hold its own copy of the positions of all groups.
        while start <= len(subject):
            self._budget.spend(2 + groups + copying + (size + copying) * (len(subject) - start) // _WORK_PER_STEP)
            if not (match := program.search(subject, start)):
                return
            spans = [match.span(number) for number in range(groups) if number not in newlines]
            if any(match.start(number) >= 0 for number in newlines):
                last = len(subject) - 1
                spans = [(min(first, last), min(end, last)) for first, end in spans]
            yield spans
            start = max(spans[0][1], spans[0][0] + 1)


@lru_cache(maxsize=64)
def _compile(pattern: str, options: str, final_newline: bool) -> Any:
    import re2  # Most jobs have no pattern.

    settings = re2.Options()
    settings.encoding = re2.Options.Encoding.LATIN1
    settings.max_mem = _MAX_MEMORY
    settings.log_errors = False
    try:
        return re2.compile(_translate(pattern, options, final_newline), settings)
    except re2.error as error:
        raise PatternError(error.args[0].partition(b":")[0].decode()) from None


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _translate(pattern: str, options: str, final_newline: bool) -> bytes:
    """The pattern in RE2's dialect, for a text that does or does not end in a newline."""
    if leading := _LEADING_OPTIONS.match(pattern):
        pattern, options = pattern[leading.end() :], options + leading[1]
    text, position, repeats = _encode(pattern), 0, 0
    translated = [b"(?%b)" % letter.encode() for letter in "ims" if letter in options]
    while True:
        if "x" in options and (layout := _LAYOUT.match(text, position)):
            position = layout.end()
        if not (found := _TOKEN.match(text, position)):
            return b"".join(translated)
        token, position = found[0], found.end()
        if found["count"] and (repeats := repeats + _largest(found["count"])) > _MAX_REPEATS:
            raise PatternError(f"its repeats add up to more than {_MAX_REPEATS:,}")
        if final_newline and (token == rb"\Z" or (token == b"$" and "m" not in options)):
            # These also match before a final newline. RE2 cannot look ahead, so `_matches` gives that newline back.
            token = rb"(?:%b|(?P<__newline%d>\n)\z)" % (token.replace(b"Z", b"z"), position)
        elif token == rb"\Z":
            token = rb"\z"
        else:
            token = _ESCAPE.sub(_translate_escape, b"[%b]" % token if token in _SPACE_CLASSES else token)
        translated.append(token)


def _largest(counts: bytes) -> int:
    return max(int(count or 0) for count in counts.split(b","))


def _translate_escape(escape: re.Match[bytes]) -> bytes:
    if escape[0][1:] in b"pPQ":  # Unicode's classes are slow to compile, and quoting would hide tokens from us.
        raise PatternError("invalid escape sequence")
    return _SPACE_CLASSES.get(escape[0], escape[0])


def _fill(pieces: list[bytes], subject: bytes, spans: _Spans) -> Iterator[bytes]:
    """A template's pieces, in which text and the numbers of groups alternate, with the groups filled in."""
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            yield piece
        elif all(start < 0 for start, _ in spans[int(piece) : 10]):
            raise PatternError(f"it has no group {int(piece)}")
        else:
            yield subject[slice(*spans[int(piece)])]
