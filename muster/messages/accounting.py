"""What pilots and jobs have had of each site, and the history in pages. The agent passes these on to its JSS."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from muster.events import Event
from muster.rpc.wire import Request

PAGE: Final = 2000
"""About the most rows in one answer."""

Position = Annotated[int, Meta(ge=0, le=1 << 62)]


class SiteUsage(Struct, frozen=True):
    site: str
    jobs: int
    """How many jobs ran there. Each member of a group is one, however many attempts it had."""
    allocated_cpu_hours: float
    """The pilots' CPUs, from each pilot's start to its end."""
    claimed_cpu_hours: float
    """The CPUs that jobs held."""
    used_cpu_hours: float
    """The CPU time of the attempts that have ended."""
    gpu_hours: float
    """The GPUs that jobs held."""


class UsageReport(Struct):
    sites: list[SiteUsage]
    unmeasured_cpu_hours: dict[str, float]
    """By site, the claimed hours whose CPU time is not known: the attempt still runs, or was lost."""
    recorded_since: float | None
    """If the period begins before this home kept accounts: when it began to."""


class ReadUsage(Request[UsageReport]):
    since: float = 0


class AttemptRow(Struct, array_like=True):
    """An attempt whose program has started. Times are in seconds, and memory in megabytes."""

    uri: str
    attempt: int
    outcome: str | None
    """None while it runs."""
    reason_code: str | None
    exit_code: int | None
    sites: list[str]
    hosts: list[str]
    pilots: list[str]
    cpus: int
    gpus: int
    started_at: float
    ended_at: float | None
    wall_time: float | None
    cpu_time: float | None
    peak_memory: float | None


class AttemptPage(Struct):
    rows: list[AttemptRow]
    next: int | None
    """The `after` of the following page."""


class ListAttempts(Request[AttemptPage]):
    after: Position = 0


class PilotRow(Struct, array_like=True):
    id: str
    site: str
    kind: str
    native_id: str | None
    host: str | None
    cpus: int
    gpus: int
    memory: int | None
    requested_at: float | None
    started_at: float | None
    ended_at: float | None
    state: str


class PilotPage(Struct):
    rows: list[PilotRow]
    next: int | None


class ListPilotHistory(Request[PilotPage]):
    """The pilots that have ended, and on the last page the others."""

    after: Position = 0


class EventPage(Struct):
    rows: list[Event]
    """Here `sequence` counts in the whole log."""
    next: int | None


class ListEvents(Request[EventPage]):
    after: Position = 0


FOR_THE_JSS = (ReadUsage, ListAttempts, ListPilotHistory, ListEvents)
