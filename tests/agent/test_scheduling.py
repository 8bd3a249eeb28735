"""Where and when sequential jobs run, and what becomes of them when the grid fails."""

import random

import pytest

import jdl
from jss.pilot.messages import Cause, Finished
from muster.messages.jss import Cursor, Sites
from tests.support.world import World


def test_jobs_with_equal_needs_cost_one_question():
    world = World(a=1)
    for seed in range(5):
        world.submit(f'Seed = {seed}; JobName = "j{seed}"; Need = 1; Requirements = other.TotalCPUs >= Need;')
    assert len(world.questions) == 1
    job = world.submit("Need = 2; Requirements = other.TotalCPUs >= Need;")
    assert len(world.questions) == 2 and world.agent.status(world.job(job)).reason_code == "no_match"


def test_the_jss_holds_only_a_window_of_a_long_queue():
    world = World(a=2)
    world.submit(count=1000)
    assert len(world.jss.queue.dispatches) == 128


def test_priority_comes_before_the_order_of_submission():
    world = World(a=1)
    first = world.submit(count=3)
    urgent = world.submit("Priority = 5;")
    order = []
    while world.running():
        order += world.running()
        world.finish(order[-1])
    assert order == [first, urgent, first + 1, first + 2]


def test_a_wide_job_is_not_overtaken_for_ever():
    world = World(a=2)
    first = world.submit(count=2)
    wide = world.submit("CPUNumber = 2;")
    world.submit(count=3)
    world.finish(first)
    world.finish(first + 1)
    assert world.running() == [wide]


def test_a_job_waits_rank_patience_for_its_best_site():
    world = World(fast={"cpus": 1, "attributes": {"Speed": 9}}, slow={"cpus": 1, "attributes": {"Speed": 1}})
    first = world.submit("Rank = other.Speed;", count=2)
    world.advance(59)
    assert world.running() == [first]
    world.advance(2)
    assert world.job(first + 1).status.sites == ("slow",)


def test_patience_outlives_the_sorting_of_jobs_into_new_classes():
    world = World(fast={"cpus": 1, "attributes": {"Speed": 9}}, slow={"cpus": 1, "attributes": {"Speed": 1}})
    world.submit("Rank = other.Speed;", count=200)
    picky = jdl.parse_expression("other.Executable is undefined")
    world.reconfigure("club", cpus=1, attributes={"Requirements": picky})
    world.advance(61)
    assert len(world.running()) == 2


def test_an_answer_about_ads_that_have_since_changed_is_asked_for_again():
    world = World(a=1)
    world.away = {"broker"}
    world.submit()
    selection = world.agent.selection
    world.agent.sites_changed(Sites("busier", selection.settings, tuple(selection.sites.values())))
    world.away = set()
    world.settle()
    assert [question.revision == "busier" for question in world.questions] == [False, True]


def test_an_idle_pilot_that_falls_silent_gives_up_its_place():
    world = World(a=1)
    world.finish(world.submit())
    tag = world.pilot_at("a")
    world.away = {tag}
    world.cut(tag)
    job = world.submit()
    world.advance(200)
    assert world.running() == [job]


def test_a_cancellation_that_a_silent_pilot_cannot_confirm_says_so():
    world = World(a=1)
    job, tag = world.submit(), world.pilot_at("a")
    world.away = {tag}
    world.cut(tag)
    world.control("cancel", job)
    assert world.job(job).state == "running"
    world.advance(6)
    assert world.job(job).state == "cancelled" and "out of touch" in world.job(job).status.reason
    world.away = set()
    world.settle()
    assert world.running() == []


@pytest.mark.scenario("idle-pilots")
def test_pilots_come_as_the_work_needs_them_and_leave_when_idle():
    world = World(a={"nodes": 3, "cpus": 2}, b=2)
    first = world.submit(count=3)
    assert [pilot.site for pilot in world.pilots.values()] == ["a", "a"]
    for job in range(first, first + 3):
        world.finish(job)
    world.advance(59)
    assert len(world.pilots) == 2
    world.advance(2)
    assert not world.pilots and not world.jss.pool.pilots


def test_a_sequential_job_goes_round_a_silent_site():
    world = World(a=1, b=1)
    world.silent = {"a"}
    job = world.submit()
    world.advance(3)
    assert world.job(job).status.sites == ("b",)


def test_a_job_whose_only_site_is_silent_is_held_at_the_submission_timeout():
    world = World(a=1)
    world.silent = {"a"}
    job = world.submit()
    world.advance(601)
    assert (world.job(job).state, world.job(job).status.reason_code) == ("held", "allocation_failed")


