"""The text of a list, a table or a file of commands, from a file or from standard input."""

import codecs
import os
import re
from collections.abc import Iterator
from itertools import islice

from jdl import disk, text
from muster.errors import InvalidJob
from muster.files import manifest

MOST_BYTES = 60 << 20
"""This leaves room for the job in the 64 MB of a submission."""

_BLOCK = 1 << 18
_NAMES_TRIED = 1000
_WIDE_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE
_WORKBOOK = "is a workbook or an archive, not text; in your spreadsheet program, save the sheet as CSV"
_NOT_TEXT = {
    b"PK\x03\x04": _WORKBOOK,
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"\x1f\x8b": "is compressed; unpack it, or pipe it through zcat and give - as the file",
}


def name_of(path: str) -> str:
    return "standard input" if path == "-" else manifest.shown(path)


def read_text(path: str) -> str:
    """The text with Unix line ends, spelt as `manifest.encode` spells names."""
    content = text.plain_lines(_decode(_read_bytes(path), path))
    if not content.isascii():
        content = content.replace("\n\ufeff", "\n")  # Files that were joined keep their byte order marks.
        if re.search("[\udc80-\udcff\U0010ff80-\U0010ffff]", content):
            content = manifest.encode(os.fsdecode(content.encode(errors="surrogateescape")))
        _check_size(sum(len(block.encode()) for block in blocks(content)), path)
    return content


def blocks(content: str) -> Iterator[str]:
    """Whole lines, a few thousand at a time, each with its newline. A million strings at once would take 100 MB."""
    start = 0
    while start < len(content):
        end = content.find("\n", start + _BLOCK) + 1 or len(content)
        yield content[start:end] if content[end - 1] == "\n" else content[start:end] + "\n"
        start = end


def excerpt(value: str) -> str:
    """A value as a message quotes it."""
    value = " ".join(manifest.shown(manifest.decode(value[:61])).splitlines())
    return f'"{value}"' if len(value) <= 60 else f'"{value[:57]}..."'


def _read_bytes(path: str) -> bytes:
    try:
        with open(0, "rb", closefd=False) if path == "-" else disk.open_file(path) as file:
            _check_size(os.fstat(file.fileno()).st_size, path)
            data = file.read(MOST_BYTES + 1)
    except IsADirectoryError:
        raise InvalidJob(f"{name_of(path)} is a folder; pipe in a list of its files, and give - as the file") from None
    except OSError as error:
        raise InvalidJob(f"cannot read {name_of(path)}: {error.strerror}") from None
    _check_size(len(data), path)
    for signature, problem in _NOT_TEXT.items():
        if data.startswith(signature):
            raise InvalidJob(f"{name_of(path)} {problem}")
    return data


def _check_size(size: int, path: str) -> None:
    if size > MOST_BYTES:
        raise InvalidJob(f"{name_of(path)} has over {MOST_BYTES >> 20} MB; split it, and submit each part")


def _decode(data: bytes, path: str) -> str:
    if b"\0" not in data and not data.startswith(_WIDE_MARKS):
        as_it_is = data.decode("utf-8-sig", "surrogateescape")
        if as_it_is.isascii() or _is_meant_as_bytes(as_it_is):
            return as_it_is
    content = text.decode(data)
    # Short names from `find -print0` can pass for UTF-16, but they then make no lines.
    is_one_run = b"\0" in data and not (data.startswith(_WIDE_MARKS) or "\n" in content or "\r" in content)
    if "\0" in content or is_one_run:
        line = content.count("\n", 0, max(content.find("\0"), 0)) + 1
        raise InvalidJob(f"{name_of(path)}:{line}: there is a NUL byte; give text, with a newline after each entry")
    return content


def _is_meant_as_bytes(content: str) -> bool:
    """Whether bytes that are not UTF-8 must stay as they are: they stand among UTF-8, or a file here has that name."""
    if re.search("[^\0-\x7f\udc80-\udcff]", content):
        return True
    lines = (found[0].strip() for found in re.finditer("^.*[\udc80-\udcff].*", content, re.MULTILINE))
    names = (name for line in lines for name in (line, *re.split(r"""[\s,;"'<>=]""", line)) if not name.isascii())
    return any(disk.exists(os.fsdecode(name.encode(errors="surrogateescape"))) for name in islice(names, _NAMES_TRIED))
