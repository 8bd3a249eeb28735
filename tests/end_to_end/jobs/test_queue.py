"""Submitting, following and controlling jobs."""

import os
import re
import signal
import threading
from datetime import datetime

import pytest

import muster
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, alive

TRUE = 'Executable = "/bin/true";'


def test_a_job_from_submission_to_its_history(user):
    user.write("job.jdl", 'JobName = "greet"; Executable = "/bin/echo"; Arguments = "hello";')
    assert user.cli("submit", "job.jdl", "job.jdl").stdout == "1\n2\n"
    status, _ = user.json("wait", "1", "2")
    times = [datetime.fromisoformat(status.pop(f"{name}_at")) for name in ("submitted", "started", "ended")]
    assert times == sorted(times) and times[0].utcoffset().total_seconds() == 0
    uri = status.pop("uri")
    assert re.fullmatch(r"https://[^/]+:9000/[\w-]{22}", uri)
    assert [each["site"] for each in status.pop("places")] == ["local"]
    assert [each["attempt"] for each in status.pop("usage")] == [1]
    assert status == {
        "id": "1",
        "name": "greet",
        "state": "done",
        "reason": "",
        "reason_code": "",
        "exit_code": 0,
        "attempts": 1,
        "sites": ["local"],
        "retry_at": None,
    }
    assert user.cli("logs", uri).stdout == "hello\n"
    assert [(each["sequence"], each["source"], each["event"]) for each in user.json("events", "1")] == [
        (1, "agent", "RegJob"),
        (2, "agent", "Match"),
        (3, "jss", "Accepted"),
        (4, "jss", "Transfer"),
        (5, "agent", "Running"),
        (6, "agent", "Done"),
    ]
    lines = user.cli("events", "1", "--ulm").stdout.splitlines()
    assert len(lines) == 6 and all(f'DG.JOBID="{uri}"' in line for line in lines)
    assert "Transfer" in user.cli("events", "1").stdout and "greet" in user.cli("status").stdout
    assert [each["status"] for each in user.json("events")] == ["started"]


def test_the_history_of_a_job_can_be_read_while_it_runs(user):
    job = user.submit_script(AWAIT_GATE)
    user.await_state(job, "running")
    events = user.client.events(job)
    assert [each.event for each in events] == ["RegJob", "Match", "Accepted", "Transfer", "Running"]
    assert events[-1].details == {"sites": "local", "attempt": 1}
    user.open_gate()
    assert user.finish(job).state == "done"


def test_many_short_jobs_each_run_once_on_one_warm_pilot(user):
    text = f'Executable = "/bin/sh"; Arguments = {{"-c", "echo $MUSTER_JOB_ID >> {user.folder}/starts"}};'
    ids = user.client.submit_many([text] * 400)
    assert {(job.state, job.attempts) for job in user.client.wait(ids, timeout=120)} == {("done", 1)}
    assert sorted(user.lines("starts")) == sorted(ids)
    assert [(pilot["state"], pilot["claimed"]) for pilot in user.json("pilots")] == [("running", 0)]


@pytest.mark.scenario("idle-pilots")
def test_an_idle_pilot_leaves_and_takes_its_folder(user):
    user.configure({"local": {"cpus": 1, "idle": 0.2}})
    user.finish(user.client.submit(TRUE))
    until(lambda: not user.client.pilots() and not list(user.home.path.glob("work/*")))
    assert user.finish(user.client.submit(TRUE)).state == "done"


def test_a_request_id_makes_a_submission_safe_to_repeat(user):
    arguments = ("submit", "--hold", "--request-id", "K", "--")
    assert user.cli(*arguments, "true").stdout == "1\n"
    user.cli("down")
    assert user.cli(*arguments, "true").stdout == "1\n"
    assert "request id" in user.cli(*arguments, "false", code=1).stderr
    assert len(user.json("status")) == 1


def test_hold_and_release(user):
    user.configure({"local": {"cpus": 1}})
    running, queued = user.submit_script(AWAIT_GATE), user.submit_script(COUNT_START)
    user.await_state(running, "running")
    assert "it is running" in user.cli("hold", running, queued, code=1).stderr
    user.open_gate()
    assert [job["state"] for job in user.json("wait", running, queued, code=1)] == ["done", "held"]
    assert user.lines("starts") == []
    assert "not held" in user.cli("release", running, code=1).stderr
    user.cli("release", "--all")
    assert user.finish(queued).state == "done"


STUBBORN = """
sh -c 'trap "" TERM; echo $$ >> "$SHARED/pids"; exec sleep 600' &
(setsid env -i /bin/sh -c "echo \\$\\$ >> $SHARED/pids; exec sleep 600" &)
echo $$ >> "$SHARED/pids"; echo so far; sleep 600
"""
FIND_NONE_LEFT = 'for pid in $(cat "$SHARED/pids"); do [ ! -e /proc/$pid ] || exit 1; done'


