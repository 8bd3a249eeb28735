"""Copying a database from outside the process that has it open, without stopping that process.

Between checkpoints SQLite only appends to the log, so the file and its log, copied in that order, are one moment's
state. The copy is kept if no checkpoint came between; a locked marker asks the owner to put them off meanwhile.

The owning daemon does not make the copy itself, because a backup must also work for the portal, which takes no such
requests, and for a daemon that is frozen or of the last release.
"""

import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from muster.errors import MusterError
from muster.runtime import lock
from muster.storage import database, wal_check

_TIMEOUT = 120.0


def take(source: Path, target: Path) -> None:
    """Make `target` a single file that holds all that `source` had committed, and check every page of it."""
    log, copied_log = wal_check.beside(source), wal_check.beside(target)
    deadline = time.monotonic() + _TIMEOUT
    with open(os.open(database.copy_marker(source), os.O_RDWR | os.O_CREAT, 0o600), "rb") as marker:
        with lock.requiring_locks(database.copy_marker(source)):
            fcntl.flock(marker, fcntl.LOCK_SH)
        while True:
            before = _generation(source)
            shutil.copy(source, target)
            copied_log.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(log, copied_log)
            if _generation(source) == before:
                break
            if time.monotonic() > deadline:
                raise MusterError(f"{source} changes faster than it can be copied; try again after `muster down`")
    try:
        if not target.stat().st_size:
            raise database.Damaged("it is empty")
        if not in_use(source) and log.exists() and wal_check.hides_commits(log):
            raise database.Damaged(f"a part of {log.name} cannot be read")
        with closing(database.connect(target, "mode=rw")) as copy:  # Closing folds the log in.
            if (finding := copy.execute("pragma integrity_check(1)").fetchone()[0]) != "ok":
                raise database.Damaged(finding.splitlines()[-1])
    except sqlite3.Error as error:
        raise database.explain(error, source) from None


def in_use(path: Path) -> bool:
    """Whether another process has the database open."""
    with path.open("rb") as file, lock.requiring_locks(path):
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _generation(path: Path) -> tuple[int, int, bytes]:
    """A value that changes with each checkpoint, and when the log starts over."""
    status, header = path.stat(), b""
    with suppress(FileNotFoundError), wal_check.beside(path).open("rb") as log:
        header = log.read(32)
    return status.st_mtime_ns, status.st_size, header
