"""Real sshd and ssh-agent: few sessions, logins that need a person, and agents that come and go."""

import asyncio
import json
import os
import pty
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

from jss.sites.adaptor import NotSent
from jss.sites.login import Login
from muster import ssh_agents
from muster.config.settings import SiteConfig
from muster.home import Home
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
        # The system's profile would put this machine's own batch commands first.
        (self.home / ".bash_profile").write_text(f"PATH={self.batch.folder}:$PATH")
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
            until(lambda: host.denials() > before)
    with ssh_agent(sockets, key) as user.environment["SSH_AUTH_SOCK"]:
        assert user.cli("run", "--", "echo", "hello").stdout == "hello\n"
        assert (user.finish(job).state, host.denials()) == ("done", before + 1)


def test_however_many_agents_were_refused_a_pause_is_followed_by_one_try(new_host, tmp_path_factory, monkeypatch):
    host, folder = new_host(), tmp_path_factory.mktemp("s")
    host.take_key_away()
    host.options.remove("-oIdentityAgent=none")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    login = Login("host", SiteConfig.from_table(host.site(), "host"), home := Home(folder / "home"))

    def denials_after_a_command(count):
        with pytest.raises(NotSent, match="Permission denied"):
            asyncio.run(login.run("true"))
        return until(lambda: host.denials() >= count and host.denials())

    with ssh_agent(folder, folder / "key") as first, ssh_agent(folder, host.key.with_name("host")) as second:
        for each in first, second:
            monkeypatch.setenv("SSH_AUTH_SOCK", each)
            ssh_agents.offer(home)
        assert denials_after_a_command(2) == denials_after_a_command(2) == 2
        login._retries.reset()
        assert denials_after_a_command(3) == 3


def test_sftp_tries_the_agents_of_the_users_shells(new_host, user, tmp_path_factory):
    host, sockets = new_host(), tmp_path_factory.mktemp("s")
    key, wrong_key = host.take_key_away(), host.key.with_name("host")
    host.options.remove("-oIdentityAgent=none")
    (host.home / "data").write_text("hello\n")
    with ssh_agent(sockets) as user.environment["SSH_AUTH_SOCK"]:
        user.cli("up")
    with ssh_agent(sockets, key) as good, ssh_agent(sockets, wrong_key) as later:
        for user.environment["SSH_AUTH_SOCK"] in good, later:
            user.cli("status")
        # The site gives sftp its options. The URL names a user, so the site's connection is not shared.
        user.configure({"local": {"cpus": 1}, "host": host.site()})
        url = host.server.url("data")
        assert user.cli("run", "--site", "local", "--input", url, "--", "cat", "data").stdout == "hello\n"


def add(user, host, name, *more, **options):
    settings = [f"ssh_options={json.dumps(host.options)}", f"python={sys.executable}", 'addresses=["127.0.0.1"]']
    settings = [word for each in settings for word in ("--set", each)]
    return user.cli("site", "add", name, "--login", "127.0.0.1", *settings, *more, **options)


def test_site_add_asks_for_a_login_at_a_terminal_and_otherwise_adds_nothing(new_host, user):
    host = new_host("MaxSessions 1")
    subprocess.run(["ssh-keygen", "-qp", "-P", "", "-N", "123456", "-f", host.key], check=True, capture_output=True)
    before = user.home.config_file.read_text()
    said = add(user, host, "hpc", code=1, stdin=subprocess.DEVNULL).stderr
    assert "Permission denied" in said and "run this at a terminal" in said
    assert (user.home.config_file.read_text(), host.denials()) == (before, 1)
    (person := user.write("person", "#!/bin/sh\necho 123456")).chmod(0o755)
    user.environment |= {"SSH_ASKPASS": str(person), "SSH_ASKPASS_REQUIRE": "force"}
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal) as stdin:
        said = add(user, host, "hpc", "--queue", "main,main", "--queue", "main", stdin=stdin).stderr
    assert 'its kind is "slurm"' in said and "runs a real job there" in said
    assert (user.json("site", "list")[-1]["queue"], host.logins()) == ("main", 1)


def test_site_add_adds_an_unreachable_host_only_with_its_kind(user):
    nowhere = ["x", "--login", "far", "--set", 'ssh_options=["-F/dev/null", "-oProxyCommand=false"]']
    assert "Nothing was added; give `--kind`" in user.cli("site", "add", *nowhere, code=1).stderr
    assert "not usable yet" in user.cli("site", "add", *nowhere, "--kind", "slurm", "--queue", "a, b").stderr
    assert user.json("site", "list")[-1]["queue"] == ["a", "b"]


