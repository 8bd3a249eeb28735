"""The pilot's end of the console connection, a third one that is opened when the JSS first asks for it.

With a connection of its own, a keystroke does not wait behind a sandbox, nor an order behind a file being fetched.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jss.pilot.connection import link
from jss.pilot.console import folder, messages
from jss.pilot.console.messages import Answer, Browse, Read, Resize, Write
from jss.pilot.console.terminal import InputClosed
from jss.pilot.deadline import within
from jss.pilot.job.execution import Execution
from jss.pilot.messages import SILENCE, Ping, Ticket


async def serve_console(ticket: Ticket, executions: Mapping[int, Execution]) -> None:
    """Return when the connection breaks. The JSS asks for another if it needs one, and may repeat its requests."""
    with suppress(*link.BROKEN, link.PilotRejected):
        connection = await link.connect(ticket, "console")
        tasks = {asyncio.ensure_future(connection.beat())}
        try:
            while True:
                batch, payload = await within(SILENCE, connection.receive(messages.QUESTIONS))
                for question in (each for each in batch if not isinstance(each, Ping)):
                    task = asyncio.ensure_future(_reply(connection, question, payload, executions))
                    tasks.add(task)
                    task.add_done_callback(tasks.discard)
        finally:
            for task in tasks:
                task.cancel()
            connection.close()


async def _reply(
    connection: link.Connection, question: Any, payload: bytes, executions: Mapping[int, Execution]
) -> None:
    answer, data = Answer(question.call), b""
    try:
        data = await _answer(question, payload, executions.get(question.attempt), answer)
    except InputClosed:
        answer.error = "its input has been closed"
    except OSError as error:
        name = os.fsencode(error.filename or "").decode(errors="backslashreplace")
        answer.error = f"{name}: {error.strerror}" if name else str(error.strerror)
    except (ValueError, OverflowError) as error:
        answer.error = f"no file has such a name or size ({error})"
    connection.send([answer], data)


async def _answer(question: Any, payload: bytes, execution: Execution | None, answer: Answer) -> bytes:
    """Fill in `answer`, and return its payload."""
    if not execution or execution.started_at is None:
        answer.ready = False
    elif isinstance(question, Browse):
        files = await asyncio.to_thread(folder.browse, os.fsencode(execution.workspace.folder), messages.split(payload))
        answer.sizes = list(files.values())
        return messages.join(list(files))
    elif isinstance(question, Read):
        chunk = await asyncio.to_thread(folder.read, os.fsencode(execution.workspace.folder), payload, question.offset)
        answer.size, answer.executable = chunk.file.st_size, bool(chunk.file.st_mode & 0o100)
        answer.mode, answer.mtime = chunk.file.st_mode & 0o7777, chunk.file.st_mtime_ns
        answer.inodes = chunk.parent.st_ino, chunk.file.st_ino
        return chunk.data
    elif execution.order.stdin or execution.order.part or not execution.order.interactive:
        answer.error = "it takes no input"
    elif not execution.console:
        answer.ready = False
    elif isinstance(question, Write):
        answer.size = await execution.console.write(
            question.sender, question.offset, payload, question.end, question.patience
        )
    elif isinstance(question, Resize):
        execution.console.resize(question.rows, question.columns)
    return b""
