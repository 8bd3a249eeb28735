"""Running shell scripts at a site. This module runs them on this machine, and `login` over ssh."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from jss.pilot.deadline import within
from jss.sites import fresh_login
from jss.sites.adaptor import NotSent, SiteError
from muster.errors import describe

_MARK = "MUSTER-OUTPUT-FOLLOWS"
_RUN_THE_REST = 'eval "$(cat || echo exit 127)"; exit'
"""bash itself would read a script from a pipe a byte at a time, and a pilot's script has hundreds of thousands."""
_MOST_MEGABYTES = 16
"""The most that a command may print on each stream."""


def output_tail(output: bytes) -> str:
    return "\n".join(output[-1000:].decode(errors="replace").strip().splitlines()[-5:])


class Runner:
    """Scripts go to bash on its standard input: no login shell parses them, and no command line shows a token."""

    def __init__(self, batch: bool = False, gpus: bool = False) -> None:
        self._batch, self._gpus = batch, gpus
        # sshd allows ten sessions on a connection by default, and a relay takes one.
        self._short, self._long = asyncio.Semaphore(4), asyncio.Semaphore(3)

    async def run(self, script: str, timeout: float | None = 60) -> str:
        """The script's output, less whatever a login prints before it."""
        async with self._short if timeout else self._long:
            process = await self.start(f"echo {_MARK}\n{_RUN_THE_REST}\n{{\n{script}\n}} </dev/null\n")
            try:
                async with asyncio.timeout(timeout):
                    output, errors = await _communicate(process)
            except TimeoutError:
                raise SiteError(f"a command did not end in {timeout:g} s") from None
            finally:
                await end(process)
        if b"Session open refused" in errors:
            raise NotSent("sshd allows no more sessions on the connection")
        _, began, output = output.partition(f"{_MARK}\n".encode())
        if not began and not process.returncode:
            raise SiteError(
                "the login shell swallowed a command; do its start-up files, such as ~/.bashrc, read input?"
            )
        if process.returncode:
            raise SiteError(self._failure(process.returncode, output_tail(errors) or output_tail(output)))
        return output.decode(errors="replace")

    def _failure(self, code: int, words: str) -> str:
        return words or f"a command ended with {code}"

    async def start(self, script: str) -> asyncio.subprocess.Process:
        """Start a script, and leave its standard streams to the caller."""
        try:
            process = await self._shell()
        except OSError as error:
            raise NotSent(f"cannot run a command: {describe(error)}") from None
        assert process.stdin
        process.stdin.write(script.encode())
        return process

    async def _shell(self) -> asyncio.subprocess.Process:
        return await spawn(["bash", "-s"], self._environment(), Path("/"), prepare=fresh_login.reset_process)

    def _environment(self) -> dict[str, str]:
        return fresh_login.environment(self._batch, self._gpus)


async def _communicate(process: asyncio.subprocess.Process) -> tuple[bytes, bytes]:
    """As the process's own method, but it gives up on a command that prints without end."""

    async def drain(stream: asyncio.StreamReader | None) -> bytes:
        assert stream
        kept = bytearray()
        while data := await stream.read(1 << 16):
            kept += data
            if len(kept) > _MOST_MEGABYTES << 20:
                raise SiteError(f"a command printed over {_MOST_MEGABYTES} MB, and was stopped: {output_tail(data)}")
        return bytes(kept)

    assert process.stdin
    process.stdin.close()
    streams = await asyncio.gather(drain(process.stdout), drain(process.stderr))
    await process.wait()
    return streams


async def spawn(
    argv: Sequence[str],
    environment: dict[str, str],
    folder: Path,
    sink: int | None = None,
    prepare: Callable[[], None] | None = None,
) -> asyncio.subprocess.Process:
    pipe = subprocess.PIPE
    stdin, stdout, stderr = (pipe, pipe, pipe) if sink is None else (subprocess.DEVNULL, sink, sink)
    return await asyncio.create_subprocess_exec(
        *argv,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=environment,
        cwd=folder,
        start_new_session=True,
        preexec_fn=prepare,
        limit=1 << 20,
    )


async def end(process: asyncio.subprocess.Process) -> None:
    """Kill a command that has not ended, with what it started."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):  # A shared ssh connection may hold its pipes for a while yet.
            await within(1, process.wait())
