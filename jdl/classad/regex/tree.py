"""The syntax of regular expressions: from a pattern to its tree."""

import re
from typing import Final, NamedTuple, TypeAlias

MAX_LENGTH: Final = 10_000
MAX_NESTING: Final = 30

_TOKEN = re.compile(
    r"""  (?P<repeat> (?: [*+?] | \{ [0-9]{1,5} (?: ,[0-9]{0,5} )? \} ) \?? )
        | (?P<open>   \( (?: \?: | \?P?<[A-Za-z_]\w*> )? )
        | (?P<close>  \) )
        | (?P<choice> \| )
        | (?P<anchor> [$^] | \\[AbBzZ] )
        | (?P<single> \[ \^?+ \]?+ (?: \[:[a-z]+:\] | \\. | [^]\\[] | \[(?!:) )* \]
                    | \\x.. | \\[^0-9] | [^\\[] )
        | (?P<faulty> . )""",
    re.VERBOSE | re.DOTALL,
)
_LEADING_OPTIONS = re.compile(r"\(\?([imsx]+)\)")
_LAYOUT = re.compile(r"(?:\s|#[^\n]*)*", re.ASCII)
_OPTIONS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL}
_REPEATS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}
# Where `re` and PCRE give one spelling different meanings, this is PCRE's in the words of `re`.
_ANCHORS = {r"\z": r"\Z", r"\Z": r"(?=\n?\Z)", r"\B": r"(?!\b)", "^": r"(?:\A|^(?!\Z))"}
_POSIX_CLASSES = {
    "[:alnum:]": "A-Za-z0-9",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
}
_SET_MEMBER = re.compile(r"\[:[a-z]+:\]|\\.|[\[&|~]|(?<=-)-", re.DOTALL)


class PatternError(ValueError):
    """A pattern is malformed, or needs backtracking: a back-reference or a look-around."""


class Atom(NamedTuple):
    """A test of one byte, or, with a width of 0, of a place between two."""

    test: re.Pattern[bytes]
    width: int


class Repeat(NamedTuple):
    part: "Node"
    least: int
    most: int | None
    greedy: bool


class Choice(NamedTuple):
    """A group of alternatives, each a sequence. The whole pattern is group 0; one that captures nothing is `None`."""

    alternatives: "list[list[Node]]"
    group: int | None


Node: TypeAlias = Atom | Repeat | Choice


def parse(pattern: str, options: str) -> Choice:
    if len(pattern) > MAX_LENGTH:
        raise PatternError(f"it is longer than {MAX_LENGTH:,} characters")
    text, position = pattern.encode(errors="surrogatepass").decode("latin-1"), 0
    if leading := _LEADING_OPTIONS.match(text):
        position, options = leading.end(), options + leading[1]
    flags = sum(flag for letter, flag in _OPTIONS.items() if letter in options)

    groups, captures, previous = [Choice([[]], 0)], 0, None
    while token := _TOKEN.match(text, _skip_layout(text, position) if "x" in options else position):
        sequence = groups[-1].alternatives[-1]
        match token.lastgroup:
            case "single" | "anchor" as kind:
                sequence.append(_atom(token[0], flags, width=int(kind == "single")))
            case "repeat" if previous in ("single", "close"):
                sequence.append(Repeat(sequence.pop(), *_bounds(token[0]), greedy=not token[0].endswith("?", 1)))
            case "choice":
                groups[-1].alternatives.append([])
            case "open" if len(groups) <= MAX_NESTING:
                captures += token[0] != "(?:"
                groups.append(Choice([[]], captures if token[0] != "(?:" else None))
                sequence.append(groups[-1])
            case "close" if len(groups) > 1:
                groups.pop()
            case _:
                raise PatternError(f'"{token[0]}" cannot stand at character {token.start() + 1}')
        position, previous = token.end(), token.lastgroup
    if len(groups) > 1:
        raise PatternError('a "(" is never closed')
    return groups[0]


def _skip_layout(text: str, position: int) -> int:
    layout = _LAYOUT.match(text, position)
    return layout.end() if layout else position


def _bounds(repeat: str) -> tuple[int, int | None]:
    if repeat[0] in _REPEATS:
        return _REPEATS[repeat[0]]
    least, comma, most = repeat.strip("{}?").partition(",")
    if most and int(most) < int(least):
        raise PatternError(f'the bounds of "{repeat}" are the wrong way round')
    return int(least), (int(most) if most else None) if comma else int(least)


def _set_member(member: re.Match[str]) -> str:
    """Spell out a POSIX class, and escape what `re` would warn of as a possible nested set."""
    if not member[0].startswith("[:"):
        return member[0].rjust(2, "\\")
    if member[0] not in _POSIX_CLASSES:
        raise PatternError(f'there is no class "{member[0]}"')
    return _POSIX_CLASSES[member[0]]


def _atom(text: str, flags: int, width: int) -> Atom:
    if text.startswith("["):
        text = "[" + _SET_MEMBER.sub(_set_member, text[1:])
    try:
        return Atom(re.compile(_ANCHORS.get(text, text).encode("latin-1"), flags), width)
    except re.error as error:
        raise PatternError(error.msg) from None
