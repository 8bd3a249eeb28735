"""A real pilot, given by a scripted JSS the orders that a real one seldom gives."""

import asyncio
import shutil

import pytest

from jss.pilot import messages as m
from jss.pilot.files import stage_out
from jss.pilot.spool import Result
from tests.support.lone_pilot import lone_pilot


@pytest.mark.scenario("stale-orders")
def test_a_kill_for_an_earlier_attempt_spares_the_one_that_runs(tmp_path):
    def order(attempt):
        script = f"until grep -q stale {tmp_path}/log; do sleep 0.1; done"
        return m.Run(attempt, 1, ["sh", "-c", script], environment={"MUSTER_JOB_ID": "1"})

    async def story():
        async with lone_pilot(tmp_path) as pilot:
            pilot.send(order(1))
            await pilot.next(m.Started)
            pilot.send(m.Kill(1))
            assert (await pilot.next(m.Finished)).cause == m.Cause.STOPPED
            pilot.send(m.Forget(1), order(2))
            await pilot.next(m.Started)
            pilot.send(m.Kill(1))
            return await pilot.next(m.Finished)

    report = asyncio.run(story())
    assert (report.attempt, report.cause, report.exit_code) == (2, m.Cause.EXIT, 0)
    assert "dropped a stale Kill for attempt 1" in (tmp_path / "log").read_text()


@pytest.mark.scenario("huge-input-folder")
def test_a_folder_of_inputs_that_cannot_fit_is_refused_before_any_of_it_is_fetched(tmp_path):
    quarter = shutil.disk_usage(tmp_path).total // 4
    inputs = [m.Input(f"data/{number}", f"{number:064}", quarter, False) for number in range(5)]

    async def story():
        async with lone_pilot(tmp_path) as pilot:
            pilot.send(m.Run(1, 1, ["true"], inputs=inputs), m.Run(2, 1, ["true"]))
            reports = [await pilot.next(m.Finished) for _ in range(2)]
            assert not list(tmp_path.glob("spool/cache/*"))
            return reports

    refused, ordinary = asyncio.run(story())
    assert (refused.cause, refused.started, refused.node_at_fault) == (m.Cause.FAULT, False, False)
    assert refused.detail.startswith(f"{tmp_path}/spool/jobs/1: its inputs come to {5 * quarter >> 20:,} MB, and only")
    assert ordinary.exit_code == 0


@pytest.mark.scenario("out-of-disk")
def test_a_stream_that_cannot_be_read_back_is_named(tmp_path):
    (tmp_path / "out").symlink_to("out")
    result = Result(m.Finished(1, m.Cause.EXIT, 0), [str(tmp_path / "out"), str(tmp_path / "never-opened")])
    report = asyncio.run(stage_out.deliver(result, transfer=None))
    assert report.unreadable == [f"{tmp_path}/out (Too many levels of symbolic links)"]
