"""A short cut past the parser for the commonest descriptions, whose values are strings, lists of them, or counts.

Programs submit these by the thousand. Any other text, and so any mistake, is left to the parser.
"""

import re
from collections.abc import Container

from jdl.classad.syntax import IDENTIFIER, RESERVED, Binding, Expression, List, Literal

_LONGEST = 10_000
_STRING = re.compile(r'"([^"\\\n\0]*+)"')
_TEXT = _STRING.pattern.replace("(", "(?:")
_STATEMENT = re.compile(
    rf"(?P<name>{IDENTIFIER.pattern}) *= *"
    rf"(?:(?P<string>{_TEXT})|(?P<count>[0-9]{{1,9}})|(?P<list>\{{ *{_TEXT}(?: *, *{_TEXT})* *\}}))"
    r" *;[ \t\r\n]*"
)


def bindings(text: str, take_words: Container[str]) -> list[Binding] | None:
    """What `parse_bindings` would give, if the text is that plain."""
    found, at = list[Binding](), len(text) - len(text.lstrip(" \t\r\n"))
    while len(text) <= _LONGEST and (statement := _STATEMENT.match(text, at)):
        name, string, count, strings = statement.groups()
        if name.lower() in RESERVED or (count and name.lower() in take_words):
            break
        value: Expression
        if strings:
            value = List([Literal(each) for each in _STRING.findall(strings)])
        else:
            value = Literal(int(count) if count else string[1:-1])
        found.append(Binding(name, value, at))
        if (at := statement.end()) == len(text):
            return found
    return None
