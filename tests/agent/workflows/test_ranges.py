"""A sweep's members that travel in ranges are, for their user, like any others."""

import json
import random
import re
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from jdl.groups import Column, Run, Sweep
from jdl.templates import mark
from jss.gateway.server import Gateway
from jss.gateway.validation import validated
from jss.pilot import framing
from jss.pilot import messages as p
from muster import Command
from muster.messages.agent import Action
from muster.messages.jss import Template
from muster.messages.work import InputFile, Work
from muster.submission.prepare import Preparation
from muster.submission.settings import read_settings
from muster_agent.control.handlers import is_pending
from muster_agent.storage import recovery
from muster_agent.workflows.group import Group
from tests.support.world import FakePilot, World, id_of

QUICK = {"runtime": 0.001, "wall_time": 0.001, "cpu_time": 0.0005, "peak_memory": 2.0}
HISTORY = ["RegJob", "Match", "Accepted", "Transfer", "Running", "Done"]


def sweep(count, attributes=""):
    text = f'JobType = "Parametric"; Parameters = {count}; Executable = "x"; Arguments = "-n _PARAM_"; {attributes}'
    return Preparation().work(text)


def work_off(world, rounds=10_000, failing=()):
    """In each round every pilot ends a batch of jobs. As a real one, it does not report their starts apart."""
    for _ in range(rounds):
        if not any(pilot.orders for pilot in world.pilots.values()):
            return
        for pilot in list(world.pilots.values()):
            for _ in range(20):
                for order in pilot.running()[:1]:
                    pilot.finish(order.attempt, code=int(id_of(order) in failing), **QUICK)
        world.settle()


@pytest.fixture(autouse=True)
def quiet_starts(monkeypatch):
    say = FakePilot.say

    def without_starts(pilot, message):
        if type(message) is p.Finished and message.cause == p.Cause.EXIT:
            message.detail = "it failed" if message.exit_code else ""
        if type(message) is not p.Started:
            say(pilot, validated(json.loads(framing.to_json(message)), type(message)))

    monkeypatch.setattr(FakePilot, "say", without_starts)


@pytest.fixture
def orders(monkeypatch):
    """Each `Run` that a pilot was given."""
    seen, hear = [], FakePilot.hear
    monkeypatch.setattr(FakePilot, "hear", lambda pilot, message: (seen.append(message), hear(pilot, message)))
    return lambda: [each for each in seen if type(each) is p.Run]


def under_way(size=300, **sites):
    """A sweep of which some members are done, some in a slice, and some waiting in a range."""
    world = World(**sites or {"a": 2})
    world.add([sweep(size)])
    work_off(world, rounds=4)
    assert 0 < len(world.jss.queue.ranges.placed) < len(world.jss.queue.ranges)
    return world


def kinds(world, name):
    return [each.event for each in world.events(name) if each.job]


def in_a_slice(world):
    number, opened = list(world.jss.queue.ranges.placed.items())[-1]
    return f"1.{opened.record.order.first + number - opened.record.id}"


def traces(world, size):
    """All that is stored of each member, but for its numbers and for where in the queue it stood."""
    prefix, found = world.agent_store.uri_prefix, []
    runs = {uri: run._replace(dispatch=0) for uri, run in world.jss_store.ledger.runs(0, 1 << 40)}
    for place in range(size):
        job = world.agent.workflows.groups.of(world.job(1)).record(place)
        uri, events = world.agent.queue.uri(job), world.events(job.known_as)
        told = [(each.source, each.event, each.details | {"jss_job_id": 0}) for each in events if each.job]
        record = msgspec.structs.replace(job, id=0, queue_position=0)
        status = repr(world.status(job.known_as)).replace(prefix, "")
        found.append((record, status, world.agent.queue.work(job), told, runs[uri], world.jss_store.ended(uri, 1)[1]))
    return found, world.status(1).counts, world.job(1).tally, list(world.agent_store.sql.execute("select * from load"))


