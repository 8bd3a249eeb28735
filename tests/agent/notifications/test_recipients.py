"""Which changes are stored for which targets, and how the log tells them to a watcher."""

from muster_agent.api.watch import KINDS, change_of
from muster_agent.model import Notification
from tests.support.world import World

TARGETS = 'Notify = {"tell", "a@x.org", "mailto:b@x.org?on=failure"};'


def stored(world):
    messages = sorted(world.agent_store.messages().items())
    return [(each.job.state, len(each.targets)) for _, each in messages if isinstance(each, Notification)]


def watched(world, job):
    uri = world.agent.queue.uri(world.job(job))
    events = world.jss_store.log.of_agent(0, world.jss_store.log.last_number(), KINDS, [uri], 100)
    return [(change.state, change.reason_code) for event in events if (change := change_of(event, str(job)))]


def test_mail_is_only_for_the_end_and_a_command_hears_of_suspension():
    world = World(a=1)
    job = world.submit(TARGETS)
    world.finish(world.submit("Interactive = true;"))
    world.finish(job)
    assert stored(world) == [("running", 1), ("suspended", 1), ("running", 1), ("done", 2)]
    assert watched(world, job) == [
        ("waiting", ""),
        ("running", ""),
        ("suspended", "preempted"),
        ("running", ""),
        ("done", ""),
    ]


def test_a_failure_goes_to_all_and_the_users_own_hold_sends_no_mail():
    world = World(a=1)
    world.control("hold", world.submit(TARGETS + "Requirements = false;"))
    job = world.submit(TARGETS + "FailureRetryCount = 1;")
    world.finish(job, code=1)
    world.finish(job, code=1)
    assert stored(world) == [("held", 1), ("running", 1), ("running", 1), ("failed", 3)]
    assert watched(world, job)[2:] == [("waiting", "resubmitted"), ("running", ""), ("failed", "exit_code")]
