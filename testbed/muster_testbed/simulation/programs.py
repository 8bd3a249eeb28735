"""The jobs' programs. Each start is recorded here, apart from anything Muster says."""

import marshal
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from jss.pilot.process import keeper, keeper_pool
from muster_testbed import trees
from muster_testbed.simulation.loop import Host, Step

if TYPE_CHECKING:
    from muster_testbed.simulation.keepers import KeeperPool

RESULT, MADE, HANDED = "result", "made", "handed"
SITE_FAILURE = 7
_SMALL_VALUE = 8000


@dataclass(eq=False)
class Run:
    """One start of a job's program: `work SECONDS CODE SIZE [OPTION[=VALUE]...]`.

    With `scanner` it uses that resource, with `tree` it makes `MADE`, with `gives` it writes `HANDED`, and at the site
    that `fails` names it exits with `SITE_FAILURE`. It holds `memory` megabytes. `member` is its value in a sweep.
    `CheckpointingProgram` has more options.
    """

    number: int
    job: str
    host: Host
    code: int
    size: int
    options: dict[str, str]
    began: float
    attempt: int
    in_slice: bool = False
    """Its pilot was sent it in one order with other members of its sweep."""
    follows: bool = False
    """Its pilot was given it before its parent had ended."""
    ended: float | None = None
    completed: bool = False
    made: trees.Snapshot = field(default_factory=dict)
    taken: bytes | None = None
    """What it found in `HANDED`."""
    restored: dict[str, bytes] = field(default_factory=dict)
    """The files of the checkpoint that it found."""
    saved: dict[str, bytes] = field(default_factory=dict)
    """Those of the checkpoint that it wrote, once that is whole."""
    resumes: "Run | None" = None
    """The run that saved what this one found."""
    value: bytes = b""
    value_path: str = ""
    """These two are for a call of an executor."""

    @property
    def lineage(self) -> list["Run"]:
        """The runs whose work it went on with, and itself."""
        return [*(self.resumes.lineage if self.resumes else ()), self]

    @property
    def lines(self) -> bytes:
        return f"run {self.number} began\nrun {self.number} ended\n".encode()

    @property
    def stdout(self) -> bytes:
        return b"".join(run.lines for run in self.lineage)

    @property
    def result(self) -> bytes:
        return b"".join(run.lines.ljust(self.size, b".") for run in self.lineage)

    @property
    def handed(self) -> bytes:
        return f"from run {self.number}\n".encode().ljust(self.size, b".")


class Program:
    """A program writes the first half of each output as it starts, and the rest only if it is left to finish."""

    def __init__(self, keepers: "KeeperPool", run: Run, seconds: float, folder: Path, stdout: int) -> None:
        self.run = run
        self.process = keeper_pool.Process(cast(Any, self))
        self._keepers, self._loop, self._keeper = keepers, keepers.loop, keepers.process
        result = os.open(folder / RESULT, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if run.restored else os.O_TRUNC))
        self._files = {os.dup(stdout): run.lines, result: run.lines.ljust(run.size, b".")}
        self._folder = folder
        self._left = seconds
        self._verdict = ""
        self._finish: Step | None = None
        for file, content in self._files.items():
            os.write(file, content[: len(content) // 2])
        self._freeze(False)
        self._lapse = self._watch_lease(keepers.lease_ends)

    def sendall(self, request: bytes) -> None:
        """Stands in for the socket to the program's keeper."""
        self._keeper.at(0, self._handle, *marshal.loads(request[4:]))

    def stop(self, grace: float, code: int | None = -15, complaint: str = "") -> None:
        """Some programs go on to the last moment of their grace."""
        delay = grace if self.run.number % 3 == 0 else 0
        self._keeper.at(self._loop.now + delay, self.end, code, complaint)

    def end(self, code: int | None, complaint: str = "") -> None:
        if self.run.ended is None:
            self.run.ended = self._loop.now
            for file in self._files:
                os.close(file)
            value = self.run.value if self.run.completed and self.run.size <= _SMALL_VALUE else b""
            self._tell("ended", *keeper_pool.Ending(code, complaint, 0.1, 1.0, interruption=self._verdict, value=value))

    def _handle(self, verb: str, value: Any) -> None:
        if self.run.ended is not None:
            return
        if verb == "stop":
            self.stop(value)
        elif verb == "freeze":
            self._freeze(bool(value))
            self._tell("done")
        elif verb == "lease":
            self._lapse.cancel()
            self._lapse = self._watch_lease(value)
        elif verb == "interrupt":
            self._interrupt(*value[:2])

    def _interrupt(self, number: int, grace: float) -> None:
        raise AssertionError(f"job {self.run.job} is asked for a checkpoint, but it has none")

    def _watch_lease(self, ends: float) -> Step:
        return self._keeper.at(ends, self.stop, keeper.ORPHAN_GRACE, None, keeper.LAPSED)

    def _freeze(self, frozen: bool) -> None:
        if frozen and self._finish:
            self._finish.cancel()
            self._left, self._finish = self._finish.when() - self._loop.now, None
        elif not frozen and not self._finish:
            self._finish = self._keeper.at(self._loop.now + self._left, self._complete)

    def _complete(self) -> None:
        if self.run.ended is None:
            self._write_the_rest()
            self.run.completed = True
            self.end(self.run.code)

    def _write_the_rest(self) -> None:
        for file, content in self._files.items():
            os.write(file, content[len(content) // 2 :])
        with suppress(FileNotFoundError):  # Its pilot's folder was removed.
            if self.run.value and self.run.size > _SMALL_VALUE:
                Path(self.run.value_path).write_bytes(self.run.value)
            if "gives" in self.run.options:
                (self._folder / HANDED).write_bytes(self.run.handed)
            if "tree" in self.run.options and not self.run.restored:
                self._make_tree()

    def _make_tree(self) -> None:
        top = self._folder / MADE
        top.mkdir()
        (top / "empty").mkdir(0o710)
        (top / "file").write_text(f"of run {self.run.number}\n")
        (top / "link").symlink_to("file")
        for path in (*top.iterdir(), top):
            os.utime(path, (0, self.run.number), follow_symlinks=False)
        self.run.made = trees.within(trees.snapshot(self._folder), MADE)

    def _tell(self, *words: Any) -> None:
        self._keepers.pilot.at(0, self.process.on_message, *words)
