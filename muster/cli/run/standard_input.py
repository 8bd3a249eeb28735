"""Passing our standard input to a batch command, without consuming what a shell loop around us may be reading."""

import fcntl
import os
import stat
import termios
from contextlib import suppress

_STDIN = 0


def redirected_file() -> str | None:
    """The path of the file in `< FILE`, unless something has begun to read it. Nothing is consumed."""
    with suppress(OSError):
        status, path = os.fstat(_STDIN), os.readlink(f"/proc/self/fd/{_STDIN}")
        is_unread = stat.S_ISREG(status.st_mode) and status.st_size and os.lseek(_STDIN, 0, os.SEEK_CUR) == 0
        if is_unread and os.path.samestat(status, os.stat(path)):
            return path
    return None


def has_unread_pipe() -> bool:
    """Whether data waits in a pipe, or in a long here-document, which is a file with no name."""
    with suppress(OSError):
        status = os.fstat(_STDIN)
        if stat.S_ISFIFO(status.st_mode) or (stat.S_ISREG(status.st_mode) and not status.st_nlink):
            return any(fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4)))
    return False
