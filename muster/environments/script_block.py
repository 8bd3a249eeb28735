"""A script's own requirements: the block of PEP 723, and which word of a command names the script."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jdl import disk
from jdl.text import decode, plain_lines

_PYTHON = re.compile(r"python(?:3(\.\d+)?)?")
_OPTION_WITH_VALUE = re.compile(r"-[a-zA-Z]*[WX]")
_NO_SCRIPT = re.compile(r"-[abBdEhiIOPqRsSuvx]*[cm].*|-", re.DOTALL)
_OPENING, _CLOSING = "# /// script", "# ///"
_LONGEST_HEAD = 1 << 20


class Script(NamedTuple):
    word: str
    """Its path, as the command has it."""
    is_program: bool
    """No `python` comes before it."""


def script_in(argv: Sequence[str]) -> Script | None:
    """An interpreter that is named by its path is the user's own choice, whatever its script says."""
    if not _PYTHON.fullmatch(argv[0]):
        return Script(argv[0], True)
    words = iter(argv[1:])
    for word in words:
        if _NO_SCRIPT.fullmatch(word):
            break
        if not word.startswith("-"):
            return Script(word, False)
        if _OPTION_WITH_VALUE.fullmatch(word):
            next(words, None)
    return None


def is_python_by_path(program: str) -> bool:
    """A path with a variable in it may lead into the job's environment."""
    return "/" in program and "$" not in program and bool(_PYTHON.fullmatch(program.rpartition("/")[2]))


def named_version(program: str) -> str:
    """The 3.12 of `python3.12`."""
    return f"3{found[1]}" if (found := _PYTHON.fullmatch(program)) and found[1] else ""


def head_of(path: Path) -> str:
    """The start of a Python script; empty for any other file."""
    if not disk.is_file(path):
        return ""
    try:
        with disk.open_file(path) as file:
            start = file.read(256)
            first = start.partition(b"\n")[0]
            is_python = re.search(rb"python|\buv\b", first) if first.startswith(b"#!") else path.suffix.lower() == ".py"
            return plain_lines(decode(start + file.read(_LONGEST_HEAD))) if is_python else ""
    except OSError:
        return ""


def block_in(text: str) -> str | None:
    """As TOML, with each line at the number that it has in the script. Raises `ValueError`."""
    lines = [line.rstrip() for line in text.split("\n")] if _OPENING in text else []
    if _OPENING not in lines:
        return None
    start = end = lines.index(_OPENING) + 1
    while end < len(lines) and (lines[end] == "#" or lines[end].startswith("# ")):
        end += 1
    while end > start and lines[end - 1] != _CLOSING:
        end -= 1
    if end == start:
        raise ValueError(f'{start}: this block has no end; start each of its lines with "# ", and end it with "# ///"')
    return "\n" * start + "\n".join(line[2:] for line in lines[start : end - 1])
