"""What the JSS keeps track of: dispatches, claims, pilots and sites."""

import hashlib
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct, json
from msgspec import field as struct_field

from jdl import ClassAd
from jss.pilot.messages import Finished
from jss.resources import NOTHING, UNLIMITED, Capacity, NodeType, Resources, Size
from jss.sizing import Offer, suitable
from muster.config.settings import SiteConfig
from muster.messages import jss as m
from muster.messages.broker import ResourceSet
from muster.messages.work import OutputFile

LONGEST_WARNING = 600.0
"""A job that checkpoints is signalled no more than this long before its pilot's end, unless it says otherwise."""
_MOST_CACHED = 10_000
_QUICK = 0.1
"""A job that ran for less than this makes it worth sending work ahead."""
_AHEAD_PER_CPU, _AHEAD_SECONDS = 128, 0.25
"""A slot is sent no more than so many jobs ahead, nor more than it would get through in that time."""


class Credential(NamedTuple):
    kind: Literal["proxy", "token"]
    path: str
    myproxy_server: str = ""

    @property
    def variable(self) -> str:
        return "X509_USER_PROXY" if self.kind == "proxy" else "BEARER_TOKEN_FILE"

    def __str__(self) -> str:
        return f"the {self.kind} {self.path}"


class Part(Struct, omit_defaults=True):
    """The share of a dispatch that one pilot runs."""

    pilot: str
    site: str
    cpus: int
    result: Finished | None = None
    spare: int = 0
    """The CPUs that the part has only because it takes the whole node."""
    in_place: bool = False
    """The part runs in the folder where the job was submitted."""
    gpus: int = 0
    memory: int = 0
    """The megabytes that it is counted for."""
    ahead: bool = False
    """The part was sent before its slot was free, and has not been recalled."""
    frozen: bool = False
    """Whether the part is suspended, as its pilot last reported."""
    ended_at: float = 0
    """When the part gave up its slots. This, `host` and `delegated` are noted for the ledger once it has a result."""
    host: str = ""
    delegated: bool = False

    @property
    def share(self) -> Capacity:
        return Capacity(self.cpus, self.memory, self.gpus)

    @property
    def ran_in_place(self) -> bool:
        return self.in_place and not (self.result and self.result.in_scratch)


class Copy(Struct, frozen=True, array_like=True):
    """A file of a job's, at a path or a URL."""

    place: str
    identity: str
    held: bool
    """Muster put the file there, and holds another copy."""


class Delivery(Struct):
    """The result of delivering a dispatch's outputs."""

    errors: list[str] = []
    beside: str = ""
    """A note on the outputs that had to take another name."""
    note: str = ""
    copies: list[Copy] = []


class Intent(StrEnum):
    CANCEL = "cancel"
    WITHDRAW = "withdraw"
    PREEMPT = "preempt"


