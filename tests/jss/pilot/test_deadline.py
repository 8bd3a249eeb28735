"""The pilot's time limit for an awaitable."""

import asyncio

import pytest

from jss.pilot.deadline import within


def test_a_cancellation_that_comes_as_the_work_fails_is_not_lost():
    async def main():
        work = asyncio.get_running_loop().create_future()
        waiting = asyncio.ensure_future(within(60, work))
        await asyncio.sleep(0)
        work.set_exception(ConnectionError())
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled()

    assert asyncio.run(main())


def test_work_that_takes_too_long_is_cancelled():
    async def main():
        work = asyncio.get_running_loop().create_future()
        with pytest.raises(TimeoutError):
            await within(0, work)
        return work.cancelled()

    assert asyncio.run(main())
