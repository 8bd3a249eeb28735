"""Finding a job's input files on the submitter's machine, and describing them in a manifest."""

import os
import posixpath
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jdl import disk
from muster.errors import InvalidJob
from muster.files import manifest
from muster.files.manifest import MOST_FILES, decode, encode
from muster.messages.work import InputFile
from muster.submission import ignore
from muster.submission.parent_outputs import is_glob

Where = Callable[[], str]


def expand(entry: str, base: Path) -> list[Path]:
    entry = disk.with_home(entry)
    names = [entry] if disk.exists(base / entry) else disk.glob(entry, base) if is_glob(entry) else []
    return [path for name in names if (path := disk.reach(base / name))]


class _Way(NamedTuple):
    """How a file or a folder was reached."""

    where: Where
    entered: tuple[str, ...] = ()
    """The real paths of the folders on the way."""
    rules: tuple[ignore.Rule, ...] = ()
    """Those of the folders above, as seen from this one."""


class _Link(NamedTuple):
    name: str
    path: Path
    way: _Way


class Sandbox:
    """The inputs of one job.

    A link arrives as a link if its target is sent too, or does not exist. Any other would lead nowhere at the site,
    so its target is sent in its place, unless `follow` is off.

    `base` is the folder of the submission. Only with it do `.musterignore` files count.
    """

    def __init__(self, follow: bool = True, *, base: Path | None = None) -> None:
        self._base = base
        self.paths: dict[str, Path] = {}
        """The files and folders, by the encoded names under which they arrive."""
        self.links: set[str] = set()
        self.sources: dict[str, str] = {}
        """For a job that runs in place: where an input lies, if not under its name."""
        self.followed: dict[str, str] = {}
        """The links that are sent as the folders they lead to, each with that folder's real path."""
        self.named: dict[str, str] = {}
        """The encoded absolute paths from which all the inputs could be found again, by name, with no final slash."""
        self.rules: dict[str, tuple[ignore.Rule, ...]] = {}
        """For each folder, the rules that no folder above it in the sandbox has."""
        self._tops: list[tuple[str, str]] = []
        self._follow = follow and not disk.is_confined()
        self._undecided: list[_Link] = []
        self._files = self._folders = 0

    def add(self, name: str, path: Path, where: Where, source: str = "") -> None:
        """Add a file, or a folder with all that it holds. Call `close` after the last."""
        name = posixpath.normpath(encode(name))
        rules = ignore.inherited(path, self._base) if self._base and disk.is_folder(path) else ()
        self._add(name, path, _Way(where, (), rules), os.lstat(path))
        if not disk.is_confined():
            self._note_named(name, path)
        if source and encode(source) != name:
            self._tops.append((name, encode(source)))

    def _note_named(self, name: str, path: Path) -> None:
        """A name has room for one path, so a second folder that is merged into it is noted by its contents."""
        whole = encode(os.path.abspath(path))
        if self.named.setdefault(name, whole) != whole and f"{name}/" in self.paths:
            for child in os.listdir(path):
                inner = posixpath.normpath(f"{name}/{encode(child)}")
                if inner in self.paths or f"{inner}/" in self.paths:
                    self._note_named(inner, path / child)

    def close(self) -> None:
        """Decide which links to follow, now that all the inputs are known."""
        while self._undecided:
            links, self._undecided = self._undecided, []
            for link in [each for each in links if self._must_follow(each)]:
                if link.name in self.links:
                    self.links.remove(link.name)
                    del self.paths[link.name]
                    self._files -= 1
                    if link.path.is_dir():
                        self.followed[encode(os.path.abspath(link.path))] = encode(os.path.realpath(link.path))
                    self._add(link.name, link.path, link.way, os.stat(link.path))
        if not (tops := dict(self._tops)):
            return
        for name in self.paths:
            above = (each.rstrip("/") for each in (name, *reversed(list(manifest.parents(name))), "."))
            if top := next((each for each in above if each in tops), ""):
                self.sources[name] = posixpath.normpath(posixpath.join(tops[top], posixpath.relpath(name, top)))

    def _add(self, name: str, path: Path, way: _Way, status: os.stat_result) -> None:
        is_folder, is_link = stat.S_ISDIR(status.st_mode), stat.S_ISLNK(status.st_mode)
        if not (is_folder or is_link or stat.S_ISREG(status.st_mode)):
            raise InvalidJob(f"{way.where()}: {path} is not a regular file, so it cannot be sent")
        self._register(f"{name}/" if is_folder else name, path, way.where)
        if is_link:
            self.links.add(name)
            self._undecided.append(_Link(name, path, way))
        elif is_folder:
            self._add_contents(name, path, way)

    def _add_contents(self, name: str, folder: Path, way: _Way) -> None:
        own = ignore.read(folder) if self._base else ()
        rules, entered = (*way.rules, *own), (*way.entered, os.path.realpath(folder))
        if rules and not disk.is_confined():
            self.rules[f"{name}/"] = own if way.entered else rules
        with os.scandir(folder) as listing:
            children = sorted(listing, key=lambda each: each.name)
        for child in children:
            # A link to a folder counts as one, since the folder would be sent in its place.
            last, slash = encode(child.name), "/" if rules and disk.is_folder(child.path) else ""
            if not (rules and ignore.is_ignored(rules, last + slash)):
                further = _Way(way.where, entered, ignore.within(rules, last) if slash else ())
                inner = posixpath.normpath(f"{name}/{last}")
                self._add(inner, Path(child.path), further, child.stat(follow_symlinks=False))

    def _register(self, name: str, path: Path, where: Where) -> None:
        is_folder = name.endswith("/")
        other = self.paths.get(name) or self.paths.get(name[:-1] if is_folder else f"{name}/")
        if other and other != path and not _may_share_name(other, path):
            raise InvalidJob(f'{where()}: {other} and {path} would both arrive as "{decode(name)}"; rename one')
        if name not in self.paths:
            self.paths[name] = path
            if is_folder:
                self._folders += 1
            else:
                self._files += 1
        if max(self._files, self._folders) > MOST_FILES:
            raise InvalidJob(f"{where()}: a job may have {MOST_FILES} input files; pack them in an archive")

    def _must_follow(self, link: _Link) -> bool:
        if not (self._follow and link.path.exists()):
            return False
        if link.path.is_dir() and any(name.startswith(f"{link.name}/") for name in self.paths):
            return True  # Another input is named through it.
        real = os.path.realpath(link.path)
        if any(os.path.commonpath([real, folder]) == real for folder in link.way.entered):
            return False  # Following it would never end.
        target = posixpath.normpath(posixpath.join(link.name, "..", encode(os.readlink(link.path))))
        for top in (target, *(each[:-1] for each in manifest.parents(target) if each[:-1] in self.links)):
            if sent := self.paths.get(top) or self.paths.get(f"{top}/"):
                there = f"{sent}{decode(target[len(top) :])}"
                return not (os.path.exists(there) and os.path.samefile(there, link.path))
        return True


