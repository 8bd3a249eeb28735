"""Suspending, signalling, modifying, rerunning and purging jobs."""

import random
from collections import Counter

import pytest

import jdl
from muster.errors import InvalidJob
from muster.messages.agent import Action, Control
from muster.messages.jss import Usage
from muster.submission.settings import amended, read_settings
from muster_agent.control import handlers
from tests.agent.workflows.test_groups import WORK, dag, drain, stored_jobs, sweep
from tests.support.vo import VO
from tests.support.world import World


def told(world, action, job, **how):
    result = handlers.result(Control(Action(action), [], **how), str(job), "", world.agent.workflows.groups)
    return result.ok, result.message


def signals(world):
    return [each for pilot in world.pilots.values() for each in pilot.signals]


def test_a_suspended_job_keeps_its_slot_through_restarts():
    world = World(a=1)
    job = world.submit(count=2)
    assert world.control("resume", job) == "it is running, not suspended"
    assert world.control("suspend", job + 1) == "it is scheduled, and has not started"
    world.away.add("jss")
    assert world.control("suspend", job) == ""
    assert told(world, "suspend", job) == (True, "suspend requested; its site has not confirmed it yet")
    world.away.clear()
    world.restart_agent()
    world.restart_jss()
    world.settle()
    assert told(world, "suspend", job) == (True, "suspended") and world.running() == []
    assert world.control("resume", job) == ""
    assert told(world, "resume", job) == (True, "resumed") and world.running() == [job]


def test_a_displaced_job_cannot_be_resumed_and_can_be_kept_suspended():
    world = World(a=1)
    job, urgent = world.submit(), world.submit(interactive=True)
    assert world.control("resume", job).startswith("the interactive job 2 has its slots; it goes on by itself")
    assert world.control("suspend", job) == ""
    world.finish(urgent)
    assert (world.job(job).status.reason_code, world.running()) == ("suspended_by_user", [])
    world.control("resume", job)
    assert world.running() == [job]


def test_a_group_is_steered_through_its_running_members():
    world = World(a=2)
    world.add([dag("A", {"A": {"job": None, "group": sweep(5)}})])
    assert world.control("signal", 1, signal=10) == ""
    assert signals(world) == [("1.A.0", 10), ("1.A.1", 10)]
    world.control("suspend", 1)
    world.restart_agent()
    world.settle()
    assert world.states(1, "1.A", "1.A.0", "1.A.2") == ["suspended"] * 3 + ["scheduled"]
    world.control("resume", "1.A.1")
    assert world.states(1, "1.A") == ["running"] * 2
    world.control("resume", 1)
    assert len(drain(world)) == 5 and world.job(1).state == "done"


@pytest.mark.parametrize("last", [5, 300])
def test_priority_reorders_a_job_in_the_jss_or_in_the_agent(last):
    world = World(a=1)
    world.submit(count=last)
    assert world.modify(last, priority=1) == ""
    world.finish(1)
    assert world.running() == [last]
    assert [event.details for event in world.events(last) if event.event == "Modify"] == [{"Priority": "1"}]


def test_a_running_job_takes_a_new_lifetime_but_no_new_needs():
    world = World(a=1)
    job = world.submit("WallTime = 10;")
    assert "its Memory stays" in world.modify(job, WallTime=20, Memory=5)
    assert world.description(job).wall_time == 10
    assert world.modify(job, lifetime=20) == ""
    world.restart_agent()
    (attempt,) = world.jss.queue.dispatches.values()
    assert world.description(job).wall_time == attempt.order.work.description.wall_time == 20


def test_new_needs_take_a_job_back_from_the_jss():
    world = World(a=1, b=4)
    _, job = world.submit('Site = "a";'), world.submit('Site = "a";')
    assert world.modify(job, Site="b", CPUNumber=3) == ""
    assert (world.job(job).status.sites, world.claimed(), world.starts[job]) == (("b",), 4, 1)


def test_a_job_that_starts_while_it_is_modified_stays_as_it_was():
    world = World(a=1)
    first = world.submit(count=2)
    world.away.add("agent")
    world.finish(first)
    assert world.modify(first + 1, Priority=3, RetryCount=0) == ""
    world.away.clear()
    world.settle()
    assert told(world, "modify", first + 1) == (False, "it started before it could be changed, and is as it was")
    assert world.description(first + 1) == world.description(first) and world.starts[first + 1] == 1


