"""`muster usage`, `export` and bare `status`, through real daemons."""

import csv
import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
import sysconfig
import termios
from contextlib import closing, suppress

import pytest

from muster_testbed.grid import until
from tests.formats import homes
from tests.support.harness import AWAIT_GATE
from tests.support.manual import blocks

SWEEP = """JobType = "Parametric"; JobName = "=cmd"; Executable = "/bin/echo"; Arguments = "_PARAM_";
    Parameters = {"-1.5", "=1+1", "https://me:hunter2@example.org/x"};"""


def query(path, text):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(text).fetchall()


def on_terminal(user, *arguments, size=(24, 80)):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, size)
    user.environment["TERM"] = "xterm"
    with user.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(65536):
                shown += chunk
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode()).splitlines()


def test_usage_outlasts_the_pilot_the_daemons_and_the_jobs(user):
    assert user.json("usage") == []
    user.finish(busy := user.submit_script("i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"))
    gated = user.submit_script(AWAIT_GATE)
    user.await_state(gated, "running")
    (running,) = user.json("usage")
    assert running["jobs"] == 2 and "still run" in user.cli("usage").stderr
    assert user.json("pilots")[0]["memory"] > 0
    os.kill(user.client.pilots()[0].pid, signal.SIGKILL)
    until(lambda: user.client.status(gated).attempts == 2)
    user.open_gate()
    user.finish(gated)
    user.cli("down")

    (ended,) = user.json("usage", "--since", "yesterday")
    assert list(ended) == ["site", "jobs", "allocated_cpu_hours", "claimed_cpu_hours", "used_cpu_hours", "gpu_hours"]
    assert ended["jobs"] == 2 and ended["allocated_cpu_hours"] > ended["claimed_cpu_hours"]
    assert ended["claimed_cpu_hours"] > running["claimed_cpu_hours"]
    measured = sum(each.cpu_time or 0 for job in (busy, gated) for each in user.client.status(job).usage)
    assert ended["used_cpu_hours"] * 3600 == pytest.approx(measured, abs=0.01) and measured > 0
    user.cli("purge", busy, gated)
    assert user.json("usage") == [pytest.approx(ended)] and user.json("usage", "--since", "now") == []
    assert "write a date" in user.cli("usage", "--since", "lately", code=2).stderr


def test_usage_is_restored_with_a_backup(user):
    user.await_state(job := user.submit_script(AWAIT_GATE), "running")
    user.cli("backup", "copy")
    user.open_gate()
    user.finish(job)
    user.cli("restore", "copy")
    (site,) = user.json("usage")
    assert site["jobs"] == 1 and site["allocated_cpu_hours"] >= site["claimed_cpu_hours"]


def test_a_home_of_the_last_release_says_from_when_it_counts(new_user):
    user = new_user()
    homes.unpack(homes.stored()[0], user.home.path)
    result = user.cli("usage", "--json")
    assert json.loads(result.stdout) == [] and "an older Muster" in result.stderr
    user.cli("export", "all.db")
    assert ("1", 1) in query(user.folder / "all.db", "select job_id, attempt from attempts where wall_time >= 0")


def test_export(user):
    user.client.wait([user.client.submit(SWEEP), user.submit_script("exit 3")])
    user.await_state(user.submit_script(AWAIT_GATE), "running")
    assert "6 jobs, 5 attempts" in user.cli("export", "all.db").stderr
    path = user.folder / "all.db"
    assert query(path, "select id from jobs where parent = '1'") == [("1.0",), ("1.1",), ("1.2",)]
    attempts = "select job_id, outcome, exit_code, cpus, ended_at is null, hosts > '' from attempts where job_id >= '2'"
    assert query(path, attempts) == [("2", "failed", 3, 1, 0, 1), ("3", None, None, 1, 1, 1)]
    assert query(path, "select count(*) from attempts join pilots on pilots.id = attempts.pilots") == [(5,)]
    events = query(path, "select event from events where job_id = '1.1' order by id")
    assert [name for (name,) in events] == user.event_names("1.1")

    user.cli("export", "jobs.csv")
    rows = list(csv.reader(user.lines("jobs.csv")))
    assert rows[1][2] == "'=cmd" and [row[-1] for row in rows[2:5]] == ["-1.5", "'=1+1", "https://me:***@example.org/x"]
    before = path.read_bytes()
    assert b"hunter2" not in before and "exists" in user.cli("export", "all.db", code=1).stderr
    assert path.read_bytes() == before and not list(user.folder.glob(".muster-*"))
    table = user.cli("status", 1).stdout
    assert "PARAMETERS" in table and "=-1.5" in table and "hunter2" not in table
    user.client.cancel(3)


def test_bare_status_fits_a_terminal_and_a_pipe_gets_everything(user):
    user.finish(user.submit_script("exit 3"))
    user.client.submit_many([f'Executable = "/bin/true"; JobName = "{"x" * 90}";'] * 60, hold=True)
    screen = on_terminal(user, "status")
    assert len(screen) < 24 and max(map(len, screen)) <= 80 and screen[0] == "61 jobs: 60 held, 1 failed"
    assert any(line.startswith("1 ") for line in screen)
    assert len(on_terminal(user, "status", "--all")) == len(user.cli("status").stdout.splitlines()) == 62
    assert len(json.loads("".join(on_terminal(user, "status", "--json")))) == 61


def test_progress_shows_a_rate_and_the_time_left(user):
    sweep = 'JobType = "Parametric"; Executable = "/bin/sh"; Arguments = "-c \'sleep 0.5\' _PARAM_"; Parameters = 16;'
    shown = "".join(on_terminal(user, "wait", user.client.submit(sweep)))
    assert re.search(r"jobs ended .* [0-9.]+/(s|min), \w+ left", shown)


def test_the_page_on_accounting(user):
    user.environment["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    script = blocks("docs/user/accounting.md", "sh")[0]
    subprocess.run(["bash", "-ec", script], cwd=user.folder, env=user.environment, check=True)
    (text,) = blocks("docs/user/accounting.md", "sql")
    assert [row[:2] for row in query(user.folder / "history.db", text)] == [("local", 4)]
