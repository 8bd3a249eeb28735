"""Forwarding our standard input to a job, in threads, so that neither it nor the output waits for the other."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Queue, SimpleQueue

from muster.cli.follow import terminal
from muster.client.console import Console
from muster.errors import MusterError, Unreachable
from muster.messages.console import INPUT_CHUNK

DETACH = signal.SIGUSR1
"""Sent to the main thread at the escape key."""

_TYPE_AHEAD = 4096
"""How many reads of a terminal may wait for the job, so that they do not hold up the escape key."""
_FLUSH_TIMEOUT = 2.0
_INTERRUPT_DELAY = 0.05
"""Ctrl-C also ends whoever writes to our input. That is no end of file, and our own signal comes within this time."""


class Keyboard:
    """With `raw`, the input is a terminal in raw mode that the job controls. `say` shows the user a message."""

    def __init__(self, console: Console, raw: bool, eof: bool, escape: bytes, say: Callable[[str], None]) -> None:
        self._say = say
        self._console = console
        self._raw = raw
        self._eof = eof and not raw
        self._escape = escape if raw else b""
        self._pieces: Queue[bytes | threading.Event] = Queue(_TYPE_AHEAD if raw else 1)
        self._resizes: SimpleQueue[None] = SimpleQueue()
        self._stopped = threading.Event()
        self._ended = self._refused = False

    def start(self) -> None:
        _in_background(self._read)
        _in_background(self._send)
        if self._raw:
            _in_background(self._follow_window)

    def stop(self) -> None:
        self._stopped.set()

    def resized(self) -> None:
        """Safe in a signal handler."""
        self._resizes.put(None)

    def start_over(self) -> None:
        """Call when the job has been started again: its new input and terminal have none of the old ones' state."""
        self.resized()
        if self._ended:
            _in_background(lambda: self._deliver(b""))

    def _read(self) -> None:
        was_terminal = os.isatty(terminal.STDIN)
        while data := _next_input():
            if self._stopped.is_set():
                return
            keys, escaped, _ = data.partition(self._escape) if self._escape else (data, b"", b"")
            if keys:
                self._pieces.put(keys)
            if escaped:
                self._pieces.put(delivered := threading.Event())
                delivered.wait(_FLUSH_TIMEOUT)
                if not self._stopped.is_set():
                    signal.pthread_kill(threading.main_thread().ident or 0, DETACH)
                return
        hung_up = data is None or was_terminal != os.isatty(terminal.STDIN)
        if self._eof and not hung_up and not self._stopped.wait(_INTERRUPT_DELAY):
            self._pieces.put(b"")

    def _send(self) -> None:
        while not (self._stopped.is_set() or self._refused):
            pieces = [self._pieces.get()]
            if self._raw:  # Keys that came during one round trip share the next.
                pieces += [self._pieces.get() for _ in range(self._pieces.qsize())]
            if data := [piece for piece in pieces if isinstance(piece, bytes)]:
                self._deliver(b"".join(data))
            if isinstance(pieces[-1], threading.Event):
                pieces[-1].set()

    def _deliver(self, data: bytes) -> None:
        """Send `data` to the job. Empty `data` closes its input."""
        end = not data
        while not self._stopped.is_set():
            try:
                if end:
                    self._console.close_input()
                else:
                    self._console.send(data)
                self._ended = end
                return
            except Unreachable:  # The console keeps what is left. If the outage lasts, the main thread gives up.
                data = b""
                self._stopped.wait(1)
            except MusterError as error:
                self._refused = True
                if not end and not self._stopped.wait(_FLUSH_TIMEOUT / 4):  # If the job has ended, that is said anyway.
                    self._say(f"warning: your input is not forwarded: {error}")
                return

    def _follow_window(self) -> None:
        while not self._stopped.is_set():
            self._resizes.get()
            with suppress(MusterError):
                if self._resizes.empty() and (size := terminal.window()):
                    self._console.resize(*size)


def _next_input() -> bytes | None:
    """The next of our standard input: empty at its end, and None if it is broken."""
    if sys.stdin is None:  # We were started without one, so its descriptor is now some other file's.
        return b""
    while True:
        try:
            return os.read(terminal.STDIN, INPUT_CHUNK)
        except BlockingIOError:
            select.select([terminal.STDIN], [], [])
        except OSError:
            return None


def _in_background(work: Callable[[], None]) -> None:
    """The new thread takes no signals, which must interrupt the main thread's wait."""
    noted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH, signal.SIGCONT}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, noted)
    try:
        threading.Thread(target=work, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
