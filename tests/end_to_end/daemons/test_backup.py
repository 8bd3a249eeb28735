"""Backups, restores and damage, with real daemons."""

import os
import pty
import shutil
import subprocess
from contextlib import closing

import pytest

from muster import MusterError
from muster.home import SHARED_BROKER, Home
from muster.messages.retention import Expiring
from muster.runtime import launcher
from muster.storage import backup
from muster_agent.storage.store import Store
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, free_port


def test_a_live_home_is_backed_up_and_restored_and_nothing_runs_twice(user):
    client, home = user.client, user.home
    user.cli("broker", "init", "--listen", f"127.0.0.1:{free_port()}")
    user.cli("broker", "member", "add", "mallory", "ab" * 32)
    launcher.start(home, [SHARED_BROKER])
    done = user.submit_script("seq 5000 > out", 'OutputSandbox = "out";')
    once = user.submit_script(f"{COUNT_START}; {AWAIT_GATE}", "RetryCount = 0;")
    user.finish(done)
    user.lines("starts", 1)
    pids = launcher.running(home)
    user.cli("backup", "saved")
    assert launcher.running(home) == pids
    user.open_gate()
    user.finish(once)
    later = user.submit_script("true", hold=True)
    client.purge(done)
    user.cli("broker", "member", "remove", "mallory")

    assert "is now in" in user.cli("restore", "saved").stderr
    assert not launcher.running(home, [SHARED_BROKER]) and not list(home.path.glob("shared-broker/members/*"))
    assert [(job.id, job.state) for job in client.jobs()] == [(done, "done"), (once, "held")]
    assert "it may have run" in client.status(once).reason
    assert client.output(done, user.folder)[0].read_text().split()[-1] == "5000"
    assert user.finish(new := user.submit_script("true")).state == "done" and int(new) == int(later) + 1
    assert user.lines("starts") == [once]
    with closing(Store(next(home.path.glob("replaced-*/agent/agent.db")))) as kept:
        assert kept.job(int(later)).state == "held"

    # An old copy put in place by hand is noticed, as its peer has had more from it than it holds.
    launcher.stop(home, ["agent"])
    shutil.copy(user.folder / "saved/agent/agent.db", home.path / "agent")
    until(lambda: client.status(once).reason_code == "restored")
    launcher.stop(home, ["jss"])
    shutil.copy(user.folder / "saved/jss/jss.db", home.path / "jss")
    launcher.ensure(home)
    until(lambda: "has lost its latest changes" in home.log("jss").read_text())
    assert user.finish(user.submit_script("true")).state == "done" and user.lines("starts") == [once]


def test_damage_expiry_and_a_lost_database_are_told_to_the_user(user):
    user.configure({"local": {}}, retention={"grace_days": 14})
    (folder := user.home.path / "agent").mkdir()
    with closing(Store(folder / "agent.db")) as store:
        store.expiry.keep(7, 0, "")
        store.sql.execute("insert into jobs values (9, null, 0, 'done', 0, zeroblob(100))")
    with pytest.raises(MusterError, match=r"agent\.db is damaged.*muster restore"):
        user.client.status(9)
    assert "1 old job(s) will be removed" in user.cli("status", "--active").stderr
    assert user.client.ask(Expiring()).earliest < user.client.ask(Expiring()).earliest
    terminal, tty = pty.openpty()
    subprocess.run(user.command("status", "--active"), env=user.environment, stderr=tty, check=True)
    assert b"never fetched: 7" in os.read(terminal, 4096)
    os.close(tty)
    os.close(terminal)
    assert user.client.ask(Expiring()).earliest == user.client.ask(Expiring()).earliest

    launcher.stop(user.home)
    shutil.rmtree(user.home.path / "jss")
    assert "jss.db is missing. Bring back a backup" in user.cli("up", code=1).stderr
    user.cli("restore", "--empty")
    assert user.client.jobs() == [] and list(user.home.path.glob("replaced-*/agent/agent.db"))


@pytest.mark.scenario("sqlite-on-nfs")
def test_a_home_whose_daemon_runs_on_another_host_is_not_opened_here(user):
    launcher.start(user.home, ["agent"])
    lock = user.home.lock("agent")
    here = lock.read_text()
    lock.write_text("login2")
    try:
        for command in (["status"], ["backup", "saved"], ["restore", "--empty"]):
            assert "runs on login2" in user.cli(*command, code=1).stderr
        rival = subprocess.run(launcher.command(user.home, "agent"), capture_output=True, text=True)
        assert rival.returncode and "already runs" in rival.stderr
    finally:
        lock.write_text(here)
        launcher.stop(user.home)


def test_a_backup_needs_no_daemon_and_one_that_has_changed_is_not_restored(tmp_path):
    home, saved = Home(tmp_path / "home"), tmp_path / "saved"
    with pytest.raises(MusterError, match="nothing to back up"):
        backup.take(home, saved)
    Store(home.folder("agent") / "agent.db").close()
    assert list(backup.take(home, saved).files) == ["agent/agent.db"] and saved.stat().st_mode & 0o077 == 0
    (saved / "agent/agent.db").write_bytes(b"changed")
    for attempt, message in (
        (lambda: backup.take(home, saved), "exists"),
        (lambda: backup.take(home, home.path / "jss/outputs/copy"), "among the files"),
        (lambda: backup.restore(home, tmp_path, ["user"]), "not a folder that `muster backup` made"),
        (lambda: backup.restore(home, saved, ["portal"]), "no portal part"),
        (lambda: backup.restore(home, saved, ["user"]), "has changed since the backup"),
    ):
        with pytest.raises(MusterError, match=message):
            attempt()
    assert [path.name for path in home.path.iterdir()] == ["agent"] and backup.check(home) == 1


def test_a_link_among_a_jobs_outputs_is_backed_up_as_a_link(tmp_path):
    home, saved = Home(tmp_path / "home"), tmp_path / "saved"
    (outputs := home.path / "shared-broker/direct/jobs/1.out.1").mkdir(parents=True)
    (home.path / "shared-broker/broker.key").write_text("key")
    links = {"loop": "..", "dangling": "absent", "outside": str(tmp_path)}
    for name, target in links.items():
        (outputs / name).symlink_to(target)
    assert list(backup.take(home, saved).files) == ["shared-broker/broker.key"]
    assert {path.name: str(path.readlink()) for path in (saved / outputs.relative_to(home.path)).iterdir()} == links
