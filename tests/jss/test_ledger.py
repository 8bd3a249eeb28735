"""What `muster usage` counts, under a made-up clock. Figures are compared in CPU-seconds."""

import pytest

from jss.api.accounting import usage
from jss.pilot import messages as p
from tests.support.world import World


def figures(world, since=0):
    """By site: jobs, allocated, claimed, used and GPU."""
    report = usage(world.jss, world.jss_store, since, world.now.wall)
    hours = ("allocated_cpu_hours", "claimed_cpu_hours", "used_cpu_hours", "gpu_hours")
    return {s.site: (s.jobs, *(round(getattr(s, name) * 3600) for name in hours)) for s in report.sites}


def run_for(world, seconds):
    """With the pilots' heartbeats."""
    for _ in range(seconds // 5):
        world.advance(5)
        for tag in world.pilots:
            world.from_pilot(tag, p.Ping())
    world.settle()


def finish(world, job, seconds, cpu_time, code=0):
    for pilot in list(world.pilots.values()):
        for order in pilot.running():
            if order.environment["MUSTER_JOB_ID"] == str(job):
                pilot.finished.add(order.attempt)
                times = {"time": world.now.wall, "runtime": seconds, "wall_time": seconds, "cpu_time": cpu_time}
                pilot.say(p.Finished(order.attempt, p.Cause.EXIT, code, **times))
    world.settle()


def purge(world, *jobs):
    uris = [world.agent.queue.uri(world.job(job)) for job in jobs]
    world.jss_store.forget_dispatches(list(world.jss_store.dispatches_of(uris, 100)))


def test_a_pilot_counts_from_its_start_to_its_end():
    world = World(a={"cpus": 4, "gpus": 2, "queue": "q", "idle": 60})
    world.silent.add("a")
    job = world.submit("CPUNumber = 2;", gpus=1)
    world.advance(500)
    assert figures(world) == {}
    world.silent.clear()
    world.settle()
    run_for(world, 100)
    assert figures(world) == {"a": (1, 400, 200, 0, 100)}
    assert usage(world.jss, world.jss_store, 0, world.now.wall).unmeasured_cpu_hours["a"] == pytest.approx(200 / 3600)
    finish(world, job, 100, 150)
    run_for(world, 300)
    assert not world.jss.pool.pilots
    assert figures(world) == {"a": (1, 640, 200, 150, 100)}


def test_the_time_before_a_pilot_calls_home_counts():
    world = World(a={"cpus": 2, "queue": "q", "walltime": 3660})
    world.silent.add("a")
    world.submit()
    world.advance(500)
    (pilot,) = world.jss.pool.pilots.values()
    hello = p.Hello(p.PROTOCOL, pilot.id, "", "control", clock=world.now.wall, remaining=3600 - 45)
    world.jss.pilot_connected(pilot, hello, world.now)
    assert figures(world) == {"a": (0, 90, 0, 0, 0)}


def test_what_straddles_since_counts_in_proportion_before_and_after_a_purge():
    world = World(a={"cpus": 1, "idle": 0})
    first, start = world.submit(count=2), world.now.wall
    run_for(world, 100)
    finish(world, first, 100, 80)
    run_for(world, 100)
    assert figures(world, start + 75) == {"a": (2, 125, 125, 20, 0)}
    finish(world, first + 1, 100, 40)
    run_for(world, 50)
    expected = [{"a": (2, 200, 200, 120, 0)}, {"a": (2, 125, 125, 60, 0)}, {"a": (1, 50, 50, 20, 0)}, {}]
    assert [figures(world, start + skipped) for skipped in (0, 75, 150, 201)] == expected
    purge(world, first, first + 1)
    world.restart_jss()
    assert [figures(world, start + skipped) for skipped in (0, 75, 150, 201)] == expected
    assert not world.jss_store.ledger.runs(0, 100)


def test_a_job_that_is_lost_with_its_node_counts_until_then_and_once():
    world = World(a={"cpus": 2, "idle": 0})
    job = world.submit()
    run_for(world, 100)
    world.end_pilot(world.pilot_at("a"), certain=False)
    world.away.add("jss")
    world.advance(5000)
    world.away.clear()
    world.settle()
    run_for(world, 50)
    assert world.status(job).attempts == 2 and figures(world) == {"a": (1, 300, 150, 0, 0)}
    finish(world, job, 50, 30)
    assert figures(world) == {"a": (1, 300, 150, 30, 0)}
    purge(world, job)
    assert figures(world) == {"a": (1, 300, 150, 30, 0)}


def test_a_job_over_two_sites_counts_at_each():
    world = World(a={"cpus": 2, "idle": 0}, b={"cpus": 4, "idle": 0})
    job = world.submit(ranks=6)
    run_for(world, 100)
    finish(world, job, 100, 90)
    assert figures(world) == {"a": (1, 200, 200, 90, 0), "b": (1, 400, 400, 90, 0)}


def test_a_restart_of_the_jss_changes_nothing():
    world = World(a={"cpus": 2, "idle": 0})
    job = world.submit()
    run_for(world, 100)
    world.restart_jss()
    world.settle()
    assert figures(world) == {"a": (1, 200, 100, 0, 0)}
    run_for(world, 100)
    finish(world, job, 200, 10)
    assert figures(world) == {"a": (1, 400, 200, 10, 0)}


def test_a_pilot_that_ends_while_the_jss_is_away_counts_until_its_last_job_ended():
    world = World(a=2)
    job = world.submit()
    world.away.add("jss")
    world.advance(100)
    finish(world, job, 100, 70)
    world.advance(86400)
    world.restart_jss()
    assert figures(world)["a"][1] <= 200  # Before its site has been asked.
    world.end_pilot(world.pilot_at("a"))
    world.away.clear()
    world.settle()
    assert figures(world) == {"a": (1, 200, 100, 70, 0)}


def test_a_pilot_that_dies_with_the_jss_counts_until_its_last_stored_job():
    world = World(a=1)
    job = world.submit()
    run_for(world, 30)
    finish(world, job, 30, 30)
    world.time += 1000
    world.restart_jss()
    world.end_pilot(world.pilot_at("a"), certain=False)
    world.settle()
    assert figures(world) == {"a": (1, 30, 30, 30, 0)}


def test_cpus_that_were_yielded_are_not_claimed_twice():
    world = World(a={"cpus": 1, "idle": 0})
    batch = world.submit(preemption="suspend")
    run_for(world, 50)
    urgent = world.submit(interactive=True)
    run_for(world, 20)
    assert world.states(batch, urgent) == ["suspended", "running"] and figures(world) == {"a": (2, 70, 70, 0, 0)}
    finish(world, urgent, 20, 1)
    run_for(world, 30)
    finish(world, batch, 100, 80)
    assert figures(world) == {"a": (2, 100, 100, 81, 0)}


def test_a_clock_that_is_set_back_takes_nothing_away():
    world = World(a={"cpus": 1, "idle": 0})
    job = world.submit()
    run_for(world, 50)
    world.set_clock(-3600)
    run_for(world, 50)
    finish(world, job, 100, 100)
    assert figures(world) == {"a": (1, 100, 100, 100, 0)}
