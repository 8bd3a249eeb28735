"""Following changes of state: what a client asks its agent, and what the agent asks the L&B log."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.events import Event
from muster.messages.agent import Ids
from muster.messages.jss import Patience
from muster.rpc.wire import Request
from muster.states import Code, State

Position = Annotated[int, Meta(ge=0, le=1 << 62)]
"""The number of an event in the whole log."""

_CAUSES: dict[str, str] = {
    Code.RESTORED: "it starts again only if you say so",
    Code.TRIALS_EXHAUSTED: "trials used up",
    Code.RETRIES_EXHAUSTED: "retries used up",
    Code.MEMBERS_HELD: "members are held",
}


class HoldQuestion(Struct, frozen=True):
    """The question to the user of a job that stays held until they act, and the command for each answer."""

    text: str
    cancel: str
    release: str

    @staticmethod
    def of(job_id: str, state: State, code: str, retry_at: object) -> "HoldQuestion | None":
        if state is not State.HELD or retry_at or code == Code.HELD_BY_USER:
            return None
        text = f"{_CAUSES.get(code, 'it cannot go on')}: cancel or release?"
        return HoldQuestion(text, f"muster cancel {job_id}", f"muster release {job_id}")

    def __str__(self) -> str:
        return f"{self.text} `{self.cancel}` or `{self.release}`"


class Change(Struct, frozen=True):
    """A job has come into a state. Times are ISO 8601, in UTC."""

    id: str
    state: State
    reason: str
    reason_code: str
    time: str
    exit_code: int | None
    retry_at: str | None
    question: HoldQuestion | None
    cursor: int
    """Give it as `after` to go on with the next change."""


class Watched(Struct):
    changes: list[Change]
    cursor: int
    more: bool
    """The log goes on beyond `cursor`."""
    settled: bool
    """All the named jobs have settled, and every change up to that has been reported."""


class WatchJobs(Request[Watched]):
    """Wait up to `patience` for changes of these jobs and their members, or with no `ids` of any job.

    With no `after`, named jobs are told from their submission, and all jobs from now.
    """

    ids: Ids | None
    after: Position | None
    patience: Patience


class FeedPage(Struct):
    events: list[Event]
    """The `sequence` of each is its `Position`."""
    cursor: int
    more: bool


class ReadFeed(Request[FeedPage]):
    """As `WatchJobs`, of the JSS: the agent's events of these kinds, for the uris that begin with one of `jobs`."""

    kinds: list[str]
    jobs: Ids | None
    """They are equally long."""
    after: Position | None
    patience: Patience