def test_a_claim_is_made_anew_and_a_start_time_moved():
    world = World(a=2)
    world.submit()
    job = world.submit(ranks=2)
    world.modify(job, CPUNumber=1, StartTime=world.now.wall + 100)
    assert world.status(job).reason_code == "start_time"
    world.modify(job, StartTime="NULL")
    assert world.running() == [1, job]


def test_a_sweeps_changes_reach_members_that_are_not_yet_written_out():
    world = World(a=1)
    world.add([sweep(1_000_000)])
    world.modify("1.400", RetryCount=7, WallTime=5)
    assert world.modify(1, WallTime=60) == world.modify(1, AllocationTrials=2) == ""
    assert "but for 1 of its members" in told(world, "modify", 1)[1] and stored_jobs(world) < 400
    world.restart_agent()
    for _ in range(130):
        world.finish(world.running()[0])
    found = [world.description(f"1.{place}") for place in (0, 1, 399, 400)]
    assert [(each.wall_time, each.allocation_trials, each.retry_count) for each in found] == [
        (60, 10, 3),
        (60, 2, 3),
        (60, 2, 3),
        (60, 2, 7),
    ]


def test_a_lease_is_not_kept_beyond_what_its_broker_knows():
    vo = VO({"scanner": 1})
    user = vo.join(pc=1)
    job = user.submit('UniqueResources = "scanner"; WallTime = 100;')
    vo.settle()
    assert "can only be shortened" in user.modify(job, WallTime=200)
    assert "can only be shortened" in user.modify(job, WallTime="NULL")
    assert user.modify(job, WallTime=50) == ""
    user.finish(job)
    user.submit()
    job = user.submit('UniqueResources = "scanner"; WallTime = 100;')
    vo.settle()
    assert user.job(job).dispatch.leases and user.modify(job, WallTime=200) == ""
    vo.settle()
    assert [grant.wall_time for grant in vo.calendar.book.live()] == [200]
    user.modify(job, UniqueResources="NULL")
    vo.settle()
    assert not list(vo.calendar.book.live())


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ("NodeNumber = 2;", {"cpucount": "4"}, "NodeNumber = 4;"),
        ("Memory = 5;", {"MEMORY": "null"}, ""),
        ("", {"Rank": "other.Memory"}, "Rank = other.Memory;"),
        ("", {"HostNumber": "2", "CPUNumber": "4"}, "HostNumber = 2; CPUNumber = 4;"),
        ('Site = "a";', {"Requirements": "other.X"}, 'Site = "a"; Requirements = other.X;'),
        ('Site = "a";', {"Site": '{"b", "c"}'}, 'Site = {"b", "c"};'),
        ('Site = "a";', {"Site": "NULL"}, ""),
        ("", {"Preemption": "never", "SameSite": "true"}, 'Preemption = "never"; SameSite = true;'),
    ],
)
def test_a_modified_job_is_as_if_it_had_been_submitted_so(before, typed, after):
    old, new = (jdl.read_job(f'Executable = "x"; {text}').description for text in (before, after))
    assert amended(old, read_settings(typed)) == new


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"Priorty": "1"}, 'did you mean "Priority"'),
        ({"Executable": "y"}, "cannot be changed"),
        ({"Priority": "high"}, "must be a whole number"),
        ({"Priority": '1; Executable = "y"'}, "more than one value"),
        ({"WallTime": "1", "lifetime": "2"}, "given twice"),
        ({"Requirements": "other.X >"}, "Requirements=other.X >: "),
        ({"Memory": ""}, "Memory=: "),
    ],
)
def test_bad_settings_are_refused(typed, complaint):
    with pytest.raises(InvalidJob, match=complaint):
        read_settings(typed)


def test_force_runs_a_job_again_whose_pilot_is_silent():
    world = World(a=1)
    job = world.submit("RetryCount = 0;")
    world.reconfigure("b", cpus=1)
    world.away.add(tag := world.pilot_at("a"))
    world.cut(tag)
    assert "--force" in world.control("resubmit", job)
    assert world.control("resubmit", job, force=True) == world.control("resubmit", job, force=True) == ""
    world.advance(60)
    assert (world.job(job).state, world.job(job).status.sites, world.starts[job]) == ("running", ("b",), 2)
    world.away.clear()
    world.settle()
    assert not world.pilots[tag].running() if tag in world.pilots else world.running() == [job]


