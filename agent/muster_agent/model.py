"""A job as the agent keeps it, and the changes that the agent's logic hands to its daemon."""

from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from msgspec import Struct

from jdl.groups import Dependency, Node
from muster.messages.agent import Action, GroupSpec
from muster.messages.broker import Demand, ResourceSet
from muster.messages.calendar import HeldLease
from muster.messages.data import Replica
from muster.messages.jss import Cursor, Order, Place, Usage
from muster.messages.work import Inheritance, Producer, Values, Work
from muster.states import State
from muster.storage.retention import StreamsRead
from muster.submission.members import Expander
from muster.submission.submitter import Submitter

FIRST_MEMBER = 1 << 40
"""Members of groups are numbered from here, so that the ids that users type stay short."""


class Stage(StrEnum):
    """How far a member of a group has come. Any other job is always at its body."""

    EARLY = "early"
    """The member has not been started: it waits for its parents, or for room under its group's limits."""
    PRE = "pre"
    PREPARE = "prepare"
    """The member's description is being read, and its parents' outputs gathered."""
    BODY = "body"
    POST = "post"


class Result(Struct, frozen=True, omit_defaults=True):
    state: State
    reason: str = ""
    code: str = ""
    exit_code: int | None = None


class StoredLease(Struct, frozen=True):
    """A lease, as the job that holds it records it. It is good for one dispatch."""

    key: str
    needs: dict[str, int]
    dispatch_number: int
    start_by: float
    ends_at: float | None
    wall_time: float | None
    exclusive: bool


class _Part(Struct, omit_defaults=True, gc=False):
    """A part of a `Job`. None refers back to its job, so the garbage collector need not track it."""


class Status(_Part):
    """What the user is shown of a job, beside its state."""

    reason: str = ""
    reason_code: str = ""
    exit_code: int | None = None
    attempts: int = 0
    sites: tuple[str, ...] = ()
    places: tuple[Place, ...] = ()
    usage: tuple[Usage, ...] = ()
    """One for each attempt."""
    retry_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    folder: str = ""
    """Where the job's outputs are delivered without being fetched."""
    last_line: str = ""
    """Of the standard error of its last attempt, if that did not succeed."""


class Dispatch(_Part):
    """A job's latest hand-over to the JSS, and what bears on the next."""

    number: int = 0
    last_started: int = 0
    """The number of the last dispatch whose program started."""
    offered: tuple[str, ...] = ()
    """The sites where the JSS may run a sequential job."""
    sets: tuple[ResourceSet, ...] = ()
    """The sets that a parallel job's claim tries."""
    settings: str = ""
    """The sites' configuration under which those sets were chosen."""
    silent: tuple[str, ...] = ()
    """The sites that had too few pilots for its claim."""
    busy: tuple[str, ...] = ()
    """The sites whose slots had other work."""
    apart: tuple[tuple[str, ...], ...] = ()
    """Pairs of sites that could not reach each other."""
    unfit: dict[str, dict[str, str]] = {}
    """For each software of a job or of a group's members, the sites at which it cannot be had, and why."""
    leases: dict[str, StoredLease] = {}
    """By owning broker."""
    lease_round: int = 0
    """A part of the key of each request for a lease, so raising it withdraws the earlier requests."""
    checkpoint: int = 0
    """The number of the dispatch whose checkpoint the next starts from."""
    time_used: float = 0
    """How much of its `WallTime` went into that checkpoint."""
    left_site: str = ""
    """The site that was blamed for its failure."""
    sent_ahead: bool = False
    """This dispatch of a DAG's node was made before its parents were done."""

    @property
    def start_by(self) -> float | None:
        return min(each.start_by for each in self.leases.values()) if self.leases else None


class Retries(_Part):
    """How much a job has used of `AllocationTrials`, `RetryCount`, `ShallowRetryCount` and `FailureRetryCount`."""

    trials: int = 0
    retries: int = 0
    shallow_retries: int = 0
    failures: int = 0


class Control(_Part):
    """The commands that have been given for a job."""

    intent: Action | None = None
    """What the user asked for, and the JSS has yet to confirm."""
    pending_result: Result | None = None
    """How the job ends once it has stopped, if the agent is ending it and not its user."""
    paused: bool = False
    """The user wants this attempt suspended."""
    pending_settings: dict[str, str] = {}
    """Modifications that wait for the JSS to give the job back."""
    too_late: bool = False
    """The user's last `modify` or forced `resubmit` had no effect."""
    modifications: dict[str, str] = {}
    """What the user has modified in a group or a member. It is laid over the jobs that the group specifies."""
    modified_at: float = 0


