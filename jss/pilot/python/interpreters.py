"""Finding the Pythons that this node has. These functions block."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_PATIENCE = 120.0
"""A first start from a busy shared filesystem is slow."""
_PROBE = """
import ctypes, os, ssl, sys, zlib
if sys.implementation.name == "cpython" and not sys.abiflags and sys.maxsize > 2**32:
    print("usable", *sys.version_info[1:3], os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
"""
"""A Python that lacks those modules would fail most packages."""
_probed: dict[str, str] = {}


class Interpreter(NamedTuple):
    path: str
    minor: int
    patch: int

    @property
    def version(self) -> str:
        return f"3.{self.minor}.{self.patch}"


def output_of(command: list[str], site: dict[str, str]) -> str:
    """Its two streams, or why it could not be run."""
    variables = {name: value for name, value in site.items() if not name.startswith("PYTHON")}
    try:
        ended = subprocess.run(
            command, env=variables, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return os.fsdecode(ended.stdout + ended.stderr).strip()


def probe(path: str, site: dict[str, str]) -> Interpreter | str:
    """The interpreter behind that program, or why it is of no use. Each is tried once in a pilot's life."""
    printed = _probed[path] = _probed.get(path) or output_of([path, "-I", "-c", _PROBE], site)
    if not printed.startswith("usable "):
        return printed.rpartition("\n")[2] or "it is not an ordinary CPython"
    _, minor, patch, base = printed.partition("\n")[0].split(" ", 3)
    return Interpreter(base, int(minor), int(patch))


def suiting(versions: list[list[int]], site: dict[str, str]) -> Iterator[Interpreter]:
    """One for each entry of `versions` that the node has, in their order."""
    folders = [each for each in site.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(each)]
    for minor, first, last in versions:
        paths = [os.path.join(folder, f"python3.{minor}") for folder in folders]
        for path in filter(os.path.isfile, paths + [sys.executable] * (sys.version_info[1] == minor)):
            found = probe(path, site)
            if isinstance(found, Interpreter) and found.minor == minor and first <= found.patch <= last:
                yield found
                break


def is_the_same(path: str, identity: list[int], site: dict[str, str]) -> bool:
    """Whether the submitter's very interpreter is here, and runs."""
    with suppress(OSError):
        status = os.lstat(path)
        return [status.st_ino, status.st_ctime_ns] == identity and output_of([path, "-Sc", "print(1)"], site) == "1"
    return False


def glibc() -> str:
    """Its version; empty with another C library."""
    with suppress(ValueError, OSError):
        return ".".join((os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2].split(".")[:2])
    return ""
