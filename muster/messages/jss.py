"""What clients ask of the Job Submission Service, and the notices it sends back.

A job is named by its `uri` (the dg-jobId). Each time it comes to the JSS it has a new `dispatch_number`,
and an order or a notice with an older one is stale.
"""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from muster.config.broker import Link
from muster.events import Event, MemberEvents
from muster.files.landing import Replaceable
from muster.files.lineage import Lineage
from muster.messages.broker import Layout, ResourceSet
from muster.messages.calendar import SiteReservation
from muster.messages.data import DataPlan, Replica
from muster.messages.work import (
    NO_WORK,
    Digest,
    Folder,
    Inheritance,
    InputFile,
    OutputFile,
    Parent,
    Values,
    Work,
)
from muster.rpc.wire import Request

Offset = Annotated[int, Meta(ge=0)]
Patience = Annotated[float, Meta(ge=0, le=3600)]


Precedence = tuple[int, float]
"""Lower goes first. See `precedence`."""
INTERACTIVE, BATCH = 0, 1
AGEING = 3600.0
POSITION_STEP = 1e-5
"""Between the queue positions of jobs that come together."""


def precedence(interactive: bool, priority: int, since: float) -> Precedence:
    """A point of priority is worth an hour of waiting: every job gains on later ones, yet no key changes."""
    return INTERACTIVE if interactive else BATCH, since - priority * AGEING


# Orders: a client's durable stream to the JSS.


class Template(Struct, frozen=True, tag=True, omit_defaults=True):
    """What the members of a sweep share. It is stored and sent once, ahead of the first order that names it."""

    key: str
    """A digest of the rest."""
    group: str
    """The sweep's uri."""
    work: Work
    """It has a mark of `jdl.templates` wherever a column's value goes."""
    names: tuple[str, ...] = ()
    """The user's name for each column, or an empty one."""
    parameters: dict[str, str] = {}
    """Those of a member that has no columns."""


class DropTemplates(Struct, tag=True):
    """The sweep with this uri has ended."""

    group: str


class Log(Struct, tag=True):
    event: Event


class DispatchOrder(Struct, tag=True):
    """An order about one dispatch of a job."""

    uri: str
    dispatch_number: int = field(name="serial")

    def ended(self, time: float, outcome: "Outcome", code: str = "", reason: str = "", **more: Any) -> "Ended":
        return Ended(self.uri, self.dispatch_number, time, outcome, code, reason, **more)


class Claim(DispatchOrder):
    """Gather all the slots of any one of `sets`. Repeating it with more sets widens the search."""

    sets: tuple[ResourceSet, ...]
    cpus_each: Annotated[int, Meta(ge=1)]
    precedence: Precedence
    timeout: float | None = None
    """How long slots may be held while others are missing; None leaves it to the sites."""
    wall_time: float | None = None
    patience: float | None = None
    """How long to wait for silent sites while holding nothing."""
    layout: Layout | None = None
    start_by: float | None = None
    """The latest start that the job's lease allows."""
    gpus_each: int = 0
    widens: bool = False
    """This order widens an earlier claim, and is ignored if that has ended meanwhile."""
    checkpoints: bool = False
    memory_each: int | None = None
    partitions: tuple[str, ...] = ()
    one_allocation: bool = False
    """A site's share is to lie in one batch job where it can, so that `srun` starts real steps."""


