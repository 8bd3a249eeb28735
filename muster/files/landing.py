"""Landing files in a folder that is a user's: the one place that decides what may be replaced.

The pilot carries this module, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import errno
import fcntl
import itertools
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.files import manifest
from muster.files.manifest import E, Entry, decode, encode

DRAFT = ".muster-"
"""Begins the name of a file that is still being written."""

_SECOND = 10**9
_NAME_MAX = 255
_LOCK_TRIES = 500
_SET_ID = stat.S_ISUID | stat.S_ISGID


@dataclass
class Replaceable:
    """Which files an output may replace. Times are on the wall clock, and paths are absolute and encoded."""

    before: float = 0
    """Files that have not changed since this time, when the job was submitted."""
    during: list[list[float]] = field(default_factory=list)
    """Files that last changed between such a start and end, when an earlier attempt ran in their folder."""
    copies: dict[str, list[str]] = field(default_factory=dict)
    """Files that have one of these identities: the job's own inputs, and the outputs that it supersedes."""
    own: dict[str, str] = field(default_factory=dict)
    """The outputs of the job's earlier attempts, each with its identity."""
    spared: dict[str, str] = field(default_factory=dict)
    """Files that stay, however old: the results of other members of the job's group, each with its identity."""
    everything: bool = False

    def is_unchanged(self, status: os.stat_result) -> bool:
        return last_change(status) < self.before

    def changed_in_attempt(self, status: os.stat_result) -> bool:
        return any(start <= last_change(status) and status.st_ctime <= end for start, end in self.during)


def last_change(status: os.stat_result) -> float:
    """A file's ctime, which no program can set. It is rounded up where the filesystem keeps only whole seconds."""
    return status.st_ctime + (0 if status.st_ctime_ns % _SECOND else 1)


def beside(path: str, tag: str, number: int = 1) -> str:
    """The name for a version of a file that cannot have the file's own."""
    folder, name = os.path.split(os.fsencode(path))
    suffix = os.fsencode(".muster-" + tag.rpartition("/")[2][-50:] + (f"~{number}" if number > 1 else ""))
    return os.fsdecode(os.path.join(folder, name[: _NAME_MAX - len(suffix)] + suffix))


class Landed(NamedTuple):
    path: str
    wanted: str
    """Where the file was to go. This differs from `path` if something there had to stay."""
    identity: str = ""
    is_copy: bool = False
    """The file was put there just now, and did not merely prove to be there."""

    @property
    def is_beside(self) -> bool:
        return self.path != self.wanted


def beside_note(landed: list[Landed], why: str = "was written after the job was submitted") -> str:
    wanted, path, others = manifest.shown(landed[0].wanted), manifest.shown(landed[0].path), len(landed) - 1
    note = f"{wanted} {why}, so it stays, and the job's copy is {path}"
    return note + (f" (likewise {others:,} more)" if others else "")


class JournalError(Exception):
    """The journal cannot be written. Not being an `OSError`, it stops a lander as a kill would."""


