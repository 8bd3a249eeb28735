"""Driving real daemons through the command line and the Python API."""

import asyncio
import functools
import glob
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from muster.runtime import launcher
from muster.runtime.restart_marker import RestartMarker
from muster_testbed.cluster import Cluster, missing
from muster_testbed.grid import Grid, until

ROOT = Path(__file__).parents[2]
CALLERS_HOME = Path.home()
STILL = {"stopped", "zombie", "disk-sleep"}


def pip_environment():
    """Tests have an empty `HOME`, but pip needs the caller's settings and cache."""
    return os.environ | {"HOME": str(CALLERS_HOME)}


def require(present, what):
    """Skip a test whose real part is absent; in CI, fail it."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return present


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def oldest_python():
    pyenv = os.environ["PYENV_ROOT"]
    candidates = [*glob.glob(f"{pyenv}/versions/3.9*/bin/python3.9"), shutil.which("python3.9")]
    return next((str(p) for p in candidates if p and not subprocess.run([p, "-c", ""]).returncode), None)


def require_mpi():
    require(shutil.which("hydra_pmi_proxy", path=sysconfig.get_path("scripts")), "the mpi extra")


@contextmanager
def temporary_cluster():
    require(not missing(), missing())
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="muster-")))
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.down()
        shutil.rmtree(cluster.dir)


def free_port():
    """From below the ephemeral range, where no other test's connection can take it before its server starts."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10000 + secrets.randbelow(10000)))
            return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stopped(pid):
    """It and all under it. A shell that is in the midst of a vfork waits for its stopped child."""
    process = psutil.Process(pid)
    states = {each.status() for each in (process, *process.children(recursive=True))}
    return psutil.STATUS_STOPPED in states and states <= STILL


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class User(Grid):
    """A home, and a folder to work in."""

    def __init__(self, path):
        super().__init__(path / "home")
        self.folder = path / "folder"
        self.folder.mkdir()

    def cli(self, *arguments, code=0, **options):
        result = subprocess.run(
            self.command(*arguments),
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=150,
            **options,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert code is None or result.returncode == code, (result.returncode, result.stdout, result.stderr)
        return result

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        return subprocess.Popen(self.command(*arguments), env=self.environment, cwd=self.folder, **options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def submit_script(self, script, attributes="", **options):
        """Submit shell text. In it, $SHARED is the user's folder, where jobs leave marks for the test."""
        path = self.write(f"scripts/{os.urandom(4).hex()}/job.sh", f"#!/bin/sh\n{script}\n")
        text = f'Executable = "job.sh"; InputSandbox = "{path}"; Environment = "SHARED={self.folder}";'
        return self.client.submit(text + attributes, **options)

    def finish(self, job):
        return self.client.wait([job], timeout=120)[0]

    def await_state(self, job, state):
        return until(lambda: (status := self.client.status(job)).state == state and status)

    def lines(self, name, at_least=0):
        path = self.folder / name

        def read():
            lines = path.read_text().splitlines() if path.exists() else []
            return len(lines) >= at_least and [lines]

        return until(read)[0]

    def patch_processes(self, code):
        """Have every Muster process that starts from now on run this first. Daemons take only installed packages."""
        folder = self.folder.with_name("patches")
        (folder / "patches-0.dist-info").mkdir(parents=True, exist_ok=True)
        (folder / "sitecustomize.py").write_text(code)
        self.environment["PYTHONPATH"] = str(folder)

    def open_gate(self):
        self.write("gate", "")

    def kill_daemon(self, name):
        """It stays dead until a command needs it: without its `wanted` file, the supervisor leaves it alone."""
        RestartMarker(self.home, name).remove()
        os.kill(launcher.running(self.home, [name])[name], signal.SIGKILL)
        until(lambda: not launcher.running(self.home, [name]))

    def claimed(self):
        return sum(pilot.claimed for pilot in self.client.pilots())

    def event_names(self, job):
        return [event.event for event in self.client.events(job)]


AWAIT_GATE = 'until [ -e "$SHARED/gate" ]; do sleep 0.1; done'
COUNT_START = 'echo "$MUSTER_JOB_ID" >> "$SHARED/starts"'
