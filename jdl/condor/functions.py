"""The functions of macros, such as `$INT(n,%04d)`, `$Fn(file)` and `$ENV(HOME)`."""

import math
import os
import posixpath
import random
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

from jdl.classad.evaluator import ClassAd, evaluate
from jdl.classad.parser import parse_expression
from jdl.classad.syntax import OTHER_SCOPES, Expression, Reference, literal, references, walk
from jdl.classad.values import Special, Value
from jdl.condor.lines import Line
from jdl.errors import JDLError, quoted
from jdl.glite.converters import InvalidValue
from jdl.groups import Column
from jdl.templates import MARK, OWN_ID

UNSET: Final = "UNDEFINED"
"""What `$ENV()` gives for a variable that is not set."""

_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")
_FORMAT = re.compile(r"([^%]*%[-+ #0]*[0-9]{0,2}(?:\.[0-9]{1,2})?)l{0,2}([diouxXeEfgGs])([^%]*)")


class NeedsMachine(Exception):
    """A `$$()` reads an attribute of the match."""


class Varies(Exception):
    """An operand holds the mark of a column."""

    def __init__(self, operand: str) -> None:
        self.operand = operand


@dataclass(slots=True)
class Scope:
    """What the functions know of the reading that calls them."""

    folder: Path
    start: Line
    environment: Mapping[str, str]
    is_template: bool = False
    """The job being read stands for many, and has marks in place of its variables."""
    columns: list[Column] = field(default_factory=list)
    derived: dict[tuple[str, str], str] = field(default_factory=dict)
    """The marks of the columns that calls have added."""
    site_values: dict[str, str] | None = None
    """While a job's commands are expanded, what each `$$()` that needs a site has been replaced by."""


class Call(NamedTuple):
    name: str
    text: str
    """What stands between its parentheses."""
    macro: Callable[[str], str | None]
    scope: Scope

    def arguments(self, least: int, most: int | None = None) -> list[str]:
        found = [each.strip() for each in self.text.split(",", most - 1 if most else -1)]
        if len(found) < least or not found[0]:
            raise InvalidValue(f"needs {least} {'arguments' if least > 1 else 'argument'}")
        return found

    def operand(self, word: str) -> str:
        """The value of the macro of that name, or else the word itself."""
        value = self.macro(word)
        return self.constant(word if value is None else value)

    def constant(self, value: str) -> str:
        if self.scope.is_template and MARK.search(value):
            raise Varies(value)
        if OWN_ID in value:
            raise InvalidValue(
                "needs the cluster number, which is not known before submission; use $(Cluster) as it is"
            )
        return value

    def integer(self, word: str) -> int:
        return int(number(self.operand(word)))

    def draw(self, count: int) -> int:
        if self.scope.is_template:
            raise InvalidValue("differs from job to job")  # The caller then reads each job by itself.
        return random.randrange(count)


def value_of(text: str) -> Value:
    """The value of a ClassAd expression."""
    try:
        return int(text) if _WHOLE.fullmatch(text) else evaluate(text)
    except JDLError as error:
        raise InvalidValue(f"cannot work out {quoted(text)}: {error.message}") from None


def number(text: str) -> float:
    value = value_of(text)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InvalidValue(f"needs a number, not {quoted(text)}")
    return value


def _formatted(call: Call, convert: Callable[[str], object], default: str, kinds: str) -> str:
    operand, form = [*call.arguments(1, 2), default][:2]
    found = _FORMAT.fullmatch(form)
    if not found or found[2] not in kinds:
        raise InvalidValue(f"cannot use the format {quoted(form)}; write one such as {default}")
    return "".join(found.groups()) % (convert(call.operand(operand)),)


def _string(text: str) -> str:
    try:
        value = value_of(text)
    except InvalidValue:
        return text
    return value if isinstance(value, str) else text


def _evaluated(text: str) -> str:
    return _as_text(value_of(text), text)


def _as_text(value: Value, text: str) -> str:
    if isinstance(value, Special) or not isinstance(value, str | int | float):
        raise InvalidValue(f"finds no text or number in {quoted(text)}; check its names")
    return value if isinstance(value, str) else literal(value)


