"""Wall clocks that are wrong, or are set while jobs wait and run."""

import pytest

from jss.pilot import messages as p
from muster.clock import Now, Steps
from tests.support.world import World

pytestmark = pytest.mark.scenario("clock-jumps")


def test_a_step_is_told_from_drift_and_is_told_once():
    steps = Steps(Now(1000, 5))
    assert [steps.take(Now(*each)) for each in ((1010.5, 15), (921.5, 16), (922.5, 17))] == [0, -90, 0]


@pytest.mark.parametrize("step", [-3600, -2, 3600])
def test_no_lease_runs_out_no_duration_is_negative_and_events_keep_their_order(step):
    world = World(lab={"cpus": 1, "lease": 30})
    job = world.submit()
    world.advance(5)
    world.set_clock(step)
    world.advance(5)
    assert world.running() == [job]
    world.finish(job)
    ended = world.job(job)
    assert (ended.state, world.starts[job]) == ("done", 1)
    assert (
        ended.submitted_at <= ended.status.started_at <= ended.status.ended_at and ended.status.usage[0].wall_time >= 0
    )
    assert [each.event for each in world.events(job)] == ["RegJob", "Match", "Accepted", "Transfer", "Running", "Done"]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_pilots_clock_may_be_an_hour_out(skew):
    world = World(lab=1)
    job = world.submit()
    (known,) = world.jss.pool.pilots.values()
    (attempt,) = known.dispatches
    world.jss.pilot_connected(
        known, p.Hello(1, known.id, "", "control", "", 0, world.now.wall + skew, [attempt]), world.now
    )
    world.advance(10)
    world.from_pilot(known.id, p.Finished(attempt, p.Cause.EXIT, 0, time=world.now.wall + skew - 1, runtime=9))
    world.settle()
    assert world.job(job).status.ended_at == pytest.approx(world.now.wall - 1)


def test_a_pause_between_trials_keeps_its_length_when_the_clock_is_set_back():
    world = World(lab=2)
    world.silent.add("lab")
    job = world.submit("SubmissionTimeout = 5; HoldRetryInterval = 60;")
    world.advance(6)
    assert world.states(job) == ["held"]
    world.silent.clear()
    world.set_clock(-3600)
    world.advance(40)
    assert world.states(job) == ["held"]
    world.advance(40)
    assert world.running() == [job]
