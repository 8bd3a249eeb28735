"""`Service`: where jobs are created, listed and found again."""

import builtins
import re
import warnings
from typing import Self

from muster.saga import agent
from muster.saga.backend import Backend
from muster.saga.description import Description
from muster.saga.exceptions import BadParameter, DoesNotExist, IncorrectURL
from muster.saga.job.job import Job
from muster.saga.job.monitor import Monitor, TrackedJob
from muster.saga.session import Session
from muster.saga.translation import translate
from muster.saga.url import Url

_ID = re.compile(r"\[(.*?)\]-\[(.+)\]", re.DOTALL)


def _backend(url: Url, session: Session) -> Backend:
    if url.scheme in agent.SCHEMES:
        return agent.AgentBackend(url)
    if url.scheme in ("bes+https", "https", "bes+http"):
        from muster.saga.bes import BESBackend  # Only this back end needs XML and HTTP.

        return BESBackend(url, session)
    raise IncorrectURL(
        f"no job service has the scheme {url.scheme!r}; use muster:// for your agent, which reaches the clusters "
        "that `muster site add` has added, or bes+https:// for a BES endpoint"
    )


class Service:
    def __init__(self, rm: str | Url | None = None, session: Session | None = None) -> None:
        self.session = session or Session()
        self._url = Url(rm or "muster://localhost")
        self._monitor = Monitor(_backend(Url(self._url), self.session), self._url)
        self._url.password = None  # The URL is a part of every job's id.

    def create_job(self, job_desc: Description) -> Job:
        """A job that is New. Later changes to the description do not reach it."""
        target = self._monitor.backend.target
        if not isinstance(job_desc, Description):
            raise BadParameter(f"a job is created from a saga.job.Description, not a {type(job_desc).__name__}")
        description = Description()
        description.from_dict(job_desc.as_dict())  # This also checks what was added to a list in place.
        prepared = translate(description, target)
        for warning in prepared.warnings:
            warnings.warn(warning, stacklevel=2)
        return Job(self, description, TrackedJob(self._monitor, prepared))

    def run_job(self, cmd: str, host: str | None = None) -> Job:
        """Create and run a job of shell text."""
        description = Description()
        description.from_dict({"executable": cmd, "candidate_hosts": None if host == self._url.host else host or None})
        job = self.create_job(description)
        job.run()
        return job

    def list(self) -> builtins.list[str]:
        return [f"[{self._url}]-[{native_id}]" for native_id in self._monitor.backend.ids()]

    def get_job(self, job_id: str) -> Job:
        backend, parts = self._monitor.backend, _ID.fullmatch(str(job_id))
        if not parts:
            raise BadParameter(f"{job_id!r} is no job id; one reads [{self._url}]-[ID]")
        if not backend.serves(Url(parts[1])):
            raise BadParameter(f"job {job_id} is of another service than {self._url}")
        if not (report := backend.poll([parts[2]])[0]):
            raise DoesNotExist(f"there is no job {job_id}")
        tracked = TrackedJob(self._monitor, None, parts[2])
        tracked.update(report)
        return Job(self, None, tracked)

    def get_url(self) -> Url:
        return Url(self._url)

    def get_session(self) -> Session:
        return self.session

    jobs = property(list)
    url = property(get_url)

    @property
    def valid(self) -> bool:
        return not self._monitor.closed

    def close(self) -> None:
        """Call the callbacks that are due, and end the service's threads. Its jobs go on."""
        if self.valid:
            self._monitor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f"[{self._url}]"
