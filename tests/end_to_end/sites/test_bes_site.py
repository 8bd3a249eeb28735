"""One Muster as another's site, through the portal's BES endpoint."""

import os
import signal
import subprocess
import sys

import pytest

from muster.config.editor import editing
from muster.home import AGENT, JSS
from muster.security.keys import scheduler_id
from muster_testbed.grid import until
from tests.support import awkward
from tests.support.bes_endpoint import other_endpoint
from tests.support.bes_trees import LATIN, described, make_tree
from tests.support.harness import AWAIT_GATE, COUNT_START, require_mpi
from tests.support.portal import running_portal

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


@pytest.fixture
def other(pair, tmp_path):
    with other_endpoint(tmp_path / "endpoint") as endpoint:
        set_sites(pair[0], other={"kind": "bes", "url": endpoint.url})
        until(lambda: list(pair[0].client.resources()) == ["other"])
        yield endpoint


@pytest.fixture(params=["muster", "other"])
def user(request, pair):
    """One whose only site is a Muster endpoint, or another."""
    if request.param == "other":
        request.getfixturevalue("other")
    else:
        until(lambda: list(pair[0].client.resources()) == ["far"])
    return pair[0]


def run(user, folder, *words, umask=0o022):
    command = [sys.executable, "-m", "muster", "run", *words]
    environment = os.environ | {"MUSTER_HOME": str(user.home.path)}
    return subprocess.run(
        command, cwd=folder, env=environment, umask=umask, capture_output=True, text=True, check=False
    )


def test_a_tree_goes_there_and_comes_back_as_it_was(user, tmp_path):
    tree = make_tree(tmp_path / "work/tree")
    before = described(tree)
    ran = run(user, tree.parent, "--input", "tree", "--", "sh", "-c", "cp -a tree copy; touch .new")
    assert ran.returncode == 0, ran.stderr
    assert described(tree.parent / "copy") == described(tree) == before
    assert sorted(os.listdir(tree.parent)) == [".new", "copy", "tree"]


def test_declared_outputs_are_those_that_the_job_left(user, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("data/stays", "data/goes", "state"):
        (tmp_path / name).write_text("old")
    script = "rm data/goes state; mkdir data/empty; echo 1 > 'a b.dat'; chmod 600 *.dat; ln -s 'a b.dat' best"
    text = f'Executable = "/bin/sh"; Arguments = "-c \\"{script}\\""; InputSandbox = {{"data", "state"}};'
    job = user.client.submit(text + 'OutputSandbox = {"data", "state", "*.dat", "best"};', base_dir=tmp_path)
    status = user.finish(job)
    assert (status.state, status.reason) == ("failed", "its output sandbox lacks state")
    user.client.output(job, back := tmp_path / "back")
    assert sorted(described(back)) == ["a b.dat", "best", "data", "data/empty", "data/stays"]
    assert ((back / "best").read_text(), described(back)["a b.dat"][0]) == ("1\n", "-rw-------")


def test_an_old_file_in_a_working_directory_is_no_output_and_gives_way_to_no_link(user, tmp_path):
    (tmp_path / "there/in").mkdir(parents=True)
    for name in ("old", "in/link"):
        (tmp_path / "there" / name).write_text("precious")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link").symlink_to("nowhere")
    text = f'Executable = "/bin/touch"; Arguments = "new"; WorkingDirectory = "{tmp_path}/there"; InputSandbox = "in";'
    status = user.finish(user.client.submit(text + 'OutputSandbox = {"old", "new"};', base_dir=tmp_path))
    assert (status.state, status.reason) == ("failed", "its output sandbox lacks old")
    assert [each.read_text() for each in tmp_path.glob("there/in/link.muster-before-*")] == ["precious"]


def test_the_umask_and_odd_arguments_reach_a_muster_endpoint(pair, tmp_path):
    ran = run(pair[0], tmp_path, "--output", LATIN, "--", "touch", LATIN, umask=0o077)
    assert (ran.returncode, described(tmp_path)[LATIN][0]) == (0, "-rw-------"), ran.stderr


def test_what_another_endpoint_cannot_do_is_named(pair, other, tmp_path):
    near, other.tells_exit_codes = pair[0], False
    assert run(near, tmp_path, "--", "sh", "-c", "exit 3").returncode == 3
    ran = run(near, tmp_path, "--output", "out", "--", "sh", "-c", "mkdir out; touch out/f; ln -s gone out/dangling")
    assert (ran.returncode != 0, "out/dangling" in ran.stderr, (tmp_path / "out/f").exists()) == (True,) * 3
    assert "caf\\\\xe9', which is not UTF-8" in run(near, tmp_path, "--", "touch", LATIN).stderr
    other.system = "Windows_XP"
    assert "name each output" in run(near, tmp_path, "--", "true").stderr
    (tmp_path / "hollow").mkdir()
    assert "'hollow/' is none" in run(near, tmp_path, "--input", "hollow", "--output", "o", "--", "true").stderr
    assert run(near, tmp_path, "--input", "out/f", "--output", "o", "--", "cp", "out/f", "o").returncode == 0
    assert other.jobs[str(len(other.jobs) - 1)].definition.findtext(".//{*}Executable") == "cp"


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
    near.write("ranks/word", "rank")
    (near.folder / "ranks/link").symlink_to("word")
    ran = near.cli("run", "-n", 2, "--mpi", "--input", "ranks", "--", "sh", "-c", "echo $(cat ranks/link)$PMI_RANK")
    assert sorted(ran.stdout.split()) == ["rank0", "rank1"]


def test_every_ranks_version_of_an_output_comes_back(pair, tmp_path):
    require_mpi()
    near, far = pair
    set_sites(far, east={"kind": "local", "cpus": 1}, west={"kind": "local", "cpus": 1})
    until(lambda: sorted(far.client.resources()) == ["east", "west"])
    ran = run(near, tmp_path, "-n", "2", "--mpi", "--output", "res", "--", "sh", "-c", "echo $PMI_RANK > res")
    assert sorted(each.read_text() for each in tmp_path.iterdir()) == ["0\n", "1\n"], ran.stderr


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
