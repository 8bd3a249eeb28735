"""Jobs that wait for earlier submissions, sites that fail every member, and what `resubmit` and `--retry` change."""

import asyncio

import pytest
from msgspec.structs import replace

import jdl
from jdl.groups import Column, Dependency, Run, Sweep
from jdl.templates import mark
from jss.pilot.messages import Cause
from muster.messages.work import Work
from muster.submission.settings import read_settings
from muster_agent.api.causes import causes_of
from tests.support.world import World

WORK = Work(jdl.JobDescription(executable="x"))


def after(job, until="done", body=WORK):
    return replace(body, after=(Dependency(str(job), until),))


def sweep(count, values=(), **fields):
    template = Work(jdl.JobDescription(executable="x", argv=(mark(0),), **fields))
    return Sweep((Run(template, count, (Column(values, length=count),), ("item",)),))


def running_at(world, site):
    pilots = (pilot for pilot in world.pilots.values() if pilot.site == site)
    return [order.environment["MUSTER_JOB_ID"] for pilot in pilots for order in pilot.running()]


@pytest.mark.parametrize(
    ("code", "states"), [(0, ["running", "running", "aborted"]), (1, ["aborted", "running", "running"])]
)
def test_a_job_starts_only_when_its_parent_has_ended_as_it_must(code, states):
    world = World(a=8)
    world.add([WORK])
    world.add([after(1), after(1, "ended"), after(1, "failed"), after(1, "started")])
    world.restart_agent()
    world.settle()
    assert world.running() == [1, 5] and world.status(2).reason == "waiting for job 1"
    world.finish(1, code=code)
    assert world.states(2, 3, 4) == states


def test_a_failure_runs_down_a_chain_of_groups_and_resubmitting_mends_it():
    world = World(a=4)
    world.add([sweep(2)])
    world.add([after(1, body=sweep(1000)), after("2.3")])
    world.finish("1.0")
    world.finish("1.1", code=1)
    assert world.states(2, "2.7", 3) == ["aborted"] * 3 and not world.agent.queue.active
    assert world.status(2).reason == "it depends on job 1, which ended as failed"
    assert [world.control("resubmit", job) for job in (1, 2, 3)] == [""] * 3
    assert world.running() == ["1.1"]
    world.finish("1.1")
    world.finish("2.3")
    assert world.states(3) == ["scheduled"]


def test_a_parent_is_not_purged_while_a_job_waits_for_it():
    world = World(a=2)
    world.add([WORK, WORK, replace(WORK, after=(Dependency("1"), Dependency("2")))])
    world.finish(1)
    assert "job 3 still waits" in world.control("purge", 1)
    assert (world.control("cancel", 3), world.control("purge", 1)) == ("", "")


def test_singletons_of_one_name_run_in_turn():
    world = World(a=4)
    world.add([after("", "singleton")] * 3)
    order = [world.running(), world.finish(1, code=1) or world.running(), world.finish(2) or world.running()]
    assert order == [[1], [2], [3]]


def test_a_singleton_waits_for_every_namesake_but_keeps_track_of_few():
    world = World(a=4)
    world.add([after("", "singleton")] * 50)
    world.control("cancel", 2)
    world.restart_agent()
    world.settle()
    assert (world.running(), world.status(3).reason, len(world.job(50).after)) == ([1], "waiting for job 1", 2)
    world.finish(1)
    assert world.running() == [3]


@pytest.mark.parametrize(("code", "state"), [(0, "waiting"), (1, "aborted")])
def test_any_of_many_parents_holds_a_job_back_or_aborts_it_at_once(code, state):
    world = World(a=4)
    world.add([*[WORK] * 4, replace(WORK, after=tuple(Dependency(str(job)) for job in range(1, 5)))])
    world.finish(4)
    world.finish(2, code=code)
    assert world.states(5) == [state]


def test_a_sweep_keeps_to_its_limit():
    world = World(a=8)
    world.add([replace(sweep(10), max_running=2)])
    world.finish("1.0")
    assert world.running() == ["1.1", "1.2"]


