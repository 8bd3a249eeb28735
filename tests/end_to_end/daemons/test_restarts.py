"""Daemons that are killed or frozen, lose their home, or meet a full disk."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

import muster
from muster.client import connection
from muster.messages.agent import Status
from muster.runtime import launcher
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, alive

FILLS_ITS_DATABASE = """
import sqlite3
from muster.runtime import daemon

async def main(life):
    database = sqlite3.connect(life.folder / "agent.db")
    database.execute("pragma max_page_count = 1")
    database.execute("create table jobs (id)")

daemon.run("agent", daemon.options("").parse_args(), main)
"""

FAILS_WITH_SOMETHING_STUCK = """
import asyncio, threading
from muster import MusterError
from muster.runtime import daemon

async def deaf():
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.Event().wait()

async def main(life):
    life.spawn({})
    await asyncio.sleep(0)
    raise MusterError("the disk is full")

daemon.run("agent", daemon.options("").parse_args(), main)
"""


def logged(user, daemon):
    return [json.loads(line) for line in user.home.log(daemon).read_text().splitlines()]


def replaced(user, pids):
    """The new pids of these processes, once each has a successor. No command is run meanwhile."""

    def successors():
        now = launcher.running(user.home, pids)
        return len(now) == len(pids) and not set(now.values()) & set(pids.values()) and now

    return until(successors)


def kill(user, *names, number=signal.SIGKILL):
    pids = until(lambda: len(found := launcher.running(user.home, names)) == len(names) and found)
    for pid in pids.values():
        os.kill(pid, number)
    return pids


def test_whatever_dies_is_replaced_until_down(user):
    job = user.submit_script(f"{COUNT_START}; {AWAIT_GATE}")
    queued = user.submit_script(COUNT_START, "CPUNumber = 2;")
    user.lines("starts", 1)
    replaced(user, kill(user, "supervisor"))
    killed = kill(user, "agent", "jss", "broker")
    user.open_gate()
    assert user.lines("starts", 2) == [job, queued]
    replaced(user, killed)
    assert [each.state for each in user.client.wait([job, queued], 60)] == ["done", "done"]
    assert any(each["source"] == "supervisor" and "killed" in each["message"] for each in logged(user, "jss"))

    frozen = kill(user, "agent", number=signal.SIGSTOP)
    replaced(user, kill(user, "supervisor") | kill(user, "broker", number=signal.SIGABRT))
    assert launcher.running(user.home, ["agent"]) == frozen
    assert any("Fatal Python error: Aborted" in each["message"] for each in logged(user, "broker"))
    assert [each["name"] for each in user.json("ps")] == ["agent", "jss", "broker"]

    kill(user, "supervisor", number=signal.SIGSTOP)
    kill(user, "broker")
    user.cli("down")
    until(lambda: not user.processes())
    assert not launcher.wanted(user.home)


def test_a_daemon_that_cannot_start_shows_why_and_recovers(user):
    user.cli("up")
    frozen = kill(user, "agent", number=signal.SIGSTOP)
    (user.home.path / "agent/agent.db").rename(user.folder / "agent.db")
    (user.home.path / "agent/agent.db").mkdir()
    os.kill(frozen["agent"], signal.SIGKILL)
    until(lambda: "agent.db" in launcher.failures(user.home).get("agent", ""))
    until(lambda: "the agent is down, and will be started again: " in user.cli("ps").stderr)
    until(lambda: "agent.db" in user.cli("doctor", code=None).stdout)
    (user.home.path / "agent/agent.db").rmdir()
    (user.folder / "agent.db").rename(user.home.path / "agent/agent.db")
    until(lambda: sum("serves" in each["message"] for each in logged(user, "agent")) == 2)
    assert not launcher.failures(user.home)


def test_a_units_daemon_takes_over_and_ends_well_at_down(user):
    user.environment["XDG_CONFIG_HOME"] = str(user.folder)
    assert "systemctl --user enable --now" in user.cli("up", "--systemd").stderr
    (unit,) = user.folder.glob("systemd/user/*-broker.service")
    (command,) = (line.removeprefix("ExecStart=") for line in unit.read_text().splitlines() if "ExecStart" in line)
    with subprocess.Popen(shlex.split(command), stderr=subprocess.PIPE, text=True) as broker:
        try:
            assert json.loads(broker.stderr.readline())["message"] == f"the broker serves, as pid {broker.pid}"
            assert launcher.wanted(user.home) == ["agent", "jss"]
        finally:
            user.cli("down")
    assert broker.returncode == 0


def test_a_frozen_agent_does_not_answer(user, monkeypatch):
    monkeypatch.setattr(connection, "_RETRY_FOR", -1)
    monkeypatch.setattr(connection, "_TIMEOUT", 3600)  # A call that ignored its own would hang the test.
    with closing(connection.Connection(user.home)) as link:
        assert link.call(Status([]), timeout=60) == []
        pid = launcher.running(user.home)["agent"]
        os.kill(pid, signal.SIGSTOP)
        try:
            began = time.monotonic()
            with pytest.raises(muster.Timeout, match="does not answer"):
                link.call(Status([]), timeout=0.5)
            assert time.monotonic() - began >= 0.5
            with monkeypatch.context() as patch, pytest.raises(muster.Unreachable, match="does not answer"):
                patch.setattr(connection, "_TIMEOUT", 0.2)
                link.call(Status([]))
        finally:
            os.kill(pid, signal.SIGCONT)
        assert link.call(Status([])) == []


def test_daemons_leave_when_their_home_is_deleted(user):
    user.cli("up")
    while user.home.path.exists():  # A daemon may add a file to a folder that is being emptied.
        shutil.rmtree(user.home.path, ignore_errors=True)
    until(lambda: not user.processes(), timeout=15)
    assert not user.home.path.exists()


def test_a_daemon_leaves_when_its_lock_is_replaced(user):
    user.cli("up")
    daemons = launcher.running(user.home)
    user.write("lock", "").replace(user.home.lock("agent"))
    pid = daemons.pop("agent")
    until(lambda: not alive(pid), timeout=15)
    assert launcher.running(user.home, daemons) == daemons
    assert "deleted or replaced" in user.home.log("agent").read_text()
    until(lambda: launcher.running(user.home, ["agent"]))
    assert user.client.jobs() == []


def test_a_full_disk_at_the_start_is_one_line(user):
    command = [sys.executable, "-c", FILLS_ITS_DATABASE]
    result = subprocess.run(command, env=user.environment, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "disk is full" in line and str(user.home.path) in line


def test_a_name_that_is_not_utf8_is_refused(user):
    with pytest.raises(muster.Refused, match=r"not valid UTF-8; .* in UTF-8$"):
        user.client.status("\udcff")


@pytest.mark.parametrize(
    "stuck",
    ["deaf()", "asyncio.create_subprocess_exec('cat', stdin=-1)", "asyncio.to_thread(threading.Event().wait)"],
    ids=["task", "process", "thread"],
)
def test_a_daemon_that_fails_ends_and_logs_why_though_something_is_stuck(user, stuck):
    command = [sys.executable, "-c", FAILS_WITH_SOMETHING_STUCK.format(stuck), "--home", user.home.path]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode
    assert "the agent ends: the disk is full" in [line["message"] for line in logged(user, "agent")]
