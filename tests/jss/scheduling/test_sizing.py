"""Pilots are asked for in the sizes that the waiting work needs."""

import random

import pytest

from jss.pilot.messages import Cause
from jss.resources import NodeType
from tests.support.world import World

HOUR = 3600
SHORT = NodeType("short", 32, 64_000, count=4, longest=600, most_nodes=4)
MAIN = NodeType("main", 32, 64_000, count=100, longest=48 * HOUR, most_nodes=100)
FAT = NodeType("fat", 32, 512_000, count=2, longest=24 * HOUR)
GPU = NodeType("gpu", 16, 128_000, 4, count=2, longest=24 * HOUR)
WHOLE = NodeType("whole", 128, 256_000, count=10, longest=24 * HOUR, exclusive=True, most_nodes=10)


def cluster(*node_types, **settings):
    return World(hpc={"nodes": 16, "node_types": node_types or (SHORT, MAIN, FAT, GPU, WHOLE), **settings})


def allocations_so_far(world):
    return int(next(world._tags).removeprefix("pilot-"))


def asked(world):
    return [(size.queue, size.cpus, size.gpus) for size in world.sizes()]


@pytest.mark.parametrize(
    ("job", "queue", "cpus", "gpus", "memory", "hours"),
    [
        ("", "main", 1, 0, 2000, 4),
        ("WallTime = 60; Memory = 100;", "short", 1, 0, 208, 1 / 6),
        ("WallTime = 900; Memory = 3000;", "main", 1, 0, 3108, 2),
        ("WallTime = 36000; CPUNumber = 20;", "main", 20, 0, 40_000, 11.13),
        ("Memory = 100000;", "fat", 1, 0, 100_108, 4),
        ("GPUs = 2; CPUNumber = 4; Memory = 500;", "gpu", 4, 2, 644, 4),
        ("CPUNumber = 100;", "whole", 128, 0, 256_000, 4),
        ("WholeNodes = true;", "main", 32, 0, 64_000, 4),
    ],
)
def test_one_job_gets_a_pilot_of_its_size(job, queue, cpus, gpus, memory, hours):
    world = cluster()
    world.submit(job)
    (size,) = world.sizes()
    assert (size.queue, size.cpus, size.gpus, size.memory) == (queue, cpus, gpus, memory)
    assert size.walltime == pytest.approx(hours * HOUR, rel=0.01)
    assert world.running() == [1]


def test_what_the_settings_fix_stays_fixed():
    world = cluster(cpus=8, memory=9000, walltime=7200.0)
    world.submit("WallTime = 60;")
    assert [(size.queue, size.cpus, size.memory, size.walltime) for size in world.sizes()] == [("main", 8, 9000, 7200)]


def test_a_job_is_matched_against_each_type_of_node_by_itself():
    world = cluster()
    job = world.submit("GPUs = 1; Memory = 200000;")
    assert (world.status(job).reason_code, world.sizes()) == ("no_match", [])


def test_jobs_of_many_sizes_share_pilots():
    world = cluster(MAIN)
    world.away = {"jss"}
    for megabytes in range(1000, 5000, 100):
        world.submit(f"Memory = {megabytes};")
    world.away = set()
    world.settle()
    assert len(world.running()) == 40
    assert sum(size.cpus for size in world.sizes()) <= 50


def test_a_backlog_gets_small_pilots_first_and_then_whole_nodes():
    world = cluster(MAIN)
    world.submit(count=200)
    assert [size.cpus for size in world.sizes()][:4] == [8, 8, 16, 32]
    assert len(world.running()) == 200 and sum(size.cpus for size in world.sizes()) <= 224


def test_jobs_that_come_one_by_one_get_ever_larger_pilots():
    world = cluster(MAIN)
    for _ in range(100):
        world.submit()
    assert len(world.running()) == 100 and sum(size.cpus for size in world.sizes()) <= 150


def test_a_small_pilot_makes_way_for_a_backlog():
    world = cluster(MAIN, nodes=1)
    world.submit()
    world.submit(count=50)
    world.finish(1)
    assert len(world.running()) == 32


def test_whole_nodes_are_taken_only_for_work_that_fills_them():
    world = cluster(WHOLE, MAIN)
    world.submit(count=3)
    assert asked(world) == [("main", 3, 0)]
    world.submit(count=130)
    assert asked(world)[1:] == [("whole", 128, 0), ("main", 2, 0)]


