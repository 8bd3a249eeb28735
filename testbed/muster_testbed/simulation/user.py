"""A user who submits a mix of work, meddles with it and its folders, and repeats each request until it is answered."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from muster.errors import MusterError, Unreachable
from muster.files.atomic import sha256
from muster.home import AGENT, Home
from muster.messages import agent as m
from muster.messages import jss
from muster.messages.retention import Fetched
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.states import Code, State
from muster.submission.command import Command
from muster.submission.prepare import Preparation
from muster.submission.submitter import Submitter
from muster_testbed.simulation.calls import Calls
from muster_testbed.simulation.disk import Disk
from muster_testbed.simulation.folders import INPUT, Folder
from muster_testbed.simulation.programs import MADE, RESULT

_TIMEOUT = 30.0
_MEDDLING = {m.Action.CANCEL: None, m.Action.HOLD: m.Action.RELEASE, m.Action.SUSPEND: m.Action.RESUME}


@dataclass(frozen=True)
class Expected:
    """What was asked of one program."""

    code: int
    once: bool
    parents: tuple[str, ...] = ()


@dataclass(eq=False)
class Submission:
    source: str | Command
    programs: dict[str, Expected]
    """By what follows the job's id in theirs."""
    folder: Folder = field(init=False)
    delivers: bool = False
    """Its outputs are to come to its folder by themselves."""
    id: str = ""
    cancelled: bool = False
    forced: bool = False
    fetched: bool = False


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

    async def work(self, delay: float) -> None:
        """One submission, from its making until the user has no more to say about it."""
        await asyncio.sleep(delay)
        kinds: tuple[Callable[[], Submission], ...] = (self._single, self._parallel, self._interactive, self._exclusive)
        kinds += (self._command, self._dag, self._sweep, self._burst)
        submission = self.chance.choices(kinds, weights=(6, 3, 2, 3, 3, 1.5, 1.5, 0.4))[0]()
        submission.delivers = isinstance(submission.source, Command) or self.chance.random() < 0.5
        self.submissions.append(submission)
        key = str(len(self.submissions))
        submission.folder = Folder(self.folders / key, self.disk, self.note, has_old_result=self.chance.random() < 0.5)
        await asyncio.sleep(0.01)
        await self._submit(submission, key)
        await asyncio.gather(self._meddle(submission), self._edit(submission))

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
            submission.cancelled = undoing is None
            await self._control(action, submission.id)
            if undoing is m.Action.RESUME:  # What is held is released at the end.
                await asyncio.sleep(self.chance.uniform(0, 8))
                await self._control(undoing, submission.id)

    async def see_through(self, submission: Submission) -> None:
        """Wait for its end. What is held is released, unless that could start an at-most-once job again."""
        while True:
            while await self.call(m.Wait([submission.id], 20)):
                pass
            (whole,) = await self.call(m.Status([submission.id]))
            if not whole or whole.state.ended:
                return
            if whole.reason_code == Code.HELD_BY_USER and whole.counts:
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
        if isinstance(source, Command):
            body = preparation.work(source)
        else:
            body = preparation.body(preparation.read(source), folder, deliver=submission.delivers)
        content, digest = (folder / INPUT).read_bytes(), sha256(folder / INPUT)
        while await self.call(jss.MissingInputs([digest])):
            await self.call(jss.Upload(self.chance.randbytes(16).hex(), digest, len(content), 0, content))
        jobs: list[m.Single | m.GroupSpec] = [m.Single(body) if isinstance(body, jss.Work) else body]
        (submission.id,) = (await self.call(m.SubmitJobs(key, key, jobs, m.Admission.ANY))).ids
        self.note(f"job {submission.id} is acknowledged{f', to deliver to {folder}' * submission.delivers}: {source}")

    async def _control(self, action: m.Action, job: str) -> None:
        self.note(f"the user asks to {action} job {job}")
        key = self.chance.randbytes(8).hex()
        await self.call(m.Control(action, [job], key, force=action is m.Action.RESUBMIT))

    # The kinds of work.

    def _program(self, seconds: float, more: str = "", scanner: bool = False, code: int = 0) -> tuple[str, Expected]:
        chance = self.chance
        once, size = chance.random() < 0.4, chance.choice([100, 100, 5000])
        words = ", ".join(f'"{each}"' for each in (f"{seconds:.2f}", code, size, *["scanner"] * scanner))
        text = f'Executable = "work"; Arguments = {{{words}}}; OutputSandbox = "{RESULT}"; HoldRetryInterval = 5;'
        text += "RetryCount = 0;" * once + f'InputSandbox = "{INPUT}";' * (chance.random() < 0.3)
        return text + more, Expected(code, once)

    def _job(self, more: str, longest: float = 6, scanner: bool = False) -> Submission:
        code = 3 * (self.chance.random() < 0.1)
        text, expected = self._program(self.chance.uniform(0.01, longest), more, scanner, code)
        return Submission(text, {"": expected})

    def _single(self) -> Submission:
        preemption = self.chance.choice(["suspend", "requeue", "never"])
        return self._job(f'Preemption = "{preemption}"; CPUNumber = {self.chance.choice([1, 1, 2])};', longest=10)

    def _parallel(self) -> Submission:
        urgent = "Interactive = true;" * (self.chance.random() < 0.2)
        ranks = self.chance.randint(2, 5)
        return self._job(f'JobType = "Parallel"; SubJobType = "plain"; CPUNumber = {ranks}; SameSite = false;{urgent}')

    def _interactive(self) -> Submission:
        return self._job("Interactive = true;", longest=1)

    def _exclusive(self) -> Submission:
        return self._job('UniqueResources = {"scanner"};', scanner=True)

    def _command(self) -> Submission:
        chance = self.chance
        words = ["work", f"{chance.uniform(0.01, 6):.2f}", "0", chance.choice(["100", "5000"]), "tree"]
        command = Command(words, inputs=chance.choice([[], [INPUT]]), outputs=chance.choice([[], [RESULT, MADE]]))
        return Submission(command, {"": Expected(0, once=False)})

    def _dag(self) -> Submission:
        nodes, programs = "", {}
        for name, parents in {"a": (), "b": (".a",), "c": (".a", ".b")}.items():
            text, expected = self._program(self.chance.uniform(0.01, 2))
            nodes += f"{name} = [description = [{text}]];"
            programs[f".{name}"] = Expected(0, expected.once, parents)
        return Submission(f'Type = "DAG"; Nodes = [{nodes}]; Dependencies = {{{{a, b}}, {{{{a, b}}, c}}}};', programs)

    def _burst(self) -> Submission:
        """Enough short jobs for pilots to be sent work ahead."""
        return self._sweep(0.02, 30)

    def _sweep(self, seconds: float = 1, count: int = 3) -> Submission:
        text, expected = self._program(seconds)
        text = f'JobType = "Parametric"; Parameters = {count}; JobName = "_PARAM_"; {text}'
        return Submission(text, {f".{number}": expected for number in range(count)})
