"""A program that saves its state and goes on from it, and its keeper's verdict on each checkpoint."""

import math
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jss.pilot.process.interruption import TORN, WHOLE
from muster_testbed.simulation.programs import Program, Run

if TYPE_CHECKING:
    from muster_testbed.simulation.keepers import KeeperPool

STATE, AGAIN = "state", 85
_FILES = ("first", "second")
_TOO_SLOW = 0.25


def read_state(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted((folder / STATE).glob("*"))}


class CheckpointingProgram(Program):
    """Its checkpoint is two files, which it writes one after the other.

    With `saves=SECONDS` it takes that long over one when it is signalled, or now and then far longer. Without, the
    signal kills it. With `step=SECONDS` it writes one after so much work, and exits with `AGAIN`.
    """

    def __init__(self, keepers: "KeeperPool", run: Run, seconds: float, folder: Path, stdout: int) -> None:
        done = float(run.resumes.saved[_FILES[0]].split()[0]) if run.resumes else 0
        step = float(run.options.get("step", math.inf))
        self._is_last = seconds - done <= step
        self._goal = seconds if self._is_last else done + step
        self._state: dict[str, bytes] = {}
        """What it has begun to save."""
        super().__init__(keepers, run, self._goal - done, folder, stdout)

    def stop(self, grace: float, code: int | None = -15, complaint: str = "") -> None:
        """A checkpoint that was asked for is cut short. Otherwise the program takes the signal for such a request."""
        if self._verdict:
            self._kill(complaint)
        elif "saves" in self.run.options:
            self._keeper.at(0, self._save_within, grace, code, complaint)
        else:
            super().stop(grace, code, complaint)

    def _interrupt(self, number: int, grace: float) -> None:
        self._verdict = WHOLE
        if "saves" in self.run.options:
            self._save_within(grace, self._keepers.chance.choice([0, 128 + number]))
        else:
            self.end(-number)

    def _save_within(self, grace: float, code: int | None, complaint: str = "") -> None:
        if self.run.ended is None and not self._state:
            self._freeze(True)
            self._begin_saving(self._goal - self._left)
            if self._keepers.chance.random() > _TOO_SLOW:
                self._keeper.at(self._loop.now + float(self.run.options["saves"]), self._end_saving, code, complaint)
        self._keeper.at(self._loop.now + grace, self._kill, complaint)

    def _freeze(self, frozen: bool) -> None:
        super()._freeze(frozen or bool(self._state))

    def _complete(self) -> None:
        if self._is_last:
            super()._complete()
        elif self.run.ended is None:
            self._begin_saving(self._goal)
            self._end_saving(AGAIN)

    def _begin_saving(self, done: float) -> None:
        content = f"{done:.3f} seconds, by run {self.run.number} ".encode().ljust(self.run.size, b".")
        self._state = {name: content + name.encode() for name in _FILES}
        self._write(_FILES[0])

    def _end_saving(self, code: int | None, complaint: str = "") -> None:
        if self.run.ended is None:
            self._write_the_rest()
            self._write(_FILES[1])
            self.run.saved = self._state
            self.end(code, complaint)

    def _write(self, name: str) -> None:
        with suppress(FileNotFoundError):  # Its pilot's folder was removed.
            (self._folder / STATE).mkdir(exist_ok=True)
            (self._folder / STATE / name).write_bytes(self._state[name])

    def _kill(self, complaint: str) -> None:
        if self.run.ended is None and self._verdict:
            self._verdict = TORN
            self._keepers.tally["checkpoint torn"] += 1
        self.end(None if complaint else -signal.SIGKILL, complaint)
