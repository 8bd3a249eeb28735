"""One environment on real Slurm, HTCondor, and a host that has a bare Python 3.9 and no network."""

import json
import subprocess
import sys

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
    for site in ("slurm", "fortress"):  # Other modules have used the same account there.
        user.cli("site", "cache", site, "--clear")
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


STUDY = """
import json, os, sys
import muster
import numpy
import model

def score(number):
    return float(numpy.linalg.norm(model.vector(number))), os.environ["MUSTER_SITE"], sys.prefix

with muster.Executor(requirements="requirements.txt") as pool:
    maps = {site: pool.options(sites=[site]).map(score, range(500)) for site in sys.argv[1:]}
    arrays = [pool.options(sites=[site]).submit(model.vector, 1) for site in sys.argv[1:]]
    total = pool.options(sites=["fortress"]).submit(numpy.sum, arrays, axis=0)
    print(json.dumps({"total": total.result().tolist()} | {site: list(each) for site, each in maps.items()}))
"""


def test_a_script_maps_a_function_that_needs_numpy_and_a_module_beside_it(scientist):
    scientist.write("model.py", "import numpy\n\ndef vector(number):\n    return numpy.array([3, 4]) * number\n")
    command = [sys.executable, scientist.write("study.py", STUDY), *SITES]
    found = json.loads(subprocess.check_output(command, cwd=scientist.folder, env=scientist.environment))
    assert found["total"] == [9, 12]
    for site in SITES:
        assert [norm for norm, *_ in found[site]] == [5.0 * number for number in range(500)]
        assert len({(where, prefix) for _, where, prefix in found[site]}) == 1
        assert found[site][0][1] == site
    for site in ("slurm", "fortress"):
        kinds = [each["kind"] for each in scientist.json("site", "cache", site)["entries"]]
        assert kinds.count("environments") == 1
