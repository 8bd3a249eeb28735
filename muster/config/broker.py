"""The `[broker]` and `[[links]]` tables of `muster.toml`: which broker a home uses, and what its own one knows."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from muster.config.parsing import NAME, Line, Period, S, Word, parse_address, parse_key, section, table
from muster.errors import ConfigError

Amount = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class Link(Struct, frozen=True):
    between: tuple[Line, Line]
    """Two names of sites, computing elements or storage elements."""
    bandwidth: Annotated[float, Meta(ge=0, le=1e12)]
    """Mbit/s. At 0 the two cannot reach each other."""


class Source(Struct, frozen=True):
    url: Line
    interval: Period = 120
    timeout: Period = 30
    lifetime: Period = 3600
    """How long its ads outlast its last good answer."""


class Shared(Struct, frozen=True):
    """A computing element that this broker owns."""

    cpus: Amount | None = None
    vos: tuple[Word, ...] = ()
    """The other VOs that may use it."""


class Unique(Struct, frozen=True):
    """Something other than CPUs that jobs must lease: an instrument, a room, licences."""

    count: Amount = 1
    vos: tuple[Word, ...] = ()


class OtherBroker(Struct, frozen=True):
    address: str
    key: str
    vo: Word = ""
    """A peer's VO, if that is not ours."""


class BrokerConfig(Struct, frozen=True):
    # The broker that this home's agent uses.
    address: str = ""
    key: str = ""
    fallbacks: tuple[OtherBroker, ...] = ()

    # The broker that this home runs.
    name: Word = ""
    vo: Word = ""
    sources: tuple[Source, ...] = ()
    resources: tuple[Line, ...] = ()
    """The VO's list of computing elements, as globs. If there is one, no others are taken from the sources."""
    shared: dict[str, Shared] = {}
    unique: dict[str, Unique] = {}
    storage: dict[str, Line] = {}
    """For each storage element, the URL of a folder that jobs' `OutputData` can be written to."""
    peers: dict[str, OtherBroker] = {}
    logins: dict[str, dict[str, Word]] = {}
    """For direct submission: each member's login at each of this home's sites."""
    half_life: Period = 86400
    assumed_wall_time: Period = 3600


def read_broker(value: object, path: Path) -> BrokerConfig:
    given, where = dict(table(value, f"{path}: [broker]")), f"{path}: [broker]"
    sources = _array(given.pop("sources", []), Source, path, "broker.sources")
    fallbacks = _array(given.pop("fallbacks", []), OtherBroker, path, "broker.fallbacks")
    shared = _named(given.pop("shared", {}), Shared, path, "broker.shared")
    unique = _named(given.pop("unique", {}), Unique, path, "broker.unique")
    peers = _named(given.pop("peers", {}), OtherBroker, path, "broker.peers")
    broker = section(given, BrokerConfig, where)
    if broker.address or broker.key:
        address, key = parse_address(broker.address, f"{where} address"), parse_key(broker.key, f"{where} key")
        broker = replace(broker, address=address, key=key)
    for name in filter(None, (broker.name, *unique, *peers)):
        if not NAME.fullmatch(name):
            raise ConfigError(f'{where}: "{name}": a name has only letters, digits, dots, dashes and underscores')
    if both := shared.keys() & unique.keys():
        raise ConfigError(f"{where}: {both.pop()} is both a shared and a unique resource; rename one")
    return replace(
        broker,
        sources=sources,
        fallbacks=tuple(_checked(each, f"{path}: [[broker.fallbacks]]") for each in fallbacks),
        shared=shared,
        unique=unique,
        peers={name: _checked(each, f"{path}: [broker.peers.{name}]") for name, each in peers.items()},
    )


def read_links(value: object, path: Path) -> tuple[Link, ...]:
    links = _array(value, Link, path, "links")
    seen: set[frozenset[str]] = set()
    for link in links:
        if len(ends := frozenset(link.between)) == 1 or ends in seen:
            pair = " and ".join(link.between)
            raise ConfigError(f"{path}: [[links]] between {pair}: give each pair of different names once")
        seen.add(ends)
    return links


def _checked(broker: OtherBroker, where: str) -> OtherBroker:
    return replace(
        broker, address=parse_address(broker.address, f"{where} address"), key=parse_key(broker.key, f"{where} key")
    )


def _array(value: object, kind: type[S], path: Path, name: str) -> tuple[S, ...]:
    if not isinstance(value, list):
        raise ConfigError(f"{path}: {name}: begin each with [[{name}]], in double brackets")
    return tuple(section(each, kind, f"{path}: [[{name}]] number {number}") for number, each in enumerate(value, 1))


def _named(value: object, kind: type[S], path: Path, name: str) -> dict[str, S]:
    found = table(value, f"{path}: [{name}]")
    return {key: section(each, kind, f"{path}: [{name}.{key}]") for key, each in found.items()}
