"""The back end for `muster://`: the user's agent."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from urllib.parse import parse_qsl, unquote

from muster.client.client import Client
from muster.files.delivery import Outputs
from muster.home import Home
from muster.messages.agent import JobOutputs, JobStatus
from muster.messages.jss import ReadFile
from muster.messages.retention import Fetched
from muster.saga import constants as c
from muster.saga import exceptions as saga
from muster.saga.backend import Action, Report, as_saga
from muster.saga.pending_deliveries import PendingDeliveries, report_problems
from muster.saga.translation import PreparedJob, Target
from muster.saga.url import Url
from muster.states import State

SCHEMES = ("muster", "fork", "local")

_STATES = {
    State.RUNNING: c.RUNNING,
    State.SUSPENDED: c.SUSPENDED,
    State.DONE: c.DONE,
    State.FAILED: c.FAILED,
    State.ABORTED: c.FAILED,
    State.CANCELLED: c.CANCELED,
}


def _home_of(url: Url) -> Home:
    """The path of a `fork` URL is that of a shell."""
    return Home(unquote(url.path).rstrip("/") if url.scheme == "muster" else None)


class AgentBackend:
    longest_pause = 0.25

    def __init__(self, url: Url) -> None:
        options, here = dict(parse_qsl(url.query)), url.host in (None, "localhost")
        if options.keys() - {"site"} or url.port or url.username or not (here or url.scheme == "muster"):
            raise saga.IncorrectURL(f"{url} names no agent; write muster://[SITE][/path/to/home]")
        site = options.get("site") or ("" if here else str(url.host))
        self.target = Target(site if url.scheme == "muster" else "localhost", in_place=True)
        self._home = _home_of(url)
        self._client = Client(self._home.path)
        self._warned_held: set[str] = set()

    def serves(self, url: Url) -> bool:
        return url.scheme in SCHEMES and _home_of(url).path.resolve() == self._home.path.resolve()

    def submit(self, jobs: Sequence[PreparedJob]) -> Iterator[str]:
        submitted = time.time()
        with as_saga():
            ids = self._client.submit_many([prepared.text for prepared in jobs], require_match=True)
            for job_id, prepared in zip(ids, jobs, strict=True):
                PendingDeliveries(self._home, job_id).save(prepared.deliveries_at(submitted))
        return iter(ids)

    def poll(self, ids: Sequence[str]) -> list[Report | None]:
        with as_saga():
            return [self._report(status) if status else None for status in self._client.find(ids)]

    def _report(self, status: JobStatus) -> Report:
        times = (status.submitted_at, status.started_at, status.ended_at)
        report = Report(
            _STATES.get(status.state, c.PENDING),
            f"muster:{status.state}",
            status.reason,
            status.name,
            status.exit_code,
            tuple(dict.fromkeys(place.host for place in status.places)),
            *(datetime.fromisoformat(each).timestamp() if each else None for each in times),
        )
        if status.state.ended:
            if (problem := self._deliver(status)) and status.state is State.DONE:
                return replace(report, state=c.FAILED, reason=problem)
        elif (
            status.settled and status.id not in self._warned_held
        ):  # Else a script would wait for ever, and not say why.
            self._warned_held.add(status.id)
            warnings.warn(f"job {status.id} is held until you release or cancel it: {status.reason}", stacklevel=1)
        return report

    def _deliver(self, status: JobStatus) -> str:
        """Make the job's pending deliveries. Returns what went wrong, if anything."""

        def fetch() -> Outputs:
            entries = self._client.ask(JobOutputs(status.id)) if status.attempts else []
            return Outputs(entries, lambda key, offset: self._client.ask(ReadFile(key, offset), continued=True))

        made = PendingDeliveries(self._home, status.id).make(fetch)
        if made and status.attempts and not any(each.problem for each in made.values()):
            self._client.ask(Fetched(status.id))
        return report_problems(made)

    def ids(self) -> list[str]:
        with as_saga():
            return [status.id for status in self._client.jobs()]

    def control(self, action: Action, ids: Sequence[str], signal: int = 0) -> None:
        client = self._client
        with as_saga():
            if action == "signal":
                results = client.signal(ids, signal)
            else:
                results = {"cancel": client.cancel, "suspend": client.suspend, "resume": client.resume}[action](ids)
        for result in results:
            if not (result.ok or (action == "cancel" and result.state and result.state.ended)):
                raise saga.IncorrectState(f"cannot {action} job {result.id}: {result.message}")

    def stream(self, job_id: str, stderr: bool) -> bytes:
        with as_saga():
            return self._client.logs(job_id, stderr=stderr)

    def log(self, job_id: str) -> str:
        with as_saga():
            events = [event.as_dict() for event in self._client.events(job_id)]
        return "".join(" ".join(f"{key}={value}" for key, value in each.items()) + "\n" for each in events)

    def close(self) -> None:
        self._client.close()
