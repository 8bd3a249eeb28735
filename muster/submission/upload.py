"""Getting the inputs of jobs to the JSS: files are sent, and URLs are downloaded there."""

import functools
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import msgspec
from msgspec.structs import replace

import jdl
from jdl import images, pelican
from jdl.groups import Run, Sweep
from jdl.templates import MARK, filled, first_jobs, values_at
from jdl.urls import scheme
from muster.errors import InvalidJob, Refused, describe
from muster.files import atomic, manifest
from muster.messages import jss
from muster.messages.agent import GroupSpec
from muster.messages.work import IMAGE_FILE, InputFile, Origin, Work
from muster.rpc.wire import R, Request
from muster.submission.members import every_input, with_runs


class Call(Protocol):
    def __call__(self, request: Request[R], continued: bool = False) -> R: ...


def send_inputs(
    bodies: Sequence[Work | GroupSpec], sources: Mapping[str, tuple[Path, int]], call: Call
) -> list[Work | GroupSpec]:
    """Upload and download the inputs, each only once. Returns the jobs, with the downloads among their inputs."""
    send_files(sources, call)

    @functools.cache
    def download(url: str, token_file: str) -> InputFile:
        request = jss.Fetch(os.urandom(16).hex(), url, token_file=token_file)
        while not (file := call(request)):
            pass
        return file

    def fetch(url: str, run: Run[Work], member: int = 0) -> InputFile:
        token_file = run.template.description.token_file if scheme(url) in pelican.SCHEMES else None
        return download(url, filled(token_file, values_at(run.columns, member)) if token_file else "")

    def with_image(run: Run[Work]) -> Work:
        """A tag gives way to its digest, so that all members run in one image, at every site and on every day."""
        work, job = run.template, run.template.description
        if images.is_download(job.container_image) and not work.image:
            return replace(work, image=replace(fetch(job.container_image, run), name=IMAGE_FILE))
        if job.transfers_container and (reference := images.reference(job.container_image)):
            pinned = reference._replace(digest=f"sha256:{fetch(job.container_image, run).sha256}")
            return replace(work, description=replace(job, container_image=str(pinned)))
        return work

    def completed(run: Run[Work]) -> Run[Work]:
        if run.template.description.container_image:
            run = replace(run, template=with_image(run))
        work, job = run.template, run.template.description
        urls = list(filter(jdl.is_url, job.input_sandbox))
        varying = [url for url in urls if run.columns and MARK.search(url)]
        common = {url: fetch(url, run) for url in urls if url not in varying}
        fetched = [replace(file, name=job.input_names.get(url) or file.name) for url, file in common.items()]
        if varying:
            own = (
                (*files, *(fetch(url, run, index) for url in filled(varying, values_at(run.columns, index))))
                for index, files in enumerate(work.member_inputs or [()] * run.count)
            )
            work = replace(work, member_inputs=tuple(own))
        return replace(run, template=replace(work, inputs=(*work.inputs, *fetched))) if urls else run

    return [completed(Run(b)).template if isinstance(b, Work) else with_runs(b, completed) for b in bodies]


def send_files(sources: Mapping[str, tuple[Path, int]], call: Call) -> None:
    missing = call(jss.MissingInputs(list(sources))) if sources else []
    for batch in manifest.batches(missing, lambda digest: sources[digest][1]):
        if batch[1:]:
            call(jss.UploadMany({digest: _content_of(*sources[digest]) for digest in batch}))
            continue
        try:
            _upload(batch[0], *sources[batch[0]], call)
        except Refused:  # The JSS may have restarted half-way.
            _upload(batch[0], *sources[batch[0]], call)


def _content_of(path: Path, size: int) -> bytes:
    with _reading(path, size) as file:
        return file.read(size + 1)


def _upload(digest: str, path: Path, size: int, call: Call) -> None:
    transfer = os.urandom(16).hex()
    with _reading(path, size) as file:
        for offset in range(0, size or 1, atomic.CHUNK):
            call(jss.Upload(transfer, digest, size, offset, file.read(atomic.CHUNK)), offset > 0)


@contextmanager
def _reading(path: Path, size: int) -> Iterator[BinaryIO]:
    """An input that is to be read to its end."""
    try:
        with path.open("rb") as file:
            yield file
            changed = file.tell() != size
    except OSError as error:
        raise InvalidJob(f"cannot read the input {describe(error)}") from None
    if changed:
        raise InvalidJob(f"{path} changed while it was being sent; submit again")


def first_descriptions(body: Work | GroupSpec) -> list[jdl.JobDescription]:
    return [work.description for work in first_jobs(body)]


def _content(body: Work | GroupSpec) -> Work | GroupSpec:
    """A job or a group without what may differ when the same submission is repeated."""

    def change(work: Work) -> Work:
        contents = tuple(
            {
                "name": file.name,
                "sha256": manifest.identity(file),
                "size": file.size,
                "executable": file.executable,
                "fetched": file.fetched,
            }
            for file in manifest.leaves(every_input(replace(work, python=None)))
        )
        origin = work.origin and Origin(work.origin.folder, "")
        is_usual = work.is_command and origin and origin.folder == work.deliver_to
        python = work.python and replace(work.python, files=(), interpreter_id=())
        deliver_to = "" if is_usual else work.deliver_to
        return Work(work.description, cast(Any, contents), origin, deliver_to, after=work.after, python=python)

    if isinstance(body, Work):
        return change(body)
    if isinstance(body, Sweep):
        return with_runs(body, lambda run: Run(change(run.template), run.count, run.columns))
    environment = {name: value for name, value in body.environment.items() if name != "HOME"} | {"PATH": ""}
    nodes = tuple(
        replace(node, job=node.job and change(node.job), group=node.group and cast(GroupSpec, _content(node.group)))
        for node in body.nodes
    )
    return replace(body, nodes=nodes, environment=environment, umask=None, soft_limits={}, submitted=0)


def digest_of(work: list[Work | GroupSpec]) -> str:
    """A digest of a submission's content: not of its time, the caller's `PATH` and limits, or its files' times."""
    try:
        content = msgspec.json.encode(list(map(_content, work)))
    except UnicodeEncodeError as error:
        raise InvalidJob(f"{error.object!r} is not valid UTF-8; convert or rename it") from None
    return hashlib.sha256(content).hexdigest()
