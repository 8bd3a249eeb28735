"""The replica catalogue, and what a job is told of its data."""

from typing import Annotated, Any, Final

from msgspec import Meta, Struct

from muster.rpc.wire import Request

PAGE: Final = 1000
"""The most replicas in one answer."""


class Replica(Struct, frozen=True, omit_defaults=True):
    lfn: str
    url: str
    storage: str = ""
    """The storage element that holds it."""
    size: int | None = None
    sha256: str = ""
    public_only: bool = False
    """An untrusted portal chose its URL, or another member did and gave no digest.

    It is fetched only from a public address, and never from a disk or with ssh keys.
    """


class DataPlan(Struct, frozen=True, omit_defaults=True):
    """What a broker tells a job of its data."""

    replicas: tuple[Replica, ...] = ()
    order: dict[str, tuple[int, ...]] = {}
    """For each site, places in `replicas`, the cheapest to fetch first."""
    stores: dict[str, str] = {}
    """For each storage element that takes new files, the URL of its folder."""


class AddReplicas(Request[None]):
    """Enter all of these, or none."""

    replicas: Annotated[list[Replica], Meta(max_length=20 * PAGE)]
    vo: str = ""
    """Here and below: whose catalogue is meant, if not that of the member's usual VO."""


class RemoveReplicas(Request[list[Replica]]):
    """Forget the caller's replicas of a file: all, or those with this URL or at this storage element."""

    lfn: str
    url: str = ""
    storage: str = ""
    vo: str = ""


class ListedReplica(Replica, frozen=True, omit_defaults=False):
    owner: str = ""
    note: str = ""
    """Why other members' jobs do not get it, if they do not."""


class ReplicaPage(Struct):
    replicas: list[ListedReplica]
    next: tuple[str, str] | None
    """What to give as `after` for more. A page may be empty although there are more."""
    shared: bool = False
    """Other members read this catalogue."""


class ListReplicas(Request[ReplicaPage]):
    pattern: Annotated[str, Meta(max_length=2048)] = ""
    """A logical name, a folder of them, or a glob."""
    after: tuple[str, str] = ("", "")
    vo: str = ""


class NameOwner(Struct, frozen=True, order=True):
    """The member who first entered a logical name, and when."""

    time: float
    key: str
    name: str


class CatalogueEntry(Struct, frozen=True, omit_defaults=True):
    """The latest state of a replica. Of two entries about the same one, that with the later `time` stands."""

    replica: Replica
    time: float
    owner_key: str = ""
    owner: str = ""
    removed: bool = False
    name_owner: NameOwner | None = None
    """As the broker that wrote this knew it. Without one, the entry stands for a claim to the name at its own time."""


class CatalogueChanges(Struct):
    stream: str
    """Changes if the catalogue is ever made anew, as its numbers then start again."""
    last: int
    entries: list[CatalogueEntry]


class PullReplicas(Request[CatalogueChanges]):
    """From another broker of the VO: what has changed since `after`. It waits up to `patience` for something to."""

    stream: str
    after: Annotated[int, Meta(ge=0, le=1 << 62)]
    patience: Annotated[float, Meta(ge=0, le=60)] = 0


FOR_THE_BROKER: tuple[type[Request[Any]], ...] = (AddReplicas, RemoveReplicas, ListReplicas)
"""The requests that an agent passes on."""
