"""DAGMan's meanings: scripts, retries, aborts and the FINAL node."""

import pytest

from jdl.groups import Deferred, Script
from jss.pilot.messages import Cause
from muster.messages.jss import Ended, Outcome
from muster_agent.model import Prepare, RunScript, StopScript
from tests.agent.workflows.test_groups import WORK, dag, drain, sweep
from tests.support.world import World

PRE, POST = Script(("pre", "$JOB", "$retry")), Script(("post", "$RETURN", "$PRE_SCRIPT_RETURN", "x$JOB"))
LATE = {"job": None, "deferred": Deferred("a.sub")}


def start(text, **nodes):
    world = World(a=4)
    world.add([dag(text, nodes)])
    return world


def end_script(world, code=0):
    task = world.node_tasks.pop(0)
    assert isinstance(task, RunScript)
    nodes = world.agent.workflows.nodes
    nodes.script_ended(nodes.awaiting(task.job, task.step), code, "", world.now.wall)
    world.settle()
    return " ".join(task.argv)


def read_as(world, body):
    task = world.node_tasks.pop(0)
    assert isinstance(task, Prepare)
    nodes = world.agent.workflows.nodes
    nodes.prepared(nodes.awaiting(task.job, task.step), body, world.now.wall)
    world.settle()
    return task.macros


@pytest.mark.parametrize(
    ("ending", "returned"),
    [({"code": 0}, 0), ({"code": 7}, 7), ({"cause": Cause.SIGNAL, "code": 137}, -9)],
)
@pytest.mark.parametrize("code", [0, 1])
def test_the_post_script_decides(ending, returned, code):
    world = start("A>B", A={"pre": PRE, "post": POST})
    assert not world.running() and end_script(world) == "pre A 0"
    world.finish("1.A", **ending)
    assert not world.running() and world.states("1.A") == ["running"]
    assert end_script(world, code) == f"post {returned} 0 x$JOB"
    assert world.states("1.A", "1.B") == (["failed", "aborted"] if code else ["done", "running"])


def test_after_a_failed_pre_script_nothing_runs():
    world = start("A", A={"pre": PRE, "post": POST})
    end_script(world, 2)
    assert (world.status("1.A").reason, world.node_tasks, world.starts) == ("its PRE script ended with code 2", [], {})


def test_a_node_that_never_started_has_not_failed_when_its_post_script_says_so():
    world = start("A", A=LATE | {"post": POST})
    world.node_tasks.clear()
    world.agent.workflows.nodes.refused(world.job("1.A"), "a.sub is wrong", world.now.wall)
    world.settle()
    assert end_script(world, 1).startswith("post -1001")
    assert (world.status("1.A").state, world.status("1.A").reason_code) == ("aborted", "refused")


