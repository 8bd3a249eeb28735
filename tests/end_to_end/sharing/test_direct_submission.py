"""Jobs that are given to the broker itself, and run over a real sshd under another account."""

import os
import shlex
import signal
from contextlib import closing

import pytest

from muster.client.direct import DirectClient
from muster.config import logins
from muster.errors import UnknownJob
from muster.home import JSS, SHARED_BROKER
from muster.messages import direct as m
from muster.messages.calendar import CancelReservation, Reserve
from muster.runtime import launcher
from muster.storage import snapshot
from muster_broker.direct.store import Store
from muster_testbed.grid import until
from tests.support.harness import free_port

GATED = 'echo "$MUSTER_JOB_ID" >> ~/starts; until [ -e ~/gate ]; do sleep 0.1; done'


@pytest.fixture
def admin(cluster, new_user):
    admin = new_user("admin")
    admin.join = shlex.split(admin.cli("broker", "init", "--listen", f"127.0.0.1:{free_port()}").stdout)[1:]
    yield admin
    cluster.run("alpha", "rm -f starts gate")


def serve(admin, cluster, settings=None, **sites):
    known = cluster.sites()
    chosen = {name: {**known[name], "login": f"broker@{name}", **site} for name, site in sites.items()}
    admin.configure(chosen, broker=settings or {})
    launcher.start(admin.home, [SHARED_BROKER])


@pytest.fixture
def member(new_user, admin):
    def make(name):
        user = new_user(name)
        admin.cli("broker", "member", "add", name, user.json(*admin.join)["key"])
        user.direct = DirectClient(user.home, print)
        made.append(user.direct)
        return user

    made = []
    yield make
    for client in made:
        client.close()


def submit(user, script, attributes=""):
    user.write("job.sh", f"#!/bin/sh\n{script}\n")
    return user.direct.submit(user.write("job.jdl", f'Executable = "job.sh"; InputSandbox = "job.sh"; {attributes}')).id


def seen(user, job, condition):
    return until(lambda: condition(status := user.direct.ask(m.DirectStatus([job]))[0]) and status)


def test_a_job_runs_as_its_member_returns_its_sandbox_and_can_be_cancelled(cluster, admin, member):
    serve(admin, cluster, alpha={})
    alice, bob = member("alice"), member("bob")
    big = os.urandom(5 << 20)
    alice.write("data/deep/small", "text")
    (alice.folder / "data/empty").mkdir()
    (alice.folder / "big").write_bytes(big)
    alice.write(
        "job.jdl",
        """Executable = "/bin/sh"; InputSandbox = {"big", "data"}; StdOutput = "out"; OutputSandbox = {"out", "r"};
        Arguments = "-c 'echo $(id -un) $MUSTER_SITE $MUSTER_JOB_ID $(ls data); mkdir r; cp big r/copy'";
        Requirements = other.Name == "alpha";""",
    )
    assert "muster broker login add alice SITE" in alice.cli("broker", "submit", "job.jdl", code=1).stderr
    assert "own account" in admin.cli("broker", "login", "add", "alice", "alpha", "broker@alpha", code=1).stderr
    admin.cli("broker", "login", "add", "alice", "alpha", "muster@alpha")
    assert [each["login"] for each in admin.json("broker", "login", "list")] == ["muster@alpha"]

    assert alice.cli("broker", "submit", "job.jdl", "--request-id", "k").stdout == "1\n"
    assert alice.direct.submit(alice.folder / "job.jdl", "k").id == "1"
    (done,) = alice.json("broker", "wait", "1", "--timeout", 60)
    assert (done["state"], done["exit_code"], done["sites"]) == ("done", 0, ["alpha"])
    assert alice.json("broker", "output", "1", "--dir", "got") == ["got/out", "got/r/copy"]
    assert alice.lines("got/out") == ["muster alpha 1 deep empty"]
    assert (alice.folder / "got/r/copy").read_bytes() == big
    assert b"".join(alice.direct.logs("1", stderr=False)) == b"muster alpha 1 deep empty\n"
    assert alice.json("broker", "status", "1")  # By its answer, what was noted of that read is on disk.
    snapshot.take(admin.home.path / "shared-broker/direct/direct.db", admin.folder / "copy.db")
    with closing(Store(admin.folder / "copy.db")) as store:
        (job,) = store.page(0, 1)
        assert job.read.of(job.dispatch_number) == (26, 0) and store.expiry.was_fetched(1, job.ended_at)
    history = [(each["source"], each["event"]) for each in alice.json("broker", "events", "1")]
    assert history == [
        *(("broker", "RegJob"), ("broker", "Match"), ("jss", "Accepted"), ("jss", "Transfer")),
        *(("broker", "Running"), ("broker", "Done")),
    ]
    assert 'DG.SRC_INSTANCE="broker"' in alice.cli("broker", "events", "1", "--ulm").stdout

    sleeper = submit(alice, "exec sleep 654")
    uri = seen(alice, sleeper, lambda job: job.state == "running").uri
    assert bob.direct.ask(m.DirectStatus([])) == []
    assert not any(each.ok for each in bob.direct.ask(m.DirectCancel([sleeper, uri])))
    for request in (
        m.DirectStatus([uri]),
        m.DirectEvents("1"),
        m.DirectRead("1", "out", 0),
        m.DirectLogs("1", False, 0),
    ):
        with pytest.raises(UnknownJob):
            bob.direct.ask(request)
    alice.cli("broker", "cancel", sleeper)
    assert alice.direct.wait([sleeper], 60)[0].state == "cancelled"
    assert not any("sleep 654" in each for each in cluster.user_processes().values())
    assert not alice.processes()

    admin.cli("broker", "stop")
    until(lambda: not admin.processes() and not cluster.user_processes())


