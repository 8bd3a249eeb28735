"""The options that a script is given: its `#SBATCH` lines, then `SBATCH_*` variables, then the command line."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from jdl.errors import JDLError, Source, quoted, suggestion
from jdl.slurm.options import ALIASES, LETTERS, MEMORY, OPTIONS, VARIABLES, Takes

T = TypeVar("T")

_FIRST_COMMAND = re.compile(r"^[^\S\n]*+[^#\s]", re.MULTILINE)
_DIRECTIVE = re.compile(r"^#(?:SBATCH|SLURM(?=[ \t]++-))", re.MULTILINE)
_UNREAD = re.compile(r"^[^\S\n]*+(#SBATCH)[^\S\n]*+-", re.MULTILINE)
_OTHER_SYSTEM = re.compile(r"^#(?:PBS|BSUB)[ \t]++-", re.MULTILINE)
_PIECE = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s#"'\\]+)""")
_CURLY = "\u2018\u2019\u201c\u201d"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"


class Word(NamedTuple):
    text: str
    offset: int


class Given(NamedTuple):
    value: str
    offset: int | None
    """None if it does not stand in the script."""
    spelling: str


class Directives:
    """The last value of each option, by its long name, and the warnings so far."""

    def __init__(self, source: Source, environment: Mapping[str, str], overrides: Mapping[str, str]) -> None:
        self.source = source
        self.given: dict[str, Given] = {}
        self.warnings: list[str] = []
        first = _FIRST_COMMAND.search(source.text)
        end = first.start() if first else len(source.text)
        words = (word for line in _DIRECTIVE.finditer(source.text, 0, end) for word in self._words(line.end()))
        for word in words:
            for name, value in self._options(word, words):
                self._set(name, Given(value, word.offset, f"--{name}"))
        self._check_memory()
        for variable, name in VARIABLES.items():
            if variable in environment and _is_in_force(name, environment[variable]):
                self._override(name, Given(environment[variable], None, f"your variable {variable}"))
        for name, value in overrides.items():
            self._override(name, Given(value, None, f"--{name}"))
        self._warn_of_unread_lines(end)
        self._check_support()

    def __contains__(self, name: str) -> bool:
        return name in self.given

    def text(self, name: str) -> str:
        return self.given[name].value if name in self.given else ""

    def get(self, name: str, convert: Callable[[str], T]) -> T | None:
        """`convert` raises `ValueError`, whose message says what to write."""
        try:
            return convert(self.text(name)) if name in self.given else None
        except ValueError as error:
            raise self.error(name, f"cannot be {quoted(self.text(name))}: {error}") from None

    def error(self, name: str, message: str) -> JDLError:
        _, offset, spelling = self.given[name]
        message = f"{spelling} {message}"
        return JDLError(message, self.source.file) if offset is None else self.source.error(offset, message)

    def warn(self, name: str, message: str) -> None:
        self.warnings.append(str(self.error(name, message)))

    def warn_at(self, offset: int, message: str) -> None:
        self.warnings.append(str(self.source.error(offset, message)))

    def _words(self, start: int) -> Iterator[Word]:
        """A line's words. Unlike a shell, sbatch expands nothing, and `#` starts a comment even within a word."""
        text = self.source.text
        end = found if (found := text.find("\n", start)) >= 0 else len(text)
        place = start
        while (place := _skip_spaces(text, place, end)) < end and text[place] != "#":
            offset, pieces = place, []
            while piece := _PIECE.match(text, place, end):
                content = piece[piece.lastindex or 0]
                if piece.lastindex == 4 and any(mark in content for mark in _CURLY[::2]):
                    raise self.source.error(place, 'this directive has curly quotes; write plain ones: "')
                pieces.append(re.sub(r"\\(.)", r"\1", content) if piece.lastindex in (2, 3) else content)
                place = piece.end()
            if text[place : place + 1] in ('"', "'"):
                raise self.source.error(place, f"this {text[place]} is never closed; close it on the same line")
            if word := "".join(pieces):
                yield Word(word, offset)

    def _options(self, word: Word, rest: Iterator[Word]) -> Iterator[tuple[str, str]]:
        """The options in a word, as `getopt_long` finds them. A value may be the next word."""
        if word.text.startswith("--") and word.text != "--":
            spelling, equals, value = word.text[2:].partition("=")
            name = self._long_name(spelling, word.offset)
            if equals and OPTIONS[name].takes is Takes.NOTHING:
                raise self.source.error(word.offset, f"--{name} takes no value; remove {quoted(equals + value)}")
            yield name, value if equals else self._next_value(name, word, rest)
            return
        if not re.match("-[^-]", word.text):
            raise self._stray(word)
        for place, letter in enumerate(word.text[1:], 2):
            if letter not in LETTERS:
                raise self.source.error(word.offset, f"sbatch has no option {quoted('-' + letter)}; remove it")
            name = LETTERS[letter]
            if OPTIONS[name].takes is not Takes.NOTHING:
                yield name, word.text[place:] or self._next_value(name, word, rest)
                return
            yield name, ""

    def _long_name(self, spelling: str, offset: int) -> str:
        known = [*OPTIONS, *ALIASES]
        begun = [spelling] if spelling in known else [name for name in known if name.startswith(spelling)]
        names = sorted({ALIASES.get(name, name) for name in begun})
        if len(names) == 1:
            return names[0]
        option = quoted(f"--{spelling}")
        if names:
            raise self.source.error(offset, f"{option} may be --{' or --'.join(names[:6])}; write it in full")
        advice = suggestion(f"--{spelling}", (f"--{name}" for name in OPTIONS)) or "; remove it"
        raise self.source.error(offset, f"sbatch has no option {option}{advice}")

    def _next_value(self, name: str, word: Word, rest: Iterator[Word]) -> str:
        if OPTIONS[name].takes is not Takes.VALUE:
            return ""
        following = next(rest, None)
        # sbatch would take the next line's option for the value.
        if not following or "\n" in self.source.text[word.offset : following.offset]:
            raise self.source.error(word.offset, f"--{name} has no value; write --{name}=VALUE")
        return following.text

    def _stray(self, word: Word) -> JDLError:
        if word.text.lower() in ("hetjob", "packjob", ":"):
            message = "Muster runs no heterogeneous job; ask for what all its parts need in one set of directives"
        elif word.text[0] in _DASHES:
            message = f"{quoted(word.text)} begins with a typographic dash; write plain ones, as in --time"
        else:
            advice = "write --name=value with no spaces, quote a value that has some, and put # before a comment"
            message = f"{quoted(word.text)} is no option; {advice}"
        return self.source.error(word.offset, message)

    def _set(self, name: str, given: Given) -> None:
        if name == "mail-type" and name in self.given:  # Only this option adds up.
            given = given._replace(value=f"{self.text(name)},{given.value}")
        self.given.pop({"requeue": "no-requeue", "no-requeue": "requeue"}.get(name, name), None)
        self.given[name] = given

    def _override(self, name: str, given: Given) -> None:
        for rival in MEMORY if name in MEMORY else ():
            self.given.pop(rival, None)
        self._set(name, given)

    def _check_memory(self) -> None:
        stated = [name for name in self.given if name in MEMORY]
        if stated[1:]:
            raise self.error(stated[1], f"cannot be used with --{stated[0]}; keep one of the two")

    def _check_support(self) -> None:
        for name in self.given:
            if refusal := OPTIONS[name].refusal:
                raise self.error(name, f"is not supported; {refusal}")
            if warning := OPTIONS[name].warning:
                self.warn(name, f"has no effect: {warning}")

    def _warn_of_unread_lines(self, end: int) -> None:
        text = self.source.text
        here_document = found if (found := text.find("<<", end)) >= 0 else len(text)  # It may hold another script.
        for line in _UNREAD.finditer(text, 0, here_document):
            if line.start() >= end:
                self.warn_at(line.start(1), "as under sbatch, directives after the first command are not read")
                break
            if line.start(1) > line.start():
                self.warn_at(line.start(1), "as under sbatch, an indented directive is not read")
        if "ignore-pbs" not in self and (other := _OTHER_SYSTEM.search(text, 0, end)):
            self.warn_at(other.start(), f"{other[0].split()[0]} lines are not read; say all that in #SBATCH lines")


def _skip_spaces(text: str, place: int, end: int) -> int:
    while place < end and text[place].isspace():
        place += 1
    return place


def _is_in_force(name: str, value: str) -> bool:
    if OPTIONS[name].takes is Takes.NOTHING:
        return re.fullmatch("|yes|0*[1-9][0-9]*", value, re.IGNORECASE) is not None
    return bool(value) or OPTIONS[name].takes is Takes.ATTACHED