class Lander:
    """Lands one job's files in one folder. Each appears whole or not at all, and landing it again changes nothing.

    A file that may not be replaced stays, and the new one goes beside it, as `NAME.muster-TAG`. With `displace`, which
    is for inputs, the new one takes the name and the old one becomes `NAME.muster-before-TAG`.

    No name leads out of the folder, unless through a link to one of the real paths in `linked`. `on_replace` is called
    with the path and the name of a file that is about to be replaced only because of its time. Then `on_cover` is
    called likewise for any file whose place is taken, even by one of the same content. Errors are `OSError`s.

    `journal` is the path of a private file. Given the journal of a lander that was killed, a new one removes its
    drafts, and finishes the folders that it made. No two landers may use one journal at the same time.
    """

    def __init__(
        self,
        folder: str,
        tag: str,
        replaceable: Replaceable,
        *,
        umask: int | None = None,
        linked: Iterable[str] = (),
        displace: bool = False,
        durable: bool = True,
        on_replace: Callable[[str, str], None] | None = None,
        on_cover: Callable[[str, str], None] | None = None,
        journal: str = "",
    ) -> None:
        self.folder = os.path.abspath(folder)
        self.displaced: list[Landed] = []
        self._tag = ("before-" if displace else "") + tag.rpartition("/")[2]
        self._replaceable = replaceable
        self._umask = umask
        self._bounds = [self.folder, *map(decode, linked)]
        self._displace = displace
        self._durable = durable
        self._on_replace = on_replace
        self._on_cover = on_cover
        self._folders: dict[str, str] = {}
        """The path of each folder that has been entered, by its name."""
        self._moved_in: set[str] = set()
        self._made: dict[str, Entry | None] = {}
        self._touched: set[str] = set()
        self._journal = journal
        self._draft_name = journal and f"{DRAFT}{zlib.crc32(os.fsencode(journal)):016x}"
        self._made_before: set[str] = set()
        with suppress(FileNotFoundError), open(journal, "rb") as file:
            self._made_before = set(os.fsdecode(file.read()).split("\0")[:-1])

    def land_all(self, entries: Iterable[E], write: Callable[[E, str], object]) -> tuple[list[Landed], list[OSError]]:
        """An entry that cannot be landed does not stop the rest."""
        landed, errors = [], []
        for entry in in_order(entries):
            try:
                landed.append(self.land(entry, lambda draft: write(entry, draft)))  # noqa: B023
            except OSError as error:
                errors.append(error)
        try:
            self.finish()
        except OSError as error:
            errors.append(error)
        return landed, errors

    def land(self, entry: Entry, write: Callable[[str], object]) -> Landed:
        """`write` is to put a file's content at the path that it is given. Call `finish` after the last entry."""
        name, wanted = os.path.normpath(decode(entry.name)), self.path_of(entry.name)
        if not manifest.stays_inside(entry.name) or (name == "." and not manifest.is_folder(entry)):
            raise self._outside(entry.name)
        try:
            if manifest.is_folder(entry):
                return Landed(self._enter(name, entry), wanted)
            path = os.path.join(self._enter(os.path.dirname(name) or "."), os.path.basename(name))
            if status := _status_if_same(path, entry):
                if self._journal:  # Whoever named it may have been killed before the name was synced.
                    self._touched.add(os.path.dirname(path))
                if self._on_cover and self._may_replace(path, status, lambda: manifest.identity(entry)):
                    self._on_cover(path, encode(name))
                return Landed(path, wanted, manifest.identity(entry), self._bring_up_to_date(path, status, entry))
            with self._draft(entry, path, write) as (draft, identity):
                path, is_copy = self._settle(draft, identity, path, name)
                return Landed(path, wanted, identity, is_copy)
        except OSError as error:
            if not error.filename or os.path.basename(error.filename).startswith(DRAFT):
                raise OSError(error.errno, error.strerror, wanted) from None
            raise

    def claim(self, name: str) -> Landed:
        """An empty file of the job's own, for a stream. One that may be replaced is emptied, as a shell would."""
        wanted = self.path_of(name)
        self._enter(".")
        with _locked(self.folder):
            for path in itertools.chain([wanted], self._names_beside(wanted)):
                try:
                    status = os.lstat(path)
                except FileNotFoundError:
                    with suppress(FileExistsError):
                        self._create(path, 0o666)
                        return Landed(path, wanted)
                else:
                    if self._may_replace(path, status, _Identity(path, status), is_beside=path != wanted):
                        os.close(os.open(path, os.O_WRONLY | os.O_TRUNC))
                        return Landed(path, wanted)
        raise AssertionError

    def make_folder(self) -> None:
        """Make the lander's own folder, for files that come some other way."""
        self._enter(".")
        self.finish()

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, decode(name)))

    def finish(self) -> None:
        """New folders get their modes and times, now that nothing more goes into them."""
        for folder in self._touched if self._durable else ():
            sync(folder)
        for path, entry in reversed(self._made.items()):
            if entry:
                finish_folder(path, entry)
        self._touched, self._made = set(), {}

    # Folders.

    def _enter(self, name: str, entry: Entry | None = None) -> str:
        if name not in self._folders:
            if name == ".":
                self._make_with_parents(self.folder)
                self._bounds[0], self._folders[name] = os.path.realpath(self.folder), self.folder
                self._inspect(self.folder, name)
            else:
                parent = self._enter(os.path.dirname(name) or ".")
                self._folders[name] = self._folder_at(os.path.join(parent, os.path.basename(name)), name, entry)
            if self._journal:
                with suppress(OSError):
                    os.unlink(os.path.join(self._folders[name], self._draft_name))
        if entry and name != "." and self._folders[name] in self._made:
            self._made[self._folders[name]] = entry
        return self._folders[name]

    def _make_with_parents(self, path: str) -> None:
        if not os.path.isdir(path):
            self._make_with_parents(os.path.dirname(path))
            if not self._make(path, None) and not os.path.isdir(path):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)

    def _folder_at(self, wanted: str, name: str, entry: Entry | None) -> str:
        for path in itertools.chain([wanted], self._names_beside(wanted)):
            if self._make(path, entry):
                return path
            if os.path.isdir(path):
                self._inspect(path, name)
                return path
            if self._displace:
                self.set_aside(path)
                return self._folder_at(wanted, name, entry)
        raise AssertionError

    def _make(self, path: str, entry: Entry | None) -> bool:
        if self._journal and not os.path.lexists(path):
            note_folder(self._journal, path, self._durable)
        if not make_folder(path, entry, self._umask, path in self._made_before):
            return False
        self._made[path] = None
        self._touched.add(os.path.dirname(path))
        return True

    def _inspect(self, path: str, name: str) -> None:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            real = os.path.realpath(path)
            if not any(os.path.commonpath([bound, real]) == bound for bound in self._bounds):
                raise self._outside(name)
        # The files of a folder that was moved here look as old as they were. Only a move or a chmod parts its times.
        is_new = not self._replaceable.is_unchanged(status)
        moved = is_new and (stat.S_ISLNK(status.st_mode) or status.st_ctime_ns != status.st_mtime_ns)
        if moved or os.path.dirname(path) in self._moved_in:
            self._moved_in.add(path)

    def _outside(self, name: str) -> OSError:
        return OSError(errno.EACCES, f"{manifest.shown(decode(name))!r} leads outside that folder", self.folder)

    # Files and links.

    def _bring_up_to_date(self, path: str, status: os.stat_result, entry: Entry) -> bool:
        """Give a file that has the entry's content its mode and time too, if it may be replaced."""
        mode = mode_of(entry, status.st_mode)
        has_time = not entry.mtime or entry.mtime == status.st_mtime_ns
        if os.path.islink(path) or (has_time and mode == stat.S_IMODE(status.st_mode)):
            return False
        if self._displace:  # The file may be the user's own, so nobody else gains access to it.
            mode &= status.st_mode | stat.S_IRWXU
        elif not self._may_replace(path, status, lambda: entry.sha256):
            return False
        _set_attributes(path, mode, entry.mtime)
        return True

    @contextmanager
    def _draft(self, entry: Entry, path: str, write: Callable[[str], object]) -> Iterator[tuple[str, str]]:
        draft = os.path.join(os.path.dirname(path), self._draft_name) if self._journal else draft_beside(path)
        try:
            if entry.link:
                os.symlink(decode(entry.link), draft)
            else:
                self._create(draft, 0o600 if entry.mode is not None else 0o777 if entry.executable else 0o666)
                write(draft)
            identity = manifest.identity(entry) or manifest.identity_at(draft, os.stat(draft))
            if self._durable and not entry.link:
                sync(draft)
            _set_attributes(draft, None if entry.link or entry.mode is None else mode_of(entry, 0), entry.mtime)
            yield draft, identity
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def _create(self, path: str, mode: int) -> None:
        """Create an empty file under the job's umask, if that is known, and not this process's."""
        mode &= ~(self._umask or 0)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        if self._umask is not None:
            _set_attributes(path, mode, None)

    def _settle(self, draft: str, identity: str, wanted: str, name: str) -> tuple[str, bool]:
        """Give the draft the first name that it may have, unless a file with its content is met before that."""
        self._touched.add(os.path.dirname(wanted))
        paths = itertools.chain([wanted], self._names_beside(wanted))
        path = next(paths)
        while not _take_free_name(draft, path):
            try:
                status = os.lstat(path)
            except FileNotFoundError:
                continue
            found = _Identity(path, status)
            if status.st_size == os.lstat(draft).st_size and found() == identity:
                return path, False
            if self._displace:
                self.set_aside(path)
            elif not self._may_replace(path, status, found, is_beside=path != wanted):
                path = next(paths)
            else:
                if self._on_replace and not self._is_copy(path, found):
                    self._on_replace(path, encode(name))
                if self._on_cover:
                    self._on_cover(path, encode(name))
                with _locked(os.path.dirname(path)):
                    if _is_still(path, status):  # Reading it took a while.
                        os.replace(draft, path)
                        break
        return path, True

    def _may_replace(
        self, path: str, status: os.stat_result, identity: Callable[[], str], is_beside: bool = False
    ) -> bool:
        rule, key = self._replaceable, encode(path)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        if rule.everything and not is_beside:
            return True
        if key in rule.spared and rule.spared[key] == identity():
            return False
        is_old = rule.is_unchanged(status) and not is_beside and os.path.dirname(path) not in self._moved_in
        return is_old or rule.changed_in_attempt(status) or self._is_copy(path, identity)

    def _is_copy(self, path: str, identity: Callable[[], str]) -> bool:
        rule, key = self._replaceable, encode(path)
        copies = [*rule.copies.get(key, ()), *([rule.own[key]] if key in rule.own else ())]
        return bool(copies and identity() in copies)

    def set_aside(self, path: str) -> None:
        with _locked(os.path.dirname(path)), suppress(FileNotFoundError):
            free = next(each for each in self._names_beside(path) if not os.path.lexists(each))
            os.rename(path, free)
            self.displaced.append(Landed(free, path))

    def _names_beside(self, path: str) -> Iterator[str]:
        return (beside(path, self._tag, number) for number in itertools.count(1))