def test_a_refused_job_goes_elsewhere_and_runs_once_through_crashes(cluster, admin, member):
    # The ad of beta promises more than its pilots have, so the JSS refuses what the broker matched.
    boastful = {"cpus": 1, "attributes": {"CPUsPerNode": 8, "TotalCPUs": 8, "FreeCPUs": 8}}
    accounts = {"alice": {"alpha": "muster@alpha", "beta": "muster@beta"}}
    serve(admin, cluster, {"logins": accounts}, alpha={}, beta=boastful)
    alice = member("alice")
    job = submit(alice, GATED, "CPUNumber = 2; Rank = other.TotalCPUs;")
    assert seen(alice, job, lambda job: job.state == "running").sites == ["alpha"]
    queued = submit(alice, GATED, 'Requirements = other.Name == "alpha";')
    admin.kill_daemon(SHARED_BROKER)
    launcher.start(admin.home, [SHARED_BROKER])
    paired = logins.paired_home(admin.home)
    os.kill(launcher.running(paired, [JSS])[JSS], signal.SIGKILL)
    cluster.run("alpha", "touch gate")
    assert [(each.state, each.attempts) for each in alice.direct.wait([job, queued], 90)] == [("done", 1)] * 2
    assert cluster.run("alpha", "cat starts").stdout.split() == [job, queued]
    events = alice.direct.ask(m.DirectEvents(job))
    assert [each.event for each in events[:6]] == ["RegJob", "Match", "Refused", "Resubmission", "Match", "Accepted"]


def test_jobs_take_turns_with_a_unique_resource_and_a_removed_members_do_not_start(cluster, admin, member):
    accounts = {"alice": {"alpha": "muster@alpha"}, "bob": {"beta": "muster@beta"}}
    settings = {"logins": accounts, "unique": {"scanner": {}}, "shared": {"ce": {"cpus": 2}}}
    serve(admin, cluster, settings, alpha={"ce": "ce"}, beta={})
    alice, bob = member("alice"), member("bob")
    first = submit(alice, GATED, 'UniqueResources = "scanner";')
    seen(alice, first, lambda job: job.state == "running")
    second, third = (submit(user, "exec sleep 600", 'UniqueResources = "scanner";') for user in (bob, alice))
    seen(bob, second, lambda job: job.state == "waiting" and "scanner" in job.reason)
    admin.cli("broker", "member", "remove", "bob")
    cluster.run("alpha", "touch gate")
    seen(alice, third, lambda job: job.state == "running")
    admin.cli("broker", "member", "add", "bob", bob.json(*admin.join)["key"])
    with closing(DirectClient(bob.home, print)) as again:
        assert [each.event for each in again.ask(m.DirectEvents(second))] == ["RegJob"]


def test_a_reservation_keeps_others_out_and_its_cancellation_ends_its_job(cluster, admin, member):
    accounts = {"alice": {"alpha": "muster@alpha"}, "bob": {"beta": "muster@beta"}}
    serve(admin, cluster, {"logins": accounts, "shared": {"ce": {"cpus": 2}}}, alpha={"ce": "ce"}, beta={"ce": "ce"})
    alice, bob = member("alice"), member("bob")
    booked = alice.direct.ask(Reserve("k", {"ce": 2}, None, 7200)).id
    outside = submit(bob, "true")
    inside = submit(alice, "exec sleep 600", f'Reservation = "{booked}";')
    seen(alice, inside, lambda job: job.state == "running")
    seen(bob, outside, lambda job: job.state == "waiting" and "reserv" in job.reason)
    alice.direct.ask(CancelReservation(booked))
    (ended,) = alice.direct.wait([inside], 60)
    assert ended.state == "aborted" and "was cancelled" in ended.reason
    assert bob.direct.wait([outside], 60)[0].state == "done"
