"""Nodes that wait for their parents in the JSS, or follow them to a pilot: only the speed may differ."""

import base64
import hashlib
import random

import pytest
from msgspec.structs import replace

import jdl
from jdl.groups import Edges, Graph, Import, Node, Script
from jss.pilot import messages as p
from muster.messages.work import Work
from muster_agent.model import Prepare
from muster_agent.storage import recovery
from tests.agent.workflows.test_groups import WORK, dag, drain, sweep
from tests.support.world import World, id_of

SCRIPT = Script(("script",))


def work(**fields):
    return Work(replace(WORK.description, **fields))


ONCE = {"job": work(retry_count=0)}
WRITES = {"job": work(output_sandbox=("*",))}


def chain(length):
    nodes = tuple(Node(f"n{place}", WORK) for place in range(length))
    return Graph("dag", nodes, tuple(Edges((place,), (place + 1,)) for place in range(length - 1)))


def started(*bodies, **sites):
    world = World(**sites or {"a": 2})
    world.add(list(bodies))
    return world


def waiting_in_jss(world):
    return [each.order.label for each in world.jss.queue.dispatches.values() if each.order.after]


def following(world):
    return [each.order.label for each in world.jss.queue.dispatches.values() if each.order.after and each.parts]


def history(world, job):
    return [event.event for event in world.events(job) if event.job]


def files(**contents):
    return [
        p.Output(name, 2 + index, len(data), hashlib.sha256(data).hexdigest(), content=base64.b64encode(data).decode())
        for index, (name, data) in enumerate(contents.items())
    ]


def inputs_of(world, job):
    (order,) = (each for pilot in world.pilots.values() for each in pilot.running() if id_of(each) == job)
    return {each.name: each.size for each in order.inputs}


def expire_followers(world):
    for pilot in world.pilots.values():
        pilot.followers.give_back(pilot.followers.waiting)
    world.settle()


def test_a_dag_runs_to_its_end_with_no_word_from_the_agent():
    world = started(dag("A>BC BC>D"))
    assert [(each.state, each.reason) for each in map(world.status, ("1.B", "1.D"))] == [
        ("waiting", "waiting for A"),
        ("waiting", "waiting for B, C"),
    ]
    assert world.status(1).counts == {"running": 1, "waiting": 3} and world.claimed() == 1
    world.away.add("agent")
    world.finish("1.A")
    assert world.running() == ["1.B", "1.C"]
    assert drain(world) == ["1.B", "1.C", "1.D"]
    world.away.clear()
    world.settle()
    assert world.status(1).counts == {"done": 4} and not world.agent.queue.active
    for node in ("1.B", "1.C", "1.D"):
        assert history(world, node) == history(world, "1.A") and world.status(node).attempts == 1


def test_a_chain_runs_in_its_pilot_with_no_word_from_the_jss():
    world = started(chain(100))
    world.cut(tag := world.pilot_at("a"))
    world.away.add(tag)
    assert drain(world) == [f"1.n{place}" for place in range(100)]
    world.away.clear()
    world.settle()
    assert world.status(1).counts == {"done": 100} and set(world.starts.values()) == {1}


def test_only_so_much_of_a_long_chain_is_sent_ahead():
    world = started(chain(300))
    assert len(waiting_in_jss(world)) == 100
    world.finish("1.n0")
    assert waiting_in_jss(world)[-1] == "1.n101"


@pytest.mark.parametrize(
    ("nodes", "settings"),
    [
        ({"A": {"post": SCRIPT, "folder": "/"}}, {}),
        ({"A": {"job": None, "group": sweep(2)}}, {}),
        ({"A": {"abort_on": 0}}, {}),
        ({"B": {"pre": SCRIPT, "folder": "/"}}, {}),
        ({"B": {"category": "big"}}, {"limits": {"big": 1}}),
        ({"B": {"job": work(start_time=2e9)}}, {}),
        ({"B": {"job": work(starts_held=True)}}, {}),
        ({"B": {"job": Work(jdl.read_job('Executable = "x"; JobType = "MPI"; CPUNumber = 2;').description)}}, {}),
        ({"B": {"job": Work(jdl.read_job('Executable = "x"; UniqueResources = {"lens"};').description)}}, {}),
        ({}, {"max_running": 1}),
    ],
)
def test_a_node_whose_start_needs_a_decision_stays_with_the_agent(nodes, settings):
    world = started(dag("A>B", nodes, **settings))
    assert world.running() and not waiting_in_jss(world)


