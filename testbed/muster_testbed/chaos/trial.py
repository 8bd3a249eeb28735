"""One chaos run from start to verdict: work and faults together, then calm, then the evidence."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from muster.runtime import launcher
from muster_testbed.chaos import evidence, functions, promises
from muster_testbed.chaos.fault_schedule import FaultSchedule
from muster_testbed.chaos.faults import repertoire
from muster_testbed.chaos.logs import Logs
from muster_testbed.chaos.processes import detached
from muster_testbed.chaos.user import PATIENCE, GaveUp, User
from muster_testbed.chaos.workspace import Workspace

_STAYS_UP = "a dead daemon comes back by itself"
_NO_LEAK = "no slot, pilot, lease, batch job, folder or process is left"
_NO_TRACEBACK = "no traceback or internal error is logged or answered"
_EXIT_PATIENCE = 10.0


@dataclass
class Report:
    seed: int
    seconds: float
    work: dict[str, int]
    faults: dict[str, int]
    left_out: list[str]
    states: dict[str, int]
    effects: dict[str, int]
    promises: dict[str, list[str]]
    """Each that was checked, with its breaches."""
    kept_in: str | None = None

    @property
    def broken(self) -> bool:
        return any(self.promises.values())


class Trial:
    def __init__(self, workspace: Workspace, seed: int, tell: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._seed = seed
        self._tell = tell
        self._told_at = self._began = time.monotonic()
        self._user = User(workspace, workspace.abandoned)
        self._logs = Logs(workspace)

    def run(self, jobs: int, faults: int, seconds: float) -> Report:
        workspace, user = self._workspace, self._user
        plan = list(workspace.mix.plan(jobs, random.Random(f"work {self._seed}")))
        script = functions.Script(workspace, max(jobs // 10, 20), random.Random(f"calls {self._seed}"))
        forgotten = 0
        with (workspace.folder / "faults.log").open("w") as log:
            storm = FaultSchedule(
                repertoire(workspace), random.Random(f"faults {self._seed}"), log, workspace.abandoned
            )
            try:
                self._alongside(
                    lambda: f"{len(user.cases):,} of {jobs:,} jobs, {storm.counts.total()} of {faults} faults",
                    lambda: user.work(plan, seconds),
                    lambda: storm.blow(faults, seconds),
                    lambda: script.run(seconds),
                )
                forgotten = workspace.cluster.cancel_forgotten_jobs() if workspace.cluster else 0
                self._alongside(lambda: "the faults are over; the executor's script runs again", script.finish)
                self._alongside(lambda: f"the faults are over; {user.unsettled:,} jobs to go", user.see_through)
                verdict = user.insist(script.verdict) | self._judge()
            except GaveUp as failure:
                verdict = {promises.ENDS: [str(failure)]}
        verdict |= {_STAYS_UP: storm.stayed_down, _NO_TRACEBACK: self._logs.tracebacks() + user.internal_errors}
        work = Counter(submission.kind for submission in plan for _ in submission.jobs)
        effects = {"requests repeated": user.repeats, "held jobs released": user.released}
        effects["runs of the executor's script"] = script.runs
        effects["ends that Slurm forgot"] = forgotten
        return Report(
            self._seed,
            round(time.monotonic() - self._began, 1),
            dict(work),
            dict(storm.counts),
            workspace.left_out,
            promises.states(user.cases),
            evidence.tally(user.cases) | effects,
            verdict,
        )

    def _alongside(self, progress: Callable[[], str], *tasks: Callable[[], None]) -> None:
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(task) for task in tasks]
            try:
                while wait(futures, 0.5, FIRST_EXCEPTION).not_done:
                    for future in filter(Future.done, futures):
                        future.result()
                    self._look_around(progress())
            except BaseException:
                self._workspace.abandoned.set()
                raise
        for future in futures:
            future.result()

    def _look_around(self, progress: str) -> None:
        detached()  # Which reaps the dead.
        self._logs.look()
        if (now := time.monotonic()) > self._told_at + 10:
            self._told_at = now
            self._tell(f"{now - self._began:4.0f} s: {progress}")

    def _judge(self) -> dict[str, list[str]]:
        workspace, user = self._workspace, self._user
        # Work that never ended holds on to things, and is reported as such.
        leaks = [] if user.unsettled else self._lingering(lambda: user.insist(workspace.leftovers), PATIENCE)
        user.insist(lambda: evidence.gather(user.cases, workspace.ledger, workspace.client))
        verdict = promises.check(user.cases)
        verdict[promises.KEPT] += user.insist(user.strangers)
        verdict[promises.ENDS] += user.insist(user.unfinished_groups)
        if user.unsettled:
            return verdict
        launcher.stop(workspace.grid.home)
        leaks += self._lingering(
            lambda: [f"{each} outlived the daemons" for each in workspace.processes()], _EXIT_PATIENCE
        )
        return verdict | {_NO_LEAK: leaks}

    def _lingering(self, look: Callable[[], list[str]], patience: float) -> list[str]:
        deadline = time.monotonic() + patience
        while (found := look()) and time.monotonic() < deadline:
            self._look_around(f"{len(found)} things have yet to go: {found[0]}")
            time.sleep(0.3)
        return found
