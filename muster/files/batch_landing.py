"""Landing the small files of many jobs under names that are free, with one sync for hundreds of them.

As with a `Lander`, a file is on the disk before it has its name. Nothing is ever replaced here: whatever needs a
decision or an error message is declined, and left to a `Lander`.
"""

import hashlib
import os
import re
import resource
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self

from muster.files import landing, manifest
from muster.files.landing import Landed
from muster.messages.work import OutputFile

_FEW = 8
_WORTH_A_SYNC = 1 << 20
"""`syncfs` also waits for whatever other programs have written. So many bytes take about as long as one file's sync."""
_SYNCED_WHOLE = {"btrfs", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_REPORTS_ERRORS = 5, 8
"""Before this release of Linux, `syncfs` hid the errors of writing."""


class _Draft(NamedTuple):
    """A file with no name, of which a crash leaves nothing."""

    descriptor: int
    path: str
    ticket: int


class _Folder(NamedTuple):
    path: str
    entry: OutputFile | None
    ticket: int
    journal: str


class Terms(NamedTuple):
    """`umask` and `journal` are as for the `Lander` that takes over if the job is declined, or the batch is killed."""

    umask: int | None = None
    journal: str = ""
    since: float = 0
    """A file that is there already, and is the same in all ways, will do only if it was written after this time."""


_PLAIN = Terms()


class Batch:
    """Lands files in `top`, an absolute path, and its subfolders. Only `finish` tells which have arrived."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)  # `syncfs` reports the errors from now on.
        self._device = os.fstat(self._descriptor).st_dev
        self._most_open = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 1000)
        self._landed: list[list[Landed] | None] = []
        self._drafts: list[_Draft] = []
        self._folders = {top}
        self._made: list[_Folder] = []
        self._touched: set[str] = set()
        self._has_drafts = True
        """Whether the filesystem has files with no name, as far as is known. NFS has none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in (self._descriptor, *(each.descriptor for each in self._drafts)):
            os.close(descriptor)

    def add(self, folder: str, entries: Sequence[OutputFile], terms: Terms = _PLAIN) -> None:
        """One job's entries, for a folder that is given relative to `top`."""
        if len(self._drafts) + len(entries) > self._most_open:
            self._name_drafts()
        landed = None
        if len(entries) <= self._most_open and all(map(_is_plain, entries)) and manifest.stays_inside(folder):
            with suppress(OSError, landing.JournalError):
                landed = self._prepare(os.path.join(self._top, folder), entries, terms)
        self._landed.append(landed)

    def finish(self) -> list[list[Landed] | None]:
        """For each `add`, where its entries are, or None if they were declined."""
        self._name_drafts()
        # The `Lander` of a job that was declined finishes the folders in its journal.
        made = [each for each in self._made if not each.journal or self._landed[each.ticket] is not None]
        try:
            sync_all(self._descriptor, self._touched)
            for path, entry, _, _ in reversed(made):
                if entry:
                    landing.finish_folder(path, entry)
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or self._top) from None
        for journal in {each.journal for each in made if each.journal}:
            with suppress(OSError):
                os.unlink(journal)
                os.rmdir(os.path.dirname(journal))  # Unless it has another use.
        return self._landed

    def _prepare(self, folder: str, entries: Sequence[OutputFile], terms: Terms) -> list[Landed] | None:
        paths = [os.path.normpath(f"{folder}/{manifest.decode(each.name)}") for each in entries]
        files = [(path, each) for path, each in zip(paths, entries, strict=True) if not manifest.is_folder(each)]
        # All are looked at first, so that a `Lander` finds the folders of a declined job as they were.
        there = {path: each for path, each in files if os.access(path, os.F_OK, follow_symlinks=False)}
        if not all(_is_same(path, each, terms.since) for path, each in there.items()):
            return None
        new = [(path, each) for path, each in files if path not in there]
        if (new and not self._has_drafts) or not all(_is_whole(each) for _, each in new):
            return None
        for path, entry in sorted(zip(paths, entries, strict=True), key=lambda each: each[0]):
            if manifest.is_folder(entry):
                self._enter(path, None if entry.name == "./" else entry, terms)
            else:
                self._enter(os.path.dirname(path), None, terms)
        for path, entry in new:
            self._write(path, entry)
        return [
            Landed(path, path) if manifest.is_folder(each) else Landed(path, path, each.sha256, path not in there)
            for path, each in zip(paths, entries, strict=True)
        ]

    def _enter(self, path: str, entry: OutputFile | None, terms: Terms) -> None:
        if path in self._folders:
            return
        self._enter(parent := os.path.dirname(path), None, terms)
        if is_new := not os.access(path, os.F_OK, follow_symlinks=False):
            if not (self._made or self._drafts):  # If no file can follow, the folder too is left to a `Lander`.
                os.close(self._open_draft(parent))
            if terms.journal:
                landing.note_folder(terms.journal, path, durable=False)  # Nor is a finished folder's mode ever synced.
        if is_new and landing.make_folder(path, entry, terms.umask):
            self._made.append(_Folder(path, entry, len(self._landed), terms.journal))
            self._touched.add(parent)
        elif not stat.S_ISDIR((status := os.lstat(path)).st_mode) or status.st_dev != self._device:
            raise FileExistsError(path)
        self._folders.add(path)

    def _open_draft(self, folder: str) -> int:
        try:
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
        except OSError:
            self._has_drafts = False
            raise

    def _write(self, path: str, entry: OutputFile) -> None:
        descriptor = self._open_draft(os.path.dirname(path))
        try:
            rest = entry.content or b""
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            os.chmod(descriptor, landing.mode_of(entry, 0))
            if entry.mtime is not None:
                os.utime(descriptor, ns=(os.fstat(descriptor).st_atime_ns, entry.mtime))
        except BaseException:
            os.close(descriptor)
            raise
        self._drafts.append(_Draft(descriptor, path, len(self._landed)))

    def _name_drafts(self) -> None:
        try:
            sync_all(self._descriptor, [each.descriptor for each in self._drafts])
        except OSError:
            for draft in self._drafts:
                self._landed[draft.ticket] = None
        self._drafts.reverse()  # Of two that want one name, the first gets it.
        while self._drafts:
            descriptor, path, ticket = self._drafts.pop()
            try:
                if self._landed[ticket] is not None:
                    self._touched.add(os.path.dirname(path))
                    # With a `src_dir_fd`, Python calls `linkat`, which can follow the link in /proc.
                    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=self._descriptor, follow_symlinks=True)
            except OSError:
                self._landed[ticket] = None
            finally:
                os.close(descriptor)