def test_force_does_not_repeat_a_job_that_was_done_first():
    world = World(a=1)
    job = world.submit()
    world.away.add("agent")
    world.finish(job)
    world.control("resubmit", job, force=True)
    world.away.clear()
    world.settle()
    assert told(world, "resubmit", job, force=True) == (False, "it ended first, as done")


def test_events_say_what_each_attempt_took():
    world = World(a=1)
    job = world.submit("FailureRetryCount = 1;")
    for seconds, code in ((3, 1), (5, 0)):
        world.advance(seconds)
        world.finish(job, code=code)
    assert world.job(job).status.usage == (Usage(1, 3), Usage(2, 5))
    taken = [(each.event, each.details["wall_time"]) for each in world.events(job) if "wall_time" in each.details]
    assert taken == [("Resubmission", 3), ("Done", 5)]


def test_a_purged_group_goes_in_steps_and_its_ids_are_not_used_again():
    world = World(a=2)
    kept = world.add([WORK])
    group = world.add([dag("A>B", {"A": {"job": None, "group": sweep(30)}})])
    assert "cancel it first" in world.control("purge", group)
    world.control("cancel", group)
    assert world.control("purge", "2.A") == "a member goes only with its whole group; purge 2"
    last_member = world.agent_store.last_ids()[1]
    assert world.control("purge", group) == "" and world.job(group) is world.job("2.A.3") is None
    steps = 1
    while not world.agent_store.purge_tables.erase([group], 10):
        steps += 1
    tables = ("jobs", "work", "group_specs", "purges")
    left = [world.agent_store.sql.execute(f"select count(*) from {table}").fetchone()[0] for table in tables]
    assert left == [1, 1, 0, 0] and steps > 3
    world.restart_agent()
    assert world.add([sweep(1)]) == 3 and world.job("3.0").id > last_member and world.job(kept).state == "running"


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_commands_and_faults_comes_to_rest(seed):
    chance, world, reruns = random.Random(seed), World(a=2, b=2), Counter()
    changes = [
        {"Priority": 2},
        {"WallTime": 500},
        {"CPUNumber": 2},
        {"Rank": "-other.FreeCPUs"},
        {"RetryCount": 1, "Priority": -1},
    ]

    def submit():
        kind = chance.randrange(5)
        if kind < 3:
            return [world.submit(ranks=3 * (kind == 1), interactive=kind == 2)]
        number = world.add([sweep(3) if kind == 3 else dag("A B C")])
        return [number, *(f"{number}.{key}" for key in ("012" if kind == 3 else "ABC"))]

    def command(job):
        action = chance.choice([*Action, "modify", "suspend", "resume"])
        if action == "modify":
            world.modify(job, **chance.choice(changes))
        elif not world.control(action, job, force=chance.random() < 0.7, signal=10):
            reruns[job] += action == "resubmit"
            told(world, action, job, signal=10)

    names = submit()
    for _ in range(120):
        roll = chance.random()
        if roll < 0.12:
            names += submit()
        elif roll < 0.65:
            command(chance.choice(names[-12:]))
        elif roll < 0.8 and world.running():
            world.finish(chance.choice(world.running()), code=chance.randrange(2))
        elif roll < 0.93:
            if "jss" in world.away:
                world.restart_jss()
            world.away = set(chance.sample(["agent", "jss", "broker"], chance.randrange(2)))
        else:
            chance.choice([world.restart_agent, world.restart_jss])()
        world.settle()
    world.away.clear()
    world.restart_jss()
    for _ in range(20):
        for job in list(world.agent.queue.active.values()):
            world.control("release", job.known_as)
            world.control("resume", job.known_as)
        drain(world)
        if not world.agent.queue.active:
            break
        world.advance(30)
    assert not world.agent.queue.active and not world.jss.queue.dispatches and not world.agent.queue.suspended
    for job, starts in world.starts.items():
        assert starts <= 1 + reruns[job] + (reruns[int(job.partition(".")[0])] if isinstance(job, str) else 0)
