"""`Container`: jobs, of any services, that are run, waited for and cancelled together."""

from muster.saga import constants as c
from muster.saga.exceptions import BadParameter, DoesNotExist
from muster.saga.job.job import Job
from muster.saga.job.monitor import TrackedJob
from muster.saga.job.waiting import await_jobs, by_monitor, cancel_jobs


class Container:
    def __init__(self) -> None:
        self._jobs: dict[TrackedJob, Job] = {}

    def add(self, job: Job) -> None:
        if not isinstance(job, Job):
            raise BadParameter(f"a container holds jobs, not a {type(job).__name__}; use create_job")
        self._jobs[job._tracked] = job

    def remove(self, job: Job) -> None:
        if isinstance(job, Job):
            self._jobs.pop(job._tracked, None)

    def run(self) -> None:
        for monitor, jobs in by_monitor(list(self._jobs)).items():
            monitor.run(jobs)

    def wait(self, mode: str = c.ALL, timeout: float | None = None) -> Job | None:
        """A job that has ended, once all have or any has; else None. It stays in the container."""
        if mode not in (c.ALL, c.ANY):
            raise BadParameter(f"the mode of a wait is saga.ALL or saga.ANY, not {mode!r}")
        ended = await_jobs(list(self._jobs), all if mode == c.ALL else any, timeout) if self._jobs else None
        return self._jobs.get(ended) if ended else None

    def cancel(self, timeout: float | None = None) -> None:
        if self._jobs:
            cancel_jobs(list(self._jobs), timeout)

    def get_jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def get_job(self, job_id: str) -> Job:
        for job in self._jobs.values():
            if job.id == job_id:
                return job
        raise DoesNotExist(f"this container has no job {job_id}")

    def get_size(self) -> int:
        return len(self._jobs)

    def get_states(self) -> list[str]:
        for monitor, jobs in by_monitor(list(self._jobs)).items():
            monitor.refresh(jobs)
        return [job.report.state for job in self._jobs]

    get_tasks, get_task = get_jobs, get_job
    jobs = tasks = property(get_jobs)
    size = property(get_size)
    states = property(get_states)

    def __str__(self) -> str:
        return str([job.id for job in self._jobs])
