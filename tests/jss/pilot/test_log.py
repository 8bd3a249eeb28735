"""The end of a pilot's log is quoted to its user as the reason, so Python must have nothing to add to it."""

import asyncio
import gc
import os
import signal
import sys

from jss.pilot import messages as m
from jss.pilot.job.scratch import Scratch
from jss.pilot.job.workspace import Workspace
from jss.pilot.mpi.part import Part
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, free_port


def test_a_pilot_and_a_collector_close_their_connections(user):
    """Python 3.9 prints a traceback for one that outlives the event loop. Later ones only warn, if asked to."""
    python = user.write("python", f'#!/bin/sh\nexec {sys.executable} -W default "$@" 2>> {user.folder}/log\n')
    python.chmod(0o755)
    user.configure({"local": {"cpus": 1, "idle": 0.2, "python": str(python)}})
    job = user.submit_script(f"seq 9999; {AWAIT_GATE}")
    user.await_state(job, "running")
    os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    until(lambda: user.client.status(job).attempts == 2)
    user.open_gate()
    assert user.finish(job).state == "done"
    until(lambda: not user.client.pilots())
    assert [line for line in user.lines("log") if "unclosed transport" in line or "Traceback" in line] == []


def test_a_part_that_is_stopped_while_it_probes_its_peers_leaves_no_error_behind(tmp_path):
    async def stop_in_survey():
        complaints, order = [], m.Run(1, 1, ["true"], world=[1, 1])
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context["message"]))
        part = Part(order, Workspace(order, Scratch(str(tmp_path)), {}), None, None, lambda _: None)
        part.tell(m.Survey(1, [m.Peer(["127.0.0.2"], free_port(), "secret")]))
        part.stop()
        assert (await part.run([], "", None, None)).cause == m.Cause.STOPPED
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        gc.collect()
        return complaints

    assert asyncio.run(stop_in_survey()) == []
