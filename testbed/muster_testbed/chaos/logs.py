"""Reading every log of a run for faults in the code, and for a daemon that told a peer more than it had stored."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from muster_testbed.chaos.workspace import Workspace

_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?:[ |].*\n)*)(.*)")
INTERNAL_ERROR = "internal error"
"""Begins what is said of a fault in a daemon's own code, which the daemon lives through."""
_ALARMS = re.compile(rf'\w+\.db has lost its latest changes|{INTERNAL_ERROR}[^"\n]{{0,200}}')
_IMPORTING = "<frozen zipimport>"
"""A keeper whose pilot is killed as it starts may find its code removed, along with the log that it complains to."""


def tracebacks_in(log: str) -> list[str]:
    """The last line of each. In a daemon's log they are within lines of JSON."""
    found = _TRACEBACK.findall(log.replace("\\n", "\n"))
    return [error[:200] for frames, error in found if not (_IMPORTING in frames and "FileNotFoundError" in error)]


class Logs:
    """A pilot's log is removed when it ends, so each is held open from when it is first seen."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._open: dict[Path, BinaryIO] = {}
        self._kept = workspace.folder / "pilots.log"
        self._kept.touch()

    def look(self) -> None:
        for path in [path for path in self._open if not path.exists()]:
            self._keep(path)
        for desk in self._workspace.desks():
            with suppress(OSError):
                for path in set(desk.glob("pilot-*.log")) - self._open.keys():
                    self._open[path] = path.open("rb")

    def _keep(self, path: Path) -> None:
        with self._open.pop(path) as log, self._kept.open("ab") as kept:
            kept.write(f"== {path}\n".encode() + log.read())

    def tracebacks(self) -> list[str]:
        for path in list(self._open):
            self._keep(path)
        home, found = self._workspace.grid.home.path, Counter[str]()
        for path in [self._kept, *home.glob("*/log*"), *home.glob("*/stderr")]:
            log = path.read_text(errors="replace")
            found.update(f"{path}: {error}" for error in tracebacks_in(log) + _ALARMS.findall(log))
        return [f"{text} ({count} times)" if count > 1 else text for text, count in found.items()]
