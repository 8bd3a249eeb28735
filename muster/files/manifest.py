"""Manifest entries: all that is known of a file, a folder or a link that travels, in either direction.

An entry's name is a relative path, and a folder's ends in a slash. Only a file has content. Names and the targets of
links travel as text, whatever their bytes: see `encode`. A reader that can pass on nothing but files uses `contents`.

The pilot carries this module, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypedDict, TypeVar

CHUNK = 1 << 20
MOST_IN_BATCH = 1000
EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
"""The digest of no bytes."""
MOST_FILES = 20_000
"""The limit on a job's inputs, and on its outputs."""
LEFT_BEHIND, CHECKPOINT = "left", "checkpoint"
"""Why a file that is no output is kept: a job that failed left it in its folder, or a next attempt starts from it."""
VALUE = "value"
"""The role, and the name, of the file with what a call of an executor returned or raised."""
CALL_FOLDER = ".muster-call/"
"""The names of a call's own files begin so. They are never put in its job's folder."""

_ESCAPE = 0x10FF00
_UNSAFE = re.compile("[\udc80-\udcff\U0010ff80-\U0010ffff]")
_MOST_HOPS = 40
_FEW, _MOST_INDEXED = 8, 16
_indexed: dict[int, tuple[object, Any]] = {}
"""By the `id` of each manifest, which is held so that no other gets that `id`."""