class Membership(_Part):
    """A job's place in its group, and its progress there. A job in no group has the parent 0."""

    parent: int = 0
    place: int = 0
    label: str = ""
    """The id that the user knows, as `42.B`."""
    tail: str = ""
    """The end of the member's uri."""
    round: int = 0
    node_priority: int = 0
    """The sum over the nodes that hold the member. It is added to the job's own priority."""
    gives_up: bool = False
    """When its retries are used up the member is aborted, not held."""
    stage: Stage = Stage.BODY
    step: int = 0
    """Counts the job's node tasks and, for any group, its rounds."""
    node_retries: int = 0
    body_result: Result | None = None
    """Kept while the POST script runs."""


class SiteResults(Struct, frozen=True, array_like=True):
    """How the attempts of a sweep's members have ended at a site."""

    done: int = 0
    failed: int = 0


class Range(Struct, frozen=True):
    """Members of a sweep, by their places, that went to the JSS together. Those that have no record are still in it."""

    start: int
    end: int
    position: float
    """The queue position of the first."""
    time: float
    sites: tuple[str, ...]


class Tally(Struct, omit_defaults=True):
    """What changes in a group's life. A member has a record of its own only once something has happened to it."""

    kind: str
    size: int
    round: int = 0
    """Changes when the group is run again. Of an earlier round's records, only those that are done count."""
    first_round: int = 0
    """No record of a round before this one counts."""
    cursor: int = 0
    """The first member of a sweep that has not been started."""
    ended: dict[State, int] = {}
    first_failure: str = ""
    """Describes the first member that did not succeed."""
    first_output_beside: str = ""
    """Describes the first member that succeeded, but had to put an output beside another file."""
    held: bool = False
    fails_fast: bool = False
    """One member's failure ends the others."""
    stop_result: Result | None = None
    """If the group has been stopped, how its unfinished members end."""
    group_result: Result | None = None
    """How the stopped group itself ends."""
    first_checkpoint: int = 0
    """No checkpoint of a round before this one counts."""
    site_results: dict[str, SiteResults] = {}
    avoided: tuple[str, ...] = ()
    """The sites that get no more of its members, as they failed them all."""
    moving_from: int | None = None
    """From this place on, members that failed at those sites have yet to be run again."""
    ranges: list[Range] = []

    def counts(self, record: "Job") -> bool:
        """Whether a member's record is still valid."""
        member = record.membership
        done_before = record.state is State.DONE and member.round >= self.first_round
        return member.place < self.size and (member.round == self.round or done_before)


class Job(Struct, omit_defaults=True):
    """What changes in a job's life; its description is stored apart. A shallow copy shares the mutable parts."""

    id: int
    name: str
    state: State
    submitted_at: float
    waiting_since: float
    not_before: float | None = None
    """The job's `StartTime`, until that has come."""
    queue_position: float = 0
    """When the job joined the queue. No two jobs have the same."""
    job_class: str = ""
    """The `JobClass.digest` of an active job, so that a restart reads only one description of each class."""

    status: Status = msgspec.field(default_factory=Status)
    dispatch: Dispatch = msgspec.field(default_factory=Dispatch)
    retries: Retries = msgspec.field(default_factory=Retries)
    control: Control = msgspec.field(default_factory=Control)
    membership: Membership = msgspec.field(default_factory=Membership)
    tally: Tally | None = None
    """Only a group has one."""

    after: tuple[Dependency, ...] = ()
    is_chained: bool = False
    """The job has yet to see those jobs end, and to be given their outputs."""
    notifies: bool = False
    recipients: tuple[str, ...] = ()
    """The targets that are notified of a top-level group as a whole."""
    read: StreamsRead = StreamsRead()
    waived_end: float | None = None
    """The `ended_at` of a run whose results, its user has said, need not be kept."""

    @property
    def known_as(self) -> str:
        return self.membership.label or str(self.id)

    @property
    def top_id(self) -> str:
        """The id of the outermost group that holds the job, or else its own."""
        return self.known_as.partition(".")[0]

    @property
    def uri_tail(self) -> str:
        # Numbered in order, so that the JSS's indexes grow at one end, however long the history.
        return self.membership.tail or f"{self.id:010}"

    @property
    def summary(self) -> str:
        return f"{self.known_as} {self.state}: {self.status.reason}"

    @property
    def is_program(self) -> bool:
        """Whether this is now a job for the broker and the JSS."""
        return self.membership.stage is Stage.BODY and self.tally is None

    @property
    def is_ahead(self) -> bool:
        """Whether this is a node that waits for its parents in the JSS."""
        return self.dispatch.sent_ahead and self.membership.stage is Stage.EARLY

    @property
    def is_group(self) -> bool:
        """Whether this is a group at its body, where its members run."""
        return self.membership.stage is Stage.BODY and self.tally is not None

    @property
    def has_work(self) -> bool:
        """Whether a member's own `Work` is certain to have been stored."""
        return bool(self.dispatch.last_started or (self.id and self.is_program and not self.state.ended))

    @property
    def settled(self) -> bool:
        return self.state.settled(self.status.retry_at)

    def intervals(self, end: float) -> list["Interval"]:
        """The CPUs that a running job has had until `end`."""
        start = min(self.status.started_at or end, end)
        return [Interval(place.site, place.cpus, start, end) for place in self.status.places]

    def set_reason(self, reason: str, code: str) -> None:
        self.status.reason, self.status.reason_code = reason, code


