"""Reads a description file as text, and refuses one that is binary or too long."""

import os
import re

from jdl import disk
from jdl.classad.parser import MAX_CHARACTERS
from jdl.errors import JDLError, Source
from jdl.text import decode, plain_lines

_MAX_BYTES = 4 * MAX_CHARACTERS
_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, as `plain` gives it."""
    return as_text(read_bytes(path), os.fspath(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's content, or enough of it for `as_text` to refuse."""
    file = os.fspath(path)
    try:
        with disk.open_file(file) as stream:
            return stream.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise JDLError(f"cannot read this file: {getattr(error, 'strerror', error)}", file) from None


def as_text(data: bytes, file: str) -> str:
    text = decode(data)
    if len(data) > _MAX_BYTES and "\0" not in text:
        raise _too_long(file)
    return plain(text, file)


def plain(text: str, file: str) -> str:
    """The text with Unix line ends and ordinary spaces."""
    if "\0" in text:
        raise JDLError("this is a binary file, not a job description; name the description instead", file, 1, 1)
    if len(text) > MAX_CHARACTERS:
        raise _too_long(file)
    text = plain_lines(text)
    for space in _NO_BREAK_SPACES:
        text = text.replace(space, " ")
    check_characters(Source(text, file))
    return text


def check_characters(source: Source) -> None:
    if not source.text.isascii() and (surrogate := _SURROGATE.search(source.text)):
        raise source.error(surrogate.start(), "this is not valid text; save the description as UTF-8")


def _too_long(file: str) -> JDLError:
    return JDLError(f"the file is too long: a description may have {MAX_CHARACTERS:,} characters", file)
