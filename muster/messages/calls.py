"""What an executor asks its agent, besides submitting and cancelling. A `follower` is a name that it has made up."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.messages.agent import Ids
from muster.messages.jss import Offset, Patience
from muster.messages.work import OutputFile
from muster.rpc.wire import Request
from muster.states import State

Follower = Annotated[str, Meta(min_length=1, max_length=100)]


class FindCalls(Request[list[str | None]]):
    """For each of a named executor's keys, the id of its job, if that is done or may yet be."""

    keys: Ids


class FollowJobs(Request[None]):
    """Have `CollectEnds` tell of these jobs too. The agent keeps this in memory only."""

    follower: Follower
    ids: Ids
    is_first: bool = False
    """Without this, a follower that is not known stays so."""


class End(Struct, omit_defaults=True, gc=False):
    id: str
    state: State | None
    """None if it has been purged."""
    reason: str = ""
    reason_code: str = ""
    last_line: str = ""
    value: bytes = b""
    file: OutputFile | None = None
    """In place of `value`."""
    has_outputs: bool = False
    """It wrote files, which could not be delivered to a folder on the agent's machine."""

    @property
    def has_value(self) -> bool:
        """Whether its worker got as far as a call."""
        return bool(self.value or self.file)


class CollectEnds(Request[list[End] | None]):
    """Wait up to `patience` for ends beyond the first `had`. None means that the follower is not known, as after a
    restart: it then begins again, with `FollowJobs`.
    """

    follower: Follower
    had: Offset
    patience: Patience