@pytest.mark.scenario("orphans")
def test_cancel_ends_the_whole_tree_before_it_frees_the_slot(user):
    user.configure({"local": {"cpus": 1}})
    job, successor = user.submit_script(STUBBORN), user.submit_script(FIND_NONE_LEFT)
    pids = [int(line) for line in user.lines("pids", 3)]
    until(lambda: user.client.logs(job))
    user.cli("cancel", job)
    assert user.client.status(job).state == "cancelled" and not any(map(alive, pids))
    assert user.finish(successor).state == "done" and user.claimed() == 0
    assert user.client.logs(job) == b"so far\n"
    assert user.event_names(job)[-3:] == ["Cancel", "Abort", "Done"]


@pytest.mark.scenario("orphans")
def test_a_killed_pilots_job_is_ended_whole_before_it_runs_again(user):
    job = user.submit_script(f"if [ $MUSTER_ATTEMPT = 1 ]; then {STUBBORN} else {FIND_NONE_LEFT}; fi")
    user.lines("pids", 3)
    os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    assert (user.finish(job).state, user.finish(job).attempts) == ("done", 2)


def test_what_a_job_leaves_running_ends_with_it(user):
    assert user.finish(user.submit_script('setsid sleep 600 & echo $! > "$SHARED/pid"')).state == "done"
    assert not alive(int(user.lines("pid")[0]))


@pytest.mark.scenario("output-after-a-watchdog")
def test_wall_time_aborts_a_job_and_keeps_its_output(user):
    status = user.finish(user.submit_script("echo partial > f; sleep 600", 'WallTime = 1.5; OutputSandbox = "f";'))
    assert (status.state, status.reason_code) == ("aborted", "wall_time") and "1.5 s" in status.reason
    assert user.client.output(status.id, user.folder)[0].read_text() == "partial\n"


def test_logs_follow_a_running_job(user):
    job = user.submit_script(f"echo one; echo noise >&2; {AWAIT_GATE}; echo two")
    with user.start("logs", "-f", job) as follower:
        assert follower.stdout.readline() == "one\n"
        assert "no output yet" in user.cli("output", job, code=1).stderr
        user.open_gate()
        assert follower.stdout.read() == "two\n"
    assert user.cli("logs", "--stderr", job).stdout == "noise\n"


def test_both_sides_requirements_and_rank_choose_the_site(user):
    user.configure(
        {
            "slow": {"cpus": 1, "attributes": {"Speed": 1}},
            "fast": {"cpus": 1, "attributes": {"Speed": 5}},
            "club": {
                "cpus": 1,
                "attributes": {"Speed": 9, "Requirements": 'other.VirtualOrganisation == "cms"'},
            },
        }
    )
    text = TRUE + "Rank = other.Speed;"
    user.write("job.jdl", text)
    assert user.json("match", "job.jdl")["sets"] == [
        {"rank": 5, "members": [{"resource": "fast", "cpus": 1}]},
        {"rank": 1, "members": [{"resource": "slow", "cpus": 1}]},
    ]
    ids = user.client.submit_many([text, text + 'VirtualOrganisation = "cms";'])
    assert [job.sites for job in user.client.wait(ids, timeout=60)] == [["fast"], ["club"]]


@pytest.mark.scenario("dead-at-start-up")
def test_a_pilot_that_dies_as_it_starts_is_explained(user):
    user.configure({"lab": {"cpus": 1, "setup": "echo 'module: not found' >&2; exit 127"}})
    job = user.client.submit(TRUE)
    until(lambda: user.client.status(job).reason_code == "site_problem")
    assert re.search(r"lab .*module: not found", user.cli("why", job).stdout)
    user.configure({"lab": {"cpus": 1}})
    assert user.finish(job).state == "done"


def test_the_python_api_times_out_and_serves_threads(user):
    job = user.submit_script(AWAIT_GATE)
    with pytest.raises(muster.Timeout):
        user.client.wait([job], timeout=0.05)
    with pytest.raises(muster.UnknownJob):
        user.client.status("99")
    waited = []
    waiter = threading.Thread(target=lambda: waited.extend(user.client.wait([job], timeout=60)))
    waiter.start()
    assert user.client.cancel([job])[0].ok
    waiter.join()
    assert waited[0].state == "cancelled"


def test_completion_knows_commands_and_ids(user):
    user.submit_script("true", hold=True)
    assert "_MUSTER_COMPLETE" in user.cli("completion", "bash").stdout
    for words, offered in [("muster rel", "plain,release\n"), ("muster release ", "plain,1\n")]:
        user.environment |= {"_MUSTER_COMPLETE": "bash_complete", "COMP_WORDS": words}
        user.environment["COMP_CWORD"] = str(words.count(" "))
        assert user.cli().stdout == offered


def test_wait_all_counts_a_job_that_had_already_failed(user):
    user.finish(user.submit_script("false"))
    assert "failed" in user.cli("wait", "--all", code=1).stdout
