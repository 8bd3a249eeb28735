"""Priorities, interactive jobs, and the batch work that makes way for them."""

import pytest

from jss.pilot.messages import Cause
from muster.messages import jss as m
from tests.support.vo import VO
from tests.support.world import World


def test_a_job_that_has_waited_long_goes_before_a_later_one_of_higher_priority():
    world = World(a=1)
    first = world.submit(count=2)
    world.advance(3 * 3600)
    soon, urgent = world.submit("Priority = 2;"), world.submit("Priority = 4;")
    order = []
    while world.running():
        order += world.running()
        world.finish(order[-1])
    assert order == [first, urgent, first + 1, soon]


def test_an_interactive_world_takes_busy_slots_at_two_sites_and_gives_them_back():
    world = World(a=2, b=2)
    world.submit(count=10)
    job = world.submit(ranks=4, interactive=True)
    assert world.running() == [job] and len(world.pilots) == 2
    assert {(world.job(n).state, world.job(n).status.reason_code) for n in (1, 2, 3, 4)} == {("suspended", "preempted")}
    world.advance(1000)
    world.finish(job)
    assert world.running() == [1, 2, 3, 4] and set(world.states(1, 2, 3, 4)) == {"running"}
    assert set(world.starts.values()) == {1}
    assert [event.event for event in world.events(1)][-2:] == ["Suspend", "Resume"]


def test_nobody_is_touched_until_the_whole_claim_can_be_met():
    world = World(a=2)
    batch, pinned = world.submit(), world.submit(preemption="never")
    job = world.submit(ranks=2, interactive=True)
    world.advance(100)
    assert world.running() == [batch, pinned]
    world.finish(pinned)
    assert world.running() == [job] and world.states(batch) == ["suspended"]


def test_a_victim_that_asks_to_be_requeued_pays_no_retry():
    world = World(a=1)
    batch = world.submit("RetryCount = 1;", preemption="requeue")
    for _ in range(3):
        job = world.submit(interactive=True)
        assert world.running() == [job] and world.states(batch) == ["scheduled"]
        world.finish(job)
    assert (world.running(), world.starts[batch], world.job(batch).retries.retries) == ([batch], 4, 0)


def test_one_that_may_start_only_once_is_suspended_instead():
    world = World(a=1)
    batch = world.submit("RetryCount = 0;", preemption="requeue")
    world.finish(world.submit(interactive=True))
    assert (world.running(), world.starts[batch]) == ([batch], 1)


@pytest.mark.parametrize(
    ("cpus", "victims"),
    [
        (1, ["low"]),
        (2, ["wide"]),
        (3, ["low", "wide"]),
        (4, ["low", "plain", "wide"]),
        (5, ["low", "plain", "wide", "lossy"]),
    ],
)
def test_the_fewest_and_cheapest_are_chosen(cpus, victims):
    world = World(a=6)
    jobs = {
        "lossy": world.submit(preemption="requeue"),
        "high": world.submit("Priority = 5;"),
        "wide": world.submit("CPUNumber = 2;"),
        "low": world.submit("Priority = -1;"),
        "plain": world.submit(),
    }
    world.submit(f"CPUNumber = {cpus};", interactive=True)
    assert {name for name, job in jobs.items() if job not in world.running()} == set(victims)


def test_many_victims_are_found_without_trying_every_choice():
    world = World(a={"cpus": 16, "nodes": 8})
    world.submit(count=128)
    world.submit(ranks=50, interactive=True)
    assert len(world.running()) == 128 - 50 + 1


def test_an_mpi_victim_stops_as_a_whole_and_its_other_slots_wait_for_it():
    world = World(a=2, b=2)
    batch, later = world.submit(ranks=4), world.submit()
    first = world.submit(interactive=True)
    assert world.running() == [first]
    second = world.submit(interactive=True)
    world.finish(first)
    assert world.running() == [second]
    world.finish(second)
    assert world.running() == [batch] and world.states(later) == ["scheduled"]


def test_interactive_jobs_do_not_displace_each_other():
    world = World(a=1)
    first = world.submit(interactive=True)
    world.submit("Priority = 9;", interactive=True)
    assert world.running() == [first]


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_new_jss_resumes_the_victims_of_the_old(ends_meanwhile):
    world = World(a=1)
    batch, job = world.submit(), world.submit(interactive=True)
    world.away.add("jss")
    if ends_meanwhile:
        world.finish(job)
    world.restart_jss()
    world.away.clear()
    world.settle()
    world.finish(job)
    assert world.running() == [batch] and world.states(batch) == ["running"]


def test_a_victim_can_be_cancelled_and_its_pilot_is_not_taken_for_idle():
    world = World(a=1, b=1)
    batch = world.submit(ranks=2)
    job = world.submit(interactive=True)
    world.advance(1000)
    assert len(world.pilots) == 2
    world.control("cancel", batch)
    world.finish(job)
    assert world.states(batch) == ["cancelled"] and world.claimed() == 0


