"""The user of a chaos run, who edits the folders of commands, and repeats each request until it is answered."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TypeVar

from muster import Command, MusterError, State
from muster.messages.agent import JobStatus
from muster.states import Code
from muster_testbed.chaos.evidence import Case
from muster_testbed.chaos.folders import Folder
from muster_testbed.chaos.logs import INTERNAL_ERROR
from muster_testbed.chaos.software import write_requirements
from muster_testbed.chaos.work import Submission, content
from muster_testbed.chaos.workspace import Workspace

T = TypeVar("T")

PATIENCE = 180.0
"""For an answer, or for any progress. Muster's longest pause before it tries a site again is two minutes."""
SCRIPT = "squares"
"""The name of the executor, whose jobs have promises of their own."""


class GaveUp(Exception):
    """Muster has not answered for too long, or the run is being abandoned."""


class User:
    def __init__(self, workspace: Workspace, abandoned: Event) -> None:
        self.cases: dict[str, Case] = {}
        self.repeats = self.released = self.unsettled = 0
        self.internal_errors: list[str] = []
        self._workspace = workspace
        self._client = workspace.client
        self._abandoned = abandoned
        self._ids: set[str] = set()

    def insist(self, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return request()
            except MusterError as error:
                self.repeats += 1
                if INTERNAL_ERROR in str(error):
                    self.internal_errors.append(f"a request was refused: {error}")
                if self._abandoned.wait(0.1) or time.monotonic() > deadline:
                    raise GaveUp(f"a request was never granted: {error}") from None

    def work(self, plan: list[Submission], seconds: float) -> None:
        """Submit evenly over that time."""
        began, sequels = time.monotonic(), []
        moments = [began + seconds * number / len(plan) for number in range(len(plan))]
        for moment, submission in zip(moments, plan, strict=True):
            self._workspace.timetable[submission.kind].append(moment)
        with ThreadPoolExecutor(32) as pool:
            for moment, submission in zip(moments, plan, strict=True):
                if self._abandoned.wait(moment - time.monotonic()):
                    break
                if submission.kind == "command":
                    job_id = self._submit_command(submission, dice := random.Random(submission.seed))
                    sequels.append(pool.submit(self._edit, self.cases[submission.name], dice))
                elif submission.kind == "chain":
                    job_id = self._submit_chain(submission)
                elif submission.kind == "sweep":
                    job_id = self._submit_sweep(submission)
                elif submission.kind == "checkpoint":
                    job_id = self._submit_plainly(submission, submission.jobs[0].command(self._workspace.script))
                else:
                    job_id = self._submit(submission)
                self._workspace.timetable[submission.kind].append(time.monotonic())
                if submission.cancel_after is not None:
                    sequels.append(pool.submit(self._cancel, job_id, submission.cancel_after))
        for sequel in sequels:
            sequel.result()

    def _submit(self, submission: Submission) -> str:
        workspace = self._workspace
        inputs = {workspace.folder / job.input_name: job for job in submission.jobs if job.input_lines}
        for path, job in inputs.items():
            path.write_bytes(content(job.name, job.input_lines))
        job_id = self._send(submission, submission.description(workspace.script), workspace.folder)
        for path in inputs:  # Once it is acknowledged, a job needs nothing of its submitter's.
            path.unlink()
        return job_id

    def _submit_command(self, submission: Submission, dice: random.Random) -> str:
        """It is held until the first edit is made, so that it is known which inputs it should see."""
        folder = Folder.make(self._workspace.folders / submission.name, dice)
        job_id = self._send(submission, submission.jobs[0].command(self._workspace.script), folder.path, hold=True)
        self.cases[submission.name].folder, self.cases[submission.name].place = folder, folder.path
        folder.edit(dice, is_held=True)
        self.insist(partial(self._client.release, job_id))
        return job_id

    def _submit_chain(self, chain: Submission) -> str:
        """Returns the parent's id. A cancellation is for that alone."""
        (parent, child), script, folder = chain.jobs, self._workspace.script, chain.name
        job_id = self._submit_plainly(replace(chain, jobs=[parent]), parent.command(script))
        command = child.command(script)
        command = replace(command, after_any=job_id) if child.after_any else replace(command, after=job_id)
        self._submit_plainly(Submission(chain.kind, child.name, [child]), command, folder)
        return job_id

    def _submit_sweep(self, sweep: Submission) -> str:
        first = sweep.jobs[0]
        requirements = write_requirements(self._workspace.folder / "packages" / sweep.name, first.package)
        return self._submit_plainly(sweep, replace(first.command(self._workspace.script), requirements=requirements))

    def _submit_plainly(self, submission: Submission, command: Command, folder: str = "") -> str:
        """From a folder that its user leaves alone."""
        path = self._workspace.folders / (folder or submission.name)
        path.mkdir(exist_ok=True)
        job_id = self._send(submission, command, path)
        for job in submission.jobs:
            self.cases[job.name].place = path
        return job_id

    def _send(self, submission: Submission, source: str | Command, base: Path, hold: bool = False) -> str:
        for job in submission.jobs:
            locks = self._workspace.witness / "locks" / job.name
            locks.mkdir()
            locks.chmod(0o777)
        job_id = self.insist(partial(self._client.submit, source, base_dir=base, hold=hold, request_id=submission.name))
        self._ids.add(job_id)
        for job in submission.jobs:
            self.cases[job.name] = Case(job, submission.id_of(job, job_id), submission.cancel_after is not None)
        return job_id

    def _edit(self, case: Case, dice: random.Random) -> None:
        while case.folder and dice.random() < 0.7 and not self._abandoned.wait(dice.uniform(0, 1.5)):
            case.folder.edit(dice, is_held=False)

    def _cancel(self, job_id: str, after: float) -> None:
        self._abandoned.wait(after)
        self.insist(partial(self._client.cancel, job_id))

    def see_through(self) -> None:
        """Wait until all work has settled, or none has for too long. What may safely run again is released, once."""
        releasable = {case.id for case in self.cases.values() if not case.job.once}
        built_again: set[str] = set()
        fewest, deadline = len(self._ids) + 1, 0.0
        while not self._abandoned.is_set():
            active = self.insist(partial(self._client.jobs, active_only=True))
            if held := releasable & {job.id for job in self._programs(active) if job.settled and not job.state.ended}:
                self.insist(partial(self._client.release, held))
                releasable -= held
                self.released += len(held)
                continue
            # A sweep is held if its environment fits at no site.
            if held := {job.id for job in active if job.reason_code == Code.SOFTWARE and job.settled} - built_again:
                self.insist(partial(self._client.release, held))
                built_again |= held
                self.released += len(held)
                continue
            left = self.unsettled = sum(not job.settled for job in active)
            if left < fewest:
                fewest, deadline = left, time.monotonic() + PATIENCE
            if not left or time.monotonic() > deadline:
                return
            self._abandoned.wait(0.3)

    def _programs(self, jobs: list[JobStatus]) -> list[JobStatus]:
        groups = [job.id for job in jobs if job.counts and State.HELD in job.counts]
        return jobs + self.insist(lambda: [member for group in groups for member in self._client.members(group)])

    def strangers(self) -> list[str]:
        """Jobs that Muster has, but never acknowledged."""
        jobs = (job for job in self._client.jobs() if job.id not in self._ids and not job.name.startswith(SCRIPT))
        return [f"job {job.id} ({job.name}) was queued twice" for job in jobs]

    def unfinished_groups(self) -> list[str]:
        groups = [job for job in self._client.jobs(active_only=True) if job.counts is not None]
        return [f"group {job.id} is {job.state}: {job.reason}" for job in groups]
