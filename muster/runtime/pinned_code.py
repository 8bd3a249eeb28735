"""Keeping a daemon on the code that it started with, though the package is replaced or removed under it.

The package's files are read once. Whatever the daemon imports later, or sends to a site, comes from that copy.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any, NamedTuple


class File(NamedTuple):
    path: str
    content: bytes
    modified: float


def pin(*packages: str) -> None:
    for package in packages:
        files(package)
    sys.meta_path.insert(0, _Finder(packages))


@cache
def files(package: str) -> dict[str, File]:
    """A top-level package's modules and tables, by names such as `jss/pilot/entry.py`."""
    return dict(_read(import_module(package).__path__[0], package))


def _read(folder: str, name: str) -> Iterator[tuple[str, File]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _read(entry.path, f"{name}/{entry.name}")
        elif entry.name.endswith((".py", ".json")) and entry.is_file():
            with open(entry.path, "rb") as file:
                yield f"{name}/{entry.name}", File(entry.path, file.read(), os.fstat(file.fileno()).st_mtime)


class Loader(SourceFileLoader):
    """Loads the pinned source. Bytecode on the disk is used only while the source there is still the same."""

    def _pinned(self, path: str) -> File | None:
        return next((each for each in files(self.name.partition(".")[0]).values() if each.path == path), None)

    def get_data(self, path: str) -> bytes:
        if pinned := self._pinned(path):
            return pinned.content
        if not self._is_on_disk():
            raise FileNotFoundError(path)
        return super().get_data(path)

    def path_stats(self, path: str) -> dict[str, float]:
        pinned = self._pinned(path)
        assert pinned
        return {"mtime": pinned.modified, "size": len(pinned.content)}

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        if self._is_on_disk():
            super().set_data(path, data, _mode=_mode)

    def _is_on_disk(self) -> bool:
        with suppress(OSError):
            return super().get_data(self.path) == self.get_data(self.path)
        return False


class _Finder:
    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, stem = name.partition(".")[0], name.replace(".", "/")
        if package not in self._packages:
            return None
        found = files(package).get(f"{stem}/__init__.py") or files(package).get(f"{stem}.py")
        return spec_from_file_location(name, found.path, loader=Loader(name, found.path)) if found else None
