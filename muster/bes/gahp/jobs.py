"""The four `JSDL_JOB_*` commands. A job's id names its errand, so any later server of the same home knows it."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from muster import config
from muster.bes.activities import Activity
from muster.bes.client import BESClient
from muster.bes.definition import define
from muster.bes.endpoint import check_staging, client_for, staging_for
from muster.bes.errands import Errand, Record
from muster.bes.gahp.ads import GridJob, read_ad, status_ad
from muster.bes.gahp.protocol import Command
from muster.bes.soap import Fault
from muster.bes.staging import Share, StagingServer
from muster.errors import InvalidJob, Refused, UnknownJob
from muster.home import Home
from muster.keys import scheduler_id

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
            if mark.stat().st_mtime < time.time() - _KEPT:
                Errand(mark.parent).forget()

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
                    if isinstance(path, Path) and not path.is_file():
                        raise InvalidJob(f"the input {path} does not exist")
                errand.folder.mkdir(exist_ok=True)
                errand.record.ad = ad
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
            [status] = client.statuses([activity])
            if isinstance(status, Fault):
                raise status
            if status.state.ended:
                self._close(errand)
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
        return job, client_for(self._site(job.url), self._home), activity

    def _site(self, url: str) -> config.SiteConfig:
        """Credentials go only to the URL that they were configured for."""
        sites = config.load(self._home.config_file).sites.values()
        return next((site for site in sites if site.url == url), config.SiteConfig(url=url))

    def _send(self, errand: Errand) -> None:
        if (errand.folder / _ENDED).exists():
            return
        job = read_ad(errand.record.ad)
        client = client_for(self._site(job.url), self._home)
        try:
            sources, targets = self._expose(errand, job)
            if not errand.activity:
                factory, label = client.attributes(resources=False), errand.record.id
                if errand.folder in self._shares:
                    check_staging(self._site(job.url), factory)
                definition = define(
                    job.description, sources, targets, programs=job.programs, label=label, extended=factory.is_muster
                )
                errand.send(client, factory, definition, [scheduler_id(self._home.key_file)])
        finally:
            if not errand.record.sent:
                self._close(errand)
                errand.forget()

    def _expose(self, errand: Errand, job: GridJob) -> tuple[dict[str, str], dict[str, str]]:
        """The URLs of its inputs and outputs: the same after a restart as before."""
        record, places = errand.record, (*job.inputs.values(), *job.outputs.values())
        if not any(isinstance(place, Path) for place in places):
            return {name: str(url) for name, url in job.inputs.items()}, {n: str(u) for n, u in job.outputs.items()}
        with self._lock:
            if not (server := self._servers.get(wanted := record.address or job.url)):
                server = staging_for(self._site(job.url), self._home, record.address)
                self._servers |= {wanted: server, server.address: server}
                self._servers.setdefault(job.url, server)
        record.address, share = server.address, server.share(record.secret)
        self._shares[errand.folder] = server, share
        sources = {name: share.offer(each) if isinstance(each, Path) else each for name, each in job.inputs.items()}
        targets = {name: share.expect(each) if isinstance(each, Path) else each for name, each in job.outputs.items()}
        return sources, targets

    def _close(self, errand: Errand) -> None:
        (errand.folder / _ENDED).touch()
        if exposed := self._shares.pop(errand.folder, None):
            exposed[0].withdraw(exposed[1])


def _name(job: GridJob, request: str, ad: str) -> str:
    return hashlib.sha256(repr((job.url, job.identity or (request, ad))).encode()).hexdigest()[:24]
