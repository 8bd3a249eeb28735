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
    """A member. A private broker has one user, who has no key and may act for any VO."""

    key: str = ""
    name: str = ""
    vos: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    """As VOMS writes them: `/vo/group/Role=role`."""


class Offer(Struct, frozen=True):
    """A resource whose leases and reservations are granted by its one owning broker."""

    name: str
    owning_broker: str = field(name="home")
    unique: bool
    rivals: tuple[str, ...] = ()
    """Other brokers that claim to own it. While there are any, none may grant it."""


class OwnedResource(Struct, frozen=True, omit_defaults=True):
    """A resource as its owning broker describes it."""

    unique: bool = False
    vos: tuple[str, ...] = ()
    """The other VOs that may use it."""


class BrokerRecord(Struct, frozen=True, omit_defaults=True):
    """What a broker says of itself. It holds until the same broker says otherwise, however long that is silent."""

    name: Name
    vo: str = ""
    version: Annotated[int, Meta(ge=0)] = 0
    address: str = ""
    key: str = ""
    resources: dict[str, OwnedResource] = field(default_factory=dict, name="holdings")
    members: tuple[Identity, ...] = ()
    dismissed: bool = False
    """An administrator has said that the broker is gone. Nothing else is then kept of it."""


class Update(Struct, frozen=True, omit_defaults=True):
    """What the sender knows of one broker."""

    record: BrokerRecord = field(name="charter")
    route: Route = ()
    """From the sender to that broker, both included. It is empty if the sender cannot reach it."""
    ads: str | None = None
    """The revision of that broker's ads which the sender can pass on; None until it has fetched any."""


class Updates(Struct):
    revision: str = field(name="edition")
    updates: list[Update] | None = field(default=None, name="bulletins")
    """None if the caller has this revision."""


class AwaitUpdates(Request[Updates], tag="AwaitBulletins"):
    """Wait up to `patience` for a revision other than `known`.

    The names and VOs give no rights: they are checked against the settings, so that a mistake there is reported.
    """

    caller: tuple[str, str]
    callee: tuple[str, str]
    known: str
    patience: Patience


class AdPage(Struct):
    revision: str = field(name="edition")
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
    """The VO of the first of them."""
    member: Identity | None
    body: bytes
    patience: Patience = 0


class KnownBroker(Struct):
    name: str
    vo: str
    address: str
    peer: bool
    """This broker's settings name it."""
    route: tuple[str, ...] = ()
    """The hops to it; none if it cannot be reached."""
    problem: str = ""
    """Why a peer cannot be reached directly."""
    offers: tuple[str, ...] = ()
    members: int = 0
    ads: int = 0


class ListBrokers(Request[list[KnownBroker]]):
    """For the administrator: every other broker that this one knows of."""