def test_a_job_that_its_user_suspended_keeps_its_slot_but_is_the_first_to_lend_it():
    world = World(a=2)
    paused, other, later = world.submit("Priority = 9;"), world.submit(), world.submit()

    def pause(on):
        world.agent.queue.order(m.Pause(world.agent.queue.uri(world.job(paused)), 1, on))
        world.settle()

    pause(True)
    assert world.running() == [other] and world.job(paused).status.reason_code == "suspended_by_user"
    job = world.submit(interactive=True)
    pause(False)
    assert world.running() == [other, job] and world.job(paused).status.reason_code == "preempted"
    world.finish(job)
    assert world.running() == [paused, other] and world.states(later) == ["scheduled"]


def test_warm_pilots_are_kept_and_need_no_new_match():
    world = World(a={"cpus": 2, "nodes": 3, "warm": 2})
    world.settle()
    world.finish(world.submit(interactive=True))
    world.advance(10_000)
    assert list(world.pilots) == ["pilot-0", "pilot-1"]
    world.agent.selection.invalidate()
    world.away.add("broker")
    job = world.submit(interactive=True)
    assert world.running() == [job]
    world.finish(job)
    world.end_pilot("pilot-0")
    world.settle()
    assert len(world.pilots) == 2


def test_gpus_are_counted_and_leave_the_spare_cpus_to_others():
    world = World(a={"cpus": 4, "gpus": 2})
    first, wide = world.submit(count=2, gpus=1), world.submit(gpus=2)
    narrow, plain = world.submit(gpus=1), world.submit()
    assert world.running() == [first, first + 1, plain]
    world.finish(first)
    assert narrow not in world.running()
    world.finish(first + 1)
    assert world.running() == [wide, plain]


def test_a_job_waits_for_its_start_time():
    world = World(a=1)
    job = world.submit(start_time=world.now.wall + 100)
    world.advance(99)
    world.restart_agent()
    world.settle()
    assert not world.pilots and world.status(job).reason_code == "start_time"
    world.advance(2)
    assert world.running() == [job]


def test_on_a_shared_site_an_interactive_job_runs_on_its_own_users_leases_and_no_others():
    vo = VO({"ce": 2})
    user, other = vo.join(ce=2), vo.join(ce=2)
    user.submit(count=2)
    vo.settle()
    other.submit(interactive=True)
    job = user.submit(ranks=2, interactive=True)
    vo.settle()
    assert (user.running(), other.running()) == ([job], [])
    user.finish(job)
    vo.settle()
    assert (user.running(), other.running()) == ([1, 2], [])


def test_a_blocked_interactive_job_keeps_nothing_from_the_victim_whose_gpu_it_needs():
    world = World(a={"cpus": 2, "gpus": 2})
    batch, first = world.submit("CPUNumber = 2;", gpus=1), world.submit(interactive=True)
    second = world.submit(ranks=2, gpus=1, interactive=True)
    world.finish(first)
    assert world.running() == [batch]
    world.finish(batch)
    assert world.running() == [second]


def test_a_victim_that_is_requeued_gives_up_its_gpu():
    world = World(a={"cpus": 2, "gpus": 1})
    world.submit(gpus=1, preemption="requeue")
    job = world.submit(gpus=1, interactive=True)
    assert world.running() == [job]


def test_a_small_interactive_job_passes_a_wide_one_that_cannot_start():
    world = World(a=2)
    pinned, _ = world.submit(preemption="never"), world.submit("CPUNumber = 2;", interactive=True)
    small = world.submit(interactive=True)
    assert world.running() == [pinned, small]


def test_a_wide_job_does_not_wait_behind_one_long_job_while_another_pilot_turns_over():
    world = World(a={"cpus": 2, "nodes": 2})
    long = world.submit()
    world.advance(30)
    world.submit(count=20)
    wide = world.submit("CPUNumber = 2; Priority = 1;")
    for _ in range(3):
        world.finish(min(set(world.running()) - {long, wide}, default=0))
    assert wide in world.running()


def test_a_job_that_its_user_suspended_is_held_if_its_pilot_dies():
    world = World(a=1)
    job = world.submit()
    world.control("suspend", job)
    world.end_pilot("pilot-0")
    world.settle()
    assert (world.job(job).state, world.starts[job]) == ("held", 1)


def test_a_job_that_met_a_limit_is_run_again_with_a_higher_one():
    world = World(a=1)
    job = world.submit("WallTime = 10;")
    world.finish(job, cause=Cause.WALL_TIME, code=None)
    assert world.modify(job, WallTime="20") == world.control("resubmit", job) == ""
    assert [order.wall_time for order in world.pilots["pilot-0"].running()] == [20]
