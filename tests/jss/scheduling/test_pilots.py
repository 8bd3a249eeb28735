"""How many pilots are asked for, and which jobs they may take."""

import pytest

from jss.pilot.messages import Cause, Finished
from tests.support.world import World


def queued(world):
    return sorted(tag for tag, pilot in world.jss.pool.pilots.items() if pilot.record.state == "queued")


@pytest.mark.scenario("submit-storm")
def test_the_caps_on_rate_and_number_survive_a_restart():
    world = World(hpc={"cpus": 1, "nodes": 8, "rate": 3, "queue": "q"})
    world.silent = {"hpc"}
    world.submit(count=100)
    counts = []
    for _ in range(4):
        world.advance(30)
        world.restart_jss()
        world.settle()
        counts.append(len(queued(world)))
        world.advance(31)
    assert counts == [3, 6, 8, 8]


def test_surplus_pilots_are_withdrawn_youngest_first():
    world = World(hpc={"cpus": 2, "nodes": 8, "queue": "q"})
    world.silent = {"hpc"}
    first = world.submit(count=6)
    for job in range(first, first + 4):
        world.control("cancel", job)
    world.advance(2)
    assert queued(world) == ["pilot-0"]


@pytest.mark.scenario("end-of-wall-time")
def test_a_pilot_takes_only_jobs_that_fit_in_its_time_and_makes_way_for_one_that_does_not():
    world = World(hpc={"cpus": 1, "walltime": 100, "idle": 1000})
    world.finish(world.submit())
    old = world.pilot_at("hpc")
    world.advance(70)
    world.finish(world.submit("WallTime = 5;"))
    assert (world.job(2).state, world.pilot_at("hpc")) == ("done", old)
    job = world.submit("WallTime = 60;")
    assert world.running() == [job] and world.pilot_at("hpc") != old


def test_a_job_held_between_trials_keeps_its_place_in_a_queue_until_it_is_cancelled():
    world = World(hpc={"cpus": 1, "queue": "q"}, lab=1)
    world.silent = {"hpc"}
    job = world.submit(ranks=2)
    place = queued(world)
    world.advance(1000)
    assert world.job(job).retries.trials >= 2 and queued(world) == place
    while world.job(job).state != "held":
        world.advance(1)
    world.control("cancel", job)
    world.advance(2)
    assert queued(world) == []


def test_the_pilots_of_one_allocation_leave_together():
    world = World(hpc={"cpus": 1, "nodes": 4, "nodes_per_job": 2, "queue": "q"})
    job = world.submit()
    world.advance(600)
    assert sorted(world.pilots) == ["pilot-0", "pilot-0.1"]
    world.finish(job)
    world.advance(61)
    assert not world.pilots


def test_a_node_that_fails_three_different_jobs_is_avoided():
    world = World(hpc={"cpus": 3, "queue": "q"})
    world.submit(count=3)
    tag = world.pilot_at("hpc")
    world.jss.pool.pilots[tag].record.node = "n7"
    for dispatch in (1, 2, 3):
        assert not world.jss.pool.nodes_to_avoid("hpc")
        world.from_pilot(tag, Finished(dispatch, Cause.FAULT, None, "no room", started=False))
    assert world.jss.pool.nodes_to_avoid("hpc") == ["n7"]
    world.advance(3601)
    world.settle()
    assert not world.jss.pool.nodes_to_avoid("hpc")
