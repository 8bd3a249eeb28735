"""Ending a job whose keeper was killed together with its pilot, so that nobody was left to do it."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from jss.pilot.process import tree

FOLDER = "keepers"
_SIZE = 96


class ProgramRecord:
    """A file in the spool, in which a keeper notes the program that it runs now."""

    def __init__(self, spool: str) -> None:
        self._boot = tree.boot_id().encode()
        self._file = -1
        with suppress(OSError):  # A job can run without it.
            os.makedirs(os.path.join(spool, FOLDER), exist_ok=True)
            self._file = os.open(os.path.join(spool, FOLDER, str(os.getpid())), os.O_WRONLY | os.O_CREAT, 0o600)

    def note(self, program: int) -> None:
        self._write(b"%s %d %de-9" % (self._boot, program, time.clock_gettime_ns(time.CLOCK_BOOTTIME)))

    def clear(self) -> None:
        self._write(b"")

    def _write(self, text: bytes) -> None:
        try:
            os.pwrite(self._file, text.ljust(_SIZE), 0)
        except OSError:
            return


def end_all(spool: str) -> None:
    """Kill what the notes in a spool name, if that ran on this machine since it last started."""
    folder = os.path.join(spool, FOLDER)
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        with suppress(ValueError), open(os.path.join(folder, name)) as note:
            boot, program, noted_at = note.read().split()
            if boot == tree.boot_id() and int(program):
                _end_session(int(program), float(noted_at))


def _end_session(leader: int, noted_at: float) -> None:
    for _ in range(500):
        table = {each.pid: each for each in tree.processes() if not each.zombie}
        if leader in table and table[leader].started > noted_at:
            return  # The id has passed to another process, which it can only do once the session is empty.
        members = [pid for pid, each in table.items() if each.session == leader]
        if not members:
            return
        tree.signal_all(members + tree.descendants(of=members), signal.SIGKILL)
        time.sleep(0.01)