class Submit(DispatchOrder, omit_defaults=True):
    """Run a job: on its claim if it is parallel, else in the first free slot of any of `sites`."""

    label: str
    """The id that the job's user knows it by."""
    attempt: int
    work: Work
    precedence: Precedence
    sites: tuple[str, ...] = ()
    timeout: float | None = None
    """Give up after this long if none of the sites has a pilot."""
    repeatable: bool = False
    """The job may be run again if it is not known whether it started."""
    start_by: float | None = None
    """The latest start that the job's lease allows."""
    data: DataPlan | None = None
    lineage: Lineage = {}
    """Set for a member that writes in a folder or at a URL that others may share."""
    replaceable: Replaceable | None = None
    """Filled in by the JSS when the order arrives."""
    resumes: int = 0
    """The number of the dispatch whose checkpoint it starts from."""
    checkpoint: tuple[OutputFile, ...] = ()
    """That checkpoint, which the JSS also fills in."""
    time_used: float = 0
    """How much of its `wall_time` went into that checkpoint."""
    keeps_files: bool = False
    """If it does not succeed, what it leaves in a scratch folder is kept."""
    after: tuple[Parent, ...] = ()
    """It starts when these are all done, and is withdrawn if one ends otherwise. The JSS strikes each off."""
    inheritance: Inheritance | None = None
    """The JSS adds these inputs then."""
    template: str = ""
    values: Values | None = None
    """For a member of a sweep: `work` follows from these two, and is neither sent nor stored."""


NO_TEMPLATE = "no_template"
"""The `code` of members that are given back because the JSS lacks their template."""


class SubmitRange(Struct, tag=True):
    """A `Submit` for each of some consecutive members of a sweep, whose template `suits_ranges`."""

    shared: Submit
    """The first member's, but with no values, and with the sweep's uri and label."""
    first: Annotated[int, Meta(ge=0, le=1 << 40)]
    """The place of the first, with which its uri ends."""
    rows: Annotated[list[Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1)]
    """Each member's key, and then its columns."""

    def uris(self) -> list[str]:
        return [f"{self.shared.uri}.{place}" for place in range(self.first, self.first + len(self.rows))]

    def precedence(self, index: int) -> Precedence:
        return self.shared.precedence[0], self.shared.precedence[1] + index * POSITION_STEP

    def member(self, index: int) -> Submit:
        """Its `work` has yet to be filled in."""
        shared, (key, *columns) = self.shared, self.rows[index]
        uri, label, values = f"{shared.uri}.{self.first + index}", f"{shared.label}.{key}", Values(key, tuple(columns))
        return replace(shared, uri=uri, label=label, work=NO_WORK, precedence=self.precedence(index), values=values)


class Reroute(DispatchOrder):
    """Change the sites of a job that has no slot yet."""

    sites: tuple[str, ...]
    start_by: float | None = None


class Withdraw(DispatchOrder):
    """Take a claim or a job back, unless its program has started."""


class Cancel(Struct, tag=True):
    uri: str


class Pause(DispatchOrder):
    """Suspend a job for its user, or let it go on. It keeps its slots."""

    paused: bool


class Signal(DispatchOrder):
    number: Annotated[int, Meta(ge=1, le=64)]


class Amend(DispatchOrder):
    """Change what can be changed of a job or a claim that the JSS has."""

    precedence: Precedence
    wall_time: Annotated[float, Meta(gt=0, le=1e9)] | None


class Probe(Struct, tag=True):
    """Ask about jobs, by uri and dispatch number. Those that the JSS does not have are reported as lost."""

    jobs: dict[str, int]


class ReservedSlots(Struct, frozen=True):
    site: str
    cpus: int
    start: float
    end: float
    site_reservation: SiteReservation = ""


class Expect(Struct, tag=True):
    """Have pilots ready for these, and no others. It is repeated now and then, and need not be stored."""

    reservations: tuple[ReservedSlots, ...] = field(name="bookings")


EventOrder = Log | MemberEvents
_ToRun = Claim | Submit | SubmitRange | Template | DropTemplates
Order = EventOrder | _ToRun | Reroute | Withdraw | Cancel | Pause | Signal | Amend | Probe | Expect


# Notices: the JSS's durable stream to a client.


class Notice(Struct, tag=True, omit_defaults=True):
    uri: str
    dispatch_number: int = field(name="serial")
    time: float


class Stalled(Notice):
    """A claim is slow to fill: `silent` sites have too few pilots, and `busy` ones have other work."""

    silent: tuple[str, ...]
    busy: tuple[str, ...]


class Granted(Notice):
    chosen: ResourceSet


class Place(Struct, frozen=True):
    """Where a part of a job runs."""

    site: str
    host: str
    cpus: int
    ranks: int = 0
    """How many of an MPI job's ranks run here. Their numbers follow those of the places before this one."""