@pytest.mark.parametrize(("retry_count", "counts"), [(3, {"done": 20}), (0, {"done": 14, "failed": 6})])
def test_a_site_that_fails_every_member_gets_no_more_of_them(retry_count, counts):
    world = World(bad=1, good=1)
    world.add([sweep(20, retry_count=retry_count)])
    for _ in range(5):
        world.finish(*running_at(world, "bad"), code=127)
    assert world.status(1).counts["failed"] == 5  # Nothing has succeeded yet, so the job may be at fault.
    world.restart_agent()
    world.finish(*running_at(world, "good"))
    world.finish(*running_at(world, "bad"), code=127)
    while running := running_at(world, "good"):
        assert not running_at(world, "bad")
        world.finish(*running)
    assert world.status(1).counts == counts
    assert max(world.starts.values()) == (2 if retry_count else 1)


def test_a_site_is_cleared_when_its_members_fail_elsewhere_too():
    world = World(a=1, b=1)
    world.add([sweep(12)])
    faulty = []
    for _ in range(3):
        faulty += running_at(world, "b")
        world.finish(faulty[-1], code=1)
    world.finish(*running_at(world, "a"))
    assert world.job(1).tally.avoided == ("b",)
    while running := world.running():
        world.finish(running[0], code=int(running[0] in faulty))
    assert (world.status(1).counts, world.job(1).tally.avoided) == ({"done": 9, "failed": 3}, ())


@pytest.mark.parametrize(
    ("cause", "field", "limits"),
    [(Cause.MEMORY, "memory", [100, 200, 300]), (Cause.WALL_TIME, "wall_time", [100, 200, 400, 800])],
)
def test_a_retry_doubles_the_limit_that_was_passed_as_far_as_a_site_allows(cause, field, limits):
    world = World(a={"cpus": 1, "attributes": {"Memory": 300}})
    job, seen = world.submit("Memory = 100; WallTime = 100; FailureRetryCount = 3; GrowLimits = true;"), []
    while world.running():
        seen.append(getattr(world.pilots["pilot-0"].running()[0], field))
        world.finish(job, cause=cause, code=None)
    assert (seen, world.job(job).state) == (limits, "aborted")


def test_without_grow_limits_a_job_that_passed_one_is_not_retried():
    world = World(a=1)
    job = world.submit("Memory = 100; FailureRetryCount = 3;")
    world.finish(job, cause=Cause.MEMORY, code=None)
    assert (world.job(job).state, world.starts[job]) == ("aborted", 1)


@pytest.mark.parametrize("name", ["1", "1.1"])
@pytest.mark.parametrize("modified", ["1", "1.1"])
@pytest.mark.parametrize("at_once", [True, False])
def test_an_ended_group_takes_new_needs(name, modified, at_once):
    world = World(a=2)
    world.add([sweep(2, memory=100)])
    world.finish("1.0")
    world.finish("1.1", cause=Cause.MEMORY, code=None)
    assert world.status("1.1").state == "aborted"
    assert at_once or world.modify(modified, Memory=500) == ""
    assert world.control("resubmit", name, settings=read_settings({"Memory": "500"}) if at_once else {}) == ""
    assert [(order.argv[1], order.memory) for order in world.pilots["pilot-0"].running()] == [("1", 500)]


def test_failures_are_sorted_by_cause_whatever_their_numbers_and_own_values():
    lines = {name: f"cannot open {name}.txt" for name in ("ant", "bee", "cat", "dog")}
    lines |= {"eel": "diverged at step 17", "fox": "diverged at step 4", "gnu": "out of disk"}
    world = World(a=8)
    world.add([sweep(8, (*lines, "hen"))])
    for place, line in enumerate(lines.values()):
        world.finish(f"1.{place}", code=1, last_line=line)
    causes = asyncio.run(causes_of(world.job(1), world.agent.workflows.groups, world.agent_store))
    assert [(each.count, each.last_line, each.sites) for each in causes] == [
        (4, "cannot open ant.txt", ["a"]),
        (2, "diverged at step 17", ["a"]),
        (1, "out of disk", ["a"]),
    ]
    assert (causes[1].members, causes[1].parameters) == (["1.4", "1.5"], {"item": ["eel", "fox"]})
