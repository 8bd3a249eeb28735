"""The four `JSDL_JOB_*` commands. A job's id names its errand, so any later server of the same home knows it."""

import dataclasses
import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from jdl import JobDescription
from muster.bes.activities import Activity, ActivityState, ActivityStatus, FactoryAttributes
from muster.bes.activity_records import Errand, Record
from muster.bes.client import BESClient
from muster.bes.definition import define
from muster.bes.endpoint import check_staging, client_for, settings_for, staging_for
from muster.bes.gahp.ads import GridJob, read_ad, status_ad
from muster.bes.gahp.protocol import Command
from muster.bes.soap import Fault
from muster.bes.staging import Share, StagingServer
from muster.bes.transfer import Transfer
from muster.errors import InvalidJob, Refused, UnknownJob
from muster.files.delivery import Delivery
from muster.files.manifest import encode
from muster.home import Home
from muster.security.keys import scheduler_id
from muster.submission.inputs import Sandbox
from muster.submission.submitter import Submitter

_ENDED, _CALLED_OFF = "ended", "called-off"
_KEPT = 30 * 86400


class GridJobs:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._desk = home.folder("gahp")
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._servers: dict[str, StagingServer] = {}
        """Under their own addresses, and under the URLs of the endpoints that new jobs use them for."""
        self._shares: dict[Path, tuple[StagingServer, Share]] = {}
        for mark in self._desk.glob(f"*/{_ENDED}"):
            if (
                mark.stat().st_mtime < time.time() - _KEPT
                and not _transfer(errand := Errand(mark.parent)).inbox.exists()
            ):
                errand.forget()

    def commands(self) -> dict[str, Command]:
        return {
            "JSDL_JOB_SUBMIT": Command(self.submit),
            "JSDL_JOB_STATUS": Command(self.status),
            "JSDL_JOB_RECOVER": Command(self.recover),
            "JSDL_JOB_TERMINATE": Command(self.terminate, has_value=False),
        }

    def submit(self, request: str, ad: str) -> str:
        job = read_ad(ad)
        with self._errand(name := _name(job, request, ad)) as errand:
            if (errand.folder / _CALLED_OFF).exists():  # HTCondor submits a job anew when it is released.
                errand.forget()
                errand.record = Record()
            if not errand.record.sent:
                for path in job.inputs.values():
                    if isinstance(path, Path) and not os.path.lexists(path):
                        raise InvalidJob(f"the input {path} does not exist")
                errand.folder.mkdir(exist_ok=True)
                errand.record = Record(ad=ad, submitted=time.time())
            self._send(errand)
        return name

    def recover(self, request: str, ad: str) -> str:
        with self._errand(name := _name(read_ad(ad), request, ad)) as errand:
            if not errand.record.sent:
                raise UnknownJob("this job was never submitted from here; submit it")
            self._send(errand)
        return name

    def status(self, request: str, name: str) -> str:
        with self._errand(name) as errand:
            job, client, activity = self._known(errand)
            [status] = [errand.record.end] if errand.record.end else client.statuses([activity])
            if isinstance(status, Fault):
                raise status
            if status.state.ended:
                self._close(errand)
                status = errand.record.end or _deliver(errand, job, client, activity, status)
            elif errand.folder not in self._shares:
                self._expose(errand, job)
            return status_ad(status)

    def terminate(self, request: str, name: str) -> None:
        with self._errand(name) as errand:
            _, client, activity = self._known(errand)
            [answer] = client.terminate([activity])
            promised = isinstance(answer, Fault) and answer.kind == "OperationWillBeAppliedEventuallyFault"
            if not (answer is True or promised or errand.call_off(client)):
                raise answer or Refused(f"{client.url} has not ended it yet; ask again")
            (errand.folder / _CALLED_OFF).touch()
            self._close(errand)

    @contextmanager
    def _errand(self, name: str) -> Iterator[Errand]:
        """Commands on one job take turns."""
        if not re.fullmatch(r"[0-9a-f]{24}", name):
            raise UnknownJob(f'"{name[:50]}" is not the id of a job; give what JSDL_JOB_SUBMIT returned')
        with self._lock:
            turn = self._turns.setdefault(name, threading.Semaphore())
        with turn:
            yield Errand(self._desk / name)

    def _known(self, errand: Errand) -> tuple[GridJob, BESClient, Activity]:
        if not (activity := errand.activity):
            raise UnknownJob(f"there is no job {errand.folder.name}")
        job = read_ad(errand.record.ad)
        return job, client_for(settings_for(job.url, self._home), self._home), activity

    def _send(self, errand: Errand) -> None:
        if (errand.folder / _ENDED).exists():
            return
        job = read_ad(errand.record.ad)
        client = client_for(settings_for(job.url, self._home), self._home)
        try:
            if errand.activity:
                self._expose(errand, job)
                return
            if errand.record.sent:  # The endpoint may be fetching its inputs.
                self._expose(errand, job)
            factory = client.attributes(resources=False)
            errand.record.transfer = errand.record.transfer or _plan(errand, job, factory)
            if errand.record.transfer.needs_staging:
                check_staging(settings_for(job.url, self._home), factory)
            umask = Submitter.current().umask if factory.keeps_outputs else None
            definition = define(
                self._expose(errand, job), label=errand.record.id, extended=factory.is_muster, umask=umask
            )
            errand.send(client, factory, definition, [scheduler_id(self._home.key_file)])
        finally:
            if not errand.record.sent:
                self._close(errand)
                errand.forget()

    def _expose(self, errand: Errand, job: GridJob) -> JobDescription:
        """The job with the URLs of its inputs and outputs: the same after a restart as before."""
        record, transfer = errand.record, _transfer(errand)
        sources = {url: name for name, url in job.inputs.items() if isinstance(url, str)}
        targets = {name: url for name, url in job.outputs.items() if isinstance(url, str)}
        described = replace(
            job.description, input_sandbox=(*sources,), input_names=sources, output_destinations=targets
        )
        if not transfer.needs_staging:
            return transfer.expose(described, None)
        with self._lock:
            if not (server := self._servers.get(wanted := record.address or job.url)):
                server = staging_for(settings_for(job.url, self._home), self._home, record.address)
                self._servers |= {wanted: server, server.address: server}
                self._servers.setdefault(job.url, server)
        record.address, share = server.address, server.share(record.secret)
        self._shares[errand.folder] = server, share
        return transfer.expose(described, share)

    def _close(self, errand: Errand) -> None:
        (errand.folder / _ENDED).touch()
        _transfer(errand).discard(outputs=False)
        if exposed := self._shares.pop(errand.folder, None):
            exposed[0].withdraw(exposed[1])


