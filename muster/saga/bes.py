"""The back end for `bes+https://`: any BES endpoint, which fetches and returns files through this process."""

import base64
import hashlib
import os
import posixpath
import shutil
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from lxml import etree
from msgspec import structs

import jdl
from muster.bes import Activity, ActivityState, ActivityStatus, BESClient, Fault, UnknownActivity
from muster.bes.activity_records import ActivityRecord
from muster.bes.client import is_loopback
from muster.bes.driver import JobDriver, gather_inputs
from muster.bes.outputs import kept_at
from muster.bes.soap import Malformed
from muster.bes.staging import StagingServer, require_trust
from muster.errors import ConfigError, NotAuthorized
from muster.files.delivery import Delivered, Delivery
from muster.files.manifest import decode
from muster.home import Home
from muster.saga import constants as c
from muster.saga import exceptions as saga
from muster.saga.backend import Action, Report, as_saga
from muster.saga.pending_deliveries import PendingDeliveries, report_problems
from muster.saga.session import Context, Session
from muster.saga.translation import PreparedJob, Target
from muster.saga.url import Url
from muster.submission.submitter import Submitter

_STATES = {
    ActivityState.PENDING: c.PENDING,
    ActivityState.RUNNING: c.RUNNING,
    ActivityState.FINISHED: c.DONE,
    ActivityState.FAILED: c.FAILED,
    ActivityState.CANCELLED: c.CANCELED,
}
_LONGEST_REFERENCE = 1 << 20
_OPTIONS = ("staging", "staging_certificate", "staging_key")
"""The options in a service's URL that are not sent to the endpoint."""


@dataclass
class _Submitted:
    """A job that this service submitted."""

    driver: JobDriver
    deliveries: Sequence[Delivery]
    streams: tuple[str | None, str | None]
    made: dict[Delivery, Delivered] = field(default_factory=dict)
    end: ActivityStatus | None = None
    started: float | None = None
    finished: float | None = None


class BESBackend:
    target = Target()
    longest_pause = 2.0

    def __init__(self, url: Url, session: Session) -> None:
        options = dict(parse_qsl(url.query))
        self._staging_address, self._certificate, self._key = (os.path.expanduser(options.get(n, "")) for n in _OPTIONS)
        self._staging: StagingServer | None = None
        self._spool: Path | None = None
        self._submitted: dict[str, _Submitted] = {}
        self._lock = threading.Lock()
        with as_saga():
            self._client = _client(url, session)
            try:
                self._factory = self._client.attributes(resources=False)
            except NotAuthorized as error:
                raise saga.AuthenticationFailed(f"{error}; give the session a UserPass or X509 context") from error

    def serves(self, url: Url) -> bool:
        return _endpoint(url) == self._client.url

    def submit(self, jobs: Sequence[PreparedJob]) -> Iterator[str]:
        for prepared in jobs:
            with as_saga(), self._lock:
                job, submitter, tag = jdl.read_job(prepared.text).description, Submitter.current(), os.urandom(6).hex()
                driver = JobDriver(self._client, ActivityRecord(self._private_folder() / tag, on_disk=False), tag)
                own = _Submitted(driver, prepared.deliveries_at(submitter.time), (job.stdout, job.stderr))
                try:
                    job_id = _id_of(driver.send(self._staged(job, own), self._factory, extended=True))
                except BaseException:
                    driver.withdraw()
                    raise
                if self._factory.keeps_outputs:  # Such an endpoint has fetched the inputs too.
                    driver.withdraw()
                    _pending(job_id).save(own.deliveries)
                self._submitted[job_id] = own
                submitter.wait_for_file_clock()
            yield job_id

    def _staged(self, job: jdl.JobDescription, own: _Submitted) -> jdl.JobDescription:
        """The job with URLs of ours in place of this machine's files."""
        urls, paths = {}, {}
        for entry in job.input_sandbox:
            name = job.input_names.get(entry) or jdl.file_name(entry)
            if jdl.is_url(entry):
                urls[entry] = name
            elif Path(entry).exists():
                paths[name] = Path(entry)
            else:
                raise saga.BadParameter(f"the input file {entry} does not exist")
        outputs = [each.name for each in own.deliveries]
        own.driver.plan(job, gather_inputs(paths, "file_transfer"), outputs, self._factory, copy=True)
        return own.driver.expose(structs.replace(job, input_sandbox=tuple(urls), input_names=urls), self._serve)

    def _serve(self) -> StagingServer:
        endpoint, address = self._client.url, self._staging_address
        try:
            require_trust(self._factory, endpoint, address, bool(self._certificate))
            self._staging = self._staging or StagingServer(
                endpoint, address, folder=self._private_folder(), certificate=self._certificate, key=self._key
            )
            return self._staging
        except ConfigError as error:
            where = "in a service's URL, these are ?staging=HOST[:PORT]&staging_certificate=FILE"
            raise saga.BadParameter(f"{error}; {where}") from None

    def _private_folder(self) -> Path:
        self._spool = self._spool or Path(tempfile.mkdtemp(prefix="muster-saga-"))
        return self._spool

    def poll(self, ids: Sequence[str]) -> list[Report | None]:
        with as_saga(), self._lock:
            answers = self._client.statuses(list(map(_activity, ids)))
            return [self._report(job_id, answer) for job_id, answer in zip(ids, answers, strict=True)]

    def _report(self, job_id: str, status: ActivityStatus | Fault) -> Report | None:
        if isinstance(status, UnknownActivity):
            return None
        if isinstance(status, Fault):
            raise status
        own = self._submitted.get(job_id)
        if status.state.ended:
            status = (own and own.end) or self._finish(job_id, own, status)
        finished = status.state is ActivityState.FINISHED
        exit_code = 0 if status.exit_code is None and finished else status.exit_code
        state, reason = _STATES[status.state], status.reason
        if finished and exit_code:  # In BES, that is no failure.
            state, reason = c.FAILED, reason or f"the program exited with code {exit_code}"
        report = Report(state, f"bes:{status.state}", reason, exit_code=exit_code)
        if not own:
            return report
        # BES tells no times, so these are when the changes were seen.
        if status.state is ActivityState.RUNNING or exit_code is not None:
            own.started = own.started or time.time()
        if status.state.ended:
            own.end, own.finished = status, own.finished or time.time()
        return replace(report, started=own.started, finished=own.finished)

    def _finish(self, job_id: str, own: _Submitted | None, status: ActivityStatus) -> ActivityStatus:
        """Make the job's deliveries. The job has failed if one of them does."""
        rest = ""
        if own and own.driver.staging:
            status, made = own.driver.deliver(status, own.deliveries)
            if any(each.problem for each in made.values()):
                kept = shutil.move(own.driver.transfer.inbox, Home().folder("saga") / own.driver.transfer.tag)
                rest = f"; what the endpoint sent is in {kept}"
            own.driver.withdraw()
        else:
            made = _pending(job_id).make(lambda: kept_at(self._client, _activity(job_id)))
        if own:
            own.made = made
        if (problem := report_problems(made)) and status.state is ActivityState.FINISHED and not status.exit_code:
            return replace(status, state=ActivityState.FAILED, reason=problem + rest, exit_code=0)
        is_news = problem and status.state is not ActivityState.CANCELLED and (rest or not status.exit_code)
        return replace(status, reason=f"{status.reason}; {problem}{rest}".lstrip("; ")) if is_news else status

    def ids(self) -> list[str]:
        with as_saga():
            return list(map(_id_of, self._client.attributes(activities=True, resources=False).activities))

    def control(self, action: Action, ids: Sequence[str], signal: int = 0) -> None:
        if action != "cancel":
            raise saga.NotImplemented(f"BES cannot {action} a job; a muster:// service can")
        with as_saga():
            for job_id, answer in zip(ids, self._client.terminate(list(map(_activity, ids))), strict=True):
                if isinstance(answer, Fault) and not answer.deferred:
                    report = self.poll([job_id])[0]
                    if report and report.state not in c.FINAL:
                        raise answer

    def stream(self, job_id: str, stderr: bool) -> bytes:
        own = self._submitted.get(job_id)
        name = own and own.streams[stderr]
        delivery = own and name and next((d for d in own.deliveries if d.name == posixpath.normpath(name)), None)
        if not (own and delivery):
            attribute = "error" if stderr else "output"
            raise saga.NotImplemented(f"BES has no streams; set jd.{attribute} to a file that comes back")
        if not own.finished:
            raise saga.IncorrectState("BES sends a job's output only when it has ended; wait for it")
        path = own.made[delivery].path if delivery in own.made else decode(delivery.path)
        with as_saga():
            return Path(path).read_bytes() if path else b""

    def log(self, job_id: str) -> str:
        report = self.poll([job_id])[0]
        return report.reason if report else ""

    def close(self) -> None:
        if self._staging:
            with suppress(saga.SagaException):
                self.poll([job_id for job_id, own in self._submitted.items() if own.driver.staging])
            self._staging.close()
        if self._spool:
            shutil.rmtree(self._spool, ignore_errors=True)
        if stranded := sum(bool(own.driver.staging) for own in self._submitted.values()):
            warnings.warn(f"jobs that have not ended can no longer transfer their files: {stranded}", stacklevel=4)


