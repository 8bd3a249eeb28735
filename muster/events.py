"""Logging and Bookkeeping events, and the two forms in which they are shown."""

import math
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from jdl.urls import scrubbed
from muster.clock import iso

Detail = str | int | float | None


class Kind(StrEnum):
    # Logged by the agent, or by the broker for a job that was submitted to it.
    REGISTERED = "RegJob"
    MATCH = "Match"
    ALLOCATION = "Allocation"
    HOLD = "Hold"
    RELEASE = "Release"
    RUNNING = "Running"
    RESUBMISSION = "Resubmission"
    CANCEL = "Cancel"
    DONE = "Done"
    SUSPEND = "Suspend"
    RESUME = "Resume"
    SIGNAL = "Signal"
    MODIFY = "Modify"
    LEASE = "Lease"
    NOTIFICATION = "Notification"
    SCRIPT_STARTED = "HelperCall"
    SCRIPT_ENDED = "HelperReturn"
    # Logged by the JSS.
    ACCEPTED = "Accepted"
    REFUSED = "Refused"
    TRANSFER = "Transfer"
    ABORT = "Abort"
    COMPONENT_STATUS = "ComponentStatus"


class Event(Struct, array_like=True):
    job: str
    """The dg-jobId; empty for an event about a component."""
    time: float
    source: str
    event: str
    details: dict[str, Detail]
    sequence: int = 0
    """The event's place in a history, counted from 1 when the history is read."""

    def __post_init__(self) -> None:
        for name, value in self.details.items():
            if isinstance(value, str) and "://" in value:
                self.details[name] = scrubbed(value)

    def as_dict(self) -> dict[str, Detail]:
        head: dict[str, Detail] = {"sequence": self.sequence, "time": iso(self.time), "source": self.source}
        return {**head, "event": self.event, "job": self.job, **self.details}


class MemberEvents(Struct, tag=True):
    """One event for each of some members of a sweep. Their details name no URL."""

    sweep: str
    """Its dg-jobId. A member's is that, a dot and the member's place."""
    time: float
    source: str
    event: str
    places: list[Annotated[int, Meta(ge=0, le=1 << 40)]]
    details: list[dict[str, Detail]]

    @property
    def is_sound(self) -> bool:
        return len(self.places) == len(set(self.places)) == len(self.details) and math.isfinite(self.time)


_ULM_SOURCES = {"agent": "WorkloadManager", "broker": "WorkloadManager", "jss": "JobController"}
_ULM_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n"}
_ULM_ESCAPES |= {code: " " for code in (*range(32), *range(127, 160)) if code != ord("\n")}


def ulm_lines(history: list[Event], host: str) -> list[str]:
    """A history as the Universal Logger Message lines that EDG's and gLite's L&B read."""
    counts = dict.fromkeys(_ULM_SOURCES.values(), 0)
    lines = []
    for event in history:
        counts[_ULM_SOURCES[event.source]] += 1
        fields: dict[str, Detail] = {
            "DG.SOURCE": _ULM_SOURCES[event.source],
            "DG.SRC_INSTANCE": event.source,
            "DG.EVNT": event.event,
            "DG.JOBID": event.job,
            "DG.SEQCODE": f"UI=000000:NS=0000000000:WM={counts['WorkloadManager']:06}:BH=0000000000:"
            f"JSS={counts['JobController']:06}:LM=000000:LRMS=000000:APP=000000:LBS=000000",
            **{f"DG.{event.event}.{name}".upper(): value for name, value in event.details.items()},
        }
        date = datetime.fromtimestamp(event.time, UTC).strftime("%Y%m%d%H%M%S.%f")
        quoted = (f'{key}="{str(v).translate(_ULM_ESCAPES)}"' for key, v in fields.items() if v is not None)
        lines.append(f'DATE={date} HOST="{host}" PROG=edg-wms LVL=SYSTEM DG.PRIORITY=0 {" ".join(quoted)}')
    return lines
