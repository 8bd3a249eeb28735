"""The promise, checked against what the programs themselves did."""

from collections.abc import Callable

from muster.home import BROKER
from muster.messages import agent as m
from muster.messages import calendar, jss
from muster.states import Code, State
from muster.submission.command import Command
from muster_testbed.simulation.programs import RESULT, Run
from muster_testbed.simulation.sites import BatchSystem
from muster_testbed.simulation.user import Expected, Submission, User


class Promise:
    """`broken` is told of each breach. `leased` says whether a node that stands still may be given up."""

    def __init__(self, user: User, systems: list[BatchSystem], leased: bool, broken: Callable[[str], None]) -> None:
        self.runs: list[Run] = []
        self._user = user
        self._systems = systems
        self._leased = leased
        self._broken = broken

    def starts(self, run: Run) -> None:
        forced = any(each.forced for each in self._user.submissions if each.id == run.job.partition(".")[0])
        for other in self.runs:
            if other.ended is not None or (self._leased and other.host.was_frozen):
                continue
            if other.job == run.job and not forced:
                self._broken(f"job {run.job} starts on {run.host.name} while it runs on {other.host.name}")
            elif other.has_scanner and run.has_scanner:
                self._broken(f"job {run.job} has the scanner while job {other.job} does")

    async def check_queue(self) -> None:
        listed = {status.id for status in await self._user.call(m.ListJobs())}
        if listed != (acknowledged := {each.id for each in self._user.submissions}):
            self._broken(f"the jobs {sorted(acknowledged)} were acknowledged, but the queue has {sorted(listed)}")

    async def check(self, submission: Submission) -> None:
        """It reads the jobs' streams, as their user would."""
        statuses = await self._statuses(submission)
        for (suffix, expected), status in zip(submission.programs.items(), statuses, strict=True):
            if flaw := await self._flaw(status, expected, submission) if status else "is lost":
                self._broken(f"job {submission.id}{suffix} {flaw}")
        for flaw in submission.folder.flaws():
            self._broken(f"the folder of job {submission.id} {flaw}")

    async def has_results(self, submission: Submission) -> bool:
        return any(each and each.state in (State.DONE, State.FAILED) for each in await self._statuses(submission))

    async def check_kept(self, submission: Submission, what: str) -> None:
        if all(await self._statuses(submission)):
            await self.check(submission)
        else:
            self._broken(f"job {submission.id} was purged, although its user never had its {what}")

    async def _statuses(self, submission: Submission) -> list[m.JobStatus | None]:
        return await self._user.call(m.Status([submission.id + suffix for suffix in submission.programs]))

    async def _flaw(self, status: m.JobStatus, expected: Expected, submission: Submission) -> str:
        runs = self._runs_of(status.id)
        if expected.once and len(runs) > 1 and not submission.forced:
            return f"started {len(runs)} times, although its RetryCount is 0"
        for parent in expected.parents if runs else ():
            ends = [run.ended for run in self._runs_of(submission.id + parent) if run.completed]
            if not any(end and end <= runs[0].began for end in ends):
                return f"started before its parent {parent} had finished"
        if status.state in (State.DONE, State.FAILED):
            return await self._flaw_in_result(status, expected, submission, runs)
        gave_up = status.reason_code in (Code.RETRIES_EXHAUSTED, Code.PARENT_FAILED) and ".a" in submission.programs
        if status.state.ended and (submission.cancelled or gave_up):
            return ""
        return f"is {status.state} for no cause: {status.reason}"

    async def _flaw_in_result(
        self, status: m.JobStatus, expected: Expected, submission: Submission, runs: list[Run]
    ) -> str:
        call = self._user.call
        if status.exit_code != expected.code or (status.state is State.DONE) != (expected.code == 0):
            return f"is {status.state} with the code {status.exit_code}, not {expected.code}: {status.reason}"
        (file,) = (each for each in await call(m.JobOutputs(status.id)) if each.name == RESULT)
        result = await call(jss.ReadFile(file.key, 0)) if file.content is None else file.content
        stdout = (await call(m.Follow(status.id, 0, (0, None), None, 0))).stdout
        accepted = next((run for run in runs if run.completed and (run.result, run.stdout) == (result, stdout)), None)
        if not accepted:
            return f"is {status.state}, but no run wrote this {RESULT} and this output: {result[:40]!r}, {stdout!r}"
        if submission.delivers and (flaw := self._flaw_in_delivery(status, submission, accepted)):
            return f"is {status.state}, but {flaw}"
        ends = sum(event.event == "Done" for event in await call(m.JobEvents(status.id)))
        return "" if ends == 1 or submission.forced else f"has {ends} Done events"

    def _flaw_in_delivery(self, status: m.JobStatus, submission: Submission, accepted: Run) -> str:
        source, folder, own = submission.source, submission.folder, status.id.removeprefix(submission.id)
        heirs = (suffix for suffix, each in submission.programs.items() if own in each.parents)
        if any(self._runs_of(submission.id + suffix) for suffix in heirs):
            return ""  # A node's output may replace its ancestor's.
        is_undeclared = isinstance(source, Command) and not source.outputs and not submission.forced
        flaw = folder.flaw_in_delivery(status, accepted, is_only_attempt=not submission.forced)
        return flaw or (folder.flaw_in_keeping(status) if is_undeclared else "")

    def _runs_of(self, job: str) -> list[Run]:
        return [run for run in self.runs if run.job == job]

    async def leaks(self) -> list[str]:
        found = [f"the pilot {each.id}, {each.state}" for each in await self._user.call(jss.ListPilots())]
        found += [f"the lease of job {each.job}" for each in await self._user.call(calendar.ListLeases(), BROKER)]
        found += [f"a process of job {run.job}" for run in self.runs if run.ended is None]
        for system in self._systems:
            found += [process.name for process in system.processes if process.alive]
            found += [f"the batch job {tag}" for tag, each in system.allocations.items() if each.listed]
            found += [f"the spool of {tag}" for tag, each in system.allocations.items() if each.folder.exists()]
        return found
