"""A real pilot, given by a scripted JSS the orders that a real one seldom gives."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from jss.gateway.identity import PilotIdentity
from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.files import stage_out
from jss.pilot.spool import TICKET, Result
from jss.provisioning.zipapp import pilot_zipapp


class Line:
    def __init__(self, reader, writer):
        self._reader, self._writer, self._heard = reader, writer, []

    def send(self, *messages):
        self._writer.write(framing.frame(messages))

    async def next(self, kind):
        while True:
            while self._heard:
                name, fields = self._heard.pop(0)
                if name == kind.__name__:
                    return framing.build(kind, fields)
            self._heard += (await framing.read_frame(self._reader))[0]


@asynccontextmanager
async def lone_pilot(folder):
    """What it logs is in the file `log`, beside its own folder."""
    identity, calls, spool = PilotIdentity(folder), asyncio.Queue(), folder / "spool"
    server = await asyncio.start_server(lambda *call: calls.put_nowait(call), "127.0.0.1", 0, ssl=identity.tls)
    address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    spool.mkdir()
    (spool / TICKET).write_text(
        framing.to_json(m.Ticket("p", "token", [address], identity.fingerprint, cpus=1, idle=60))
    )
    (spool / "pilot.pyz").write_bytes(pilot_zipapp())
    command = [sys.executable, "-I", "-S", spool / "pilot.pyz", "run", spool]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as pilot:
        try:
            reader, writer = await calls.get()
            line = Line(reader, writer)
            await line.next(m.Hello)
            line.send(m.Welcome())
            yield line
            writer.close()
        finally:
            pilot.terminate()
            server.close()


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
