"""Sweeps, collections and DAGs: which members start, and what follows from a failure or a user's command."""

import random

import pytest

import jdl
from jdl.groups import Column, Edges, Graph, Node, Run, Sweep
from jdl.templates import OWN_ID, mark
from muster.messages.agent import ListMembers, Which
from muster.messages.work import Work
from muster_agent.api.queries import list_members
from tests.support.world import World

WORK = Work(jdl.JobDescription(executable="x"))


def sweep(count):
    template = jdl.JobDescription(executable="x", name=f"n{mark(0)}", argv=(mark(0),))
    return Sweep((Run(Work(template), count, (Column(start=10, length=count),)),))


def dag(text, nodes=None, **settings):
    """From "A>BC BC>D", with the settings of some nodes."""
    keys = sorted(set(text) - set("> "))
    links = [link.split(">") for link in text.split() if ">" in link]
    edges = tuple(Edges(*(tuple(map(keys.index, side)) for side in link)) for link in links)
    return Graph(
        "dag", tuple(Node(key, **{"job": WORK} | (nodes or {}).get(key, {})) for key in keys), edges, **settings
    )


def drain(world, failing=()):
    order = []
    while running := world.running():
        order.append(running[0])
        world.finish(running[0], code=int(running[0] in failing))
    return order


def stored_jobs(world):
    return world.agent_store.sql.execute("select count(*) from jobs").fetchone()[0]


def test_a_sweep_is_written_out_as_it_runs_and_cancelled_as_a_whole():
    world = World(a=2)
    world.add([sweep(1_000_000)])
    world.finish("1.0")
    assert stored_jobs(world) < 400
    assert world.running() == ["1.1", "1.2"]
    assert world.status(1).counts["done"] == 1 and sum(world.status(1).counts.values()) == 1_000_000
    assert (world.status("1.999999").name, world.status("1.999999").state) == ("n1000009", "waiting")
    assert world.job("1.1000000") is None
    assert world.control("cancel", 1) == ""
    assert (world.status(1).state, world.status(1).counts) == ("cancelled", {"done": 1, "cancelled": 999_999})
    assert world.states("1.1", "1.999999") == ["cancelled"] * 2
    assert stored_jobs(world) < 400 and not world.agent.queue.active


def test_members_get_their_own_values_and_the_number_of_their_submission():
    world = World(a=2)
    template = jdl.JobDescription(executable="x", argv=(f"{OWN_ID}.{mark(0)}",), numbered=True)
    column = Column(("a", 'b"'))
    world.add([Sweep((Run(Work(template), 2, (column,)),))])
    assert [order.argv[1] for order in world.pilots["pilot-0"].running()] == ["1.a", '1.b"']


def test_a_long_sweep_does_not_starve_a_later_job():
    world = World(a=1)
    world.add([sweep(1_000_000)])
    later = world.submit()
    for _ in range(300):
        world.finish(world.running()[0])
    assert world.states(later) == ["done"]


def test_a_member_is_found_by_key_place_or_uri():
    world = World(a=1)
    world.add([Graph("collection", (Node("a.b", WORK), Node("s", group=sweep(3)), Node("0", WORK)))])
    names = ["1.a.b", "1.s.2", "1.1.2", "1.0", world.status("1.a.b").uri, world.status("1.s.2").uri]
    assert [world.status(name).id for name in names] == ["1.a.b", "1.s.2", "1.s.2", "1.0", "1.a.b", "1.s.2"]
    assert [world.job(name) for name in ("1.", "1.a", "1.3", "1.s.3", "1.0.0", "1.-1", "2.0", ".")] == [None] * 8


def test_a_failure_stops_only_its_descendants_and_resubmit_runs_only_those():
    world = World(a=2)
    world.add([dag("A>BC B>D C>E D>F")])
    assert world.status("1.D").reason == "waiting for B"
    assert drain(world, failing={"1.B"}) == ["1.A", "1.B", "1.C", "1.E"]
    assert (world.status(1).state, world.status(1).counts) == ("failed", {"done": 3, "failed": 1, "aborted": 2})
    assert world.status("1.F").reason == "it depends on B, which did not succeed"
    assert world.control("resubmit", "1.F") == "it depends on B, which did not succeed; resubmit that"
    assert world.control("resubmit", 1) == ""
    assert drain(world) == ["1.B", "1.D", "1.F"]
    assert (world.status(1).state, world.status(1).counts, world.job("1.B").status.attempts) == ("done", {"done": 6}, 2)
    assert "it is done" in world.control("resubmit", 1)


