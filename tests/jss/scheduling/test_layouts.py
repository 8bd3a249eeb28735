"""Jobs that say how their CPUs must lie on hosts."""

import itertools
import random

import pytest

import jdl
from jdl import JobDescription
from jss.api import job_submit
from muster.errors import InvalidJob
from muster.messages import jss as m
from muster.messages.broker import Layout, Member, ResourceSet
from muster.messages.direct import Turn
from muster.messages.work import Work
from tests.support.harness import require_mpi
from tests.support.jss_client import JSSClient
from tests.support.world import World

KEYS = itertools.count()


def submit(world, ranks=0, **fields):
    job = JobDescription(executable="x", mpi=bool(ranks), cpu_number=ranks or 1, **fields)
    receipt = world.agent.queue.add(f"key {next(KEYS)}", "", [Work(job)], False, world.now.wall)
    world.settle()
    return receipt.first


def parts(world, job):
    orders = (order for pilot in world.pilots.values() for order in pilot.running())
    return sorted((each for each in orders if each.environment["MUSTER_JOB_ID"] == str(job)), key=lambda e: e.part)


@pytest.mark.parametrize(
    ("fields", "cpus", "ranks"),
    [
        ({"ranks": 4, "hosts": 3}, [2, 1, 1], [2, 1, 1]),
        ({"ranks": 10, "cpus_per_host": 4}, [4, 4, 2], [4, 4, 2]),
        ({"ranks": 6, "cpus_per_host": 2}, [3, 3], [3, 3]),
        ({"ranks": 3, "cpus_per_rank": 2, "hosts": 2}, [4, 2], [2, 1]),
        ({"ranks": 3, "hosts": 2, "whole_nodes": True}, [4, 4], [2, 1]),
        ({"ranks": 2, "hosts": 2, "whole_nodes": True, "flavour": "plain"}, [4, 4], [4, 4]),
        ({"whole_nodes": True}, [4], []),
    ],
)
def test_a_job_lies_as_it_asked_on_no_more_pilots_than_that_takes(fields, cpus, ranks):
    world = World(a={"cpus": 4, "nodes": 8})
    orders = parts(world, submit(world, **fields))
    assert ([each.cpus for each in orders], orders[0].world) == (cpus, ranks)
    assert len(world.pilots) == len(cpus) and world.claimed() == sum(cpus)


def test_hosts_are_counted_across_sites():
    world = World(a={"cpus": 2, "nodes": 2}, b=8)
    orders = parts(world, submit(world, 9, hosts=3))
    assert [(each.environment["MUSTER_SITE"], each.cpus) for each in orders] == [("a", 2), ("a", 2), ("b", 5)]


def test_a_warm_pilot_with_room_for_all_the_ranks_is_still_one_host():
    world = World(a={"cpus": 8, "nodes": 2})
    world.finish(world.submit())
    assert [each.cpus for each in parts(world, submit(world, 2, hosts=2))] == [1, 1]


@pytest.mark.parametrize("fields", [{}, {"ranks": 2, "hosts": 2}])
def test_whole_nodes_are_shared_with_nothing_even_after_a_restart(fields):
    world = World(a={"cpus": 4, "nodes": fields.get("hosts", 1)})
    whole, small = submit(world, whole_nodes=True, **fields), world.submit()
    world.restart_jss()
    world.advance(100)
    assert world.running() == [whole]
    world.finish(whole)
    assert world.running() == [small]


@pytest.mark.parametrize(
    "fields", [{"whole_nodes": True}, {"ranks": 2, "hosts": 2, "whole_nodes": True}, {"ranks": 6, "cpus_per_host": 3}]
)
def test_small_jobs_do_not_starve_it(fields):
    world = World(a={"cpus": 4, "nodes": 3})
    first = world.submit(count=12)
    wide = submit(world, **fields)
    world.submit(count=40)
    for job in random.Random(1).sample(range(first, first + 12), 12):
        world.advance(30)
        world.finish(job)
    assert wide in world.running()


