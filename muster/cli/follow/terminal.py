"""Putting the user's terminal in raw mode for a job, and always restoring it."""

import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

STDIN, STDOUT = 0, 1


def is_present() -> bool:
    return os.isatty(STDIN) and os.isatty(STDOUT)


def window() -> tuple[int, int] | None:
    """Rows and columns, if the terminal knows them."""
    with suppress(OSError):
        columns, rows = os.get_terminal_size(STDIN)
        return (rows, columns) if rows and columns else None
    return None


@contextmanager
def raw(on_resize: Callable[[], None]) -> Iterator[None]:
    """Within this context every key is just input, even Ctrl-C and Ctrl-Z."""
    modes = termios.tcgetattr(STDIN)

    def restore() -> None:
        with suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(STDIN, termios.TCSANOW, modes)

    def die(number: int, _: object) -> None:
        restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def take(*_: object) -> None:
        with suppress(termios.error):
            tty.setraw(STDIN, termios.TCSANOW)  # What was typed ahead is kept.
        on_resize()

    fatal = (
        each for each in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT) if signal.getsignal(each) is signal.SIG_DFL
    )
    # After a stop, the shell has put its own modes back.
    handlers: dict[int, Callable[..., None]] = {
        **dict.fromkeys(fatal, die),
        signal.SIGWINCH: lambda *_: on_resize(),
        signal.SIGCONT: take,
    }
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        take()
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        restore()
