"""What brokers say to each other."""

from typing import Annotated

from msgspec import Meta, Struct, field

from muster.config.parsing import NAME
from muster.rpc.wire import Request

MOST_HOPS = 32
Name = Annotated[str, Meta(pattern=rf"\A{NAME.pattern}\Z")]
Route = Annotated[tuple[Name, ...], Meta(max_length=MOST_HOPS)]
Patience = Annotated[float, Meta(ge=0, le=600)]


class Identity(Struct, frozen=True, omit_defaults=True):
    """Who asks. On a private broker it is its one user, who has no key and may act for any VO."""

    key: str = ""
    name: str = ""
    vos: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """As VOMS writes them: `/vo/group/Role=role`."""


class Offer(Struct, frozen=True):
    """A resource whose leases and reservations are granted by its one home broker."""

    name: str
    owning_broker: str = field(name="home")
    unique: bool
    rivals: tuple[str, ...] = ()
    """Other brokers that claim to be its home. While there are any, none may grant it."""


class Holding(Struct, frozen=True, omit_defaults=True):
    """A resource as its home describes it."""

    unique: bool = False
    vos: tuple[str, ...] = ()
    """The other VOs that may use it."""


class Charter(Struct, frozen=True, omit_defaults=True):
    """What a broker says of itself. It holds until the same broker says otherwise, however long that is silent."""

    name: Name
    vo: str = ""
    version: Annotated[int, Meta(ge=0)] = 0
    address: str = ""
    key: str = ""
    holdings: dict[str, Holding] = {}
    members: tuple[Identity, ...] = ()
    dismissed: bool = False
    """An administrator has said that the broker is gone. Nothing else is then kept of it."""


class Bulletin(Struct, frozen=True, omit_defaults=True):
    """What the sender knows of one broker."""

    charter: Charter
    route: Route = ()
    """From the sender to that broker, both included. It is empty if the sender cannot reach it."""
    ads: str | None = None
    """The edition of that broker's ads which the sender can pass on; None until it has fetched any."""


class Bulletins(Struct):
    edition: str
    bulletins: list[Bulletin] | None = None
    """None if the caller has this edition."""


class AwaitBulletins(Request[Bulletins]):
    """Wait up to `patience` for an edition other than `known`.

    The names and VOs give no rights: they are checked against the settings, so that a mistake in those is told.
    """

    caller: tuple[str, str]
    callee: tuple[str, str]
    known: str
    patience: Patience


class AdPage(Struct):
    edition: str
    ads: dict[str, str]
    more: bool


class FetchAds(Request[AdPage]):
    origin: str
    offset: Annotated[int, Meta(ge=0, le=1_000_000_000)] = 0


class Relayed(Struct):
    """The far end's answer. Its errors travel inside, so that they are not taken for those of a hop."""

    body: bytes
    error: str = ""


class Relay(Request[Relayed]):
    """A request on its way to the broker `owning_broker`."""

    owning_broker: str = field(name="home")
    trail: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=MOST_HOPS)]
    """The brokers that it has been through."""
    vo: str
    """That of the first of them."""
    member: Identity | None
    body: bytes
    patience: Patience = 0


class KnownBroker(Struct):
    name: str
    vo: str
    address: str
    peer: bool
    """It is in this broker's settings."""
    route: tuple[str, ...] = ()
    """The hops to it; none if it cannot be reached."""
    problem: str = ""
    """Why a peer cannot be reached directly."""
    offers: tuple[str, ...] = ()
    members: int = 0
    ads: int = 0


class ListBrokers(Request[list[KnownBroker]]):
    """For the administrator: every other broker that this one knows of."""
