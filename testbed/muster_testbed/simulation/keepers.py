"""The keepers that run the jobs' programs."""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from jss.pilot.process import keeper, keeper_pool
from jss.pilot.process.tree import Profile
from muster_testbed.simulation import functions
from muster_testbed.simulation.checkpointing import CheckpointingProgram, read_state
from muster_testbed.simulation.loop import Loop, Process, current
from muster_testbed.simulation.programs import HANDED, SITE_FAILURE, Program, Run


class KeeperPool:
    """The keepers of one pilot. They outlive it just long enough to end its programs, and stop only with their host."""

    def __init__(
        self, loop: Loop, chance: random.Random, tally: Counter[str], runs: list[Run], on_start: Callable[[Run], None]
    ) -> None:
        self.loop, self.chance, self.tally = loop, chance, tally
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
        self, argv: list[str], environment: dict[str, str], folder: str, streams: list[int], profile: Profile
    ) -> keeper_pool.Process:
        if self.loop.now >= self.lease_ends:
            refused = keeper_pool.Process(cast(Any, None))
            refused.on_message("ended", None, keeper.LAPSED)
            return refused
        run = self._new_run(argv, environment, Path(folder))
        if profile.call:
            functions.begin(run, profile.call[1])
        self._on_start(run)
        self._runs.append(run)
        kind = CheckpointingProgram if run.options.keys() & {"saves", "step"} else Program
        self.programs.append(program := kind(self, run, float(argv[1]), Path(folder), streams[1]))
        return program.process

    def _new_run(self, argv: list[str], environment: dict[str, str], folder: Path) -> Run:
        _, _, code, size, *more = argv
        job, options = environment["MUSTER_JOB_ID"], dict(word.partition("=")[::2] for word in more)
        attempt = int(environment["MUSTER_ATTEMPT"])
        run = Run(len(self._runs), job, self.pilot.host, int(code), int(size), options, self.loop.now, attempt)
        if options.get("fails") == environment["MUSTER_SITE"]:
            run.code = SITE_FAILURE
            self.tally["site fails a member"] += 1
        with suppress(FileNotFoundError):
            run.taken = (folder / HANDED).read_bytes()
        if options.keys() & {"saves", "step"} and (state := read_state(folder)):
            run.restored = state
            run.resumes = next((each for each in self._runs if (each.job, each.saved) == (job, state)), None)
        return run

    def hold_for(self, process: keeper_pool.Process, software: object) -> None:
        """No interpreter stays."""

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
