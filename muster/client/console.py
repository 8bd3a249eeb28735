"""`Console`: talking to one job, and looking into its folder while it runs."""

import os
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from muster.client.connection import Requester, deadline_after, poll_time
from muster.client.outputs import Fetcher
from muster.errors import Refused, Timeout
from muster.files import atomic
from muster.messages import console as m
from muster.messages.agent import Follow, JobStatus, Progress
from muster.states import State

T = TypeVar("T")


class Console:
    """A job's input, output and folder. It holds nothing open, so to detach is just to stop using it.

    Every call retries through broken links and restarted daemons, and waits for a job that has yet to start;
    past its `timeout` it raises `Timeout`. One thread may read while others send.
    Output is read from the top, or with `tail` from that many bytes before the present end.
    """

    def __init__(self, client: Requester, job_id: str | int, *, tail: int | None = None) -> None:
        facts = client.ask(m.DescribeConsole(str(job_id), tail is not None))
        self.id = facts.id
        self.takes_input = facts.takes_input
        """Whether the job is interactive, and has no `StdInput`. None for a group's member that has not begun."""
        self.has_terminal = facts.terminal
        self.outputs = facts.outputs
        """The names and patterns of the job's output sandbox."""
        self.status: JobStatus | None = None
        """The job's status as of the last read."""
        self._client = client
        self._call = partial(client.ask, continued=True)
        self._run = facts.run
        self._offsets = [max(size - (tail or 0), 0) for size in facts.sizes]
        self._exhausted = False
        self._line = bytearray()
        self._sender, self._sent, self._unsent = os.urandom(12).hex(), 0, bytearray()
        self._sending = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The job goes on, with its input open."""

    # Input.

    def send(self, data: bytes | str, timeout: float | None = None) -> None:
        """Return once all of `data` is in the job's input. What a `Timeout` leaves goes first at the next call."""
        self._send(data.encode() if isinstance(data, str) else data, False, deadline_after(timeout))

    def close_input(self, timeout: float | None = None) -> None:
        """Give the job an end of file: for good, or on a terminal as Ctrl-D does."""
        self._send(b"", True, deadline_after(timeout))

    def resize(self, rows: int, columns: int, timeout: float | None = None) -> None:
        if not self.has_terminal:
            raise Refused(f"job {self.id} has no terminal")
        self._call_pilot(m.ResizeWindow(rows, columns, job=self.id), deadline_after(timeout))

    def _send(self, data: bytes, end: bool, deadline: float) -> None:
        if self.takes_input is False:
            raise Refused(f"job {self.id} takes no input: that needs `Interactive = true` or -i, and no StdInput")
        with self._sending:
            self._unsent += data
            while self._unsent:
                taken = self._send_chunk(bytes(self._unsent[: m.INPUT_CHUNK]), False, deadline)
                del self._unsent[:taken]
                self._sent += taken
            if end:
                self._sent += self._send_chunk(b"", True, deadline)

    def _send_chunk(self, data: bytes, end: bool, deadline: float) -> int:
        """Send once, and return how much the job took: at least one byte."""
        request = m.SendInput(self._sender, self._sent, data, end, job=self.id)
        while not (taken := self._call_pilot(request, deadline) - self._sent):
            if time.monotonic() >= deadline:
                raise Timeout(f"job {self.id} is not reading its input")
        if taken > len(data) + end:  # An end of file that had timed out arrived after all.
            raise Refused(f"job {self.id}: its input has been closed")
        return taken

    def _call_pilot(self, request: m.ToPilot[T | None], deadline: float) -> T:
        while True:
            request.patience = poll_time(deadline)
            if (answer := self._call(request)) is not None:
                return answer
            if time.monotonic() >= deadline:
                raise Timeout(
                    f"job {self.id} has not started, or its pilot is out of touch; see `muster why {self.id}`"
                )

    # Output.

    def follow(self, timeout: float | None = None) -> Iterator[Progress]:
        """The job's changes of state and its output, from where the last read stopped, until it has ended."""
        deadline = deadline_after(timeout)
        while not self._exhausted:
            seen = (self.status.state, self.status.reason) if self.status else None
            progress = self._poll(seen, 0 if self.status and self.status.state.ended else poll_time(deadline))
            if progress.stdout or progress.stderr or (progress.status.state, progress.status.reason) != seen:
                yield progress
            elif time.monotonic() >= deadline and not self._exhausted:
                raise Timeout(f"job {self.id} has printed nothing more in time")

    def _poll(self, seen: tuple[State, str] | None, patience: float) -> Progress:
        progress = self._call(Follow(self.id, self._run, (self._offsets[0], self._offsets[1]), seen, patience))
        out, err = self._offsets if progress.run == self._run else (0, 0)
        self._offsets = [out + len(progress.stdout), err + len(progress.stderr)]
        if progress.run != self._run and self.takes_input is None:
            facts = self._call(m.DescribeConsole(self.id))
            self.takes_input, self.outputs = facts.takes_input, facts.outputs
        self._run, self.status = progress.run, progress.status
        self._exhausted = self.status.state.ended and max(len(progress.stdout), len(progress.stderr)) < atomic.CHUNK
        return progress

    def read(self, timeout: float | None = None) -> tuple[bytes, bytes]:
        """The next of the job's standard output and error. Both are empty only once it has ended."""
        if kept := bytes(self._line):
            self._line.clear()
            return kept, b""
        pieces = ((progress.stdout, progress.stderr) for progress in self.follow(timeout))
        return next(filter(any, pieces), (b"", b""))

    def readline(self, timeout: float | None = None) -> bytes:
        """The next line of the job's standard output, or nothing once it has ended. Its standard error is skipped."""
        deadline, searched = deadline_after(timeout), 0
        updates = self.follow(timeout)
        while (end := self._line.find(b"\n", searched)) < 0 and (progress := next(updates, None)):
            searched = len(self._line)
            self._line += progress.stdout
            if time.monotonic() >= deadline and b"\n" not in progress.stdout and not self._exhausted:
                raise Timeout(f"job {self.id} has printed no whole line in time")
        line = bytes(self._line[: end + 1] if end >= 0 else self._line)
        del self._line[: len(line)]
        return line

    # Files.

    def files(self, *patterns: str, part: int = 0, timeout: float | None = 60) -> dict[str, int]:
        """The sizes of the files in the job's folder: all, or those that these names, folders or globs match.

        Each of a parallel job's pilots has a folder, and `part` counts them from 0.
        """
        request = m.ListFolder([os.fsencode(pattern or ".") for pattern in patterns or (".",)], job=self.id, part=part)
        return {os.fsdecode(file.name): file.size for file in self._call_pilot(request, deadline_after(timeout))}

    def fetch(
        self,
        name: str,
        dir: str | os.PathLike[str] = ".",
        *,
        part: int = 0,
        force: bool = False,
        timeout: float | None = 60,
    ) -> Path:
        """Copy a file of the job's folder, as it is now, to the same place in `dir`. `timeout` is for each chunk."""
        fetcher = Fetcher(self._client, self.id, force)
        fetcher.live(self.id, name, Path(dir), partial(self.read_file, name, part=part, timeout=timeout))
        return fetcher.result()[0]

    def read_file(self, name: str, offset: int, *, part: int = 0, timeout: float | None = 60) -> m.FileChunk:
        request = m.ReadFolderFile(os.fsencode(name or "."), offset, job=self.id, part=part)
        return self._call_pilot(request, deadline_after(timeout))