def _plan(errand: Errand, job: GridJob, factory: FactoryAttributes) -> Transfer:
    inputs = Sandbox()
    for name, path in job.inputs.items():
        if isinstance(path, Path):
            inputs.add(name, path, lambda: "TransferInput")
    inputs.close()
    transfer = Transfer.plan(job.description, inputs, list(_places(job)), factory, errand.folder, _tag(errand))
    if not factory.is_muster:  # That fetches them before it answers.
        transfer.copy_inputs()
    return transfer


def _transfer(errand: Errand) -> Transfer:
    """A job whose record has none takes each of its outputs by itself."""
    if errand.record.transfer:
        return errand.record.transfer
    outputs = list(_places(read_ad(errand.record.ad))) if errand.record.sent else []
    return Transfer(folder=encode(str(errand.folder)), tag=_tag(errand), sent=outputs)


def _deliver(
    errand: Errand, job: GridJob, client: BESClient, activity: Activity, status: ActivityStatus
) -> ActivityStatus:
    """If that fails, the outputs wait for the next try."""
    record, transfer = errand.record, _transfer(errand)
    status, outputs = transfer.collect(client, activity, status)
    deliveries = [Delivery(name, encode(str(path)), submitted=record.submitted) for name, path in _places(job).items()]
    made = {each: each.make(outputs, transfer.tag) for each in deliveries}
    problems = [each.problem for each in made.values() if each.problem]
    lacks = [what.lack() for what, each in made.items() if not each.path and status.state is ActivityState.FINISHED]
    reason = "; ".join(filter(None, (status.reason, *problems, *lacks, *(each.note for each in made.values()))))
    failed = (problems or lacks) and status.state is ActivityState.FINISHED
    status = dataclasses.replace(status, state=ActivityState.FAILED if failed else status.state, reason=reason)
    if not problems:
        record.end = status
        errand.save()
        transfer.discard()
    return status


def _places(job: GridJob) -> dict[str, Path]:
    return {name: path for name, path in job.outputs.items() if isinstance(path, Path)}


def _tag(errand: Errand) -> str:
    return errand.folder.name[:12]


def _name(job: GridJob, request: str, ad: str) -> str:
    return hashlib.sha256(repr((job.url, job.identity or (request, ad))).encode()).hexdigest()[:24]