@pytest.mark.parametrize("target", [1, "1.A"])
def test_a_failure_can_be_mended_while_the_rest_runs(target):
    world = World(a=2)
    world.add([dag("A>C B")])
    world.finish("1.A", code=1)
    assert world.control("resubmit", target) == ""
    assert drain(world) == ["1.A", "1.B", "1.C"]
    assert world.status(1).counts == {"done": 3} and world.starts["1.B"] == 1


def test_one_member_of_an_ended_sweep_is_run_again():
    world = World(a=2)
    world.add([sweep(3)])
    drain(world, failing={"1.0", "1.2"})
    world.control("resubmit", "1.2")
    assert drain(world) == ["1.2"]
    assert (world.status(1).state, world.status(1).counts) == ("failed", {"done": 2, "failed": 1})


def test_a_single_job_is_run_again_under_its_id():
    world = World(a=1)
    job = world.submit()
    assert "has not ended" in world.control("resubmit", job)
    world.finish(job, code=3)
    assert world.control("resubmit", job) == "" and world.status(job).exit_code is None
    world.finish(job)
    assert (world.job(job).state, world.job(job).status.attempts) == ("done", 2)


def test_a_failed_program_is_run_again_as_often_as_it_asks():
    world = World(a=1)
    world.add([Work(jdl.JobDescription(executable="x", failure_retries=2))])
    assert drain(world, failing={1}) == [1, 1, 1] and world.states(1) == ["failed"]


def test_priorities_and_throttles():
    world = World(a=8)
    nodes = {"A": {"category": "x"}, "B": {"category": "x", "priority": 5}, "D": {"priority": 1}}
    world.add([dag("ABCDE", nodes, max_running=3, limits={"x": 1})])
    assert world.running() == ["1.B", "1.C", "1.D"]
    world.finish("1.C")
    assert world.running() == ["1.B", "1.D", "1.E"]
    world.finish("1.B")
    assert world.running() == ["1.A", "1.D", "1.E"]


def test_a_held_group_starts_nothing_more_until_it_is_released():
    world = World(a=1)
    world.add([sweep(1000)])
    assert world.control("hold", 1) == ""
    assert drain(world) == ["1.0"]
    assert world.job(1).settled and world.status(1).counts == {"held": 999, "done": 1}
    assert world.control("release", "1.999") == "its group, 1, is held; release that"
    world.control("release", 1)
    assert world.running() == ["1.1"] and world.states(1) == ["running"]


def test_undoing_a_groups_hold_does_not_run_again_a_member_whose_retries_are_used_up():
    world = World(a=1)
    once = Work(jdl.JobDescription(executable="x", retry_count=0))
    world.add([Graph("collection", (Node("0", once), Node("1", once)))])
    world.control("hold", 1)
    world.end_pilot("pilot-0")
    world.settle()
    world.control("release", 1)
    assert drain(world) == ["1.1"] and world.status("1.0").reason_code == "retries_exhausted"
    world.control("release", 1)
    assert drain(world) == ["1.0"] and world.states(1) == ["done"]


def test_a_group_is_held_when_only_a_held_member_stands_in_its_way():
    world = World(a=2)
    world.add([dag("A>B B>C")])
    world.control("hold", "1.B")
    assert world.states(1) == ["running"]
    assert drain(world) == ["1.A"]
    assert world.job(1).settled and world.status(1).reason == "1.B is held: held by its user"
    world.control("release", "1.B")
    assert drain(world) == ["1.B", "1.C"] and world.states(1) == ["done"]


def test_a_member_is_cancelled_before_it_is_ready():
    world = World(a=1)
    world.add([dag("A>B B>C")])
    world.control("hold", "1.C")
    world.control("cancel", "1.B")
    assert world.states("1.B", "1.C") == ["cancelled", "aborted"]
    assert drain(world) == ["1.A"] and world.status(1).counts == {"done": 1, "aborted": 1, "cancelled": 1}


