"""A job as the agent keeps it, and the changes that the agent's logic hands to its shell."""

import os
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from msgspec import Struct

from jdl.groups import Node
from muster.messages.agent import Action, GroupSpec
from muster.messages.broker import Demand, ResourceSet
from muster.messages.calendar import HeldLease
from muster.messages.data import Replica
from muster.messages.jss import Cursor, Order, Place, Usage, Work
from muster.states import State
from muster.storage.retention import StreamsRead
from muster.submission.submitter import Submitter

FIRST_MEMBER = 1 << 40
"""Members of groups are numbered from here, so that the ids that users type stay short."""


class Stage(StrEnum):
    """How far a member of a group has come. Any other job is always at its body."""

    EARLY = "early"
    """Its turn has not come."""
    PRE = "pre"
    PREPARE = "prepare"
    """Its description is being read, and its parents' outputs gathered."""
    BODY = "body"
    POST = "post"


class Result(Struct, frozen=True, omit_defaults=True):
    state: State
    reason: str = ""
    code: str = ""
    exit_code: int | None = None


class Tally(Struct, omit_defaults=True):
    """What changes in a group's life. A member has a record of its own only once something has happened to it."""

    kind: str
    size: int
    round: int = 0
    """Changes when the group is run again. Of an earlier round's records, only those that are done count."""
    fresh: int = 0
    """And of the rounds before this one, none."""
    cursor: int = 0
    """The first member of a sweep whose turn has not come."""
    ended: dict[State, int] = {}
    culprit: str = ""
    """The first member that did not succeed."""
    beside: str = ""
    """The first that did, but had to put an output beside another file."""
    held: bool = False
    fails_fast: bool = False
    """One member's failure ends the others."""
    rest: Result | None = None
    """The group has been stopped, and this is how its unfinished members end."""
    verdict: Result | None = None
    """How the group itself then ends."""

    def counts(self, record: "Job") -> bool:
        """Whether a member's record still stands."""
        done_before = record.state is State.DONE and record.round >= self.fresh
        return record.place < self.size and (record.round == self.round or done_before)


class Holding(Struct, frozen=True):
    """A lease, as its holder keeps it."""

    key: str
    needs: dict[str, int]
    dispatch_number: int = msgspec.field(name="serial")
    """That of the one visit to the JSS that it is for."""
    start_by: float
    ends_at: float | None
    wall_time: float | None
    exclusive: bool


class Job(Struct, omit_defaults=True):
    """What changes in a job's life. Its description does not, and is stored apart."""

    id: int
    name: str
    state: State
    submitted_at: float
    waiting_since: float
    reason: str = ""
    reason_code: str = ""
    exit_code: int | None = None
    attempts: int = 0
    sites: tuple[str, ...] = ()
    retry_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None

    intent: Action | None = None
    """What its user asked for, and the JSS has yet to confirm."""
    paused: bool = False
    """Its user wants this attempt suspended."""
    settings_due: dict[str, str] = {}
    """Changes that wait for the JSS to give it back."""
    too_late: bool = False
    """Its user's last `modify` or forced `resubmit` came to nothing."""
    dispatch_number: int = msgspec.field(default=0, name="serial")
    """Counts its visits to the JSS."""
    ran: int = 0
    """The serial of its last attempt."""
    offered: tuple[str, ...] = ()
    """The sites where the JSS may run it, if it is sequential."""
    sets: tuple[ResourceSet, ...] = ()
    """The sets that its claim tries, if it is parallel."""
    settings: str = ""
    """The sites' configuration under which those sets were chosen."""
    silent: tuple[str, ...] = ()
    busy: tuple[str, ...] = ()
    apart: tuple[tuple[str, ...], ...] = ()
    """Pairs of sites that could not reach each other."""

    trials: int = 0
    retries: int = 0
    shallow_retries: int = 0
    failures: int = 0

    leases: dict[str, Holding] = {}
    """By their home brokers."""
    leases_had: int = 0
    doom: Result | None = None
    """It is being ended, and not by its user."""

    places: tuple[Place, ...] = ()
    usage: tuple[Usage, ...] = ()
    """Of each attempt."""
    notifies: bool = False
    audience: tuple[str, ...] = ()
    """Of a topmost group: the targets that hear of it as a whole."""
    not_before: float | None = None
    """Its `StartTime`, until that has come."""
    kin: str = ""
    """Equal for jobs that were of one class, so that a restart need read the description of only one of them."""
    turn: float = 0
    """When it joined the queue. No two jobs have the same."""

    folder: str = ""
    """Where its outputs are put unasked."""
    read: StreamsRead = StreamsRead()
    waived_end: float | None = None
    """The `ended_at` of which its user has said that nothing need be kept."""
    tally: Tally | None = None
    """If it is a group."""
    amendments: dict[str, str] = {}
    """Of a group or a member: what its user has modified, to be laid over the jobs of the plan."""
    amended_at: float = 0

    # Of a member of a group.
    parent: int = 0
    place: int = 0
    label: str = ""
    """The id that its user knows, as `42.B`."""
    tail: str = ""
    """The end of its uri."""
    round: int = 0
    boost: int = 0
    """Its nodes' priority, which is added to its own."""
    gives_up: bool = False
    """When its retries are used up it is aborted, not held."""
    stage: Stage = Stage.BODY
    step: int = 0
    """Counts its chores and its rounds."""
    tries: int = 0
    """How often its node has been tried again."""
    result: Result | None = None
    """That of its body, while its POST script runs."""

    @property
    def known_as(self) -> str:
        return self.label or str(self.id)

    @property
    def is_program(self) -> bool:
        """Whether it is now a job for the broker and the JSS."""
        return self.stage is Stage.BODY and self.tally is None

    @property
    def is_group(self) -> bool:
        """Whether its members are now its business."""
        return self.stage is Stage.BODY and self.tally is not None

    @property
    def settled(self) -> bool:
        return self.state.settled(self.retry_at)


