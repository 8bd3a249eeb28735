"""Submitting Snakemake's jobs to Muster, following them, and telling Snakemake how they ended."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

import muster
from snakemake_executor_plugin_muster import resources
from snakemake_executor_plugin_muster.jobs import Job, flag, members, title

if TYPE_CHECKING:
    from snakemake_executor_plugin_muster.commands import Commands
    from snakemake_executor_plugin_muster.transfer import Delivery

_SHORTEST_PAUSE = 0.2
"""Between status calls, in seconds. They reach only the user's own agent, and never a site."""
_PAUSE_PER_CALL = 20
"""With thousands of jobs, the pause is so many times as long as the call."""
_TROUBLES = {"no_match", "broker_away", "site_silent", "site_problem", "held_by_user", "suspended_by_user"}
_LAST_LINES = 15
_EPILOGUE = re.compile(r"^(\[.*\]\nError in (rule|group) |Shutting down, )", re.MULTILINE)
"""What the job's own Snakemake prints from here on, ours prints too."""
_INSTEAD = "what a batch system is asked for is in the site's settings, and muster_sites chooses the site"
_NO_MODULE = "Jobs have only Snakemake's own packages, and those in the file of --muster-python-requirements."
_LOGS = Path(".snakemake", "muster_logs")


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        self._told: set[str] = set()
        self._client = muster.Client(on_warning=self._warn)
        self._commands: Commands | None = None
        self._unfinished: set[str] = set()
        self._spared: set[Path] = set()
        # Ctrl-C reaches only the main thread, so it cannot lose the ids of jobs that are being submitted.
        self._submitter = ThreadPoolExecutor(1)

    # Submitting.

    def run_job(self, job: Job) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Job]) -> None:
        try:
            self._run_jobs(jobs)
        except WorkflowError as error:  # If it were raised, Snakemake would print our frames with it.
            self.workflow.scheduler.executor_error_callback(error.with_traceback(None))

    def _run_jobs(self, jobs: list[Job]) -> None:
        from snakemake_executor_plugin_muster.commands import Commands

        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("Muster's executor does not support --immediate-submit; leave it out")
        commands = self._commands = self._commands or Commands(self)
        batch = []
        for job in sorted(jobs, key=lambda job: -job.priority):
            self.run_job_pre(job)
            for name in resources.ignored(job):
                self._warn(f"the resource {name} is ignored; {_INSTEAD}")
            try:
                command, delivery = commands.command(job)
                batch.append((SubmittedJobInfo(job, aux={"delivery": delivery}), command))
            except (OSError, WorkflowError, muster.InvalidJob) as error:
                self._fail(SubmittedJobInfo(job), f"it cannot be submitted: {error}")
        self._submitter.submit(self._submit, batch, commands).result()

    def _submit(self, batch: list[tuple[SubmittedJobInfo, muster.Command]], commands: Commands) -> None:
        try:
            ids = self._client.submit_many([each for _, each in batch], base_dir=commands.base_dir, require_match=True)
        except (muster.InvalidJob, muster.Refused) as error:
            if any(str(path) in str(error) for path in commands.requirement_files):
                raise WorkflowError(f"the jobs' Python environment cannot be made: {error}") from None
            if len(batch) == 1:
                self._fail(batch[0][0], f"Muster refused it: {error}")
            else:  # None was queued. Find those that are at fault.
                self._submit(batch[: len(batch) // 2], commands)
                self._submit(batch[len(batch) // 2 :], commands)
            return
        except muster.MusterError as error:
            raise WorkflowError(f"Muster: {error}") from None
        self._unfinished.update(ids)
        for (info, _), job_id in zip(batch, ids, strict=True):
            info.external_jobid = job_id
            self.logger.info(f"Submitted {title(info.job)} as Muster job {job_id}.")
            self.report_job_submission(info)

    # Following.

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        began = time.monotonic()
        try:
            statuses = self._client.find([info.external_jobid for info in active_jobs]) if active_jobs else []
        except muster.Unreachable as error:
            self._warn(f"{error}; the jobs go on, and Snakemake keeps asking")
            for info in active_jobs:
                yield info
            return
        finally:
            pauses = _SHORTEST_PAUSE, _PAUSE_PER_CALL * (time.monotonic() - began)
            limit = self.workflow.remote_execution_settings.seconds_between_status_checks
            self.next_seconds_between_status_checks = max(
                1 / self.max_status_checks_per_second, min(max(pauses), limit)
            )
        for info, status in zip(active_jobs, statuses, strict=True):
            if not self.wait:  # The workflow is being cancelled.
                return
            if status is None:
                self._unfinished.discard(info.external_jobid)
                self._fail(info, f"Muster job {info.external_jobid} has been purged")
            elif status.settled and status.reason_code != "held_by_user":
                self._finish(info, status)
            else:
                if status.reason_code in _TROUBLES or status.state == "held":
                    self._warn(status.reason, f"{status.name} is {status.state} (`muster why {status.id}`)")
                yield info

    def _finish(self, info: SubmittedJobInfo, status: muster.JobStatus) -> None:
        delivery: Delivery | None = info.aux["delivery"]
        trouble = "" if status.state == "done" else f"{status.state}: {status.reason}"
        try:
            if not status.state.ended:  # Released later, it would write behind Snakemake's back.
                self._client.cancel(status.id)
            elif delivery:
                if status.folder is None and status.state in ("done", "failed"):  # The agent is on another machine.
                    self._client.output(status.id, delivery.folder)
                delivery.install(not trouble, self.workflow.execution_settings.keep_incomplete)
        except (OSError, WorkflowError, muster.MusterError) as error:
            trouble = trouble or f"done, but its outputs could not be put in place: {error}"
        self._unfinished.discard(status.id)
        if trouble:
            at = f" at {', '.join(status.sites)}" if status.sites else ""
            self._fail(info, f"Muster job {status.id}{at}: {trouble}", self._save_log(info.job, status))
        else:
            with suppress(muster.MusterError):
                self._client.mark_fetched(status.id)
            self.report_job_success(info)

    def _save_log(self, job: Job, status: muster.JobStatus) -> Path | None:
        try:
            printed = self._client.logs(status.id) + self._client.logs(status.id, stderr=True)
            if not printed:
                return None
            _LOGS.mkdir(exist_ok=True)
            (path := _LOGS / f"{job.name.replace('/', '_')[:200]}-{status.id}.log").write_bytes(printed)
        except (OSError, muster.MusterError) as error:
            self._warn(f"the log of job {status.id} could not be saved: {error}")
            return None
        return path

    def _fail(self, info: SubmittedJobInfo, reason: str, log: Path | None = None) -> None:
        # Snakemake is about to remove the job's outputs, and restores those to be updated only if it shares them.
        for file in self._updated_files(info.job):
            if file.exists():
                self.workflow.persistence.cleanup_backup(file)
                self.workflow.persistence.backup_output(file)
                self._spared.add(file)
        message = f"{reason}\n{_excerpt(log)}" if log else reason
        if "ModuleNotFoundError" in message and self._commands and self._commands.sends_software:
            message += f"\n    {_NO_MODULE}"
        self.report_job_error(info, message)

    def print_job_error(self, job_info: SubmittedJobInfo, msg: str) -> None:
        if job_info.job.is_group():  # Snakemake leaves the message out of its report on a group.
            self.logger.error(msg)
        job_info.job.log_error(msg)

    def handle_job_error(self, job: Job) -> None:
        for file in self._spared.intersection(self._updated_files(job)):
            self._spared.remove(file)
            self.workflow.persistence.restore_output(file)

    def _updated_files(self, job: Job) -> list[Path]:
        if not (self._commands and self._commands.sends_files):
            return []
        return [Path(file) for each in members(job) for file in each.output if flag(file, "update")]

    def _warn(self, text: str, subject: str = "Muster") -> None:
        """Each text once, however many jobs it is true of, and whatever times and counts it has."""
        if (gist := re.sub(r"\d+", "", text)) not in self._told:
            self._told.add(gist)
            self.logger.warning(f"{subject}: {text}")

    # Ending.

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """`active_jobs` lacks those whose status is being asked for."""
        self.wait = False
        self._submitter.shutdown()
        if ids := list(self._unfinished):
            self._unfinished.clear()
            try:
                self._client.cancel(ids)
            except muster.MusterError as error:
                self.logger.error(f"Muster: {error}; to end the jobs, run `muster cancel {' '.join(ids)}`")

    def shutdown(self) -> None:
        self.cancel_jobs([])
        super().shutdown()
        self._client.close()


def _excerpt(log: Path) -> str:
    last = _EPILOGUE.split(log.read_bytes()[-100_000:].decode(errors="replace"))[0].splitlines()[-_LAST_LINES:]
    return "\n".join([f"    from {log}:", *(f"      | {line[:500]}" for line in last)])
