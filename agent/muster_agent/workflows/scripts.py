"""Running the PRE and POST scripts of DAG nodes, each once, even if the agent dies meanwhile.

A shell stands between the agent and the script. It holds a lock on a file for as long as it lives, and writes there
its pid, a mark as the script starts, and its exit code. So a new agent can wait for a script that it did not start.
"""

import asyncio
import errno
import fcntl
import os
import signal
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from muster.backoff import Backoff
from muster.errors import MusterError, describe
from muster.runtime import inheritance
from muster_agent.model import RunScript

_AT_ONCE = 20
_STARTED = "+"
_WRAPPER = f'echo $$ >&0 || exit; (echo {_STARTED} >&0 && exec "$@" </dev/null); echo $? >&0'
_CANNOT_START = 127
_TRANSIENT = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT)
"""These are the machine's troubles, and not the script's."""


class Scripts:
    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = environment
        self._concurrency = asyncio.Semaphore(_AT_ONCE)
        folder.mkdir(exist_ok=True)

    async def run(self, script: RunScript) -> tuple[int, str]:
        """Returns the script's exit code and last line. This waits for as long as the machine cannot start it."""
        record, backoff = self._folder / script.name, Backoff()
        await asyncio.sleep(script.delay)
        async with self._concurrency:
            while True:
                try:
                    return await self._outcome(script, record), _last_line(_output(script, record))
                except OSError as error:
                    if error.errno not in _TRANSIENT:
                        return _CANNOT_START, f"cannot start it: {describe(error)}"
                    await backoff.wait(MusterError(f"cannot start {script.argv[0]} yet: {describe(error)}"))

    async def _outcome(self, script: RunScript, record: Path) -> int:
        await _unlocked(record)
        if record.exists() and (code := _exit_code(record)) is not None:
            return code
        await self._start(script, record)
        if _STARTED not in record.read_text():
            record.unlink()
            raise OSError(errno.EAGAIN, "its shell could not fork it")
        return 128 + signal.SIGKILL if (code := _exit_code(record)) is None else code

    async def _start(self, script: RunScript, record: Path) -> None:
        program, *arguments = script.argv
        if Path(script.folder, program).is_file():
            program = os.path.join(".", program)
        umask = inheritance.UMASK if script.umask is None else script.umask
        log_is_new = script.log and not os.path.lexists(_output(script, record))
        with record.open("wb") as file, _output(script, record).open("ab") as output:
            if log_is_new:
                with suppress(OSError):  # Some file systems have no modes.
                    os.fchmod(output.fileno(), 0o666 & ~umask)
            fcntl.flock(file, fcntl.LOCK_EX)
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _WRAPPER, "sh", program, *arguments],
                stdin=file,
                stdout=output,
                stderr=output,
                cwd=script.folder,
                env={**self._environment, "PWD": script.folder, **script.environment},
                start_new_session=True,
                umask=umask,
            )
        await _unlocked(record)
        shell.wait()

    def discard_all_but(self, wanted: Collection[str]) -> None:
        for name in {path.name.removesuffix(".out") for path in self._folder.iterdir()}.difference(wanted):
            self.discard(name)

    def discard(self, name: str) -> None:
        """End a script if it still runs, and remove what was kept of it."""
        record = self._folder / name
        # While the lock is held, the pid is surely still the shell's. Writing it is the first thing the shell does.
        while _locked(record) and not record.stat().st_size:
            os.sched_yield()
        if _locked(record):
            with suppress(ProcessLookupError):
                os.killpg(int(record.read_text().split()[0]), signal.SIGKILL)
        record.unlink(missing_ok=True)
        record.with_name(f"{record.name}.out").unlink(missing_ok=True)


def _exit_code(record: Path) -> int | None:
    numbers = [word for word in record.read_text().split() if word.isdecimal()]
    return int(numbers[1]) if numbers[1:] else None


def _output(script: RunScript, record: Path) -> Path:
    return Path(script.folder, script.log) if script.log else record.with_name(f"{record.name}.out")


def _locked(record: Path) -> bool:
    try:
        with record.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


async def _unlocked(record: Path) -> None:
    backoff = Backoff(0.0015, 0.2, 1.5)
    while _locked(record):
        await backoff.wait()


def _last_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 300, 0))
            return file.read(300).decode(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return ""