@pytest.mark.parametrize(
    "source",
    [
        'JobType = "Parametric"; Parameters = 120; Executable = "x"; Arguments = "_PARAM_ 100% $HOME"; WallTime = 60;'
        ' Environment = {"N=_PARAM_"}; StdOutput = "out._PARAM_"; JobName = "n_PARAM_"; Memory = 10;',
        Command(["x", "--seed={}", "{#}", "%s"], array="1-240:2", environment={"SEED": "$_{}"}, inputs=["data"]),
    ],
    ids=["jdl", "command"],
)
def test_members_of_ranges_are_run_and_recorded_exactly_as_those_sent_one_by_one(source, orders, monkeypatch, tmp_path):
    (tmp_path / "data").write_text("x")
    body, results = Preparation(tmp_path).work(source), []
    for has_ranges in (True, False):
        before, world = len(orders()), World(a=2)
        if not has_ranges:
            monkeypatch.setattr(Group, "count_for_range", lambda group: 0)
        successes, commit = [], world.jss_store.commit
        world.jss_store.commit = lambda changes, c=commit, s=successes: (s.extend(changes.successes), c(changes))
        world.add([body])
        work_off(world, failing={"1.77"})
        assert (len(successes) > 60) is has_ranges
        runs = {id_of(each): vars(each) | {"attempt": 0, "ahead": True} for each in orders()[before:]}
        results.append((runs, *traces(world, 120)))
    for ranged, one_by_one in zip(*results, strict=True):
        assert ranged == one_by_one
    assert results[0][2] == {"done": 119, "failed": 1}


def test_a_member_in_a_range_is_scheduled_and_has_a_history_but_no_record():
    world = under_way()
    assert not world.job("1.250").id
    assert world.status("1.250").state == "scheduled" and kinds(world, "1.250") == HISTORY[:3]
    assert sum(world.status(1).counts.values()) == 300 and world.status(1).counts.keys() == {"scheduled", "done"}


def test_the_manifest_is_stored_once_in_each_database_and_sent_once():
    files = tuple(InputFile(name=f"file{number}", sha256=f"{number:064}", size=1) for number in range(50))
    (run,) = sweep(200).runs
    template = msgspec.structs.replace(run.template, inputs=files)
    for settings in ({}, {"max_running": 3}):
        world = World(a=2)
        sent, write = [], world.agent_store.outbox.write
        world.agent_store.outbox.write = lambda reader, items, s=sent, w=write: (s.extend(items), w(reader, items))
        world.add([Sweep((msgspec.structs.replace(run, template=template),), **settings)])
        work_off(world, rounds=3)
        world.modify("1.199", Priority=3)
        work_off(world, rounds=3)
        assert msgspec.json.encode(sent).count(b"file49") == 1
        for store, times in ((world.agent_store, 2), (world.jss_store, 1)):  # The agent has the sweep as submitted too.
            dump = "".join(line for line in store.sql.iterdump() if '"outbox"' not in line)
            assert dump.count(b"file49".hex().upper()) == times
        assert world.agent.queue.work(world.job("1.5")).inputs == files


@pytest.mark.parametrize("where", ["waiting", "in a slice"])
def test_one_member_is_cancelled_held_or_modified_by_itself(where):
    world = under_way()
    first = in_a_slice(world) if where == "in a slice" else "1.250"
    cancelled, held, modified = (f"1.{int(first[2:]) - step}" for step in range(3))
    assert [world.control("cancel", cancelled), world.control("hold", held), world.modify(modified, Memory=7)] == [
        ""
    ] * 3
    work_off(world)
    assert world.states(cancelled, held, modified) == ["cancelled", "held", "done"]
    assert world.description(modified).memory == 7 and world.description("1.299").memory is None
    assert kinds(world, cancelled).count("RegJob") == 1 and not world.starts[cancelled] and not world.starts[held]
    world.control("release", held)
    work_off(world)
    assert world.status(1).counts == {"done": 299, "cancelled": 1} and max(world.starts.values()) == 1


def test_holding_and_cancelling_a_sweep_reach_its_ranges():
    world = under_way()
    world.control("hold", 1)
    started = world.starts.total()
    work_off(world)
    assert world.starts.total() == started and world.status(1).counts == {"done": started, "held": 300 - started}
    world = under_way()
    world.control("cancel", 1)
    assert world.states(1, "1.250") == ["cancelled"] * 2 and not world.starts["1.250"]
    assert not world.jss.queue.dispatches and not len(world.jss.queue.ranges) and not world.claimed()
    world.control("resubmit", 1)
    work_off(world)
    assert world.status(1).counts == {"done": 300}


def test_holding_a_sweep_is_confirmed_only_when_its_pilots_have_given_its_members_back():
    world = under_way()
    world.away.add("jss")
    world.control("hold", 1)
    assert is_pending(Action.HOLD, world.job(1), world.agent.workflows.groups)
    world.away.clear()
    work_off(world)
    assert not is_pending(Action.HOLD, world.job(1), world.agent.workflows.groups)


