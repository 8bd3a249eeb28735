"""What users ask of their Scheduling Agent. A job is named by its id or by its uri."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from jdl.description import JobDescription
from jdl.groups import Graph, Sweep
from jdl.urls import redacted, scrubbed
from muster.events import Event
from muster.files.landing import Replaceable
from muster.messages.broker import Clause, Matches
from muster.messages.jss import Offset, Patience, Place, Usage
from muster.messages.work import InputFile, OutputFile, PythonEnvironment, Work
from muster.rpc.wire import Request
from muster.states import State

PAGE = 5000
"""The most jobs that one request may name, or one reply describe."""

Ids = Annotated[list[str], Meta(max_length=PAGE)]
GroupSpec = Sweep[Work] | Graph[Work]


class Listen(Request[None]):
    """Take up `[agent] listen` now. Refused, with the cause, if that address cannot be served."""


class Single(Struct, frozen=True, tag="job"):
    """A job among groups. `Work` itself has no tag by which to tell it from them."""

    work: Work


class JobStatus(Struct, frozen=True, omit_defaults=True):
    """A job as its user sees it. Times are ISO 8601, in UTC."""

    id: str
    uri: str
    name: str
    state: State
    reason: str
    reason_code: str
    exit_code: int | None
    attempts: int
    sites: list[str]
    retry_at: str | None
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    type: str = "job"
    """Or `parametric`, `collection` or `dag`."""
    counts: dict[State, int] | None = None
    """How many of a group's members are in each state."""
    folder: str | None = None
    """Where its outputs are put unasked, as HTCondor's are."""
    places: tuple[Place, ...] = ()
    """The hosts that it runs or last ran on, in the order of its ranks."""
    usage: tuple[Usage, ...] = ()
    """One for each attempt that has ended."""
    parameters: dict[str, str] | None = None
    """The values that set a member of a sweep apart from the others."""

    def __post_init__(self) -> None:
        if "://" in self.name or "://" in self.reason:  # A sweep's parameter may be a URL, and name its job.
            force_setattr(self, "name", scrubbed(self.name))
            force_setattr(self, "reason", scrubbed(self.reason))
        if self.parameters and any("://" in value for value in self.parameters.values()):
            force_setattr(
                self, "parameters", {name: scrubbed(redacted(value)) for name, value in self.parameters.items()}
            )

    @property
    def settled(self) -> bool:
        """The job has ended, or is held until its user acts."""
        return self.state.settled(self.retry_at)


class Admission(StrEnum):
    """What to do about a job that no resource matches."""

    ANY = "any"
    PLAUSIBLE = "plausible"
    """Refuse it if it is larger than the whole grid; else queue it, with a warning."""
    MATCHED = "matched"
    """Refuse it unless a known resource could take it."""


class Admit(Request[list[str]]):
    """Check jobs without queueing them. Answered with a warning for each, or an empty string."""

    descriptions: Annotated[list[JobDescription], Meta(max_length=PAGE)]
    admission: Admission


class Submitted(Struct):
    ids: list[str]
    warnings: list[str]


class SubmitJobs(Request[Submitted], tag="SubmitJobs 3"):
    """Queue all of the jobs or none. A repeated `key` with the same `digest` gives the same ids."""

    key: str
    digest: str
    jobs: Annotated[list[Single | GroupSpec], Meta(max_length=PAGE)]
    admission: Admission
    hold: bool = False
    follower: str = ""
    """The executor that is to hear of their ends. See `muster.messages.calls`."""
    call_keys: list[list[str]] = field(default_factory=list)
    """For a named executor: the key of each job, or of each of its members."""


class Status(Request[list[JobStatus | None]]):
    ids: Ids


class ListJobs(Request[list[JobStatus]]):
    """One page of jobs, in order of submission."""

    after: int = 0
    active_only: bool = False


class Which(StrEnum):
    ALL = "all"
    BEGUN = "begun"
    """The members that have a record: they have been started, or their user has acted on them."""
    NOTABLE = "notable"
    """The members that failed, were aborted, are held or have started."""


