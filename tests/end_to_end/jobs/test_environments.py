"""Python environments, through real daemons and pilots."""

import shutil
import sys

import pytest

from muster import Command
from muster.environments.snapshot import OWN_VERSION
from muster.messages.agent import StatedJobs
from muster.messages.queries import JobBody
from muster.submission.prepare import Preparation
from muster.submission.python_environment import with_environment
from muster_testbed.grid import until
from tests.support.harness import ROOT, require_mpi
from tests.support.wheels import index_settings, private_index, project, wheel

BOTH = ("here", "far")
BLOCK = '# /// script\n# dependencies = ["greet"]\n# [tool.uv]\n# no-index = true\n# find-links = ["index"]\n# ///'


@pytest.fixture
def writer(roamer):
    """A user whose requirements.txt names a package in a folder of wheels."""
    wheel(roamer.folder / "index", "greet")
    roamer.write("requirements.txt", "--no-index\n--find-links index\ngreet\n")
    return roamer


def run(user, *words, **options):
    return user.cli("run", "--requirements", "requirements.txt", *words, **options)


def built(user, site, label):
    return [each for each in user.json("site", "cache", site)["entries"] if each["label"].startswith(label)]


def test_a_sweep_finds_its_packages_and_their_commands_and_each_site_builds_them_once(writer):
    (writer.folder / "requirements.txt").rename(writer.folder / "once.txt")
    wheel(writer.folder / "index", "greet", "7")
    script = 'test "$(command -v python)" = "$MUSTER_PYTHON" && test "$(greet)" = "greet 7"'
    script += ' && test -z "$(find "$VIRTUAL_ENV" ! -type l -perm /222 ! -path "*/__pycache__*")"'
    sweep = ("run", "--requirements", "once.txt", "--array", "1-12")
    for site in BOTH:
        writer.cli(*sweep, "--site", site, "--", "sh", "-c", script)
    writer.cli("down")  # A later day, with new pilots.
    shutil.rmtree(writer.home.path / "jss/environments")
    for site in BOTH:
        writer.cli(*sweep, "--site", site, "--", "sh", "-c", script)
        assert len(built(writer, site, "once.txt")) == 1
    assert not (writer.home.path / "jss/environments").exists()


def test_a_script_with_a_block_runs_on_a_node_with_no_uv_and_in_a_dag(writer):
    writer.write("hello.py", f"#!/usr/bin/env -S uv run --script\n{BLOCK}\nimport greet\ngreet.main()\n").chmod(0o755)
    for words in (["./hello.py"], ["python", "hello.py"]):
        assert writer.cli("run", "--site", "far", "--", *words).stdout == "greet 1.0\n"
    first = 'Executable = "hello.py"; InputSandbox = "hello.py"'
    second = 'Executable = "greet"; PythonRequirements = "requirements.txt"'
    nodes = f"a = [description = [{first}]]; b = [description = [{second}]]"
    writer.write("dag.jdl", f'Type = "DAG"; Nodes = [{nodes}]; Dependencies = {{{{a, b}}}};')
    dag = writer.finish(writer.cli("submit", "dag.jdl").stdout.strip())
    assert [writer.client.logs(f"{dag.id}.{node}") for node in "ab"] == [b"greet 1.0\n"] * 2


def test_the_ranks_of_a_world_over_two_sites_each_have_it(writer):
    require_mpi()
    assert run(writer, "--mpi=mpich", "--cpus", 4, "--", "greet").stdout == "greet 1.0\n" * 4


def test_it_stays_first_after_a_setup_and_in_a_login_shell(writer):
    writer.write("other/python", "#!/bin/sh\nexit 9\n").chmod(0o755)
    run(writer, "--site", "here", "--setup", "PATH=$PWD/other:$PATH", "--", "python", "-c", "import greet")
    writer.write("job.sh", "#!/bin/bash -el\n#SBATCH -o out.txt\nsrun python -c 'import greet; greet.main()'\n")
    run(writer, "--site", "far", "job.sh")
    assert writer.lines("out.txt") == ["greet 1.0"]


def test_only_the_jobs_own_pythonpath_comes_before_its_packages(writer, monkeypatch):
    writer.write("other/greet.py", "def main(): print('other')\n")
    other = str(writer.folder / "other")
    assert run(writer, "--site", "here", "--env", f"PYTHONPATH={other}", "--", "greet").stdout == "other\n"
    with monkeypatch.context() as shell:
        shell.setitem(writer.environment, "PYTHONPATH", other)
        assert run(writer, "--site", "here", "--", "greet").stdout == "greet 1.0\n"
    writer.write(".bash_profile", f"export PYTHONPATH={other} SEEN=profile\n")
    writer.write("job.sh", "#!/bin/bash -l\n#SBATCH -o out.txt\ngreet; echo $SEEN\n")
    run(writer, "--site", "here", "--env", f"HOME={writer.folder}", "job.sh")
    assert writer.lines("out.txt") == ["greet 1.0", "profile"]