def test_a_waiting_child_calls_for_no_pilot_and_times_out_of_nothing():
    wide = Work(jdl.read_job('Executable = "x"; CPUNumber = 4; SubmissionTimeout = 5;').description)
    world = started(dag("A>B", {"B": {"job": wide}}), a=1, b=4)
    world.advance(5000)
    assert waiting_in_jss(world) == ["1.B"] and [each.site for each in world.pilots.values()] == ["a"]
    world.finish("1.A")
    assert world.running() == ["1.B"]


def test_a_waiting_child_is_matched_again_when_the_sites_change():
    picky = Work(jdl.read_job('Executable = "x"; Requirements = other.Colour == "red";').description)
    world = started(dag("A>B", {"B": {"job": picky}}), a=1, b={"cpus": 1, "attributes": {"Colour": "red"}})
    assert waiting_in_jss(world) == ["1.B"]
    world.reconfigure("b", cpus=1, attributes={"Colour": "blue"})
    world.finish("1.A")
    assert not world.running() and world.status("1.B").reason_code == "no_match"


def test_a_child_joins_the_queue_behind_work_that_came_while_it_waited():
    world = started(dag("A>B"), a=1)
    expire_followers(world)
    world.advance(10)
    world.submit()
    world.advance(10)
    assert drain(world) == ["1.A", 2, "1.B"]


def test_no_child_follows_its_parent_past_work_that_waits():
    world = World(a=1)
    world.add([dag("A>B"), WORK])
    assert waiting_in_jss(world) == ["1.B"] and not following(world)


def test_a_follower_is_the_repeatable_only_child_of_a_parent_with_nothing_to_deliver():
    world = started(dag("A>B C>D E>FG H>I", {"B": ONCE, "C": WRITES}), a=4)
    assert len(waiting_in_jss(world)) == 5 and following(world) == ["1.I"]


def test_followers_of_slow_jobs_come_back_once_and_go_again_after_a_quick_one():
    world = started(dag("A>B B>C C>D"))
    expire_followers(world)
    world.finish("1.A")
    assert world.running() == ["1.B"] and not following(world)
    world.finish("1.B", runtime=0.001)
    assert following(world) == ["1.D"]
    drain(world)
    assert history(world, "1.D") == history(world, "1.A")


def test_an_interactive_job_gets_the_slot_once_the_follower_has_come_back():
    world = started(dag("A>B"), a=1)
    world.submit("Interactive = true;")
    expire_followers(world)
    assert world.running() == [2] and world.states("1.A", "1.B") == ["suspended", "waiting"]


@pytest.mark.parametrize("child", [{}, ONCE])
def test_the_children_of_a_failed_node_never_start_and_run_when_it_is_resubmitted(child):
    world = started(dag("A>B B>C", {"B": child}))
    world.finish("1.A", code=1)
    assert (world.status("1.C").reason_code, world.status(1).counts) == ("parent_failed", {"failed": 1, "aborted": 2})
    assert world.events("1.B")[-2].details["reason"] == "it was sent ahead, but 1.A has not succeeded"
    assert world.control("resubmit", "1.A") == ""
    assert drain(world) == ["1.A", "1.B", "1.C"]
    assert (world.status("1.C").attempts, world.status(1).state) == (1, "done")


@pytest.mark.parametrize(("code", "expected"), [(0, ["1.B"]), (1, [])])
def test_a_child_that_is_on_its_way_when_its_parent_ends_starts_only_if_that_is_done(code, expected):
    world = started(dag("A>B"))
    world.control("hold", "1.B")
    world.away.add("agent")
    world.finish("1.A", code=code)
    world.control("release", "1.B")
    world.restart_agent()
    world.settle()
    assert history(world, "1.B").count("Accepted") == 2 and world.running() == expected


