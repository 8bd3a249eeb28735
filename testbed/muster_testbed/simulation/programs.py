"""The jobs' programs, and the keepers that run them. Each start is recorded here, apart from anything Muster says."""

import asyncio
import marshal
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from jss.pilot.process import keeper, keeper_pool
from muster_testbed import trees
from muster_testbed.simulation.loop import Host, Loop, Process, Step, current

RESULT, MADE = "result", "made"


@dataclass(eq=False)
class Run:
    """One start of a job's program: `work SECONDS CODE SIZE [scanner] [tree]`."""

    number: int
    job: str
    host: Host
    code: int
    size: int
    has_scanner: bool
    has_tree: bool
    began: float
    ended: float | None = None
    completed: bool = False
    made: trees.Snapshot = field(default_factory=dict)

    @property
    def result(self) -> bytes:
        return self.stdout.ljust(self.size, b".")

    @property
    def stdout(self) -> bytes:
        return f"run {self.number} began\nrun {self.number} ended\n".encode()


class Program:
    """A program writes the first half of each output as it starts, and the rest only if it is left to finish."""

    def __init__(self, keepers: "KeeperPool", run: Run, seconds: float, folder: str, stdout: int) -> None:
        self.run = run
        self.process = keeper_pool.Process(cast(Any, self))
        self._keepers, self._loop, self._keeper = keepers, keepers.loop, keepers.process
        self._files = {
            os.dup(stdout): run.stdout,
            os.open(f"{folder}/{RESULT}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC): run.result,
        }
        self._folder = Path(folder)
        self._left = seconds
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
            self._tell("ended", code, complaint, 0.1, 1.0)

    def _handle(self, verb: str, value: float) -> None:
        if self.run.ended is not None:
            return
        if verb == "stop":
            self.stop(value)
        elif verb == "freeze":
            self._freeze(bool(value))
            self._tell("frozen")
        elif verb == "lease":
            self._lapse.cancel()
            self._lapse = self._watch_lease(value)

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
            for file, content in self._files.items():
                os.write(file, content[len(content) // 2 :])
            if self.run.has_tree:
                self._make_tree()
            self.run.completed = True
            self.end(self.run.code)

    def _make_tree(self) -> None:
        top = self._folder / MADE
        with suppress(FileNotFoundError):  # Its pilot's folder was removed.
            top.mkdir()
            (top / "empty").mkdir(0o710)
            (top / "file").write_text(f"of run {self.run.number}\n")
            (top / "link").symlink_to("file")
            for path in (*top.iterdir(), top):
                os.utime(path, (0, self.run.number), follow_symlinks=False)
        self.run.made = trees.within(trees.snapshot(self._folder), MADE)

    def _tell(self, *words: Any) -> None:
        self._keepers.pilot.at(0, self.process.on_message, *words)


class KeeperPool:
    """The keepers of one pilot. They outlive it just long enough to end its programs, and stop only with their host."""

    def __init__(self, loop: Loop, runs: list[Run], on_start: Callable[[Run], None]) -> None:
        self.loop = loop
        self.lease_ends = math.inf
        self.pilot = current.get()
        self.process = Process(loop, f"the keepers of {self.pilot.name}", self.pilot.host)
        self.programs: list[Program] = []
        self._runs = runs
        self._on_start = on_start
        self.pilot.on_death.append(self._end_orphans)

    @property
    def busy(self) -> list[Program]:
        self.programs = [each for each in self.programs if each.run.ended is None]
        return self.programs

    def start(
        self, argv: list[str], environment: dict[str, str], folder: str, streams: list[int], _: object
    ) -> keeper_pool.Process:
        if self.loop.now >= self.lease_ends:
            refused = keeper_pool.Process(cast(Any, None))
            refused.on_message("ended", None, keeper.LAPSED)
            return refused
        _, seconds, code, size, *more = argv
        job, host = environment["MUSTER_JOB_ID"], self.pilot.host
        run = Run(len(self._runs), job, host, int(code), int(size), "scanner" in more, "tree" in more, self.loop.now)
        self._on_start(run)
        self._runs.append(run)
        self.programs.append(program := Program(self, run, float(seconds), folder, streams[1]))
        return program.process

    def renew(self, lease_ends: float) -> None:
        self.lease_ends = lease_ends
        for program in self.busy:
            program.process.renew(lease_ends)

    def close(self) -> None:
        for program in self.busy:
            program.end(None)
            with suppress(asyncio.InvalidStateError):
                program.process.ended.cancel()

    def _end_orphans(self) -> None:
        for program in self.busy:
            program.stop(keeper.ORPHAN_GRACE)
