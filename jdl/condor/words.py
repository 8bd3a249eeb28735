"""Arguments and environments, each in HTCondor's two syntaxes: the new one is in double quotes."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from jdl.classad.syntax import IDENTIFIER
from jdl.condor.lines import NOT_TEXT
from jdl.errors import quoted
from jdl.glite.converters import InvalidValue

_QUOTED = re.compile(r'"((?>(?:[^"]++|"")*))"')
_SINGLY_QUOTED = re.compile(r"'((?>(?:[^']++|'')*))'")
_WORD = re.compile(rf"(?>(?:[^\s']++|{_SINGLY_QUOTED.pattern})+)")


def arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _new_syntax(text)
    if re.search(r'(?<!\\)"', text):
        raise InvalidValue('has a stray double quote; write \\" for one, or group words so: "one \'two words\'"')
    return text.replace('\\"', '"').split()


def environment(text: str) -> dict[str, str]:
    if text.startswith('"'):
        entries = _new_syntax(text)
    else:  # A list that begins with a bar is separated by bars.
        entries = [*filter(None, map(str.lstrip, re.split("[|\n]" if text.startswith("|") else "[;\n]", text)))]
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (equals and name):
            raise InvalidValue(f"has {quoted(entry)}, which sets no variable; write NAME=value")
        variables[name] = value
    return variables


def inherited(patterns: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that match a pattern, and none that begins with `!`."""
    wanted: list[str] = []
    unwanted = ["MUSTER_*"]  # A job has its own.
    for pattern in patterns:
        (unwanted if pattern.startswith("!") else wanted).append(pattern.removeprefix("!").upper())
    return {
        name: environment[name]
        for name in environment
        if any(fnmatchcase(name.upper(), pattern) for pattern in wanted or ["*"])
        and not any(fnmatchcase(name.upper(), pattern) for pattern in unwanted)
        and IDENTIFIER.fullmatch(name)
        and not NOT_TEXT.search(environment[name])
    }


def unquoted(text: str) -> str:
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text


def _new_syntax(text: str) -> list[str]:
    whole = _QUOTED.fullmatch(text)
    if not whole:
        raise InvalidValue('begins with a double quote, and so must end with one; write "" for each one between')
    inner = whole[1].replace('""', '"')
    if inner.count("'") % 2:
        raise InvalidValue("has a single quote that is never closed; within single quotes, write '' for one")
    return [_SINGLY_QUOTED.sub(lambda part: part[1].replace("''", "'"), word[0]) for word in _WORD.finditer(inner)]