@pytest.mark.parametrize("certain", [True, False])
def test_a_pilot_that_dies_with_a_chain_costs_only_the_running_node_a_retry(certain):
    world = started(dag("A>B B>C"))
    world.finish("1.A")
    world.end_pilot(world.pilot_at("a"), certain)
    world.settle()
    assert drain(world) == ["1.B", "1.C"]
    assert [(each.status.attempts, each.retries.retries) for each in map(world.job, ("1.B", "1.C"))] == [(2, 1), (1, 0)]


@pytest.mark.parametrize("is_parents_result_lost", [False, True])
def test_a_childs_result_counts_only_if_its_parents_arrives_too(is_parents_result_lost):
    world = started(dag("A>B"))
    pilot = world.pilots[tag := world.pilot_at("a")]
    world.cut(tag)
    world.away.add(tag)
    drain(world)
    parents = pilot.news.pop(1)
    world.away.clear()
    world.settle()
    assert world.states("1.A", "1.B") == ["running", "waiting"]
    world.from_pilot(tag, p.Finished(1, p.Cause.FAULT, None, "lost") if is_parents_result_lost else parents[-1])
    world.settle()
    assert drain(world) == (["1.A", "1.B"] if is_parents_result_lost else [])
    assert world.status(1).state == "done" and world.status("1.B").attempts == world.starts["1.B"]
    assert world.job("1.B").retries.retries == 0


def test_a_journal_that_lacks_a_node_voids_the_results_of_those_after_it():
    world = started(dag("A>B B>C"))
    pilot = world.pilots[tag := world.pilot_at("a")]
    world.cut(tag)
    world.away.add(tag)
    drain(world)
    pilot.started.remove(2)
    world.end_pilot(tag)
    world.settle()
    assert drain(world) == ["1.B", "1.C"] and world.status(1).state == "done"


@pytest.mark.parametrize("held", ["1", "1.B"])
def test_a_hold_keeps_a_child_from_starting(held):
    world = started(dag("A>B B>C"))
    assert world.control("hold", held) == "" and not waiting_in_jss(world)
    world.finish("1.A")
    assert not world.running() and world.states("1.B", "1.C") == ["held", "held" if held == "1" else "waiting"]
    assert world.control("release", held) == ""
    assert drain(world) == ["1.B", "1.C"]


def test_a_child_that_is_released_early_still_waits_for_its_parent():
    world = started(dag("A>B"))
    world.control("hold", "1.B")
    world.control("release", "1.B")
    assert world.running() == ["1.A"] and world.status("1.B").reason == "waiting for A"
    assert drain(world) == ["1.A", "1.B"]


def test_a_cancelled_child_blocks_its_own_children_and_spares_its_parent():
    world = started(dag("A>B B>C"))
    assert world.control("cancel", "1.B") == ""
    assert world.states("1.A", "1.B", "1.C") == ["running", "cancelled", "aborted"]
    assert drain(world) == ["1.A"] and not world.jss.queue.dispatches


@pytest.mark.parametrize("job", ["1", "1.B"])
def test_a_child_runs_as_it_was_modified(job):
    world = started(dag("A>B"))
    assert world.modify(job, WallTime=77) == ""
    assert world.status("1.B").reason == "waiting for A"
    world.finish("1.A")
    assert [order.wall_time for order in world.pilots["pilot-0"].running()] == [77]


def test_a_restored_agent_starts_no_child_before_its_parent():
    world = started(dag("A>B"))
    world.away.add("jss")
    world.control("hold", "1.B")
    store = world.agent_store
    store.commit(recovery.hold_all(store.active_jobs(), store.uri_prefix, world.now.wall))
    world.away.clear()
    world.restart_agent()
    world.control("release", "1.B")
    assert world.running() == ["1.A"] and world.status("1.B").reason == "waiting for A"


def test_the_jss_gives_a_child_its_parents_outputs_by_default_or_by_name():
    nodes = {"A": WRITES, "B": WRITES, "C": WRITES, "D": {"imports": (Import(0, "own"),)}}
    world = started(dag("AB>C C>D", nodes))
    world.away.add("agent")
    world.finish("1.A", outputs=files(same=b"=", clash=b"a", own=b"only A's"))
    world.restart_jss()
    world.settle()
    world.finish("1.B", outputs=files(same=b"=", clash=b"bb"))
    assert inputs_of(world, "1.C") == {"same": 1, "A/clash": 1, "B/clash": 2, "own": 8}
    world.finish("1.C", outputs=files(other=b"c"))
    assert inputs_of(world, "1.D") == {"own": 8} and not world.node_tasks


