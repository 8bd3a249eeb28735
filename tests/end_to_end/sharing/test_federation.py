"""Three brokers in a ring, of two VOs."""

import shlex

import pytest

from muster.config.broker import BrokerConfig, Link, Shared, Source, Unique
from muster.config.settings import load_config
from muster_testbed.grid import until
from tests.support.harness import AWAIT_GATE, COUNT_START, free_port
from tests.support.manual import blocks, text


def new_broker(new_user, name, vo, settings=""):
    admin = new_user(name)
    ads = "".join(f'[Name = "{name}-{each}"; GlueCEUniqueID = "{name}-{each}"; TotalCPUs = 8]\n' for each in "12")
    source = admin.write("resources.ads", ads).as_uri()
    admin.home.config_file.write_text(f'[[broker.sources]]\nurl = "{source}"\n{settings}')
    admin.card = admin.json("broker", "init", "--listen", f"127.0.0.1:{free_port()}", "--vo", vo, "--name", name)
    admin.cli("broker", "serve", "--detach")
    return admin


def link(one, other):
    card = other.card
    reply = one.cli("broker", "peer", "add", card["name"], card["address"], card["key"], "--vo", card["vo"])
    other.cli(*shlex.split(reply.stdout)[1:])


def new_member(new_user, name, joins, admitted_by):
    user = new_user(name)
    user.configure({"pc": {"cpus": 2}}, broker={"half_life": 60})
    key = user.json("broker", "join", joins.card["address"], joins.card["key"])["key"]
    assert "half_life = 60" in user.home.config_file.read_text()
    admitted_by.cli("broker", "member", "add", name, key)
    return user


def resources(user):
    return {ad["Name"] for ad in user.json("resources")}


def test_a_ring_of_two_vos(new_user):
    a = new_broker(new_user, "a", "atlas", '[broker.shared.a-1]\nvos = ["cms"]\n[broker.shared.a-2]\n')
    b = new_broker(new_user, "b", "atlas")
    c = new_broker(new_user, "c", "cms", '[broker.shared.c-2]\nvos = ["atlas"]\n')
    for pair in ((a, b), (b, c), (c, a)):
        link(*pair)
    ann, carl = new_member(new_user, "ann", a, b), new_member(new_user, "carl", c, c)

    # Only what is shared crosses: no other resource, no member, and nobody's own site.
    until(lambda: ann.cli("resources", code=None).returncode == 0)
    until(lambda: resources(ann) == {"pc", "a-1", "a-2", "b-1", "b-2", "c-2"})
    until(lambda: resources(carl) == {"pc", "c-1", "c-2", "a-1"})
    seen = {each["name"]: (each["offers"], each["members"], each["ads"]) for each in c.json("broker", "peer", "list")}
    assert seen == {"a": (["a-1"], 0, 1), "b": ([], 0, 0)}
    assert carl.json("broker", "join", a.card["address"], a.card["key"])["member"] is None
    carl.cli("broker", "join", c.card["address"], c.card["key"])

    # Her broker dies under a running job, and then her agent does.
    running = ann.submit_script(f"{COUNT_START}; {AWAIT_GATE}")
    ann.await_state(running, "running")
    a.kill_daemon("shared-broker")
    assert ann.finish(ann.submit_script("true", "Requirements = other.Memory > 1;")).state == "done"
    ann.kill_daemon("agent")
    assert ann.finish(ann.submit_script("true", "Requirements = other.Memory > 2;")).state == "done"
    ann.open_gate()
    assert (ann.finish(running).state, ann.lines("starts")) == ("done", [running])
    assert "away: the broker a at" in b.cli("broker", "peer", "list").stdout

    # It comes back, and learns that she was removed at the broker that admitted her.
    b.cli("broker", "member", "remove", "ann")
    assert "admit" in ann.cli("resources", code=1).stderr
    a.cli("broker", "serve", "--detach")
    until(lambda: not any(each["members"] for each in a.json("broker", "peer", "list")))
    assert ann.json("broker", "join", a.card["address"], a.card["key"])["member"] is None

    # With one link gone the ring still carries what is shared; with both, nothing.
    c.cli("broker", "peer", "remove", "a")
    until(lambda: c.json("broker", "peer", "list")[0]["route"] == ["b", "a"])
    until(lambda: "a-1" in resources(carl))
    for name in "ba":
        c.cli("broker", "peer", "remove", name)
    until(lambda: resources(carl) == {"pc", "c-1", "c-2"})


KEY = "ab" * 32


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (f"peer add me 127.0.0.1 {KEY}", "own name or key"),
        (f"peer add you 127.0.0.1 {KEY} --vo cms", "has no VO"),
        ("peer remove you", "no broker you"),
        (f"member add ann {KEY} --group higgs", "/VO/GROUP"),
        (f"member add ann {KEY} --vo a/b", "the name of a VO"),
    ],
    ids=lambda text: text.replace(KEY, "KEY"),
)
def test_an_administrators_mistakes(new_user, command, complaint):
    admin = new_user()
    admin.cli("broker", "init", "--name", "me")
    assert complaint in admin.cli("broker", *command.split(), code=1).stderr


def test_adding_a_member_again_changes_their_vos_and_groups(new_user):
    admin = new_user()
    admin.cli("broker", "init", "--vo", "atlas")
    for options, vos, groups in (
        ("--vo cms --group /lhcb/g/Role=r", ["cms", "lhcb"], ["/lhcb/g/Role=r"]),
        ("", ["atlas"], []),
    ):
        admin.cli("broker", "member", "add", "ann", KEY, *options.split())
        assert admin.json("broker", "member", "list") == [{"name": "ann", "key": KEY, "vos": vos, "groups": groups}]


def test_the_pages_name_every_setting_and_their_examples_load(tmp_path):
    (tmp_path / "muster.toml").write_text("".join(blocks("docs/admin/vo.md", "toml")))
    broker = load_config(tmp_path / "muster.toml").broker
    assert (broker.peers["chicago"].vo, broker.unique["scanner"].vos, len(broker.fallbacks)) == ("cms", ("cms",), 1)
    names = [name for kind in (BrokerConfig, Source, Shared, Unique, Link) for name in kind.__struct_fields__]
    assert [name for name in names if f"| `{name}` |" not in text("docs/reference/configuration.md")] == []
