"""Sweeps and collections, through the command line and Python."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

import muster


def sweep(count, script="echo _PARAM_", more=""):
    return (
        f'JobType = "Parametric"; Parameters = {count}; Executable = "/bin/sh"; Arguments = "-c \'{script}\'"; {more}'
    )


def test_a_sweep_from_submission_to_its_outputs(user):
    script = f"echo _PARAM_ | tee out; [ _PARAM_ != 1 -o -e {user.folder}/gate ]"
    user.write("sweep.jdl", sweep(3, script, 'OutputSandbox = "out"'))
    assert user.cli("submit", "sweep.jdl").stdout == "1\n"
    [group] = user.json("wait", "1", code=1)
    assert (group["type"], group["counts"]) == ("parametric", {"done": 2, "failed": 1})
    states = [(job["id"], job["name"], job["state"]) for job in user.json("status", "1")]
    assert states[1:] == [("1.0", "Node_0", "done"), ("1.1", "Node_1", "failed"), ("1.2", "Node_2", "done")]
    assert [job["id"] for job in user.json("status")] == ["1"]
    tree = user.cli("status", "1").stdout.splitlines()
    assert "2 done, 1 failed" in tree[1] and [line[:6] for line in tree[2:]] == ["├─ 1.0", "├─ 1.1", "└─ 1.2"]
    assert user.cli("logs", "1").stdout == user.cli("logs", "-f", "1").stdout == "0\n1\n2\n"
    user.open_gate()
    user.cli("resubmit", "--all")
    user.cli("wait", "1")
    assert [job.attempts for job in user.client.members("1")] == [1, 2, 1]
    assert user.cli("output", "1", "--dir", "all").stdout == "all/0/out\nall/1/out\nall/2/out\n"
    assert user.cli("output", "1.2").stdout == "out\n" and user.lines("out") == user.lines("all/2/out") == ["2"]
    assert user.event_names("1.0")[0] == "RegJob" and user.event_names("1").count("Done") == 2


def test_a_million_jobs_are_accepted_shown_and_cancelled(user):
    job = user.client.submit(sweep(1_000_000))
    assert user.finish(f"{job}.3").state == "done"
    assert user.client.why(f"{job}.999999").reason == "waiting for its turn"
    assert "more" in user.cli("status", job).stdout.splitlines()[-1]
    assert len(user.json("status", job, "--members", "7")) == 8
    assert user.cli("cancel", job).stdout == "1 cancelled\n"
    counts = user.client.status(job).counts
    assert counts.keys() == {"done", "cancelled"} and sum(counts.values()) == 1_000_000
    assert user.client.status(f"{job}.999999").state == "cancelled" and user.claimed() == 0


def test_members_may_each_have_inputs_of_their_own(user):
    for number in range(2):
        user.write(f"in{number}", f"text {number}\n")
    assert (
        user.cli("run", user.write("a.jdl", sweep(2, "cat *", 'InputSandbox = "in_PARAM_"'))).stdout
        == "text 0\ntext 1\n"
    )
    with pytest.raises(muster.InvalidJob, match='"in2" does not exist'):
        user.client.submit(user.write("b.jdl", sweep(3, "cat *", 'InputSandbox = "in_PARAM_"')))


def test_a_group_is_submitted_held_and_only_once(user):
    ids = [user.client.submit(sweep(2), hold=True, request_id="k") for _ in range(2)]
    assert ids == ["1", "1"] and user.finish("1").counts == {"held": 2}
    user.cli("release", "--all")
    assert user.finish("1").state == "done"


def test_a_submit_file_leaves_its_outputs_where_htcondor_would(user):
    transfer = "should_transfer_files = YES\noutput = logs/$(Cluster).$(Process)\ntransfer_executable = false"
    user.write("work/logs/.keep", "")
    user.write(
        "work/a.sub", f"executable = /bin/sh\narguments = \"-c 'echo $(w) | tee $(w)'\"\n{transfer}\nqueue w in (x y)"
    )
    user.cli("run", "work/a.sub")
    assert (user.lines("work/logs/1.1"), user.lines("work/x"), os.listdir(user.folder)) == (["y"], ["x"], ["work"])


def test_wait_shows_a_bar_on_a_terminal(user):
    job = user.client.submit(sweep(40))
    ours, theirs = pty.openpty()
    user.environment["TERM"] = "xterm"
    with user.start("wait", job, stdout=subprocess.DEVNULL, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"40/40" in shown


@pytest.mark.parametrize("language", ["jdl", "jsdl"])
def test_a_converted_file_runs_the_same(user, language):
    user.write(
        "a.sub", "executable = /bin/echo\narguments = \"'a  b' $(Process)\"\nshould_transfer_files = YES\nqueue 2"
    )
    user.write("converted", user.cli("convert", "a.sub", "--to", language).stdout)
    assert user.cli("run", "converted").stdout == "a  b 0\na  b 1\n"


def test_a_url_of_another_grid_passes_check_but_is_not_submitted(user):
    user.write("a.jdl", 'Executable = "x"; InputSandbox = "gsiftp://se.invalid/d"')
    assert "gsiftp" in user.json("check", "a.jdl")["warnings"][0]
    assert '"gsiftp" URLs are not supported' in user.cli("submit", "a.jdl", code=2).stderr
