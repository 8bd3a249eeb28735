"""A keeper's part in a checkpoint: signalling the program, and knowing whether it was cut off in the middle of one.

The job is frozen for each look at its open files, so that none is opened between the look and the signal.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable

from jss.pilot.process import open_files, tree

WHOLE, TORN = "whole", "torn"
_SHARE_FOR_LOOKING = 0.1
_STILL = 1.0
"""A program that answered the signal, and has left its files alone for this long, has finished with them."""


class Interruption:
    """Call `advance` every few milliseconds for as long as the job has a process."""

    def __init__(
        self, number: int, grace: float, folder: str, entries: tuple[str, ...], targets: Callable[[], list[int]]
    ) -> None:
        self.verdict = ""
        """Empty until the signal has been sent."""
        self._number = number
        self._files = folder, entries
        self._targets = targets
        self._is_answered = self._is_over = False
        self._patience = _SHARE_FOR_LOOKING * grace
        self._signal_by = time.monotonic() + self._patience
        self._kill_by = time.monotonic() + grace

    def advance(self) -> None:
        now = time.monotonic()
        if not self.verdict:
            self._while_frozen(self._signal, now >= self._signal_by)
        elif now >= self._kill_by - self._patience:
            self._while_frozen(self._kill, now >= self._kill_by)

    def cut_short(self) -> None:
        if self.verdict:
            self._while_frozen(self._kill, True)

    def _while_frozen(self, step: Callable[[list[int], bool], None], is_due: bool) -> None:
        stopped = tree.freeze()
        step(open_files.writers(tree.descendants(), *self._files), is_due)
        tree.thaw(stopped)

    def _signal(self, writers: list[int], is_due: bool) -> None:
        """A writer with no handler would die half-way, so that is waited out for a while."""
        targets = self._targets()
        would_die = [pid for pid in writers if pid in targets and not open_files.catches(pid, self._number)]
        if targets and (is_due or not writers):
            self._is_answered = any(open_files.catches(pid, self._number) for pid in targets)
            self.verdict = TORN if would_die else WHOLE
            tree.signal_all(targets, self._number)

    def _kill(self, writers: list[int], is_due: bool) -> None:
        is_busy = writers or (self._is_answered and time.time() - open_files.last_change(*self._files) < _STILL)
        if is_busy and is_due and not self._is_over:
            self.verdict = TORN
        if is_due or not is_busy:
            self._is_over = True
            tree.signal_all(tree.descendants(), signal.SIGKILL)
