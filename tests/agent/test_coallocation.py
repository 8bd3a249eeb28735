"""Timed co-allocation, second by second."""

import pytest
from msgspec.structs import replace

from jss.pilot.messages import Launch
from muster.messages.jss import Submit
from tests.support.world import World


def five_sites(silent=""):
    world = World(**dict.fromkeys("abcde", 1))
    world.silent = set(silent)
    return world


def test_a_silent_site_is_replaced_by_the_next_on_the_list_without_asking_again():
    world = five_sites("b")
    job = world.submit(ranks=4)
    world.advance(2.4)
    assert (world.job(job).state, world.claimed(), world.running()) == ("allocating", 3, [])
    world.advance(0.2)
    assert (world.job(job).state, world.job(job).status.sites) == ("running", ("a", "c", "d", "e"))
    assert [question.silent for question in world.questions] == [()]
    world.advance(2)
    assert "b" not in [pilot.record.site for pilot in world.jss.pool.pilots.values()]


def test_when_the_list_runs_out_the_broker_is_asked_again_with_the_silent_sites_named():
    world = World(**{f"s{n:02}": {"cpus": 1, "attributes": {"Speed": -n}} for n in range(40)})
    world.reconfigure("s00", cpus=1, attributes={"Speed": 1000})
    world.silent = {"s00"}
    job = world.submit("Rank = other.Speed;", ranks=2)
    world.advance(3)
    assert world.questions[-1].silent == ("s00",)
    assert world.job(job).status.sites == ("s01", "s02")


def test_at_the_deadline_everything_is_released_and_the_pauses_double():
    world = five_sites("bd")
    job = world.submit("AllocationTrials = 3;", ranks=4)
    waiting = world.submit('Requirements = other.Name == "a";')
    world.advance(9.9)
    assert world.states(job, waiting) == ["allocating", "scheduled"]
    world.advance(0.2)
    assert world.states(job, waiting) == ["held", "running"]
    assert world.questions[-1].silent == ("b", "d")
    world.finish(waiting)
    assert world.claimed() == 0
    world.advance(1000)
    holds = [event.time for event in world.events(job) if event.event == "Hold"]
    retries = [event.time for event in world.events(job) if event.event == "Resubmission"]
    assert 48 <= retries[0] - holds[0] <= 72 and 96 <= retries[1] - holds[1] <= 144
    assert (len(holds), world.job(job).status.retry_at, world.job(job).dispatch.silent) == (3, None, ("b", "d"))
    assert not world.starts[job] and not world.jss.pool.pilots


def test_the_deadline_runs_only_from_the_first_slot_held():
    world = World(a=1, b=1)
    world.silent = {"a", "b"}
    job = world.submit(ranks=2)
    world.advance(500)
    assert world.job(job).state == "allocating" and len(world.jss.pool.pilots) == 2
    world.silent = {"b"}
    world.settle()
    world.advance(9)
    assert world.job(job).state == "allocating"
    world.advance(2)
    assert world.job(job).state == "held"


def test_a_claim_that_no_site_answers_fails_its_trial_at_the_submission_timeout():
    world = World(a=2)
    world.silent = {"a"}
    job = world.submit(ranks=2)
    world.advance(610)
    assert (world.job(job).state, world.job(job).retries.trials) == ("held", 1)


def test_a_large_job_does_not_starve_behind_small_ones():
    world = World(a=2)
    first = world.submit(count=2)
    large = world.submit(ranks=2)
    world.submit(count=5)
    world.finish(first)
    world.advance(3600)
    assert world.running() == [first + 1]
    world.finish(first + 1)
    assert world.running() == [large]


def test_a_timeout_of_the_jobs_own_also_bounds_the_wait_for_busy_slots():
    world = World(a=2)
    world.submit()
    job = world.submit("CoallocationTimeout = 5;", ranks=2)
    world.advance(5.1)
    assert world.job(job).state == "held" and "no slot came free at a" in world.job(job).status.reason


