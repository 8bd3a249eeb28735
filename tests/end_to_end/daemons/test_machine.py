"""The daemons on a machine that is renamed or unfit, and under whichever shell starts them."""

import os
import resource
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from muster import MusterError
from muster.home import Home
from muster.runtime import launcher, lock
from tests.support.harness import require

OWN_NAME = ["unshare", "--uts", *["--user", "--map-root-user"] * bool(os.geteuid())]
RENAMED = """
import os, signal, socket, subprocess, sys
from muster.runtime import launcher
from muster.home import Home
from muster_testbed.grid import until

def muster(*words):
    subprocess.run([sys.executable, "-m", "muster", *words], check=True)

def agent():
    return launcher.running(Home()).get("agent")

muster("up")
socket.sethostname("renamed")
muster("run", "--", "echo", "one")
os.kill(killed := agent(), signal.SIGKILL)
until(lambda: agent() not in (None, killed))  # By the supervisor, as no command is run.
socket.sethostname("renamed-again")
muster("down")
assert not agent()
"""
NO_LOCKS = """
import errno, fcntl, os
def refuse(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
fcntl.lockf = fcntl.flock = fcntl.fcntl = refuse
"""
NOT_LINUX = "import os, sys; sys.platform = 'freebsd14'; del os.sched_getaffinity"


def test_a_machine_may_be_renamed_under_its_daemons(user):
    require(subprocess.run([*OWN_NAME, "true"], capture_output=True).returncode == 0, "a UTS namespace")
    result = subprocess.run(
        [*OWN_NAME, sys.executable, "-c", RENAMED], env=user.environment, capture_output=True, text=True
    )
    assert result.returncode == 0 and "one\n" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("machine", "words"),
    [(NO_LOCKS, "cannot lock {home}/agent/lock: Function not implemented. Its file"), (NOT_LINUX, "only on Linux")],
    ids=["no locks", "not Linux"],
)
def test_a_machine_that_is_unfit_is_named_as_the_cause(user, machine, words):
    user.patch_processes(machine)
    for command in (["status"], ["up"], ["submit", "--", "true"]):
        assert words.format(home=user.home.path) in user.cli(*command, code=1).stderr
    assert not user.processes()


def test_a_home_whose_locks_are_local_is_not_taken_from_another_host(tmp_path, monkeypatch):
    mounts = f"/dev/a / ext4 rw 0 0\nnas:/ {tmp_path} nfs rw,nolock,local_lock=all 0 0\nnas:/b {tmp_path}/b nfs4 rw 0 0"
    assert [lock.is_host_local(tmp_path / name, mounts) for name in ("a", "b/c", "..")] == [True, False, False]
    home = Home(tmp_path)
    (wanted := home.folder("agent") / "wanted").write_text("login2\n")
    monkeypatch.setattr(lock, "is_host_local", partial(lock.is_host_local, mounts=mounts))
    with pytest.raises(MusterError, match=f"started on login2 and not stopped.*remove {wanted}"):
        launcher.stop(home)
    assert wanted.exists()


def test_the_daemons_and_a_dags_scripts_get_nothing_of_the_shell_that_started_them(user):
    up = f"umask 000; ulimit -S -f 64 -t 50 -n 60; trap '' CHLD; STRAY=1 exec {shlex.join(user.command('up'))}"
    subprocess.run(["bash", "-c", up], env=user.environment, cwd=user.folder, check=True)
    for pid in launcher.running(user.home, ["agent", "jss", "broker"]).values():
        daemon = psutil.Process(pid)
        assert daemon.cwd() == "/" and "Umask:\t0077" in Path(f"/proc/{pid}/status").read_text()
        for kind in (resource.RLIMIT_FSIZE, resource.RLIMIT_CPU):
            assert daemon.rlimit(kind)[0] == resource.getrlimit(kind)[1]
        assert daemon.rlimit(resource.RLIMIT_NOFILE)[0] >= 1024

    user.write("s.sh", '#!/bin/sh\necho "$(umask) ${STRAY-none}"; muster ps > daemons').chmod(0o755)
    user.write("a.dag", "JOB A a.sub NOOP\nSCRIPT DEBUG seen ALL PRE A s.sh")
    user.environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    user.cli("run", "a.dag", umask=0o027)
    assert user.lines("seen") == ["0027 none"] and str(user.home.path) in user.lines("daemons")[1]
    assert [(user.folder / name).stat().st_mode & 0o777 for name in ("seen", "daemons")] == [0o640] * 2
