"""Direct submission: what members ask of the broker about jobs that it runs, and what it asks of its paired JSS."""

from typing import Annotated

from msgspec import Meta, Struct, field

from jdl.description import JobDescription
from muster.events import Event
from muster.messages.agent import ActionResult, JobStatus
from muster.messages.broker import ResourceSet
from muster.messages.jss import JobSubmit, Offset
from muster.messages.work import Digest, InputFile, OutputFile
from muster.rpc.wire import Request

DEFAULT_DISK = "~/.muster-site"
"""The `LocalDiskPathname` of a site that has a login and no `workdir`."""

RequestId = Annotated[str, Meta(min_length=1, max_length=200)]
Ids = Annotated[list[str], Meta(max_length=10_000)]
Patience = Annotated[float, Meta(ge=0, le=60)]


class Receipt(Struct):
    job: JobStatus | None
    missing: list[str] = []
    """Until there is a job: the digests to upload, before asking again."""


class DirectSubmit(Request[Receipt], tag="DirectSubmit 2"):
    """The same `request` gives the same job again. The description lists no inputs: they are `inputs`."""

    request: RequestId
    description: JobDescription
    inputs: tuple[InputFile, ...] = ()


class DirectUpload(Request[bool]):
    """One chunk of a missing input. False says that the broker has forgotten the submission: begin again."""

    request: RequestId
    sha256: Digest
    offset: Offset
    data: bytes


class DirectStatus(Request[list[JobStatus]]):
    """These jobs, after up to `patience` for all of them to end. With no ids, the caller's latest."""

    ids: Ids
    patience: Patience = 0


class DirectCancel(Request[list[ActionResult]]):
    ids: Ids


class DirectEvents(Request[list[Event]]):
    id: str


class DirectOutputs(Request[list[OutputFile]], tag="DirectOutputs 2"):
    id: str


class DirectRead(Request[bytes]):
    id: str
    key: str
    offset: Offset


class DirectLogs(Request[bytes]):
    id: str
    stderr: bool
    offset: Offset


# From the broker to its JSS.


class Turn(Struct, frozen=True):
    """One dispatch of a job. However often it is submitted, the JSS takes it once."""

    dispatch_number: int = field(name="serial")
    label: str
    attempt: int
    start_by: float | None = None
    chosen: ResourceSet | None = None
    """How a parallel job is shared among its sites."""


class JobSubmitOnce(JobSubmit):
    turn: Turn


class ConfirmTurn(Request[bool]):
    """Whether the JSS took a dispatch whose submission went unanswered. If it did not, it never will."""

    uri: str
    dispatch_number: int = field(name="serial")


class WithdrawTurn(Request[None]):
    """Take a job back, unless its program has started."""

    uri: str
    dispatch_number: int = field(name="serial")
