"""Finding out which MPI library a job's program links, through the scripts and the Python that may start it."""

from __future__ import annotations

import mmap
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from string import Template
from typing import NamedTuple

from jss.pilot.process.spawning import which
from muster.mpi import build_from

_MOST_FILES, _MOST_TEXT, _TIMEOUT = 64, 1 << 16, 30
_ELF = b"\x7fELF"
_WORD = re.compile(r"[^\s\"'`=;&|<>(){}\[\],$\\\0]+")
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?$")
_LIBRARY = re.compile(r"^\s*(libmpi(?:ch|_abi)?\.so[.0-9]*) => (/.*(?= \(0x))?", re.MULTILINE)
_SONAMES = {"libmpi.so.40": "openmpi", "libmpi.so.12": "mpich", "libmpich.so.12": "mpich", "libmpi.so.0": "mvapich"}
_MARKS = {"openmpi": b"show_mca_params_file", "mpich": b"MPIR_CVAR_BCAST_"}
_DERIVED = {"intelmpi": b"Intel(R) MPI Library", "mvapich": b"MVAPICH"}
_CLEARS_VARIABLES = re.compile(r"\benv\s+(-i?\s|--ignore-environment)|\bexec\s+-c")
_CLEARED = "its variables, which tell it of that world, are cleared before it starts; pass them on"
_FOR_PMIX = "its MPICH is built for PMIx, which MPICH's mpiexec lacks; build the program with another"
_ASK_MPI4PY = (
    "import sys; del sys.path[0]; import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI;"
    "print(open('/proc/self/maps').read())"
)
_ASK_LIBRARY = (
    "import ctypes, os, sys; text = ctypes.create_string_buffer(1 << 16);"
    "ctypes.CDLL(sys.argv[1]).MPI_Get_library_version(text, ctypes.byref(ctypes.c_int())); os.write(1, text.value)"
)
_builds: dict[tuple[str, int], str] = {}
"""What each library has answered, since loading it takes as long as starting a small world."""


class Linked(NamedTuple):
    program: str
    flavour: str
    library: str = ""
    """The library's path, unless it is linked statically or only the job's `Setup` finds it."""
    doubt: str = ""
    """Why the program may not hear from its own MPI's launcher, and so start worlds of one rank."""
    is_missing: bool = False
    """The program names a library that the job's environment does not find."""


class Search:
    def __init__(self, folder: str, environment: dict[str, str]) -> None:
        self._folder = folder
        self._environment = environment

    def in_program(self, name: str) -> Linked | None:
        """What the program itself links."""
        path = which(name, self._environment)
        path = path and os.path.join(self._folder, path)
        return self._in_binary(path) if path and _head(path, 4) == _ELF else None

    def in_command(self, argv: list[str], script: str) -> list[Linked]:
        """What the programs link that a command or its scripts mention, which may never run. Likeliest first."""
        files, texts = self._mentioned(argv, script)
        binaries = [path for path, head in files.items() if head == _ELF]
        found = list(filter(None, map(self._in_binary, binaries)))
        python = next((path for path in files if _PYTHON.match(os.path.basename(path))), "")
        if python and (not found or any("mpi4py" in text for text in texts)):
            found = [*filter(None, [self._in_mpi4py(python)]), *found]
        if _CLEARS_VARIABLES.search(" ".join(texts)):
            return [each._replace(doubt=_CLEARED) for each in found]
        return found

    def build_of(self, library: str) -> str:
        """The build that a library says it is; empty if it cannot be loaded."""
        try:
            key = library, os.stat(library).st_ctime_ns
        except OSError:
            return ""
        if not _builds.get(key):
            _builds[key] = build_from(self._output(sys.executable, "-I", "-S", "-c", _ASK_LIBRARY, library))
        return _builds[key]

    def _mentioned(self, argv: list[str], script: str) -> tuple[dict[str, bytes], list[str]]:
        """Each file with its first bytes, and the texts that were read."""
        files: dict[str, bytes] = {}
        texts = [*argv, script]
        for number, text in enumerate(texts):
            for path, on_path in self._files_in(text):
                if path not in files and len(files) < _MOST_FILES:
                    head = files[path] = _head(path, 4)
                    # The system's own scripts, such as mpicc, say nothing of the job.
                    if head != _ELF and (number < len(argv) or not on_path) and _is_script(path, head):
                        texts.append(_COMMENT.sub("", os.fsdecode(_head(path, _MOST_TEXT))))
        return files, texts

    def _files_in(self, text: str) -> Iterator[tuple[str, bool]]:
        words = [text, *_WORD.findall(Template(text).safe_substitute(self._environment))]
        for word in list(dict.fromkeys(words))[:1000]:
            # What stood before a slash may have been a variable that only the script sets.
            nearby = (os.path.join(self._folder, name) for name in (word, word.partition("/")[2]))
            if path := next(filter(os.path.isfile, nearby), None):
                yield os.path.normpath(path), False
            if word.isprintable() and "/" not in word and (path := which(word, self._environment)):
                yield os.path.join(self._folder, path), True

    def _in_binary(self, path: str) -> Linked | None:
        listing = self._output("ldd", path)
        if found := _LIBRARY.search(listing):
            library = found[2] or ""
            flavour = built_from(library) or _SONAMES.get(found[1], "")
        else:
            library, flavour = "", built_from(path)
        return (
            Linked(path, flavour, library, _doubt(flavour, listing), bool(found and not library)) if flavour else None
        )

    def _in_mpi4py(self, python: str) -> Linked | None:
        """mpi4py may choose its library as it is imported."""
        loaded = self._output(python, "-c", _ASK_MPI4PY)
        found = re.search(r" (/.*/libmpi(?:ch|_abi)?\.so[.0-9]*)$", loaded, re.MULTILINE)
        if found and (flavour := built_from(found[1])):
            return Linked("mpi4py", flavour, found[1], _doubt(flavour, loaded))
        return None

    def _output(self, *argv: str) -> str:
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            done = subprocess.run(
                [which(argv[0], self._environment) or which(argv[0], {}) or argv[0], *argv[1:]],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd=self._folder,
                env=self._environment,
                timeout=_TIMEOUT,
            )
            return os.fsdecode(done.stdout)
        return ""


def _doubt(flavour: str, libraries: str) -> str:
    return _FOR_PMIX if flavour in ("mpich", "mvapich") and "libpmix." in libraries else ""


def _is_script(path: str, head: bytes) -> bool:
    return head.startswith(b"#!") or path.endswith((".sh", ".bash", ".py")) or os.access(path, os.X_OK)


def _head(path: str, size: int) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(size)
    return b""


def built_from(path: str) -> str:
    """The MPI whose code is in a file, by the names of its settings; empty unless there is exactly one."""
    found = []
    with suppress(OSError, ValueError), open(path, "rb") as file:  # noqa: SIM117
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            found = [flavour for flavour, mark in _MARKS.items() if content.find(mark) >= 0]
            if found == ["mpich"]:
                found = [flavour for flavour, mark in _DERIVED.items() if content.find(mark) >= 0] or found
    return found[0] if len(found) == 1 else ""