class Usage(Struct, frozen=True, omit_defaults=True):
    """What one attempt took, in seconds and megabytes. Its wall time leaves out the time that it was suspended."""

    attempt: int
    wall_time: float
    cpu_time: float | None = None
    peak_memory: float | None = None


class Preparing(Notice):
    """The job has its slot, and waits for the software that it runs in."""

    reason: str


class Running(Notice):
    sites: tuple[str, ...]
    places: tuple[Place, ...] = ()


class Suspended(Notice):
    by: str = ""
    """The interactive job that took its slots; empty if its user suspended it."""


class Resumed(Notice):
    pass


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    ABORTED = "aborted"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"
    UNALLOCATED = "unallocated"
    """No slots were found in time."""
    APART = "apart"
    """The two sites in `silent` cannot reach each other."""
    HELD = "held"
    """The job cannot start until its user acts; with `Code.SOFTWARE`, only at the site in `silent`."""
    PREEMPTED = "preempted"
    """The job was ended for an interactive job, and had asked to be run again in that case."""
    LOST = "lost"
    """A fault of the grid ended the job."""


class Ended(Notice):
    outcome: Outcome
    code: str = ""
    reason: str = ""
    exit_code: int | None = None
    started: bool = False
    """The program started, or may have."""
    sites: tuple[str, ...] = ()
    silent: tuple[str, ...] = ()
    replicas: tuple[Replica, ...] = ()
    """The job's `OutputData`, now stored, for the catalogue."""
    usage: Usage | None = None
    last_line: str = ""
    """Of its standard error, if it did not succeed."""
    has_checkpoint: bool = False
    """It saved a checkpoint that differs from the one that it started from."""
    started_at: float = 0
    places: tuple[Place, ...] = ()
    """These two stand for the `Running` of a sweep's member, which is not sent if it comes with the end."""
    value: bytes = b""
    """That of a call, if it is small. Its executor then has it with no further request."""


AnyNotice = Stalled | Granted | Preparing | Running | Suspended | Resumed | Ended


class Batch(Struct, array_like=True):
    number: Annotated[int, Meta(ge=0, le=1 << 62)]
    items: bytes
    """A MessagePack list of orders, or of notices."""


class Cursor(Struct, frozen=True):
    """A place in the notices. `stream` changes if the JSS's database is ever made anew."""

    stream: str = ""
    number: int = 0


class NoticeBatches(Struct):
    stream: str
    batches: list[Batch]
    committed: int = 0
    """The last batch of the client's orders that is on disk."""


# Requests.


class Deliver(Request[int | None]):
    """Apply batches of orders. Those applied before are skipped. Answered with the number of the last one applied."""

    client: str
    batches: list[Batch]


class FetchNotices(Request[NoticeBatches]):
    """Acknowledge the notices up to `after`, and wait up to `patience` for later ones."""

    client: str
    after: Cursor
    patience: Patience


class Exchange(FetchNotices):
    """`FetchNotices` that brings all the orders not known to be committed. If they are only events, they wait in memory
    for the JSS's next commit.
    """

    batches: list[Batch]


class JobSubmit(Request[str]):
    """Submit JDL text whose sandboxes are folders on the JSS's host. Answered with the dg-jobId."""

    client: str
    unique: str
    """Becomes the end of the dg-jobId, unless the JDL has one."""
    jdl: str
    input_dir: Folder
    output_dir: Folder


class JobCancel(Request[list[str]]):
    """Answered with the dg-jobIds that the JSS has never had."""

    uris: list[str]


class SiteReport(Struct, frozen=True):
    name: str
    ad: str
    cpus: int
    submission_timeout: float
    problem: str = ""
    coallocation_timeout: float = 60
    ce: str = ""
    node_cpus: int = 1
    delegates: bool = False
    """The site's jobs are run by another scheduler, so they cannot be suspended or signalled."""


