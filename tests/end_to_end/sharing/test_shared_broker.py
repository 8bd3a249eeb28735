"""One broker, many users."""

import shlex

import pytest

from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, free_port


@pytest.fixture
def admin(new_user):
    admin = new_user("admin")
    admin.join = shlex.split(admin.cli("broker", "init", "--listen", f"127.0.0.1:{free_port()}").stdout)[1:]
    admin.cli("broker", "serve", "--detach")
    return admin


def joined(new_user, admin, name, admit=True):
    user = new_user(name)
    user.home.config_file.write_text(f"# {name}'s sites\n[sites.{name}-pc]\ncpus = 1\n")
    key = user.json(*admin.join)["key"]
    if admit:
        admin.cli("broker", "member", "add", name, key)
    return user


def test_two_users_run_at_once_and_cannot_reach_each_others_jobs(new_user, admin):
    alice, bob = (joined(new_user, admin, name) for name in ("alice", "bob"))
    assert alice.home.config_file.read_text().startswith("# alice's sites\n")
    assert alice.json(*admin.join)["member"] == "alice"
    assert [each["name"] for each in admin.json("broker", "member", "list")] == ["alice", "bob"]
    jobs = {user: user.submit_script(AWAIT_GATE) for user in (alice, bob)}
    secret, _ = (user.await_state(job, "running").uri for user, job in jobs.items())
    assert [each["name"] for each in bob.json("ps")] == ["agent", "jss"]
    assert [each["Name"] for each in bob.json("resources")] == ["bob-pc"]
    assert secret not in bob.cli("status", "--json").stdout
    for command in ("status", "cancel", "output", "logs", "events", "why"):
        bob.cli(command, secret, code=1)
    for user, job in jobs.items():
        user.open_gate()
        assert user.finish(job).state == "done"


def test_an_unknown_key_is_refused_until_it_is_admitted_and_again_once_removed(new_user, admin):
    eve = joined(new_user, admin, "eve", admit=False)
    refusal = eve.cli("run", "--", "true", code=125).stderr
    assert "does not admit your key" in refusal
    eve.cli("submit", "--", "true", code=1)
    eve.cli("resources", code=1)
    assert eve.json("status") == []
    admin.cli("broker", "member", "add", "eve", refusal.split("`")[1].split()[-1])
    eve.cli("run", "--", "true")
    admin.cli("broker", "member", "remove", "eve")
    assert "no longer admitted" in eve.cli("resources", code=1).stderr


def test_a_wrong_broker_key_is_told_and_does_not_hang(new_user, admin):
    user = new_user()
    assert "check its address and its key" in user.cli(*admin.join[:-1], "ab" * 32).stderr
    assert "check its address and its key" in user.cli("resources", code=1).stderr


def test_work_goes_on_while_the_broker_is_dead(new_user, admin):
    user = joined(new_user, admin, "alice")
    first, second = user.submit_script(AWAIT_GATE), user.submit_script("true")
    user.await_state(first, "running")
    admin.kill_daemon("shared-broker")
    user.open_gate()
    assert user.finish(second).state == "done"
    user.write("new.jdl", 'Executable = "/bin/true"; Requirements = other.Memory > 1;')
    submitted = user.cli("submit", "new.jdl")
    assert "it will wait" in submitted.stderr
    third = submitted.stdout.strip()
    until(lambda: user.client.status(third).reason_code == "broker_away")
    with admin.start("broker", "serve") as served:
        assert user.finish(third).state == "done"
        served.terminate()
        assert served.wait() == 0


def test_an_administrators_mistakes(new_user, admin):
    assert "muster broker init" in new_user().cli("broker", "serve", code=1).stderr
    assert "already runs" in admin.cli("broker", "serve", code=1).stderr
    assert "64 hexadecimal" in admin.cli("broker", "member", "add", "x", "abc", code=1).stderr
    assert "name" in admin.cli("broker", "member", "add", "../x", "ab" * 32, code=1).stderr
    assert "no member" in admin.cli("broker", "member", "remove", "x", code=1).stderr
    assert shlex.split(admin.cli("broker", "init").stdout)[1:] == admin.join
