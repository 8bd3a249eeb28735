"""The promise, checked against what the programs themselves did."""

from collections import Counter
from collections.abc import Callable, Iterable

from muster.events import Kind
from muster.home import BROKER
from muster.messages import accounting, calendar, jss
from muster.messages import agent as m
from muster.states import Code, State
from muster_testbed.simulation import chain_checks, checkpoint_checks, dag_checks, record_checks, sweep_checks
from muster_testbed.simulation.programs import RESULT, SITE_FAILURE, Run
from muster_testbed.simulation.sites import BatchSystem
from muster_testbed.simulation.user import User
from muster_testbed.simulation.work import Expected, Submission


class Promise:
    """`broken` is told of each breach. `leased` says whether a node that stands still may be given up."""

    def __init__(self, user: User, systems: list[BatchSystem], leased: bool, broken: Callable[[str], None]) -> None:
        self.runs: list[Run] = []
        self.effects: Counter[str] = Counter()
        self._user = user
        self._systems = systems
        self._leased = leased
        self._broken = broken
        self._accepted: dict[str, tuple[m.JobStatus, Run | None]] = {}
        """Each job that has been checked, with the run whose result it has."""
        self._ledger: dict[str, list[accounting.AttemptRow]] = {}

    def starts(self, run: Run) -> None:
        top = run.job.partition(".")[0]
        submission = next((each for each in self._user.submissions if each.id == top), None)
        forced = submission and submission.forced
        running = [each for each in self.runs if each.ended is None and not (self._leased and each.host.was_frozen)]
        for other in running:
            if other.job == run.job and not forced:
                self._broken(f"job {run.job} starts on {run.host.name} while it runs on {other.host.name}")
            elif "scanner" in other.options and "scanner" in run.options:
                self._broken(f"job {run.job} has the scanner while job {other.job} does")
        if "memory" in run.options:
            self._check_memory(run, [other for other in running if other.host is run.host])
        limit = submission.command.max_running if submission and submission.command and not forced else None
        if limit and sum(other.job.startswith(f"{top}.") for other in running) >= limit:
            self._broken(f"job {run.job} starts although its sweep's max_running is {limit}, and as many run")
        if flaw := checkpoint_checks.flaw_in_start(run, self._runs_of(run.job)):
            self._broken(f"job {run.job} {flaw}")
        if run.resumes:
            self.effects["start from a checkpoint"] += 1
        self.effects["node started by its pilot"] += run.follows
        self.effects["member sent to its pilot in a range"] += run.in_slice

    def _check_memory(self, run: Run, neighbours: list[Run]) -> None:
        ticket = next(a.ticket for system in self._systems for a in system.allocations.values() if a.node is run.host)
        held = sum(int(each.options.get("memory", 0)) for each in (run, *neighbours))
        if held > (ticket.memory or 0):
            self._broken(f"job {run.job} makes it {held} MB on {run.host.name}, whose pilot has {ticket.memory}")
        self.effects["large job on a sized pilot"] += bool(ticket.queue)

    async def check_queue(self, of_calls: Iterable[str]) -> None:
        tops = {each.partition(".")[0] for each in of_calls}
        listed = {status.id for status in await self._user.call(m.ListJobs())}
        if listed != (acknowledged := {each.id for each in self._user.submissions} | tops):
            self._broken(f"the jobs {sorted(acknowledged)} were acknowledged, but the queue has {sorted(listed)}")

    async def read_ledger(self) -> None:
        after: int | None = 0
        while after is not None:
            page = await self._user.call(accounting.ListAttempts(after))
            for row in page.rows:
                self._ledger.setdefault(row.uri, []).append(row)
            after = page.next

    async def check(self, submission: Submission) -> None:
        """It reads the jobs' streams, as their user would."""
        statuses = await self._statuses(submission)
        for (suffix, expected), status in zip(submission.programs.items(), statuses, strict=True):
            if flaw := await self._flaw(status, expected, submission) if status else "is lost":
                self._broken(f"job {submission.id}{suffix} {flaw}")
        if flaw := await self._flaw_in_whole(submission, [each for each in statuses if each]):
            self._broken(f"job {submission.id} {flaw}")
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

    async def _flaw_in_whole(self, submission: Submission, statuses: list[m.JobStatus]) -> str:
        (whole,) = await self._user.call(m.Status([submission.id]))
        if whole and "" not in submission.programs and (flaw := sweep_checks.flaw_in_counts(whole, statuses)):
            return flaw
        is_undeclared = submission.command and not submission.command.outputs
        ended = [each for each in statuses if each.state in (State.DONE, State.FAILED)]
        # Only the last attempt's reason is to be had.
        has_one_reason = not submission.forced and not any(run.code == SITE_FAILURE for run in self._all_of(submission))
        flaw = submission.folder.flaw_in_keeping(statuses) if is_undeclared and ended and has_one_reason else ""
        return flaw and f"has ended, but {flaw}"

    async def _flaw(self, status: m.JobStatus, expected: Expected, submission: Submission) -> str:
        runs, self._accepted[status.id] = self._runs_of(status.id), (status, None)
        if expected.once and checkpoint_checks.repeats(runs) and not submission.forced:
            return f"started {len(runs)} times, although its RetryCount is 0"
        for parent in (submission.id + suffix for suffix in expected.parents):
            if runs and (flaw := dag_checks.flaw_in_start(runs[0], parent, self._runs_of(parent))):
                return flaw
        if flaw := chain_checks.flaw(submission, status, runs, self.runs):
            return flaw
        if submission.parent and runs:
            self.effects["child started"] += 1
        if chain_checks.is_rightly_aborted(submission, status):
            self.effects["child aborted"] += 1
            return ""
        if status.state in (State.DONE, State.FAILED):
            return await self._flaw_in_result(status, expected, submission, runs)
        gave_up = status.reason_code in (Code.RETRIES_EXHAUSTED, Code.PARENT_FAILED) and submission.is_dag
        if status.state.ended and (submission.cancelled or gave_up):
            return ""
        return f"is {status.state} for no cause: {status.reason}"

    async def _flaw_in_result(
        self, status: m.JobStatus, expected: Expected, submission: Submission, runs: list[Run]
    ) -> str:
        codes = {expected.code} | {run.code for run in runs}
        if status.exit_code not in codes or (status.state is State.DONE) != (status.exit_code == 0):
            return f"is {status.state} with the code {status.exit_code}, not {expected.code}: {status.reason}"
        result = await self._result_of(status) if expected.outputs else None
        stdout = (await self._user.call(m.Follow(status.id, 0, (0, None), None, 0))).stdout
        whole = (run for run in runs if run.completed and run.stdout == stdout and result in (None, run.result))
        if not (accepted := next(whole, None)):
            return f"is {status.state}, but no run wrote this {RESULT} and this output: {result!r:.40}, {stdout!r}"
        self._accepted[status.id] = status, accepted
        for parent in expected.parents:
            if flaw := dag_checks.flaw_in_result(accepted, *self._accepted[submission.id + parent]):
                return flaw
        self.effects["node run again with its parent"] += any(self._lost_its_parent(run, expected) for run in runs)
        if status.exit_code != accepted.code:
            return f"has the code {status.exit_code}, but the outputs of a run that exited with {accepted.code}"
        if (
            submission.delivers
            and expected.outputs
            and (flaw := await self._flaw_in_delivery(status, submission, accepted))
        ):
            return f"is {status.state}, but {flaw}"
        return "" if submission.forced else await self._flaw_in_history(status, runs, accepted)

    async def _result_of(self, status: m.JobStatus) -> bytes:
        (file,) = (each for each in await self._user.call(m.JobOutputs(status.id)) if each.name == RESULT)
        return await self._user.call(jss.ReadFile(file.key, 0)) if file.content is None else file.content

    def _lost_its_parent(self, run: Run, expected: Expected) -> bool:
        top = run.job.partition(".")[0]
        return any(each.began > run.began for parent in expected.parents for each in self._runs_of(top + parent))

    async def _flaw_in_history(self, status: m.JobStatus, runs: list[Run], accepted: Run) -> str:
        """A member that is moved may have ended once before."""
        events = await self._user.call(m.JobEvents(status.id))
        ends, moves = sum(event.event == "Done" for event in events), sweep_checks.moves(events)
        self.effects["member moved from a failing site"] += moves
        if "fails" in runs[0].options and (flaw := sweep_checks.flaw_in_moves(runs, events)):
            return flaw
        matches = [event for event in events if event.event == Kind.MATCH]
        self.effects["node started by the JSS"] += "after" in matches[-1].details and not accepted.follows
        if not 1 <= ends <= 1 + moves:
            return f"has {ends} Done events"
        return record_checks.flaw(status, runs, accepted, events, self._ledger.get(status.uri, []))

    async def _flaw_in_delivery(self, status: m.JobStatus, submission: Submission, accepted: Run) -> str:
        command, folder, own = submission.command, submission.folder, status.id.removeprefix(submission.id)
        heirs = (suffix for suffix, each in submission.programs.items() if own in each.parents)
        if any(self._runs_of(submission.id + suffix) for suffix in heirs):
            return ""  # A node's output may replace its ancestor's.
        if not (command and own):
            return folder.flaw_in_delivery(status, accepted, is_only_attempt=not submission.forced)
        ended = [each for each in await self._statuses(submission) if each and each.state in (State.DONE, State.FAILED)]
        self.effects["result of a command's member delivered"] += 1
        return folder.flaw_in_member_folder(status, accepted, must_be_apart=bool(command.outputs or ended[1:]))

    def _all_of(self, submission: Submission) -> list[Run]:
        return [run for suffix in submission.programs for run in self._runs_of(submission.id + suffix)]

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
