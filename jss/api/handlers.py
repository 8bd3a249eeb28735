"""The JSS's answers to its clients' requests."""

import asyncio
import math
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

import jdl
from jdl import images
from jss.api import job_submit
from jss.api.outputs import OutputHandlers
from jss.api.site_cache import SiteCacheHandlers
from jss.gateway.server import Gateway
from jss.model import PilotState
from jss.pilot.messages import STDERR, STDOUT
from jss.provisioning import site_check
from jss.provisioning.site_registry import SiteRegistry
from jss.scheduling.scheduler import Scheduler
from jss.staging import checkpoints, urls
from jss.staging.sandboxes import Sandboxes
from jss.store import Store
from muster.clock import now
from muster.errors import ConfigError, InvalidJob, MusterError, NotAllowed, Refused
from muster.events import Event
from muster.messages import jss as m
from muster.messages.console import MeasureStreams
from muster.messages.direct import ConfirmTurn, JobSubmitOnce, Turn, WithdrawTurn
from muster.messages.work import InputFile, OutputFile, Work
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.runtime.threads import in_background

_DISCOVERY_PATIENCE = 30.0
_FRESH = 30.0
_LOAD_SETTLES = 0.1
"""A pause, so that no ad is worked out, or announced, for a slot that is busy only for a moment."""
_decode_orders = msgspec.msgpack.Decoder(list[m.Order]).decode


