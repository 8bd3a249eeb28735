"""The tokens of the ClassAd language, as rules for PLY, and the bare words that job descriptions add."""

import math
import re
import sys
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any, Final

from ply import lex

from jdl.classad.syntax import IDENTIFIER, Expression, List, Literal, Word
from jdl.classad.values import ESCAPES, INTEGERS, KEYWORDS
from jdl.errors import Source, quoted

_BLANKS = " \t\r\n\f\v\u00a0\u202f\u205f\u2060\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
_COMMENT = r"(?:\#|//)[^\r\n]*|/\*[\s\S]*?\*/"
_STRING = r'"[^"\\\n\0]*(?:\\[^\n\0][^"\\\n\0]*)*"'
_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
_ESCAPE = re.compile(r"((?:\\[23][0-7][0-7])+)|\\([0-3][0-7]{0,2}|[4-7][0-7]?|.)", re.DOTALL)

_MAX_WORD_NESTING = 10

_OPERATORS = {
    "||": "OR",
    "&&": "AND",
    **dict.fromkeys(["==", "!=", "=?=", "=!="], "EQUALITY"),
    **dict.fromkeys(["<", "<=", ">", ">="], "ORDER"),
    **dict.fromkeys(["<<", ">>", ">>>"], "SHIFT"),
}
_OPERATOR_WORDS = {"is": "=?=", "isnt": "=!="}

# The parser's token stream supplies AD, EXPRESSION, BINDING and WORDS; the rules below supply the rest.
tokens: Final = (
    "AD",
    "EXPRESSION",
    "BINDING",
    "WORDS",
    "NAME",
    "LITERAL",
    "ELVIS",
    *dict.fromkeys(_OPERATORS.values()),
)
literals: Final = "=;,.?:()[]{}+-*/%!~&|^"
t_ignore: Final = _BLANKS


_Rule = Callable[[Any], Any]
_rule: Callable[[str], Callable[[_Rule], _Rule]] = lex.TOKEN


@_rule(IDENTIFIER.pattern)
def t_name(token: Any) -> Any:
    word = token.value.lower()
    if word in KEYWORDS:
        token.type, token.value = "LITERAL", Literal(KEYWORDS[word])
    elif word in _OPERATOR_WORDS:
        token.type, token.value = "EQUALITY", _OPERATOR_WORDS[word]
    else:
        token.type = "NAME"
    return token


@_rule(_STRING)
def t_string(token: Any) -> Any:
    token.type, token.value = "LITERAL", Literal(_unquote(token.value))
    return token


@_rule(_STRING.replace('"', "'"))
def t_quoted_name(token: Any) -> Any:
    token.type, token.value = "NAME", _unquote(token.value)
    return token


@_rule(rf"{INTEGERS.start}(?![\w.])")
def t_least_integer(token: Any) -> Any:
    """The least integer is one token, because its digits are out of range without the sign."""
    token.type, token.value = "LITERAL", Literal(INTEGERS.start)
    return token


