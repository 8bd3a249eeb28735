"""The agent's part in fetching outputs: which there are, and what they may replace."""

from jdl.groups import Sweep
from jss.client import JSS
from muster.errors import Refused
from muster.files.landing import Replaceable
from muster.messages import agent as m
from muster.messages import jss
from muster.messages.outputs import PAGE, JobFiles, ListManyOutputs, NoteManyCopies, OutputPage, PageOfOutputs
from muster.messages.work import OutputFile
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster.states import State
from muster_agent.api.queries import list_members
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store


class OutputHandlers:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer, service: JSS) -> None:
        self._queue, self._job = scheduler.queue, scheduler.require
        self._groups = scheduler.workflows.groups
        self._store = store
        self._committer = committer
        self._jss = service

    def handlers(self) -> Handlers:
        return {
            m.JobOutputs: self._outputs,
            PageOfOutputs: self._page,
            NoteManyCopies: self._jss.request,
            m.FetchTerms: self._fetch_terms,
            m.NoteFetch: self._note_fetch,
        }

    async def _outputs(self, request: m.JobOutputs) -> list[OutputFile]:
        job = self._job(request.id)
        _require_end(job)
        return await self._jss.request(jss.ListOutputs(self._queue.uri(job), job.dispatch.last_started))

    async def _page(self, request: PageOfOutputs) -> OutputPage:
        await self._committer.settled()
        job, page = self._job(request.id), OutputPage([])
        if job.tally:
            group = self._groups.of(job)
            jobs, page.next = list_members(
                group, self._store, m.ListMembers(job.known_as, m.Which.BEGUN, request.start, PAGE)
            )
            if isinstance(group.spec, Sweep) and (template := group.spec.runs[0].template).member_folder:
                page.delivered_to = template.deliver_to
        else:
            _require_end(job)
            jobs = [job]
        jobs = [each for each in jobs if each.tally or (each.state.ended and each.dispatch.last_started)]
        page.jobs = [JobFiles(j.known_as, self._queue.uri(j), [], j.state is State.DONE, bool(j.tally)) for j in jobs]
        attempts = [(entry.uri, each.dispatch.last_started) for entry, each in zip(page.jobs, jobs, strict=True)]
        found = await self._jss.request(ListManyOutputs(attempts, request.left_behind, request.contents))
        if len(found) < len(jobs):
            page.jobs, page.next = page.jobs[: len(found)], jobs[len(found)].membership.place
        for entry, files in zip(page.jobs, found, strict=True):
            entry.files = files
        return page

    async def _fetch_terms(self, request: m.FetchTerms) -> m.Terms:
        job = self._job(request.id)
        if not job.dispatch.last_started:
            return m.Terms(Replaceable())
        work = self._queue.work(job)
        rule = Replaceable(work.submitted or job.submitted_at, copies=work.unchanged_inputs(request.folder))
        paths = [*request.paths, *work.linked]
        found = await self._jss.request(jss.FindReplaceable(self._queue.uri(job), paths)) if paths else {}
        for path, identity in found.items():
            rule.copies.setdefault(path, []).append(identity)
        return m.Terms(rule, tuple(target for link, target in work.linked.items() if link not in found))

    async def _note_fetch(self, request: m.NoteFetch) -> None:
        uri = self._queue.uri(self._job(request.id))
        await self._jss.request(jss.NoteCopies(uri, request.identities, request.held))


def _require_end(job: Job) -> None:
    if not job.state.ended:
        name = job.known_as
        raise Refused(f"job {name} is {job.state}, and has no output yet; `muster wait {name}` waits for it")
