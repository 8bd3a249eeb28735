"""One query for all the activities at an endpoint: whichever proxy finds the last answer old asks for all of them."""

import time
from pathlib import Path

import msgspec

from muster.bes.activities import ActivityStatus
from muster.bes.activity_records import ActivityRecord, locked, records_in
from muster.bes.client import BESClient
from muster.bes.soap import CredentialsRefused, UnknownActivity
from muster.errors import MusterError

_Answers = dict[str, ActivityStatus | None]
"""By the record's id. None if the endpoint denies knowing the activity."""
_OVERDUE = 120
AFTER_A_REFUSAL = 120
"""Failed logins that come any faster could lock their user out."""


class Poll(msgspec.Struct, frozen=True):
    time: float = 0
    answers: _Answers = {}
    refusal: str = ""


def latest(record: ActivityRecord, client: BESClient, interval: float) -> Poll:
    """The last poll, or a new one if that is older than `interval`. It omits what the endpoint did not answer for."""
    directory = record.folder.parent
    with locked(directory / "poll.lock") as has_lock:
        poll = _read(directory / "poll")
        age = abs(time.time() - poll.time)
        if poll.refusal:
            interval = max(interval, AFTER_A_REFUSAL)
        # The proxy that holds the lock may have been suspended.
        if age < interval or not (has_lock or (poll.time and age > interval + _OVERDUE)):
            return poll
        poll, draft = _ask(directory, client), record.folder / "poll"
        draft.write_bytes(msgspec.json.encode(poll))
        draft.replace(directory / "poll")
        return poll


def _read(path: Path) -> Poll:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Poll)
    except (FileNotFoundError, msgspec.DecodeError):
        return Poll()


def _ask(directory: Path, client: BESClient) -> Poll:
    activities = {each.data.id: each.activity for each in records_in(directory) if each.activity}
    answers: _Answers = {}
    try:
        for name, status in zip(activities, client.statuses(list(activities.values())), strict=True):
            if isinstance(status, ActivityStatus | UnknownActivity):
                answers[name] = status if isinstance(status, ActivityStatus) else None
    except CredentialsRefused as error:
        return Poll(time.time(), refusal=str(error))
    except MusterError:
        pass  # An endpoint that does not answer may still be running the jobs.
    return Poll(time.time(), answers)
