"""The lock that makes a daemon the only one of its kind in a home, on any host that mounts it.

It is a POSIX record lock: NFS honours it, and it goes with its process, so it is never stale.
The file's first byte is the lock proper. The holder also locks the second, for others to wait on.
"""

import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from muster.errors import MusterError

_FLOCK = struct.Struct("hhqqi4x")
_held: dict[Path, tuple[int, os.stat_result]] = {}
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=posix", "localflock"}
"""The mount options of NFS and Lustre under which a lock is seen only on its own host."""


class Holder(NamedTuple):
    pid: int
    host: str
    system: str = ""
    """The holder's `this_system()`."""

    @property
    def here(self) -> bool:
        """Whether the holder runs on this machine, which may have been renamed or share its name with another."""
        if self.system and self.system == this_system():
            return True
        same_boot = not self.system or self.system.split()[0] == this_system().partition(" ")[0]
        return same_boot and self.host == os.uname().nodename


@cache
def this_system() -> str:
    """An id of this boot and pid namespace, within which pids can be compared. Empty if it cannot be read."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""


def require_linux() -> None:
    if sys.platform != "linux":
        raise MusterError(
            f"Muster's daemons run only on Linux, and this is {sys.platform}; use it on a Linux machine, such as a "
            "cluster's login node"
        )


@contextmanager
def requiring_locks(path: Path) -> Iterator[None]:
    """Wrap the taking of a lock on a file in the home."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise MusterError(
            f"cannot lock {path}: {error.strerror}. Its file system has no locks, which Muster needs; set MUSTER_HOME "
            "to a folder on another, or have this one mounted with them (`flock` on Lustre)"
        ) from None


def is_host_local(path: Path, mounts: str | None = None) -> bool:
    """Whether the file system of `path` is shared, and mounted so that each host sees only its own locks."""
    real, options = Path(os.path.realpath(path)), set[str]()
    lines = Path("/proc/self/mounts").read_text(errors="replace") if mounts is None else mounts
    # A mount hides those above it, and earlier ones at the same place.
    for _, place, _, listed, *_ in sorted(map(str.split, lines.splitlines()), key=lambda words: len(words[1])):
        if real.is_relative_to(place.replace("\\040", " ")):
            options = set(listed.split(","))
    return bool(options & _LOCAL_LOCKS)


def acquire(path: Path, descriptor: int | None = None) -> bool:
    """Take the lock for the rest of this process's life, unless another process has it.

    `descriptor` is one that was kept through an exec.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600) if descriptor is None else descriptor
    os.set_inheritable(descriptor, False)
    with requiring_locks(path):
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except OSError as error:
            os.close(descriptor)
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
    fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, 1)
    # Written in place, which needs no room on a full disk.
    os.ftruncate(descriptor, os.pwrite(descriptor, os.fsencode(f"{os.uname().nodename}\n{this_system()}"), 0))
    _held[path] = descriptor, os.fstat(descriptor)
    return True


def keep_through_exec(path: Path) -> int:
    os.set_inheritable(descriptor := _held[path][0], True)
    return descriptor


def wait_for_release(path: Path) -> None:
    """Block until the lock is free. This waits on the second byte, so it is never mistaken for the holder."""
    with path.open("rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH, 1, 1)


def lost(path: Path) -> bool:
    """Whether the file that this process locked has been deleted or replaced, so that it keeps nobody out."""
    try:
        return not os.path.samestat(os.stat(path), _held[path][1])
    except OSError as error:  # Any other error may be a file server's passing fault.
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


def holder(path: Path) -> Holder | None:
    if path in _held:  # The holder must not open the file: closing any descriptor of it would release the lock.
        return Holder(os.getpid(), os.uname().nodename, this_system())
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        require_linux()
        with requiring_locks(path):
            answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0))
        kind, *_, pid = _FLOCK.unpack(answer)
        if kind == fcntl.F_UNLCK:
            return None
        host, _, system = os.fsdecode(os.read(descriptor, 512)).partition("\n")
        return Holder(pid, host or os.uname().nodename, system.strip())
    finally:
        os.close(descriptor)