def test_gpus_are_asked_for_and_kept_only_for_gpu_jobs():
    world = cluster(MAIN, GPU, nodes=4)
    world.submit(count=500)
    assert {size.queue for size in world.sizes()} == {"main"}
    gpu = world.submit("GPUs = 1;")
    for job in range(1, 17):  # The smallest pilot drains.
        world.finish(job)
    assert gpu in world.running() and ("gpu", 1, 1) in asked(world)
    world.finish(gpu)
    world.advance(30)
    assert {size.queue for size in world.sizes()} == {"main"}


def test_cpu_work_leaves_a_cpu_for_each_gpu():
    world = cluster(NodeType("only", 8, 16_000, 2, count=1))
    world.submit(count=50)
    assert asked(world) == [("only", 6, 0)]
    first = world.submit("GPUs = 1; Memory = 1000;", count=2)
    assert world.running()[-2:] == [first, first + 1]


def test_a_full_partition_spills_into_the_next():
    world = cluster(NodeType("a", 2, 4000, count=2), NodeType("b", 2, 4000, count=2))
    world.submit(count=20)
    assert asked(world) == [("a", 2, 0), ("a", 2, 0), ("b", 2, 0), ("b", 2, 0)]


def test_a_partition_that_refuses_pilots_gives_way_to_the_next():
    world = cluster(MAIN, FAT)
    world.silent = {"hpc"}
    world.submit()
    world.spools["pilot-0"] = None, False
    world.silent = set()
    world.settle()
    world.advance(2)
    assert (asked(world), world.running()) == ([("fat", 1, 0)], [1])


def test_a_site_that_is_full_of_its_largest_pilots_keeps_them():
    world = cluster(NodeType("main", 4, 8000, count=500), nodes=2)
    world.submit(count=200)
    for job in range(1, 40):
        world.finish(job)
    assert (len(world.running()), world.spools) == (8, {})


@pytest.mark.parametrize("count", [1, 200])
def test_work_that_waits_in_one_partition_tries_the_next(count):
    world = cluster(MAIN, FAT, nodes=4)
    world.silent = {"main"}
    world.submit(count=count)
    world.advance(50)
    assert not world.running()
    world.advance(20)
    assert len(world.running()) == min(count, 48)
    assert sum(size.queue == "main" for size in world.sizes()) == (2 if count > 1 else 0)


def test_places_in_two_slow_partitions_are_both_kept():
    world = cluster(MAIN, FAT)
    world.silent = {"hpc"}
    world.submit()
    world.advance(3600)
    assert list(world.jss.pool.pilots) == ["pilot-0", "pilot-1"]


def test_an_allocation_whose_nodes_connect_one_by_one_is_waited_for():
    world = cluster(MAIN)
    world.away = {"pilot-0.1"}
    job = world.submit('HostNumber = 2; SlurmVariables = {"SLURM_NTASKS=4"};', ranks=4)
    world.advance(10)
    world.away = set()
    world.settle()
    assert (world.running(), list(world.jss.pool.pilots)) == ([job], ["pilot-0", "pilot-0.1"])


def test_a_large_parallel_job_gets_several_nodes_in_one_allocation():
    world = cluster()
    job = world.submit(ranks=80)
    assert asked(world) == [("main", 27, 0)] * 3
    assert len({pilot.record.allocation for pilot in world.jss.pool.pilots.values()}) == 1
    assert world.running() == [job]


def test_a_batch_scripts_nodes_are_of_one_allocation():
    world = cluster(MAIN)
    world.submit("CPUNumber = 32;", count=2)
    world.finish(1)
    world.finish(2)
    job = world.submit('HostNumber = 2; SlurmVariables = {"SLURM_NTASKS=4"};', ranks=4)
    (dispatch,) = world.jss.queue.dispatches.values()
    assert world.running() == [job] and [part.pilot for part in dispatch.parts] == ["pilot-2", "pilot-2.1"]


@pytest.mark.parametrize(("build", "parts"), [("mpich 4.2", 2), ("openmpi 4.1", 2), ("openmpi 5.0", 1)])
def test_open_mpi_5_is_kept_from_pilots_that_may_share_a_host(build, parts):
    world = cluster(MAIN)
    world.builds = {build: ""}
    world.reconfigure("hpc", nodes=16)
    for job in [world.submit(), world.submit()]:
        world.finish(job)
    assert len(world.status(world.submit(ranks=2)).places) == parts


def test_a_job_of_unknown_length_stays_off_a_short_pilot():
    world = cluster()
    world.finish(world.submit("WallTime = 60;"))
    world.submit()
    assert asked(world) == [("short", 1, 0), ("main", 1, 0)]