def note_folder(journal: str, path: str, durable: bool) -> None:
    """Enter a folder that is about to be made in a `Lander`'s journal."""
    try:
        os.makedirs(os.path.dirname(journal), exist_ok=True)
        with open(journal, "ab", buffering=0) as file:
            record = os.fsencode(path) + b"\0"
            while record:
                record = record[file.write(record) :]
        if durable:
            sync(journal)
    except OSError as error:
        raise JournalError(f"{journal}: {error.strerror}") from error


def make_folder(path: str, entry: Entry | None, umask: int | None, was_begun: bool = False) -> bool:
    """Returns whether the folder is new, or `was_begun` by a lander that was killed. `finish_folder` is to follow."""
    mode = entry.mode if entry and entry.mode is not None else 0o777 & ~(umask or 0)
    try:
        os.mkdir(path, mode | stat.S_IRWXU)
    except FileExistsError:
        if not was_begun or not stat.S_ISDIR(os.lstat(path).st_mode):
            return False
    if umask is not None and not (entry and entry.mode is not None):
        _set_attributes(path, mode | stat.S_IRWXU | os.stat(path).st_mode & stat.S_ISGID, None)
    return True


def finish_folder(path: str, entry: Entry) -> None:
    inherited = os.stat(path).st_mode & stat.S_ISGID  # It gives files the group of a shared project.
    _set_attributes(path, None if entry.mode is None else entry.mode | inherited, entry.mtime)


