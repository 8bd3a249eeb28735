"""A job's streams, live, and the files that it left."""

import asyncio
import codecs
import hashlib
import os
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from msgspec import Struct
from starlette.convertors import PathConvertor, register_url_convertor

from muster.backoff import Backoff
from muster.errors import MusterError, Refused
from muster.files import atomic, manifest
from muster.messages import jss
from muster.messages.agent import Follow, JobOutputs, Progress
from muster.messages.console import DescribeConsole
from muster.messages.work import OutputFile
from muster.states import State
from muster_portal.api.routing import Agent, CallersAgent, JobId, Router

router = Router("outputs")

_CHARACTER_TAIL = re.compile(rb"[\x80-\xbf]{0,3}")
_BYTES = "application/octet-stream"


class Log(Struct):
    text: str
    """Whole characters only. Bytes that are not UTF-8 become U+FFFD."""
    offset: int
    """Where to go on from."""
    run: int
    """If it differs from the one given, the job was run again and `text` is from the top."""
    state: State
    complete: bool
    """No more will come, unless the job is run again."""


class Output(Struct):
    name: str
    """A byte that is not UTF-8 stands as the character U+10FF00 plus its value."""
    kind: Literal["file", "link", "folder"]
    """Only a `file` can be downloaded. A link to one of the job's files is one too, and has that file's content."""
    link: str | None
    """The target, if the output is a symbolic link."""
    size: int
    sha256: str
    executable: bool
    mode: int | None
    mtime: float | None
    """In seconds since 1970."""


class _AnyName(PathConvertor):
    regex = "(?s:.*)"  # A file's name may hold a line break.


register_url_convertor("file_name", _AnyName())


@router.get("/jobs/{id}/logs")
async def read_log(
    request: Request,
    agent: CallersAgent,
    id: JobId,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Annotated[int, Query(ge=-1 << 62, le=1 << 62, description="In bytes; from the end, if negative.")] = 0,
    run: Annotated[int | None, Query(ge=0, le=1 << 62, description="The `run` of the last answer.")] = None,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for text or a change of state.")] = 0,
) -> Log:
    """Up to 1 MB of what the job has printed. Ask again with the `offset` and `run` of the answer."""
    is_stderr, from_end = stream == "stderr", offset < 0
    if run is None or from_end:
        facts = await agent.ask(DescribeConsole(id, measure=from_end))
        run, offset = facts.run, max(facts.sizes[is_stderr] + offset, 0) if from_end else offset
    follow = Follow(id, run, (None, offset) if is_stderr else (offset, None), None, 0)
    deadline, backoff, first = time.monotonic() + wait, Backoff(0.05, 0.4, 2), None
    # The waiting is done here: at the agent it would hold one of the account's few threads for each open page.
    while True:
        progress = await agent.ask(follow)
        if progress.status.counts is not None:
            raise Refused(f"job {id} is a group; ask for the output of one of its members")
        start = offset if progress.run == run else 0
        log, left = _decoded(progress, start, from_end and start > 0), deadline - time.monotonic()
        first = first or log.state
        if log.text or log.complete or (log.state, log.run) != (first, run) or left <= 0:
            return log
        await asyncio.sleep(min(backoff.next_pause(), left))
        if await request.is_disconnected():
            return log


def _decoded(progress: Progress, start: int, may_start_mid_character: bool) -> Log:
    data, state = progress.stdout or progress.stderr, progress.status.state
    complete = state.ended and len(data) < atomic.CHUNK
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tail = _CHARACTER_TAIL.match(data) if may_start_mid_character else None
    text = decoder.decode(data[tail.end() :] if tail else data, final=complete)
    unfinished, _ = decoder.getstate()
    return Log(text=text, offset=start + len(data) - len(unfinished), run=progress.run, state=state, complete=complete)


@router.get("/jobs/{id}/outputs")
async def list_outputs(agent: CallersAgent, id: JobId) -> list[Output]:
    """The output sandbox of a job that has ended. A group has none, but its members do."""
    outputs = await agent.ask(JobOutputs(id))
    contents = _contents(outputs)
    return [_listed(each, contents.get(each.name)) for each in manifest.leaves(outputs)]


def _listed(output: OutputFile, content: OutputFile | None) -> Output:
    shown = content or output
    return Output(
        name=output.name,
        kind="file" if content else "link" if output.link else "folder",
        link=output.link or None,
        size=shown.size,
        sha256=shown.sha256,
        executable=shown.executable,
        mode=shown.mode,
        mtime=None if shown.mtime is None else shown.mtime / 1e9,
    )


@router.get(
    "/jobs/{id}/outputs/{name:file_name}",
    response_class=StreamingResponse,
    responses={200: {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def download_output(agent: CallersAgent, id: JobId, name: str) -> StreamingResponse:
    """Always as an attachment, whatever it holds."""
    outputs = await agent.ask(JobOutputs(id))
    if not (output := _contents(outputs).get(name)):
        listing = f"GET /api/v1/jobs/{quote(id)}/outputs lists them"
        if other := next((each for each in outputs if each.name in (name, f"{name}/")), None):
            what = f"a link to {manifest.shown(manifest.decode(other.link))}" if other.link else "a folder"
            raise Refused(f"that output of job {id} is {what}, and only files can be downloaded; {listing}")
        raise HTTPException(404, f"job {id} has no output of that name; {listing}")
    # No header can carry a byte that is not UTF-8. Spelt out, it still keeps two names apart.
    base = os.fsencode(manifest.decode(name.rpartition("/")[2])).decode(errors="surrogateescape")
    base = re.sub("[\udc80-\udcff]", lambda byte: quote(byte[0], errors="surrogateescape"), base)
    plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", base)
    headers = {
        "Content-Length": str(output.size),
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(base, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(_chunks(agent, output), media_type=_BYTES, headers=headers)


def _contents(outputs: list[OutputFile]) -> dict[str, OutputFile]:
    """The file that each name stands for."""
    files, tree = {each.name: each for each in outputs if manifest.is_file(each)}, manifest.Tree(outputs)
    targets = ((each.name, tree.resolve(each.name)) for each in outputs if each.link)
    return files | {name: files[target] for name, target in targets if target in files}


async def _chunks(agent: Agent, output: OutputFile) -> AsyncIterator[bytes]:
    """A damaged file lacks its last chunk, so that no client takes it for whole."""
    digest, sent = hashlib.sha256(), 0
    while sent < output.size:
        chunk = await agent.ask(jss.ReadFile(output.key, sent)) if output.content is None else output.content[sent:]
        digest.update(chunk)
        sent += len(chunk)
        if not chunk or (sent >= output.size and digest.hexdigest() != output.sha256):
            raise MusterError(f"the stored copy of {output.name!r} is damaged; run the job again")
        yield chunk