class Dispatch(Struct, omit_defaults=True):
    """One hand-over of a job to the JSS. It waits until it has `parts`, and is over when it has an `ending`."""

    id: int
    """The jss-jobId."""
    client: str
    order: m.Submit
    output_dir: str = ""
    """Where a job that came by `job_submit` wants its output sandbox."""
    not_before: float = 0
    """When the job may start in its submission folder: see `SETTLING`."""
    parts: list[Part] = []
    build: str = ""
    """The MPI that all its parts use."""
    launched: bool = False
    """The parts of an MPI world were told to start their ranks."""
    proxies: list[list[str]] = []
    """The parts' launch commands. A part may miss its order, and be back only when the others have ended."""
    most_time: float = 0
    """Stands for a longer wall time, where the job asked for all that its queue allows. Its pilots needed some."""
    started: bool = False
    started_at: float = 0
    paused: bool = False
    """The job's user has suspended it."""
    yields_to: str = ""
    """The interactive or GPU job for which this one gave up its CPUs."""
    yielded_at: float = 0
    yielded_for: float = 0
    """How long it has yielded in all, before `yielded_at`."""
    shown: str | None = None
    """The `by` of the last `Suspended` that its client was sent, unless it has been resumed since."""
    intent: Intent | None = None
    ending: m.Ended | None = None
    exporting: bool = False
    """The job has ended, and its outputs are being delivered."""
    outputs: list[OutputFile] = []
    """The output sandbox, and the two streams under an empty name."""
    extras: list[OutputFile] = []
    """The files that are kept for another reason, which is their `role`."""
    write_interval: list[float] = struct_field(default_factory=list, name="visit")
    """For a job that runs in a folder not its own: when it was sent there, and, once ended, its last possible write."""
    copies: list[Copy] = []
    parents_ended: float = 0
    """It started no sooner, whatever the clocks say."""
    accepted_at: float = 0
    """Only for one that came before its parents were done."""
    inherited: dict[str, OutputFile] = {}
    """By digest, the inputs that lie among its ancestors' outputs, and not in the store of inputs."""

    @property
    def parallel(self) -> bool:
        return self.order.work.description.mpi

    @property
    def wall_time(self) -> float | None:
        asked = self.order.work.description.wall_time
        return asked and min(asked, self.most_time or asked)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple({part.site: None for part in self.parts})

    @property
    def credentials(self) -> list[Credential]:
        job = self.order.work.description
        proxies = [Credential("proxy", job.proxy, job.myproxy_server)] if job.proxy else []
        return [*proxies, Credential("token", job.token_file)] if job.token_file else proxies

    @property
    def world(self) -> list[int]:
        """Each part's number of ranks. An MPI job has those that it asked for, and a plain one as many as fit."""
        size = self.order.work.description.cpus_per_rank
        return [(part.cpus - part.spare if self.build else part.cpus) // size for part in self.parts]

    @property
    def has_deliveries(self) -> bool:
        """Whether its outputs may have yet to be brought to a folder or a URL."""
        work = self.order.work
        if self.output_dir or work.description.output_destinations:
            return True
        if not work.deliver_to or not any(output.name for output in self.outputs):
            return False
        return not (work.origin and work.origin.folder == work.deliver_to and all(p.ran_in_place for p in self.parts))

    @property
    def open_parts(self) -> list[Part]:
        return [part for part in self.parts if part.result is None]

    @property
    def cpus(self) -> int:
        return sum(part.cpus for part in self.parts)

    @property
    def frozen(self) -> bool:
        return self.paused or bool(self.yields_to)

    @property
    def is_requeued(self) -> bool:
        """Whether pre-emption requeues the job. One that may start only once is suspended instead."""
        job = self.order.work.description
        return job.preemption == "requeue" and job.retry_count > 0 and self.started and not self.paused

    def time_yielded(self, until: float) -> float:
        return self.yielded_for + (max(until - self.yielded_at, 0) if self.yielded_at else 0)

    def open_part(self, pilot: str) -> Part | None:
        """That pilot's part, if it has one and has not reported on it."""
        return next((part for part in self.parts if part.pilot == pilot and part.result is None), None)


class Slice(Struct, frozen=True):
    """Members of a range, by their indexes in it, that were sent to one pilot together."""

    start: int
    end: int
    part: Part
    most_time: float


class Range(Struct):
    """Members of a sweep that came in one order. Those that have no record of their own are still in it."""

    id: int
    """The jss-jobId of the first. Those of the others follow."""
    client: str
    order: m.SubmitRange
    not_before: float
    slices: list[Slice] = []

    def dispatch(self, index: int, sent: Slice | None) -> Dispatch:
        dispatch = Dispatch(self.id + index, self.client, self.order.member(index), not_before=self.not_before)
        if sent:
            dispatch.parts, dispatch.most_time = [copy(sent.part)], sent.most_time
        return dispatch


@dataclass(slots=True)
class Pace:
    """How long a pilot's jobs, or a sweep's members, have lately taken."""

    streak: int = 0
    """How many in a row were quick."""
    seconds: float = 0

    def note(self, report: Finished) -> None:
        self.streak = self.streak + 1 if report.started and report.runtime < _QUICK else 0
        self.seconds += (min(report.runtime, _QUICK) - self.seconds) / 8

    def most_ahead(self, cpus: int, at_least: float = 0) -> float:
        """How many such jobs so many CPUs may be sent ahead, if each takes `at_least` so long."""
        return min(self.streak, cpus * _AHEAD_SECONDS / max(self.seconds, at_least, _AHEAD_SECONDS / _AHEAD_PER_CPU))


@dataclass(slots=True)
class Claim:
    """Slots being gathered for a parallel job. Only the order is durable: a restart gathers anew."""

    client: str
    order: m.Claim
    review_at: float | None = None
    """When the client is next told who is slow."""
    holding_since: float | None = None
    granted: ResourceSet | None = None
    granted_at: float = 0
    reported: tuple[tuple[str, ...], tuple[str, ...]] | None = None


class PilotState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    LEAVING = "leaving"
    GONE = "gone"
    """The site says that the pilot has ended. Its spool is being collected."""


class PilotRecord(Struct, omit_defaults=True):
    """The durable facts about a pilot."""

    id: str
    site: str
    config: SiteConfig
    """The settings that the pilot was started with."""
    state: PilotState = PilotState.QUEUED
    sent: bool = False
    """The submission may have reached the site."""
    native_id: str | None = None
    host: str | None = None
    node: str = ""
    pid: int | None = None
    incarnation: str = ""
    expires: float | None = None
    never_connected: bool = struct_field(default=False, name="stillborn")
    """The pilot ended by itself while it was queued."""
    faulty: bool = False
    """The pilot gets no more work."""
    reservation: str = ""
    """The batch system's reservation into which the pilot is submitted."""
    revision: int = 0
    """The revision of the orders that the pilot understands."""
    size: Size = Size()
    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None
    """These three are what the pilot has measured, or None. `memory` is in MB."""
    delegates: bool = False
    """It only runs proxies, so its CPUs are no allocation."""
    requested_at: float = 0
    started_at: float = 0
    alive_at: float = 0
    """The last time at which it is known to have run. Once it has gone, this stands for its end."""

    def __post_init__(self) -> None:
        if not self.size.cpus:  # A record of format 1.
            config = self.config
            self.size = Size(config.cpus or 1, config.memory, config.gpus, config.walltime, ",".join(config.queues))

    @property
    def capacity(self) -> Capacity:
        size = self.size
        gpus = size.gpus if self.gpus is None else self.gpus
        return Capacity(self.cpus or size.cpus, self.memory or size.memory or UNLIMITED, gpus)

    def note_alive(self, time: float) -> None:
        if self.started_at:
            self.alive_at = max(self.alive_at, time)

    @property
    def allocation(self) -> str:
        """The tag by which the site finds the pilot. The pilots of one batch job share it."""
        return self.id.partition(".")[0]


@dataclass(eq=False)
class Pilot:
    record: PilotRecord
    since: float
    """When the pilot was requested, or last had work."""
    capacity: Capacity = field(init=False)
    connected: bool = False
    lost_at: float = 0
    """When the pilot was last connected, or this JSS started."""
    heard_at: float = 0
    """When the pilot last sent a message, or this JSS started."""
    last_call: int = 0
    """The highest `call` of its greetings."""
    skew: float = 0
    """Our wall clock less the pilot's."""

    dispatches: set[int] = field(default_factory=set)
    given_at: dict[int, float] = field(default_factory=dict)
    """When each dispatch was sent to the pilot, in that order."""
    used: Capacity = NOTHING
    """The shares of its dispatches; more than it has when work was sent ahead."""
    pinned: int = 0
    """The used CPUs that an interactive job cannot take."""
    held: int = 0
    """CPUs kept for claims."""
    kept: bool = False
    """The pilot stays, idle or not: for a reservation, the site's `warm`, or while it waits to make way."""
    making_way_since: float | None = None
    is_oversized: bool = False
    """The waiting work would leave most of it idle."""
    fresh: bool = False
    pace: Pace = field(default_factory=Pace)
    faulted: set[str] = field(default_factory=set)
    """The jobs that it has failed to start since it last started one."""
    surplus_since: float | None = None
    kept_for: dict[str, float] = field(default_factory=dict)
    """Held jobs that will want its place in the queue again, and until when it waits for each."""

    # What has passed between the JSS and its site.
    cancelled: bool = False
    unlisted: int = 0
    complaint: str = ""
    note: str = ""
    trouble: str = ""

    @property
    def id(self) -> str:
        return self.record.id

    def __post_init__(self) -> None:
        self.capacity = self.record.capacity

    @property
    def cpus(self) -> int:
        return self.capacity.cpus

    @property
    def gpus(self) -> int:
        return self.capacity.gpus

    @property
    def shown_state(self) -> str:
        state = self.record.state
        return "silent" if state is PilotState.RUNNING and not self.connected else state.value

    @cached_property
    def origin(self) -> bytes:
        """Equal for pilots of one site that were started under the same settings."""
        return json.encode([self.record.site, self.record.config])


@dataclass(frozen=True, slots=True)
class SiteTraits:
    """What depends on a site's kind."""

    coallocation_timeout: float
    submission_timeout: float
    poll_interval: float = 1
    rate: int = 0
    """The most allocations to ask for in a minute; 0 for no limit."""
    queues: bool = False
    """Pilots wait in a batch queue, where a place is worth keeping and a query is a burden."""
    runs_in_place: bool = False
    """The site sees the submitter's folders, so a bare command can run where it was typed."""
    delegates: bool = False
    """The site's pilots run a proxy in each job's place, which sends the job on to another scheduler."""
    walltime: float | None = 4 * 3600.0
    """How long a sized pilot asks for, unless its jobs say otherwise; None for as long as the site allows."""


class SitePlan(NamedTuple):
    config: SiteConfig
    """The settings, completed with what suits the site."""
    traits: SiteTraits
    builds: Mapping[str, str] = {}
    veto: str = ""
    """Why no pilot may be asked for."""
    node_types: tuple[NodeType, ...] = ()
    memory: int = 0
    """Without node types: a pilot's memory, unless the settings give it."""


class Measurement(NamedTuple):
    """A measurement between two sites."""

    bandwidth: float
    """Mbit/s; 0 if one could not reach the other."""
    time: float


class Refusal(Struct):
    """A size of pilot that has failed at a site. None about as large is asked for `until` then."""

    size: Size
    count: int = 0
    until: float = 0


class SiteRecord(Struct):
    """How a site has behaved, and been treated. Times are on the wall clock, as they outlast a restart."""

    settings: str
    requests: list[float] = []
    failures: int = 0
    paused_until: float = 0
    problem: str = ""
    bad_nodes: dict[str, float] = {}
    links: dict[str, Measurement] = {}
    refused: list[Refusal] = []


@dataclass(slots=True)
class Site:
    name: str
    plan: SitePlan
    launch: SiteConfig
    record: SiteRecord
    offers: list[Offer]
    trouble: str = ""
    """Why commands fail there just now."""
    ad: ClassAd = field(default_factory=lambda: ClassAd.from_values({}))
    """The site's ad as of its last answer."""
    _suitable: dict[tuple[Resources, int, bool], list[Offer]] = field(default_factory=dict)

    def offers_for(self, need: Resources, world: int = 0, apart: bool = False) -> list[Offer]:
        if (found := self._suitable.get((need, world, apart))) is None:
            if len(self._suitable) > _MOST_CACHED:
                self._suitable.clear()
            found = self._suitable[need, world, apart] = suitable(self.offers, need, world, apart)
        return found

    @property
    def config(self) -> SiteConfig:
        return self.plan.config

    @property
    def traits(self) -> SiteTraits:
        return self.plan.traits

    @property
    def cpus(self) -> int:
        """The most that one pilot can have."""
        return max(offer.most.cpus for offer in self.offers)

    @property
    def nodes(self) -> int:
        return self.config.nodes or 1

    @property
    def coallocation_timeout(self) -> float:
        return self.config.coallocation_timeout or self.traits.coallocation_timeout

    @property
    def patience(self) -> float:
        return patience(self.coallocation_timeout)


def patience(coallocation_timeout: float) -> float:
    """How long a site may take to send a pilot before others are tried beside it."""
    return min(coallocation_timeout / 4, 15)


def digest(value: object) -> str:
    return hashlib.sha256(json.encode(value)).hexdigest()[:16]
