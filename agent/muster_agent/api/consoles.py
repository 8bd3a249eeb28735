"""Forwarding a console's input and its requests for files to the JSS."""

from typing import Any

from msgspec.structs import replace

from jss.client import JSS
from muster.errors import Refused
from muster.messages import console as m
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer
from muster_agent.model import Job
from muster_agent.scheduler import Scheduler

_PAUSE = 0.1
"""How long to wait before a client is told to ask again, so that it cannot spin."""


class Consoles:
    def __init__(self, scheduler: Scheduler, committer: Committer, jss: JSS) -> None:
        self._scheduler = scheduler
        self._committer = committer
        self._jss = jss

    def handlers(self) -> Handlers:
        return {
            m.DescribeConsole: self._describe,
            **dict.fromkeys((m.SendInput, m.ResizeWindow, m.ListFolder, m.ReadFolderFile), self._forward),
        }

    def _job(self, name: str) -> Job:
        job = self._scheduler.require(name)
        if job.tally:
            raise Refused(f"job {job.known_as} is a group; name a member, as `muster status {job.known_as}` does")
        return job

    async def _describe(self, request: m.DescribeConsole) -> m.ConsoleFacts:
        await self._committer.settled()
        job, queue = self._job(request.id), self._scheduler.queue
        if not job.has_work:
            return m.ConsoleFacts(job.known_as, None, False, (), 0, (0, 0))
        described, run, sizes = queue.work(job).description, job.dispatch.last_started, (0, 0)
        if request.measure and run:
            sizes = await self._jss.request(m.MeasureStreams(queue.uri(job), run))
        outputs = tuple(described.output_sandbox)
        takes_input = described.interactive and not described.stdin
        terminal = takes_input and bool(described.terminal) and not described.mpi
        return m.ConsoleFacts(job.known_as, takes_input, terminal, outputs, run, sizes)

    async def _forward(self, request: m.ToPilot[Any]) -> object:
        def has_begun() -> bool:
            state = self._job(request.job).state
            return state.started or state.ended

        await self._committer.committed.until(has_begun, request.patience)
        job = self._job(request.job)
        if job.state.ended:
            raise Refused(f"job {job.known_as} has ended, as {job.state}")
        if not job.state.started:
            return None
        forwarded = replace(request, job=self._scheduler.queue.uri(job), dispatch_number=job.dispatch.last_started)
        if (answer := await self._jss.request(forwarded, request.patience)) is None:
            await self._committer.committed.until(lambda: not job.state.started, _PAUSE)
        return answer
