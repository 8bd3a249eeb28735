"""`Notify`, `Client.watch` and `muster status --watch`, with real daemons, servers and a terminal."""

import json
import os
import pty
import termios
from contextlib import suppress
from itertools import islice

import pytest

from muster import Client, Refused, Timeout, UnknownJob
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, require_mpi
from tests.support.listeners import Hook, Mailbox, listening


@pytest.fixture
def hook():
    with listening(Hook) as server:
        yield server


@pytest.fixture
def box():
    with listening(Mailbox) as server:
        yield server


def heard(hook, path, at_least):
    def bodies():
        return [body for where, _, body in hook.heard if where == path]

    until(lambda: len(bodies()) >= at_least)
    return bodies()


def notes(user, job):
    return [event.details for event in user.client.events(job) if event.event == "Notification"]


def test_a_hung_target_delays_no_other_and_hears_all_in_order_after_the_agent_is_killed(user, hook, box):
    user.configure({"local": {"cpus": 2}}, notify={"smtp": box.address, "tries": 2, "timeout": 600})
    urls = ", ".join(f'"http://{hook.address}/{path}"' for path in ("slow", "in", "500"))
    job = user.submit_script(f"{AWAIT_GATE}; exit 3", f'Notify = {{{urls}, "ada@example.org"}};')
    heard(hook, "/slow", 1)
    user.open_gate()
    assert [(each["state"], each["exit_code"]) for each in heard(hook, "/in", 2)] == [("running", None), ("failed", 3)]
    until(lambda: len(notes(user, job)) == 2 and box.heard)
    assert [(each["result"], each["of"]) for each in notes(user, job)] == [
        ("gave up", "running"),
        ("gave up", "failed"),
    ]

    user.kill_daemon("agent")
    hook.gate.set()
    user.client.status(job)
    first, again, end = heard(hook, "/slow", 3)
    assert first == again and end["state"] == "failed" and end["notification_id"] != first["notification_id"]
    assert (len(heard(hook, "/in", 2)), len(heard(hook, "/500", 4)), len(box.heard)) == (2, 4, 1)


def test_a_sweep_sends_one_mail_and_its_backlog_is_bounded(user, box):
    user.configure({"local": {"cpus": 2}}, notify={"smtp": box.address, "backlog": 5, "timeout": 600})
    command = f"SHARED={user.folder}; {AWAIT_GATE}; echo $MUSTER_JOB_ID $MUSTER_STATE >> $SHARED/told"
    notify = f'Notify = {{{json.dumps(command)}, "ada@example.org"}};'
    job = user.client.submit(f'JobType = "parametric"; Parameters = 20; Executable = "/bin/true"; {notify}')
    changes = list(user.client.watch(job, timeout=120))
    assert {each.id for each in changes if each.state == "done"} == {job, *(f"{job}.{n}" for n in range(20))}
    assert (changes[-1].id, changes[-1].state) == (job, "done")
    assert {each.id for each in user.client.watch(f"{job}.1")} == {f"{job}.1"}

    (mail,) = until(lambda: box.heard)
    assert "Members: 20 done" in mail.get_content()
    assert [each["result"] for each in notes(user, job)] == ["skipped"]
    user.open_gate()
    until(lambda: f"{job} done" in user.lines("told", 6))
    until(lambda: sum(line.startswith(f"{job}.") for line in user.lines("told")) == 5)


def test_a_job_whose_trials_are_used_up_asks_everyone(user, box):
    require_mpi()
    user.configure({"a": {"cpus": 1}, "b": {"cpus": 1, "setup": "sleep 600"}}, notify={"smtp": box.address})
    trials = "CoallocationTimeout = 0.2; AllocationTrials = 2; HoldRetryInterval = 0.1;"
    job = user.client.submit(f'Executable = "true"; JobType = MPI; CPUNumber = 2; {trials} Notify = "ada@example.org"')
    passing, lasting = (each for each in user.client.watch([job], timeout=120) if each.state == "held")
    assert passing.retry_at and not passing.question
    assert (lasting.reason_code, lasting.question.text) == ("trials_exhausted", "trials used up: cancel or release?")
    assert until(lambda: box.heard)[0]["Subject"].endswith(lasting.question.text)
    assert f"`muster release {job}`" in user.cli("status", job, "--watch").stdout.splitlines()[-1]


def test_a_watch_outlives_the_daemons_and_goes_on_from_a_cursor(user):
    user.finish(user.submit_script("true"))
    everything = user.client.watch(timeout=120)
    job = user.submit_script(f"{AWAIT_GATE}; exit 3")
    waiting, running = islice(everything, 2)
    assert [(each.id, each.state) for each in (waiting, running)] == [(job, "waiting"), (job, "running")]
    with pytest.raises(Timeout):
        list(user.client.watch(job, timeout=0))
    with pytest.raises(UnknownJob):
        user.client.watch("99")
    with pytest.raises(Refused, match="not of this home's log"):
        user.client.watch(after=10**9)

    user.kill_daemon("agent")
    user.kill_daemon("jss")
    user.open_gate()
    end = next(everything)
    assert (end.state, end.exit_code, end.reason_code) == ("failed", 3, "exit_code")
    with Client(user.home.path) as other:
        assert list(other.watch([job], after=waiting.cursor)) == [running, end]
        assert list(other.watch(after=running.cursor, timeout=0)) == [end]
    lines = user.cli("status", job, "--watch", "--json", "--state", "running,failed").stdout.splitlines()
    assert [json.loads(line)["cursor"] for line in lines] == [running.cursor, end.cursor]
    assert [each["id"] for each in user.json("wait", "--state", "failed", code=1)] == [job]
    assert [each["id"] for each in user.json("status", "--where", "exit_code == 0")] == ["1"]


def test_on_a_terminal_the_table_is_drawn_over_itself(user):
    job = user.submit_script(AWAIT_GATE)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    user.environment["TERM"] = "xterm"
    screen = bytearray()

    def read_until(text):
        with suppress(OSError):  # The terminal is closed.
            while text not in screen and (piece := os.read(ours, 4096)):
                screen.extend(piece)
        assert text in screen

    with user.start("status", job, "--watch", stdin=theirs, stdout=theirs, stderr=theirs) as watcher:
        os.close(theirs)
        try:
            read_until(b"running")
            user.client.suspend(job)
            read_until(b"suspended")
            user.client.resume(job)
            user.open_gate()
            read_until(b"done")
            read_until(b"\x1b[?25h")  # The cursor is shown again.
            assert watcher.wait(60) == 0
        finally:
            watcher.kill()
            os.close(ours)
    assert b"\x1b[1A" in screen and b"\x1b[2J" not in screen

    head, site, host, attempt = user.cli("status", job, "--tree").stdout.splitlines()
    assert (head, site) == (f"job {job} (job.sh): done", "├─ site local: 1 CPU") and host.endswith(": 1 CPU")
    assert attempt.startswith("└─ attempt 1: wall time ")
