"""The program of a job's other parts: it starts tasks for the first part. Its standard input is a listening socket."""

from __future__ import annotations

import asyncio
import signal
import socket

from jss.pilot.steps import files, waiting
from jss.pilot.steps.job import Job
from jss.pilot.steps.messages import Channel, tls
from jss.pilot.steps.tasks import Tasks


async def serve(job: Job) -> None:
    """After SIGTERM, which the tasks get too, it stays until their last output is through."""

    def on_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        steps.add(step := asyncio.ensure_future(Tasks(job, Channel(reader, writer), copies, open_files).serve()))
        step.add_done_callback(steps.discard)

    steps: set[asyncio.Future[None]] = set()
    copies, open_files, ending = files.Copies(job), waiting.allow_many_files(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, ending.set)
    listener = socket.socket(fileno=0)
    server = await asyncio.start_server(on_call, sock=listener, ssl=tls(job, is_server=True), backlog=socket.SOMAXCONN)
    await ending.wait()
    server.close()
    copies.remove()
    if steps:
        await asyncio.wait(steps)