def test_a_large_allocation_idles_only_briefly():
    world = cluster()
    world.finish(world.submit())
    world.finish(world.submit("CPUNumber = 100;"))
    world.advance(11)
    assert asked(world) == [("main", 1, 0)]


def test_memory_beyond_a_cpus_limit_brings_more_cpus():
    world = cluster(NodeType("main", 32, 64_000, count=9, most_memory_per_cpu=2000))
    world.submit("Memory = 7000;")
    assert [(size.cpus, size.memory) for size in world.sizes()] == [(4, 7108)]


def test_work_in_slow_queues_does_not_replace_its_own_pilots():
    world = cluster(MAIN, FAT)
    world.silent = {"hpc"}
    world.submit("WallTime = 100000;", count=600)
    world.submit()
    world.advance(600)
    assert allocations_so_far(world) <= 17


def test_a_world_that_needs_every_place_gets_them_once_they_are_free():
    world = cluster(MAIN, nodes=2)
    world.submit()
    job = world.submit(ranks=40)
    world.advance(240)
    world.finish(1)
    assert world.running() == [job] and allocations_so_far(world) <= 3


def test_a_pilot_works_on_when_what_it_made_way_for_is_cancelled():
    world = cluster(MAIN, GPU, nodes=1)
    world.submit(count=100)
    gpu = world.submit("GPUs = 1;")
    world.finish(1)
    assert len(world.running()) == 31
    world.control("cancel", gpu)
    assert len(world.running()) == 32


def test_another_pilot_makes_way_if_a_long_job_pins_the_first():
    world = cluster(MAIN, GPU, nodes=3)
    world.submit(count=2000)
    pinned = [min(pilot.running(), key=lambda run: run.attempt).attempt for pilot in world.pilots.values()][:2]
    gpu = world.submit("GPUs = 1;")
    for _ in range(12):
        world.advance(60)
        for job in set(world.running()) - {*pinned, gpu}:
            world.finish(job)
    assert gpu in world.running()


def test_a_refused_size_holds_up_no_smaller_work():
    world = cluster(MAIN)
    world.refuses = lambda size: size.memory > 30_000
    world.submit("Memory = 50000;")
    world.advance(3600)
    assert world.running() == [] and allocations_so_far(world) < 12
    assert world.submit() in world.running()


def test_a_backlog_makes_do_with_the_size_that_the_site_allows():
    world = cluster(MAIN)
    world.refuses = lambda size: size.cpus > 16
    world.submit(count=400)
    world.advance(300)
    assert len(world.running()) >= 200 and allocations_so_far(world) < 50


@pytest.mark.parametrize("large", [{"ranks": 512}, {"attributes": "Memory = 400000;"}])
def test_a_small_job_does_not_keep_a_large_allocation(large):
    world = cluster()
    world.finish(world.submit(**large))
    small = world.submit("Memory = 100;")
    world.advance(61)
    assert (world.running(), asked(world)) == ([small], [("main", 1, 0)])


def test_a_job_that_a_short_queue_has_cut_off_goes_to_a_whole_node():
    world = cluster(SHORT, WHOLE)
    job = world.submit()
    assert asked(world) == [("short", 1, 0)]
    world.end_pilot("pilot-0")
    world.settle()
    assert (world.running(), asked(world)) == ([job], [("whole", 128, 0)])


def test_a_world_of_unknown_length_stays_off_a_short_pilot():
    world = cluster()
    world.finish(world.submit("WallTime = 60; CPUNumber = 4;"))
    world.submit(ranks=4)
    assert asked(world) == [("short", 4, 0), ("main", 4, 0)]


def test_gpus_that_every_pilot_is_given_have_cpus_to_go_with_them():
    world = cluster(NodeType("gpu", 16, 128_000, 4, count=8, least_gpus=4))
    for _ in range(4):
        world.submit("GPUs = 1;")
    assert (len(world.running()), asked(world)) == (4, [("gpu", 4, 4)])


def test_work_that_needs_a_whole_node_gets_the_smallest():
    world = cluster(NodeType("small", 2, 4000, count=2), WHOLE, NodeType("w16", 16, 16_000, count=2, exclusive=True))
    world.submit("CPUNumber = 4;")
    assert asked(world) == [("w16", 16, 0)]


def test_only_a_lasting_backlog_spills_into_whole_nodes():
    world = cluster(NodeType("small", 2, 4000, count=1), WHOLE)
    world.submit(count=100)
    assert asked(world) == [("small", 2, 0)]
    world.advance(31)
    assert asked(world)[1:] == [("whole", 128, 0)]


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_job_keeps_to_the_partition_that_it_names(ranks):
    world = cluster()
    world.finish(world.submit("CPUNumber = 2;"))
    assert world.submit('Partitions = "Fat";', ranks=ranks) in world.running()
    assert [size.queue for size in world.sizes()] == ["main", "fat"]