def remove_tree(top: str | os.PathLike[str]) -> None:
    """Remove a folder, even where a job left parts of it read-only."""
    import shutil  # Every command imports this module, and few remove a folder.

    for parent, folders, _ in os.walk(top):
        for path in (os.path.join(parent, name) for name in folders):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def draft_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f"{DRAFT}{os.urandom(8).hex()}")


def in_order(entries: Iterable[E]) -> list[E]:
    """Folders come before what they hold, and links last, so that nothing is written through one."""
    return sorted(entries, key=lambda each: (bool(each.link), each.name))


def _status_if_same(path: str, entry: Entry) -> os.stat_result | None:
    """What is at `path`, if it has the entry's content already."""
    with suppress(OSError):
        status = os.lstat(path) if entry.link else os.stat(path)
        is_alike = entry.link or (entry.sha256 and status.st_size == entry.size)
        if is_alike and manifest.identity_at(path, status) == manifest.identity(entry):
            return status
    return None


class _Identity:
    """The identity of a file on the disk, read when it is first asked for. A file that cannot be read has none."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self._path, self._status = path, status
        self._found: str | None = None

    def __call__(self) -> str:
        if self._found is None:
            self._found = ""
            with suppress(OSError):
                self._found = manifest.identity_at(self._path, self._status)
        return self._found


def mode_of(entry: Entry, usual: int) -> int:
    """Without the set-id bits, so that no site can plant a program that runs as the user."""
    mode = stat.S_IMODE(usual if entry.mode is None else entry.mode) & ~_SET_ID
    return mode | stat.S_IXUSR if entry.executable else mode


def _set_attributes(path: str, mode: int | None, mtime: int | None) -> None:
    with suppress(PermissionError):  # Filesystems such as FAT have none to set.
        if mode is not None:
            os.chmod(path, mode)
        if mtime is not None:
            os.utime(path, ns=(time.time_ns(), mtime), follow_symlinks=False)


def _take_free_name(draft: str, path: str) -> bool:
    """Unlike a rename, a hard link cannot replace a file that has just appeared."""
    try:
        os.link(draft, path, follow_symlinks=False)
    except FileExistsError:
        return False
    except OSError:  # Some filesystems have no hard links.
        with _locked(os.path.dirname(path)):
            if os.path.lexists(path):
                return False
            os.rename(draft, path)
    return True


def _is_still(path: str, before: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        now = os.lstat(path)
        return (now.st_ino, now.st_size, now.st_ctime_ns) == (before.st_ino, before.st_size, before.st_ctime_ns)
    return False


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Lock out other landers, as far as the filesystem allows. A user's own lock on the folder is not waited out."""
    descriptor = -1
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.001)
    try:
        yield
    finally:
        if descriptor >= 0:
            os.close(descriptor)


def sync(path: str) -> None:
    with suppress(PermissionError):  # A drop box can be written to, but not opened.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
