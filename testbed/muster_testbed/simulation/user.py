"""A user who submits a mix of work, meddles with it and its folders, and repeats each request until it is answered."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from muster.errors import MusterError, Unreachable
from muster.home import AGENT, Home
from muster.messages import agent as m
from muster.messages import jss
from muster.messages.retention import Fetched
from muster.messages.work import Work
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.states import Code, State
from muster.submission.command import Command
from muster.submission.prepare import Preparation
from muster.submission.submitter import Submitter
from muster_testbed.simulation import environments
from muster_testbed.simulation.calls import Calls
from muster_testbed.simulation.disk import Disk
from muster_testbed.simulation.folders import Folder
from muster_testbed.simulation.programs import HANDED
from muster_testbed.simulation.work import Mix, Submission

_TIMEOUT = 30.0
_MEDDLING = {m.Action.CANCEL: None, m.Action.HOLD: m.Action.RELEASE, m.Action.SUSPEND: m.Action.RESUME}


@dataclass
class User:
    calls: Calls
    home: Home
    chance: random.Random
    note: Callable[[str], None]
    disk: Disk
    folders: Path
    submissions: list[Submission] = field(default_factory=list)

    async def call(self, request: Request[R], daemon: str = AGENT) -> R:
        while True:
            try:
                return await self.calls.call(Peer(daemon, self.home.socket(daemon)), request, _TIMEOUT)
            except MusterError as error:
                if not isinstance(error, Unreachable) and "disk" not in str(error):
                    raise
            await asyncio.sleep(0.5)

    async def work(self, delay: float, mix: Mix) -> None:
        await asyncio.sleep(delay)
        await self._see_off(mix.any(), mix)

    async def _see_off(self, submission: Submission, mix: Mix) -> None:
        """One submission, from its making until the user has no more to say about it."""
        submission.delivers = isinstance(submission.source, Command) or self.chance.random() < 0.5
        self.submissions.append(submission)
        key = str(len(self.submissions))
        submission.folder = Folder(self.folders / key, self.disk, self.note, has_old_result=self.chance.random() < 0.5)
        if submission.parent and self.chance.random() < 0.3:
            self.disk.write(submission.folder.path / HANDED, b"of an earlier day\n")
        await asyncio.sleep(0.01)
        await self._submit(submission, key)
        meddling = self._meddle(submission), self._meddle_with_member(submission)
        await asyncio.gather(*meddling, self._edit(submission), self._chain(submission, mix))

    async def _chain(self, parent: Submission, mix: Mix) -> None:
        if child := mix.child_of(parent):
            await asyncio.sleep(self.chance.choice([0, self.chance.uniform(0, 10)]))
            await self._see_off(child, mix)

    async def _edit(self, submission: Submission) -> None:
        for _ in range(self.chance.choice([0, 0, 1, 2]) if submission.delivers else 0):
            await asyncio.sleep(self.chance.uniform(0, 10))
            submission.folder.edit()

    async def _meddle(self, submission: Submission) -> None:
        await asyncio.sleep(self.chance.uniform(0, 8))
        if (draw := self.chance.random()) < 0.05:
            submission.forced = True
            await self._control(m.Action.RESUBMIT, submission.id)
        elif draw < 0.3:
            action, undoing = self.chance.choice(list(_MEDDLING.items()))
            submission.cancelled |= undoing is None
            await self._control(action, submission.id)
            if undoing is m.Action.RESUME:  # What is held is released at the end.
                await asyncio.sleep(self.chance.uniform(0, 8))
                await self._control(undoing, submission.id)

    async def _meddle_with_member(self, submission: Submission) -> None:
        """Just as a quick group gets going, so that the member may be anywhere on its way to a pilot."""
        if not submission.is_quick or self.chance.random() < 0.4:
            return
        for _ in range(100):
            (whole,) = await self.call(m.Status([submission.id]))
            if not whole or whole.state is not State.WAITING:
                break
            await asyncio.sleep(0.1)
        for _ in range(self.chance.randint(1, 3)):
            await asyncio.sleep(self.chance.uniform(0, 0.2))
            action = self.chance.choice([m.Action.HOLD, m.Action.MODIFY, m.Action.CANCEL])
            submission.cancelled |= action is m.Action.CANCEL
            await self._control(
                action, submission.id + self.chance.choice(["", *self.chance.sample(list(submission.programs), 3)])
            )

    async def see_through(self, submission: Submission) -> None:
        """Wait for its end. What is held is released, unless that could start an at-most-once job again."""
        while True:
            while await self.call(m.Wait([submission.id], 20)):
                pass
            (whole,) = await self.call(m.Status([submission.id]))
            if not whole or whole.state.ended:
                submission.state = whole.state if whole else None
                return
            if whole.reason_code in (Code.HELD_BY_USER, Code.SOFTWARE) and whole.counts:
                await self._control(m.Action.RELEASE, whole.id)
            for suffix, expected in submission.programs.items():
                (status,) = await self.call(m.Status([submission.id + suffix]))
                if status and status.state is State.HELD:
                    spent = expected.once and status.reason_code == Code.RETRIES_EXHAUSTED
                    submission.cancelled |= spent
                    await self._control(m.Action.CANCEL if spent else m.Action.RELEASE, status.id)
            await asyncio.sleep(1)

    async def fetch(self, submission: Submission) -> None:
        """Say that its files are saved, as `muster output` does."""
        submission.fetched = True
        await self.call(Fetched(submission.id))

    async def _submit(self, submission: Submission, key: str) -> None:
        source, folder = submission.source, submission.folder.path
        submission.folder.submitted = time.time()
        preparation = Preparation(folder, submitter=Submitter({}, 0o022, {}, submission.folder.submitted))
        if isinstance(source, Command) and submission.parent and self.chance.random() < 0.5:
            # From where its parent's outputs arrive, before or after they have.
            preparation = Preparation(submission.parent.folder.path, submitter=preparation.submitter)
            body = preparation.work(replace(source, dir=folder))
        elif isinstance(source, Command):
            body = preparation.work(source)
        else:
            body = preparation.body(preparation.read(source), folder, deliver=submission.delivers)
        body = environments.added_now_and_then(body, submission, self.note)
        for digest, content in {digest: path.read_bytes() for digest, (path, _) in preparation.sources.items()}.items():
            while await self.call(jss.MissingInputs([digest])):
                await self.call(jss.Upload(self.chance.randbytes(16).hex(), digest, len(content), 0, content))
        jobs: list[m.Single | m.GroupSpec] = [m.Single(body) if isinstance(body, Work) else body]
        (submission.id,) = (await self.call(m.SubmitJobs(key, key, jobs, m.Admission.ANY))).ids
        delivery = f", to deliver to {folder}" * submission.delivers
        self.note(f"job {submission.id} is acknowledged{delivery}: {submission}")

    async def _control(self, action: m.Action, job: str) -> None:
        self.note(f"the user asks to {action} job {job}")
        key = self.chance.randbytes(8).hex()
        settings = {self.chance.choice(["Priority", "Memory"]): "2"} if action is m.Action.MODIFY else {}
        await self.call(m.Control(action, [job], key, force=action is m.Action.RESUBMIT, settings=settings))