class Members(Struct):
    statuses: list[JobStatus]
    next: int | None
    """The `start` of the following page, if there is one."""


class ListMembers(Request[Members]):
    """One page of a group's members, in order."""

    id: str
    which: Which = Which.ALL
    start: Offset = 0
    most: Annotated[int, Meta(ge=1, le=PAGE)] = PAGE


class Wait(Request[list[str]]):
    """Wait up to `patience` for jobs to settle. Answered with those that have not."""

    ids: Ids
    patience: Patience


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    RESUBMIT = "resubmit"
    SUSPEND = "suspend"
    RESUME = "resume"
    SIGNAL = "signal"
    MODIFY = "modify"
    PURGE = "purge"


class ActionResult(Struct, frozen=True):
    id: str
    ok: bool
    state: State | None
    message: str


class StatedJobs(Request[list[Work]]):
    """A job, or the jobs and templates that are written out in a group."""

    id: str


class FreshFiles(Struct, frozen=True):
    """The files of one of the `StatedJobs`, as they are today."""

    inputs: tuple[InputFile, ...]
    member_inputs: tuple[tuple[InputFile, ...], ...]
    read_at: Annotated[float, Meta(ge=0, le=1e11)]
    script: str = ""
    environment: dict[str, str] = {}
    """The variables that differ for that script."""
    python: PythonEnvironment | None = None
    image: InputFile | None = None


class Control(Request[list[ActionResult]]):
    """A repeat with the same `key` changes nothing more, and is answered as the first was."""

    action: Action
    ids: Ids
    key: Annotated[str, Meta(max_length=200)] = ""
    force: bool = False
    """For `resubmit`: end the attempt of a job that has not ended."""
    signal: int = 0
    settings: Annotated[dict[str, str], Meta(max_length=100)] = field(default_factory=dict)
    """For `modify` and `resubmit`: attributes of JDL, with their values as typed."""
    fresh: list[FreshFiles] = field(default_factory=list)
    """For `resubmit` of jobs that are all in one group: new files for that group."""
    afresh: bool = False
    """For `resubmit`: do not start from a checkpoint."""


class Progress(Struct):
    status: JobStatus
    run: int
    """Changes when the job is run again, and its streams start from the top."""
    stdout: bytes
    stderr: bytes


class Follow(Request[Progress]):
    """Wait up to `patience` for more output, or for a state or a reason other than those `seen`."""

    id: str
    run: int
    offsets: tuple[Offset | None, Offset | None]
    seen: tuple[State, str] | None
    patience: Patience


class JobOutputs(Request[list[OutputFile]], tag="JobOutputs 2"):
    id: str


class Terms(Struct):
    replaceable: Replaceable
    linked: tuple[str, ...] = ()


class FetchTerms(Request[Terms]):
    """What the job's files may replace in a folder of the caller's, where these paths are taken."""

    id: str
    folder: str
    paths: list[str]


class NoteFetch(Request[None]):
    """Tell the JSS, as `NoteCopies` does, which copies a fetch of the job's outputs has made."""

    id: str
    identities: dict[str, str]
    held: bool


class JobEvents(Request[list[Event]]):
    id: str


class SiteNote(Struct):
    site: str
    matches: bool
    note: str


class FailureCause(Struct):
    """Members of a group that failed alike. The exit code, the line and the reason are those of the first."""

    count: int
    exit_code: int | None
    last_line: str
    sites: list[str]
    members: list[str]
    """The first `PAGE` of them."""
    state: State
    reason: str
    reason_code: str
    parameters: dict[str, list[str]]
    """The first few values that they have for each."""


class Explanation(Struct):
    id: str
    state: State
    reason: str
    reason_code: str
    retry_at: str | None
    clauses: list[Clause]
    sites: list[SiteNote]
    advice: str
    causes: list[FailureCause] = []
    """For a group, the largest first."""
    stderr_tail: str = ""
    """For a job that did not succeed, the end of its standard error."""
    parameters: dict[str, str] | None = None


class Why(Request[Explanation]):
    id: str


class MatchJob(Request[Matches]):
    description: JobDescription


class Resources(Request[dict[str, str]]):
    pass