@_rule(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*")
def t_number(token: Any) -> Any:
    text, source = token.value, token.lexer.source
    try:
        number = int(text) if text.isdigit() and len(text) < 100 else float(text)
    except ValueError:
        advice = "write a number without a unit, and text in double quotes"
        raise source.error(token.lexpos, f"{quoted(text)} is not a number; {advice}") from None
    if math.isinf(number) or (text.isdigit() and number >= INTEGERS.stop):
        raise source.error(token.lexpos, f"the number {quoted(text)} is too large for 64 bits")
    token.type, token.value = "LITERAL", Literal(number)
    return token


@_rule(_COMMENT)
def t_comment(token: Any) -> None:
    return None


@_rule(r"/\*")
def t_open_comment(token: Any) -> None:
    raise token.lexer.source.error(token.lexpos, 'this comment never ends; close it with "*/"')


@_rule(r"\?\s*:")
def t_elvis(token: Any) -> Any:
    token.type, token.value = "ELVIS", "?:"
    return token


@_rule("|".join(map(re.escape, sorted(_OPERATORS, key=len, reverse=True))))
def t_operator(token: Any) -> Any:
    token.type = _OPERATORS[token.value]
    return token


def t_error(token: Any) -> None:
    raise token.lexer.source.error(token.lexpos, _stray(token.value.partition("\n")[0]))


def _stray(rest_of_line: str) -> str:
    """What is wrong where no token starts."""
    character = rest_of_line[0]
    if "\0" in rest_of_line:
        return "this line holds a NUL byte; a description must be plain text, not a binary file"
    curly = any(mark in rest_of_line for mark in _CURLY_QUOTES)
    if character in _CURLY_QUOTES or (character == '"' and curly):
        return 'curly quotes cannot enclose a string; retype them as straight quotes (")'
    if character in "\"'":
        return f"this string is not closed on its line; add the missing {character}, or join the lines"
    name = "" if character.isascii() else f" ({unicodedata.name(character, 'unnamed').lower()})"
    return f"unexpected character {quoted(character)}{name}; remove it, or put the text in double quotes"


def _unquote(text: str) -> str:
    return _ESCAPE.sub(_unescape, text[1:-1]) if "\\" in text else text[1:-1]


def _unescape(escape: re.Match[str]) -> str:
    if escape[1]:  # HTCondor writes what is not ASCII as the octal bytes of its UTF-8.
        data = bytes(int(code, 8) for code in escape[1].split("\\")[1:])
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")
    code = escape[2]
    return chr(int(code, 8)) if code[0] in "01234567" else ESCAPES.get(code, code)


@cache
def _prototype() -> Any:
    # `optimize` skips the checks that read this file's source; with no `lextab`, nothing is written.
    return lex.lex(module=sys.modules[__name__], optimize=True, lextab=False)


def new_lexer(source: Source) -> Any:
    """A lexer of its own for each text, so that threads share nothing that changes."""
    lexer = _prototype().clone()
    lexer.source = source
    lexer.input(source.text)
    return lexer


# No alternative can fail after reading far, so counting takes linear time even in a faulty text.
_ROUGH_TOKEN = re.compile(r"""(["'])(?>(?:(?!\1)[^\\\n]|\\.)*)\1?|(?:\#|//)[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)|\w+|\S""")


def has_more_tokens(text: str, limit: int) -> bool:
    """Whether a text has more tokens than this, told far sooner than the lexer could."""
    return len(text) > limit and any(islice(_ROUGH_TOKEN.finditer(text), limit, None))


# In a word, "//" after a colon belongs to a URL, and "/*" is a glob unless prose seems to follow.
# DIRAC's placeholder, "%(NAME)s", is the one place where a word has parentheses.
_WORD = (
    r"(?!/\*)(?>(?:%\([\w.]+\)|:/+|/(?!/|\*(?:\s|\w+(?:\s|\*/)))"
    rf"""|[^/\s\0-\x1f;,{{}}()\[\]"'=<>!&|\#\\{_BLANKS}{_CURLY_QUOTES}])+)"""
)
_PIECE = re.compile(
    rf"(?P<blank>[{_BLANKS}]+|{_COMMENT})|(?P<end>[;\]]|\Z|[A-Za-z_][\w.]*+\s*=(?![=?!]))"
    rf"|(?P<string>{_STRING})|(?P<word>{_WORD})|(?P<mark>[{{,}}])"
)
_PATH_START = r"(?:/(?![/*])|(?:\.\.?|~)/|%[(\w]|\$\w|[A-Za-z]++:/)"
_HAS_PATH = re.compile(rf"(?:[^;=\[(]*?[{{,])??[{_BLANKS}]*+{_PATH_START}")


def has_path(text: str, start: int) -> bool:
    """Whether the value at `start`, or an item of it, begins like a path or a placeholder, as no expression can."""
    return _HAS_PATH.match(text, start) is not None


def scan_words(text: str, start: int) -> tuple[Expression, int] | None:
    """The value at `start` and where it ends, if it is a bare word, or a list with one among its items."""
    lists: list[list[Expression]] = [[]]  # The items so far of each open list; the first needs no braces.
    end, any_word, after_item = start, False, False
    while (piece := _PIECE.match(text, start)) and piece.lastgroup != "end":
        start = piece.end()
        match piece["mark"] or piece.lastgroup:
            case "blank":
                continue
            case "word" if not after_item:
                lists[-1].append(Word(piece[0]))
                any_word = True
            case "string" if not after_item:
                lists[-1].append(Literal(_unquote(piece[0])))
            case "{" if not after_item and len(lists) <= _MAX_WORD_NESTING:
                lists.append([])
            case "}" if len(lists) > 1:
                closed = lists.pop()
                lists[-1].append(List(closed))
            case "," if after_item:
                pass
            case _:
                return None
        end, after_item = start, piece[0] not in ("{", ",")
    if piece is None or not (any_word and after_item) or len(lists) > 1:
        return None
    items = lists[0]
    return items[0] if len(items) == 1 else List(items), end
