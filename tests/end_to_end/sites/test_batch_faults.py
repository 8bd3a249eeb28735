"""Living with batch systems that misbehave, and with nodes that cannot find their way home."""

import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from muster import Client
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, alive, free_port
from tests.support.stand_ins import IMPATIENT, StandIns

TRUE = 'Executable = "/bin/true";'
SLURM = {"kind": "slurm", "cpus": 1, "poll_interval": 0.2, "addresses": ["127.0.0.1"]}


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Ask for it before `user`, whose daemons then find it."""
    batch = StandIns(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{batch.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    yield batch
    until(lambda: not batch.jobs())


@pytest.mark.scenario("no-way-home")
def test_a_pilot_tries_each_address(batch, user):
    user.configure({"hpc": SLURM | {"addresses": [f"127.0.0.1:{free_port()}", "127.0.0.1"]}})
    assert user.finish(user.client.submit(TRUE)).state == "done"


@pytest.mark.scenario("no-way-home")
def test_a_pilot_that_reaches_no_address_leaves_and_says_which_it_tried(batch, user):
    dead = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    user.configure({"hpc": SLURM | {"addresses": dead, "idle": 0.5, "setup": IMPATIENT}})
    job = user.client.submit(TRUE)
    reason = until(lambda: user.client.status(job).reason)
    listed = until(lambda: user.client.why(job).sites[0].note)
    assert all(f"{address} (Connection refused)" in text for address in dead for text in (reason, listed))


def test_a_site_with_a_direct_way_home_needs_no_relay(batch, user):
    user.configure({"hpc": SLURM | {"relay": False}}, jss={"addresses": ["127.0.0.1"]})
    assert user.finish(user.client.submit(TRUE)).state == "done"
    assert not list(batch.folder.parent.glob(".muster-site/relay*"))


@pytest.mark.scenario("dead-at-start-up")
def test_after_three_pilots_that_die_the_site_is_paused_even_across_a_restart(batch, user):
    user.configure({"hpc": SLURM | {"setup": "echo 'gromacs: no such module' >&2; exit 127"}})
    job = user.client.submit(TRUE)
    until(lambda: "paused until" in user.client.status(job).reason)
    user.kill_daemon("jss")
    (note,) = user.client.why(job).sites
    assert note.site == "hpc" and "gromacs: no such module" in note.note and "paused until" in note.note
    assert len(batch.calls("sbatch")) == 3


@pytest.mark.scenario("submit-storm")
def test_a_scheduler_that_fails_and_then_forgets_causes_no_storm(batch, user):
    user.configure({"hpc": SLURM | {"nodes": 20}})
    ids = [user.submit_script(f"{COUNT_START}; {AWAIT_GATE}") for _ in range(10)]
    user.lines("starts", 10)
    silent = [pilot.pid for pilot in user.client.pilots()]
    for pid in silent:  # Pilots that are in touch are not even asked after, so these are made to lose touch.
        os.kill(pid, signal.SIGSTOP)
    try:
        user.kill_daemon("jss")
        before = batch.polls()
        answers = f"n=$(grep -c 't all' squeue.calls); ((n > {before + 5})) || exit 1; ((n > {before + 10})) || exit 0"
        batch.misbehave("squeue", f'{answers}; sound "$@"')
        user.cli("up")
        until(lambda: batch.polls() > before + 11)
    finally:
        for pid in silent:
            os.kill(pid, signal.SIGCONT)
    user.open_gate()
    assert {(job.state, job.attempts) for job in user.client.wait(ids, timeout=60)} == {("done", 1)}
    assert len(batch.calls("sbatch")) == 10


@pytest.mark.parametrize("mishap", ["echo 'Socket timed out' >&2; exit 1", 'kill -9 "$(cat jss.pid)"'])
@pytest.mark.scenario("submitted-after-all")
def test_a_pilot_whose_submission_seemed_to_fail_is_adopted(batch, user, mishap):
    user.configure({"hpc": SLURM})
    (batch.folder / "jss.pid").write_text(str(next(each["pid"] for each in user.json("up") if each["name"] == "jss")))
    (batch.folder / "full").touch()
    batch.misbehave("sbatch", f'sound "$@" >/dev/null; {mishap}')
    job = user.client.submit(TRUE)
    until(lambda: batch.calls("sbatch") and [pilot.native_id for pilot in user.client.pilots()] == ["1"])
    polls = batch.polls()
    until(lambda: batch.polls() > polls + 8)
    assert len(batch.calls("sbatch")) == len(batch.jobs()) == 1
    user.client.cancel(job)
    until(lambda: not batch.jobs())


@pytest.mark.scenario("polling-load")
def test_many_pilots_and_clients_cost_one_query_an_interval_and_no_pilots_cost_none(batch, user):
    user.configure({"hpc": SLURM | {"nodes": 200, "nodes_per_job": 20, "rate": 1000, "poll_interval": 0.5}})
    (batch.folder / "full").touch()
    began = time.monotonic()
    ids = user.client.submit_many([TRUE] * 200)
    until(lambda: len(batch.jobs()) == 10 and len(user.client.pilots()) == 200)
    polls, surveys = batch.polls(), batch.calls("sinfo")

    def keep_asking(job):
        with closing(Client(user.home.path)) as client:
            until(lambda: client.status(job) and client.why(job) and client.pilots() and batch.polls() > polls + 1)

    with ThreadPoolExecutor(20) as clients:
        list(clients.map(keep_asking, ids[:20]))
    assert batch.polls() <= 1 + (time.monotonic() - began) / 0.5
    assert batch.calls("sinfo") == surveys
    user.client.cancel(ids)
    until(lambda: not user.client.pilots() and not list(batch.folder.parent.glob(".muster-site/pilot*")), timeout=120)
    queries = batch.calls("squeue") + batch.calls("sinfo")
    for job in ids[:20]:
        user.client.why(job)
    user.cli("down")
    assert batch.calls("squeue") + batch.calls("sinfo") == queries


@pytest.mark.scenario("held-pilot")
def test_a_pilot_that_htcondor_holds_is_explained_and_removed(batch, user):
    user.configure({"pool": SLURM | {"kind": "htcondor"}})
    job = user.client.submit(TRUE)
    assert "held: Transfer output files failure" in until(lambda: user.client.status(job).reason)
    until(lambda: batch.calls("condor_rm") and len(batch.calls("condor_submit")) > 1)


@pytest.mark.scenario("environment-leakage")
def test_the_submitters_allocation_and_secrets_reach_neither_sbatch_nor_the_job(batch, user):
    user.environment |= {"SLURM_MEM_PER_CPU": "1", "SLURM_CONF": "/etc/elsewhere", "A_SECRET": "hunter2"}
    user.configure({"hpc": SLURM | {"account": "proj", "gpus": 2, "walltime": "90m", "directives": ["--qos=low"]}})
    seen = user.cli("run", "--", "env").stdout
    given = (batch.folder / "sbatch.environment").read_text()
    assert "SLURM_CONF=/etc/elsewhere" in given and "SLURM_MEM" not in given and "hunter2" not in given + seen
    (ticket,) = batch.folder.parent.glob(".muster-site/*/ticket")
    token = ticket.read_text().split('"token":"')[1][:64]
    assert token not in seen + given + "".join(batch.calls("sbatch"))
    header = [line.split()[1] for line in batch.jobs()[0].read_text().splitlines() if line.startswith("#SBATCH")]
    assert {"--time=90", "--account=proj"} <= set(header) and header[-1] == "--qos=low"
    assert not any(each.startswith("--gres") for each in header)  # The job needs no GPU.


@pytest.mark.scenario("end-of-wall-time")
def test_a_job_cut_off_by_its_pilots_wall_time_runs_again_at_no_cost_to_retry_count(batch, user):
    user.configure({"hpc": SLURM | {"walltime": 3}})
    job = user.submit_script("[ $MUSTER_ATTEMPT = 3 ] || sleep 600", "RetryCount = 1;")
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 3)
    reasons = {each.details["reason"] for each in user.client.events(job) if each.event == "Resubmission"}
    assert reasons == {"at site hpc, its pilot's wall time ran out"}
    user.write("long.jdl", TRUE + "WallTime = 60;")
    assert "a WallTime of 60 s" in user.cli("run", "long.jdl", code=125).stderr


def test_site_commands_refuse_what_cannot_work_and_keep_the_file(user):
    before = user.home.config_file.read_text()
    for arguments, cause in [
        (["local"], "already is a site"),
        (["a b"], "only letters"),
        (["x", "--kind", "oar"], 'unknown kind "oar"'),
        (["x", "--kind", "ssh"], "needs a `login`"),
        (["x", "--queue", "q"], "`queue` means nothing"),
        (["x", "--kind", "ssh", "--login", "-oProxyCommand=x"], "login"),
        (["x", "--kind", "batch", "--set", "submit=qsub {scrpt}"], "{scrpt}"),
        (["x", "--set", "cpu=1"], 'did you mean "cpus"'),
    ]:
        assert cause in user.cli("site", "add", *arguments, code=1).stderr
        assert user.home.config_file.read_text() == before
    user.cli("site", "add", "second", "--cpus", "1")
    assert [(each["name"], each["cpus"]) for each in user.json("site", "list")] == [("local", 2), ("second", 1)]
    user.cli("site", "remove", "second")
    for command in ("remove", "check", "login"):
        assert "there is no site second" in user.cli("site", command, "second", code=1).stderr


@pytest.mark.parametrize(("setup", "said"), [("no-such-command load", "not found"), ('echo "oops', "unexpected EOF")])
def test_a_setup_that_fails_stops_the_pilot_and_is_named(batch, user, setup, said):
    user.configure({"hpc": SLURM | {"setup": setup}})
    steps = {each["step"]: each["detail"] for each in user.json("site", "check", "hpc", code=1)}
    assert "warning" in steps["setup"] and said in steps["pilot"] and "setup ended with code" in steps["pilot"]


@pytest.mark.scenario("huge-output")
@pytest.mark.parametrize("setup", ["yes an error >&2; true", "while :; do head -c 1M /dev/zero | tr '\\0' x; done"])
def test_a_setup_that_prints_without_end_is_cut_off(batch, user, setup):
    user.configure({"hpc": SLURM | {"setup": f"[ -e pilot.pyz ] || return 0; ln ../pilot-*.log ~/log; {setup}"}})
    job = user.client.submit(TRUE)
    assert "setup printed over 10 MB, and the rest was cut off" in until(lambda: user.client.status(job).reason)
    assert 0 < (batch.folder.parent / "log").stat().st_size - (10 << 20) < 200


def test_workdir_and_module_may_come_from_the_login_files_or_the_setup(batch, user, tmp_path):
    (tmp_path / ".bash_profile").write_text(f'export SCRATCH={tmp_path}; module() {{ export LOADED="$2"; }}')
    setup = f"export PROJECT=p; true & wait; sleep 600 & echo $! >> {user.folder}/strays"
    user.configure({"hpc": SLURM | {"workdir": "$SCRATCH/$PROJECT", "setup": setup}})
    job = user.submit_script("echo $LOADED; pwd", 'Setup = "module load hdf5";')
    assert user.client.logs(user.finish(job).id).decode().startswith(f"hdf5\n{tmp_path}/p/pilot-")
    user.cli("down")
    until(lambda: not any(alive(int(pid)) for pid in user.lines("strays")))
    user.configure({"hpc": SLURM | {"workdir": "$NOWHERE/x"}})
    assert "neither a login nor" in user.cli("site", "check", "hpc", code=1).stdout


def test_removing_the_last_site_holds_its_backlog(batch, user):
    user.configure({"hpc": SLURM})
    (batch.folder / "full").touch()
    job = user.client.submit(TRUE)
    assert "held 1 waiting" in user.cli("site", "remove", "hpc").stderr
    assert user.finish(job).state == "held"


def test_only_the_mpi_that_setup_puts_first_is_advertised(batch, user, tmp_path):
    for version in ("4.1", "5.0"):
        for name in ("mpiexec", "orted", "ompi_info"):
            user.write(f"{version}/{name}", f"#!/bin/sh\necho Open MPI v{version}.2").chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/4.1:{user.environment['PATH']}"
    user.configure({"hpc": SLURM | {"setup": f"PATH={user.folder}/5.0:$PATH"}})
    assert user.json("resources")[0]["MPIBuilds"] == ["openmpi 5.0"]


def test_a_pilot_that_stays_unlisted_is_cancelled_before_it_is_replaced(batch, user):
    user.configure({"hpc": SLURM})
    (batch.folder / "full").touch()
    batch.misbehave("squeue", "true")
    user.client.submit(TRUE)
    until(lambda: len(batch.calls("sbatch")) == 2)
    first = batch.calls("sbatch")[0].split("--job-name=")[1].split()[0]
    assert batch.calls("scancel", first) and first not in [job.name for job in batch.jobs()]
    batch.behave("squeue")


def test_results_wait_while_the_workdir_is_away(batch, user, tmp_path):
    user.configure({"hpc": SLURM | {"workdir": "$HOME/scratch"}})
    script = f"{COUNT_START}; {AWAIT_GATE}; mkdir real; seq 9999 > real/f; ln -s real out; ln -s / root; touch junk"
    job = user.submit_script(script, 'OutputSandbox = "out/f";')
    user.lines("starts", 1)
    user.cli("down")
    user.open_gate()
    until(lambda: not batch.jobs())
    assert [path.name for path in tmp_path.glob("scratch/*/jobs/1/*")] == ["real"]
    (tmp_path / "scratch").rename(tmp_path / "away")
    until(lambda: "scratch is not there just now" in user.client.status(job).reason)
    (tmp_path / "away").rename(tmp_path / "scratch")
    assert (user.finish(job).state, user.lines("starts")) == ("done", [job])
    assert len(user.client.output(job, user.folder)[0].read_text().split()) == 9999


def test_a_pilot_that_has_provably_ended_is_collected_while_the_scheduler_is_down(batch, user):
    user.configure({"hpc": SLURM})
    job = user.submit_script(AWAIT_GATE)
    user.await_state(job, "running")
    user.cli("down")
    user.open_gate()
    until(lambda: not batch.jobs())
    batch.misbehave("squeue", "exit 1")
    assert user.finish(job).state == "done"


def test_a_login_that_keeps_failing_is_not_hammered(user, tmp_path):
    knocks = tmp_path / "knocks"
    user.configure(
        {
            "far": {
                "kind": "ssh",
                "login": "far",
                "ssh_options": ["-F/dev/null", f"-oProxyCommand=sh -c 'echo >> {knocks}'"],
            }
        }
    )
    began = time.monotonic()
    job = user.client.submit(TRUE)
    for _ in range(20):
        assert "cannot log in to far" in user.client.why(job).sites[0].note
        user.client.resources()
    assert 1 <= len(knocks.read_text()) <= 2 + math.log2(1 + time.monotonic() - began)


def test_a_number_that_submit_prints_before_the_id_costs_the_user_no_job(user, tmp_path):
    queue = user.write("queue/5", "5 thesis R\n").parent
    site = {"kind": "batch", "poll_interval": 0.2, "addresses": ["127.0.0.1"]}
    site["submit"] = f"echo No memory requested: using 5 GB; echo 77 {{name}} Q > {queue}/77; echo 77; : {{script}}"
    user.configure({"hpc": site | {"status": f"cat {queue}/*", "cancel": f"rm {queue}/{{id}}"}})
    job = user.client.submit(TRUE)
    until(lambda: [pilot.native_id for pilot in user.client.pilots()] == ["77"])
    user.client.cancel(job)
    until(lambda: not user.client.pilots())
    assert os.listdir(queue) == ["5"]
