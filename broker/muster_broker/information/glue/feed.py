"""What a broker knows of one source: its last answer, how far that can be trusted, and when to ask again."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jdl.urls import redacted, scrubbed
from muster.config.broker import Source
from muster.messages.sources import SourceState, SourceStatus

if TYPE_CHECKING:
    from muster_broker.information.glue.fetching import Answer

_FILE_INTERVAL = 1.0
_MOST_SHOWN = 1000


@dataclass(slots=True, eq=False)
class Feed:
    """A source's state. Times are on the steady clock."""

    source: Source
    answer: "Answer | None" = None
    answered: float = -math.inf
    asked: float = -math.inf
    busy: bool = False
    failures: int = 0
    error: str = ""

    @property
    def local(self) -> bool:
        return "://" not in self.source.url or self.source.url.lower().startswith("file:")

    @property
    def untried(self) -> bool:
        return not (self.answer or self.failures)

    def due(self, now: float) -> bool:
        # However short the lifetime, a sound source's ads must not lapse between two readings.
        interval = min(self.source.interval, self.source.lifetime / 2)
        if self.failures:
            interval = min(interval, 2.0 ** min(self.failures, 20))
        return not self.busy and now >= self.asked + (min(interval, _FILE_INTERVAL) if self.local else interval)

    def begin(self, now: float) -> None:
        self.asked, self.busy = now, True

    def succeed(self, answer: "Answer", now: float) -> None:
        self.answer, self.answered, self.busy, self.failures, self.error = answer, now, False, 0, ""

    def fail(self, error: str) -> None:
        self.busy, self.failures, self.error = False, self.failures + 1, error

    def problem(self, now: float) -> str:
        late = self.busy and now > self.asked + self.source.timeout
        return self.error or (f"no answer within {self.source.timeout:g} s" if late else "")

    def state(self, now: float) -> SourceState:
        if not self.answer:
            return "down" if self.problem(now) else "reading"
        age = now - self.answered
        if age > self.source.lifetime:
            return "expired"
        return "stale" if self.problem(now) or (self.busy and age > 0.75 * self.source.lifetime) else "fresh"

    def status(self, now: float) -> SourceStatus:
        status = SourceStatus(redacted(self.source.url), self.state(now), error=scrubbed(self.problem(now)))
        if self.answer:
            reading = self.answer.reading
            status.age = round(now - self.answered, 1)
            status.ads = 0 if status.state == "expired" else len(reading.resources)
            status.bad = len(reading.flaws)
            status.bad_records = [replace(each, where=scrubbed(each.where)) for each in reading.flaws[:_MOST_SHOWN]]
        return status