def _at_match(call: Call) -> str:
    """`$$([1 + $(Process)])` is a common way to do arithmetic, and needs no match. Nor do the job's own attributes."""
    if call.text.upper() == "DOLLARDOLLAR":
        return "$$"
    if not (call.text.startswith("[") and call.text.endswith("]")):
        raise NeedsMachine
    with suppress(JDLError):  # A template's text may be an expression only once it is filled in.
        _check_own(call, parse_expression(call.text[1:-1]))
    try:
        text = call.constant(call.text)[1:-1]
        expression = parse_expression(text)
        own = {name: _own_attribute(call, name) for name in references(expression)}
    except JDLError as error:
        raise InvalidValue(f"holds no expression: {error.message}") from None
    return _as_text(ClassAd.from_values(own).evaluate_expression(expression), text)


def _check_own(call: Call, expression: Expression) -> None:
    """Raises `NeedsMachine` unless all that the expression reads is known now. It evaluates nothing."""
    for part in walk(expression):
        if not isinstance(part, Reference) or MARK.search(part.name):
            continue
        if part.scope in OTHER_SCOPES or not _own_text(call, part.name.lower()):
            raise NeedsMachine


def _own_text(call: Call, name: str) -> str | None:
    return call.macro("Process" if name == "procid" else f"MY.{name}")


def _own_attribute(call: Call, name: str) -> Expression:
    text = _own_text(call, name)
    if not text or references(expression := parse_expression(call.constant(text))):
        raise NeedsMachine
    return expression


def _environment(call: Call) -> str:
    name, has_default, default = call.constant(call.text).strip().partition(":")
    return call.scope.environment.get(name, default if has_default else UNSET) if name.isprintable() else ""


def _listed(call: Call, words: list[str]) -> list[str]:
    return [each.strip() for each in call.operand(words[0]).split(",")] if len(words) == 1 else words


def _choice(call: Call) -> str:
    first, *rest = call.arguments(2)
    index, choices = call.integer(first), _listed(call, rest)
    if not 0 <= index < len(choices):
        raise InvalidValue(f"has no choice number {index}: they go from 0 to {len(choices) - 1}")
    return choices[index]


def _random_choice(call: Call) -> str:
    choices = _listed(call, call.arguments(1))
    return choices[call.draw(len(choices))]


def _random_integer(call: Call) -> str:
    low, high, step = [*map(call.integer, call.arguments(2, 3)), 1][:3]
    if high < low or step < 1:
        raise InvalidValue("needs the least value, the greatest, and optionally a step of 1 or more")
    return str(low + step * call.draw((high - low) // step + 1))


def _substring(call: Call) -> str:
    name, start, *length = call.arguments(2, 3)
    rest = call.operand(name)[call.integer(start) :]
    return rest[: call.integer(length[0])] if length else rest


def _file_parts(call: Call, options: str) -> str:
    path = call.operand(call.text.strip())
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if "u" in options:
        path = path.replace("\\", "/")
    if "f" in options:
        path = os.path.join(os.path.abspath(call.scope.folder), path)
    if not set(options).isdisjoint("pdnx"):
        name = posixpath.basename(path)
        stem, extension = posixpath.splitext(name)
        folder = path.removesuffix(name)
        if "d" in options:
            folder = "/".join(folder.split("/")[-1 - options.count("d") :])
        elif "p" not in options:
            folder = ""
        if "b" in options and "n" not in options:
            folder, extension = folder if "x" in options else folder.removesuffix("/"), extension[1:]
        path = folder + (stem if "n" in options else "") + (extension if "x" in options else "")
    if "w" in options:
        path = path.replace("/", "\\")
    quote = "'" if "a" in options else '"'
    return quote + path + quote if "q" in options else path


def _base_name(call: Call) -> str:
    name, *suffix = call.arguments(1, 2)
    return _file_parts(call._replace(text=name), "nx").removesuffix("".join(suffix))


_FUNCTIONS: dict[str, Callable[[Call], str]] = {
    "$": _at_match,
    "BASENAME": _base_name,
    "CHOICE": _choice,
    "DIRNAME": lambda call: _file_parts(call, "p"),
    "ENV": _environment,
    "EVAL": lambda call: _evaluated(call.operand(call.text.strip())),
    "INT": lambda call: _formatted(call, lambda text: int(number(text)), "%d", "diouxX"),
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": lambda call: _formatted(call, number, "%.16G", "eEfgG"),
    "STRING": lambda call: _formatted(call, _string, "%s", "s"),
    "SUBSTR": _substring,
}
NAMES: Final = tuple(_FUNCTIONS)


def find(name: str) -> Callable[[Call], str] | None:
    if name not in _FUNCTIONS and re.fullmatch("F[fpdnxbqawu]*", name[:1] + name[1:].lower()):
        return lambda call: _file_parts(call, name[1:].lower())
    return _FUNCTIONS.get(name)
