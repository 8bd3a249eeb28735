"""The tests of a module share one home."""

from contextlib import chdir

import pytest

import muster
from tests.support.harness import User


@pytest.fixture(scope="module")
def shared_user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("functions"))
    user.configure({"local": {"cpus": 2}})
    yield user
    user.stop()
    for log in user.home.path.glob("*/log"):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def user(shared_user, tmp_path):
    shared_user.folder = tmp_path
    with chdir(tmp_path):
        yield shared_user


@pytest.fixture
def pool(user):
    executor = muster.Executor(home=user.home.path)
    yield executor
    executor.shutdown(cancel_futures=True)
