"""Refusing a pilot's messages that the scheduler could not handle, here where they harm only their connection."""

import base64
import re
from dataclasses import is_dataclass
from typing import Any

import msgspec

from jss.pilot import framing
from jss.pilot import messages as m

_MOST_SECONDS = 1e10
"""The limit for any float. Sums of a few such times are still dates."""
_MOST_COUNT = 1 << 53
_DIGEST = re.compile(r"[0-9a-f]{64}")


def validated(fields: object, kind: type[framing.M]) -> framing.M:
    """The message that `fields` stand for, or `ValueError`."""
    message = msgspec.convert(fields, kind)
    _check_fields(message)
    if isinstance(message, m.Finished):
        if message.cause not in m.Cause.BY_WEIGHT:
            raise ValueError(f"unknown cause {message.cause!r}")
        for output in message.outputs:
            if not _DIGEST.fullmatch(output.sha256):  # The digest names a file in the store of inputs.
                raise ValueError(f"{output.sha256!r} is not a digest")
            if (output.mode or 0) > 0o7777 or "\0" in output.link:
                raise ValueError(f"{output.name!r} has the mode {output.mode} and the target {output.link!r}")
            base64.b64decode(output.content or "")
    try:
        msgspec.msgpack.encode(message)  # Text that is not UTF-8 could be neither stored nor passed on.
    except OverflowError as error:
        raise ValueError(error) from None
    return message


def _check_fields(message: Any) -> None:
    fields = vars(message)
    for name, value in fields.items():
        if type(value) is float:
            if not abs(value) <= _MOST_SECONDS:
                raise ValueError(f"{name} is {value}")
            if value < 0:  # A sound pilot may say so after a step of its clock, and would say it for ever if refused.
                fields[name] = 0.0
        elif name == "mtime":
            if not abs(value or 0) < 1 << 63:
                raise ValueError(f"{name} is {value}")
        elif type(value) is int:
            _check_count(name, abs(value) if name == "exit_code" else value)
        elif type(value) is list:
            for item in value:
                if type(item) is int:
                    _check_count(name, item)
                elif is_dataclass(item):
                    _check_fields(item)


def _check_count(name: str, value: int) -> None:
    if not 0 <= value <= _MOST_COUNT:
        raise ValueError(f"{name} is {value}")
