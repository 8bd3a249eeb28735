"""How members' matches share the broker's threads and time."""

import asyncio
import threading

import pytest

from muster import InvalidJob
from muster.errors import Busy
from muster_broker.matching.executor import MemberExecutor


def test_one_members_slow_request_holds_up_only_that_member():
    async def main():
        executor, gate = MemberExecutor(), threading.Event()
        slow = asyncio.ensure_future(executor.run("mallory", lambda pace: gate.wait()))
        behind = asyncio.ensure_future(executor.run("mallory", lambda pace: gate.is_set()))
        assert await executor.run("alice", lambda pace: 7) == 7
        gate.set()
        assert await asyncio.gather(slow, behind) == [True, True]

    asyncio.run(main())


def test_a_request_over_the_limit_may_be_repeated():
    async def main():
        executor = MemberExecutor()
        calls = [executor.run("alice", lambda pace: 7) for _ in range(33)]
        *answers, last = await asyncio.gather(*calls, return_exceptions=True)
        assert answers == [7] * 32 and isinstance(last, Busy)
        assert await executor.run("alice", lambda pace: 7) == 7

    asyncio.run(main())


def test_work_without_end_is_cut_off():
    def spin(pace):
        while True:
            pace()

    with pytest.raises(InvalidJob, match="simplify"):
        asyncio.run(MemberExecutor(cpu_seconds=0.01).run("mallory", spin))


def test_a_large_pool_earns_more_time():
    assert asyncio.run(MemberExecutor(cpu_seconds=-1).run("alice", lambda pace: pace() or 7, ads=100_000)) == 7