def test_jobs_that_ask_for_all_of_a_queues_time_get_what_a_new_pilot_has():
    world = cluster(SHORT)
    world.measure = lambda size: {"remaining": 565}
    world.submit("WallTime = 600;")
    world.advance(100)
    world.submit("WallTime = 600;")
    assert [[run.wall_time for run in pilot.running()] for pilot in world.pilots.values()] == [[550], [550]]


def test_jobs_that_fail_on_their_own_paths_put_no_blame_on_a_node():
    world = cluster(MAIN)
    for _ in range(5):
        job = world.submit("ShallowRetryCount = 0;")
        world.finish(job, cause=Cause.FAULT, code=None, started=False, job_at_fault=True)
    assert (len(world.sizes()), world.jss.pool.nodes_to_avoid("hpc")) == (1, [])


def test_bad_nodes_are_not_avoided_if_too_few_would_be_left():
    world = cluster(NodeType("main", 2, 4000, count=2))
    world.submit()
    pool, (size,) = world.jss.pool, world.sizes()
    pool.sites["hpc"].record.bad_nodes["n1"] = world.now.wall + 100
    assert [pool.nodes_to_avoid("hpc", size, nodes) for nodes in (1, 2)] == [["n1"], []]


def test_a_world_outlasts_a_long_queue_beside_a_small_pilot():
    world = cluster(MAIN)
    world.finish(world.submit("CPUNumber = 8;"))
    world.delay = lambda record: 2000
    job = world.submit(ranks=40)
    world.advance(2001)
    world.settle()
    assert (world.running(), asked(world)) == ([job], [("main", 20, 0)] * 2)


def test_later_work_does_not_retire_the_allocation_that_a_world_waits_for():
    world = cluster(MAIN, GPU, nodes=4)
    world.submit("CPUNumber = 32;", count=2)
    world.delay = lambda record: 2000
    world.submit('HostNumber = 2; SlurmVariables = {"SLURM_NTASKS=4"}; Memory = 100;', ranks=4)
    world.submit("GPUs = 1; CPUNumber = 9;")
    world.submit("GPUs = 1;", ranks=8)
    world.advance(600)
    assert allocations_so_far(world) <= 6


def test_a_fixed_size_shuts_no_work_out_of_smaller_nodes():
    world = cluster(MAIN, GPU, cpus=32)
    assert world.submit("GPUs = 1;") in world.running()


@pytest.mark.parametrize("seed", [*range(20), 43, 90, 259, 354])
def test_any_mix_of_work_finishes_on_few_pilots(seed):
    chance = random.Random(seed)
    small = NodeType("small", 4, 8000, count=2, most_nodes=chance.choice([1, 2]))
    types = [*chance.sample([SHORT, MAIN, FAT, GPU, WHOLE, small], chance.randint(1, 4))]
    world = cluster(*types, nodes=chance.choice([1, 2, 4, 16]), cpus=chance.choice([None, None, 4]))
    waits = chance.choice([[0], [0], [30], [0, 100, 200]])
    world.delay = lambda record: waits[int(record.allocation.removeprefix("pilot-")) % len(waits)]
    wishes = ["Memory = 3000;", "Memory = 50000;"], ["", "GPUs = 1;"], ["WallTime = 100;", "WallTime = 20000;"]
    layouts = ["", "", "HostNumber = 2;", "WholeNodes = true;", 'SlurmVariables = {"SLURM_NTASKS=4"};']
    jobs = []
    for _ in range(12):
        wish, ranks = "".join(chance.choice(["", *each]) for each in wishes), chance.choice([0, 0, 4, 6])
        wish += chance.choice(layouts if ranks else ["", "", "CPUNumber = 3;", "WholeNodes = true;"])
        count = chance.choice([1, 1, 8])
        first = world.submit(wish, count=count, ranks=ranks)
        jobs += [job for job in range(first, first + count) if world.status(job).reason_code != "no_match"]
    for _ in range(8 * len(jobs)):
        if all(state == "done" for state in world.states(*jobs)):
            break
        world.advance(60 if waits[-1] else 5)
        world.settle()
        for job in world.running()[:3]:
            world.finish(job)
    assert set(world.states(*jobs)) <= {"done"}
    assert allocations_so_far(world) <= len(jobs) + 25
