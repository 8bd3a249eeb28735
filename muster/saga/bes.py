"""The back end for `bes+https://`: any BES endpoint, which fetches and returns files through this process."""

import base64
import hashlib
import os
import posixpath
import shutil
import tempfile
import threading
import time
import uuid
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
from jdl.jsdl import write_jsdl_element
from muster.bes import Activity, ActivityState, ActivityStatus, BESClient, Fault, UnknownActivity
from muster.bes.client import is_loopback
from muster.bes.definition import add_umask
from muster.bes.outputs import kept_at
from muster.bes.soap import Element, Malformed
from muster.bes.staging import Share, StagingServer, require_trust
from muster.bes.transfer import Transfer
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
from muster.submission import inputs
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
"""Of a service's URL. They are not sent to the endpoint."""


@dataclass
class _Own:
    """A job that this service submitted."""

    deliveries: Sequence[Delivery]
    streams: tuple[str | None, str | None]
    transfer: Transfer | None = None
    share: Share | None = None
    """For as long as the endpoint needs it."""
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
        self._own: dict[str, _Own] = {}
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
                document = jdl.read(prepared.text)
                assert isinstance(document.body, jdl.Reading)
                job = document.body.description
                who = Submitter.current()
                own = _Own(prepared.deliveries_at(who.time), (job.stdout, job.stderr))
                try:
                    definition = _definition(document, document.body, self._staged(job, own))
                    add_umask(definition, who.umask if self._factory.keeps_outputs else None)
                    once = uuid.uuid4().urn if self._factory.idempotent else None
                    job_id = _id_of(self._client.create(definition, idempotent_id=once))
                except BaseException:
                    self._withdraw(own)
                    raise
                if self._factory.keeps_outputs:  # It has fetched the inputs too.
                    self._withdraw(own)
                    _pending(job_id).save(own.deliveries)
                self._own[job_id] = own
                who.outwait_tick()
            yield job_id

    def _staged(self, job: jdl.JobDescription, own: _Own) -> jdl.JobDescription:
        """The job with URLs of ours in place of this machine's files."""
        names = {entry: job.input_names.get(entry) or jdl.file_name(entry) for entry in job.input_sandbox}
        found, tag = inputs.Sandbox(), os.urandom(6).hex()
        for entry in [entry for entry in job.input_sandbox if not jdl.is_url(entry)]:
            if not Path(entry).exists():
                raise saga.BadParameter(f"the input file {entry} does not exist")
            found.add(names.pop(entry), Path(entry), lambda: "file_transfer")
        found.close()
        outputs = [each.name for each in own.deliveries]
        own.transfer = Transfer.plan(job, found, outputs, self._factory, self._private_folder() / tag, tag)
        if own.transfer.needs_staging:
            self._staging = self._staging or self._serve()
            own.share = self._staging.share()
        if not self._factory.is_muster:  # That fetches them before it answers.
            own.transfer.copy_inputs()
        return own.transfer.expose(structs.replace(job, input_sandbox=tuple(names), input_names=names), own.share)

    def _serve(self) -> StagingServer:
        endpoint, address = self._client.url, self._staging_address
        try:
            require_trust(self._factory, endpoint, address, bool(self._certificate))
            return StagingServer(
                endpoint, address, folder=self._private_folder(), certificate=self._certificate, key=self._key
            )
        except ConfigError as error:
            where = "in a service's URL, these are ?staging=HOST[:PORT]&staging_certificate=FILE"
            raise saga.BadParameter(f"{error}; {where}") from None

    def _private_folder(self) -> Path:
        self._spool = self._spool or Path(tempfile.mkdtemp(prefix="muster-saga-"))
        return self._spool

    def _withdraw(self, own: _Own) -> None:
        if own.share and self._staging:
            self._staging.withdraw(own.share)
        if own.transfer:
            own.transfer.discard()
        own.share = None

    def poll(self, ids: Sequence[str]) -> list[Report | None]:
        with as_saga(), self._lock:
            answers = self._client.statuses(list(map(_activity, ids)))
            return [self._report(job_id, answer) for job_id, answer in zip(ids, answers, strict=True)]

    def _report(self, job_id: str, status: ActivityStatus | Fault) -> Report | None:
        if isinstance(status, UnknownActivity):
            return None
        if isinstance(status, Fault):
            raise status
        own = self._own.get(job_id)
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

    def _finish(self, job_id: str, own: _Own | None, status: ActivityStatus) -> ActivityStatus:
        """Make its deliveries. It has failed if one of those does."""
        activity, rest = _activity(job_id), ""
        if own and own.share and own.transfer:
            status, outputs = own.transfer.collect(self._client, activity, status)
            made = {each: each.make(outputs, own.transfer.tag) for each in own.deliveries}
            if any(each.problem for each in made.values()):
                kept = shutil.move(own.transfer.inbox, Home().folder("saga") / own.transfer.tag)
                rest = f"; what the endpoint sent is in {kept}"
            self._withdraw(own)
        else:
            made = _pending(job_id).make(lambda: kept_at(self._client, activity))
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
                if isinstance(answer, Fault) and answer.kind != "OperationWillBeAppliedEventuallyFault":
                    report = self.poll([job_id])[0]
                    if report and report.state not in c.FINAL:
                        raise answer

    def stream(self, job_id: str, stderr: bool) -> bytes:
        own = self._own.get(job_id, _Own((), (None, None)))
        name = own.streams[stderr]
        delivery = next((each for each in own.deliveries if name and each.name == posixpath.normpath(name)), None)
        if not delivery:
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
                self.poll([job_id for job_id, own in self._own.items() if own.share])
            self._staging.close()
        if self._spool:
            shutil.rmtree(self._spool, ignore_errors=True)
        if stranded := sum(bool(own.share) for own in self._own.values()):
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


def _definition(document: jdl.Document, reading: jdl.Reading, job: jdl.JobDescription) -> Element:
    try:
        definition, _ = write_jsdl_element(replace(document, body=replace(reading, description=job)), hpc_profile=True)
    except jdl.JDLError as error:
        raise saga.BadParameter(error.message) from None
    return definition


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