@pytest.mark.parametrize("written", [{}, {"x": b"x"}])
def test_the_agent_gathers_the_inputs_of_a_child_that_lacks_one_or_runs_again(written):
    world = started(dag("A>B", {"A": WRITES, "B": {"imports": (Import(0, "x"),)}}))
    world.finish("1.A", outputs=files(**written))
    assert world.running() == ["1.B"] * len(written)
    world.end_pilot(world.pilot_at("a"))
    world.settle()
    assert not world.running() and [type(task) for task in world.node_tasks] == [Prepare]
    assert world.job("1.B").retries.retries == len(written)


@pytest.mark.parametrize("seed", range(40))
def test_whatever_happens_a_node_starts_only_after_its_parents_have_succeeded(seed):
    chance = random.Random(seed)
    parents = {child: chance.sample(range(child), min(child, chance.choice([1, 1, 2]))) for child in range(1, 7)}
    nodes = tuple(Node(str(n), work(retry_count=chance.choice([0, 9, 9])), retries=n % 2) for n in range(7))
    edges = tuple(Edges(tuple(some), (child,)) for child, some in parents.items())
    world, succeeded = started(Graph("dag", nodes, edges), a=2, b=1), set()

    def finish(code):
        if running := world.running():
            job = chance.choice(running)
            succeeded.update(() if code else [job])
            world.finish(job, code=code, runtime=chance.choice([0, 1]))

    def command():
        job = chance.choice(["1", *(f"1.{n}" for n in range(7))])
        action = chance.choice(["hold", "release", "release", "cancel", "resubmit", "resubmit", "modify"])
        if action == "modify":
            world.modify(job, Priority=chance.randint(1, 3))
        else:
            world.control(action, job, force=chance.random() < 0.3)

    def crash():
        world.end_pilot(chance.choice([*world.pilots, ""]), chance.random() < 0.5)

    def deafen():
        world.away = set(chance.sample(["agent", "jss", *world.pilots], chance.randint(0, 1)))
        for tag in world.pilots if "jss" in world.away else world.away & world.pilots.keys():
            world.cut(tag)

    acts = [lambda: finish(0)] * 4 + [lambda: finish(1), command, command, command, crash, deafen, deafen]
    for _ in range(40):
        chance.choice([*acts, world.restart_agent, world.restart_jss, lambda: expire_followers(world)])()
        world.settle()
        for job in world.running():
            assert all(f"1.{parent}" in succeeded for parent in parents.get(int(job[2:]), ()))
        for child in (each for each in parents if world.job(f"1.{each}").state in ("running", "done")):
            assert all(world.job(f"1.{parent}").state == "done" for parent in parents[child])
        assert sum(world.status(1).counts.values()) == 7
    world.away.clear()
    for _ in range(3):
        world.advance(10)
        world.control("release", 1)
        world.control("resubmit", 1)
        drain(world)
    assert world.status(1).counts == {"done": 7} and not world.jss.queue.dispatches and not world.agent.queue.active


def test_the_history_of_a_node_whose_parent_fails_ends_with_that():
    world = started(chain(3))
    world.finish("1.n0", code=1)
    for name in ("1.n1", "1.n2"):
        last = world.events(name)[-1]
        assert (last.event, last.details["state"], last.details["code"]) == ("Done", "aborted", "parent_failed")


def test_a_node_is_not_recorded_as_starting_before_its_parent_ended():
    world = started(chain(2))
    pilot = world.pilots[world.pilot_at("a")]
    world.advance(5)
    parent, child = world.jss.queue.dispatches
    for attempt in (parent, child):
        world.from_pilot(pilot.tag, p.Finished(attempt, p.Cause.EXIT, 0, time=world.now.wall + attempt, runtime=1))
    world.settle()
    assert world.job("1.n1").status.started_at >= world.job("1.n0").status.ended_at
