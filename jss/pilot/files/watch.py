"""Learning from the kernel which files have been touched, at a cost that does not grow with how many have not.

inotify reports a write through a mapping only as the closing of a file that was open for writing, and a new hard link
only to a watch on the file itself. So each file has its own watch, and such a closing counts as a change.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from jss.pilot.process.tree import read

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED, _CREATE, _DELETE, _SELF_GONE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200, 0xC00
_OVERFLOW, _IGNORED, _DONT_FOLLOW, _MASK_ADD = 0x4000, 0x8000, 0x2000000, 0x20000000
_EVENT = struct.Struct("iIII")
_READ_SIZE, _LONGEST_EVENT = 1 << 16, 512
_MOST_REPORTED = 50_000
"""A long job may make and remove files without end, and the pilot would hold all their names."""

FILE = _MODIFY | _ATTRIB | _CLOSE_WRITE | _SELF_GONE | _DONT_FOLLOW
"""Any change to a file or a link."""
FOLDER = _ATTRIB | _MOVED | _CREATE | _DELETE | _SELF_GONE
"""Any change to a folder or to the names in it, but a new time of modification."""
DATED_FOLDER = FOLDER | _MODIFY
"""That too, at the price of an event for each write to a file in it."""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.inotify_add_watch.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32


class Filesystem(NamedTuple):
    is_local: bool = False
    """Every change passes through this kernel."""
    dates_changes: bool = False
    """Every change gives a file a new ctime. On tmpfs, a write through a mapping does not."""


_FILESYSTEMS = {
    # ext4, XFS, Btrfs, F2FS and overlayfs.
    **dict.fromkeys((0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x794C7630), Filesystem(True, True)),
    # tmpfs, ramfs and ZFS.
    **dict.fromkeys((0x01021994, 0x858458F6, 0x2FC12FC1), Filesystem(is_local=True)),
    # NFS, Lustre, GPFS and CephFS.
    **dict.fromkeys((0x6969, 0x0BD00BD0, 0x47504653, 0x00C36400), Filesystem(dates_changes=True)),
}


def filesystem(path: str) -> Filesystem:
    """One that is not known is trusted with nothing."""
    status = (ctypes.c_long * 32)()
    failed = _libc.statfs(os.fsencode(path), status)
    return Filesystem() if failed else _FILESYSTEMS.get(status[0] & 0xFFFFFFFF, Filesystem())


def fresh_status(path: str, flags: int = 0) -> os.stat_result:
    """Opening a file refreshes what NFS has cached of it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


class Inotify:
    """One instance for all of a pilot's watches, since a user may have as few as 128. Any thread may use it."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._lock = threading.Lock()
        self._watchers: dict[int, list[tuple[Watch, str]]] = {}
        # The limit is for all of the user's programs, and those need some too.
        self._most = int(read("/proc/sys/fs/inotify/max_user_watches") or 0) // 2

    def has_room(self, count: int) -> bool:
        return len(self._watchers) + count <= self._most

    def add(self, path: str, events: int, watcher: tuple[Watch, str]) -> int:
        """The watch's number, which is negative if there can be none."""
        with self._lock:
            if self._descriptor < 0:
                self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if not self.has_room(1):
                return -1
            # A file that is reached by two names has one watch, which must go on reporting what the first asked for.
            number: int = _libc.inotify_add_watch(self._descriptor, os.fsencode(path), events | _MASK_ADD)
            if number >= 0:
                self._watchers.setdefault(number, []).append(watcher)
            elif ctypes.get_errno() == errno.ENOSPC:  # Others have most of the user's watches.
                self._most = len(self._watchers) // 2
            return number

    def remove(self, number: int, watcher: tuple[Watch, str]) -> None:
        with self._lock:
            if watcher in (watchers := self._watchers.get(number, [])):
                watchers.remove(watcher)
                if not watchers:
                    del self._watchers[number]
                    _libc.inotify_rm_watch(self._descriptor, number)

    def collect(self, watch: Watch) -> set[str]:
        """Take the names that have been reported to a watch."""
        with self._lock:
            with suppress(BlockingIOError):
                while self._descriptor >= 0 and self._hand_out(os.read(self._descriptor, _READ_SIZE)):
                    pass
            names, watch.reported = watch.reported, set()
            return names

    def _hand_out(self, events: bytes) -> bool:
        """Returns whether more may be waiting."""
        offset = 0
        while offset < len(events):
            number, kind, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            child = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            for watch, name in self._watchers.get(number, ()):
                if watch.is_whole:
                    watch.reported.add(f"{name}/{child}" if name and child else name or child)
                if len(watch.reported) > _MOST_REPORTED:
                    watch.is_whole = False
            if kind & _IGNORED:
                self._watchers.pop(number, None)
            if kind & _OVERFLOW:
                for watchers in self._watchers.values():
                    for watch, _ in watchers:
                        watch.is_whole = False
        return len(events) > _READ_SIZE - _LONGEST_EVENT


class Watch:
    """Some files and folders, each under a name. What happens in a folder is reported as `NAME/CHILD`."""

    def __init__(self, inotify: Inotify) -> None:
        self.reported: set[str] = set()
        self.is_whole = True
        """Nothing has escaped it."""
        self._inotify = inotify
        self._numbers: dict[str, int] = {}

    def add(self, path: str, name: str, events: int) -> None:
        if self.is_whole:
            self._numbers[name] = number = self._inotify.add(path, events, (self, name))
            if number < 0:
                self.is_whole = False

    def remove(self, name: str) -> None:
        self._inotify.remove(self._numbers.pop(name, -1), (self, name))

    def touched(self) -> set[str] | None:
        """The names that were touched since the last call, or None if there is no telling."""
        names = self._inotify.collect(self)
        return names if self.is_whole else None

    def close(self) -> None:
        self.is_whole = False
        for count, name in enumerate(list(self._numbers), 1):
            self.remove(name)
            if not count % 1000:  # Each leaves an event in the queue, which holds 16,384.
                self._inotify.collect(self)
