"""Orders that no agent would send. Each costs its own job, and never the JSS or a pilot."""

import pytest

from jdl import JobDescription
from muster.messages import jss as m
from muster.messages.broker import Member, ResourceSet
from muster.messages.work import Work
from tests.support.world import World


def submit(uri="job", attempt=1, label="1", kind=m.BATCH, **fields):
    work = Work(JobDescription(executable="x", **fields))
    return m.Submit(uri, 1, label, attempt, work, (kind, 0), sites=("a",))


def claim(*members, cpus_each=1):
    return m.Claim("job", 1, (ResourceSet(0, members),), cpus_each, (m.BATCH, -1))


def plan(world, *orders):
    for order in orders:
        world.jss.apply_order("me", order, world.now)
    return world.jss.plan(world.now)


@pytest.fixture
def world():
    """With an idle pilot of one CPU."""
    world = World(a=1)
    world.finish(world.submit())
    return world


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (submit(attempt=1 << 63), "its attempt is out of range"),
        (submit(proxy="/a\0b"), "NUL"),
        (submit(working_directory="~\\\0"), "NUL"),
        (claim(), "no room for a rank"),
        (claim(Member("a", 0)), "no room for a rank"),
        (claim(Member("a", 1), cpus_each=0), "cpus_each"),
    ],
)
def test_it_is_aborted_with_the_cause(world, order, cause):
    (ended,) = plan(world, order).notices["me"]
    assert ended.outcome == "aborted" and cause in ended.reason
    assert not world.jss.queue.dispatches and not world.jss.claims.open


def test_text_that_only_spells_a_nul_is_run(world):
    plan(world, submit(argv=("\\u0000",)))
    assert world.jss.queue.by_uri["job"].parts


def test_a_sequential_job_makes_no_use_of_a_claim(world):
    plan(world, claim(Member("a", 1)), submit())
    assert world.jss.queue.by_uri["job"].cpus == 1 and not world.jss.claims.open


def test_an_interactive_job_without_a_label_takes_a_slot(world):
    plan(world, submit("batch"))
    plan(world, submit(label="", kind=m.INTERACTIVE, interactive=True))
    by_uri = world.jss.queue.by_uri
    assert by_uri["job"].parts and by_uri["batch"].yields_to
