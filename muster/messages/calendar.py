"""Leases and reservations: how the members of a VO share resources.

A resource is a computing element, counted in CPUs, or a unique resource. `owning_broker` names the broker that grants
it, and is empty for the one that is asked.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from muster.rpc.wire import Request

MOST_WANTS = 256
_PRIVATE = "site:"
Needs = Annotated[dict[str, Annotated[int, Meta(ge=1, le=1_000_000_000)]], Meta(max_length=1000)]
Duration = Annotated[float, Meta(gt=0, le=1e9)]
SiteReservation = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{0,128}\Z")]
Time = Annotated[float, Meta(ge=0, le=1e11)]
Title = Annotated[str, Meta(max_length=200)]
Key = Annotated[str, Meta(min_length=1, max_length=300)]


class Place(Struct, frozen=True):
    """What must be leased, and where."""

    resource: str
    owning_broker: str = field(default="", name="home")


class Want(Struct, frozen=True, omit_defaults=True):
    """A job's request: all of any one of its options, the earlier the better."""

    key: Key
    """A key is never used again once its lease has been given back."""
    options: Annotated[tuple[Needs, ...], Meta(min_length=1, max_length=64)]
    start_within: Duration
    """How long the job may take to start once it has the lease."""
    wall_time: Duration | None = None
    reservation: str = ""
    job: Key | None = None
    """The id that its user knows it by."""
    slotless: bool = False
    """The holder's own jobs fill its sites. It keeps the lease unstarted only while nobody else could use it."""
    urgent: bool = False
    """The job may displace its holder's other jobs, and so needs no CPUs beyond theirs."""


class HeldLease(Struct, frozen=True, omit_defaults=True):
    key: Key
    needs: Needs
    wall_time: Duration | None = None
    started: bool = False
    unheard: bool = False
    """Its holder has given the job up, without knowing that it has ended."""
    over: bool = False
    """Its holder now knows that such a job has ended."""
    silent: bool = False
    """Its holder cannot tell whether the job still runs, so the lease is not extended past the WallTime."""


class Lease(Struct, frozen=True, omit_defaults=True):
    """Its times are seconds from the arrival of the request, so no two clocks need agree."""

    key: str
    needs: dict[str, int]
    start_within: float
    """After this the job must not be started."""
    ends_within: float | None = None
    """Its reservation ends then, and the job must too."""
    recalled: bool = False
    """The lease is to be given back, unless the job has started."""
    ended: str = ""
    """Why the lease is void. The job must be ended."""


class Reservation(Struct, frozen=True):
    id: str
    member: str
    state: str
    """`pending`, `active`, `ended` or `cancelled`."""
    start: float
    end: float
    resources: dict[str, int]
    used: dict[str, int] = {}
    name: str = ""
    site_reservation: str = ""
    """The batch system's own reservation, in which pilots are started."""
    warning: str = ""


class LeaseReport(Struct):
    revision: str = field(name="edition")
    leases: list[Lease]
    waiting: dict[str, str]
    """Why each of the other wants is not granted yet."""
    refused: dict[str, str]
    """Why each of these wants will never be granted."""
    reservations: list[Reservation]
    """The caller's own reservations that have not ended."""


class Sync(Request[LeaseReport]):
    """All that a holder wants and holds, in order of precedence. A lease that is in neither list is given back.

    It waits up to `patience` for a revision other than `known`.
    """

    holder: Key
    version: tuple[float, int]
    """Grows with each request, so that one that was overtaken has no effect."""
    wants: Annotated[list[Want], Meta(max_length=MOST_WANTS)]
    held: list[HeldLease]
    known: str = ""
    patience: Annotated[float, Meta(ge=0, le=60)] = 0
    owning_broker: str = field(default="", name="home")


class Reserve(Request[Reservation]):
    """Reserve all of `resources`, or none. Each is a site of the caller's, a computing element or a unique resource."""

    request: Key
    resources: Needs
    start: Time | None
    """None is now."""
    duration: Duration
    name: Title = ""
    site_reservation: SiteReservation = ""


class ChangeReservation(Request[Reservation]):
    """What is None stays as it is; but a window that is moved keeps its length."""

    id: Key
    start: Time | None = None
    end: Time | None = None
    duration: Duration | None = None
    resources: Needs | None = None


class CancelReservation(Request[Reservation]):
    id: Key


class Reservations(Struct):
    reservations: list[Reservation]
    unanswered: list[str] = []
    """The brokers that may have others."""


class ListReservations(Request[Reservations]):
    """All that the caller may see, or the one with this id."""

    id: str = ""
    everywhere: bool = True


class LeaseStatus(Struct):
    id: int
    member: str
    job: str
    resources: dict[str, int]
    since: float
    started: bool
    runs_out: float | None
    reservation: str


class ListLeases(Request[list[LeaseStatus]]):
    pass


class FreeLease(Request[None]):
    """For the administrator: free a lease, whether or not its job has ended."""

    id: int


class ListUndeclared(Request[list[str]]):
    """The computing elements that members share here, although the settings do not name them."""


class ListUsage(Request[dict[str, float]]):
    """Each member's decayed usage, in seconds of one CPU or one unique resource."""


FOR_THE_BROKER: tuple[type[Request[Any]], ...] = (Reserve, ChangeReservation, CancelReservation, ListReservations)
"""The requests that an agent passes on."""


def private_resource(member: str, site: str) -> str:
    """The name under which a site that is one member's alone is reserved."""
    return f"{_PRIVATE}{member}/{site}"


def private_site(resource: str) -> str:
    return resource.rpartition("/")[2] if resource.startswith(_PRIVATE) else ""


def spoken(*resources: str) -> str:
    return ", ".join(private_site(each) or each for each in resources)
