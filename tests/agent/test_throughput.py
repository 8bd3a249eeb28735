"""What a job costs, counted in steps of Python and of SQLite, as jobs accumulate."""

import sys
from collections import Counter

import pytest

from tests.support.world import World

SAMPLE = 20


class UncheckedWorld(World):
    def _check(self):
        """The checks read every waiting job, and would be counted."""


def cost_of_some_jobs(world, oldest):
    """Each step submits a job, and ends the one that has been in the queue longest."""
    steps = Counter()

    def count_line(*_):
        steps["python"] += 1
        return count_line

    def count_instructions():
        steps["sqlite"] += 1

    databases, tracer = (world.agent_store.sql, world.jss_store.sql), sys.gettrace()
    for database in databases:
        database.set_progress_handler(count_instructions, 1)
    sys.settrace(count_line)
    try:
        for job in range(oldest, oldest + SAMPLE):
            world.submit()
            world.finish(job)
    finally:
        sys.settrace(tracer)
        for database in databases:
            database.set_progress_handler(None, 1)
    assert world.states(oldest, oldest + SAMPLE - 1) == ["done", "done"]
    return steps


@pytest.mark.scenario("decaying-throughput")
def test_a_job_costs_no_more_behind_a_long_history_and_ahead_of_a_long_queue():
    world = UncheckedWorld(a=1)
    world.submit(count=300)
    early = cost_of_some_jobs(world, 1)
    world.submit(count=6000)
    for job in range(SAMPLE + 1, 1000):
        world.finish(job)
    late = cost_of_some_jobs(world, 1000)
    # The JSS's share of the queue is topped up in batches, of which one sample may see one more than the other.
    assert all(0 < late[kind] < 1.5 * early[kind] for kind in ("python", "sqlite")), (early, late)
