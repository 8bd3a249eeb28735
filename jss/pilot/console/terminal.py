"""An interactive job's input: a pipe or a terminal, which stays open while its users come and go.

Nothing is buffered here. A byte counts once the kernel has it, so a job that does not read holds up its sender.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import struct
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from jss.pilot.job.streams import write_all
from jss.pilot.mpi import pipes

_MOST_SENDERS = 4096
_WINDOW = {"LINES": 24, "COLUMNS": 80}
_IUTF8 = 0o40000
_QUICKEST, _SLOWEST = 0.002, 0.025


class InputClosed(Exception):
    pass


class Console:
    """`streams` are the program's three descriptors."""

    def __init__(self, inlet: int, streams: list[int]) -> None:
        os.set_blocking(inlet, False)
        self.streams = streams
        self.write_error: OSError | None = None
        """Why some of what a terminal showed could not be stored."""
        self._inlet: int | None = inlet
        self._taken: dict[str, int] = {}
        self._room: asyncio.Future[None] | None = None
        self._activity: asyncio.Future[None] | None = None
        self._active_at = time.monotonic()

    @property
    def path(self) -> str:
        """For a process that cannot inherit the input. Unlike a named pipe, it can be opened after the input's end."""
        return f"/proc/{os.getpid()}/fd/{self.streams[0]}"

    @property
    def has_had_input(self) -> bool:
        return any(self._taken.values())

    async def write(self, sender: str, offset: int, data: bytes, end: bool, timeout: float) -> int:
        """Pass on what is new in `data`, and return how far the sender has come. The `end` counts as a byte."""
        deadline, last = time.monotonic() + timeout, offset + len(data)
        self._taken[sender] = self._taken.pop(sender, offset)  # Least recently heard first.
        if len(self._taken) > _MOST_SENDERS:
            del self._taken[next(iter(self._taken))]
        # Read afresh in each round, as a repeat of this very call may be at work too.
        while (taken := max(self._taken.get(sender, 0), offset)) < last + end:
            try:
                if taken == last:
                    self._end()
                    self._taken[sender] = taken + 1
                else:
                    self._taken[sender] = taken + self._put(data[taken - offset :])
                self.note_activity()
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    break
                await asyncio.wait([self._next_room()], timeout=deadline - time.monotonic())
        return taken

    def resize(self, rows: int, columns: int) -> None:
        """A pipe has no window."""

    def note_activity(self) -> None:
        """Something has gone in or come out, so more output is likely."""
        self._active_at = time.monotonic()
        if self._activity:
            self._activity.set_result(None)
            self._activity = None

    async def wait_for_output(self) -> None:
        """Wait until the output is worth another look: a fraction of the time for which all has been quiet."""
        self._activity = self._activity or asyncio.get_running_loop().create_future()
        quiet = time.monotonic() - self._active_at
        await asyncio.wait([self._activity], timeout=min(max(quiet / 4, _QUICKEST), _SLOWEST))

    def close(self) -> None:
        self._wake_senders()
        if self._inlet is not None:
            os.close(self._inlet)
            self._inlet = None

    def _put(self, data: bytes) -> int:
        if self._inlet is None:
            raise InputClosed
        return os.write(self._inlet, data)

    def _end(self) -> None:
        self.close()

    def _next_room(self) -> asyncio.Future[None]:
        if not self._room:
            assert self._inlet is not None
            self._room = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().add_writer(self._inlet, self._wake_senders)
        return self._room

    def _wake_senders(self) -> None:
        if self._room and self._inlet is not None:
            self._room.get_loop().remove_writer(self._inlet)
            self._room.set_result(None)
            self._room = None


class Terminal(Console):
    _in_a_line = False

    def resize(self, rows: int, columns: int) -> None:
        if self._inlet is not None:
            fcntl.ioctl(self._inlet, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
            self.note_activity()

    def _put(self, data: bytes) -> int:
        count = super()._put(data)
        self._in_a_line = data[count - 1] not in b"\r\n"
        return count

    def _end(self) -> None:
        """A terminal is not closed: Ctrl-D is typed, and twice if the first only ends a line."""
        if self._inlet is not None:
            super()._put(termios.tcgetattr(self._inlet)[6][termios.VEOF] * (1 + self._in_a_line))
            self._in_a_line = False


@contextmanager
def open_console(terminal: str, environment: dict[str, str], streams: list[int]) -> Iterator[Console]:
    """A terminal of the type `terminal`, or a pipe if that is empty."""
    with ExitStack() as cleanup:
        if terminal:
            yield _open_terminal(terminal, environment, streams[1], cleanup)
        else:
            source, inlet = os.pipe()
            cleanup.callback(os.close, source)
            yield cleanup.enter_context(closing(Console(inlet, [source, *streams[1:]])))


def _open_terminal(name: str, environment: dict[str, str], stdout: int, cleanup: ExitStack) -> Console:
    """The terminal's output goes to `stdout`. Its first size is taken out of the environment, where it would age."""
    master, slave = os.openpty()
    cleanup.callback(os.close, slave)
    terminal = Terminal(master, [slave] * 3)
    cleanup.callback(terminal.close)
    modes = termios.tcgetattr(slave)
    modes[0] |= _IUTF8  # Or erasing a character would erase only its last byte.
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    environment["TERM"] = name
    terminal.resize(*(_cells(environment.pop(variable, "")) or usual for variable, usual in _WINDOW.items()))

    def show(data: bytes) -> None:
        try:
            write_all(stdout, data)
        except OSError as error:  # The program wrote to a terminal, and cannot know.
            terminal.write_error = error
        terminal.note_activity()

    pipes.listen(os.dup(master), show, cleanup)
    return terminal


def _cells(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 5 else 0
