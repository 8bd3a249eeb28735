"""A job whose software cannot be had at a site goes elsewhere at no cost, or waits for its user with one reason."""

from collections import Counter

import pytest

from jss.pilot import messages as p
from muster.messages.work import PythonEnvironment
from muster.submission.members import with_each_job
from muster.submission.prepare import Preparation
from muster.submission.python_environment import with_environment
from tests.support.world import FakePilot, World

JOB = 'Executable = "x"; RetryCount = 0; ShallowRetryCount = 0;'
SWEEP = 'JobType = "Parametric"; Parameters = 80; Executable = "x"; Arguments = "_PARAM_"; ShallowRetryCount = 0;'
MPI = f'{JOB} JobType = "MPI"; CPUNumber = 2;'
NODE = f"[description = [{JOB}]]"
DAG = f'Type = "DAG"; Nodes = [a = {NODE}; b = {NODE};]; Dependencies = {{{{a, b}}}};'


@pytest.fixture
def world(monkeypatch):
    world, accept = World(a=2, b=2), FakePilot.accept
    world.lacking, world.tries = {"a"}, Counter()

    def accept_or_fail(pilot, order):
        accept(pilot, order)
        if order.python and pilot.site in world.lacking:
            world.tries[pilot.site] += 1
            pilot.started.add(order.attempt)
            pilot.finish(order.attempt, p.Cause.SOFTWARE, None, started=False)

    monkeypatch.setattr(FakePilot, "accept", accept_or_fail)
    return world


def submit(world, text):
    python = PythonEnvironment("key", ((11, 0, 99),), ())
    return world.add([with_each_job(Preparation().work(text), lambda work: with_environment(work, python))])


def work_off(world, job):
    for _ in range(1000):
        if world.job(job).settled:
            break
        for pilot in list(world.pilots.values()):
            for order in pilot.running():
                pilot.finish(order.attempt, runtime=0.001)
        world.settle()
    return world.status(job)


@pytest.mark.parametrize("text", [JOB, SWEEP, MPI, DAG], ids=["job", "sweep", "mpi", "dag"])
def test_the_other_site_runs_it_and_no_retry_is_used(world, text):
    status = work_off(world, submit(world, text))
    assert (status.state, status.sites) == ("done", ["b"])
    assert 1 <= world.tries["a"] <= 10 and set(world.starts.values()) == {1}


@pytest.mark.parametrize("text", [JOB, SWEEP, MPI], ids=["job", "sweep", "mpi"])
@pytest.mark.parametrize("action", ["release", "resubmit"])
def test_with_no_site_left_it_is_held_until_its_user_acts(world, text, action):
    world.lacking = {"a", "b"}
    status = work_off(world, job := submit(world, text))
    assert (status.state, status.reason_code, status.attempts) == ("held", "software", 0)
    assert status.reason == "at sites a, b, why"
    assert status.counts in (None, {"held": 80}) and world.tries.total() <= 20
    assert [event.event for event in world.events(job)].count("Hold") == 1
    world.restart_agent()
    world.advance(100)
    assert world.status(job) == status and not world.claimed()
    world.lacking = {"b"}
    assert not world.control(action, job)
    assert (work_off(world, job).state, world.status(job).sites) == ("done", ["a"])


def test_a_node_is_aborted_and_runs_when_its_dag_is_resubmitted(world):
    world.lacking = {"a", "b"}
    dag = submit(world, DAG)
    assert work_off(world, dag).state == "failed"
    node = world.status(f"{dag}.a")
    assert (node.state, node.reason_code, node.attempts) == ("aborted", "software", 0)
    world.lacking = set()
    world.control("resubmit", dag)
    assert work_off(world, dag).state == "done"
