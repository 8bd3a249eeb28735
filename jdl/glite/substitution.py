"""Puts a DAG's macros into the text of a node's JDL."""

import re
from collections.abc import Mapping

from jdl.classad.parser import MAX_CHARACTERS
from jdl.classad.values import quote
from jdl.document import Setting
from jdl.errors import Source

_MACRO = re.compile(r"\$\(([\w.+]+)\)")
_STRING_OR_MACRO = re.compile(rf'"(?:[^"\\\n]|\\.)*+"?|{_MACRO.pattern}')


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
