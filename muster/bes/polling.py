"""One query for all the errands at an endpoint: whichever proxy finds the last answer old asks for all of them."""

import time
from pathlib import Path

import msgspec

from muster.bes.activities import ActivityStatus
from muster.bes.activity_records import Errand, errands_in, locked
from muster.bes.client import BESClient
from muster.bes.soap import NotAdmitted, UnknownActivity
from muster.errors import MusterError

_Answers = dict[str, ActivityStatus | None]
"""By errand. None if the endpoint denies knowing it."""
_OVERDUE = 120
_AFTER_A_REFUSAL = 120
"""Failed logins that come any faster could lock their user out."""


class Poll(msgspec.Struct, frozen=True):
    time: float = 0
    answers: _Answers = {}
    refusal: str = ""


def latest(errand: Errand, client: BESClient, interval: float) -> Poll:
    """It lacks the errands about which the endpoint has said nothing."""
    desk = errand.folder.parent
    with locked(desk / "poll.lock") as my_turn:
        poll = _read(desk / "poll")
        age, interval = abs(time.time() - poll.time), max(interval, _AFTER_A_REFUSAL * bool(poll.refusal))
        # The one whose turn it is may have been suspended.
        if age < interval or not (my_turn or (poll.time and age > interval + _OVERDUE)):
            return poll
        poll, draft = _ask(desk, client), errand.folder / "poll"
        draft.write_bytes(msgspec.json.encode(poll))
        draft.replace(desk / "poll")
        return poll


def _read(path: Path) -> Poll:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Poll)
    except (FileNotFoundError, msgspec.DecodeError):
        return Poll()


def _ask(desk: Path, client: BESClient) -> Poll:
    activities = {each.record.id: each.activity for each in errands_in(desk) if each.activity}
    answers: _Answers = {}
    try:
        for name, status in zip(activities, client.statuses(list(activities.values())), strict=True):
            if isinstance(status, ActivityStatus | UnknownActivity):
                answers[name] = status if isinstance(status, ActivityStatus) else None
    except NotAdmitted as error:
        return Poll(time.time(), refusal=str(error))
    except MusterError:
        pass  # Silence is not death.
    return Poll(time.time(), answers)
