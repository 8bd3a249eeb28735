"""The broker's sources of information."""

from typing import Any, Literal

from msgspec import Struct

from muster.rpc.wire import Request

SourceState = Literal["reading", "fresh", "stale", "expired", "down"]


class BadRecord(Struct, frozen=True):
    where: str
    why: str
    skipped: bool = True
    """If not, the rest of the record was used."""


class SourceStatus(Struct):
    url: str
    state: SourceState
    age: float | None = None
    """The seconds since its last good answer."""
    ads: int = 0
    error: str = ""
    bad: int = 0
    bad_records: list[BadRecord] = []
    """The first of them."""


class Sources(Struct):
    sources: list[SourceStatus]
    ads: int
    """The number of ads in use."""
    unlisted: list[str]
    """Computing elements that are left out because the VO's list lacks them."""
    unpublished: list[str]
    """Entries of that list which no source has."""


class ListSources(Request[Sources]):
    pass


FOR_THE_BROKER: tuple[type[Request[Any]], ...] = (ListSources,)
"""The requests that an agent passes on."""