def test_a_range_moves_when_its_sites_change():
    world = World(a=2)
    world.silent.add("a")
    world.add([sweep(100)])
    assert len(world.jss.queue.ranges) > 90
    world.reconfigure("b", cpus=2)
    work_off(world)
    assert world.status(1).counts == {"done": 100} and world.status(1).sites == ["b"]


def test_members_that_turn_out_slow_make_way_for_a_job_of_a_higher_priority():
    world = under_way()
    urgent, before = world.submit("Priority = 5;"), world.running()
    world.finish(before[0], **QUICK)
    assert urgent in world.running()


@pytest.mark.parametrize("certain", [True, False])
def test_a_node_that_dies_in_the_middle_of_a_slice_costs_each_member_at_most_one_retry(certain):
    world = under_way()
    last, on_the_node = in_a_slice(world), {id_of(each) for each in world.pilots[world.pilot_at("a")].orders.values()}
    running = set(world.running())
    world.end_pilot(world.pilot_at("a"), certain)
    world.settle()
    work_off(world)
    assert world.status(1).counts == {"done": 300}
    assert {name for name, count in world.starts.items() if count > 1} == running
    charged = {f"1.{place}" for place in range(300) if world.job(f"1.{place}").retries.retries}
    assert charged == (running if certain else on_the_node)
    assert ("Resubmission" in kinds(world, last)) is not certain


@pytest.mark.parametrize("seed", range(2))
def test_restarts_lose_no_member_and_run_none_twice(seed):
    chance, world = random.Random(seed), under_way(600, a={"cpus": 2, "nodes": 2})
    while not world.job(1).state.ended:
        chance.choice([world.restart_agent, world.restart_jss, world.agent.monitor.probe, world.settle])()
        world.settle()
        work_off(world, rounds=chance.randint(1, 3))
    assert world.status(1).counts == {"done": 600} and world.starts == Counter(f"1.{n}" for n in range(600))
    assert all(kinds(world, f"1.{place}") == HISTORY for place in range(0, 600, 7))
    assert len(world.jss_store.ledger.runs(0, 1 << 40)) == 600
    assert not world.jss_store.sql.execute("select 1 from ranges").fetchall()


def test_a_jss_that_has_lost_its_queue_and_its_templates_gets_them_again():
    world = World(a=2)
    world.silent.add("a")
    world.add([sweep(350)])
    for table in ("attempts", "ranges", "templates"):
        world.jss_store.sql.execute(f"delete from {table}")
    world.restart_jss()
    world.agent.monitor.probe()
    world.silent.clear()
    world.settle()
    work_off(world)
    assert world.status(1).counts == {"done": 350} and max(world.starts.values()) == 1


def test_after_a_restore_the_members_of_ranges_are_held_as_any_others():
    world = World(a=2)
    world.silent.add("a")
    world.add([sweep(100)])
    store = world.agent_store
    store.commit(recovery.hold_all(store.active_jobs(), store.uri_prefix, world.now.wall))
    world.jss_store._recover_after_restore(None)
    world.restart_jss()
    world.away.add("jss")
    world.restart_agent()
    world.settle()
    world.away.clear()
    world.silent.clear()
    world.settle()
    assert world.status(1).counts == {"held": 100} and world.status("1.50").reason_code == "restored"
    world.control("release", 1)
    work_off(world)
    assert world.status(1).counts == {"done": 100} and world.job("1.50").dispatch.number == 2
    assert kinds(world, "1.50") == [*HISTORY[:3], "Hold", "Release", *HISTORY[1:]]


def test_each_of_many_sweeps_has_its_template_sent_once_and_dropped_at_its_end():
    world = World(a=2)
    sent, write = [], world.agent_store.outbox.write
    world.agent_store.outbox.write = lambda reader, items: (sent.extend(items), write(reader, items))
    world.add([msgspec.structs.replace(sweep(3), max_running=1)] * 20)
    work_off(world, failing={"1.0"})
    assert sum(type(each) is Template for each in sent) == 20
    world.control("resubmit", 1)
    work_off(world)
    assert world.states(1, 20) == ["done"] * 2
    assert not world.jss.templates.known and not world.jss_store.sql.execute("select 1 from templates").fetchall()