def test_doctor_finds_what_would_stop_a_job(new_host, user):
    host = new_host()
    (host.home / "file").touch()
    sites = {
        "nothing can be written in": host.site(workdir="file/x"),
        "on the login host, nothing can be written in": host.site("slurm", workdir="file/x"),
        "ends with code 3: an error: no licence;": host.site(setup="echo an error: no licence; echo; seq 9; exit 3"),
        "has no `qsubmit` in a login shell": host.site("batch", submit="qsubmit {script}", status=":", cancel=":"),
    }
    user.configure({f"s{number}": site for number, site in enumerate(sites.values())})
    found = [each for each in user.json("doctor", code=1) if each["step"].startswith("site")]
    assert [(each["ok"], cause in each["detail"]) for cause, each in zip(sites, found, strict=True)] == [
        (False, True)
    ] * 4
    assert not list(host.home.glob(".muster-site/*"))
    (host.home / ".muster-site").rmdir()
    (host.home / ".muster-site").touch()
    user.configure({"host": host.site()})
    assert user.json("site", "check", "host", code=1)[-1]["step"] == "home"


def test_doctor_remembers_what_real_pilots_showed(user):
    def verdict():
        return user.json("doctor", code=None)[-1]

    user.configure({"local": {"cpus": 1, "idle": 0.1, "setup": f"[ -e pilot.pyz ] && [ -e {user.folder}/mended ]"}})
    assert not verdict()["ok"] and "tells whether pilots work" in verdict()["detail"]
    user.cli("site", "check", "local", code=1)
    assert not verdict()["ok"] and "a pilot ended before it reached home" in verdict()["detail"]
    user.write("mended", "")
    user.cli("site", "check", "local")
    until(lambda: not user.client.pilots())
    assert verdict()["ok"]
    user.configure({"local": {"cpus": 1, "setup": "PATH=/nowhere"}})
    assert user.json("site", "check", "local", code=1)[-1]["step"] == "job"
    assert not verdict()["ok"] and "the last `muster site check local` failed" in verdict()["detail"]


def test_a_host_with_one_session_needs_no_settings(cluster, user):
    options = f"ssh_options={json.dumps(['-F', str(cluster.ssh_config)])}"
    assert 'its kind is "ssh"' in user.cli("site", "add", "a", "--login", "narrow", "--set", options).stderr
    assert user.cli("run", "--site", "a", "--", "hostname").stdout == "narrow\n"
    user.configure({"a": cluster.sites()["narrow"] | {"addresses": ["10.213.0.12"]}})
    assert "the relay cannot be reached at 10.213.0.12" in user.cli("doctor", code=1).stdout


def test_batch_commands_from_a_module_and_ml(cluster, user):
    login = ["--login", "campus", "--set", f"ssh_options={json.dumps(['-F', str(cluster.ssh_config)])}"]
    said = user.cli("site", "add", "grid", "--login", "gridengine", *login[2:]).stderr
    assert 'its kind is "gridengine"' in said
    assert "`setup` with `module load slurm`" in user.cli("site", "add", "bare", *login, "--kind", "slurm").stdout
    said = user.cli("site", "add", "hpc", *login, "--setup", "ml GCC", "--set", "poll_interval=0.5").stderr
    assert 'its kind is "slurm", with the commands from the module slurm' in said
    script = "echo $EBROOTGCC; squeue -h -o %j"
    assert user.cli("run", "--site", "hpc", "--", "sh", "-c", script).stdout.startswith("/usr\nmuster-")
    user.configure({"campus": cluster.sites()["campus"] | {"setup": "ml slurm"}})
    job = user.client.submit('Executable = "/usr/bin/printenv"; Arguments = "EBROOTGCC"; Setup = "ml GCC";')
    assert user.client.logs(user.finish(job).id) == b"/usr\n"


def test_doctor_asks_slurm_about_the_account_and_submits_nothing(new_host, user):
    host = new_host()
    refusal = "allocation failure: Invalid account or account/partition combination specified"
    host.batch.misbehave("sbatch", f"! grep -q account=nosuch || {{ echo {refusal} >&2; exit 1; }}")
    user.configure({name: host.site("slurm", account=name) for name in ("mine", "nosuch")})
    mine, nosuch = user.json("doctor", code=1)[-2:]
    assert mine["ok"] and "Invalid account" in nosuch["detail"] and "correct `account`" in nosuch["detail"]
    assert host.batch.calls("sbatch") == ["--test-only"] * 2