def test_too_few_pilots_are_a_silent_site_and_another_is_tried():
    world = World(a={"cpus": 4, "nodes": 2, "attributes": {"Good": 1}}, b={"cpus": 4, "nodes": 2})
    world.finish(world.submit('Requirements = other.Name == "a";'))
    world.silent.add("a")
    job = submit(world, 2, hosts=2, attributes={"rank": "other.Good"})
    assert not world.running() and world.claimed() == 1
    world.advance(5)
    assert [each.environment["MUSTER_SITE"] for each in parts(world, job)] == ["b", "b"]
    assert world.claimed() == 2


@pytest.mark.parametrize("seed", range(10))
def test_any_mixture_of_jobs_runs_to_its_end(seed):
    chance, world = random.Random(seed), World(a={"cpus": 4, "nodes": 3}, b={"cpus": 2, "nodes": 2})
    kinds = [
        {},
        {"whole_nodes": True},
        {"ranks": 7},
        {"ranks": 5, "hosts": 5},
        {"ranks": 3, "hosts": 2, "whole_nodes": True},
        {"ranks": 10, "cpus_per_host": 3},
    ]
    jobs = [submit(world, priority=chance.randrange(3), **chance.choice(kinds)) for _ in range(25)]
    for _ in jobs:
        world.advance(chance.choice([0, 60]))
        assert all(sum(each.cpus for each in pilot.running()) <= pilot.cpus for pilot in world.pilots.values())
        world.finish(chance.choice(world.running()))
    assert set(world.states(*jobs)) == {"done"} and world.claimed() == 0


def test_sets_that_take_no_heed_of_the_layout_are_not_used():
    world = World(a=4)
    sets = (ResourceSet(0, (Member("a", 2),)),)
    world.jss.apply_order("me", m.Claim("job", 1, sets, 1, (0, 0), layout=Layout(hosts=2)), world.now)
    (ended,) = world.jss.plan(world.now).notices["me"]
    assert ended.outcome == "aborted" and "broker" in ended.reason


def test_a_job_without_an_agent_is_refused_a_layout_that_its_sites_lack():
    sites = list(World(a={"cpus": 4, "nodes": 2}).jss.pool.sites.values())
    for fields, cause in [({"hosts": 3}, "on the hosts that it asks for"), ({"cpus_per_host": 5}, "has 5 CPUs")]:
        with pytest.raises(InvalidJob, match=cause):
            job_submit.orders(
                "job",
                Turn(1, "job", 1),
                Work(JobDescription(executable="x", mpi=True, cpu_number=6, **fields)),
                sites,
                0,
            )


@pytest.mark.parametrize(
    ("flavour", "script", "lines"), [("plain", "cat $MUSTER_HOSTFILE", 6), ("mpich", "echo $PMI_RANK", 2)]
)
def test_real_pilots_run_a_job_on_whole_nodes(user, flavour, script, lines):
    if flavour != "plain":
        require_mpi()
    user.configure({"local": {"cpus": 3, "nodes": 2}})
    user.cli("up")
    client, fields = (
        JSSClient(user),
        {"mpi": True, "flavour": flavour, "cpu_number": 2, "hosts": 2, "whole_nodes": True},
    )
    work = Work(JobDescription(executable="/bin/sh", argv=("-c", script), **fields))
    (report,) = client.ask(m.FetchSites()).reports
    build = jdl.parse(report.ad).evaluate("MPIBuilds")[0] if flavour != "plain" else ""
    sets = (ResourceSet(0, (Member("local", 2, 2),), build),)
    client.order(
        m.Claim("job", 1, sets, 1, (0, 0), layout=Layout.of(work.description)), m.Submit("job", 1, "1", 1, work, (0, 0))
    )
    assert client.wait("job").outcome == "done"
    assert len(client.ask(m.ReadStreams("job", 1, (0, None)))[0].splitlines()) == lines
    assert [each.details["cpus"] for each in client.ask(m.History("job")) if each.event == "Transfer"] == [3, 3]
