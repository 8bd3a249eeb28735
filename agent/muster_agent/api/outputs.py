"""The agent's part in fetching outputs: which there are, and what they may replace."""

from jss.client import JSS
from muster.errors import Refused
from muster.files.landing import Replaceable
from muster.messages import agent as m
from muster.messages import jss
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster_agent.scheduler import Scheduler
from muster_agent.storage.store import Store


class OutputHandlers:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer, service: JSS) -> None:
        self._queue, self._job = scheduler.queue, scheduler.require
        self._store = store
        self._committer = committer
        self._jss = service

    def handlers(self) -> Handlers:
        return {
            m.JobOutputs: self._outputs,
            m.FetchTerms: self._fetch_terms,
            m.NoteFetch: self._note_fetch,
        }

    async def _outputs(self, request: m.JobOutputs) -> list[jss.OutputFile]:
        job = self._job(request.id)
        if not job.state.ended:
            name = job.known_as
            raise Refused(f"job {name} is {job.state}, and has no output yet; `muster wait {name}` waits for it")
        return await self._jss.request(jss.ListOutputs(self._queue.uri(job), job.dispatch.last_started))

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
