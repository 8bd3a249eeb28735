"""User Access: the agent's answers to its user's commands, monitoring and controlling."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from jdl.groups import stated_jobs
from jss.client import JSS
from muster.errors import MusterError, Refused
from muster.events import Event
from muster.messages import agent as m
from muster.messages import broker, calendar, data, jss, sources, watch
from muster.messages.console import MeasureStreams
from muster.messages.site_cache import InspectCache
from muster.messages.work import Work
from muster.rpc.server import Handlers
from muster.rpc.wire import Request
from muster.runtime.group_commit import Committer
from muster.states import State
from muster.submission.members import for_a_client
from muster_agent.api import admission
from muster_agent.api.calls import Calls
from muster_agent.api.causes import causes_of
from muster_agent.api.outputs import OutputHandlers
from muster_agent.api.queries import list_members
from muster_agent.api.watch import WatchHandlers
from muster_agent.api.why import explain, explain_group, for_a_call, tail_of, with_causes
from muster_agent.control.handlers import ControlHandlers
from muster_agent.links.broker import BrokerLink
from muster_agent.links.calendar import CalendarLink
from muster_agent.links.jss import JSSLink
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store

_TAIL_BYTES = 4096
_PURGED = "it was submitted with this request id before, and has been purged; a new id runs it again"


class UserAccess:
    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        committer: Committer,
        service: JSS,
        orders: JSSLink,
        broker: BrokerLink,
        calendar_link: CalendarLink,
        calls: Calls,
        on_read: Callable[[m.Follow, m.Progress], None],
    ) -> None:
        self._scheduler = scheduler
        self._queue = scheduler.queue
        self._find, self._job = scheduler.find, scheduler.require
        self._store = store
        self._committer = committer
        self._jss = service
        self._orders = orders
        self._broker = broker
        self._calendar = calendar_link
        self._calls = calls
        self._on_read = on_read
        self._control = ControlHandlers(scheduler, committer, orders, broker)

    def handlers(self) -> Handlers:
        return {
            m.SubmitJobs: self._submit,
            m.Admit: self._admit,
            m.Control: self._control.control,
            m.Status: self._status,
            m.ListJobs: self._list,
            m.ListMembers: self._members,
            m.Wait: self._wait,
            m.Follow: self._follow,
            **OutputHandlers(self._scheduler, self._store, self._committer, self._jss).handlers(),
            m.JobEvents: self._events,
            watch.WatchJobs: WatchHandlers(self._scheduler, self._committer, self._jss, self._orders).watch,
            m.Why: self._why,
            m.StatedJobs: self._stated_jobs,
            m.MatchJob: self._match,
            m.Resources: self._resources,
            # The JSS owns the files and the pilots. A client reaches them here, and needs no other address.
            **dict.fromkeys(
                (jss.MissingInputs, jss.Upload, jss.UploadMany, jss.Fetch, jss.ReadFile, jss.InspectSite),
                self._jss.request,
            ),
            InspectCache: self._jss.request,
            jss.ListPilots: self._pilots,
            **dict.fromkeys((*calendar.FOR_THE_BROKER, *data.FOR_THE_BROKER, *sources.FOR_THE_BROKER), self._forward),
        }

    # Controlling.

    async def _admit(self, request: m.Admit) -> list[str]:
        await self._calendar.catch_up()
        return await admission.admit(request.descriptions, request.admission, self._scheduler.selection, self._broker)

    async def _submit(self, request: m.SubmitJobs) -> m.Submitted:
        bodies, warnings = [each.work if isinstance(each, m.Single) else each for each in request.jobs], []
        if not self._queue.receipt(request.key):
            await self._calendar.catch_up()
            warnings = await admission.admit_bodies(bodies, request.admission, self._scheduler.selection, self._broker)
            chains = self._scheduler.workflows.chains
            bodies = [replace(each, after=chains.checked(each.after)) if each.after else each for each in bodies]
        if not (earlier := self._queue.receipt(request.key)):
            self._calls.check(request)
        with self._committer.changing():
            receipt = earlier or self._queue.add(request.key, request.digest, bodies, request.hold, time.time())
            if request.follower and receipt.digest == request.digest:
                self._calls.submitted(request, receipt.first, is_new=not earlier)
        if receipt.digest != request.digest:
            raise Refused(f"that request id was used for other jobs (from id {receipt.first}); choose a new one")
        await self._committer.commit()
        ids = [str(number) for number in range(receipt.first, receipt.first + receipt.count)]
        return m.Submitted(ids, warnings or ["" if self._find(name) else _PURGED for name in ids])

    # Monitoring.

    async def _status(self, request: m.Status) -> list[m.JobStatus | None]:
        await self._committer.settled()
        return [self._scheduler.status(job) if job else None for job in map(self._find, request.ids)]

    async def _list(self, request: m.ListJobs) -> list[m.JobStatus]:
        await self._committer.settled()
        jobs = self._store.page(request.after, m.PAGE, request.active_only)
        return [
            self._scheduler.status(self._queue.active.get(job.id) or self._queue.changes.jobs.get(job.id, job))
            for job in jobs
        ]

    async def _members(self, request: m.ListMembers) -> m.Members:
        await self._committer.settled()
        job = self._job(request.id)
        if not job.tally:
            return m.Members([], None)
        members, following = list_members(self._scheduler.workflows.groups.of(job), self._store, request)
        return m.Members(list(map(self._scheduler.status, members)), following)

    async def _wait(self, request: m.Wait) -> list[str]:
        left = {name: job for name in request.ids if not (job := self._job(name)).settled}
        await self._control.until_none(list(left), lambda job: not job.settled, request.patience)
        await self._committer.settled()
        # To look up one that is done is to read it from the disk. Another may have been given a new record since.
        return [name for name, job in left.items() if not (job.state is State.DONE or self._job(name).settled)]

    async def _follow(self, request: m.Follow) -> m.Progress:
        progress = await self._progress(request)
        self._on_read(request, progress)
        return progress

    async def _progress(self, request: m.Follow) -> m.Progress:
        job = self._job(request.id)

        def has_news() -> bool:
            nonlocal job
            if not job.id:  # The member may have been given a record since.
                job = self._find(request.id) or job
            status = self._scheduler.status(job)
            return (status.state, status.reason) != request.seen or job.dispatch.last_started != request.run

        async def read(run: int, patience: float = 0) -> tuple[bytes, bytes]:
            out, err = (offset if run == request.run or offset is None else 0 for offset in request.offsets)
            return await self._jss.request(jss.ReadStreams(self._queue.uri(job), run, (out, err), patience), patience)

        if not has_news():
            news = asyncio.ensure_future(self._committer.committed.until(has_news, request.patience))
            if job.state.started:
                output = asyncio.ensure_future(read(job.dispatch.last_started, request.patience))
                await asyncio.wait((news, output), return_when=asyncio.FIRST_COMPLETED)
                if not output.cancel() and any(output.result()) and not has_news():
                    news.cancel()
                    return m.Progress(self._scheduler.status(job), request.run, *output.result())
            await news
        # The status is taken first: if it says that the job has ended, the streams read after it are whole.
        await self._committer.settled()
        job = self._find(request.id) or job
        status, run = self._scheduler.status(job), job.dispatch.last_started
        return m.Progress(status, run, *(await read(run) if run else (b"", b"")))

    async def _events(self, request: m.JobEvents) -> list[Event]:
        # The L&B also knows the JSS's own history, and the jobs that other clients gave it.
        job = self._find(request.id)
        await self._orders.flush()
        history = await self._jss.request(jss.History(self._queue.uri(job) if job else request.id))
        if not history:
            self._job(request.id)
        return history

    async def _why(self, request: m.Why) -> m.Explanation:
        explanation = await self._explain(request)
        top = self._job(self._job(request.id).top_id)
        has_calls = "--refresh" in explanation.advice and any(each.call for each in stated_jobs(self._queue.body(top)))
        return for_a_call(explanation) if has_calls else explanation

    async def _explain(self, request: m.Why) -> m.Explanation:
        if not (member := self._job(request.id)).id:
            with self._committer.changing():
                self._scheduler.workflows.ranges.adopt_member(member, time.time())
        asked, selection = self._job(request.id), self._scheduler.selection
        job = self._scheduler.workflows.representative(asked)
        analysis, pilots = broker.Analysis([], []), []
        if job.is_program and not job.state.ended and not job.state.started:
            try:
                await self._broker.refresh(load_too=True)
                pilots = await self._pilots(jss.ListPilots())
                demand = selection.demand(self._queue.work(job).description)
                await self._broker.match(selection.new_question(demand))
                analysis = await self._broker.call(lambda revision: broker.Analyse(revision, demand))
            except MusterError as error:
                selection.broker_problem = str(error)
        await self._committer.settled()
        unfit = self._scheduler.commander.unfit.of(job) if job.is_program and not job.state.ended else {}
        explanation = explain(job, self._scheduler.status(job), analysis, selection.sites, pilots, unfit)
        if job is not asked:
            explanation = explain_group(self._scheduler.status(asked), explanation)
        if asked.tally:
            causes = await causes_of(asked, self._scheduler.workflows.groups, self._store)
            return with_causes(explanation, asked.tally, causes)
        if asked.dispatch.last_started and asked.state is not State.DONE and not asked.state.started:
            explanation.stderr_tail = await self._stderr_tail(asked)
        return explanation

    async def _stderr_tail(self, job: Job) -> str:
        """Of a job whose streams are one file, the end of that."""
        uri, number, what = self._queue.uri(job), job.dispatch.last_started, self._queue.work(job).description
        sizes = await self._jss.request(MeasureStreams(uri, number))
        starts = [max(size - _TAIL_BYTES, 0) for size in sizes]
        is_joined = bool(what.stdout) and what.stdout == what.stderr
        out, err = await self._jss.request(jss.ReadStreams(uri, number, (starts[0] if is_joined else None, starts[1])))
        return tail_of(out or err)

    async def _stated_jobs(self, request: m.StatedJobs) -> list[Work]:
        await self._committer.settled()
        top = self._job(self._job(request.id).top_id)
        return list(map(for_a_client, stated_jobs(self._queue.body(top))))

    async def _match(self, request: m.MatchJob) -> broker.Matches:
        await self._calendar.catch_up()
        await self._broker.refresh(load_too=True, discover=True)
        demand = admission.validate(request.description, self._scheduler.selection)
        return await self._broker.call(lambda revision: broker.Match(revision, demand, survey=True))

    async def _resources(self, request: m.Resources) -> dict[str, str]:
        await self._broker.refresh(load_too=True, discover=True)
        return await self._broker.call(broker.ListAds)

    async def _forward(self, request: Request[Any]) -> object:
        await self._calendar.catch_up()
        return await self._broker.tell(request)

    async def _pilots(self, request: jss.ListPilots) -> list[jss.PilotStatus]:
        await self._orders.flush()
        return await self._jss.request(request)
