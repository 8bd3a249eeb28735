"""Looking at a site's cache, and clearing it."""

from msgspec import Struct

from muster.rpc.wire import Request


class CacheEntry(Struct):
    kind: str
    label: str
    size: int
    """In bytes."""
    last_used: str
    """In ISO 8601, by the site's clocks."""
    in_use: bool
    """A pilot holds it or is making it, or an entry that is in use needs it."""
    complete: bool
    path: str


class CacheReport(Struct):
    folder: str
    limit: int
    """In bytes."""
    entries: list[CacheEntry]
    """The most recently used come first."""
    cleared: list[CacheEntry]


class InspectCache(Request[CacheReport | None]):
    """None means that the site is still at it: ask again, with the same `visit`."""

    visit: str
    site: str
    clear: bool = False
