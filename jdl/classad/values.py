"""What a ClassAd expression can evaluate to, and how a single value is written."""

import enum
import math
import re
from typing import TYPE_CHECKING, Final, TypeAlias

from jdl.classad.times import AbsoluteTime, RelativeTime

if TYPE_CHECKING:
    from jdl.classad.evaluator import ClassAd


class Special(enum.Enum):
    """The two values that stand for no answer. Both are false to Python, so neither passes for a match."""

    UNDEFINED = "undefined"
    ERROR = "error"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR

Scalar: TypeAlias = bool | int | float | str | Special | AbsoluteTime | RelativeTime
Value: TypeAlias = "Scalar | list[Value] | ClassAd"

KEYWORDS: Final[dict[str, Scalar]] = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
ESCAPES: Final = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
INTEGERS: Final = range(-(2**63), 2**63)

_ESCAPED = {character: letter for letter, character in ESCAPES.items()} | {c: c for c in "\\\"'"}
_NEEDS_ESCAPE = {mark: re.compile(rf"[{mark}\\\x00-\x1f\x7f]") for mark in "\"'"}


def wrap(number: int) -> int:
    """An integer as 64-bit arithmetic leaves it."""
    return (number - INTEGERS.start) % 2**64 + INTEGERS.start


def truth(value: Value) -> bool | Special:
    """A value as a condition: numbers count as true unless zero, and text is an error."""
    if isinstance(value, int | float):
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def quote(text: str, mark: str = '"') -> str:
    escaped = _NEEDS_ESCAPE[mark].sub(lambda m: "\\" + _ESCAPED.get(m[0], f"{ord(m[0]):03o}"), text)
    return f"{mark}{escaped}{mark}"


def write(value: Scalar) -> str:
    """ClassAd text that evaluates to the value."""
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, AbsoluteTime):
        return f"absTime({value.seconds}, {value.offset})"
    if isinstance(value, RelativeTime):
        return f"relTime({value.seconds})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'real("{str(value).upper()}")'
    return str(value).lower()
