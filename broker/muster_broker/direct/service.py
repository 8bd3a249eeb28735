"""The direct submission service: it wires the parts, commits, follows the JSS, and answers members."""

import asyncio
import heapq
import logging
import time
from pathlib import Path

from msgspec.structs import replace

from muster.config.logins import paired_home
from muster.errors import MusterError, Refused, UnknownJob
from muster.events import Event
from muster.messages import direct as m
from muster.messages.agent import ActionResult, JobStatus
from muster.messages.federation import Identity
from muster.messages.jss import ReadStreams
from muster.messages.retention import Expiring, ExpiringJobs, Fetched, Warned
from muster.messages.work import OutputFile
from muster.runtime import faults
from muster.runtime.group_commit import Committer
from muster.storage import retention
from muster_broker.calendar.handlers import CalendarHandlers
from muster_broker.context import Context
from muster_broker.direct import sandboxes
from muster_broker.direct.admission import Admission
from muster_broker.direct.dispatcher import Dispatcher, Parts
from muster_broker.direct.model import Job
from muster_broker.direct.paired_jss import PairedJSS
from muster_broker.direct.queue import CANCELLED, DirectQueue, rename_sites
from muster_broker.direct.retention import Retention
from muster_broker.direct.store import Store
from muster_broker.matching.handlers import Matching
from muster_broker.membership import Membership

log = logging.getLogger("direct")

_MOST_LISTED = 2000
_WATCH_INTERVAL = 1.0