class RequestHandlers:
    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        committer: Committer,
        sites: SiteRegistry,
        sandboxes: Sandboxes,
        gateway: Gateway,
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._sites = sites
        self._sandboxes = sandboxes
        self._gateway = gateway
        self._fetches: dict[str, asyncio.Future[InputFile]] = {}
        self._denied: dict[str, int] = {}
        """Dispatches that a client was told we lack. They may still be on their way, though not after a restart."""

    def handlers(self) -> Handlers:
        return {
            m.Deliver: self._deliver,
            m.FetchNotices: self._fetch_notices,
            m.Exchange: self._exchange,
            m.JobSubmit: self._job_submit,
            JobSubmitOnce: self._job_submit,
            ConfirmTurn: self._confirm,
            WithdrawTurn: self._withdraw,
            m.JobCancel: self._job_cancel,
            m.FetchSites: self._fetch_sites,
            m.InspectSite: self._inspect_site,
            m.Fetch: self._fetch,
            m.ListPilots: self._list_pilots,
            m.History: self._history,
            m.MissingInputs: lambda request: asyncio.to_thread(self._sandboxes.missing, request.digests),
            m.Upload: lambda request: asyncio.to_thread(self._sandboxes.receive_input, request),
            m.UploadMany: lambda request: asyncio.to_thread(self._sandboxes.receive_inputs, request.files),
            m.ReadStreams: self._read_streams,
            MeasureStreams: self._measure_streams,
            **self._gateway.consoles.handlers(),
            **SiteCacheHandlers(self._sites).handlers(),
            **OutputHandlers(self._store, self._committer, self._sandboxes).handlers(),
        }

    async def _deliver(self, request: m.Deliver) -> int:
        await self._apply(request.client, request.batches)
        await self._committer.settled()
        return self._store.cursors.get(request.client, 0)

    async def _apply(self, client: str, batches: list[m.Batch]) -> None:
        """Nobody waits for events, so by themselves they cause no commit."""
        new = (batch for batch in batches if batch.number > self._scheduler.applied(client))
        try:
            decoded = {batch.number: _decode_orders(batch.items) for batch in new}
        except msgspec.DecodeError as error:
            raise Refused(f"malformed orders: {error}") from None
        if not decoded:
            return
        can_wait = all(isinstance(order, m.EventOrder) for orders in decoded.values() for order in orders)
        moment, superseded = now(), []
        for orders in () if can_wait else decoded.values():
            submits = self._scheduler.templates.fill_in(orders)
            self._store.copies.note_replaceable(submits)
            superseded += checkpoints.fill_in(submits, self._store)
        with self._committer.changing(can_wait):
            for number, orders in decoded.items():
                self._scheduler.deliver(client, number, orders, moment)
        if superseded:
            await self._committer.settled()
            await asyncio.to_thread(self._sandboxes.remove_files, superseded)

    async def _exchange(self, request: m.Exchange) -> m.NoticeBatches:
        await self._apply(request.client, request.batches)
        return await self._fetch_notices(request)

    async def _fetch_notices(self, request: m.FetchNotices) -> m.NoticeBatches:
        after = request.after.number if request.after.stream == self._store.stream else 0
        if after > self._store.outbox.newest:
            with self._committer.changing():
                raise self._store.sql.fell_behind()
        batches: list[m.Batch] = []

        def news() -> list[m.Batch]:
            batches[:] = self._store.outbox.read(request.client, after)
            return batches

        await self._committer.committed.until(news, request.patience)
        return m.NoticeBatches(self._store.stream, batches, self._store.cursors.get(request.client, 0))

    async def _job_submit(self, request: m.JobSubmit) -> str:
        uri = f"https://{os.uname().nodename}:9000/{request.unique}"
        turn, received = request.turn if isinstance(request, JobSubmitOnce) else None, now().wall
        try:
            folder = Path(request.input_dir)
            job = await asyncio.to_thread(job_submit.read_job, request.jdl, folder, uri)
            uri = job.job_id or uri
            if turn and self._has_had(uri, turn.dispatch_number):
                return uri
            fetch = partial(self._download, token_file=job.token_file or "")
            inputs = await asyncio.to_thread(job_submit.import_inputs, job, folder, self._sandboxes, fetch)
            self._sites.refresh()
            await self._sites.first_answers(_DISCOVERY_PATIENCE)
            sites = job_submit.choose_sites(
                job, self._scheduler.pool.sites, self._sites.ads(), self._sites.settings.sites
            )
            queued = self._scheduler.queue.by_uri.get(uri)
            if queued and queued.order.work.description != job:
                raise InvalidJob("another job with that dg-jobId is in the queue")
            if turn and turn.dispatch_number <= self._denied.get(uri, 0):
                raise InvalidJob("its client has given this submission up")
            # A job that brings its own id may come again once it has ended. Any other repeat is a duplicate.
            dispatch_number = self._store.last_dispatch_number(uri) + 1 if job.job_id else 1
            turn = turn or Turn(dispatch_number, uri, dispatch_number)
            if not queued and not self._has_had(uri, turn.dispatch_number):
                orders = job_submit.orders(uri, turn, Work(job, inputs, submitted=received), sites, now().wall)
                self._store.copies.note_replaceable(orders)
                with self._committer.changing():
                    for order in orders:
                        self._scheduler.apply_order(request.client, order, now(), request.output_dir)
        except (jdl.JDLError, InvalidJob, ConfigError) as error:
            self._scheduler.refuse(uri, str(error), now())
            raise Refused(f"the JSS refused {uri}: {error}") from None
        finally:
            await self._committer.commit()
        return uri

    def _has_had(self, uri: str, dispatch_number: int) -> bool:
        queued = self._scheduler.queue.by_uri.get(uri)
        return (queued.order.dispatch_number if queued else self._store.last_dispatch_number(uri)) >= dispatch_number

    async def _confirm(self, request: ConfirmTurn) -> bool:
        await self._committer.settled()
        if not (had := self._has_had(request.uri, request.dispatch_number)):
            self._denied[request.uri] = request.dispatch_number
        await self._committer.settled()
        return had

    async def _withdraw(self, request: WithdrawTurn) -> None:
        with self._committer.changing():
            self._scheduler.apply_order("", m.Withdraw(request.uri, request.dispatch_number), now())
        await self._committer.commit()

    async def _job_cancel(self, request: m.JobCancel) -> list[str]:
        with self._committer.changing():
            for uri in filter(self._scheduler.queue.latest, request.uris):
                self._scheduler.apply_order("", m.Cancel(uri), now())
        await self._committer.commit()
        return [uri for uri in request.uris if not self._store.last_dispatch_number(uri)]

    async def _fetch_sites(self, request: m.FetchSites) -> m.Sites:
        self._sites.refresh()
        await self._sites.first_answers(_DISCOVERY_PATIENCE)
        if request.discover and (discoveries := self._sites.discover(older_than=_FRESH)):
            await asyncio.wait(discoveries, timeout=_DISCOVERY_PATIENCE / 3)
        clock = asyncio.get_running_loop().time
        deadline = clock() + request.patience
        while self._sites.revision() == request.known and clock() < deadline:
            await self._committer.committed.wait(deadline - clock())
            await asyncio.sleep(_LOAD_SETTLES)
        return self._sites.report()

    async def _inspect_site(self, request: m.InspectSite) -> list[m.Finding]:
        self._sites.refresh()
        if not (entry := self._sites.entries.get(request.name)):
            raise Refused(f"there is no site {request.name}; the sites are {', '.join(self._sites.entries)}")
        entry.adaptor.try_again_now()
        if not entry.discovery:
            entry.asked_at = -math.inf
        self._sites.discover(older_than=math.inf)
        try:
            async with asyncio.timeout(55):
                if entry.discovery:
                    await asyncio.wait([entry.discovery])
                findings = await site_check.findings(entry, self._scheduler.pool.sites[request.name])
        except TimeoutError:
            return [m.Finding("connect", False, "the site has not answered in 55 s")]
        site = self._scheduler.pool.sites.get(request.name)
        if not site or not all(finding.ok for finding in findings):
            return findings
        if not request.forgive:
            return findings + site_check.past_failures(site)
        with self._committer.changing():
            self._scheduler.pool.clear_failures(site)
        return findings

    def _download(self, url: str, public_only: bool = False, token_file: str = "") -> InputFile:
        try:
            if reference := images.reference(url):
                return InputFile("image", urls.digest_of(reference, public_only).partition(":")[2], 0)
            file = self._sandboxes.import_input(
                jdl.file_name(url),
                lambda path: urls.download(
                    url, path, self._sites.ssh_options, public_only=public_only, token_file=token_file
                ),
            )
        except NotAllowed:
            raise
        except MusterError as error:
            raise InvalidJob(str(error)) from None
        return msgspec.structs.replace(file, fetched=True)

    async def _fetch(self, request: m.Fetch) -> InputFile | None:
        if not jdl.is_url(request.url):
            raise InvalidJob(f"{request.url} is not a URL")
        if request.transfer not in self._fetches:
            with suppress(ConfigError):  # A site that was just added may have the options for that host.
                self._sites.refresh()
            self._fetches[request.transfer] = in_background(
                self._download, request.url, request.public_only, request.token_file
            )
        if (await asyncio.wait([self._fetches[request.transfer]], timeout=10))[1]:
            return None
        return self._fetches.pop(request.transfer).result()

    async def _list_pilots(self, request: m.ListPilots) -> list[m.PilotStatus]:
        await self._committer.settled()
        listed = []
        for pilot in self._scheduler.pool.pilots.values():
            record = pilot.record
            if record.state is not PilotState.GONE:
                state, claimed = pilot.shown_state, min(pilot.used.cpus + pilot.held, pilot.cpus)
                status = m.PilotStatus(pilot.id, record.site, state, record.host, record.pid, pilot.cpus, claimed)
                status.native_id, status.note = record.native_id, pilot.note
                status.memory = record.memory or record.size.memory
                status.gpus, status.queue = pilot.gpus, record.size.queue
                status.claimed_memory, status.claimed_gpus = min(pilot.used.memory, status.memory or 0), pilot.used.gpus
                listed.append(status)
        return listed

    async def _history(self, request: m.History) -> list[Event]:
        await self._committer.settled()
        return self._store.log.history(request.uri)

    async def _measure_streams(self, request: MeasureStreams) -> tuple[int, int]:
        number, outputs = await self._id_and_outputs(request.uri, request.dispatch_number)
        sizes = {output.key: output.size for output in outputs}
        keys = (f"{number}/0.{index}" for index in (STDOUT, STDERR))
        out, err = (sizes.get(key) or self._sandboxes.size_of_output(key) for key in keys)
        return out, err

    async def _id_and_outputs(self, uri: str, dispatch_number: int) -> tuple[int, list[OutputFile]]:
        """A dispatch's id, and its outputs if it has ended."""
        if dispatch := self._scheduler.queue.find(uri, dispatch_number):
            return dispatch.id, dispatch.outputs
        await self._committer.settled()
        return self._store.ended(uri, dispatch_number) or (0, [])

    async def _read_streams(self, request: m.ReadStreams) -> tuple[bytes, bytes]:
        dispatch = self._scheduler.queue.by_uri.get(request.uri)
        number, outputs = await self._id_and_outputs(request.uri, request.dispatch_number)
        small = {output.key: output.content for output in outputs if output.content is not None}
        wanted = [(f"{number}/0.{index}", request.offsets[index]) for index in (STDOUT, STDERR)]

        def has_more(key: str, offset: int | None) -> bool:
            return offset is not None and self._sandboxes.size_of_output(key) > offset

        async def read(key: str, offset: int | None) -> bytes:
            if offset is not None and key in small:
                return small[key][offset:]
            if not has_more(key, offset):
                return b""
            return await asyncio.to_thread(self._sandboxes.read_output, key, offset or 0)

        if dispatch and not outputs:
            await self._gateway.streamed.until(lambda: any(has_more(*each) for each in wanted), request.patience)
        return await read(*wanted[STDOUT]), await read(*wanted[STDERR])
