"""Reaching the parts of a job from its first."""

from __future__ import annotations

import asyncio
import os
import socket
from typing import NamedTuple

from jss.pilot.messages import CHUNK
from jss.pilot.steps import files, waiting
from jss.pilot.steps import messages as m
from jss.pilot.steps.job import Job, Refusal
from jss.pilot.steps.tasks import Tasks


class Connection(NamedTuple):
    channel: m.Channel
    opened: m.Opened


class Connector:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._open_files = waiting.allow_many_files()
        self._own: list[asyncio.Future[None]] = []
        self._channels: list[m.Channel] = []

    async def open(self, part: int, words: list[str], folder: str) -> Connection:
        """The part is sent those of the files among `words` that it lacks."""
        job, share = self._job, self._job.shares[part]
        try:
            channel = await (self._call(share.address, share.port) if part else self._call_ourselves())
        except OSError as error:
            raise Refusal(f"cannot reach the job's pilot on {share.host}, at {share.address}: {error}") from None
        self._channels.append(channel)
        channel.send(m.Open(job.folder, job.in_scratch, files.named(job, words, folder) if part else {}))
        opened, _ = await channel.receive()
        if not opened:
            raise lost(job, part)
        for name in opened.wanted:
            with open(os.path.join(job.folder, name), "rb") as file:
                while piece := file.read(CHUNK):
                    await channel.send_in_turn(m.File(name), piece)
            channel.send(m.File(name))
        return Connection(channel, opened)

    async def close(self) -> None:
        """Each part then kills whatever tasks are left."""
        for channel in self._channels:
            channel.close()
        await asyncio.gather(*self._own)

    async def _call(self, address: str, port: int) -> m.Channel:
        context = m.tls(self._job, is_server=False)
        return m.Channel(*await asyncio.open_connection(address, port, ssl=context, ssl_handshake_timeout=m.NEVER))

    async def _call_ourselves(self) -> m.Channel:
        """The tasks on this part are the caller's own children, and so are limited and metered with it."""
        ours, theirs = [m.Channel(*await asyncio.open_connection(sock=each)) for each in socket.socketpair()]
        tasks = Tasks(self._job, theirs, files.Copies(self._job), self._open_files)
        self._own.append(asyncio.ensure_future(tasks.serve()))
        return ours


def lost(job: Job, part: int) -> Refusal:
    return Refusal(f"the connection to the job's tasks on {job.shares[part].host} was lost")