def folder_of(node: Node[Work]) -> str:
    """Only a DAG that came over the web has relative ones."""
    return os.path.normpath(os.path.join(os.path.expanduser("~"), node.folder)) if node.folder else ""


class Question(Struct, frozen=True):
    """For the broker. With a `job`, it seeks others in the place of that job's silent sites."""

    demand: Demand
    settings: str
    edition: str
    silent: tuple[str, ...] = ()
    job: int = 0
    dispatch_number: int = msgspec.field(default=0, name="serial")
    news: str = ""


class RunScript(Struct, frozen=True):
    job: int
    step: int
    argv: tuple[str, ...]
    folder: str
    environment: dict[str, str]
    log: str
    delay: float = 0
    umask: int | None = None


class StopScript(Struct, frozen=True):
    job: int
    step: int


class Giver(Struct, frozen=True):
    """An attempt whose outputs may be inputs of a later node."""

    key: str
    """Its id within the DAG."""
    uri: str
    dispatch_number: int = msgspec.field(name="serial")
    streams: tuple[str, ...]
    folder: str
    """Where its outputs were delivered, if anywhere."""


class Prepare(Struct, frozen=True):
    """Read a node's description, if it is deferred, and gather its inputs."""

    job: int
    step: int
    node: Node[Work]
    macros: dict[str, str]
    """Those whose values are known only now."""
    parents: tuple[Giver, ...]
    imports: tuple[tuple[str, tuple[Giver, ...]], ...]
    """Each pattern that it asks for, and of whom."""
    submitter: Submitter


class Unheard(Struct, frozen=True, tag=True):
    """The lease of a job that was given up while its pilot was silent. Its broker must not take that for an end."""

    owning_broker: str = msgspec.field(name="home")
    held: HeldLease
    sites: tuple[str, ...]


class NewReplicas(Struct, frozen=True, tag=True):
    replicas: tuple[Replica, ...]
    vo: str


class Notification(Struct, frozen=True, tag=True):
    """A job with `Notify` has changed its state."""

    targets: tuple[str, ...]
    job: Job
    """As it was then."""
    time: float
    umask: int | None = None
    path: str = ""
    """Its submitter's, like `umask`, for the targets that are commands."""


Errand = Unheard | NewReplicas | Notification
"""Word for others that outlives the job that it is about."""

Chore = RunScript | StopScript | Prepare


class Spell(Struct, frozen=True):
    """The time for which an attempt had so many CPUs of a site."""

    site: str
    cpus: int
    start: float
    end: float


class Receipt(Struct, frozen=True):
    """What a submission with a given key came to."""

    digest: str
    first: int
    count: int


@dataclass(slots=True)
class Changes:
    # To commit, together.
    jobs: dict[int, Job] = field(default_factory=dict)
    work: dict[int, Work] = field(default_factory=dict)
    plans: dict[int, GroupSpec] = field(default_factory=dict)
    errands: dict[str, Errand | None] = field(default_factory=dict)
    receipts: dict[str, Receipt] = field(default_factory=dict)
    answers: dict[str, tuple[float, list[str]]] = field(default_factory=dict)
    """By a command's key: its time, and its objection for each job."""
    purged: dict[int, str] = field(default_factory=dict)
    """Jobs' uris."""
    spells: list[Spell] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    cursor: Cursor | None = None

    # To do afterwards.
    questions: list[Question] = field(default_factory=list)
    chores: list[Chore] = field(default_factory=list)
    wake_at: float | None = None
    """On the wall clock."""

    @property
    def durable(self) -> bool:
        return any((self.jobs, self.receipts, self.answers, self.purged, self.errands, self.orders, self.cursor))
