"""Jobs that are longer than their pilots, and jobs that ask to be started again."""

import sys

import pytest

from muster_testbed.grid import until
from tests.support.harness import require_mpi

COUNT = """
import os, signal, sys, time
def save(*_):
    os.makedirs("state", exist_ok=True)
    with open("state/step", "w") as file:
        time.sleep(float(sys.argv[2]))
        file.write(str(step))
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
step = int(open("state/step").read()) if os.path.exists("state") else 0
while step < int(sys.argv[1]):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    step += 1
    print(step, flush=True)
    with open("sites.txt", "a") as file:
        print(os.environ["MUSTER_SITE"], file=file)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    time.sleep(0.1)
"""
STEPS = "n=$(cat state 2>/dev/null || echo 0); echo step $n; echo $((n + 1)) > state; [ $n = 2 ] || exit 85"


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def test_a_job_of_100_seconds_finishes_on_60_second_pilots_at_two_sites(cluster, user):
    sites = {name: cluster.sites()[name] | {"walltime": 60} for name in ("slurm", "alpha")}
    user.configure({"slurm": sites["slurm"]})
    user.write("count.py", COUNT)
    words = ["--walltime", "5m", "--checkpoint", "state", "--input", "count.py", "--set", "RetryCount=0"]
    job = user.cli("submit", *words, "--", "python3", "count.py", "1000", "0").stdout.strip()
    user.await_state(job, "running")
    user.configure({"slurm": sites["slurm"] | {"attributes": {"Requirements": "false"}}, "alpha": sites["alpha"]})
    (status,) = user.client.wait([job], timeout=240)
    assert (status.state, status.attempts, user.client.logs(job).decode()) == ("done", 3, numbers(1000))
    assert (len(user.lines("sites.txt")), set(user.lines("sites.txt"))) == (1000, {"slurm", "alpha"})


def test_a_program_under_a_script_has_time_to_save_and_its_walltime_is_for_all_attempts(user):
    user.configure({"local": {"cpus": 1, "walltime": 14}})
    user.write("count.py", COUNT)
    user.write("job.sh", f"#!/bin/sh\n{sys.executable} count.py 1000 1.1\necho not reached")
    result = user.cli(
        "run", "--walltime", "13", "--checkpoint", "state", "--input", "count.py", "--", "./job.sh", code=125
    )
    status = user.client.status(1)
    assert (status.reason_code, status.attempts) == ("wall_time", 2)
    assert result.stdout == numbers(int(user.lines("state/step")[0]))


def test_a_checkpoint_that_is_cut_off_is_not_used(user):
    user.configure({"local": {"cpus": 1, "walltime": 6}})
    script = "cat state; echo whole > state; exit 85"
    script = f"if [ $MUSTER_ATTEMPT = 2 ]; then exec 3> state; echo torn >&3; sleep 600; fi; {script}"
    job = user.submit_script(script, 'CheckpointFiles = "state"; CheckpointExitCode = 85; RetryCount = 0;')
    status = user.await_state(job, "held")
    assert (status.attempts, user.client.logs(job), "no new checkpoint" in status.reason) == (2, b"", True)
    assert "still writing" in status.reason
    user.client.release(job)
    until(lambda: (now := user.client.status(job)).state == "held" and now.attempts == 3)
    assert user.client.logs(job) == b"whole\n"


@pytest.mark.parametrize("place", [[], ["--input", "job.sh", "--", "./job.sh", "lib"]], ids=["scratch", "in place"])
@pytest.mark.parametrize("end", ["kill -9 $PPID; sleep 60", "sh -c 'kill -9 $$'"], ids=["keeper", "program"])
def test_what_a_killed_attempt_wrote_is_no_checkpoint(roamer, place, end):
    (roamer.folder / "lib").mkdir()
    roamer.write("job.sh", f"#!/bin/sh\n[ $MUSTER_ATTEMPT = 2 ] && exec test ! -e state\necho half > state; {end}")
    words = ["--site", "here", "--retry", "1", "--checkpoint", "state", *(place or ["--", "./job.sh"])]
    status = roamer.finish(roamer.cli("submit", *words).stdout.strip())
    assert (status.state, status.attempts) == ("done", 2)


@pytest.mark.parametrize("files", ["transfer_checkpoint_files = state", ""])
def test_htcondors_checkpoint_exit_code(roamer, files):
    roamer.write("job.sh", f"#!/bin/sh\n{STEPS}")
    roamer.write("job.sub", f"executable = job.sh\noutput = out\ncheckpoint_exit_code = 85\n{files}\nqueue")
    roamer.cli("run", "job.sub")
    assert (roamer.lines("out"), roamer.lines("state")) == (["step 0", "step 1", "step 2"], ["3"])


@pytest.mark.parametrize(("afresh", "last"), [([], "step 2"), (["--afresh"], "step 1")])
def test_retries_and_resubmissions_go_on_from_the_checkpoint(roamer, afresh, last):
    words = ["--site", "far", "--retry", "1", "--checkpoint", "state", "--output", "none*"]
    job = roamer.cli("submit", *words, "--", "sh", "-c", STEPS).stdout.strip()
    assert (roamer.finish(job).exit_code, roamer.client.logs(job)) == (85, b"step 0\nstep 1\n")
    roamer.cli("resubmit", job, *afresh)
    roamer.finish(job)
    assert roamer.client.logs(job).decode().splitlines()[-1] == last


def test_an_mpi_world_saves_a_share_of_its_checkpoint_at_each_pilot(user):
    require_mpi()
    user.configure({"a": {"cpus": 1, "walltime": 12}, "b": {"cpus": 1}})
    script = """
        trap 'mkdir -p state; echo $PMI_RANK > state/$PMI_RANK; exit 0' TERM
        [ -e state ] && exec cat state/0 state/1
        sleep 600 & wait
    """
    job = user.submit_script(script, 'JobType = "MPI"; SubJobType = "mpich"; CPUNumber = 2; CheckpointFiles = "state";')
    status = user.finish(job)
    assert (status.state, status.attempts, sorted(user.client.logs(job).split())) == (
        "done",
        2,
        [b"0", b"0", b"1", b"1"],
    )