def sync_all(folder: int, files: Collection[int | str]) -> None:
    """Sync descriptors or paths on the filesystem of `folder`, which was opened before they were written."""
    if len(files) > _FEW and _can_sync_whole(os.fstat(folder).st_dev) and _unwritten() < len(files) * _WORTH_A_SYNC:
        _sync_filesystem(folder)
    else:
        _sync_each(files)


def _is_plain(entry: OutputFile) -> bool:
    return (
        not entry.link and manifest.stays_inside(entry.name) and (entry.mode is not None or manifest.is_folder(entry))
    )


def _is_whole(entry: OutputFile) -> bool:
    return hashlib.sha256(entry.content or b"").hexdigest() == entry.sha256


def _is_same(path: str, entry: OutputFile, since: float) -> bool:
    status = os.lstat(path)
    found = status.st_mode, status.st_size, status.st_mtime_ns
    wanted = stat.S_IFREG | landing.mode_of(entry, 0), entry.size, entry.mtime
    return found == wanted and status.st_ctime >= since and manifest.sha256(path, entry.size) == entry.sha256


def _sync_each(files: Collection[int | str]) -> None:
    # This starts the writing of each small file, and drops nothing. One commit of a journal then serves them all.
    for file in files if len(files) > 1 else ():
        if isinstance(file, int):
            os.posix_fadvise(file, 0, 1, os.POSIX_FADV_DONTNEED)
    for file in files:
        if isinstance(file, int):
            os.fsync(file)
        else:
            landing.sync(file)


@cache
def _can_sync_whole(device: int) -> bool:
    """Over FUSE, and some network filesystems, `syncfs` returns without reaching the disk."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _REPORTS_ERRORS:
        return False
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for words in map(str.split, mounts):
            if words[2] == f"{os.major(device)}:{os.minor(device)}":
                return words[words.index("-") + 1] in _SYNCED_WHOLE
    return False


def _unwritten() -> int:
    """The bytes that this machine has yet to write to its disks, as far as it tells."""
    with suppress(OSError), open("/proc/meminfo") as file:
        return sum(map(int, re.findall(r"(?m)^(?:Dirty|Writeback): *(\d+) kB", file.read()))) << 10
    return 0


def _sync_filesystem(descriptor: int) -> None:
    import ctypes  # `os` has no `syncfs`.

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
