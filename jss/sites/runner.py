"""Running shell scripts at a site. This module runs them on this machine, and `login` over ssh."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jss.pilot.connection.tunnel import BANNER, Sink
from jss.pilot.deadline import within
from jss.sites import fresh_login
from jss.sites.adaptor import NotSent, SiteError
from muster.errors import describe

_MARK = "MUSTER-OUTPUT-FOLLOWS"
_RUN_THE_REST = 'eval "$(cat || echo exit 127)"; exit'
"""bash itself would read a script from a pipe a byte at a time, and a pilot's script has hundreds of thousands."""
_MOST_MEGABYTES = 16
"""The most that a command may print on each stream."""
_START_UP = 60.0


class SessionRefused(NotSent):
    """sshd allows no more sessions on the connection."""


class NoStart(NotSent):
    """A script that was to serve the JSS ended, or hung, before it was ready."""


@dataclass(frozen=True)
class Script:
    """A bash that has been started, here or at a site."""

    stdin: Sink
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    code: asyncio.Future[int]
    kill: Callable[[], None]


def output_tail(output: bytes) -> str:
    return "\n".join(output[-1000:].decode(errors="replace").strip().splitlines()[-5:])


class Runner:
    """Scripts go to bash on its standard input: no login shell parses them, and no command line shows a token."""

    def __init__(self, batch: bool = False, gpus: bool = False) -> None:
        self._batch, self._gpus = batch, gpus
        # sshd allows ten sessions on a connection by default, and relays take some.
        self._short, self._long = asyncio.Semaphore(4), asyncio.Semaphore(3)

    async def run(self, script: str, timeout: float | None = 60) -> str:
        """The script's output, less whatever a login prints before it."""
        async with self._short if timeout else self._long:
            return await self._run(script, timeout)

    async def _run(self, script: str, timeout: float | None) -> str:
        process = await self._start(f"echo {_MARK}\n{_RUN_THE_REST}\n{{\n{script}\n}} </dev/null\n")
        try:
            async with asyncio.timeout(timeout):
                output, errors, code = await _communicate(process)
        except TimeoutError:
            raise SiteError(f"a command did not end in {timeout:g} s") from None
        finally:
            await end(process)
        _, began, output = output.partition(f"{_MARK}\n".encode())
        if not began:
            _check_session(errors)
        if not began and not code:
            raise SiteError(
                "the login shell swallowed a command; do its start-up files, such as ~/.bashrc, read input?"
            )
        if code:
            raise SiteError(self._failure(code, output_tail(errors) or output_tail(output)))
        return output.decode(errors="replace")

    def _failure(self, code: int, words: str) -> str:
        return words or f"a command ended with {code}"

    async def start_relay(self, script: str, script_server: Callable[[], str]) -> Script:
        """Start a script that stays, and leave its streams to the caller. `script_server` makes that one's script."""
        return await self._start(script)

    async def _start(self, script: str) -> Script:
        try:
            process = await self._shell()
        except OSError as error:
            raise NotSent(f"cannot run a command: {describe(error)}") from None
        process.stdin.write(script.encode())
        return process

    async def _shell(self) -> Script:
        return await spawn(["bash", "-s"], self._environment(), Path("/"), prepare=fresh_login.reset_process)

    def _environment(self) -> dict[str, str]:
        return fresh_login.environment(self._batch, self._gpus)


def _check_session(errors: bytes) -> None:
    if b"Session open refused" in errors:
        raise SessionRefused("sshd allows no more sessions on the connection")


async def banner(process: Script) -> str:
    """Wait until a script says that it is ready, and return the rest of that line. If it never does, it is ended."""
    stderr_tail = asyncio.create_task(tail(process.stderr))
    try:
        async with asyncio.timeout(_START_UP):
            await process.stdout.readuntil(BANNER.encode())
            return (await process.stdout.readuntil()).decode(errors="replace")
    except (TimeoutError, EOFError, asyncio.LimitOverrunError):
        await end(process)
        said = b""
        with suppress(TimeoutError):
            said = await within(1, stderr_tail)
        _check_session(said)
        raise NoStart(output_tail(said) or "it does not answer") from None
    except asyncio.CancelledError:
        await end(process)
        raise
    finally:
        stderr_tail.cancel()
        await asyncio.wait([stderr_tail])


async def tail(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while data := await stream.read(4096):
        kept = (kept + data)[-1000:]
    return kept


async def _communicate(process: Script) -> tuple[bytes, bytes, int]:
    """A script's output, errors and code. It gives up on a command that prints without end."""

    async def drain(stream: asyncio.StreamReader) -> bytes:
        kept = bytearray()
        while data := await stream.read(1 << 16):
            kept += data
            if len(kept) > _MOST_MEGABYTES << 20:
                raise SiteError(f"a command printed over {_MOST_MEGABYTES} MB, and was stopped: {output_tail(data)}")
        return bytes(kept)

    process.stdin.close()
    output, errors = await asyncio.gather(drain(process.stdout), drain(process.stderr))
    return output, errors, await asyncio.shield(process.code)


async def spawn(
    argv: Sequence[str],
    environment: dict[str, str],
    folder: Path,
    sink: int = subprocess.PIPE,
    prepare: Callable[[], None] | None = None,
) -> Script:
    """With a `sink`, what it prints goes there, and not to the script's streams."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=subprocess.PIPE,
        stdout=sink,
        stderr=sink,
        env=environment,
        cwd=folder,
        start_new_session=True,
        preexec_fn=prepare,
        limit=1 << 20,
    )

    def kill() -> None:
        with suppress(ProcessLookupError):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)

    async def code() -> int:
        try:
            return await process.wait()
        except asyncio.CancelledError:  # The daemon is stopping, and the process must not outlive its loop.
            kill()
            with suppress(TimeoutError):
                await within(1, process.wait())
            raise

    assert process.stdin
    stdout, stderr = (stream or asyncio.StreamReader() for stream in (process.stdout, process.stderr))
    return Script(process.stdin, stdout, stderr, asyncio.create_task(code()), kill)


async def end(process: Script, grace: float = 0) -> None:
    """Kill a script that has not ended, with what it started. It has `grace` seconds to end at the end of its input."""
    try:
        if grace:
            process.stdin.close()
            await asyncio.wait([process.code], timeout=grace)
    finally:
        if not process.code.done():
            process.kill()
            await asyncio.wait([process.code], timeout=1)  # A shared ssh connection may hold its pipes for a while.
