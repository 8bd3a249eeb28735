"""CPUs, memory and GPUs add up on a pilot, whatever puts the work there."""

from jss.pilot.messages import Cause
from tests.support.world import World

INTERACTIVE = 'JobType = "Interactive";'


def test_jobs_run_together_only_if_their_memory_adds_up():
    world = World(a={"cpus": 4, "memory": 1000})
    world.submit("Memory = 800;", count=3)
    for job in (1, 2, 3):
        assert world.running() == [job]
        world.finish(job)


def test_a_job_that_states_no_memory_has_a_share():
    world = World(a={"cpus": 4, "memory": 1000})
    world.submit("Memory = 600;")
    world.submit(count=3)
    assert world.running() == [1, 2]
    world.finish(1)
    assert world.running() == [2, 3, 4]


def test_small_jobs_do_not_starve_one_that_needs_most_of_the_memory():
    world = World(a={"cpus": 4, "memory": 1000})
    world.submit("Memory = 300;", count=3)
    large = world.submit("Memory = 900;")
    world.submit("Memory = 300;", count=10)
    for job in (1, 2, 3):
        world.finish(job)
    assert world.running() == [large]


def test_ranks_spread_over_as_many_nodes_as_their_memory_needs():
    world = World(a={"cpus": 4, "memory": 1000, "nodes": 2})
    job = world.submit("Memory = 400;", ranks=4)
    assert [place.cpus for place in world.status(job).places] == [2, 2]


def test_ranks_whose_memory_no_set_of_nodes_holds_are_not_matched():
    world = World(a={"cpus": 4, "memory": 1000})
    job = world.submit("Memory = 400;", ranks=4)
    assert (world.status(job).reason_code, world.sizes()) == ("no_match", [])


def test_a_suspended_job_keeps_its_memory():
    world = World(a={"cpus": 1, "memory": 1000})
    world.submit("Memory = 800;")
    large = world.submit(INTERACTIVE + "Memory = 800;")
    assert world.states(1, large) == ["running", "scheduled"]
    world.control("cancel", large)
    small = world.submit(INTERACTIVE + "Memory = 200;")
    assert world.states(1, small) == ["suspended", "running"]


def test_a_requeued_job_gives_up_its_memory():
    world = World(a={"cpus": 2, "memory": 1000})
    world.submit('Memory = 800; Preemption = "requeue";')
    job = world.submit(INTERACTIVE + "Memory = 800;")
    assert world.running() == [job]


def test_a_gpu_job_does_not_wait_for_cpu_work():
    world = World(a={"cpus": 2, "gpus": 1})
    world.submit(count=10)
    first = world.submit("GPUs = 1;", count=2)
    assert world.running() == [1, first]
    assert world.status(2).reason == f"the GPU job {first} has its slots"
    world.finish(1)
    assert world.running() == [2, first]
    world.finish(first)
    assert world.running() == [2, first + 1]


def test_a_gpu_job_neither_suspends_nor_starves_a_job_of_the_whole_machine():
    world = World(a={"cpus": 4, "gpus": 1})
    world.submit("CPUNumber = 4;", count=2)
    gpu = world.submit("GPUs = 1;", count=3)
    assert world.running() == [1]
    world.finish(1)
    assert world.running() == [2]
    world.finish(2)
    assert world.running() == [gpu]


def test_a_pilot_is_filled_as_far_as_it_has_measured():
    world = World(a={"cpus": 2, "queue": "q"})
    world.measure = lambda size: {"cpus": 6, "memory": 5000}
    world.submit("Memory = 1000;", count=8)
    assert len(world.running()) == 5


def test_a_pilot_that_is_given_too_little_is_reported_and_not_asked_for_again_and_again():
    world = World(a={"cpus": 2, "memory": 4000, "nodes": 8, "queue": "q"})
    world.measure = lambda size: {"memory": 200}
    world.submit("Memory = 1000;")
    world.advance(60)
    assert not world.running() and len(world.spools) <= 4
    assert "asked for 2 CPUs and 4000 MB, and was given 2 CPUs and 200 MB" in world.jss.pool.sites["a"].record.problem


def test_a_retry_gives_a_job_that_stated_no_memory_twice_what_it_used():
    world = World(a={"cpus": 2, "memory": 4000})
    job = world.submit(failure_retries=1, grows_limits=True)
    world.finish(job, cause=Cause.MEMORY, code=None, wall_time=1.0, peak_memory=700.0)
    world.advance(60)
    assert (world.description(job).memory, world.running()) == (1400, [job])
