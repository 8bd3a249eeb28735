"""The messages between an `srun` and each part on which it starts tasks, and the connection that carries them.

Between pilots that is TLS, in which each side proves that it has the job's own key.
"""

from __future__ import annotations

import asyncio
import struct
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jss.pilot import framing
from jss.pilot.messages import by_name
from jss.pilot.steps.job import Job

if TYPE_CHECKING:
    import ssl

STDIN, STDOUT, STDERR, PMI = range(4)
KEY_FILE = "key.pem"
NEVER = 1e9
"""The time limit of a handshake. The job may be suspended meanwhile, and if a part is lost, the JSS ends it."""


@dataclass
class Open:
    folder: str
    in_scratch: bool
    files: dict[str, list[int]]
    """The size, mtime and mode of each file in the job's folder that the command names."""


@dataclass
class Opened:
    lender: list[str]
    """The command by which a launcher's process lends its place to a task here."""
    wanted: list[str]
    allocation: list[str]
    """Slurm's site, job and node, if the pilot is in a job of Slurm's."""


@dataclass
class File:
    """A piece of a file that was `wanted`. An empty one is the last."""

    name: str


@dataclass
class Start:
    argv: list[str]
    folder: str
    changes: dict[str, list[Any]]
    """For each variable that the job has changed, the value that its pilot gave it and the new one. None is unset."""
    tasks: dict[str, dict[str, str]]
    """By rank, each task's own variables."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those of all these tasks."""
    cpus: int = 1
    """Those of each task."""
    gpus: dict[str, list[int]] = field(default_factory=dict)
    """By rank, the places of a task's GPUs among the part's. A task that is not listed sees them all."""
    readers: list[int] = field(default_factory=list)
    """The ranks that get the standard input."""
    direct: bool = False
    """The only task has the very streams of its `srun`."""
    offers_pmi: bool = False
    """An MPI program is to find the step's other tasks."""
    loans: int = 0
    """How many launchers lend each task a place."""


@dataclass
class Started:
    pass


@dataclass
class Data:
    """A piece of one of a task's streams; an empty one is the last. Standard input is for all the readers."""

    stream: int
    rank: int = 0


@dataclass
class Hungry:
    """A task has been given this many bytes of the standard input, which is all that there is here."""

    offset: int


@dataclass
class Signal:
    number: int


@dataclass
class Exited:
    """It follows all of the task's output."""

    rank: int
    code: int
    """Negative for a signal."""
    complaint: str = ""


_KINDS = by_name(Open, Opened, File, Start, Started, Data, Hungry, Signal, Exited)


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._draining = asyncio.Lock()  # Before Python 3.10, only one task may wait for a writer.

    def send(self, message: object, payload: bytes = b"") -> None:
        """Unlike in `framing.frame`, text that is not UTF-8 arrives as it was."""
        text = framing.to_json([type(message).__name__, message]).encode()
        if not self._writer.is_closing():
            self._writer.write(struct.pack("!II", len(text), len(payload)) + text + payload)

    async def send_in_turn(self, message: object, payload: bytes) -> None:
        """Wait while the other side lags. If it has gone, `receive` tells."""
        self.send(message, payload)
        async with self._draining:
            try:
                await self._writer.drain()
            except OSError:
                self.close()

    async def receive(self) -> tuple[Any, bytes]:
        """The message is None once the other side has gone."""
        try:
            (kind, fields), payload = await framing.read_frame(self._reader)
        except (OSError, EOFError):
            return None, b""
        return framing.build(_KINDS[kind], fields), payload

    def close(self) -> None:
        self._writer.transport.abort()


def tls(job: Job, is_server: bool) -> ssl.SSLContext:
    import ssl  # A step on one part has no need of it.

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_cert_chain(job.path(KEY_FILE))
    context.load_verify_locations(job.path(KEY_FILE))
    return context
