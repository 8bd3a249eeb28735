"""The grid: its sites, the caller's pilots and use, and the calendar of reservations."""

from datetime import datetime
from typing import Annotated, Self

from fastapi import Query
from msgspec import Meta, Struct, convert
from pydantic import AwareDatetime, Field, field_validator

import jdl
from muster import Client
from muster.messages import calendar
from muster.messages.jss import PilotStatus
from muster.messages.queries import LONGEST_HISTORY, PastLoad
from muster_portal.api.routing import Body, CallersAgent, RequestId, Router, T

router = Router("grid")

Time = Annotated[datetime, Meta(tz=True)]


class Site(Struct):
    """The main values of an ad. Values that it lacks are null."""

    name: str
    kind: str | None
    total_cpus: int | None
    free_cpus: int | None
    waiting_jobs: int | None
    cpus_per_node: int | None
    memory: int | None
    """The memory of a node, in MB."""
    gpus: int | None
    max_wall_time: int | None
    os: str | None
    arch: str | None
    mpi: list[str]
    usable: bool
    """You have a site for it."""
    stale: bool
    barred: str | None
    """Why you may not use it."""
    ad: str
    """All that `Requirements` and `Rank` can use."""

    @classmethod
    def of(cls, name: str, ad: jdl.ClassAd) -> Self:
        def number(attribute: str) -> int | None:
            return value if type(value := ad.evaluate(attribute)) is int else None

        def text(attribute: str) -> str | None:
            return value if isinstance(value := ad.evaluate(attribute), str) else None

        flavours = ad.evaluate("MPI")
        return cls(
            name=name,
            kind=text("Kind"),
            total_cpus=number("TotalCPUs"),
            free_cpus=number("FreeCPUs"),
            waiting_jobs=number("WaitingJobs"),
            cpus_per_node=number("CPUsPerNode"),
            memory=number("Memory"),
            gpus=number("GPUs"),
            max_wall_time=number("MaxWallTime"),
            os=text("OpSys"),
            arch=text("Arch"),
            mpi=[each for each in flavours if isinstance(each, str)] if isinstance(flavours, list) else [],
            usable=ad.evaluate("Usable") is not False,
            stale=ad.evaluate("Stale") is True,
            barred=text("Barred"),
            ad=str(ad),
        )


class Load(Struct):
    times: list[Time]
    """When each period begins. The last one ends now."""
    series: dict[str, list[float]]
    """For each site, the mean number of CPUs that your jobs had in each period."""
    cpu_hours: dict[str, float]
    """For each site, in all the periods together. The last period is shorter than the others."""


class Reservation(Struct):
    id: str
    name: str
    member: str
    state: str
    """`pending`, `active`, `ended` or `cancelled`."""
    start: Time
    end: Time
    resources: dict[str, int]
    used: dict[str, int]
    site_reservation: str
    warning: str

    def __post_init__(self) -> None:
        self.resources = {calendar.spoken(name): amount for name, amount in self.resources.items()}
        self.used = {calendar.spoken(name): amount for name, amount in self.used.items()}


class Reservations(Struct):
    reservations: list[Reservation]
    unanswered: list[str]
    """The brokers that may have others."""


class NewReservation(Body):
    resources: dict[str, Annotated[int, Field(ge=1, le=1_000_000_000)]] = Field(min_length=1, max_length=1000)
    """The number of CPUs of each site, and the amount of each unique resource."""
    duration: float = Field(gt=0, le=1e9)
    """In seconds."""
    start: AwareDatetime | None = None
    """With its time zone, or as seconds since the epoch. The default is now."""
    name: str = Field("", max_length=200)
    site_reservation: str = Field("", pattern=r"^[A-Za-z0-9_.-]{0,128}$")
    """The batch system's own, in which pilots are to be started."""
    request_id: RequestId = None

    @field_validator("start")
    @classmethod
    def _in_range(cls, start: datetime | None) -> datetime | None:
        if start and not 1970 < start.year < 5000:
            raise ValueError("the year is out of range")
        return start


def _with_datetimes(answer: type[T], message: Struct) -> T:
    """The agent gives times as seconds since 1970."""
    return convert(message, answer, from_attributes=True, strict=False)


@router.get("/sites")
async def list_sites(agent: CallersAgent) -> list[Site]:
    return await agent.call(lambda client: [Site.of(name, ad) for name, ad in client.resources().items()])


@router.get("/pilots")
async def list_pilots(agent: CallersAgent) -> list[PilotStatus]:
    """A pilot's state is `queued`, `running`, `silent` or `leaving`."""
    return await agent.call(Client.pilots)


@router.get("/usage")
async def get_usage(agent: CallersAgent, hours: Annotated[float, Query(gt=0, le=LONGEST_HISTORY)] = 24) -> Load:
    """The CPUs that your jobs have had, in about 180 periods at most."""
    return _with_datetimes(Load, await agent.ask(PastLoad(hours)))


@router.get("/reservations")
async def list_reservations(agent: CallersAgent) -> Reservations:
    """Everyone's reservations, on the resources that you may use."""
    return _with_datetimes(Reservations, await agent.ask(calendar.ListReservations()))


@router.post("/reservations", status_code=201)
async def create_reservation(agent: CallersAgent, body: NewReservation) -> Reservation:
    """Reserve all of the resources, or none."""
    return _with_datetimes(Reservation, await agent.call(lambda client: client.reservations.create(**dict(body))))


@router.delete("/reservations/{id:path}")
async def cancel_reservation(agent: CallersAgent, id: str) -> Reservation:
    """The reservation's jobs are ended."""
    return _with_datetimes(Reservation, await agent.ask(calendar.CancelReservation(id)))
