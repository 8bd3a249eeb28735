"""When each part of a dispatch held its slots. The times are noted on records that are being stored anyway."""

from collections.abc import Mapping

from jss.model import Dispatch, Part, Pilot, PilotRecord
from jss.pilot.messages import Cause
from jss.scheduling.changes import Changes


def note_times(changes: Changes, pilots: Mapping[str, Pilot], now: float) -> None:
    for dispatch in changes.dispatches.values():
        if dispatch.yielded_at and not dispatch.yields_to:
            dispatch.yielded_for, dispatch.yielded_at = dispatch.time_yielded(now), 0
        elif dispatch.yields_to and not dispatch.yielded_at:
            dispatch.yielded_at = now
        for part in dispatch.parts:
            if part.result and not part.ended_at:
                pilot = pilots.get(part.pilot)
                record = pilot.record if pilot else changes.ended_pilots.get(part.pilot)
                close_part(dispatch, part, record, now)


def close_part(dispatch: Dispatch, part: Part, pilot: PilotRecord | None, now: float) -> None:
    """A loss may come to light long afterwards, so a part with no run time ends when its pilot was last known alive."""
    if part.result and part.result.runtime and dispatch.started_at:
        end = dispatch.started_at + part.result.runtime
    elif part.result and part.result.cause == Cause.EXPIRED and pilot and pilot.expires:
        end = pilot.expires
    else:
        end = pilot.alive_at if pilot else 0
    part.ended_at = min(max(end, dispatch.started_at) or now, now)
    if pilot:
        part.host = pilot.host or ""
        part.delegated = pilot.delegates
        pilot.note_alive(part.ended_at)
