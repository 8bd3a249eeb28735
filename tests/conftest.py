"""The fixtures that all tests share."""

import os
import sys
import sysconfig
from urllib.parse import urlsplit

import pytest

from muster_testbed.grid import until

pytest.register_assert_rewrite("tests.support.harness", "tests.support.world")

from tests.support.harness import CALLERS_HOME, User, temporary_cluster  # noqa: E402
from tests.support.servers import sftp_server  # noqa: E402

# ssh runs a ProxyCommand with $SHELL, and a bash would read its user's .bashrc, which may do anything.
os.environ["SHELL"] = "/bin/sh"

# `make test` has five minutes, and a test that starts daemons takes seconds. The longest match decides.
IS_SLOW = {
    "tests/": False,
    "tests/end_to_end/": True,
    "tests/end_to_end/files/test_staging.py": False,
    "tests/end_to_end/jobs/test_commands.py": False,
    "tests/end_to_end/jobs/test_queue.py": False,
    "tests/end_to_end/test_examples.py": False,
    "tests/end_to_end/workflows/test_dags.py": False,
    "tests/end_to_end/test_tutorial.py": False,
    "tests/formats/test_upgrade.py": True,
    "tests/testbed/": True,
    "tests/web_portal/test_pages.py": True,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs all the tests of the cluster, so that only one is built. They need root, and count as slow."""
    for item in items:
        if uses_cluster := "running_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("cluster"))
        if uses_cluster or IS_SLOW[max(filter(item.nodeid.startswith, IS_SLOW), key=len)]:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def empty_home(tmp_path_factory):
    """Pilots and jobs may read login files. The caller's own could hang, or be killed while they hold a lock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYENV_ROOT", os.environ.get("PYENV_ROOT") or str(CALLERS_HOME / ".pyenv"))
        patch.setenv("HOME", str(tmp_path_factory.mktemp("account")))
        yield


@pytest.fixture
def new_user(tmp_path):
    """Makes users. At the end none of them may have a process left, or a daemon that met a fault."""
    users = []

    def make(name="user"):
        (tmp_path / name).mkdir()
        users.append(User(tmp_path / name))
        return users[-1]

    yield make
    errors = []
    for user in reversed(users):
        try:
            user.stop()
        except Exception as error:
            errors.append(error)
    assert not errors
    for log in [*tmp_path.glob("*/home/*/log"), *tmp_path.glob("*/home/*/stderr")]:
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def user(new_user):
    user = new_user()
    user.configure({"local": {"cpus": 2}})
    return user


@pytest.fixture(scope="module")
def _two_sites(tmp_path_factory):
    top = tmp_path_factory.mktemp("sites")
    user = User(top)
    with sftp_server(top / "far") as ssh:
        options = [*ssh.options, f"-p{urlsplit(ssh.base).port}"]
        far = {"kind": "ssh", "login": "127.0.0.1", "ssh_options": options, "python": sys.executable}
        far["mpi"] = [sysconfig.get_path("scripts")]
        user.configure({"here": {"cpus": 2}, "far": {**far, "cpus": 2, "workdir": str(top / "far")}})
        user.cli("up", umask=0o022)
        yield user
        user.stop()
    for log in user.home.path.glob("*/log"):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def roamer(_two_sites, tmp_path):
    """A user in a new folder, with the `local` site `here` and the ssh host `far`. A module's tests share the queue."""
    _two_sites.folder = tmp_path / "folder"
    _two_sites.folder.mkdir()
    yield _two_sites
    _two_sites.client.cancel([job.id for job in _two_sites.client.jobs(active_only=True)])


@pytest.fixture(scope="session")
def running_cluster():
    with temporary_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """The testbed's grid. Ask for it before `user`, so that it can see that the user left nothing on it."""
    yield running_cluster
    running_cluster.restore()
    try:
        until(lambda: not running_cluster.user_processes(), timeout=45)
    except TimeoutError:
        pytest.fail(f"left running: {running_cluster.user_processes()}")
