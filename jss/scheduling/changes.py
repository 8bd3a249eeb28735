"""The output of the JSS's logic in one tick: what to store, and what to do once it is stored."""

from collections import defaultdict
from dataclasses import dataclass, field

from jss.ledger import Run
from jss.model import Claim, Dispatch, PilotRecord, Range, SiteRecord
from muster.clock import Now
from muster.events import Detail, Event, Kind, MemberEvents
from muster.messages.jss import AnyNotice, Template
from muster.messages.work import OutputFile


@dataclass(slots=True)
class Changes:
    # To commit, together. None marks a removal.
    dispatches: dict[int, Dispatch] = field(default_factory=dict)
    ranges: dict[int, Range | None] = field(default_factory=dict)
    successes: list[tuple[str, int, Run, list[OutputFile]]] = field(default_factory=list)
    """The members of ranges that are done, each with its uri and dispatch number."""
    templates: dict[str, Template | None] = field(default_factory=dict)
    claims: dict[str, Claim | None] = field(default_factory=dict)
    pilots: dict[str, PilotRecord | None] = field(default_factory=dict)
    ended_pilots: dict[str, PilotRecord] = field(default_factory=dict)
    """Those of the removed `pilots` that go into the ledger."""
    sites: dict[str, SiteRecord] = field(default_factory=dict)
    events: list[Event | MemberEvents] = field(default_factory=list)
    notices: defaultdict[str, list[AnyNotice]] = field(default_factory=lambda: defaultdict(list))
    cursors: dict[str, int] = field(default_factory=dict)

    # To do afterwards.
    to_pilots: defaultdict[str, list[object]] = field(default_factory=lambda: defaultdict(list))
    exports: list[Dispatch] = field(default_factory=list)
    wake_at: float | None = None

    @property
    def durable(self) -> bool:
        records = self.dispatches, self.ranges, self.successes, self.templates, self.claims, self.pilots, self.sites
        return any((*records, self.events, self.notices, self.cursors))


class Tick:
    """Shared by the parts of the logic: the time of the current event, and the changes since the last commit."""

    def __init__(self, now: Now) -> None:
        self.now = now
        self.changes = Changes()

    def log(self, uri: str, kind: Kind, **details: Detail) -> None:
        self.changes.events.append(Event(uri, self.now.wall, "jss", kind.value, details))

    def notify(self, client: str, notice: AnyNotice) -> None:
        self.changes.notices[client].append(notice)

    def send(self, pilot: str, message: object) -> None:
        self.changes.to_pilots[pilot].append(message)

    def passed(self, time: float) -> bool:
        """As `reached`, for a time on the wall clock."""
        return self.reached(time - self.now.wall + self.now.steady)

    def reached(self, deadline: float) -> bool:
        """Whether a time on the steady clock has come. If not, the logic will be woken when it does."""
        if self.now.steady >= deadline:
            return True
        if self.changes.wake_at is None or deadline < self.changes.wake_at:
            self.changes.wake_at = deadline
        return False

    def take(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes
