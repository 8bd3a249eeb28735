"""One Muster as another's site, through the portal's BES endpoint."""

import os
import signal

import pytest

from muster.config_editor import editing
from muster.home import AGENT, JSS
from muster.keys import scheduler_id
from testbed.grid import until
from tests import awkward
from tests.harness import AWAIT_GATE, COUNT_START, require_mpi
from tests.portal import running_portal

pytestmark = pytest.mark.xdist_group("bes-site")


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    """Its users trust it, as files are staged at loopback URLs."""
    names = ["near", "far"]
    with running_portal(tmp_path_factory.mktemp("bes"), names, trusted=names) as portal:
        yield portal


def set_sites(user, **sites):
    with editing(user.home) as document:
        document["sites"] = sites


def site_of(portal, name):
    password = portal.users[name].write("password", portal.users[name].password + "\n")
    return {"kind": "bes", "url": f"{portal.url}/bes", "username": name, "password_file": str(password), "mpi": "mpich"}


@pytest.fixture
def pair(portal):
    """Two users, of whom the first has no site but the second."""
    near, far = portal.users.values()
    set_sites(near, far=site_of(portal, "far") | {"staging_address": "https://127.0.0.1"})
    set_sites(far, local={"cpus": 2})
    for name in ("gate", "starts"):
        (near.folder / name).unlink(missing_ok=True)
    return near, far


def test_a_staged_job_runs_once_across_a_restart(pair):
    near, far = pair
    near.write("words", "b\na\n")
    script = "sort words > sorted; mkdir tree; cp words tree/leaf; touch 1.dat; echo out; echo err >&2; exit 3"
    near.write("job.sh", f"#!/bin/sh\n{COUNT_START}\n{AWAIT_GATE}\n{script}")
    text = f'Executable = "job.sh"; InputSandbox = {{"job.sh", "words"}}; Environment = "SHARED={near.folder}";'
    text += 'StdOutput = "log"; OutputSandbox = {"sorted", "tree", "*.dat", "log"};'
    before, job = len(far.client.jobs()), near.client.submit(text, base_dir=near.folder)
    near.lines("starts", 1)
    assert "can only be cancelled" in near.cli("suspend", job, code=1).stderr
    assert "WallTime stays" in near.cli("modify", job, "WallTime=500", code=1).stderr
    near.kill_daemon(AGENT)
    near.kill_daemon(JSS)
    near.open_gate()
    status = near.finish(job)
    assert (status.state, status.exit_code, status.attempts) == ("failed", 3, 1)
    assert (near.lines("starts"), len(far.client.jobs())) == ([job], before + 1)
    near.client.output(job, near.folder / "results")
    back = [near.lines(f"results/{name}") for name in ("sorted", "tree/leaf", "log")]
    assert (back, (near.folder / "results/1.dat").exists()) == ([["a", "b"], ["b", "a"], ["out"]], True)
    assert (near.cli("logs", job).stdout, near.cli("logs", "--stderr", job).stdout) == ("out\n", "err\n")


@pytest.mark.scenario("quoting")
def test_awkward_text_arrives_unchanged(pair):
    awkward.assert_it_arrives_unchanged(pair[0])


def test_cancelling_reaches_the_endpoint(pair):
    near, far = pair
    job = near.submit_script(f"{COUNT_START}\n{AWAIT_GATE}")
    near.lines("starts", 1)
    near.client.cancel(job)
    assert (near.finish(job).state, far.finish(far.client.jobs()[-1].id).state) == ("cancelled", "cancelled")


def test_a_job_runs_again_only_when_its_lost_activity_has_ended(pair):
    near, far = pair
    job = near.submit_script(f"{COUNT_START}\n{AWAIT_GATE}")
    near.lines("starts", 1)
    first = far.client.jobs()[-1].id
    processes = [pid for pid, command in near.processes().items() if "/work/pilot-" in command]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # As in a power cut, none has time to act.
        for pid in processes:
            os.kill(pid, number)
    near.lines("starts", 2)
    assert far.client.status(first).state == "cancelled"
    near.open_gate()
    assert near.finish(job).state == "done"


def test_a_whole_mpi_job_runs_at_the_endpoint(pair):
    require_mpi()
    near, _ = pair
    ran = near.cli("run", "-n", 2, "--mpi", "--", "sh", "-c", "echo $PMI_RANK")
    assert sorted(ran.stdout.split()) == ["0", "1"]


def test_two_that_point_at_each_other_refuse_the_cycle(portal, pair):
    near, far = pair
    set_sites(far, near=site_of(portal, "near"))
    until(lambda: list(far.client.resources()) == ["near"])
    before = len(near.client.jobs()), len(far.client.jobs())
    status = near.finish(near.client.submit('Executable = "/bin/true";'))
    one, other = (scheduler_id(each.home.key_file) for each in pair)
    assert status.state == "aborted"
    assert status.reason.count(f"cycle: {one} -> {other} -> {one}") == 1
    assert (len(near.client.jobs()), len(far.client.jobs())) == (before[0] + 1, before[1] + 1)
