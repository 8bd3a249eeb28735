"""What agents ask of the Resource Broker."""

from typing import Annotated, Self

from msgspec import Meta, Struct, field

from jdl.description import JobDescription
from muster.config.broker import Link, OtherBroker
from muster.messages.calendar import Place
from muster.messages.data import DataPlan
from muster.rpc.wire import Request

LONGEST_AD = 1 << 16

GLUE_NAMES = {
    "GlueCEUniqueID": "Name",
    "GlueCEName": "Name",
    "GlueCEInfoLRMSType": "Kind",
    "GlueCEInfoTotalCPUs": "TotalCPUs",
    "GlueCEStateFreeCPUs": "FreeCPUs",
    "GlueCEStateFreeJobSlots": "FreeCPUs",
    "GlueHostOperatingSystemName": "OpSys",
    "GlueHostArchitecturePlatformType": "Arch",
    "GlueHostArchitectureSMPSize": "CPUsPerNode",
    "GlueCEStateWaitingJobs": "WaitingJobs",
    "GlueHostMainMemoryRAMSize": "Memory",
}
"""The attributes of a site's ad that have a second name in GLUE 1.3."""

Positive = Annotated[int, Meta(ge=1)]


class Layout(Struct, frozen=True, omit_defaults=True):
    """How a job's CPUs must lie on hosts. The fields are those of its description."""

    hosts: Positive | None = None
    cpus_per_host: Positive | None = None
    whole_nodes: bool = False

    @classmethod
    def of(cls, job: JobDescription) -> Self | None:
        wanted = job.hosts, job.cpus_per_host, job.whole_nodes
        return cls(*wanted) if any(wanted) else None


class Demand(Struct, frozen=True):
    """All that matchmaking knows of a job. Jobs with equal demands get equal answers."""

    ad: str
    ranks: Positive = 1
    cpus_each: Positive = 1
    """CPUs that must be on one host: those of a rank, or of the whole job if it is not MPI."""
    mpi: bool = False
    same_site: bool = False
    memory: int | None = None
    wall_time: float | None = None
    flavour: str = ""
    """The MPI flavour; empty for each site's default, and `plain` for none."""
    layout: Layout | None = None
    vo: str = ""
    min_bandwidth: float | None = None
    data: tuple[str, ...] = ()
    """Logical file names."""
    protocols: tuple[str, ...] = ()
    stores_data: bool = False
    unique: tuple[tuple[str, int], ...] = ()
    reservation: str = ""
    gpus_each: int = 0
    interactive: bool = False
    credentials: bool = False
    checkpoints: bool = False
    container: bool = False
    python: bool = False

    @classmethod
    def of(cls, job: JobDescription, ad: str) -> Self:
        ranks, cpus_each = (job.cpu_number, job.cpus_per_rank) if job.mpi else (1, job.cpus)
        return cls(
            ad,
            ranks,
            cpus_each,
            job.mpi,
            job.mpi and job.same_site,
            job.memory,
            job.time_in_one_piece,
            job.flavour if job.mpi else "",
            Layout.of(job),
            job.vo,
            job.min_bandwidth,
            job.input_data,
            job.data_protocols,
            bool(job.output_data),
            tuple(sorted(job.unique_resources.items())),
            job.reservation,
            job.gpus,
            job.interactive,
            bool(job.proxy or job.token_file),
            bool(job.checkpoint_files),
            container=bool(job.container_image),
            python=bool(job.python_requirements),
        )


class Member(Struct, frozen=True, omit_defaults=True, gc=False):
    resource: str
    cpus: int
    hosts: int = 0
    """For a job with a layout, the number of hosts that those CPUs lie on."""


class ResourceSet(Struct, frozen=True, omit_defaults=True, gc=False):
    rank: float
    members: tuple[Member, ...]
    mpi: str = ""
    """The build that all its members have."""
    transfer: float = 0
    """The seconds that fetching the job's data there should take; 0 if all of it is close."""
    bandwidth: float | None = None
    """The bandwidth of its narrowest link, if all are known."""

    @property
    def resources(self) -> list[str]:
        return [member.resource for member in self.members]

    def __str__(self) -> str:
        return ",".join(f"{member.resource}:{member.cpus}" for member in self.members)


class Clause(Struct):
    text: str
    admits: int
    suggestion: str = ""
    at_least: bool = False
    """`admits` is a lower bound: this is a condition on sets, and there were too many to try them all."""


class Verdict(Struct, gc=False):
    resource: str
    objection: str
    """Empty if the resource matches."""
    usable: bool = True
    """The member has a site for it."""


class Analysis(Struct):
    clauses: list[Clause]
    verdicts: list[Verdict]


class Matches(Struct):
    sets: list[ResourceSet]
    """Best first."""
    obstacle: str = ""
    """When there is no set: why."""
    hopeless: bool = False
    """There would be no set even if every resource were idle."""
    oversized: bool = False
    """There would be none even if every resource were idle and acceptable."""
    data: DataPlan | None = None
    leased: dict[str, Place] = {}
    """The sites whose slots need a lease."""
    unique: dict[str, Place] = {}
    """Where each of the job's unique resources is leased."""
    owning_broker: str = field(default="", name="home")
    """The broker that has the job's reservation."""
    void: bool = False
    """The job's reservation is over, or never existed."""
    analysis: Analysis | None = None


class Hello(Request[str]):
    """Answered with the caller's name as a member."""


class Announce(Request[None]):
    """Replace all of the caller's ads, by resource name. They expire after `lifetime` seconds."""

    revision: str = field(name="edition")
    ads: dict[str, str]
    lifetime: Annotated[float, Meta(gt=0, le=3600)]
    links: tuple[Link, ...] = ()
    """The links that the caller's settings give."""
    measured: tuple[Link, ...] = ()
    """The links that its pilots measured."""


class News(Struct):
    revision: str = field(name="edition")
    brokers: tuple[OtherBroker, ...] = ()
    """The other brokers that serve the caller's VO."""
    owning_brokers: tuple[str, ...] = field(default=(), name="homes")
    """The brokers at which the caller may have leases or reservations."""


class AwaitNews(Request[News]):
    """Wait up to `patience` for a revision other than `known`. A match may then have another answer."""

    known: str
    patience: Annotated[float, Meta(ge=0, le=60)]


class Match(Request[Matches]):
    """`revision`, here and below, names the announcement that the answer must be based on."""

    revision: str = field(name="edition")
    demand: Demand
    silent: tuple[str, ...] = ()
    survey: bool = False
    """For a person: with the resources that the caller has no site for, and an analysis."""


class Analyse(Request[Analysis]):
    revision: str = field(name="edition")
    demand: Demand


class ListAds(Request[dict[str, str]]):
    revision: str = field(name="edition")
