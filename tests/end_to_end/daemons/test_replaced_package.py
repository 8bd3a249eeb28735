"""Daemons keep to the code that they started with when the package is replaced under them."""

import shutil

import pytest

from tests.support.harness import ROOT
from tests.support.portal import running_portal


@pytest.fixture
def installed(tmp_path):
    for package in "agent/muster_agent", "broker/muster_broker", "jdl", "jss", "muster":
        shutil.copytree(ROOT / package, tmp_path / "installed" / package.rpartition("/")[2])
    return tmp_path / "installed"


def start_and_replace(user, installed):
    usual = user.environment
    user.environment = usual | {"PYTHONPATH": str(installed)}
    user.cli("up")
    user.environment = usual
    for path in (*installed.rglob("*.py"), *installed.rglob("*.json")):
        path.write_text("raise SystemExit('this is the next release')")


@pytest.mark.parametrize("python", ["", "python3"], ids=["compiled", "source"])
def test_the_pilot_and_what_is_imported_late_are_the_daemons_own(user, installed, python):
    user.configure({"local": {"cpus": 1, "python": python}})
    start_and_replace(user, installed)
    user.write("node.sub", "executable = /bin/echo\narguments = hello\noutput = out\nqueue")
    user.write("flow.dag", "JOB node node.sub")  # The agent reads a node's file itself.
    assert user.finish(user.cli("submit", "flow.dag").stdout.strip()).state == "done"
    assert user.lines("out") == ["hello"]


def test_a_proxy_runs_the_code_of_its_jss(user, installed, tmp_path):
    (tmp_path / "portal").mkdir()
    with running_portal(tmp_path / "portal", ["far"], trusted=["far"], sites={"local": {"cpus": 1}}) as portal:
        account = {"username": "far", "password": portal.users["far"].password}
        user.configure({"far": {"kind": "bes", "url": f"{portal.url}/bes", **account}})
        with (installed / "muster/bes/proxy.py").open("r+") as proxy:
            text = proxy.read()
            proxy.seek(0)
            proxy.write(f"open({str(user.folder / 'ran')!r}, 'w').close()\n{text}")
        start_and_replace(user, installed)
        assert user.finish(user.client.submit('Executable = "/bin/true";')).state == "done"
        assert (user.folder / "ran").exists()
        user.halt()
