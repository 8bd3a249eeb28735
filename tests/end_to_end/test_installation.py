"""The installation guide, followed outside the checkout: from a wheel, and then upgraded from git."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from muster.runtime import launcher
from muster_testbed.grid import Grid, until
from tests.support.harness import ROOT, pip_environment, require
from tests.support.manual import blocks

GUIDE = "docs/admin/installation.md"
NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"


class Newcomer:
    """An account with an empty home. Under root it is `nobody`, if the system's Python will do: root's own is private.

    Only pip runs as the caller, whose settings and cache it needs.
    """

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "muster-env"
        self.environment = {"HOME": str(folder), "PATH": f"{self.venv}/bin:/usr/bin:/bin"}
        recent = f"{SYSTEM_PYTHON} -c 'import sys; sys.exit(sys.version_info < (3, 11))'"
        demoted = os.getuid() == 0 and subprocess.run(recent, shell=True).returncode == 0
        self.account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if demoted else {}
        python = SYSTEM_PYTHON if demoted else sys.executable
        subprocess.run([python, "-m", "venv", "--without-pip", self.venv], check=True)

    def pip(self, line):
        define = 'pip() { "$0" -m pip --quiet --python muster-env/bin/python "$@"; }'
        line = line.replace("pip install", 'pip install --no-compile --constraint "$1"')
        environment = pip_environment() | {"REPOSITORY": f"file://localhost{ROOT}"}
        command = ["bash", "-ec", f"{define}; {line}", sys.executable, ROOT / "constraints.txt"]
        subprocess.run(command, cwd=self.folder, env=environment, check=True)
        if self.account:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", self.folder], check=True)

    def start(self, line):
        options = {"cwd": self.folder, "env": self.environment, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(["bash", "-ec", line], **options, **self.account)

    def follow(self, script):
        """Returns what it printed."""
        printed = ""
        for line in script.splitlines():
            if line.startswith("pip "):
                self.pip(line)
            else:
                with self.start(line) as process:
                    printed += process.stdout.read()
                assert process.returncode == 0, (line, printed)
        return printed

    def processes(self):
        return Grid(self.folder / ".muster").processes()


@pytest.fixture
def newcomer():
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:  # No other account can reach `tmp_path`.
        newcomer = Newcomer(Path(folder))
        yield newcomer
        if newcomer.processes():
            newcomer.follow("muster down")
        until(lambda: not newcomer.processes())


def assert_the_portal_serves(newcomer):
    with newcomer.start("exec muster portal --no-browser") as portal, httpx.Client(trust_env=False) as browser:
        try:
            front = browser.get(portal.stdout.readline().strip(), follow_redirects=True, timeout=60)
            assert (front.status_code, front.url.path) == (200, "/")
            files = [f"/static/{path.name}" for path in (ROOT / "web_portal/muster_portal/pages/static").iterdir()]
            for path in ("/submit", "/grid", "/account", "/jobs/1", "/api/v1/jobs/1", *files):
                assert browser.get(front.url.join(path), timeout=60).status_code == 200, path
        finally:
            portal.terminate()


def assert_own_packages_are_imported(newcomer):
    """They have no `__init__.py`, so an installed package of the same name would win."""
    names = "agent", "broker", "testbed", "web_portal"
    for name in names:
        (newcomer.folder / "project" / name).mkdir(parents=True, exist_ok=True)
        (newcomer.folder / "project" / name / "policy.py").write_text(f"print('my {name}')")
    imports = "".join(f"import {name}.policy\n" for name in names)
    (newcomer.folder / "project/main.py").write_text(
        f"{imports}import muster\nprint(muster.Client().status('1').state)"
    )
    assert newcomer.follow("python project/main.py").splitlines() == [*(f"my {name}" for name in names), "done"]


@pytest.mark.timeout(600)
def test_the_installation_guide(newcomer):
    require(shutil.which("git") and (ROOT / ".git").exists(), "git, and a checkout")
    _, from_git, from_wheel, trying = blocks(GUIDE, "sh", "Installing")
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT]
    subprocess.run(build, cwd=newcomer.folder, env=pip_environment(), check=True)
    shutil.copytree(ROOT / "examples", newcomer.folder / "examples")
    printed = newcomer.follow(from_wheel + trying)
    assert f"\n{socket.gethostname()}\n" in printed and "664579 primes below" in printed
    assert all(command.startswith(str(newcomer.venv)) for command in newcomer.processes().values())
    assert list(newcomer.venv.glob("lib/*/site-packages/snakemake_executor_plugin_muster/run_job.py"))
    assert_the_portal_serves(newcomer)
    assert_own_packages_are_imported(newcomer)

    (upgrading,) = blocks(GUIDE, "sh", "Upgrading")
    assert from_git.strip() in upgrading
    newcomer.follow(upgrading)
    assert newcomer.follow("muster logs 1") == f"{socket.gethostname()}\n"
    assert newcomer.follow("muster run -n 2 --mpi -- echo rank") == "rank\nrank\n"
    assert_own_packages_are_imported(newcomer)


@pytest.mark.parametrize("has_packages", [False, True], ids=["a project", "installed packages"])
def test_the_users_python_path_does_not_stop_daemons_or_pilots(user, has_packages):
    for name in "agent", "broker", "cryptography", "sqlite_utils", *(() if has_packages else ("asyncio",)):
        user.write(f"code/{name}.py", "raise SystemExit('the module of a user was imported')")
    if has_packages:
        user.write("code/mine-1.dist-info/METADATA", "")
    user.environment["PYTHONPATH"] = str(user.folder / "code")
    assert user.cli("run", "--", "echo", "hello").stdout == "hello\n"


def test_a_daemon_finds_a_package_that_only_the_python_path_has(user):
    user.write("module/extra-1.dist-info/METADATA", "")
    user.environment["PYTHONPATH"] = f"{user.folder}/module:{user.folder}"
    user.cli("up")
    for pid in launcher.running(user.home).values():
        assert psutil.Process(pid).environ()["PYTHONPATH"].endswith(f"site-packages:{user.folder}/module")


def test_without_mpi_the_extra_is_named(user, tmp_path):
    user.configure({"local": {"mpi": str(tmp_path)}})
    assert "`mpi` extra" in user.cli("run", "--mpi", "--", "hostname", code=125).stderr