@pytest.mark.parametrize("command", ["hold", "cancel", "modify"])
def test_ranges_follow_their_sites_whatever_becomes_of_the_last_member(command):
    world = World(a=2)
    world.silent.add("a")
    world.add([sweep(100)])
    world.control(command, "1.99", settings=read_settings({"Requirements": 'other.Name == "a"'}))
    assert world.states(1) == ["waiting"]
    world.reconfigure("b", cpus=8)
    assert len(world.running()) == 8


def test_a_member_that_is_resubmitted_does_not_wait_for_the_end_of_its_sweep():
    world = World(a=2)
    world.add([sweep(3000)])
    work_off(world, rounds=12, failing={"1.5"})
    world.control("resubmit", "1.5")
    assert world.states("1.5") == ["scheduled"]


def test_a_sweep_does_not_overtake_jobs_that_came_before_it():
    world = World(a=2)
    world.submit(count=200)
    world.add([sweep(200)])
    world.reconfigure("b", cpus=2)
    work_off(world)
    assert sum(isinstance(name, int) for name in list(world.starts)[:200]) > 190


def test_no_pilots_are_asked_for_members_that_have_left_their_range():
    world = World(a={"cpus": 1, "nodes": 30})
    world.silent.add("a")
    world.add([sweep(30)])
    for place in range(2, 30):
        world.agent.commands.apply(Action.CANCEL, f"1.{place}", world.now.wall)
    world.settle()
    world.advance(5)
    assert len(world.sizes()) == 2


def test_a_sweep_goes_on_while_most_of_its_window_is_held():
    world = World(a=2)
    world.add([sweep(420)])
    for place in range(50, 300):
        world.agent.commands.apply(Action.HOLD, f"1.{place}", world.now.wall)
    world.settle()
    while running := world.running():
        for pilot in world.pilots.values():
            for order in pilot.running():
                pilot.finish(order.attempt)
        world.settle()
    assert world.status(1).counts == {"done": 170, "held": 250} and not running


def test_a_sweep_still_travels_in_ranges_once_it_is_modified_or_has_a_member_cancelled():
    world = World(a=2)
    world.add([sweep(400)], hold=True)
    world.control("cancel", "1.399")
    world.modify(1, Memory=7, Priority=2)
    world.control("release", 1)
    assert len(world.jss.queue.ranges) > 300
    assert world.status("1.100").reason == ""
    work_off(world)
    assert world.status(1).counts == {"done": 399, "cancelled": 1}
    assert {(job.memory, job.priority) for job in map(world.description, ("1.0", "1.200", "1.398"))} == {(7, 2)}


def test_a_pilot_may_ask_for_the_inputs_of_a_member_of_a_slice():
    (run,), digest = sweep(300).runs, "1" * 64
    template = msgspec.structs.replace(run.template, inputs=(InputFile(name="in", sha256=digest, size=1),))
    world = World(a=2)
    world.add([Sweep((msgspec.structs.replace(run, template=template),))])
    work_off(world, rounds=4)
    gateway = SimpleNamespace(_scheduler=world.jss, _sandboxes=SimpleNamespace(input_path=str))
    request = p.GetAll(0, [digest], [max(world.jss.queue.ranges.placed)])
    assert list(Gateway._small_inputs(gateway, world.jss.pool.pilots[world.pilot_at("a")], request)) == [digest]


def test_values_that_are_no_plain_words_reach_their_members_among_ranges(orders):
    values = [*map(str, range(40)), "a b", "../x", "", '"$%s', *map(str, range(40, 120))]
    template = msgspec.structs.replace(sweep(2).runs[0].template.description, arguments="", argv=(mark(0),))
    world = World(a=2)
    world.add([Sweep((Run(Work(template), len(values), (Column(tuple(values)),)),))])
    work_off(world)
    assert {id_of(each): each.argv[1] for each in orders()} == {f"1.{n}": each for n, each in enumerate(values)}


def test_members_whose_values_decide_where_they_run_are_matched_one_by_one():
    world = World(a=2, b=2)
    condition = 'Requirements = other.Name == (int(Seed) % 2 == 0 ? "a" : "b"); Seed = "_PARAM_";'
    world.add([sweep(20, condition)])
    work_off(world)
    assert "".join(world.status(f"1.{place}").sites[0] for place in range(20)) == "ab" * 10
    assert not re.search("mstr", repr(world.questions))
