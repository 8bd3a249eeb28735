"""The archives of packages and of interpreters. Each is made once, in a process of its own, and kept for other sites.

Nothing here is in the database. A pilot asks until it has an answer, so after a restart it simply asks again.
"""

import asyncio
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from jss.environments.request import Request
from jss.model import Dispatch
from jss.pilot.messages import CHUNK, Provide, Receipt
from jss.staging.postponement import Postponements
from jss.staging.sandboxes import Sandboxes
from muster.errors import describe
from muster.files.landing import remove_tree
from muster.runtime.inheritance import with_own_python_path

log = logging.getLogger("environments")

_MOST_AT_ONCE = 4
_LONGEST_BUILD = 2 * 3600.0
_KEPT = 3 * 86400.0
"""An archive that no pilot has asked for in this time is removed. The sites have their own copies."""
_OUTAGE = re.compile(
    r"HTTP status (server error \(|client error \((408|429) )[^)]*\)( for url \S+)?|error sending request for url \S+"
    r"|network timeout|error decoding response body|request or response body error"
)
"""uv and rattler have one HTTP client, whose words these are."""


def outage_in(complaint: str) -> str:
    """The words that tell of a server that is down, busy or out of reach, if a builder's complaint has any."""
    found = _OUTAGE.search(complaint)
    return found[0].rstrip(":") if found and "peer certificate" not in complaint else ""


class _Failure(NamedTuple):
    reason: str
    last_id: int
    """It is the answer for the dispatches that existed then. A later one has it tried again."""


class Archives:
    def __init__(
        self,
        folder: Path,
        sandboxes: Sandboxes,
        last_id: Callable[[], int],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._folder = folder
        self._sandboxes = sandboxes
        self._last_id = last_id
        self._spawn = spawn
        self._under_way: set[str] = set()
        self._failures: dict[str, _Failure] = {}
        self._waits = Postponements("its Python environment", "an index")
        self._turn = asyncio.Semaphore(_MOST_AT_ONCE)

    async def provide(self, dispatch: Dispatch, asked: Provide) -> Receipt:
        """The receipt has no digest until the archive has been made."""
        if not (environment := dispatch.order.work.python):
            return Receipt(error="that attempt has no Python environment")
        files = {each.name: str(self._sandboxes.input_path(each.sha256)) for each in environment.files}
        request = Request.of(environment, asked, files)
        if (name := request.name) in self._under_way or not self._waits.is_due(name):
            return self._waits.not_yet(name)
        if (failure := self._failures.get(name)) and dispatch.id <= failure.last_id:
            return Receipt(error=failure.reason, is_final=True)
        if not (found := await asyncio.to_thread(self._find, name)) and name not in self._under_way:
            self._under_way.add(name)
            self._spawn(self._make(request))
        return found or self._waits.not_yet(name)

    def _find(self, name: str) -> Receipt | None:
        try:
            os.utime(link := self._folder / name)
            return Receipt(link.stat().st_size, sha256=os.readlink(link))
        except FileNotFoundError:
            return None

    def read(self, digest: str, offset: int) -> bytes | None:
        if not (digest.isalnum() and (path := self._folder / digest).is_file()):
            return None
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    async def _make(self, request: Request) -> None:
        try:
            async with self._turn, asyncio.timeout(_LONGEST_BUILD):
                await self.remove_old()
                log.info("packing %s", request)
                reason = await self._run_builder(request)
        except TimeoutError:
            reason = f"{request} had not been packed after {_LONGEST_BUILD / 3600:g} hours"
        except OSError as error:
            reason = describe(error)
        self._under_way.remove(request.name)
        if reason:
            log.warning("%s", reason.partition("\n")[0])
        if not self._waits.note(request.name, reason, outage_in(reason)) and reason:
            self._failures[request.name] = _Failure(reason, self._last_id())

    async def _run_builder(self, request: Request) -> str:
        """Returns why it failed, if it did."""
        pipe, command = asyncio.subprocess.PIPE, (sys.executable, "-P", "-m", "jss.environments.build", self._folder)
        builder = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, env=with_own_python_path(), start_new_session=True
        )
        try:
            reason, _ = await builder.communicate(msgspec.json.encode(request))
        finally:
            if builder.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(builder.pid, signal.SIGKILL)
        code = builder.returncode
        return reason.decode(errors="replace").strip() or (f"its builder ended with code {code}" if code else "")

    async def remove_old(self) -> None:
        if self._folder.is_dir():
            await asyncio.to_thread(self._remove_old)

    def _remove_old(self) -> None:
        for path in list(self._folder.glob("*")):
            with suppress(OSError):
                if not path.exists() or path.stat().st_mtime < time.time() - _KEPT:
                    remove_tree(str(path)) if path.is_dir() else path.unlink()
