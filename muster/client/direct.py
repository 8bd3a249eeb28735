"""A member's client for direct submission. It talks to the broker alone, and starts no daemon."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from msgspec import structs
from msgspec.structs import replace

import jdl
from jdl.glite.attributes import canonical
from muster.config.peers import broker_peer
from muster.config.settings import load_config
from muster.errors import InvalidJob, Refused, Timeout, Unreachable
from muster.files import atomic
from muster.files.fetch import Fetch
from muster.files.landing import Lander, Replaceable
from muster.home import Home
from muster.messages import direct as m
from muster.messages.agent import JobStatus
from muster.messages.retention import Fetched
from muster.messages.work import Work
from muster.policy.direct import objections
from muster.rpc.blocking import BlockingChannel
from muster.rpc.wire import R, Request, encode
from muster.submission.prepare import Preparation

_TIMEOUT = 120.0
_RESTART_TIMEOUT = 15.0
"""How long to wait for a broker that has answered before, and may be restarting."""
_LARGEST_JOB = 3 << 20
_RESOLVED_LOCALLY = ("inputsandbox", "inputsandboxbaseuri", "inputrenames", "initialdirectory", "idplaceholder")


class DirectClient:
    def __init__(self, home: Home, on_warning: Callable[[str], None]) -> None:
        settings = load_config(home.config_file).broker
        if not settings.address:
            raise Refused("direct submission needs a shared broker; join one with `muster broker join ADDRESS KEY`")
        self._channel = BlockingChannel(broker_peer(home, settings))
        self._warn = on_warning
        self._has_answered = False

    def close(self) -> None:
        self._channel.close()

    def ask(self, request: Request[R]) -> R:
        deadline = None
        while True:
            try:
                answer = self._channel.call(request, _TIMEOUT)
            except Unreachable:
                deadline = deadline or time.monotonic() + _RESTART_TIMEOUT
                if not self._has_answered or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
            else:
                self._has_answered = True
                return answer

    def submit(self, file: Path, request_id: str | None = None) -> JobStatus:
        """Returns once the job and its inputs are on the broker's disk."""
        preparation = Preparation(agent_is_here=False)
        work = prepare(preparation, file)
        for warning in preparation.warnings:
            self._warn(warning)
        inputs = tuple(replace(file, path="") for file in work.inputs)  # Where they lie is not the broker's to know.
        request = m.DirectSubmit(request_id or secrets.token_hex(16), work.description, inputs)
        if len(encode(request)) > _LARGEST_JOB:
            raise InvalidJob(f"{file}: a job and its list of files may have {_LARGEST_JOB >> 20} MB; use an archive")
        try:
            while not (receipt := self.ask(request)).job:
                for digest in receipt.missing:
                    if not self._upload(request.request, digest, *preparation.sources[digest]):
                        break
        except InvalidJob as error:
            raise InvalidJob(f"{file}: {error}") from None
        except Unreachable as error:
            raise Unreachable(
                f"{error}. To try again with no risk of two jobs: --request-id {request.request}"
            ) from None
        return receipt.job

    def _upload(self, request: str, digest: str, path: Path, size: int) -> bool:
        with path.open("rb") as file:
            for offset in range(0, size, atomic.CHUNK):
                if len(data := file.read(wanted := min(atomic.CHUNK, size - offset))) < wanted:
                    raise Refused(f"{path} changed while it was being sent; submit again")
                if not self.ask(m.DirectUpload(request, digest, offset, data)):
                    return False
        return True

    def wait(self, ids: Sequence[str], timeout: float | None = None) -> list[JobStatus]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        jobs = self.ask(m.DirectStatus(list(ids)))
        while active := [job.id for job in jobs if not job.state.ended]:
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"after {timeout:g} s, job {', '.join(active)} has not ended")
            jobs = self.ask(m.DirectStatus(list(ids), min(left, 30)))
        return jobs

    def output(self, job: JobStatus, folder: Path, force: bool) -> Fetch:
        def read(key: str, offset: int) -> bytes:
            return self.ask(m.DirectRead(job.id, key, offset))

        fetch = Fetch(f"muster broker output {job.id}")
        rule = Replaceable(datetime.fromisoformat(job.submitted_at).timestamp(), everything=force)
        fetch.add(self.ask(m.DirectOutputs(job.id)), folder, Lander(str(folder), job.id, rule), read)
        if fetch.is_whole:
            self.ask(Fetched(job.id))
        return fetch

    def logs(self, job_id: str, stderr: bool) -> Iterator[bytes]:
        offset = 0
        while chunk := self.ask(m.DirectLogs(job_id, stderr, offset)):
            offset += len(chunk)
            yield chunk


def prepare(preparation: Preparation, file: Path) -> Work:
    """Read the job and find its inputs. The description keeps no path of this machine."""
    document = preparation.read(file)
    if not isinstance(reading := document.body, jdl.Reading):
        raise InvalidJob(
            f"{file}: the broker takes single jobs, and this is of type {document.type}; use `muster submit`"
        )
    if document.after:
        raise InvalidJob(f"{file}: the broker keeps no job waiting for another; use `muster submit`")
    job = reading.description
    job = structs.replace(
        job,
        input_sandbox=tuple(filter(jdl.is_url, job.input_sandbox)),
        input_names={},
        attributes={key: text for key, text in job.attributes.items() if canonical(key) not in _RESOLVED_LOCALLY},
    )
    for field, objection in objections(job):
        raise InvalidJob(f"{reading.locate(field)}: {objection}")
    work = preparation.body(document, file.parent)
    assert isinstance(work, Work)
    if work.python:
        raise InvalidJob(f"{work.python.path}: the broker installs no packages for a script; use `muster submit`")
    return Work(job, work.inputs)
