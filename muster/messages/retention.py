"""What an agent, or a broker that takes direct jobs, must hear before it may remove a job's output."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.rpc.wire import Request


class Fetched(Request[None]):
    """The caller has saved this job's output files. Of a group, those of every member."""

    id: str
    streams: bool = False
    """The caller has no more use for the job's streams either, whether it has read them or not."""


class Results(Struct, frozen=True):
    """What the JSS holds of an attempt."""

    has_files: bool
    streams: tuple[int, int]
    """The sizes of its standard output and error."""
    among_files: tuple[bool, bool]
    """Whether each is also one of its output files."""
    keeps_replaced: bool = False
    """The JSS holds the only copy of a user's file that one of the attempt's outputs replaced."""


class ListResults(Request[list[Results]]):
    """For the JSS. Each attempt is a uri and a dispatch number, and the answer is in their order."""

    attempts: Annotated[list[tuple[str, int]], Meta(max_length=5000)]


class ExpiringJobs(Struct, frozen=True):
    """Old jobs whose output was never fetched."""

    count: int
    ids: list[str]
    """The first few."""
    earliest: float
    """When the first of them may go, if the warning is shown now."""
    mark: int


class Expiring(Request[ExpiringJobs | None]):
    pass


class Warned(Request[None]):
    """The user has been shown the answer that had this `mark`."""

    mark: int
