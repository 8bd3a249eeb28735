"""What the JSS's listener for pilots accepts, and the pilot under the oldest Python it supports."""

import asyncio
import dataclasses
import json
import socket

import psutil
import pytest

from jss.pilot import framing, messages
from jss.pilot.connection import link
from tests.support.harness import AWAIT_GATE, oldest_python, require, require_mpi


@pytest.fixture
def busy(user):
    """A user with a running job, and the ticket of its pilot."""
    job = user.submit_script(AWAIT_GATE)
    user.await_state(job, "running")
    (path,) = user.home.path.glob("work/*/ticket")
    assert path.stat().st_mode & 0o077 == 0
    yield framing.build(messages.Ticket, json.loads(path.read_text()))
    user.open_gate()
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 1)


def exchange(ticket, *requests):
    async def talk():
        connection = await link.connect(ticket, "files")
        try:
            answers = []
            for request in requests:
                connection.send([request])
                answers += (await connection.receive())[0]
            return answers
        finally:
            connection.close()

    return asyncio.run(talk())


def test_a_pilot_needs_its_token_and_the_jss_its_certificate(busy, user):
    assert all(busy.token not in command for command in user.processes().values())
    with pytest.raises(link.PilotRejected, match="token"):
        exchange(dataclasses.replace(busy, token="0" * 64))
    with pytest.raises(ConnectionError, match="another service"):
        exchange(dataclasses.replace(busy, fingerprint="0" * 64))


def test_a_pilot_reaches_only_its_own_dispatches_and_their_inputs(busy):
    other, unlisted = exchange(busy, messages.Put(2, 0, 0, 0), messages.Get(1, "../jss.db", 0))
    assert "not this pilot's" in other.error and "not an input" in unlisted.error


@pytest.mark.scenario("nothing-to-install")
def test_the_pilot_runs_on_python_3_9_with_no_packages(user):
    require_mpi()
    python = require(oldest_python(), "Python 3.9")
    # `setup` runs in the pilot's folder, and may take over from the command that would follow it.
    user.configure({"old": {"cpus": 2, "setup": f'exec {python} -I -S pilot.pyz run "$PWD"'}})
    job = user.submit_script("seq 9999 > $PMI_RANK", 'JobType = "MPI"; CPUNumber = 2; OutputSandbox = {"0", "1"};')
    assert user.finish(job).state == "done"
    assert [len(path.read_text().split()) for path in user.client.output(job, user.folder)] == [9999, 9999]
    assert psutil.Process(user.client.pilots()[0].pid).cmdline()[0] == python


def test_addresses_that_swallow_connections_do_not_hold_up_the_one_that_works(busy):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # It accepts, and never answers.
        silent = f"127.0.0.1:{mute.getsockname()[1]}"
        ticket = dataclasses.replace(busy, addresses=[silent, *busy.addresses])
        assert exchange(ticket) == []
    assert ticket.addresses == [*busy.addresses, silent]
