"""The shortcuts that keep a broker's cost for each agent from growing with their number."""

import asyncio
import math
import random
import time

from muster.messages.broker import Announce
from muster_broker.calendar.pacing import Pacing
from muster_broker.calendar.timeline import Timeline
from muster_broker.information.announcements import Announcements


def test_a_timeline_is_open_until_its_first_closed_span():
    chance = random.Random(1)
    for _ in range(300):
        line = Timeline(chance.randint(0, 6))
        for _ in range(chance.randint(0, 8)):
            line.add(chance.randint(0, 6), chance.choice([*range(9), math.inf]), chance.randint(1, 3))
        for amount, start in ((amount, start) for amount in (1, 3, 7) for start in range(9)):
            expected = next((since for since, until in line.closed(amount) if until > start), math.inf)
            assert line.open_until(amount, start) == expected


def test_an_elements_size_is_that_of_its_largest_live_login():
    information = Announcements()

    def announce(owner, cpus, lifetime):
        request = Announce("1", {"login": f'CE = "ce"; TotalCPUs = {cpus}'}, lifetime)
        information.announce(owner, request, information.read(owner, request), now=0)
        return information.size_of("ce")

    assert [announce("ada", 8, 10), announce("bob", 2, 20), announce("ada", 4, 10)] == [8, 8, 4]
    information.sweep(now=10)
    assert information.size_of("ce") == 2
    information.sweep(now=20)
    assert information.size_of("ce") is None and not information.computing_elements()


def test_statements_that_follow_a_costly_round_go_on_together_and_in_order():
    async def main():
        pacing, passed = Pacing(), []

        async def statement(number):
            await pacing.rested()
            passed.append(number)
            await asyncio.sleep(0)
            return len(passed)

        assert await statement(0) == 1
        with pacing.round():
            end = time.thread_time() + 0.03
            while time.thread_time() < end:
                pass
        waiting = asyncio.gather(*map(statement, (1, 2, 3)))
        await asyncio.sleep(0)
        assert passed == [0]
        assert await waiting == [4, 4, 4] and passed == [0, 1, 2, 3]

    asyncio.run(main())
