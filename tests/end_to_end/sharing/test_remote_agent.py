"""One agent, used from other homes and from another host that mounts its own."""

import os
import shlex
import socket
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

import muster
from muster import Client, Command
from muster.client import connection
from muster.runtime import launcher
from muster.submission.prepare import Preparation
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, free_port, listens


def printed(result):
    """The arguments of the next command, which a step has printed."""
    return shlex.split(result.stdout)[1:]


@pytest.fixture
def server(user):
    user.cli("up")  # The port must open without a restart.
    user.port = free_port()
    user.use = printed(user.cli("agent", "listen", f"127.0.0.1:{user.port}"))
    return user


@pytest.fixture
def laptop(new_user, server):
    laptop = new_user("laptop")
    server.cli(*printed(laptop.cli(*server.use)))
    return laptop


def refusal(user):
    with pytest.MonkeyPatch.context() as patch, muster.Client(user.home.path) as client:
        for patience in ("_TIMEOUT", "_RETRY_FOR", "_REMOTE_OUTAGE"):
            patch.setattr(connection, patience, 3600)  # A client that waited one of these out would hang the test.
        with pytest.raises(muster.MusterError) as caught:
            client.jobs()
    return str(caught.value)


@contextmanager
def seen_from_another_host(user):
    """The lock names the agent's host. Under another of its names, this machine takes itself for a second one."""
    lock = user.home.lock("agent")
    here = lock.read_text()
    lock.write_text("127.0.0.1")
    try:
        yield
    finally:
        lock.write_text(here)


def test_a_job_and_its_files_go_through_the_remote_agent(server, laptop):
    content = os.urandom(3 << 20)
    (laptop.folder / "in").write_bytes(content)
    laptop.environment["PATH"] += ":/only/on/the/laptop"
    script = 'cp in out; pwd; echo "$PATH"'
    folder, path = laptop.cli("run", "--input", "in", "--output", "out", "--", "sh", "-c", script).stdout.splitlines()
    assert (laptop.folder / "out").read_bytes() == content
    assert folder.startswith(str(server.home.path)) and "/only/on/the/laptop" not in path
    assert laptop.client.jobs() == server.client.jobs()
    assert laptop.json(*server.use)["authorized"]
    for command in ("up", "ps", "down"):
        assert f"the agent at tcp://127.0.0.1:{server.port}" in laptop.cli(command).stderr
    assert not laptop.processes() and len(launcher.running(server.home)) == 3
    laptop.cli("agent", "use", "--local")
    assert laptop.client.jobs() == []


def test_a_key_is_refused_until_it_is_authorised_and_again_once_revoked(new_user, server):
    laptop = new_user("laptop")
    key = laptop.json(*server.use)["key"]
    assert refusal(laptop).endswith(f" {key}`")
    server.cli("agent", "authorize", "laptop", key)
    assert server.json("agent", "list") == [{"name": "laptop", "key": key}]
    assert laptop.client.jobs() == []
    server.cli("agent", "revoke", "laptop")
    with pytest.raises(muster.NotAuthorized, match="no longer admitted"):
        laptop.client.jobs()
    assert "muster agent authorize" in refusal(laptop)


def test_a_wrong_key_and_a_dead_agent_are_told_quickly(server, laptop):
    laptop.cli(*server.use[:-1], "ab" * 32)
    assert "check its address and its key" in refusal(laptop)
    laptop.cli(*server.use)
    server.cli("down")
    assert "is not listening; on its machine" in refusal(laptop)
    laptop.cli("up", code=1)
    assert not laptop.processes()


def test_a_run_outlasts_an_outage_and_the_agent_revives_the_other_daemons(server, laptop):
    script = f"echo started; {AWAIT_GATE}; echo ended"
    with laptop.start("run", "--env", f"SHARED={server.folder}", "--", "sh", "-c", script) as run:
        try:
            assert run.stdout.readline() == "started\n"
            server.kill_daemon("agent")
            refusal(laptop)  # The outage is longer than a new command would wait.
            refusal(laptop)
            server.cli("up")
        finally:
            server.open_gate()
        assert (run.communicate()[0], run.returncode) == ("ended\n", 0)
    agent = launcher.running(server.home)["agent"]
    for name in ("jss", "broker"):
        server.kill_daemon(name)
    laptop.cli("run", "--", "true")
    assert launcher.running(server.home)["agent"] == agent


def test_the_port_follows_the_settings(server):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        port = rival.getsockname()[1]
        assert "already in use" in server.cli("agent", "listen", f"127.0.0.1:{port}", code=1).stderr
        server.cli("down")
        assert server.client.jobs() == []
    until(lambda: listens(port))
    server.configure({"local": {"cpus": 2}}, agent={"listen": f"localhost:{server.port}"})
    until(lambda: listens(server.port) and not listens(port))
    server.cli("agent", "listen", "--off")
    until(lambda: not listens(server.port))
    assert "agent" not in server.home.config_file.read_text()


def test_a_second_host_finds_the_running_agent(server):
    daemons = launcher.running(server.home)
    with seen_from_another_host(server):
        advice = server.cli("status", code=1).stderr.split("`")[1]
        assert advice == f"muster agent listen 0.0.0.0:{server.port}"
        server.cli(*advice.split()[1:])
        assert server.cli("run", "--", "pwd").stdout == f"{server.folder}\n"
        preparation = Preparation(server.folder)
        work = preparation.work(Command(["pwd"]))
        on_its_own_disk = replace(work, inode=work.inode + 1)
        [job] = (client := Client(server.home.path)).submit_prepared([on_its_own_disk], preparation, print)
        assert client.wait(job)[0].folder is None and client.logs(job).decode() != f"{server.folder}\n"
        client.close()
        for command, code in (("up", 0), ("ps", 0), ("down", 1)):
            assert " on 127.0.0.1" in server.cli(command, code=code).stderr
    assert launcher.running(server.home) == daemons


def test_mistakes(server, laptop):
    assert "own agent" in server.cli(*server.use, code=1).stderr
    assert "64 hexadecimal" in server.cli("agent", "authorize", "x", "abc", code=1).stderr
    assert "name" in server.cli("agent", "authorize", "../x", "ab" * 32, code=1).stderr
    assert "no client x" in server.cli("agent", "revoke", "x", code=1).stderr
    assert "not an address" in server.cli("agent", "listen", "a b", code=1).stderr
    assert "on its machine" in laptop.cli("agent", "authorize", "x", "ab" * 32, code=1).stderr
    laptop.cli("agent", "use", code=2)
    assert printed(server.cli("agent", "listen")) == server.use


def test_an_executor_fetches_the_files_that_its_agent_cannot_deliver(laptop, monkeypatch):
    def save(name):
        with open(name, "w") as file:
            return file.write("weights")

    monkeypatch.chdir(laptop.folder)
    with muster.Executor(home=laptop.home.path, dir="models") as pool:
        assert list(pool.map(save, "ab")) == [7, 7]
    assert [laptop.lines(f"models/{name}") for name in "ab"] == [["weights"]] * 2
