"""Reading and submitting a description that came over the web. It sees its uploads, and nothing else of this host."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import msgspec
from starlette.datastructures import UploadFile

import jdl
from jdl.disk import confined
from jdl.groups import with_jobs
from muster import Client
from muster.errors import InvalidJob
from muster.messages.agent import MatchJob
from muster.messages.broker import Matches
from muster.messages.work import Work
from muster.submission.prepare import Preparation, abridged
from muster_portal.errors import TooLarge
from muster_portal.portal import Portal

MOST_UPLOADS = 1000
_NOWHERE = Path("/dev/null/uploads")
"""For a description without uploads: a folder that cannot exist."""
_DEEPEST = 20

Modifier = Callable[[Work], Work]


@asynccontextmanager
async def uploads(portal: Portal, files: Iterable[UploadFile]) -> AsyncIterator[Path]:
    """A private folder that holds these files, until the block ends."""
    chosen = [file for file in files if file.filename]  # A form in which none was chosen sends one without a name.
    if len(chosen) > MOST_UPLOADS:
        raise TooLarge(f"a submission may have {MOST_UPLOADS:,} files; pack them in an archive")
    parent = portal.folder / "uploads"
    parent.mkdir(mode=0o700, exist_ok=True)
    folder = Path(os.path.realpath(tempfile.mkdtemp(dir=parent)))
    try:
        await asyncio.to_thread(_save, chosen, folder, portal.upload_limit)
        yield folder
    finally:
        await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))


def _save(files: list[UploadFile], folder: Path, limit: int) -> None:
    if sum(file.file.seek(0, os.SEEK_END) for file in files) > limit:
        raise TooLarge(f"the files of a submission may have {limit:,} bytes in all; give larger ones as URLs")
    for file in files:
        path = folder / _safe_name(_name_of(file))
        file.file.seek(0)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
                shutil.copyfileobj(file.file, copy)
        except (FileExistsError, NotADirectoryError):
            raise InvalidJob(f"two uploads would both be {file.filename!r}; rename one") from None
        file.file.seek(0)
        if file.file.read(4).startswith((b"#!", b"\x7fELF")):  # An upload carries no mode.
            path.chmod(0o700)


def _name_of(file: UploadFile) -> str:
    """The name with the bytes that were sent. The form's parser reads a name that is not UTF-8 as Latin-1."""
    name, header = file.filename or "", file.headers.get("content-disposition", "")
    is_latin = not name.isascii() and f'filename="{name}"' in header  # Headers are always read so.
    return os.fsdecode(name.encode("latin-1")) if is_latin else name


def _safe_name(name: str) -> str:
    parts, legible = name.split("/"), re.sub("[\udc80-\udcff]", "?", name)
    is_short = legible.isprintable() and len(os.fsencode(name)) <= 255 and len(parts) <= _DEEPEST
    if is_short and not {"", ".", ".."} & {*parts}:
        return name
    raise InvalidJob(f"an upload cannot be named {name[:80]!r}; give it a short relative name, without `..`")


def check(text: str, folder: Path | None = None) -> jdl.Document:
    """Raises `InvalidJob`, whose cause is the `JDLError` if there is one. An input that is missing only warns."""
    with _preparing(folder, lenient=True) as (preparation, base):
        document = preparation.read(text)
        preparation.body(document, base)
        return replace(document, warnings=tuple(_relative(each, base) for each in abridged([*preparation.warnings])))


def match(client: Client, text: str, folder: Path | None = None) -> Matches:
    with _preparing(folder, lenient=True) as (preparation, _):
        for reading in islice(preparation.read(text).samples(), 1):
            return client.ask(MatchJob(reading.description))
    raise InvalidJob("none of this DAG's nodes has a job that can be read yet")


def submit(
    client: Client,
    text: str,
    folder: Path | None = None,
    *,
    hold: bool = False,
    request_id: str | None = None,
    modify: Modifier | None = None,
) -> tuple[str, list[str]]:
    """The new job's id, and the warnings. `modify` changes each job once its input files have been found."""

    def modified(work: Work) -> Work:
        # The modes and times of the portal's copies are not the user's.
        inputs = tuple(msgspec.structs.replace(each, mode=None, mtime=None) for each in work.inputs)
        work = msgspec.structs.replace(work, inputs=inputs)
        return modify(work) if modify else work

    with _preparing(folder, lenient=False) as (preparation, base):
        body = preparation.work(text)
        body = modified(body) if isinstance(body, Work) else with_jobs(body, modified)
        warnings = abridged([*preparation.warnings])
        (job_id,) = client.submit_prepared([body], preparation, warnings.append, hold=hold, request_id=request_id)
        return job_id, [_relative(each, base) for each in warnings]


@contextmanager
def _preparing(folder: Path | None, lenient: bool) -> Iterator[tuple[Preparation, Path]]:
    base = Path(os.path.realpath(folder)) if folder else _NOWHERE
    try:
        with confined(base):
            yield Preparation(base, lenient, agent_is_here=False), base
    except InvalidJob as error:
        cause = error.__cause__
        if isinstance(cause, jdl.JDLError):
            cause.message, cause.file = _relative(cause.message, base), _relative(cause.file, base)
        raise InvalidJob(_relative(str(error), base)) from cause


def _relative(message: str, base: Path) -> str:
    """Hide the path of the uploads' folder from the user."""
    return message.replace(f"{base}/", "").replace(str(base), "the uploads")