def _pending(job_id: str) -> PendingDeliveries:
    return PendingDeliveries(Home(), hashlib.sha256(job_id.encode()).hexdigest()[:12])


def _endpoint(url: Url) -> str:
    plain = Url(url)
    plain.scheme, plain.username, plain.password = url.scheme.removeprefix("bes+"), None, None
    plain.query = urlencode([pair for pair in parse_qsl(url.query, keep_blank_values=True) if pair[0] not in _OPTIONS])
    return str(plain)


def _client(url: Url, session: Session) -> BESClient:
    endpoint = _endpoint(url)
    if endpoint.startswith("http:") and not is_loopback(url.host or ""):
        raise saga.IncorrectURL(f"jobs would travel to {url.host} in the clear; use bes+https://")
    contexts = {context.type.lower(): context for context in session.contexts}
    login, x509 = (contexts.get(kind.lower(), Context(kind)) for kind in ("UserPass", "X509"))
    certificate, key = (x509.user_proxy, None) if x509.user_proxy else (x509.user_cert, x509.user_key)
    paths = (certificate, key, x509.cert_repository or login.cert_repository)
    certificate, key, ca = (
        (path and endpoint.startswith("https:") and os.path.expanduser(path)) or None for path in paths
    )
    username, password = url.username or login.user_id, url.password or login.user_pass
    return BESClient(endpoint, username=username, password=password, certificate=certificate, key=key, ca=ca)


def _id_of(activity: Activity) -> str:
    """The whole reference, so that any process can use it, in a form that does not depend on its layout."""
    text = etree.canonicalize(str(activity), rewrite_prefixes=True, strip_text=True)
    return base64.urlsafe_b64encode(zlib.compress(text.encode())).decode()


def _activity(job_id: str) -> Activity:
    try:
        text = zlib.decompressobj().decompress(base64.urlsafe_b64decode(job_id), _LONGEST_REFERENCE)
        return Activity.parse(text.decode())
    except (ValueError, zlib.error, Malformed):
        raise saga.DoesNotExist(f"{job_id} names no activity of a BES endpoint") from None
