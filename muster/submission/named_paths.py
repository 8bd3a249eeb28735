"""What a command's words name in the folder of its submission, which tells whether it can run anywhere else."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from muster.files.manifest import decode
from muster.messages.work import InputFile
from muster.submission.placeholders import script_place

_WORD = re.compile(r"(>*)\s*([^\s<>|&;()'\"`=,]+)")
_LONGEST_NAME = 255
_MOST_LOOKED_UP, _MOST_NAMED = 1000, 5


def paths_in(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What may be relative paths among a command's arguments, each with the `>` or `>>` before it."""
    script = script_place(argv)
    for place, word in enumerate(argv[1:], 1):
        for sign, path in _WORD.findall(word) if place == script else [("", word), ("", word.partition("=")[2])]:
            # A number is more likely a value than the folder of an earlier sweep's member.
            if path and not (path.startswith(("/", "-")) or path.isdecimal()) and len(path) <= _LONGEST_NAME:
                yield sign, posixpath.normpath(path)


def read_paths(argv: Sequence[str], written: Collection[str]) -> list[str]:
    """Those within the folder that it neither redirects to nor has among its `written` files."""
    return [path for sign, path in paths_in(argv) if not (sign or path in written or path.startswith("../"))]


def unsent_by_script(script: str, inputs: Iterable[InputFile], base: Path) -> tuple[str, ...]:
    """The first few things of the folder that a script names, other than as a file to write, and that are not sent."""
    from jdl.slurm.commands import without_comments  # A command does not pay for this import.

    known, code = {*_sent(inputs), ".", ".."}, without_comments(script)
    words = (posixpath.dirname(path) if sign == ">" else path for sign, path in paths_in(["sh", "-c", code]))
    distinct = islice(dict.fromkeys(words), _MOST_LOOKED_UP)
    return tuple(islice((path for path in distinct if path not in known and os.path.lexists(base / path)), _MOST_NAMED))


def _sent(inputs: Iterable[InputFile]) -> set[str]:
    names = {posixpath.normpath(decode(file.name)) for file in inputs}
    return names | {posixpath.dirname(name) for name in names} | {""}


def first_unsent(argv: Sequence[str], inputs: Iterable[InputFile], written: Collection[str], base: Path) -> str:
    """Something of the folder that the command names and is not sent, or a file that it adds to; else nothing."""
    known = {*_sent(inputs), *written}
    for sign, path in paths_in(argv):
        if sign == ">>" and path not in known:
            return path
        named = [] if sign else glob.glob(path, root_dir=base) or [path]
        for each in (*named, posixpath.dirname(path)):
            if each not in known and os.path.lexists(base / each):
                return each
    return ""
