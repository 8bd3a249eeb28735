"""What the calendar keeps. Times are on the wall clock, as they outlast a restart."""

from dataclasses import dataclass, field

from msgspec import Struct

MARGIN = 10.0
"""After its WallTime, a job has this long to be stopped."""


class Lease(Struct, omit_defaults=True):
    id: int
    member: str
    name: str
    holder: str
    key: str
    needs: dict[str, int]
    granted_at: float
    start_by: float
    wall_time: float | None = None
    reservation: str = ""
    job: str = ""
    urgent: bool = False
    slotless: bool = False
    started_at: float | None = None
    """When its job's start was reported, which is no earlier than the start itself."""
    recalled: bool = False
    ended: str = ""
    """Why its job must be ended."""
    freed: bool = False
    """The lease holds nothing any more, and is kept until its holder has heard so."""
    unheard: bool = False
    """Its holder does not know whether its job has ended, and so cannot give it back."""

    @property
    def runs_out(self) -> float | None:
        """When its job has surely been stopped."""
        return self.wall_time and (self.started_at or self.start_by) + self.wall_time + MARGIN


class Reservation(Struct, omit_defaults=True):
    id: str
    number: int
    member: str
    name: str
    request: str
    start: float
    end: float
    needs: dict[str, int]
    title: str = ""
    site_reservation: str = ""
    cancelled: bool = False

    def is_open(self, now: float) -> bool:
        return not self.cancelled and now < self.end

    def state(self, now: float) -> str:
        if self.is_open(now):
            return "pending" if now < self.start else "active"
        return "cancelled" if self.cancelled else "ended"


def no_reservation(name: str) -> str:
    return f"you have no reservation {name}; `muster reserve list` shows yours"


class Usage(Struct):
    """A member's past use of the shared resources, in seconds of one CPU or one unique thing."""

    name: str
    amount: float
    at: float


@dataclass(slots=True)
class Changes:
    """What is committed together. None deletes a record."""

    leases: dict[int, Lease | None] = field(default_factory=dict)
    reservations: dict[str, Reservation | None] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.leases or self.reservations or self.usage)


@dataclass(slots=True)
class Stored:
    leases: list[Lease] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)
    last_lease: int = 0
    last_reservation: int = 0
