"""What the broker keeps of directly submitted jobs. Times are on the wall clock, as they outlast a restart."""

from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from jdl import JobDescription
from muster.clock import iso
from muster.events import Event
from muster.messages.agent import JobStatus
from muster.messages.calendar import HeldLease
from muster.messages.federation import Identity
from muster.states import State
from muster.storage.retention import StreamsRead


class JobLease(Struct, omit_defaults=True):
    owning_broker: str = msgspec.field(name="home")
    key: str
    needs: dict[str, int]
    start_by: float
    ends_at: float | None = None


class Result(Struct, frozen=True):
    state: State
    reason: str
    code: str


class Job(Struct, omit_defaults=True):
    number: int
    uri: str
    owner: Identity
    request: str
    content: str
    """A digest of the submission, to tell a repeat of it from another with the same request id."""
    description: JobDescription
    input_bytes: int
    submitted_at: float

    state: State = State.WAITING
    reason: str = ""
    code: str = ""
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None

    dispatch_number: int = msgspec.field(default=0, name="serial")
    """The number of its latest dispatch. No number is used twice."""
    confirmed: bool = False
    """The JSS is known to have taken that dispatch."""
    sites: tuple[str, ...] = ()
    lease: JobLease | None = None
    pending_result: Result | None = msgspec.field(default=None, name="doom")
    """How the job is to end, once the JSS has stopped it."""

    attempts: int = 0
    retries: int = 0
    shallow_retries: int = 0
    failures: int = 0
    avoided: tuple[str, ...] = ()
    """The sites at which it failed. They are tried again at `retry_at`, if no other will do."""
    retry_at: float | None = None
    read: StreamsRead = StreamsRead()

    @property
    def with_the_jss(self) -> bool:
        return self.state in (State.SCHEDULED, State.RUNNING)

    def status(self) -> JobStatus:
        def shown(time: float | None) -> str | None:
            return None if time is None else iso(time)

        job = self.description
        head = str(self.number), self.uri, job.name or job.executable, self.state, self.reason, self.code
        times = shown(self.retry_at), iso(self.submitted_at), shown(self.started_at), shown(self.ended_at)
        return JobStatus(*head, self.exit_code, self.attempts, list(self.sites), *times)


class Account(Struct, omit_defaults=True):
    """The brokers at which a member may have leases. Each stays until it has heard that nothing is wanted or held."""

    owner: Identity
    owning_brokers: dict[str, list[HeldLease]] = msgspec.field(default_factory=dict, name="homes")
    """For each broker, the leases of jobs that were given up although their end was never confirmed."""


@dataclass(slots=True)
class Changes:
    """What is committed together."""

    jobs: dict[int, Job] = field(default_factory=dict)
    accounts: dict[str, Account] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.accounts or self.events)