class Question(Struct, frozen=True):
    """A request to the broker for matches. With a `job`, it seeks replacements for that job's silent sites."""

    demand: Demand
    settings: str
    revision: str
    silent: tuple[str, ...] = ()
    job: int = 0
    dispatch_number: int = 0
    news: str = ""
    """The broker's own revision, which changes with whatever else may change its answer."""


class NodeTask(Struct, frozen=True):
    """Slow work for a node, which the shell does after the commit."""

    job: int
    step: int

    @property
    def name(self) -> str:
        return f"{self.job}.{self.step}"


class RunScript(NodeTask, frozen=True):
    argv: tuple[str, ...]
    folder: str
    environment: dict[str, str]
    log: str
    delay: float = 0
    umask: int | None = None


class StopScript(NodeTask, frozen=True):
    pass


class Prepare(NodeTask, frozen=True):
    """Read a node's description, if it is deferred, and gather its inputs."""

    node: Node[Work]
    macros: dict[str, str]
    """The macros whose values are known only once the node starts."""
    inheritance: Inheritance
    submitter: Submitter


class Inherit(NodeTask, frozen=True):
    """Gather the inputs of a job that has waited for earlier submissions."""

    body: Work | GroupSpec
    parents: tuple[Producer, ...]
    earlier: tuple[tuple[Producer, ...], ...]
    """Those of each submission further up the chain, the latest first."""
    ancestors: tuple[str, ...]
    """The uris of all those submissions."""
    unseen_writes: tuple[tuple[float, float], ...]
    """When those ran that may have written other files in their user's folder."""
    values: tuple[Producer | None, ...] = ()
    """For a call, those of its `parents`."""


class UnconfirmedLease(Struct, frozen=True, tag=True):
    """The lease of a job that was given up while its pilot was silent. Its broker must not take that for an end."""

    owning_broker: str
    held: HeldLease
    sites: tuple[str, ...]


class NewReplicas(Struct, frozen=True, tag=True):
    replicas: tuple[Replica, ...]
    vo: str


class Notification(Struct, frozen=True, tag=True):
    """A job with `Notify` has changed its state."""

    targets: tuple[str, ...]
    job: Job
    """A deep copy, taken at the change."""
    time: float
    umask: int | None = None
    path: str = ""
    """The submitter's `PATH`. This and `umask` are for targets that are commands."""


PendingMessage = UnconfirmedLease | NewReplicas | Notification
"""A message for a broker or a notification target. It is stored until it is sent, even if its job is purged."""


class Interval(Struct, frozen=True):
    """A time for which an attempt had some CPUs of a site."""

    site: str
    cpus: int
    start: float
    end: float


class Receipt(Struct, frozen=True):
    """The ids that a submission was given. A repeat with the same key gets the same ones."""

    digest: str
    first: int
    count: int


@dataclass(slots=True)
class Changes:
    # To commit, together.
    jobs: dict[int, Job] = field(default_factory=dict)
    work: dict[int, Work] = field(default_factory=dict)
    values: dict[int, tuple[Expander, Values]] = field(default_factory=dict)
    """In place of `work`, for members that have a template."""
    group_specs: dict[int, GroupSpec] = field(default_factory=dict)
    messages: dict[str, PendingMessage | None] = field(default_factory=dict)
    receipts: dict[str, Receipt] = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)
    """The id of the job for each key of a named executor."""
    answers: dict[str, tuple[float, list[str]]] = field(default_factory=dict)
    """By a command's key: its time, and its objection for each job."""
    purged: dict[int, str] = field(default_factory=dict)
    """The uri of each."""
    intervals: list[Interval] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    cursor: Cursor | None = None

    # To do afterwards.
    call_values: dict[tuple[str, int], bytes] = field(default_factory=dict)
    """Those that came with notices, by uri and dispatch number."""
    questions: list[Question] = field(default_factory=list)
    node_tasks: list[NodeTask] = field(default_factory=list)
    wake_at: float | None = None
    """On the wall clock."""

    @property
    def durable(self) -> bool:
        return any((self.jobs, self.receipts, self.answers, self.purged, self.messages, self.orders, self.cursor))
