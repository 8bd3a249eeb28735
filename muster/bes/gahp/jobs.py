"""The four `JSDL_JOB_*` commands. A job's id names its record, so any later server of the same home knows it."""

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
from muster.bes.activities import Activity, ActivityState, ActivityStatus
from muster.bes.activity_records import ActivityRecord, RecordData
from muster.bes.driver import JobDriver, gather_inputs
from muster.bes.endpoint import check_staging, client_for, settings_for, staging_for
from muster.bes.gahp.ads import GridJob, read_ad, status_ad
from muster.bes.gahp.protocol import Command
from muster.bes.soap import Fault
from muster.bes.staging import StagingServer
from muster.bes.transfer import INBOX
from muster.errors import InvalidJob, Refused, UnknownJob
from muster.files.delivery import Delivery
from muster.files.manifest import encode
from muster.home import Home
from muster.security.keys import scheduler_id

_ENDED, _CANCELLED = "ended", "called-off"
_KEPT = 30 * 86400


class GridJobs:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._directory = home.folder("gahp")
        self._lock = threading.Lock()
        self._job_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._servers: dict[str, StagingServer] = {}
        """By their own addresses, and by the URLs of the endpoints for whose new jobs they are used."""
        self._exposed: dict[Path, JobDriver] = {}
        """The jobs whose files are being served, by their folders."""
        for mark in self._directory.glob(f"*/{_ENDED}"):
            if mark.stat().st_mtime < time.time() - _KEPT and not (mark.parent / INBOX).exists():
                ActivityRecord(mark.parent).forget()

    def commands(self) -> dict[str, Command]:
        return {
            "JSDL_JOB_SUBMIT": Command(self.submit),
            "JSDL_JOB_STATUS": Command(self.status),
            "JSDL_JOB_RECOVER": Command(self.recover),
            "JSDL_JOB_TERMINATE": Command(self.terminate, has_value=False),
        }

    def submit(self, request: str, ad: str) -> str:
        job = read_ad(ad)
        with self._record(name := _name(job, request, ad)) as record:
            if (record.folder / _CANCELLED).exists():  # HTCondor submits a job anew when it is released.
                record.forget()
                record.data = RecordData()
            if not record.data.sent:
                for path in _local(job.inputs).values():
                    if not os.path.lexists(path):
                        raise InvalidJob(f"the input {path} does not exist")
                record.folder.mkdir(exist_ok=True)
                record.data = RecordData(ad=ad, submitted=time.time())
            self._send(record)
        return name

    def recover(self, request: str, ad: str) -> str:
        with self._record(name := _name(read_ad(ad), request, ad)) as record:
            if not record.data.sent:
                raise UnknownJob("this job was never submitted from here; submit it")
            self._send(record)
        return name

    def status(self, request: str, name: str) -> str:
        with self._record(name) as record:
            job, driver, activity = self._known(record)
            [status] = [record.data.end] if record.data.end else driver.client.statuses([activity])
            if isinstance(status, Fault):
                raise status
            if status.state.ended:
                self._close(driver)
                status = record.data.end or _deliver(driver, job, status)
            elif record.folder not in self._exposed:
                self._expose(driver, job)
            return status_ad(status)

    def terminate(self, request: str, name: str) -> None:
        with self._record(name) as record:
            _, driver, activity = self._known(record)
            [answer] = driver.client.terminate([activity])
            if not (answer is True or (isinstance(answer, Fault) and answer.deferred) or driver.cancel()):
                raise answer or Refused(f"{driver.client.url} has not ended it yet; ask again")
            (record.folder / _CANCELLED).touch()
            self._close(driver)

    @contextmanager
    def _record(self, name: str) -> Iterator[ActivityRecord]:
        """Commands on one job run one at a time."""
        if not re.fullmatch(r"[0-9a-f]{24}", name):
            raise UnknownJob(f'"{name[:50]}" is not the id of a job; give what JSDL_JOB_SUBMIT returned')
        with self._lock:
            job_lock = self._job_locks.setdefault(name, threading.Semaphore())
        with job_lock:
            yield ActivityRecord(self._directory / name)

    def _open(self, record: ActivityRecord) -> tuple[GridJob, JobDriver]:
        job = read_ad(record.data.ad)
        client = client_for(settings_for(job.url, self._home), self._home)
        driver = JobDriver(client, record, record.folder.name[:12])
        if record.data.sent and not record.data.transfer:  # An earlier release had each output sent by itself.
            driver.transfer.sent = list(_local(job.outputs))
        return job, driver

    def _known(self, record: ActivityRecord) -> tuple[GridJob, JobDriver, Activity]:
        if not record.activity:
            raise UnknownJob(f"there is no job {record.folder.name}")
        return *self._open(record), record.activity

    def _send(self, record: ActivityRecord) -> None:
        if (record.folder / _ENDED).exists():
            return
        job, driver = self._open(record)
        try:
            if record.data.sent:  # The endpoint may be fetching its inputs.
                self._expose(driver, job)
            if record.activity:
                return
            factory = driver.client.attributes(resources=False)
            if not record.data.transfer:
                inputs = gather_inputs(_local(job.inputs), "TransferInput")
                driver.plan(job.description, inputs, list(_local(job.outputs)), factory, copy=True)
                record.data.transfer = driver.transfer
            if driver.transfer.needs_staging:
                check_staging(settings_for(job.url, self._home), factory)
            driver.send(self._expose(driver, job), factory, [scheduler_id(self._home.key_file)])
        finally:
            if not record.data.sent:
                self._close(driver)
                record.forget()

    def _expose(self, driver: JobDriver, job: GridJob) -> JobDescription:
        sources = {url: name for name, url in job.inputs.items() if isinstance(url, str)}
        targets = {name: url for name, url in job.outputs.items() if isinstance(url, str)}
        described = replace(
            job.description, input_sandbox=(*sources,), input_names=sources, output_destinations=targets
        )
        exposed = driver.expose(described, lambda: self._server(job.url, driver.record.data.address))
        self._exposed[driver.record.folder] = driver
        return exposed

    def _server(self, url: str, address: str) -> StagingServer:
        """`address` is where the job's files were served before, if anywhere."""
        with self._lock:
            if not (server := self._servers.get(address or url)):
                server = staging_for(settings_for(url, self._home), self._home, address)
                self._servers |= {address or url: server, server.address: server}
                self._servers.setdefault(url, server)
            return server

    def _close(self, driver: JobDriver) -> None:
        (driver.record.folder / _ENDED).touch()
        self._exposed.pop(driver.record.folder, driver).withdraw(keep_outputs=True)


def _deliver(driver: JobDriver, job: GridJob, status: ActivityStatus) -> ActivityStatus:
    """If a delivery fails, the outputs are kept for the next try."""
    record, places = driver.record, _local(job.outputs)
    deliveries = [Delivery(name, encode(str(path)), submitted=record.data.submitted) for name, path in places.items()]
    status, made = driver.deliver(status, deliveries)
    problems = [each.problem for each in made.values() if each.problem]
    lacks = [what.lack() for what, each in made.items() if not each.path and status.state is ActivityState.FINISHED]
    reason = "; ".join(filter(None, (status.reason, *problems, *lacks, *(each.note for each in made.values()))))
    failed = (problems or lacks) and status.state is ActivityState.FINISHED
    status = dataclasses.replace(status, state=ActivityState.FAILED if failed else status.state, reason=reason)
    if not problems:
        record.data.end = status
        record.save()
        driver.withdraw()
    return status


def _local(places: dict[str, Path | str]) -> dict[str, Path]:
    return {name: path for name, path in places.items() if isinstance(path, Path)}


def _name(job: GridJob, request: str, ad: str) -> str:
    return hashlib.sha256(repr((job.url, job.identity or (request, ad))).encode()).hexdigest()[:24]