def test_nodes_from_the_web_may_have_relative_and_absolute_folders(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    world = start("A B", A=LATE | {"folder": "."}, B=LATE | {"folder": "/home/data"})
    assert world.status(1).folder == "/home"
    assert [task.node.folder for task in world.node_tasks] == ["/home/ada", "/home/data"]


def test_a_job_whose_launcher_was_killed_before_it_started_is_tried_again():
    world = World(a=1)
    world.away.add("jss")
    job = world.job(world.submit("RetryCount = 0;"))
    killed = Ended(
        world.status(1).uri, job.dispatch.number, 0, Outcome.FAILED, "mpi_launcher", "mpiexec was killed", 137
    )
    world.agent.monitor.on_notice(killed, world.now.wall)
    assert (job.state, job.retries.shallow_retries) == ("waiting", 1)


def test_pre_skip():
    world = start("A>B", A={"pre": PRE, "post": POST, "pre_skip": 3})
    end_script(world, 3)
    assert drain(world) == ["1.B"] and world.states(1) == ["done"] and not world.node_tasks


def test_a_deferred_script_runs_again_later():
    world = start("A", A={"pre": Script(("pre",), defer_code=4, defer_seconds=30)})
    end_script(world, 4)
    assert world.node_tasks[0].delay == 30
    end_script(world)
    assert world.running() == ["1.A"]


def test_a_retry_is_of_the_whole_node():
    world = start("A", A={"pre": PRE, "retries": 2})
    assert end_script(world, 1) == "pre A 0"
    for number in (1, 2):
        assert end_script(world) == f"pre A {number}"
        world.finish("1.A", code=1)
    assert world.states(1, "1.A") == ["failed"] * 2 and not world.node_tasks


def test_unless_exit():
    world = start("A", A={"retries": 5, "unless_exit": 2})
    world.finish("1.A", code=1)
    world.finish("1.A", code=2)
    assert (world.job("1.A").state, world.starts["1.A"]) == ("failed", 2)


@pytest.mark.parametrize(("returns", "state", "code"), [(None, "failed", 3), (0, "done", 0), (9, "failed", 9)])
def test_an_abort_overrides_retries_and_ends_the_other_nodes(returns, state, code):
    world = start("A B>C", A={"retries": 5, "abort_on": 3, "abort_return": returns})
    world.finish("1.A", code=3)
    assert (world.job(1).state, world.job(1).status.exit_code) == (state, code)
    assert world.states("1.A", "1.B", "1.C") == ["failed", "aborted", "aborted"] and not world.running()


@pytest.mark.parametrize(
    ("trouble", "status", "state"),
    [
        (lambda world: drain(world), "0 0", "done"),
        (lambda world: world.finish("1.A", code=1), "2 1", "done"),
        (lambda world: world.finish("1.A", code=3), "3 1", "done"),
        (lambda world: world.control("cancel", 1), "4 0", "cancelled"),
    ],
)
def test_the_final_node_runs_last_and_its_result_is_the_dags(trouble, status, state):
    world = start("A>B F", A={"abort_on": 3}, F={"final": True, "pre": Script(("s", "$DAG_STATUS", "$FAILED_COUNT"))})
    assert world.running() == ["1.A"] and not world.node_tasks
    trouble(world)
    assert end_script(world) == f"s {status}"
    assert drain(world) == ["1.F"] and world.states(1) == [state]


def test_the_final_node_runs_again_after_a_resubmission():
    world = start("A F", F={"final": True})
    assert drain(world, failing={"1.A"}) == ["1.A", "1.F"]
    world.control("resubmit", 1)
    assert drain(world, failing={"1.F"}) == ["1.A", "1.F"] and world.states(1) == ["failed"]


def test_nodes_that_are_marked_done_or_do_nothing():
    world = start("A>B B>C", A={"done": True}, B={"job": None})
    assert drain(world) == ["1.C"] and world.status(1).counts == {"done": 3}


def test_cancelling_stops_a_script_and_runs_no_other():
    world = start("A B", A={"pre": PRE}, B={"post": POST})
    [script] = world.node_tasks
    world.control("cancel", 1)
    assert world.node_tasks[1:] == [StopScript(script.job, script.step)]
    assert world.status(1).counts == {"cancelled": 2}


def test_a_new_agent_takes_up_the_same_node_tasks(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    world = start("A B C", A={"pre": PRE}, B={"post": POST}, C=LATE)
    world.finish("1.B")
    before = sorted(world.node_tasks, key=lambda task: task.job)
    world.restart_agent()
    world.settle()
    assert world.node_tasks == before and len(before) == 3


def test_the_jobs_of_one_submit_file_fail_together_and_are_retried_together():
    world = start("A", A={**LATE, "retries": 1})
    assert read_as(world, sweep(3))["RETRY"] == "0"
    world.finish("1.A.0")
    world.finish("1.A.1", code=5)
    assert not world.running()
    assert read_as(world, sweep(3))["RETRY"] == "1"
    world.finish("1.A.0")
    world.finish("1.A.1", code=5)
    assert (world.job("1.A").status.exit_code, world.status("1.A").counts) == (
        5,
        {"done": 1, "failed": 1, "aborted": 1},
    )
    world.control("resubmit", 1)
    read_as(world, sweep(3))
    assert drain(world) == ["1.A.1", "1.A.2"] and world.states(1) == ["done"]


@pytest.mark.parametrize(("rewritten", "order"), [("X>Y", ["1.A.Y"]), ("X>Z", ["1.A.X", "1.A.Z"])])
def test_a_sub_dag_that_is_retried_goes_on_where_it_stopped_unless_it_has_other_nodes(rewritten, order):
    world = start("A", A={**LATE, "retries": 1})
    read_as(world, dag("X>Y"))
    drain(world, failing={"1.A.Y"})
    read_as(world, dag(rewritten))
    assert drain(world) == order and world.states(1) == ["done"]


def test_a_node_may_be_a_group_at_one_try_and_a_job_at_the_next():
    world = start("A", A={**LATE, "retries": 2})
    for body, ran in ((sweep(2), "1.A.0"), (WORK, "1.A"), (sweep(2), "1.A.0")):
        read_as(world, body)
        assert drain(world, failing={ran}) == [ran]
    assert world.states(1) == ["failed"]


def test_a_dag_that_holds_itself_comes_to_an_end():
    world = start("A", A=LATE)
    while world.node_tasks:
        read_as(world, dag("A", {"A": LATE}))
    assert "nested 20 deep" in world.status(1).reason


def test_a_post_script_that_fails_does_not_hide_why_the_job_did():
    world = start("A", A={"post": POST, "unless_exit": 1, "retries": 3})
    world.finish("1.A", cause=Cause.SIGNAL, code=137)
    end_script(world, 1)
    status = world.status("1.A")
    assert (status.state, status.reason_code) == ("failed", "signal") and "; then its POST script" in status.reason