def own_streams(sandbox: Sandbox) -> list[str]:
    """The names of the inputs to which this process prints."""
    streams = []
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                streams.append(status)
    return [name for name, path in sandbox.paths.items() if any(os.path.samestat(s, path.lstat()) for s in streams)]


def _may_share_name(first: Path, second: Path) -> bool:
    """Whether two inputs may share a name: folders, which are merged, or the same file."""
    return (first.is_dir() and second.is_dir()) or (first.exists() and second.exists() and first.samefile(second))


class Digests:
    """Makes the manifest entries of inputs, reading each file only once."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[Path, int]] = {}
        """Where each content lies, and its size, by digest."""
        self._described: dict[tuple[Path, bool], InputFile] = {}

    def describe(self, sandbox: Sandbox) -> tuple[InputFile, ...]:
        return tuple(
            replace(
                self._describe(path, name in sandbox.links),
                name=name,
                source=sandbox.sources.get(name),
                path=sandbox.named.get(name.rstrip("/"), ""),
                ignore=sandbox.rules.get(name, ()),
            )
            for name, path in sandbox.paths.items()
        )

    def _describe(self, path: Path, as_link: bool) -> InputFile:
        if not (file := self._described.get((path, as_link))):
            status = os.stat(path, follow_symlinks=not as_link)
            file = InputFile("", manifest.EMPTY, 0, **manifest.attributes_at(str(path), status))
            if stat.S_ISREG(status.st_mode):
                file = replace(file, sha256=manifest.sha256(str(path), status.st_size), size=status.st_size)
                self.sources[file.sha256] = path, file.size
            self._described[path, as_link] = file
        return file
