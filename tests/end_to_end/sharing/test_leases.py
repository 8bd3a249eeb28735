"""Leases and reservations between real agents and a real shared broker."""

import os
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from muster.home import SHARED_BROKER
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, free_port

SCANNER = 'UniqueResources = "scanner";'


@pytest.fixture
def admin(new_user):
    admin = new_user("admin")
    admin.home.config_file.write_text("[broker.unique.scanner]\n")
    admin.join = shlex.split(admin.cli("broker", "init", "--listen", f"127.0.0.1:{free_port()}").stdout)[1:]
    admin.cli("broker", "serve", "--detach")
    return admin


def members(new_user, admin, count, **site):
    def join(number):
        user = new_user(f"user{number}")
        user.configure({"hpc": {"cpus": 2, **site}})
        admin.cli("broker", "member", "add", f"user{number}", user.json(*admin.join)["key"])
        return user

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(join, range(count)))


def test_users_of_one_scanner_never_overlap(new_user, admin):
    script = f"echo in >> {admin.folder}/log; sleep 0.1; echo out >> {admin.folder}/log"

    def use(user):
        return [job.state for job in user.client.wait([user.submit_script(script, SCANNER) for _ in range(3)], 120)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, members(new_user, admin, 4))) == [["done"] * 3] * 4
    assert admin.lines("log") == ["in", "out"] * 12
    until(lambda: not admin.json("broker", "lease", "list"))
    assert len(admin.json("broker", "usage")) == 4


def test_the_administrator_frees_the_lease_of_an_agent_that_is_gone(new_user, admin):
    ann, bob = members(new_user, admin, 2)
    ann.await_state(ann.submit_script(AWAIT_GATE, SCANNER), "running")
    ann.kill_daemon("agent")
    job = bob.submit_script("", SCANNER)
    until(lambda: bob.client.why(job).reason == "waiting for its turn at scanner, which user0 has now")
    [lease] = admin.json("broker", "lease", "list")
    assert (lease["member"], lease["job"], lease["resources"]) == ("user0", "1", {"scanner": 1})
    admin.cli("broker", "lease", "free", lease["id"])
    assert bob.finish(job).state == "done"
    assert (ann.finish(1).state, ann.finish(1).reason_code) == ("aborted", "lease_ended")
    assert (
        'did you mean "scanner"'
        in bob.cli("run", bob.write("a.jdl", 'Executable = /bin/true; UniqueResources = "scaner"'), code=125).stderr
    )


def test_a_reservation_survives_its_broker_and_its_job_goes_before_those_that_wait(new_user, admin):
    ann, bob = members(new_user, admin, 2, ce="ce.example.org")
    bob.cli("run", "--", "true")  # His pilot is warm.
    ann.cli("up")
    booked = ann.json("reserve", "create", "--cpus", 2, "--start", "+6s", "--duration", "1h")
    refusal = bob.cli("reserve", "create", "--site", "hpc:1", "--start", "+30m", "--duration", "1h", code=1).stderr
    assert "the next free window is from" in refusal
    others = [bob.submit_script("") for _ in range(3)]
    assert (
        "no reservation"
        in bob.cli("submit", bob.write("a.jdl", f"Executable = /bin/true; Reservation = {booked['id']}"), code=1).stderr
    )
    admin.kill_daemon(SHARED_BROKER)
    admin.cli("broker", "serve", "--detach")
    assert [(each["id"], each["member"]) for each in bob.json("reserve", "list")] == [(booked["id"], "user0")]
    job = ann.submit_script(AWAIT_GATE, f'Reservation = "{booked["id"]}";')
    started = ann.await_state(job, "running").started_at
    assert datetime.fromisoformat(started) >= datetime.fromisoformat(booked["start"])
    assert {(each.state, each.reason_code) for each in bob.client.statuses(others)} == {("waiting", "lease")}
    bob.cli("reserve", "cancel", booked["id"], code=1)
    ann.cli("reserve", "cancel", booked["id"])
    assert ann.finish(job).state == "aborted"
    assert {each.state for each in bob.client.wait(others, 120)} == {"done"}


def test_a_lone_user_keeps_their_other_jobs_out_of_a_reservation(user):
    booked = user.cli("reserve", "create", "--site", "local", "--duration", "1h").stdout.strip()
    plain = user.submit_script("")
    assert user.finish(user.submit_script("", f'Reservation = "{booked}";')).state == "done"
    until(lambda: "local is reserved until" in user.client.status(plain).reason)
    assert user.json("reserve", "modify", booked, "--cpus", 1)["resources"] == {"local": 1}
    assert user.finish(plain).state == "done"
    late = user.cli("reserve", "create", "--cpus", 1, "--start", "+1d", "--duration", "1h").stdout.strip()
    waiting = user.submit_script("", f'Reservation = "{late}";')
    user.cli("reserve", "cancel", booked, late)
    assert "was cancelled" in user.finish(waiting).reason and user.json("reserve", "list") == []


def test_pilots_are_started_in_a_slurm_reservation(cluster, user):
    user.configure({"slurm": cluster.sites()["slurm"]})
    account, environment = cluster.run("login", "id -un").stdout.strip(), cluster.batch_environment()
    window = "starttime=now", "duration=10", "nodes=n1", f"users={account}"
    subprocess.run(["scontrol", "create", "reservation=kept", *window], env=environment, check=True)
    try:
        booked = user.client.reservations.create({"slurm": 1}, 600, site_reservation="kept")
        until(lambda: [pilot.state for pilot in user.client.pilots()] == ["running"])
        job = user.client.submit(f'Executable = "/bin/true"; Reservation = "{booked.id}";')
        assert user.finish(job).state == "done"
        assert cluster.run("login", "squeue -h -o %v").stdout.split() == ["kept"]
        user.client.reservations.cancel(booked.id)
        until(lambda: not user.client.pilots())
    finally:
        until(lambda: not subprocess.run(["scontrol", "delete", "reservation=kept"], env=environment).returncode)


def test_a_lease_comes_free_when_a_pilot_that_was_out_of_touch_has_ended_its_job(user):
    user.configure({"a": {"cpus": 1}, "b": {"cpus": 1}}, broker={"unique": {"scanner": {}}})
    first = user.submit_script(AWAIT_GATE, SCANNER + 'Requirements = other.Name == "a";')
    user.await_state(first, "running")
    [pilot] = user.client.pilots()
    os.kill(pilot.pid, signal.SIGSTOP)
    try:
        user.kill_daemon("jss")
        assert "out of touch" in user.client.cancel(first)[0].message
        second = user.submit_script("", SCANNER + 'Requirements = other.Name == "b";')
        until(lambda: "waiting for its turn" in user.client.status(second).reason)
    finally:
        os.kill(pilot.pid, signal.SIGCONT)
    assert user.finish(second).state == "done"


def test_the_calendar_outlasts_a_first_peer_but_not_its_members_removal(new_user, admin):
    [ann] = members(new_user, admin, 1, ce="ce.example.org")
    booked = ann.client.reservations.create({"hpc": 2}, 3600)
    added = admin.cli("broker", "peer", "add", "other", f"127.0.0.1:{free_port()}", "ab" * 32)
    assert "the owner of ce.example.org" in added.stderr
    job = ann.submit_script("")
    until(lambda: "is reserved until" in ann.client.status(job).reason)
    assert [each["id"] for each in admin.json("broker", "reservation", "list")] == [booked.id]
    assert f"{booked.id} is cancelled" in admin.cli("broker", "member", "remove", "user0").stderr
