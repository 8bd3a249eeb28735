"""`sftp` URLs, through the user's own OpenSSH, so that its keys, aliases and open connections all apply."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from jss.staging.urls import remote
from jss.staging.urls.faults import PermanentError, TransientError
from muster import ssh_agents
from muster.home import Home

SshOptions = Callable[[str], list[str]]
"""More arguments for `sftp`, given `user@host`, or `host` if the URL names no user."""

_REQUESTS, _BLOCK = 64, 32768
_SLOWEST_UPLOAD = 16384  # Bytes a second.
_LOGIN_REFUSED = re.compile(r"Permission denied \(|Host key verification failed|not known|subsystem request failed")
_CUT = re.compile(r"Connection (closed|reset)|Broken pipe", re.IGNORECASE)


class _Outcome(NamedTuple):
    output: str
    fault: TransientError | PermanentError | None


class SftpFile:
    def __init__(self, url: SplitResult, ssh_options: SshOptions) -> None:
        # Not `url.hostname`, which is in lower case: the aliases of ssh_config need not be.
        host = re.sub(r":\d*$", "", url.netloc.rpartition("@")[2])
        login = f"{unquote(url.username)}@{host}" if url.username else host
        seconds = max(1, round(remote.TIMEOUT / 2))
        # Of two values for an option ssh takes the first, so the caller's can override only the time limits.
        self._command = [
            *("sftp", "-b", "-", "-oBatchMode=yes", f"-R{_REQUESTS}", f"-B{_BLOCK}"),
            *([f"-oPort={url.port}"] if url.port else []),
            *ssh_options(login),
            *(f"-oConnectTimeout={seconds}", f"-oServerAliveInterval={seconds}", "--", login),
        ]
        self._path = PurePosixPath(unquote(url.path).removeprefix("/~/"))
        self._draft = self._path.parent / remote.draft_name()
        self._version = ""
        """The listing, with size and date, of the content that has partly arrived."""

    def fetch(self, draft: Path) -> None:
        # Answers may come out of order, so what was in flight at a cut may have holes.
        offset = max(0, draft.stat().st_size - _REQUESTS * _BLOCK) if self._version else 0
        os.truncate(draft, offset)
        stall, path = remote.StallCheck(), _quoted(self._path)
        script = [f"-ls -ln {path}", f"reget {path} {_quoted(draft.absolute())}"]
        output, fault = self._run(script, lambda: stall.check(draft.stat().st_size - offset))
        version = next((line for line in output.splitlines() if line.startswith("-")), "")
        if offset and version != self._version and (version or not fault):
            self._version = ""
            raise TransientError("the file changed during the transfer")
        self._version = version or self._version
        if fault:
            raise fault

    def store(self, source: Path) -> None:
        script = [f"-mkdir {_quoted(folder)}" for folder in reversed(self._path.parents[:-1])]
        script += [
            f"put {_quoted(source.absolute())} {_quoted(self._draft)}",
            f"rename {_quoted(self._draft)} {_quoted(self._path)}",
        ]
        # sftp shows its progress only to a terminal. A dead link is noticed sooner, by the keep-alives.
        output, fault = self._run(script, _limit(remote.TIMEOUT + source.stat().st_size / _SLOWEST_UPLOAD))
        if fault:
            if "sftp> put" in output:
                self._run([f"rm {_quoted(self._draft)}"], _limit(remote.TIMEOUT))
            raise fault

    def _run(self, script: list[str], watch: Callable[[], None]) -> _Outcome:
        """Run commands, until `watch` raises `TransientError`. Each of the user's ssh agents gets a try."""
        for agent in [{ssh_agents.VARIABLE: each.path} for each in ssh_agents.usable(Home())] or [{}]:
            outcome = self._run_with(os.environ | agent, script, watch)
            if "Permission denied (" not in str(outcome.fault):
                break
        return outcome

    def _run_with(self, environment: dict[str, str], script: list[str], watch: Callable[[], None]) -> _Outcome:
        # Files, because a shared connection that outlives sftp would hold pipes open.
        with tempfile.TemporaryFile() as batch, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            batch.write(os.fsencode("\n".join(script) + "\n"))
            batch.seek(0)
            try:
                process = subprocess.Popen(
                    self._command, stdin=batch, stdout=out, stderr=err, env=environment, start_new_session=True
                )
            except FileNotFoundError:
                raise PermanentError("there is no sftp program; install the OpenSSH client") from None
            fault: TransientError | PermanentError | None = _wait(process, watch)
            if process.returncode and not fault:
                err.seek(max(0, err.seek(0, os.SEEK_END) - 4096))
                fault = _fault(process.returncode, err.read().decode(errors="replace"))
            out.seek(0)
            return _Outcome(out.read(1 << 16).decode(errors="replace"), fault)


def _wait(process: subprocess.Popen[bytes], watch: Callable[[], None]) -> TransientError | None:
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                return None
            watch()
    except TransientError as stall:
        return stall
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _limit(seconds: float) -> Callable[[], None]:
    deadline = time.monotonic() + seconds

    def watch() -> None:
        if time.monotonic() > deadline:
            raise TransientError(f"the transfer did not end in {seconds:.0f} s")

    return watch


def _fault(status: int, complaints: str) -> TransientError | PermanentError:
    # Making a folder that is already there draws a complaint too.
    lines = [line for line in complaints.splitlines() if line.strip() and not re.search("mkdir|create dir", line)]
    words = "; ".join(lines[-2:]) or f"sftp ended with status {status}"
    cut = status != 1 or _CUT.search(words)
    return TransientError(words) if cut and not _LOGIN_REFUSED.search(complaints) else PermanentError(words)


def _quoted(path: PurePosixPath | Path) -> str:
    """A path as one literal word of a batch file. Backslashes, unlike quotes, mean the same to every command."""
    text = str(path) if path.is_absolute() else f"./{path}"
    if "\n" in text or "\r" in text:
        raise PermanentError("sftp cannot take a name with a line break")
    return re.sub(r"[^\w/.\x80-\U0010ffff-]", r"\\\g<0>", text)
