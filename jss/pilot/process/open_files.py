"""Whether a job's checkpoint is being written, as far as /proc and the files' times tell."""

from __future__ import annotations

import os
from contextlib import suppress

from jss.pilot.files.names import belongs


def writers(pids: list[int], folder: str, entries: tuple[str, ...]) -> list[int]:
    """The processes that have one of these files of the folder, or a file in one of these, open for writing."""
    folder = os.path.realpath(folder)
    return [pid for pid in pids if any(_is_among(path, folder, entries) for path in _written_by(pid))]


def _written_by(pid: int) -> list[str]:
    paths = []
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                link = f"/proc/{pid}/fd/{number}"
                if os.lstat(link).st_mode & 0o200:  # The link's mode is that of the descriptor.
                    paths.append(os.readlink(link))
    return paths


def _is_among(path: str, folder: str, entries: tuple[str, ...]) -> bool:
    return path.startswith(f"{folder}/") and any(belongs(path[len(folder) + 1 :], entry) for entry in entries)


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for that signal."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        for line in status:
            if line.startswith(b"SigCgt:"):
                return bool(int(line.split()[1], 16) >> number - 1 & 1)
    return False


def last_change(folder: str, entries: tuple[str, ...]) -> float:
    """When any of these files, or any file in one of these, last changed."""
    times = [0.0]
    for top in (os.path.join(folder, entry) for entry in entries):
        inner = [os.path.join(parent, name) for parent, folders, files in os.walk(top) for name in folders + files]
        for path in (top, *inner):
            with suppress(OSError):
                times.append(os.lstat(path).st_ctime)
    return max(times)