class Sites(Struct, frozen=True):
    revision: str = field(name="edition")
    settings: str
    """A digest of the sites' configuration."""
    reports: tuple[SiteReport, ...]
    measured: tuple[Link, ...] = ()
    """The bandwidths that pilots have measured between the sites."""


class FetchSites(Request[Sites]):
    """Wait up to `patience` for a revision other than `known`."""

    known: str = ""
    patience: Patience = 0
    discover: bool = False
    """Ask the sites about their load first, unless they were asked a moment ago."""


class Finding(Struct, omit_defaults=True):
    step: str
    ok: bool
    detail: str
    doubtful: bool = False
    """The step failed on the login host, and only a real pilot can tell whether that matters."""


class InspectSite(Request[list[Finding]]):
    """Ask a site about itself now. With `forgive`, a site that answers well is no longer paused."""

    name: str
    forgive: bool = False


class PilotStatus(Struct):
    id: str
    site: str
    state: str
    host: str | None
    pid: int | None
    cpus: int
    claimed: int
    native_id: str | None = None
    note: str = ""
    """What the site last said of the pilot."""
    memory: int | None = None
    """In MB, if it is known."""
    gpus: int = 0
    queue: str = ""
    claimed_memory: int = 0
    claimed_gpus: int = 0


class ListPilots(Request[list[PilotStatus]]):
    pass


class History(Request[list[Event]]):
    """A job's events; with an empty `uri`, the JSS's own."""

    uri: str


class PurgeJobs(Request[bool]):
    """Remove some of what is kept of these ended jobs and of their members. Answered with whether that was all."""

    uris: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(max_length=5000)]


class DropInputs(Request[list[str]]):
    """The client's jobs no longer need these. Answered with those that are spared for now."""

    digests: list[Digest]


DIGEST_PREFIXES = "0123456789abcdef"


class ListInputs(Request[list[Digest]]):
    """The inputs whose digests begin with `prefix`, and that nobody has asked for lately."""

    prefix: str = field(name="shelf")


class MissingInputs(Request[list[str]]):
    digests: list[Digest]


class Upload(Request[None]):
    """One chunk of an input file. The file is checked and kept when its last byte has come."""

    transfer: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    sha256: Digest
    size: Offset
    offset: Offset
    data: bytes


class UploadMany(Request[None]):
    """Small input files, whole, by digest. They are synced together."""

    files: dict[Digest, bytes]


class Fetch(Request[InputFile | None]):
    """Have the JSS download an input. None means that the download goes on: ask again, with the same `transfer`.

    A reference to a registry's image is only looked up: the answer has its digest, and stands for no stored file.
    """

    transfer: str
    url: str
    public_only: bool = False
    """The request comes from an untrusted portal."""
    token_file: str = ""
    """The job's, on the JSS's machine, for a federation's protected data. It is not used with `public_only`."""


class ListOutputs(Request[list[OutputFile]]):
    uri: str
    dispatch_number: int = field(name="serial")


class FindReplaceable(Request[dict[str, str]]):
    """The identities of the files at these paths that a fetch of the job may replace, since Muster put them there."""

    uri: str
    paths: list[str]


class NoteCopies(Request[None]):
    """Files of the job were put at these paths. Unless they are `held`, the JSS has no copy of them."""

    uri: str
    identities: dict[str, str]
    held: bool


class ShareOutputs(Request[list[InputFile]]):
    """Make these outputs of an ended dispatch fit to be the inputs of other jobs. The answer is in their order.

    Each is read through once, which takes a while if it is large. Asking again does no harm.
    """

    uri: str
    dispatch_number: int = field(name="serial")
    names: list[str]


class ReadFile(Request[bytes]):
    key: Annotated[str, Meta(pattern=r"\A[0-9]+/[0-9]+\.[0-9]+\Z")]
    offset: Offset


class ReadStreams(Request[tuple[bytes, bytes]]):
    """Standard output and error from these offsets; a stream whose offset is None is left out."""

    uri: str
    dispatch_number: int = field(name="serial")
    offsets: tuple[Offset | None, Offset | None]
    patience: Patience = 0
