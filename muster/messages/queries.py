"""What the portal and other displays ask of an agent. Each answer has a bounded cost, however long the history."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from jdl.groups import Edges
from muster.messages.agent import GroupSpec, JobStatus, Single
from muster.rpc.wire import Request
from muster.states import State

LONGEST_PAGE: Final = 1000
LARGEST_GRAPH: Final = 2000
LONGEST_HISTORY: Final = 366 * 24
"""In hours."""


class Found(Struct):
    jobs: list[JobStatus]
    next: int | None
    """The `before` of the following page. A page may be short, or empty, although there are more."""
    counts: dict[State, int]
    """All jobs by state, whatever was asked for. A group counts as one."""


class SearchJobs(Request[Found]):
    """One page of jobs, newest first."""

    states: tuple[State, ...] = ()
    name: Annotated[str, Meta(max_length=200)] = ""
    """A part of the name, or a glob for the whole of it, in any case."""
    site: str = ""
    before: Annotated[int, Meta(ge=1, le=1 << 62)] | None = None
    most: Annotated[int, Meta(ge=0, le=LONGEST_PAGE)] = 50


class Vertex(Struct):
    key: str
    id: str
    state: State


class Shape(Struct):
    nodes: list[Vertex]
    edges: list[Edges]
    """Only the edges between `nodes`."""
    size: int
    """How many members there are in all."""


class JobGraph(Request[Shape]):
    """The first members of a group, and which of them wait for which."""

    id: str
    most: Annotated[int, Meta(ge=1, le=LARGEST_GRAPH)] = LARGEST_GRAPH


class JobBody(Request[Single | GroupSpec]):
    """What a job or a group is to run."""

    id: str


class Load(Struct):
    times: list[float]
    """When each period begins. The last one ends now."""
    series: dict[str, list[float]]
    """For each site, the mean number of CPUs that the user's jobs had in each period."""
    cpu_hours: dict[str, float] = {}
    """For each site, in all the periods together."""


class PastLoad(Request[Load]):
    hours: Annotated[float, Meta(gt=0, le=LONGEST_HISTORY)]
