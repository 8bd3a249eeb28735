import asyncio
from types import SimpleNamespace

from muster.messages.agent import Wait
from muster_agent.user_access import UserAccess
from tests.agent.workflows.test_groups import dag
from tests.support.world import World


def test_a_wait_goes_on_for_a_node_that_was_sent_ahead_and_has_come_back():
    world = World(a=2)
    world.add([dag("A>B")])

    async def lose_the_pilot(*_):
        world.end_pilot(world.pilot_at("a"))
        world.settle()

    control, committer = SimpleNamespace(until_none=lose_the_pilot), SimpleNamespace(settled=lambda: asyncio.sleep(0))
    access = SimpleNamespace(_job=world.agent.require, _control=control, _committer=committer)
    assert asyncio.run(UserAccess._wait(access, Wait(["1.B"], 1))) == ["1.B"]
