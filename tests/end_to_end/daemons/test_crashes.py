"""Killing each part while jobs run."""

import json
import os
import signal

import psutil
import pytest

from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, alive
from tests.support.stand_ins import IMPATIENT

JOB = f'{COUNT_START}; echo before; {AWAIT_GATE}; seq 3000 > result; echo after; echo >> "$SHARED/ends"'
RESULT = 'OutputSandbox = "result";'


def assert_ran_once(user, ids):
    assert {(job.state, job.attempts) for job in user.client.wait(ids, timeout=120)} == {("done", 1)}
    assert sorted(user.lines("starts")) == sorted(ids)
    for job in ids:
        assert user.client.output(job, user.folder / job)[0].read_text().split()[-1] == "3000"
        assert user.client.logs(job) == b"before\nafter\n"
        assert [user.event_names(job).count(name) for name in ("Accepted", "Running", "Done")] == [1, 1, 1]


@pytest.mark.parametrize("victims", [["agent"], ["jss"], ["broker"], ["agent", "jss", "broker"]], ids="+".join)
@pytest.mark.scenario("dead-server")
def test_killing_daemons_loses_nothing(user, victims):
    outlasting = JOB.replace("/gate", "/second-gate")
    ids = [user.submit_script(script, RESULT) for script in (JOB, outlasting, JOB, JOB)]
    user.lines("starts", 2)
    (pilot,) = user.client.pilots()
    for name in victims:
        user.kill_daemon(name)
    user.open_gate()
    user.lines("ends", 1)
    user.cli("up")
    user.write("second-gate", "")
    assert_ran_once(user, ids)
    assert [each.pid for each in user.client.pilots()] == [pilot.pid]


def test_daemons_killed_again_and_again_under_load(user):
    text = f'Executable = "/bin/sh"; Arguments = {{"-c", "echo $MUSTER_JOB_ID >> {user.folder}/starts"}};'
    ids = user.client.submit_many([text] * 1200)
    for number, name in enumerate(["jss", "agent", "jss", "broker", "agent", "jss"], 1):
        user.client.pilots()  # It starts the daemon that is dead.
        user.lines("starts", 150 * number)
        user.kill_daemon(name)
    assert {(job.state, job.attempts) for job in user.client.wait(ids, timeout=120)} == {("done", 1)}
    assert sorted(user.lines("starts")) == sorted(ids)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.scenario("dead-server")
def test_results_wait_in_the_spool_after_the_pilot_has_left(user, killed):
    if killed:
        user.configure({"local": {"cpus": 2, "idle": 0.5, "setup": IMPATIENT}})
    ids = [user.submit_script(JOB, RESULT + "RetryCount = 0;") for _ in range(2)]
    user.lines("starts", 2)
    (pilot,) = user.client.pilots()
    for name in ("agent", "jss", "broker") if killed else ():
        user.kill_daemon(name)
    user.cli("down")
    user.open_gate()
    until(lambda: not alive(pilot.pid) and not user.processes())
    assert_ran_once(user, ids)
    until(lambda: not list(user.home.path.glob("work/*")))


def test_a_waiting_command_outlasts_the_agent_but_respects_down(user):
    job = user.submit_script(f"echo up; {AWAIT_GATE}")
    with user.start("logs", "-f", job) as follower:
        assert follower.stdout.readline() == "up\n"
        user.kill_daemon("agent")
        until(lambda: len(user.json("ps")) == 3)
        user.cli("down")
        assert "muster down" in follower.stderr.read()
    assert user.json("ps") == []


@pytest.mark.scenario("pilot-taken-back")
def test_killing_a_pilot_resubmits_its_jobs_within_retry_count(user):
    job = user.submit_script(f'echo "$MUSTER_ATTEMPT $$" >> "$SHARED/starts"; {AWAIT_GATE}', "RetryCount = 1;")
    for count in (1, 2):
        user.lines("starts", count)
        os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    status = user.finish(job)
    assert (status.state, status.reason_code, status.attempts) == ("held", "retries_exhausted", 2)
    attempts, pids = zip(*map(str.split, user.lines("starts")), strict=True)
    assert attempts == ("1", "2") and not any(alive(int(pid)) for pid in pids)
    results = [each.details["result"] for each in user.client.events(job) if each.event == "Resubmission"]
    assert results == ["WILLRESUB", "WONTRESUB"]
    for daemon, words in (("agent", "Resubmission"), ("jss", "pilot")):
        lines = map(json.loads, user.home.log(daemon).read_text().splitlines())
        assert any(words in each["message"] for each in lines if each.get("job") == job)
    user.open_gate()
    user.client.release(job)
    assert user.finish(job).state == "done"


