"""Putting values into a description: a sweep's parameters into its expressions, and a DAG's macros into its text."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from jdl.classad.parser import MAX_CHARACTERS
from jdl.classad.syntax import Binary, Binding, Expression, Record
from jdl.classad.values import quote
from jdl.document import Setting
from jdl.errors import Source

_MACRO = re.compile(r"\$\(([\w.+]+)\)")
_STRING_OR_MACRO = re.compile(rf'"(?:[^"\\\n]|\\.)*+"?|{_MACRO.pattern}')


def rewrite(expression: Expression, change: Callable[[Expression], Expression | None]) -> Expression:
    """A copy of a tree, with what `change` gives in place of each outermost part for which it gives anything."""

    def copy(part: Any) -> Any:
        match part:
            case Expression() if (changed := change(part)) is not None:
                return changed
            case Binary():
                first, steps = part.unchain()
                chain = copy(first)
                for step in steps:
                    chain = replace(step, left=chain, right=copy(step.right))
                return chain
            case Record():
                return Record.of(each._replace(expression=copy(each.expression)) for each in part.bindings.values())
            case Expression() if part.children():
                node: Any = part
                return replace(node, **{each.name: copy(getattr(node, each.name)) for each in fields(node)})
            case list() | tuple():
                return [copy(item) for item in part]
        return part

    rewritten: Expression = copy(expression)
    return rewritten


def by_name(bindings: Iterable[Binding]) -> dict[str, Binding]:
    return {binding.name.lower(): binding for binding in bindings}


def with_macros(text: str, file: str, setting: Setting) -> str:
    """The text with `$(name)` replaced, for the names that the setting has. The others are left for a shell."""
    given: Mapping[str, str] = {
        name.lower(): value for each in (setting.defaults, setting.macros) for name, value in each.items()
    }
    size = len(text)

    def value(macro: re.Match[str], offset: int, in_string: bool) -> str:
        nonlocal size
        if (found := given.get(macro[1].lower())) is None:
            return macro[0]
        size += len(found)
        if size > MAX_CHARACTERS:
            raise Source(text, file).error(
                offset, f"its macros make this text longer than {MAX_CHARACTERS:,} characters"
            )
        return quote(found, '"')[1:-1] if in_string else found

    def expand(found: re.Match[str]) -> str:
        if found[1]:
            return value(found, found.start(), in_string=False)
        return _MACRO.sub(lambda macro: value(macro, found.start(), in_string=True), found[0])

    return _STRING_OR_MACRO.sub(expand, text) if given else text
