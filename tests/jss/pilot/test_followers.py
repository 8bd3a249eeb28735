"""A real pilot that is given a chain of jobs at once."""

import asyncio

from jss.pilot import messages as m
from tests.support.lone_pilot import lone_pilot


def step(attempt, folder, then="true"):
    script = f"echo {attempt} >> {folder}/order; {then}"
    return m.Run(attempt, 1, ["sh", "-c", script], ahead=attempt > 1, after=attempt - 1)


def test_a_chain_goes_on_until_a_job_fails_and_the_rest_comes_back_from_its_end(tmp_path):
    async def story():
        async with lone_pilot(tmp_path, cpus=4) as pilot:
            pilot.send(step(1, tmp_path))
            await pilot.next(m.Finished)
            pilot.send(step(2, tmp_path, "false"), step(3, tmp_path), step(4, tmp_path))
            returned = [(await pilot.next(m.Returned)).attempt for _ in range(2)]
            return returned, (await pilot.next(m.Finished)).exit_code

    assert asyncio.run(story()) == ([4, 3], 1)
    assert (tmp_path / "order").read_text() == "1\n2\n"


def test_a_follower_comes_back_if_its_parent_is_slow_or_unknown(tmp_path):
    async def story():
        async with lone_pilot(tmp_path, cpus=2) as pilot:
            pilot.send(step(9, tmp_path), step(1, tmp_path, "exec sleep 60"), step(2, tmp_path))
            returned = [(await pilot.next(m.Returned)).attempt for _ in range(2)]
            pilot.send(m.Kill(1))
            await pilot.next(m.Finished)
            return returned

    assert asyncio.run(story()) == [9, 2]
