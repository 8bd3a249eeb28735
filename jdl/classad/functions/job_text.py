"""Functions of the text in which HTCondor's ads keep a job's arguments, environment and owner.

In the V1 syntax blanks separate arguments and semicolons separate variables. In V2, blanks separate both, and
single quotes protect blanks and, when doubled, themselves.
"""

import re
from collections.abc import Iterable
from typing import Final

from jdl.classad.budget import Budget
from jdl.classad.functions.definition import ANY, Function
from jdl.classad.values import ERROR, UNDEFINED, Value

_BLANKS = " \t\r\n"
_SEPARATORS = tuple("!#$%&*+,-/:;<>?@^`|~")
_PLAIN_WORD = re.compile(f"[^{_BLANKS}]+")
_QUOTED = re.compile("'((?>(?:[^']++|'')*))'")
_WORD = re.compile(f"(?>(?:[^{_BLANKS}']++|{_QUOTED.pattern})+)")
_NEEDS_QUOTES = re.compile(f"[{_BLANKS}']+")


def _words(budget: Budget, text: str) -> list[str]:
    budget.spend(len(text))
    if text.count("'") % 2:
        raise ValueError("a quote is not closed")
    return [_QUOTED.sub(lambda part: part[1].replace("''", "'"), word[0]) for word in _WORD.finditer(text)]


def _line(budget: Budget, words: list[str]) -> str:
    budget.spend(sum(map(len, words)) // 2)
    return " ".join(
        _NEEDS_QUOTES.sub(lambda run: "'" + run[0].replace("'", "''") + "'", word) or "''" for word in words
    )


def _is_first_syntax(version: Value) -> bool:
    if type(version) is not int or version not in (1, 2):
        raise ValueError("no such syntax")
    return version == 1


def _arguments_to_list(budget: Budget, text: str, version: Value = 2) -> Value:
    budget.spend(len(text) // 2)
    return [*(_PLAIN_WORD.findall(text) if _is_first_syntax(version) else _words(budget, text))]


def _list_to_arguments(budget: Budget, items: list[Value], version: Value = 2) -> Value:
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items):
        return ERROR
    if _is_first_syntax(version):
        return " ".join(words).lstrip(" ") if all(map(_PLAIN_WORD.fullmatch, filter(None, words))) else ERROR
    return _line(budget, words)


def _environment(budget: Budget, entries: Iterable[str]) -> str:
    variables = {}
    for entry in entries:
        name, equals, _ = entry.partition("=")
        if not (name and equals):
            raise ValueError("not NAME=value")
        variables[name] = entry
    return _line(budget, [variables[name] for name in sorted(variables)])


def _convert_environment(budget: Budget, text: str) -> Value:
    """A text that starts with punctuation has that in place of the semicolon."""
    budget.spend(len(text) // 2)
    entries = text.replace(text[0] if text.startswith(_SEPARATORS) else ";", "\n").split("\n")
    return _environment(budget, filter(None, (entry.lstrip(_BLANKS) for entry in entries)))


def _merge_environments(budget: Budget, *texts: Value) -> Value:
    if not all(isinstance(text, str) or text is UNDEFINED for text in texts):
        return ERROR
    return _environment(budget, [word for text in texts if isinstance(text, str) for word in _words(budget, text)])


def _user_home(user: Value, default: Value = UNDEFINED) -> Value:
    """An expression may not learn of the accounts of the machine that evaluates it, so no user is known."""
    return default


def _user_map(name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED) -> Value:
    """Maps are files of an HTCondor daemon, so none is known."""
    return default


FUNCTIONS: Final = (
    Function("argsToList", _arguments_to_list, (str, ANY), optional=1, propagates=(), metered=True),
    Function("listToArgs", _list_to_arguments, (list, ANY), optional=1, propagates=(), metered=True),
    Function("envV1ToV2", _convert_environment, (str,), metered=True),
    Function("mergeEnvironment", _merge_environments, (), variadic=True, propagates=(), metered=True),
    Function("userHome", _user_home, (ANY,) * 2, optional=1, propagates=()),
    Function("userMap", _user_map, (ANY,) * 4, optional=2, propagates=()),
)