def test_matched_work_goes_on_while_the_broker_is_away():
    world = World(a=1)
    first = world.submit(count=200)
    world.away = {"broker"}
    other = world.submit("Requirements = true;")
    for job in range(first, first + 200):
        world.finish(job)
    assert world.states(first + 199, other) == ["done", "waiting"]


def test_silence_is_not_death():
    world = World(a={"nodes": 2, "cpus": 1})
    job, tag = world.submit(), world.pilot_at("a")
    world.away = {tag}
    world.cut(tag)
    world.finish(job)
    world.advance(86400)
    assert (world.job(job).state, world.starts[job]) == ("running", 1)
    world.end_pilot(tag)
    world.settle()
    assert (world.job(job).state, world.starts[job]) == ("done", 1)


def test_a_probe_finds_the_jobs_whose_notices_were_lost():
    def lose_notices():
        missed = world.jss_store.outbox.read("agent", world.agent_store.cursor.number)
        world.agent.on_notices([], Cursor("", missed[-1].number), world.now.wall)
        world.settle()
        world.away.clear()
        world.settle()

    world = World(a=1)
    world.away = {"agent"}
    job = world.submit("RetryCount = 0;")
    lose_notices()
    assert (world.running(), world.job(job).state) == ([job], "scheduled")
    world.agent.monitor.probe()
    world.settle()
    assert (world.job(job).state, world.job(job).status.sites) == ("running", ("a",))

    world.away = {"agent"}
    world.finish(job)
    lose_notices()
    assert (world.running(), world.job(job).state) == ([], "running")
    world.agent.monitor.probe()
    world.settle()
    assert world.job(job).state == "held" and "the JSS has no record of it" in world.job(job).status.reason


@pytest.mark.scenario("stale-orders")
def test_a_late_report_of_an_old_attempt_is_dropped(caplog):
    caplog.set_level("INFO")
    world = World(a=1)
    job = world.submit()
    world.end_pilot(world.pilot_at("a"))
    world.settle()
    world.from_pilot(world.pilot_at("a"), Finished(1, Cause.EXIT, 0))
    world.settle()
    assert (world.job(job).state, world.job(job).status.attempts) == ("running", 2)
    assert [each.attempt for each in caplog.records if each.getMessage() == "dropped a stale Finished"] == [1]
    world.finish(job)
    assert (world.job(job).state, world.starts[job]) == ("done", 2)


def quick_pilot(world, attributes):
    """Returns the first of 60 jobs, once 20 quick ones have run."""
    first = world.submit(attributes, count=60)
    for job in range(first, first + 20):
        world.finish(job, runtime=0.001)
    return first


def test_work_sent_ahead_can_be_held_and_cancelled_and_costs_nothing_if_its_pilot_dies():
    world = World(a=1)
    running = quick_pilot(world, "RetryCount = 1;") + 20
    assert len(world.pilots[world.pilot_at("a")].orders) == 21
    world.control("hold", running + 1)
    world.control("cancel", running + 2)
    assert world.states(running + 1, running + 2) == ["held", "cancelled"]
    world.end_pilot(world.pilot_at("a"))
    world.settle()
    assert [world.job(job).retries.retries for job in (running, running + 3)] == [1, 0]
    assert world.starts[running + 1] == world.starts[running + 2] == 0


@pytest.mark.parametrize("urgent", ["Priority = 1;", 'Priority = 1; JobType = "MPI"; CPUNumber = 1;'])
def test_work_sent_ahead_comes_back_for_a_job_that_should_go_first(urgent):
    world = World(a=1)
    running = quick_pilot(world, "") + 20
    later, first = world.submit(), world.submit(urgent)
    world.finish(running, runtime=0.001)
    assert world.running() == [first]
    order = []
    while world.running():
        order.append(world.running()[0])
        world.finish(order[-1], runtime=0.001)
    assert order == [first, *range(running + 1, later + 1)] and set(world.starts.values()) == {1}


@pytest.mark.parametrize("last_runtime", [0.001, 5])
def test_a_higher_priority_goes_first_even_in_a_long_lane_or_after_a_slow_job(last_runtime):
    world = World(a=1)
    running = quick_pilot(world, "") + 20
    world.submit(count=40)
    world.away.add("jss")
    first = world.submit("Priority = 1;")
    world.away.clear()
    world.jss.pool.pilots[world.pilot_at("a")].pace.streak = 30 * (last_runtime < 1)
    world.settle()
    world.finish(running, runtime=last_runtime)
    assert world.running() == [first]


