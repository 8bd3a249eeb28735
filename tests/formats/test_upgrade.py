"""The last release runs jobs, and this code takes over its home while they run."""

import subprocess

import pytest

from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, ROOT

LAST_RELEASE = "c38b371"


@pytest.fixture
def last_release(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", LAST_RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no history that reaches {LAST_RELEASE}")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return str(folder)


def test_jobs_that_run_in_pilots_of_the_last_release_finish(user, last_release):
    def submit(*arguments):
        return user.cli("submit", *arguments).stdout.strip()

    user.configure({"local": {"cpus": 3}})
    user.environment["PYTHONPATH"] = last_release
    user.write("in", "input\n")
    user.write("job.sh", f"{COUNT_START}; echo before; {AWAIT_GATE}; mkdir -p $1; cp in $1/copy; echo after")
    shared = f"SHARED={user.folder}"
    sandbox = f'InputSandbox = {{"job.sh", "in"}}; OutputSandbox = "out"; Environment = "{shared}";'
    in_scratch = submit(user.write("job.jdl", f'Executable = "/bin/sh"; Arguments = "job.sh out"; {sandbox}'))
    in_place = submit("--env", shared, "--input", "in", "--output", "here", "--", "sh", "job.sh", "here")
    transfer = "transfer_input_files = job.sh, in\ntransfer_output_files = sent"
    user.write("a.sub", f"executable = /bin/sh\narguments = job.sh sent\nenvironment = {shared}\n{transfer}\nqueue")
    user.write("b.sub", "executable = /bin/cat\narguments = sent/copy\ntransfer_input_files = sent\nqueue")
    dag = submit(user.write("a.dag", "JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B"))
    user.lines("starts", 3)
    waiting = submit("--input", "in", "--", "cat", "in")
    assert "--force" not in user.cli("output", "--help").stdout
    old_pilots = user.processes()

    del user.environment["PYTHONPATH"]
    assert "restart its daemons" in user.cli("submit", "--", "true", code=1).stderr  # They would misread a link.
    user.cli("down")
    user.cli("up")
    user.open_gate()
    jobs = [in_scratch, in_place, dag, waiting]
    assert [job.state for job in user.client.wait(jobs, timeout=120)] == ["done"] * 4
    assert len(user.lines("starts")) == 3
    printed = ["before\nafter\n", "before\nafter\n", "before\nafter\ninput\n", "input\n"]
    assert [user.cli("logs", job).stdout for job in jobs] == printed
    user.cli("output", in_scratch)
    user.cli("output", in_place)
    assert [user.lines(f"{name}/copy") for name in ("out", "here", "sent")] == [["input"]] * 3
    assert not list(user.folder.rglob("*.muster-*"))
    until(lambda: not set(old_pilots) & set(user.processes()))
