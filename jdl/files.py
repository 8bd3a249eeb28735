"""The text of a description file, whichever editor or system saved it."""

import codecs
import os
import re

from jdl import disk
from jdl.classad.parser import MAX_CHARACTERS
from jdl.errors import JDLError, Source

_MAX_BYTES = 4 * MAX_CHARACTERS

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_PLAIN = {"\r\n": "\n", "\r": "\n", "\u00a0": " ", "\u2007": " ", "\u202f": " "}
_XML_ENCODING = re.compile(r"""\s*<\?xml\s[^<>]{0,100}?(encoding\s*=\s*["']([\w.:-]{1,40})["'])""", re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, as `plain` gives it."""
    file = os.fspath(path)
    try:
        with disk.open_file(file) as stream:
            data = stream.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise JDLError(f"cannot read this file: {getattr(error, 'strerror', error)}", file) from None
    text = decode(data)
    if len(data) > _MAX_BYTES and "\0" not in text:
        raise _too_long(file)
    return plain(text, file)


def plain(text: str, file: str) -> str:
    """The text with plain line ends and plain spaces, and no trace of how it was encoded."""
    if "\0" in text:
        raise JDLError("this is a binary file, not a job description; name the description instead", file, 1, 1)
    if len(text) > MAX_CHARACTERS:
        raise _too_long(file)
    for variant, usual in _PLAIN.items():
        text = text.replace(variant, usual)
    text = text.lstrip("\ufeff").removesuffix("\x1a")  # The end-of-file mark of DOS.
    if declared := _XML_ENCODING.match(text):
        text = text[: declared.start(1)] + re.sub(".", " ", declared[1]) + text[declared.end(1) :]
    check_characters(Source(text, file))
    return text


def check_characters(source: Source) -> None:
    if not source.text.isascii() and (surrogate := _SURROGATE.search(source.text)):
        raise source.error(surrogate.start(), "this is not valid text; save the description as UTF-8")


def _too_long(file: str) -> JDLError:
    return JDLError(f"the file is too long: a description may have {MAX_CHARACTERS:,} characters", file)


def decode(data: bytes) -> str:
    # Windows-1252 is Latin-1 but for a few characters, among them the curly quotes that errors must name.
    for encoding in (_likely_encoding(data), "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeError:
            continue
    return data.decode("latin-1")


def _likely_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # A description begins in ASCII, which UTF-16 pads with a zero byte on one side.
    if data[:4].count(0) == 2:
        return "utf-16-le" if data[0] else "utf-16-be"
    return _declared_encoding(data) or "utf-8"


def _declared_encoding(data: bytes) -> str | None:
    """What an XML declaration names, unless the declaration itself is not written so, as after a conversion."""
    declared = _XML_ENCODING.match(data[:300].decode("latin-1"))
    try:
        return declared[2] if declared and data[: declared.end()].decode(declared[2]) == declared[0] else None
    except (LookupError, UnicodeError):
        return None
