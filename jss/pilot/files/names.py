"""The names under which files travel, when a job gives them others than their own."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase


def belongs(name: str, entry: str) -> bool:
    """Whether a file is one of those that an entry of a sandbox stands for: a name, a folder or a pattern."""
    entry, name = posixpath.normpath(entry), name.rstrip("/")
    literally = entry in (".", name) or name.startswith(f"{entry}/")
    return literally or fnmatchcase(name, entry) or fnmatchcase(name, f"{entry}/*")


class Renaming:
    """New names for files, folders and patterns. What a folder holds goes along with it.

    A pattern's new name is a folder, in which its files keep their own names; so is one that ends in a slash.
    A file has several names if a sandbox's `entries` spell it in several ways, such as `a` and `./a`.
    """

    def __init__(self, names: Mapping[str, str], entries: Iterable[str] = ()) -> None:
        self._names: dict[str, list[str]] = {}
        for old, new in names.items():
            self._names.setdefault(posixpath.normpath(old), []).append(new)
        self._patterns = [old for old in self._names if set(old) & set("*?[")]
        self._kept = {posixpath.normpath(entry) for entry in entries if entry not in names}

    def __call__(self, name: str) -> str:
        return self.every(name)[0]

    def every(self, name: str) -> list[str]:
        """All the new names of a file. A folder's names, old and new, end in a slash."""
        slash = "/" if name.endswith("/") else ""
        steps = posixpath.normpath(name).split("/")
        for depth in range(len(steps), -1, -1):
            top, rest = "/".join(steps[:depth]) or ".", steps[depth:]
            if top not in self._names:
                fitting = (each for each in self._patterns if "**" in each or each.count("/") == depth - 1)
                top, rest = next((each for each in fitting if depth and fnmatchcase(top, each)), ""), steps[depth - 1 :]
            if top:
                finals = [name] if top in self._kept else []
                for new in self._names[top]:
                    into = not (rest or slash) and posixpath.basename(new) in ("", ".")
                    finals.append(posixpath.normpath(posixpath.join(new, *(steps[-1:] if into else rest))) + slash)
                return list(dict.fromkeys(finals))
        return [name]


def is_cache(name: str) -> bool:
    """Python writes `__pycache__` by itself, and checks it against the sources."""
    return "__pycache__" in name.split("/")