def test_a_build_that_fails_holds_the_sweep_with_its_log_and_refresh_mends_it(writer):
    marker = writer.write("broken", "")
    fails = f"assert not __import__('os').path.exists({str(marker)!r}), 'no compiler for that'"
    source = project(writer.folder / "hard-1.0", "hard", building=fails)
    writer.write("hard-1.0/PKG-INFO", "Metadata-Version: 2.2\nName: hard\nVersion: 1.0\n")
    shutil.make_archive(str(writer.folder / "index/hard-1.0"), "gztar", writer.folder, source.name)
    writer.write("requirements.txt", "--no-index\n--find-links index\nhard\n")
    sweep = writer.cli("submit", "--requirements", "requirements.txt", "--array", "1-40", "--", "greet").stdout.strip()
    until(lambda: writer.client.status(sweep).counts == {"held": 40})
    why = writer.cli("why", sweep).stdout
    assert why.count("no compiler for that") == 1 and f"muster resubmit {sweep} --refresh" in why
    (log,) = writer.home.path.glob("jss/environments/*.log")
    assert str(log) in why and "no compiler for that" in log.read_text()
    writer.write("requirements.txt", "--no-index\n--find-links index\ngreet\n")
    writer.cli("resubmit", sweep, "--refresh")
    assert writer.finish(sweep).state == "done"
    assert {member.attempts for member in writer.client.members(sweep)} == {1}


@pytest.mark.parametrize("array", [None, "1-2"])
def test_refresh_follows_a_block_that_the_script_has_been_given(writer, array, monkeypatch):
    monkeypatch.chdir(writer.folder)
    script = writer.write("hello.py", "import greet\n")
    job = writer.client.submit(Command(["python3", "hello.py"], inputs=["hello.py"], array=array, sites="here"))
    assert writer.finish(job).state == "failed"
    script.write_text(f"{BLOCK}\nimport greet\n")
    writer.client.resubmit([job], refresh=True)
    assert writer.finish(job).state == "done"


def test_a_library_that_was_compiled_here_and_cannot_load_there_is_refused(writer):
    with open(shutil.which("ls"), "rb") as program:
        library = program.read().replace(b"libc.so.6\0", b"libq.so.6\0")
    wheel(writer.folder / "index", "greet", "2", tag="py3-none-linux_x86_64", files={"fast.so": library})
    assert "fast.so was compiled on your machine, and needs libq.so.6" in run(writer, "--", "true", code=None).stderr


def test_a_build_outlasts_the_jss_and_a_wall_time_and_no_site_learns_the_password(user):
    wheel(user.folder / "served/secret", "secret")
    user.write("requirements.txt", "secret\n")
    with private_index(user.folder / "served", "hunter2") as index:
        user.cli("up")
        environment = user.environment | {"UV_DEFAULT_INDEX": index.url, "UV_NO_CACHE": "1"}
        user.environment, before = environment, user.environment
        options = ("--requirements", "requirements.txt", "--walltime", "2s", "--set", "StartHeld=true")
        job = user.cli("submit", *options, "--", "secret").stdout.strip()
        user.environment = before
        index.gate.clear()
        user.cli("release", job)
        until(lambda: user.client.status(job).reason_code == "preparing")
        assert "at site local, its Python environment is being built" in user.cli("why", job).stdout
        user.kill_daemon("jss")
        user.cli("up")
        until(lambda: sum("environments.build" in each for each in user.processes().values()) == 2)
        index.gate.set()
        status = user.finish(job)
    assert (status.state, status.attempts, user.client.logs(job)) == ("done", 1, b"secret 1.0\n")
    files = (path for path in user.home.path.rglob("*") if path.is_file())
    assert {path.parent.name for path in files if b"hunter2" in path.read_bytes()} == {"inputs"}


def test_no_client_is_told_where_a_recipe_lies_and_refresh_does_without(writer, monkeypatch):
    monkeypatch.chdir(writer.folder)
    job = writer.client.submit(Command(["greet"], requirements="requirements.txt", sites="here"), hold=True)
    (work,) = writer.client.ask(StatedJobs(job))
    assert work.python.key and not work.python.files
    writer.client.cancel([job])
    (writer.folder / "requirements.txt").unlink()
    assert "stays as it was submitted" in writer.cli("resubmit", job, "--refresh").stderr
    assert writer.finish(job).state == "done"


def test_no_client_is_told_the_password_that_a_dag_keeps_for_its_node_files(writer, monkeypatch):
    monkeypatch.setenv("UV_INDEX_LAB_PASSWORD", "hunter2")
    writer.write("a.sub", "executable = /bin/true\nqueue\n")
    dag = writer.client.submit(writer.write("a.dag", "JOB a a.sub\nSCRIPT PRE a /bin/true\n"), hold=True)
    body = writer.client.ask(JobBody(dag))
    assert "UV_INDEX_LAB_PASSWORD" in body.environment and "hunter2" not in repr(body)


def test_with_no_packages_the_submitters_own_python_is_used_as_it_is(roamer):
    preparation = Preparation(roamer.folder)
    python = preparation.pythons.snapshots.take(None, roamer.folder, OWN_VERSION)
    work = preparation.work(Command(["python", "-c", "import muster, sys; print(sys.prefix)"], sites="far"))
    (job,) = roamer.client.submit_prepared([with_environment(work, python)], preparation, pytest.fail)
    assert (roamer.finish(job).state, roamer.client.logs(job).decode()) == ("done", f"{sys.prefix}\n")


def test_the_example(user):
    user.environment |= index_settings(user)
    shutil.copy(ROOT / "examples/environment/estimate.py", user.folder)
    assert user.cli("run", "--", "python", "estimate.py").stdout == "pi is about 3.14\n"