class Entry(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def sha256(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def executable(self) -> bool: ...
    @property
    def mode(self) -> int | None:
        """None if unknown, as for a download. The mode then follows from the umask and `executable`."""

    @property
    def mtime(self) -> int | None:
        """In nanoseconds."""

    @property
    def link(self) -> str:
        """The target, if the entry is a symbolic link."""


E = TypeVar("E", bound=Entry)
T = TypeVar("T")


class Attributes(TypedDict):
    executable: bool
    mode: int | None
    mtime: int | None
    link: str


def attributes(entry: Entry) -> Attributes:
    return Attributes(executable=entry.executable, mode=entry.mode, mtime=entry.mtime, link=entry.link)


def attributes_at(path: str, status: os.stat_result) -> Attributes:
    if stat.S_ISLNK(status.st_mode):
        return Attributes(executable=False, mode=None, mtime=status.st_mtime_ns, link=encode(os.readlink(path)))
    executable = stat.S_ISREG(status.st_mode) and bool(status.st_mode & stat.S_IXUSR)
    return Attributes(executable=executable, mode=stat.S_IMODE(status.st_mode), mtime=status.st_mtime_ns, link="")


def is_folder(entry: Entry) -> bool:
    return entry.name.endswith("/")


def is_file(entry: Entry) -> bool:
    return not (entry.link or is_folder(entry))


def identity(entry: Entry) -> str:
    """Equal for two entries if, and only if, they have the same content or the same target."""
    return f"-> {entry.link}" if entry.link else entry.sha256


def identity_at(path: str, status: os.stat_result) -> str:
    """The `identity` of a file or a link on the disk. Anything else has none."""
    if stat.S_ISLNK(status.st_mode):
        return f"-> {encode(os.readlink(path))}"
    return sha256(path, status.st_size) if stat.S_ISREG(status.st_mode) else ""


def sha256(path: str, size: int) -> str:
    """The digest of no more than `size` bytes, since the file may be growing."""
    import hashlib  # It is slow to load, and most commands read no file.

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(min(CHUNK, size - file.tell())):
            digest.update(chunk)
    return digest.hexdigest()


# Names.


def encode(path: str) -> str:
    """A name as it travels. UTF-8 stays as it is, and any other byte becomes a character of private use."""
    if path.isascii():
        return path
    text = os.fsencode(path).decode(errors="surrogateescape")
    return _UNSAFE.sub(lambda found: "".join(chr(_ESCAPE + b) for b in found[0].encode(errors="surrogateescape")), text)


def decode(name: str) -> str:
    """The name that `encode` was given, for the calls of `os`."""
    if name.isascii():
        return name
    text = _UNSAFE.sub(lambda found: chr(0xDC00 + ord(found[0]) % 0x100), name)
    return os.fsdecode(text.encode(errors="surrogateescape"))


def shown(path: str) -> str:
    """A path as a message shows it."""
    return os.fsencode(path).decode(errors="backslashreplace")


def stays_inside(name: str) -> bool:
    """Whether a path, taken from some folder, names something in that folder."""
    return not name.startswith("/") and ".." not in name.split("/") and "\0" not in name


def parents(name: str) -> Iterator[str]:
    """The names of the folders above an entry, outermost first."""
    steps = name.rstrip("/").split("/")
    return ("/".join(steps[:depth]) + "/" for depth in range(1, len(steps)))


# Whole manifests.


def by_name(entries: Sequence[E]) -> Mapping[str, E]:
    """The members of a sweep share their manifest, so it is indexed once for them all. It must never change."""
    known = _indexed.get(id(entries))
    found: Mapping[str, E] = known[1] if known else {each.name: each for each in entries}
    if not known and len(entries) > _FEW:
        if len(_indexed) >= _MOST_INDEXED:
            _indexed.clear()
        _indexed[id(entries)] = entries, found
    return found


def batches(files: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Each is one file, or several that can travel as one chunk."""
    batch: list[T] = []
    size = 0
    for each in files:
        if batch and (size + size_of(each) > CHUNK or len(batch) == MOST_IN_BATCH):
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += size_of(each)
    if batch:
        yield batch


def leaves(entries: Iterable[E]) -> list[E]:
    """Files, links and empty folders: what a user counts as a job's files."""
    entries = list(entries)
    filled = {parent for each in entries for parent in parents(each.name)}
    return [each for each in entries if each.name not in filled and each.name != "./"]


class Tree(Generic[E]):
    """A manifest, in which links can be followed."""

    def __init__(self, entries: Iterable[E]) -> None:
        self._entries = {each.name.rstrip("/"): each for each in entries}

    def resolve(self, name: str) -> str | None:
        """The path that a name stands for, with no link in it. None if it leads out of the tree, or in a circle."""
        steps, done, hops = name.split("/")[::-1], [""], 0
        while steps:
            step = steps.pop()
            if step == "..":
                done.pop()
            elif step not in ("", "."):
                path = posixpath.join(done[-1], step)
                if link := path in self._entries and self._entries[path].link:
                    if (hops := hops + 1) > _MOST_HOPS or link.startswith("/"):
                        return None
                    steps += link.split("/")[::-1]
                else:
                    done.append(path)
            if not done:
                return None
        return done[-1]

    def contents(self, entry: E, name: str) -> list[tuple[str, E]]:
        """What stands under `name` if a link is replaced by a copy of its target; nothing if that is not here."""
        return list(self._copy(entry, name, ()))

    def _copy(self, entry: E, name: str, entered: tuple[str, ...]) -> Iterator[tuple[str, E]]:
        if not entry.link:
            yield name, entry
        elif (target := self.resolve(entry.name)) and not entry.name.startswith(f"{target}/") and target not in entered:
            found = self._entries.get(target)
            if found and is_file(found):
                yield name, found
                return
            for each in self._entries.values():
                if each.name.startswith(f"{target}/"):
                    yield from self._copy(each, name + each.name[len(target) :], (*entered, target))

    def moved(self, chosen: list[tuple[str, E]]) -> list[tuple[str, E]]:
        """Entries under new names. A link that would lose its target is replaced by a copy of that."""
        origins = {posixpath.normpath(name): entry.name.rstrip("/") for name, entry in chosen}
        result = []
        for name, entry in chosen:
            before, after = (posixpath.normpath(posixpath.join(each, "..", entry.link)) for each in (entry.name, name))
            intact = not entry.link or origins.get(after) == before or self._is_beside(before, after, origins)
            result += [(name, entry)] if intact else self.contents(entry, name) or [(name, entry)]
        return result

    def _is_beside(self, before: str, after: str, origins: dict[str, str]) -> bool:
        """Whether a target that is reached through another link has moved along with that."""
        above = zip(list(parents(before))[::-1], list(parents(after))[::-1])
        links = ((old[:-1], new[:-1]) for old, new in above if old[:-1] in self._entries)
        return any(self._entries[old].link and origins.get(new) == old for old, new in links)