def test_slower_jobs_are_sent_less_far_ahead():
    world = World(a=1)
    first = world.submit(count=100)
    for job in range(first, first + 40):
        world.finish(job, runtime=0.09)
    assert len(world.pilots[world.pilot_at("a")].orders) == 4


def test_a_restart_reads_one_description_of_each_class_and_forms_the_same_classes(monkeypatch):
    world = World(a=1)
    for attributes in ("Requirements = false;", "Requirements = false; Priority = 2;", "CPUNumber = 9;"):
        world.submit(attributes, count=30)
    world.modify(1, Priority=2)
    read, work = [], world.agent_store.stored_work
    monkeypatch.setattr(world.agent_store, "stored_work", lambda number: read.append(number) or work(number))
    world.restart_agent()
    assert len(read) == 3 and sorted(each.size for each in world.agent.selection.classes()) == [29, 30, 31]


def test_a_class_is_split_when_a_site_comes_to_read_what_sets_its_jobs_apart():
    world = World(a={"cpus": 1, "attributes": {"Requirements": False}})
    red, blue = (world.submit(f'Colour = "{colour}";') for colour in ("red", "blue"))
    world.reconfigure("a", cpus=1, attributes={"Requirements": jdl.parse_expression('other.Colour == "blue"')})
    world.restart_agent()
    world.settle()
    assert world.states(red, blue) == ["waiting", "running"]


def test_a_job_that_must_not_run_twice_is_never_sent_ahead():
    world = World(a=1)
    quick_pilot(world, "RetryCount = 0;")
    assert len(world.pilots[world.pilot_at("a")].orders) == 1


def test_a_hold_that_crosses_the_start_is_dropped():
    world = World(a=1)
    world.away = {"agent"}
    job = world.submit()
    world.control("hold", job)
    world.away = set()
    world.settle()
    assert (world.job(job).state, world.job(job).control.intent) == ("running", None)


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_work_and_faults_ends_with_every_promise_kept(seed):
    chance = random.Random(seed)
    world, allowed, cancelled = World(a=2, b={"nodes": 2, "cpus": 1}, c=1), {}, set()

    def submit():
        retries, ranks, count = (
            chance.randrange(3),
            chance.choice([0, 0, 0, 2, 4]),
            chance.choice([1, 1, 1, 25]),
        )
        count = 1 if ranks else count
        first = world.submit(f"RetryCount = {retries};", count, ranks)
        allowed.update(dict.fromkeys(range(first, first + count), retries + 1))

    def control():
        action, job = chance.choice(["hold", "release", "cancel"]), chance.choice(list(allowed))
        if action == "release" and world.job(job).state == "held":
            allowed[job] += 3
        if not world.control(action, job) and action == "cancel":
            cancelled.add(job)

    def finish():
        for job in world.running():
            world.finish(job, runtime=0.001)

    def fail():
        tag = chance.choice([*world.pilots, None])
        chance.choice([world.cut, world.end_pilot, lambda tag: world.end_pilot(tag, certain=False)])(tag)

    def go_away():
        if "jss" in world.away:
            world.restart_jss()
        world.away = set(chance.sample(["agent", "jss", "broker", "", "", ""], 1))
        world.silent = set(chance.sample("abc", chance.randrange(2)))

    submit()
    steps = [
        submit,
        control,
        control,
        finish,
        finish,
        finish,
        fail,
        go_away,
        world.restart_agent,
        world.restart_jss,
    ]
    for _ in range(60):
        chance.choice(steps)()
        world.settle()
        world.advance(chance.choice([0, 0, 1, 15]))
    world.away, world.silent = set(), set()
    world.restart_jss()
    for _ in range(400):
        world.settle()
        finish()
        world.advance(0 if world.running() else 100)
    for job, most in allowed.items():
        state = world.job(job).state
        assert world.starts[job] <= most
        assert state in (("done", "cancelled") if job in cancelled else ("done", "held"))
        assert state != "done" or world.starts[job] >= 1
    assert not (world.jss.queue.dispatches or world.jss.claims.open or world.jss.pool.pilots or world.pilots)


def test_an_attribute_that_is_read_by_a_computed_name_reaches_the_broker():
    world = World(a=1)
    job = world.submit('Need = 1; Requirements = other.TotalCPUs >= eval(strcat("Ne", "ed"));')
    assert world.running() == [job]
