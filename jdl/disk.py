"""All access by readers to the files and variables of the machine where a description is read.

Within `confined(folder)` nothing outside that folder exists, and there are no variables. What a
path outside would name is never asked of the system, so no answer can depend on it.
"""

import errno
import glob as globbing
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

AnyPath = str | os.PathLike[str]

_root: ContextVar[Path | None] = ContextVar("root", default=None)


@contextmanager
def confined(folder: AnyPath) -> Iterator[None]:
    """Confine readers to a folder, for a stranger's description. This holds for the current thread or task."""
    token = _root.set(Path(os.path.realpath(folder)))
    try:
        yield
    finally:
        _root.reset(token)


def is_confined() -> bool:
    return _root.get() is not None


def reach(path: AnyPath) -> Path | None:
    """The name by which to open `path`; None if it is out of bounds, or lies behind a link."""
    if (root := _root.get()) is None:
        return Path(path)
    # With ".." resolved as text, the system walks through no folder outside.
    plain = Path(os.path.abspath(path))
    if not plain.is_relative_to(root):
        return None
    for part in plain.relative_to(root).parts:
        if os.path.islink(root := root / part):
            return None
        if not os.path.exists(root):
            break
    return plain


def exists(path: AnyPath) -> bool:
    return (found := reach(path)) is not None and os.path.exists(found)


def is_file(path: AnyPath) -> bool:
    return (found := reach(path)) is not None and os.path.isfile(found)


def is_folder(path: AnyPath) -> bool:
    return (found := reach(path)) is not None and os.path.isdir(found)


def open_file(path: AnyPath) -> BinaryIO:
    if (found := reach(path)) is None:
        raise PermissionError(errno.EACCES, "it is not among the files that were sent", os.fspath(path))
    return open(found, "rb")


def real(path: AnyPath) -> str:
    return os.path.abspath(path) if is_confined() else os.path.realpath(path)


def glob(pattern: str, folder: Path) -> list[str]:
    """The matching names, sorted and relative to `folder`."""
    if not is_confined():
        return sorted(globbing.glob(pattern, root_dir=folder))
    # A step at a time, so that only folders within bounds are listed.
    names = [] if pattern.startswith("/") else [""]
    for step in filter(None, pattern.split("/")):
        inside = {name: place for name in names if (place := reach(folder / name)) and os.path.isdir(place)}
        names = [
            os.path.join(name, found)
            for name, place in inside.items()
            for found in (globbing.glob(step, root_dir=place) if globbing.has_magic(step) else [step])
        ]
        if step == ".." and len(names) > 1:  # Each "*/.." would multiply the work.
            return []
    wanted, ending = (is_folder, "/") if pattern.endswith("/") else (exists, "")
    return sorted(name + ending for name in names if name and wanted(folder / name))


def with_home(path: str) -> str:
    """The path with a leading `~` expanded."""
    return path if is_confined() else os.path.expanduser(path)


def environment() -> Mapping[str, str]:
    return {} if is_confined() else os.environ


def is_command(program: str, path: str | None = None) -> bool:
    """Whether a shell would find the program. Always true when confined, since only the site can tell."""
    import shutil  # Every command imports this module, and few look for a program.

    return is_confined() or shutil.which(program, path=path) is not None
