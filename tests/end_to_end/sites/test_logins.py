"""Real sshd and ssh-agent: few sessions, logins that need a person, and agents that come and go."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START
from tests.support.servers import sftp_server
from tests.support.stand_ins import StandIns


class Host:
    """An sshd on loopback with a home of its own, and stand-ins for Slurm's commands."""

    def __init__(self, stack, folder, settings=""):
        self.home, self.key, self._log = folder / "far", folder / "far-sshd/user", folder / "far-sshd/log"
        self.batch = StandIns(folder / "bin")
        variables = f"SetEnv HOME={self.home} PATH={self.batch.folder}:/usr/bin:/bin"
        self.server = stack.enter_context(sftp_server(self.home, f"{variables}\nLogLevel VERBOSE\n{settings}"))
        self.options = [*self.server.options, f"-p{urlsplit(self.server.base).port}"]

    def site(self, kind="ssh", **more):
        site = {"kind": kind, "login": "127.0.0.1", "ssh_options": self.options, "python": sys.executable}
        return site | {"cpus": 1, "addresses": ["127.0.0.1"], "poll_interval": 0.2} | more

    def take_key_away(self):
        """Then no new login works unattended, as where a code is asked for."""
        return self.key.rename(self.key.with_name("elsewhere"))

    def logins(self):
        return self._log.read_text().count("Accepted publickey")

    def denials(self):
        return self._log.read_text().count("by authenticating user")


@pytest.fixture
def new_host(tmp_path):
    """Ask for it before `user`, whose daemons need it until they have stopped."""
    with ExitStack() as stack:
        yield lambda settings="": Host(stack, tmp_path, settings)


@contextmanager
def ssh_agent(folder, *keys):
    path = folder / os.urandom(3).hex()
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        try:
            until(path.exists)
            for key in keys:
                subprocess.run(["ssh-add", "-q", key], env=os.environ | {"SSH_AUTH_SOCK": str(path)}, check=True)
            yield str(path)
        finally:
            agent.terminate()


def at(user, site, script):
    return user.submit_script(script, f'Requirements = other.Name == "{site}";')


def test_one_session_on_a_connection_opened_by_hand_serves_two_sites_at_once(new_host, user):
    host = new_host("MaxSessions 1")
    user.configure({"host": host.site(), "hpc": host.site("slurm")})
    user.cli("site", "login", "host")
    host.take_key_away()
    jobs = [at(user, site, f"{COUNT_START}; {AWAIT_GATE}; seq 400000") for site in ("host", "hpc")]
    user.lines("starts", 2)
    assert [each for each in user.json("doctor") if not each["ok"]] == []
    user.open_gate()
    for job in jobs:
        assert (user.finish(job).state, user.finish(job).attempts) == ("done", 1)
        assert user.client.logs(job).split() == [b"%d" % number for number in range(1, 400001)]
    user.cli("down")
    assert (host.logins(), host.denials(), list(host.home.glob(".muster-site/pilot-*"))) == (1, 0, [])


def test_a_shared_session_that_is_cut_comes_back_and_its_scripts_have_the_logins_variables(new_host, user):
    host = new_host("MaxSessions 1")
    (host.home / "opt").mkdir()
    (host.home / "opt/own-python").symlink_to(sys.executable)
    user.configure({"host": host.site(python="own-python", setup="PATH=~/opt:$PATH; export RUNS=x$RUNS")})
    job = user.submit_script(f"echo $RUNS >> $SHARED/starts; {AWAIT_GATE}")
    assert user.lines("starts", 1) == ["x"]
    (socket,) = user.home.path.glob("ssh/" + "?" * 16)
    subprocess.run(["ssh", "-F/dev/null", "-S", socket.name, "-O", "exit", "far"], cwd=socket.parent, check=True)
    user.open_gate()
    assert (user.finish(job).state, user.finish(job).attempts, host.logins()) == ("done", 1, 2)


def test_where_the_users_shell_holds_their_connections_only_session_muster_opens_its_own(
    new_host, user, tmp_path_factory
):
    host = new_host("MaxSessions 1")
    host.options.append(f"-oControlPath={tmp_path_factory.mktemp('s')}/own")
    user.configure({"host": host.site()})
    shell = ["ssh", "-M", *host.options, "127.0.0.1", "echo; cat"]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as theirs:
        theirs.stdout.readline()
        assert (user.cli("run", "--", "echo", "hello").stdout, host.logins()) == ("hello\n", 2)


def test_the_agent_of_the_submitting_shell_takes_the_place_of_one_that_has_gone(new_host, user, tmp_path_factory):
    host, sockets = new_host(), tmp_path_factory.mktemp("s")
    key, wrong_key = host.take_key_away(), host.key.with_name("host")
    host.options.remove("-oIdentityAgent=none")
    user.configure({"host": host.site()})
    with ssh_agent(sockets) as user.environment["SSH_AUTH_SOCK"]:
        user.cli("up")
    assert f"the ssh agent at {user.environment['SSH_AUTH_SOCK']} has gone" in user.cli("doctor", code=1).stdout
    before = host.denials()
    for _ in range(2):  # Keys that were refused get no second try in the pause, whichever agent has them.
        with ssh_agent(sockets, wrong_key) as user.environment["SSH_AUTH_SOCK"]:
            job = user.cli("submit", "--", "true").stdout.strip()
            until(lambda: user.cli("resources") and host.denials() > before)
    with ssh_agent(sockets, key) as user.environment["SSH_AUTH_SOCK"]:
        assert user.cli("run", "--", "echo", "hello").stdout == "hello\n"
        assert (user.finish(job).state, host.denials()) == ("done", before + 1)


def test_sftp_tries_the_agents_of_the_users_shells(new_host, user, tmp_path_factory):
    host, sockets = new_host(), tmp_path_factory.mktemp("s")
    key, wrong_key = host.take_key_away(), host.key.with_name("host")
    host.options.remove("-oIdentityAgent=none")
    (host.home / "data").write_text("hello\n")
    with ssh_agent(sockets) as user.environment["SSH_AUTH_SOCK"]:
        user.cli("up")
    with ssh_agent(sockets, key) as good, ssh_agent(sockets, wrong_key) as later:
        # The site gives sftp its options. The URL names a user, so the site's connection is not shared.
        user.configure({"local": {"cpus": 1}, "host": host.site()})
        for user.environment["SSH_AUTH_SOCK"] in good, later:
            user.cli("status")
        url = host.server.url("data")
        assert user.cli("run", "--site", "local", "--input", url, "--", "cat", "data").stdout == "hello\n"