def test_a_node_whose_retries_run_out_is_aborted_where_a_job_would_be_held():
    world = World(a=2)
    once = Work(jdl.JobDescription(executable="x", retry_count=0))
    world.add([dag("A>B", {"A": {"job": once}}), Graph("collection", (Node("0", once),))])
    world.end_pilot("pilot-0")
    world.settle()
    assert world.states(1, "1.A", "1.B", 2, "2.0") == ["failed", "aborted", "aborted", "held", "held"]


def test_a_waiting_group_says_what_its_members_lack():
    world = World(a=1)
    world.add([Graph("collection", (Node("0", Work(jdl.read_job('Executable="x"; Requirements=false').description)),))])
    assert (world.status(1).reason_code, world.status(1).reason[:4]) == ("no_match", "1.0:")


def test_members_are_listed_in_pages():
    world = World(a=2)
    world.add([sweep(1000)])
    world.finish("1.0")
    world.finish("1.1", code=1)

    def page(*how):
        group = world.agent.workflows.groups.of(world.job(1))
        members, following = list_members(group, world.agent_store, ListMembers("1", *how))
        return [member.membership.place for member in members], following

    assert page(Which.ALL, 997, 2) == ([997, 998], 999) and page(Which.ALL, 999, 2) == ([999], None)
    assert page(Which.NOTABLE) == ([1, 2, 3], None)
    assert page(Which.BEGUN, 900) == ([], None)


@pytest.mark.parametrize("seed", range(40))
def test_any_dag_runs_each_node_once_and_after_its_parents_whatever_is_done_to_it(seed):
    chance, size = random.Random(seed), 12
    cuts = (chance.randrange(1, size) for _ in range(8))
    edges = [
        Edges(tuple(chance.choices(range(cut), k=2)), tuple(chance.choices(range(cut, size), k=2))) for cut in cuts
    ]
    bodies = [{"job": WORK}] * 4 + [{"group": sweep(2)}, {"group": dag("A>B")}, {}]
    nodes = tuple(Node(f"n{n}", category=chance.choice("xy"), **chance.choice(bodies)) for n in range(size))
    names = [1, *(f"1.n{n}{inner}" for n in range(size) for inner in ("", ".0", ".1"))]
    world, succeeded = World(a=3), []
    world.add([Graph("dag", nodes, tuple(edges), limits={"x": 2})])

    def finish(name, code):
        place = int(name.split(".")[1][1:])
        parents = [f"1.n{parent}" for edge in edges if place in edge.children for parent in edge.parents]
        assert set(world.states(*parents)) <= {"done"}
        if not code:
            succeeded.append(name)
        world.finish(name, code=code)

    for _ in range(40):
        if chance.random() < 0.15:
            world.restart_agent()
            world.settle()
        if chance.random() < 0.6:
            world.control(
                chance.choice(["cancel", "hold", "release", "resubmit"]), chance.choice(names[:1] * 9 + names)
            )
        if running := world.running():
            finish(chance.choice(running), int(chance.random() < 0.25))
        states = world.states(*(f"1.n{n}" for n in range(size)))
        assert world.status(1).counts == {state: states.count(state) for state in states}
    for _ in range(2):
        world.control("release", 1)
        world.control("resubmit", 1)
        while running := world.running():
            finish(running[0], 0)
    assert world.status(1).counts == {"done": size} and not world.agent.queue.active
    assert len(set(succeeded)) == len(succeeded) == sum(n.group.size if n.group else bool(n.job) for n in nodes)


def test_a_member_whose_ancestor_failed_is_not_run_again_by_itself():
    world = World(a=1)
    world.add([dag("A>B B>C")])
    world.control("cancel", "1.C")
    world.finish("1.A", code=1)
    assert world.control("resubmit", "1.C") == "it depends on A, which did not succeed; resubmit that"
    assert [world.agent.commands.apply("resubmit", name, world.now.wall) for name in ("1.A", "1.C")] == ["", ""]
    world.settle()
    assert drain(world) == ["1.A", "1.B", "1.C"] and world.states(1) == ["done"]
