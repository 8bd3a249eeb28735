"""Orders that come with a request for notices, and events that wait for the next commit."""

import msgspec

from muster.events import Event
from muster.messages import jss as m
from tests.support.jss_client import JSSClient


def test_events_wait_for_a_commit_and_are_logged_once_however_often_they_come(user):
    user.configure({"local": {"cpus": 1}})
    user.cli("up")
    jss = JSSClient(user)
    events = [m.Log(Event("job/1", 1.0 + number, "agent", "Hold", {"number": number})) for number in range(3)]
    batches = [m.Batch(number, msgspec.msgpack.encode([each])) for number, each in enumerate(events, 1)]

    def exchange(count):
        return jss.ask(m.Exchange("test", m.Cursor(), 0, batches[:count])).committed

    def logged():
        return [each.details["number"] for each in jss.ask(m.History("job/1")) if each.job]

    assert exchange(1) == 0
    assert logged() == [0] and exchange(2) == 1  # A reader has had the first committed.
    assert jss.ask(m.Deliver("test", batches)) == 3
    assert exchange(3) == 3 and logged() == [0, 1, 2]
