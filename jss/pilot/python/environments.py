"""The Python environments that a pilot's jobs are using. The site's cache has each built once for all pilots."""

from __future__ import annotations

import asyncio
import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from jss.pilot.errors import SoftwareError
from jss.pilot.messages import Input, Provide, Python, Run
from jss.pilot.python import building, interpreters
from jss.pilot.python.interpreters import Interpreter
from muster.files.manifest import decode

if TYPE_CHECKING:
    from jss.pilot.cache.site_cache import Entry
    from jss.pilot.job.context import PilotContext

_BRIEF = 0.5
"""The user is not told of a shorter wait."""
_IDLE = 3.0
"""An environment that no job has used for so long may be evicted."""


@dataclass
class Environment:
    python: str = ""
    """Empty until it is ready."""
    is_virtual: bool = True
    entries: list[Entry] = field(default_factory=list)
    users: int = 0
    used_at: float = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    failure: SoftwareError | None = None
    """It stands for all the jobs that have waited for it."""
    tell: Callable[[str], None] | None = None
    """Says what holds it up, for the job that is preparing it."""

    def activate(self, order: Run, variables: dict[str, str]) -> None:
        assert order.python
        folder = os.path.dirname(self.python)
        variables["PATH"], variables["MUSTER_PYTHON"] = f"{folder}{os.pathsep}{variables['PATH']}", self.python
        if self.is_virtual:
            variables["VIRTUAL_ENV"] = os.path.dirname(folder)
            for name in Python.MISLEADING:
                if name not in order.environment:
                    variables.pop(name, None)
        if order.python.runs_program:
            order.argv = [self.python, *order.argv]

    def release(self) -> None:
        self.users, self.used_at = self.users - 1, time.monotonic()

    def unpin(self) -> None:
        while self.entries:
            self.entries.pop().release()


class Environments:
    def __init__(self, context: PilotContext) -> None:
        self._context = context
        self._known: dict[str, Environment] = {}
        self._platform = os.uname().machine, interpreters.glibc()

    def take(self, wanted: Python) -> Environment:
        """It is to be released. If it is not ready, `prepare` makes it so."""
        environment = self._known.get(wanted.name)
        if not environment or environment.failure:
            environment = self._known[wanted.name] = Environment()
            asyncio.get_running_loop().call_later(_IDLE, self._review, wanted.name, environment)
        environment.users += 1
        return environment

    def _review(self, name: str, environment: Environment) -> None:
        if environment.users or time.monotonic() - environment.used_at < _IDLE:
            asyncio.get_running_loop().call_later(_IDLE, self._review, name, environment)
            return
        environment.unpin()
        if self._known.get(name) is environment:
            del self._known[name]

    async def prepare(self, environment: Environment, order: Run, tell: Callable[[str], None]) -> None:
        """One job does it for all. If that one is stopped, the next takes over."""
        telling = asyncio.get_running_loop().call_later(_BRIEF, tell, "its Python environment is being built")

        def tell_instead(wait: str) -> None:
            telling.cancel()
            tell(wait)

        try:
            await self._prepare_once(environment, order, tell_instead)
        finally:
            telling.cancel()

    async def _prepare_once(self, environment: Environment, order: Run, tell: Callable[[str], None]) -> None:
        async with environment.turn:
            environment.tell = tell
            try:
                if not (environment.python or environment.failure):
                    await self._prepare(environment, order)
            except SoftwareError as error:
                environment.failure = SoftwareError(f"its Python environment cannot be built: {error}")
            finally:
                if not environment.python:
                    environment.unpin()
        if environment.failure:
            raise environment.failure

    async def _prepare(self, environment: Environment, order: Run) -> None:
        wanted, site = order.python, self._context.site
        assert wanted
        own = decode(wanted.interpreter)
        if await asyncio.to_thread(interpreters.is_the_same, own, wanted.interpreter_id, site):
            environment.python, environment.is_virtual = self._named_python(own), False
            return None
        found, failures = interpreters.suiting(wanted.versions, site), []
        while base := await asyncio.to_thread(next, found, None):
            try:
                return await self._build_on(base, environment, order.attempt, wanted)
            except SoftwareError as error:  # The packages may exist only for another version.
                if base.minor == wanted.versions[0][0]:
                    raise
                failures.append(error)
        try:
            base = await self._sent_python(environment, order.attempt, wanted)
        except SoftwareError as error:
            raise (failures[0] if failures else error) from None
        return await self._build_on(base, environment, order.attempt, wanted)

    def _named_python(self, path: str) -> str:
        """The interpreter under the name `python`. That of a virtual environment has it already."""
        beside = os.path.join(os.path.dirname(path), "python")
        if not (os.path.exists(beside) and os.path.samefile(beside, path)):
            folder = tempfile.mkdtemp(prefix="python", dir=self._context.spool.folder)
            os.symlink(path, beside := os.path.join(folder, "python"))
        return beside

    async def _sent_python(self, environment: Environment, attempt: int, wanted: Python) -> Interpreter:
        name = f"python3.{wanted.versions[0][0]}"

        async def probe(path: str) -> Interpreter:
            found = await asyncio.to_thread(interpreters.probe, os.path.join(path, "bin", name), self._context.site)
            if isinstance(found, str):
                raise SoftwareError(f"the Python that was sent to {path} does not run: {found}")
            return found

        async def make(path: str) -> None:
            await self._fetch(Provide(attempt, *self._platform, prefix=path), path, environment)
            await probe(path)
            await _in_thread(partial(building.protect, path))

        return await probe(await self._hold(environment, "pythons", wanted.versions[0], make, name))

    async def _build_on(self, base: Interpreter, environment: Environment, attempt: int, wanted: Python) -> None:
        async def make(path: str) -> None:
            for sent in environment.entries:
                sent.keep_for(path)
            if wanted.key:
                await self._fetch(Provide(attempt, *self._platform, python=base.version), path, environment)
            await _in_thread(lambda _: building.make_virtual(path, base))
            await _in_thread(lambda _: building.check_libraries(path, self._context.site))
            await _in_thread(partial(building.protect, path))

        label = f"{wanted.label or 'no packages'}, on Python {base.version}"
        path = await self._hold(environment, "environments", [wanted.key, *base], make, label)
        environment.python = os.path.join(path, "bin", "python")

    async def _hold(
        self, environment: Environment, kind: str, what: object, make: Callable[[str], Awaitable[None]], label: str
    ) -> str:
        """A site's nodes may differ, and share its cache all the same."""
        key = hashlib.sha256(ascii([what, *self._platform]).encode()).hexdigest()
        environment.entries.append(entry := await self._context.site_cache.get(kind, key, make, label))
        return entry.path

    async def _fetch(self, request: Provide, folder: str, environment: Environment) -> None:
        transfer, archive = self._context.transfer, os.path.join(folder, ".archive")
        size, digest = await transfer.procure(request, environment.tell)
        await transfer.download(request.attempt, Input("its Python environment", digest, size, False), archive)
        await _in_thread(partial(building.unpack, archive, folder))


async def _in_thread(work: Callable[[threading.Event], None]) -> None:
    """If it is cancelled, the event is set, and it ends only when the work has stopped writing."""
    stop = threading.Event()
    future = asyncio.ensure_future(asyncio.to_thread(work, stop))
    try:
        await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([future])
        raise
