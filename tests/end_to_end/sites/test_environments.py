"""One environment on real Slurm, HTCondor, and a host that has a bare Python 3.9 and no network."""

import pytest

from muster.environments.snapshot import OWN_VERSION
from muster_testbed.grid import until
from tests.support.harness import User
from tests.support.wheels import index_settings

SITES = ("slurm", "htcondor", "fortress")


@pytest.fixture(scope="module")
def scientist(running_cluster, tmp_path_factory):
    """A user of those three sites, whose requirements.txt names NumPy. The module's tests share its sites' caches."""
    user = User(tmp_path_factory.mktemp("scientist"))
    user.environment |= index_settings(user)
    user.configure({name: running_cluster.sites()[name] for name in SITES})
    user.write("requirements.txt", "numpy\n")
    yield user
    user.stop()
    until(lambda: not running_cluster.user_processes(), timeout=45)
    for log in user.home.path.glob("*/log"):
        assert "Traceback" not in log.read_text(), log.read_text()


def test_a_sweep_has_numpy_at_each_site_which_builds_it_once(scientist):
    scientist.write(
        "total.py", "import sys, numpy\nprint(numpy.arange(int(sys.argv[1])).sum(), *sys.version_info[:2], sys.prefix)"
    )
    options = ("--requirements", "requirements.txt", "--input", "total.py", "--array", "1-10")
    sweeps = {
        site: scientist.cli("submit", *options, "--site", site, "--", "python", "total.py", "{}") for site in SITES
    }
    for site, submitted in sweeps.items():
        sweep = scientist.finish(submitted.stdout.strip())
        assert (sweep.state, sweep.sites) == ("done", [site]), sweep.reason
        printed = [scientist.client.logs(f"{sweep.id}.{number}").decode().split() for number in range(1, 11)]
        assert [int(words[0]) for words in printed] == [sum(range(number)) for number in range(1, 11)]
        ((major, minor, _),) = {tuple(words[1:]) for words in printed}
        assert f"{major}.{minor}" == OWN_VERSION
    kinds = [each["kind"] for each in scientist.json("site", "cache", "fortress")["entries"]]
    assert sorted(kinds) == ["environments", "pythons"]