def test_parallel_jobs_spread_over_sites_and_the_rest_take_the_first_to_come_free():
    world = World(a=2, b=2, c=2)
    first = world.submit(ranks=2, count=4)
    assert [world.job(first + n).status.sites for n in range(3)] == [("a",), ("b",), ("c",)]
    world.finish(first + 1)
    assert world.job(first + 3).status.sites == ("b",)


def test_one_job_takes_two_hundred_sites_and_starts_only_when_it_has_them_all():
    names = [f"s{n:03}" for n in range(200)]
    world = World(**dict.fromkeys(names, 2))
    world.silent = {names[-1]}
    job = world.submit(ranks=400)
    assert (world.job(job).state, world.claimed(), world.running()) == ("allocating", 398, [])
    world.silent = set()
    world.settle()
    assert (world.job(job).state, sorted(world.job(job).status.sites)) == ("running", names)
    assert sorted(pilot.site for pilot in world.pilots.values() if pilot.running()) == names
    world.finish(job)
    assert (world.job(job).state, world.starts[job], world.claimed()) == ("done", 1, 0)


def test_claims_that_overlap_do_not_deadlock():
    world = World(a=1, b=1, c=1)
    world.silent = set("abc")
    jobs = [world.submit(f'Requirements = other.Name != "{left_out}";', ranks=2) for left_out in "abc"]
    world.silent = set()
    world.settle()
    for job in jobs:
        assert world.running() == [job]
        world.finish(job)


def test_slots_granted_to_an_agent_that_stays_away_are_freed_at_no_cost():
    world = World(a=2)
    world.away = {"agent"}
    job = world.submit(ranks=2)
    assert world.claimed() == 2
    world.advance(31)
    assert world.claimed() == 0
    world.away = set()
    world.settle()
    assert (world.job(job).state, world.job(job).retries.trials, world.job(job).status.attempts) == ("running", 0, 1)


def test_a_claim_survives_restarts_and_follows_a_change_of_sites():
    world = World(a=1, b=1)
    world.silent = {"b"}
    job = world.submit(ranks=2)
    world.restart_jss()
    world.restart_agent()
    world.settle()
    assert (world.job(job).state, world.claimed()) == ("allocating", 1)
    world.reconfigure("a", cpus=2)
    assert world.job(job).status.sites == ("a",)


def test_holding_and_cancelling_release_a_claim():
    world = five_sites("bd")
    job = world.submit(ranks=4)
    world.control("hold", job)
    assert (world.job(job).state, world.claimed()) == ("held", 0)
    world.control("release", job)
    assert world.claimed() == 2
    world.control("cancel", job)
    assert (world.job(job).state, world.claimed()) == ("cancelled", 0)


@pytest.mark.parametrize("restart", [False, True])
def test_a_part_that_missed_its_launch_gets_it_even_after_the_others_have_ended(restart):
    world = World(a=1, b=1)
    world.finish(world.submit(ranks=2))
    late = world.pilots[world.pilot_at("b")]
    hear, late.hear = late.hear, lambda message: None if isinstance(message, Launch) else hear(message)
    job = world.submit(ranks=2)
    world.finish(job)
    assert world.states(job) == ["running"] and not late.running()
    late.hear = hear
    world.restart_jss() if restart else world.cut(late.tag)
    world.settle()
    world.finish(job)
    assert world.states(job) == ["done"]


def test_orders_that_crossed_the_end_of_their_claim_start_nothing():
    world = World(a=1)
    world.silent.add("a")
    job = world.submit("SubmissionTimeout = 5; AllocationTrials = 1;", ranks=1)
    ((uri, claim),) = world.jss.claims.open.items()
    world.advance(30)
    assert world.states(job) == ["held"]
    world.silent.clear()
    work = world.agent.queue.work(world.job(job))
    for order in (replace(claim.order, widens=True), Submit(uri, 1, "1", 1, work, claim.order.precedence)):
        world.jss.apply_order("agent", order, world.now)
    world.settle()
    assert not world.starts[job] and not world.jss.queue.dispatches and not world.jss.claims.open
