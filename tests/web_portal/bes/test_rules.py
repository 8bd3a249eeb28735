"""The endpoint's decisions, with no server and no socket."""

from ipaddress import ip_address
from itertools import pairwise, product

import pytest

from muster.states import State
from muster_portal.bes.eventing import LONGEST, expiry
from muster_portal.bes.messages import Fault
from muster_portal.bes.sinks import permitted
from muster_portal.bes.states import Observation, ReportedState, advance

ALLOWED = {("Pending", "Running"), ("Pending", "Cancelled")} | {
    ("Running", end) for end in ("Finished", "Failed", "Cancelled")
}


def test_no_history_makes_a_forbidden_transition():
    for states in product(State, repeat=4):
        history = [Observation(state) for state in states]
        steps, reported = advance(ReportedState(), history)
        assert set(pairwise(["Pending", *(step.state for step in steps)])) <= ALLOWED
        assert advance(reported, history) == ([], reported)


@pytest.mark.parametrize("later", [State.WAITING, State.HELD, State.SUSPENDED])
def test_a_job_that_has_begun_stays_running(later):
    _, reported = advance(ReportedState(), [Observation(State.RUNNING), Observation(later)])
    assert (reported.state, reported.sub_state) == ("Running", later)


@pytest.mark.parametrize(
    ("address", "by_default", "if_all_are_listed"),
    [
        ("1.2.3.4", True, True),
        ("10.1.2.3", False, True),
        ("::1", False, True),
        ("::ffff:127.0.0.1", False, True),
        ("0.0.0.0", False, False),
        ("169.254.7.7", False, False),
        ("::ffff:169.254.7.7", False, False),
        ("64:ff9b::a9fe:707", False, False),
        ("fe80::7", False, False),
        ("fd00:ec2::7", False, False),
    ],
)
def test_where_notices_may_go(address, by_default, if_all_are_listed):
    assert permitted(ip_address(address), ["public"]) == by_default
    assert permitted(ip_address(address), ["0.0.0.0/0", "::/0"]) == if_all_are_listed
    assert not permitted(ip_address(address), [])


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        ("PT1H0.5S", 3600.5),
        ("P1D", 86400),
        ("1970-01-01T01:01:00+01:00", 60),
        ("", LONGEST),
        (f"P{'9' * 400}Y", LONGEST),
    ],
    ids=range(5),
)
def test_expiry(asked, granted):
    assert expiry(asked, 0) == granted


@pytest.mark.parametrize("asked", ["soon", "-PT1H", "PT0S", "1960-01-01T00:00:00Z"])
def test_an_expiry_that_is_wrong_or_past_is_refused(asked):
    with pytest.raises(Fault, match="Expires must"):
        expiry(asked, 0)
