"""Fetching the outputs of many jobs with few requests."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.messages.jss import Offset
from muster.messages.work import OutputFile
from muster.rpc.wire import Request

PAGE = 1000


class JobFiles(Struct, omit_defaults=True):
    id: str
    uri: str = ""
    files: list[OutputFile] = []
    """Its outputs and, if they were asked for, the files whose role is `manifest.LEFT_BEHIND`."""
    is_done: bool = True
    is_group: bool = False
    """The files are those of its members, which are asked for by its id."""


class OutputPage(Struct):
    jobs: list[JobFiles]
    next: int | None = None
    """The `start` of the following page, if there is one."""
    delivered_to: str = ""
    """The folder in which this sweep puts its members' outputs side by side, if it does."""


class PageOfOutputs(Request[OutputPage]):
    """The files of a job that has ended, or of a group's members that have. With `contents`, small ones come along."""

    id: str
    start: Offset = 0
    left_behind: bool = False
    contents: bool = True


class ListManyOutputs(Request[list[list[OutputFile]]]):
    """For the JSS. Each attempt is a uri and a dispatch number. A large answer covers only the first, at least one."""

    attempts: Annotated[list[tuple[str, int]], Meta(max_length=PAGE)]
    left_behind: bool = False
    contents: bool = True
    roles: tuple[str, ...] = ("",)
    """Those of the files that are wanted, unless `left_behind`."""


class NoteManyCopies(Request[None]):
    """As `NoteCopies`, for files that the JSS holds: each job's uri, with its files' identities by their paths."""

    copies: list[tuple[str, dict[str, str]]]
