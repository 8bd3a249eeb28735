"""The program of a job's other parts: it starts tasks for the first part. Its standard input is a listening socket."""

from __future__ import annotations

import asyncio
import signal
import socket
from contextlib import suppress

from jss.pilot.mpi.network import MOST_CALLERS
from jss.pilot.steps import files, waiting
from jss.pilot.steps.job import Job
from jss.pilot.steps.messages import NEVER, Channel, tls
from jss.pilot.steps.tasks import Tasks


class Server:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._tls = tls(job, is_server=True)
        self._copies = files.Copies(job)
        self._open_files = waiting.allow_many_files()
        self._callers: list[asyncio.Future[None]] = []
        """Those that have yet to show the job's key. The oldest makes way."""
        self._steps: set[asyncio.Future[None]] = set()

    async def run(self) -> None:
        """After SIGTERM, which the tasks get too, it stays until their last output is through."""
        accepting = asyncio.ensure_future(self._accept(socket.socket(fileno=0)))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, accepting.cancel)
        with suppress(asyncio.CancelledError):
            await accepting
        self._copies.remove()
        if self._steps:
            await asyncio.wait(self._steps)

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await waiting.ready(listener.fileno())
            with suppress(BlockingIOError, ConnectionError):
                caller, _ = listener.accept()
                self._callers = [each for each in self._callers if not each.done()]
                if len(self._callers) >= MOST_CALLERS:
                    self._callers.pop(0).cancel()
                self._callers.append(asyncio.ensure_future(self._admit(caller)))

    async def _admit(self, caller: socket.socket) -> None:
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._begin_step)
        with suppress(OSError):
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: protocol, caller, ssl=self._tls, ssl_handshake_timeout=NEVER)

    def _begin_step(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks = Tasks(self._job, Channel(reader, writer), self._copies, self._open_files)
        self._steps.add(step := asyncio.ensure_future(tasks.serve()))
        step.add_done_callback(self._steps.discard)
