"""The user's machine: its three daemons, their restarts, and what may befall them at each commit."""

import asyncio
import errno
import os
import random
import sqlite3
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, cast

import jss.daemon
import muster_agent.daemon
import muster_broker.daemon
from muster.errors import MusterError
from muster.home import AGENT, BROKER, JSS, Home
from muster.runtime import faults
from muster.runtime.daemon import Lifecycle
from muster.storage.database import Behind, Database
from muster_testbed.simulation.loop import Host, Killed, Loop, Process, current

_MAINS: dict[str, Callable[[Lifecycle], Coroutine[Any, Any, None]]] = {
    AGENT: lambda lifecycle: muster_agent.daemon.Daemon(lifecycle).run(),
    JSS: lambda lifecycle: jss.daemon.Daemon(lifecycle).run(),
    BROKER: lambda lifecycle: muster_broker.daemon.Daemon(lifecycle, shared=False).run(),
}
_WRITES = ("commit", "insert", "replace", "update", "delete")


class Crash(NamedTuple):
    """The commits of all three daemons are counted together, and each step of a delivery as one more."""

    commit: int
    after: bool


class DaemonRun:
    """As `Lifecycle`, for a process that is only simulated."""

    def __init__(self, home: Home, name: str) -> None:
        self.home = home
        self.folder = home.folder(name)
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def serve(self) -> None:
        await self.over

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.over.done():
            self.over.set_exception(error)

    def stop(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class Machine:
    def __init__(
        self, loop: Loop, home: Home, chance: random.Random, note: Callable[[str], None], tally: Counter[str]
    ) -> None:
        self.host = Host("home")
        self.daemons: dict[str, Process] = {}
        self.runs: dict[str, DaemonRun] = {}
        self.commits = 0
        self.crash: Crash | None = None
        self.fragility = 0.0
        """The chance of a crash just before each commit, of one just after it, and that it fails."""
        self.landing_fragility = 0.0
        """The chance of a crash at each step of a delivery."""
        self.full_until = 0.0
        self.longest_outage = 1.0
        self._loop = loop
        self._home = home
        self._chance = chance
        self._note = note
        self._tally = tally
        self._supervisor = Process(loop, "the supervisor", self.host)
        self._databases: dict[Database, Process] = {}
        self._met_full_disk: set[Process] = set()
        for name in _MAINS:
            self._supervisor.at(0, self._start, name)

    def _start(self, name: str) -> None:
        process = self.daemons[name] = Process(self._loop, name, self.host)

        async def main() -> None:
            daemon_run = self.runs[name] = DaemonRun(self._home, name)
            try:
                await _MAINS[name](cast(Lifecycle, daemon_run))
            except (MusterError, sqlite3.Error) as error:
                if isinstance(error, Behind) or faults.code_fault(error) or process not in self._met_full_disk:
                    raise
            process.kill()

        def restart() -> None:
            self._note(f"the {name} is down")
            outage = 0.05 + self.longest_outage * self._chance.random() ** 3
            self._supervisor.at(self._loop.now + outage, self._start, name)

        process.on_death.append(restart)
        process.main(main())

    def execute(self, database: Database, statement: str, *values: Any) -> sqlite3.Cursor:
        """Stands between the daemons and SQLite."""
        process = current.get()
        if not process.alive:
            raise Killed
        if database not in self._databases:
            self._databases[database] = process
            process.on_death.append(database.close)
        if not statement.startswith("commit" if database.in_transaction else _WRITES):
            return sqlite3.Connection.execute(database, statement, *values)
        self.commits += 1
        if fails := self._chance.random() < self.fragility:
            self._tally["commit failed"] += 1
            self._note(f"commit {self.commits} fails: the {process.name}")
        if fails or self._loop.now < self.full_until:
            self._met_full_disk.add(process)
            raise sqlite3.OperationalError("database or disk is full")
        self._imperil(process, after=False)
        cursor = sqlite3.Connection.execute(database, statement, *values)
        self._imperil(process, after=True)
        return cursor

    def land(self) -> None:
        """A daemon is about to take a step in a user's folder."""
        self.commits += 1
        if self.crash == (self.commits, False) or self._chance.random() < self.landing_fragility:
            self._crash(current.get(), "crash during a delivery")

    def store_file(self, path: str) -> None:
        """The JSS is about to write among its outputs. The disk may fill now, and have room by the next commit."""
        if self._chance.random() < self.landing_fragility:
            self._tally["disk full as a file is stored"] += 1
            self.full_until = max(self.full_until, self._loop.now + self._chance.choice([1e-6, 1]))
        if self._loop.now < self.full_until:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    def _imperil(self, process: Process, after: bool) -> None:
        if self.crash == (self.commits, after) or self._chance.random() < self.fragility:
            self._crash(process, f"crash {'after' if after else 'before'} a commit")

    def _crash(self, process: Process, fault: str) -> None:
        self._tally[fault] += 1
        self._note(f"{fault}: the {process.name}, at commit {self.commits}")
        process.kill()
        raise Killed
