"""Talking to a running job: its input, its terminal, and the files in its folder."""

from typing import Annotated, Generic

from msgspec import Meta, Struct, field

from muster.messages.jss import Offset, Patience
from muster.rpc.wire import R, Request

INPUT_CHUNK = 1 << 18

Cells = Annotated[int, Meta(ge=0, le=0xFFFF)]
Name = Annotated[bytes, Meta(min_length=1, max_length=4096)]
"""A path within a job's folder. It need not be UTF-8."""


class ConsoleFacts(Struct):
    id: str
    takes_input: bool | None
    """None for a member whose description has yet to be read."""
    terminal: bool
    outputs: tuple[str, ...]
    """The names and patterns that the job declared."""
    run: int
    sizes: tuple[int, int]
    """How much of that run's standard output and error has arrived, if that was asked."""


class DescribeConsole(Request[ConsoleFacts]):
    id: str
    measure: bool = False


class MeasureStreams(Request[tuple[int, int]]):
    uri: str
    dispatch_number: int = field(name="serial")


class ToPilot(Request[R], Generic[R], kw_only=True):
    """A request that the agent and the JSS pass to the job's pilot. None means that they could not yet: ask again."""

    job: str
    """The agent puts the uri in the place of an id, and adds the `dispatch_number`."""
    dispatch_number: int = field(default=0, name="serial")
    part: Annotated[int, Meta(ge=0)] = 0
    """Which of a parallel job's pilots. Rank 0 is in the first."""
    patience: Patience = 0


class SendInput(ToPilot[int | None]):
    """Bytes from `offset` in `sender`'s input. Answered with how far the job's input has taken that.

    The pilot alone keeps the count, so a repeat from anywhere on the way adds nothing. The `end` counts as a byte.
    """

    sender: Annotated[str, Meta(max_length=64)]
    offset: Offset
    data: Annotated[bytes, Meta(max_length=INPUT_CHUNK)]
    end: bool = False


class ResizeWindow(ToPilot[bool | None]):
    rows: Cells
    columns: Cells


class FolderFile(Struct, frozen=True):
    name: bytes
    size: int


class ListFolder(ToPilot[list[FolderFile] | None]):
    """The files that these names, folders or globs stand for."""

    patterns: Annotated[list[Name], Meta(max_length=20_000)]


class FileChunk(Struct):
    data: bytes
    size: int
    executable: bool
    inodes: tuple[int, int]
    """The inodes of the file's folder and of the file."""
    mode: int | None = None
    mtime: int | None = None


class ReadFolderFile(ToPilot[FileChunk | None]):
    name: Name
    offset: Offset
