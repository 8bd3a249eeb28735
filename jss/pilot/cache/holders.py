"""The pilots that use a cache. Each has an empty file, which it touches for as long as it runs."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache

from jss.pilot.process import tree

FOLDER = "pilots"
_LAPSE = 7 * 86400
"""For a pilot whose end nobody has told of. It is far more than clocks differ by, or than a job stays suspended."""


@cache
def _machine() -> str:
    """The same for all processes that mean the same by a process id."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(f"{tree.boot_id()} {namespace}".encode()).hexdigest()[:12]


def _process(pid: int) -> str:
    found = tree.entry(pid)
    return f"{pid}+{found.started:.2f}" if found and not found.zombie else ""


def own_name(pilot: str) -> str:
    return f"{pilot}+{_machine()}+{_process(os.getpid()) or '0+0'}"


class Holders:
    def __init__(self, root: str) -> None:
        self._folder = os.path.join(root, FOLDER)

    def beat(self, name: str) -> None:
        path = os.path.join(self._folder, name)
        try:
            os.utime(path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
            os.makedirs(self._folder, exist_ok=True)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))

    def last_beat(self, name: str) -> float | None:
        """By some other clock than ours. None if the pilot is known to have gone."""
        if len(parts := name.split("+")) != 4:
            return None
        if parts[1] == _machine() and parts[2] != "0" and _process(int(parts[2])) != "+".join(parts[2:]):
            return None
        try:
            with open(os.path.join(self._folder, name), "rb") as file:  # NFS asks its server only on opening.
                return os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return None

    def is_alive(self, name: str, now: float) -> bool:
        beat = self.last_beat(name)
        return beat is not None and now - beat < _LAPSE

    def remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self._folder, name))

    def remove_dead(self, now: float) -> None:
        with suppress(OSError):
            for name in os.listdir(self._folder):
                if not self.is_alive(name, now):
                    self.remove(name)