@pytest.mark.parametrize("victim", ["keeper", "pilot", "both"])
def test_a_job_is_ended_and_rerun_whoever_above_it_is_killed(user, victim):
    job = user.submit_script(f'echo $$ >> "$SHARED/starts"; {AWAIT_GATE}')
    first = psutil.Process(int(user.lines("starts", 1)[0]))
    keeper, pilot = first.parents()[:2]
    until(lambda: f" {first.pid} " in next(user.home.path.glob(f"work/*/keepers/{keeper.pid}")).read_text())
    for step in {"keeper": [keeper.kill], "pilot": [pilot.terminate]}.get(
        victim, [keeper.suspend, pilot.kill, keeper.kill]
    ):
        step()
    user.lines("starts", 2)
    assert not alive(first.pid)
    user.open_gate()
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 2)


@pytest.mark.scenario("pilot-taken-back")
def test_a_program_that_exits_1_fails_and_is_not_rerun(user):
    status = user.finish(user.submit_script(f"{COUNT_START}; exit 1", "RetryCount = 5;"))
    assert (status.state, status.exit_code, status.attempts) == ("failed", 1, 1)
    assert user.lines("starts") == [status.id]


def test_a_job_cancelled_while_its_pilot_is_out_of_touch_ends_when_it_is_back(user):
    job = user.submit_script('echo $$ > "$SHARED/pid"; sleep 600')
    pid, pilot = int(user.lines("pid", 1)[0]), user.client.pilots()[0].pid
    os.kill(pilot, signal.SIGSTOP)
    try:
        user.kill_daemon("jss")
        assert user.client.cancel(job)[0].state == "cancelled"
    finally:
        os.kill(pilot, signal.SIGCONT)
    until(lambda: not alive(pid))


@pytest.mark.scenario("black-hole")
def test_a_site_that_cannot_start_the_program_costs_only_shallow_retries(user):
    user.write("blocked", "a file where a folder is needed")
    job = user.submit_script(
        "true", f'WorkingDirectory = "{user.folder}/blocked/wd"; RetryCount = 0; ShallowRetryCount = 2;'
    )
    status = user.finish(job)
    assert (status.state, status.attempts) == ("held", 3)
    assert [pilot.state for pilot in user.client.pilots()] == ["running"], "one bad job sets no pilot aside"
    assert "blocked/wd: Not a directory" in status.reason and "ShallowRetryCount = 2" in status.reason


@pytest.mark.scenario("black-hole")
def test_a_pilot_that_can_start_nothing_is_set_aside_and_every_job_finishes(user):
    user.configure({"a": {"cpus": 1}, "b": {"cpus": 1}})
    user.cli("run", "--site", "a", "--", "true")
    (folder,) = user.home.path.glob("work/*/jobs")
    folder.rename(folder.with_name("away"))
    jobs = user.client.wait(user.client.submit_many(['Executable = "/bin/true";'] * 100), timeout=120)
    assert {job.state for job in jobs} == {"done"}
    assert 1 <= sum(job.attempts - 1 for job in jobs) <= 5


def test_a_named_pipe_as_standard_input_holds_up_nothing(user):
    os.mkfifo(user.folder / "pipe")
    assert user.finish(user.submit_script("cat", f'StdInput = "{user.folder}/pipe";')).state == "done"


@pytest.mark.scenario("late-heartbeat")
def test_a_pilot_that_stands_still_past_its_lease_loses_its_job_and_cannot_replace_the_result(user):
    user.configure({"local": {"cpus": 1, "nodes": 2, "lease": 4}})
    script = (
        'exec 9> "$SHARED/lock"; flock -n 9 || echo overlap >> "$SHARED/starts"; echo $$ >> "$SHARED/starts";'
        f'echo "$MUSTER_ATTEMPT" > result; [ "$MUSTER_ATTEMPT" != 1 ] || {{ {AWAIT_GATE}; }}'
    )
    job = user.submit_script(script, RESULT)
    (first,) = user.lines("starts", 1)
    user.await_state(job, "running")
    (pilot,) = user.client.pilots()
    daemons = user.json("ps")
    os.kill(pilot.pid, signal.SIGSTOP)
    try:
        status = user.finish(job)
        assert not alive(int(first))
    finally:
        os.kill(pilot.pid, signal.SIGCONT)
    until(lambda: not alive(pilot.pid))
    assert (status.state, status.attempts, len(user.lines("starts"))) == ("done", 2, 2)
    assert user.client.output(job, user.folder / "out")[0].read_text() == "2\n"
    assert user.event_names(job).count("Done") == 1 and user.json("ps") == daemons