class DirectService:
    def __init__(
        self, folder: Path, context: Context, membership: Membership, matching: Matching, calendar: CalendarHandlers
    ) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._context = context
        self._store = store = Store(folder / "direct.db")
        self._queue = queue = DirectQueue(f"https://{store.host}:9000/{store.stem}", *store.load())
        for uri, reason in faults.blamed_jobs(context.lifecycle.folder).items():
            if job := queue.by_uri.get(uri):
                queue.abort_faulty(job, reason, time.time())
                store.commit(queue.take())
        faults.forget(context.lifecycle.folder)
        self._committer = Committer(self._tick, context.lifecycle.fail)
        self._sandboxes = sandboxes.Sandboxes(folder)
        self._sandboxes.keep_only_inputs_of((job.owner.key, job.request) for job in queue.by_uri.values())
        self._jss = PairedJSS(paired_home(context.lifecycle.home))
        self._parts = Parts(context, membership, matching, calendar, queue, self._committer, self._sandboxes, self._jss)
        self._admission = Admission(self._parts, store)
        self._dispatchers: dict[str, Dispatcher] = {}

    def _tick(self) -> None:
        if changes := self._queue.take():
            self._store.commit(changes)
        for job in (job for job in changes.jobs.values() if job.state.ended):
            self._context.lifecycle.spawn(asyncio.to_thread(self._sandboxes.drop_inputs, job.owner.key, job.request))

    async def run(self) -> None:
        """Runs until it is cancelled as the broker stops, and then stops the JSS too."""
        lifecycle, last_error = self._context.lifecycle, ""
        for job in self._queue.by_uri.values():
            self._wake(job.owner)
        for account in self._queue.accounts.values():
            self._wake(account.owner)
        lifecycle.spawn(self._take_notices())
        lifecycle.spawn(self._take_news())
        lifecycle.spawn(self._run_retention())
        try:
            while True:
                try:
                    await self._jss.keep_up(self._context.settings)
                    last_error = ""
                except MusterError as error:
                    if str(error) != last_error:
                        log.warning("%s", error)
                    last_error = str(error)
                await self._admission.sweep()
                await asyncio.sleep(_WATCH_INTERVAL)
        finally:
            self._jss.stop()

    def _wake(self, owner: Identity) -> None:
        async def serve(dispatcher: Dispatcher) -> None:
            await dispatcher.run()
            del self._dispatchers[owner.key]

        if owner.key not in self._dispatchers:
            self._dispatchers[owner.key] = Dispatcher(self._parts, owner)
            self._context.lifecycle.spawn(serve(self._dispatchers[owner.key]))
        self._dispatchers[owner.key].news.set()

    async def _run_retention(self) -> None:
        old_jobs = Retention(self._store, self._sandboxes, self._jss)
        async for settings in retention.rounds(self._context.lifecycle.home.config_file):
            await old_jobs.round(settings, time.time())

    async def _take_news(self) -> None:
        while True:
            await self._context.news.wait(3600)
            for dispatcher in self._dispatchers.values():
                dispatcher.news.set()

    async def _take_notices(self) -> None:
        while True:
            await self._committer.committed.until(lambda: self._queue.by_uri, 3600)
            try:
                notices = await self._jss.notices()
            except MusterError:
                await asyncio.sleep(0.25)
                continue
            owners = [job.owner for notice in notices if (job := self._queue.by_uri.get(notice.uri))]
            with self._committer.changing():
                for notice in notices:
                    self._queue.hear(notice, time.time())
            await self._committer.commit()
            for owner in owners:
                self._wake(owner)

    # Members' requests.

    async def submit(self, member: Identity, request: m.DirectSubmit) -> m.Receipt:
        if isinstance(answer := await self._admission.submit(member, request), list):
            return m.Receipt(None, answer)
        self._wake(member)
        return m.Receipt(answer.status())

    async def upload(self, member: Identity, request: m.DirectUpload) -> bool:
        return await self._admission.upload(member, request)

    async def _job(self, member: Identity, name: str) -> Job:
        """A member's job: the record in memory, if the job has not ended."""
        await asyncio.sleep(0)  # One request may name thousands.
        await self._committer.settled()
        if not (job := self._store.find(member.key, name)):
            raise UnknownJob(f"you have no job {name} at the broker; `muster broker status` lists yours")
        return self._queue.by_uri.get(job.uri, job)

    async def status(self, member: Identity, request: m.DirectStatus) -> list[JobStatus]:
        if not request.ids:
            await self._committer.settled()
            return self._store.latest(member.key, _MOST_LISTED)
        uris = {(await self._job(member, name)).uri for name in request.ids} if request.patience else set()
        await self._committer.committed.until(lambda: self._queue.by_uri.keys().isdisjoint(uris), request.patience)
        return [(await self._job(member, name)).status() for name in request.ids]

    async def cancel(self, member: Identity, request: m.DirectCancel) -> list[ActionResult]:
        results = []
        for name in request.ids:
            try:
                job = await self._job(member, name)
            except UnknownJob as error:
                results.append(ActionResult(name, False, None, str(error)))
                continue
            with self._committer.changing():
                self._queue.stop(job, CANCELLED, time.time())
            ok = not job.state.ended or job.state is CANCELLED.state
            said = "cancelling" if not job.state.ended else "cancelled" if ok else f"it has ended, as {job.state}"
            results.append(ActionResult(name, ok, job.state, said))
        await self._committer.commit()
        self._wake(member)
        return results

    async def events(self, member: Identity, request: m.DirectEvents) -> list[Event]:
        """The broker's and the JSS's events share one clock. Each side's own order holds even if that steps back."""
        job = await self._job(member, request.id)
        ours, theirs = self._store.history(job.uri), await self._jss.events(job.uri) if job.dispatch_number else []
        sites = {site for each in ours for site in str(each.details.get("sites") or "").split(",") if site}
        for each in theirs:
            each.details.pop("jobs", None)  # That counts other members' too.
            each.details |= {k: rename_sites(job, v, sites) for k, v in each.details.items() if isinstance(v, str)}
        merged = heapq.merge(ours, theirs, key=lambda each: each.time)
        return [replace(each, sequence=number) for number, each in enumerate(merged, 1)]

    async def _output_folder(self, member: Identity, name: str) -> Path:
        if not (job := await self._job(member, name)).state.ended:
            raise Refused(f"job {name} is {job.state}, so it has no output yet; see `muster broker wait {name}`")
        return self._sandboxes.outputs(member.key, job.request, job.dispatch_number)

    async def outputs(self, member: Identity, request: m.DirectOutputs) -> list[OutputFile]:
        return await asyncio.to_thread(sandboxes.list_outputs, await self._output_folder(member, request.id))

    async def read(self, member: Identity, request: m.DirectRead) -> bytes:
        folder = await self._output_folder(member, request.id)
        return await asyncio.to_thread(sandboxes.read_output, folder, request.key, request.offset)

    async def logs(self, member: Identity, request: m.DirectLogs) -> bytes:
        job = await self._job(member, request.id)
        offsets = (None, request.offset) if request.stderr else (request.offset, None)
        if not (dispatch_number := job.dispatch_number):
            return b""
        out, err = await self._jss.request(ReadStreams(job.uri, dispatch_number, offsets))
        job = await self._job(member, request.id)  # Its record may have changed meanwhile.
        read = job.read.after(dispatch_number, offsets, (len(out), len(err)))
        if dispatch_number == job.dispatch_number and read != job.read:
            with self._committer.changing():
                self._store.expiry.reconsider(job.number)
                self._queue.note_read(job, read)
        return out + err

    async def fetched(self, member: Identity, request: Fetched) -> None:
        if (job := await self._job(member, request.id)).ended_at is not None:
            with self._store.sql.atomic():
                self._store.expiry.fetched(job.number, job.ended_at)
                self._store.expiry.reconsider(job.number)

    async def expiring(self, member: Identity, request: Expiring) -> ExpiringJobs | None:
        return self._store.expiry.expiring(member.key, time.time(), self._context.settings.retention)

    async def warned(self, member: Identity, request: Warned) -> None:
        self._store.expiry.warned(member.key, request.mark, time.time())
