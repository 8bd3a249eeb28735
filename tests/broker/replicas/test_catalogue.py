"""The replica catalogue, with its database but without sockets."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.client.replicas import ReplicaCatalogue
from muster.errors import NotAuthorized, Refused
from muster.messages import data as m
from muster.messages.broker import Demand
from muster.messages.federation import Identity
from muster_broker.replicas.catalogue import Catalogue

ANN, BOB = Identity("a", "ann", ("bio", "geo")), Identity("b", "bob", ("bio",))
CAT = Identity("c", "cat", ("bio",))


class Broker:
    """A catalogue, and all that it needs around it."""

    def __init__(self, folder, name="one", others=None):
        (folder / name).mkdir(exist_ok=True)
        self.name, self.changes, self._member, self._peer = name, 0, None, ""
        self._others = {} if others is None else others
        self._others[name] = self
        self.lifecycle, self.shared = SimpleNamespace(folder=folder / name), True
        self.settings = SimpleNamespace(broker=SimpleNamespace(vo="bio"))
        self.catalogue = Catalogue(self, self, self)

    def changed(self):
        self.changes += 1

    def current(self):
        return self._member

    def peer(self):
        return self._peer

    def vo_brokers(self):
        return {name: None for name in self._others if name != self.name}

    async def call(self, owning_broker, member, request, patience):
        return await self._others[owning_broker].handle(request, member, self.name)

    async def handle(self, request, member, peer=""):
        self._member, self._peer = member, peer
        return await self.catalogue.handlers()[type(request)](request)

    def of(self, member):
        return ReplicaCatalogue(SimpleNamespace(ask=lambda request: asyncio.run(self.handle(request, member))))

    def locate(self, member, lfn, **demand):
        return [each.url for each in self.catalogue.locate(member, Demand("[]", data=(lfn,), **demand))[lfn]]

    def pull(self, broker):
        while asyncio.run(self.catalogue.pull(broker)):
            pass


@pytest.fixture
def broker(tmp_path):
    return Broker(tmp_path)


def test_a_job_without_data_opens_no_database(broker):
    assert broker.catalogue.locate(ANN, Demand("[]")) == {}
    assert not list(broker.lifecycle.folder.iterdir())


def test_defaults_and_repeats(broker, tmp_path):
    (tmp_path / "a b").write_text("12345")
    for _ in range(2):
        broker.of(ANN).add("LFN:/a", "https://Store.example.org/a")
        broker.of(ANN).add("/a", tmp_path / "a b", storage="here")
    assert [(each.url, each.storage, each.size, each.owner) for each in broker.of(BOB).list("lfn:/a")] == [
        (f"file://{tmp_path}/a%20b", "here", 5, "ann"),
        ("https://Store.example.org/a", "store.example.org", None, "ann"),
    ]
    assert broker.changes == 2


def test_listing_by_name_folder_and_glob_over_many_pages(broker):
    names = [f"/run/{number:04}.dat" for number in range(2 * m.PAGE + 1)] + ["/runs/x", "/a[1]"]
    asyncio.run(broker.handle(m.AddReplicas([m.Replica(name, "http://h/f") for name in names]), ANN))
    counts = {"": len(names), "/run": 2001, "/run/": 2001, "/run*": 2002, "*/200?.dat": 1, "/a[1]": 1, "/ru": 0}
    assert {pattern: len(broker.of(ANN).list(pattern)) for pattern in counts} == counts


def test_only_its_owner_changes_a_replica(broker):
    broker.of(ANN).add("/a", "http://x/a")
    broker.of(BOB).add("/a", "http://y/a")
    with pytest.raises(Refused, match="entered by ann"):
        broker.of(BOB).remove("/a", storage="x")
    with pytest.raises(Refused, match="entered by ann"):
        broker.of(BOB).add("/a", "http://x/a", size=1)
    assert [each.url for each in broker.of(BOB).remove("/a")] == ["http://y/a"]
    assert broker.locate(BOB, "/a") == ["http://x/a"]


ONE, TWO = "1" * 64, "2" * 64


def test_anothers_replica_serves_only_with_the_owners_digest(broker):
    broker.of(ANN).add("/a", "http://ann/a", sha256=ONE)
    for url, digest in (("http://bob/same", ONE), ("file:///home/ann/key", ""), ("http://bob/other", TWO)):
        broker.of(BOB).add("/a", url, sha256=digest)
    assert broker.locate(ANN, "/a") == broker.locate(CAT, "/a") == ["http://ann/a", "http://bob/same"]
    assert broker.locate(BOB, "/a") == ["file:///home/ann/key", "http://bob/other"]
    notes = {each.url: each.note for each in broker.of(CAT).list() if each.note}
    assert notes.keys() == {"file:///home/ann/key", "http://bob/other"}
    assert (
        notes["http://bob/other"] == "only the jobs of bob get it, as the name belongs to ann, whose SHA-256 it lacks"
    )
    broker.of(ANN).add("/a", "http://ann/new", sha256="3" * 64)
    assert broker.locate(ANN, "/a") == broker.locate(BOB, "/a") == ["http://ann/new"]


def test_with_no_digest_of_the_owners_no_other_replica_serves(broker):
    broker.of(ANN).add("/a", "http://ann/a")
    broker.of(BOB).add("/a", "http://bob/a")
    broker.of(BOB).add("/a", "http://bob/b", sha256=ONE)
    assert broker.locate(ANN, "/a") == broker.locate(CAT, "/a") == ["http://ann/a"]


def test_an_earlier_replica_with_no_digest_is_held_to_the_newest(broker):
    for url, digest in (("http://before/a", ""), ("http://new/a", ONE), ("http://after/a", "")):
        broker.of(ANN).add("/a", url, sha256=digest)
    assert [each.sha256 for each in broker.catalogue.locate(ANN, Demand("[]", data=("/a",)))["/a"]] == [ONE, ONE, ""]


def test_a_name_stays_with_its_first_owner(broker):
    broker.of(ANN).add("/a", "http://ann/old", sha256=TWO)
    broker.of(ANN).add("/a", "http://ann/a", sha256=ONE)
    broker.of(BOB).add("/a", "http://bob/a", sha256=ONE)
    broker.of(ANN).remove("/a")
    assert broker.locate(ANN, "/a") == ["http://bob/a"]
    for url in ("http://ann/old", "http://ann/a", "http://bob/a"):
        broker.of(BOB).add("/a", url, sha256=TWO)
    assert broker.locate(ANN, "/a") == broker.locate(CAT, "/a") == []
    broker.of(ANN).add("/a", "http://ann/a", sha256=ONE)
    assert broker.locate(CAT, "/a") == ["http://ann/a"]


def test_a_flood_of_replicas_does_not_hide_the_owners(broker):
    broker.of(ANN).add("/a", "http://z/a", sha256=ONE)
    flood = [m.Replica("/a", f"http://bob/{number}", sha256=ONE) for number in range(m.PAGE + 1)]
    asyncio.run(broker.handle(m.AddReplicas(flood), BOB))
    assert broker.locate(ANN, "/a")[0] == "http://z/a"
    assert len({each.url for each in broker.of(ANN).list()}) == m.PAGE + 2


def test_anothers_url_gets_your_access_only_for_known_content(broker):
    def offered(member):
        replicas = broker.catalogue.locate(member, Demand("[]", data=("/a",)))["/a"]
        return [(each.url, each.sha256, each.public_only) for each in replicas]

    broker.of(BOB).add("/a", "sftp://h/key")
    assert (offered(BOB), offered(ANN)) == ([("sftp://h/key", "", False)], [("sftp://h/key", "", True)])
    assert [each.note for each in broker.of(ANN).list()] == ["only the jobs of bob get it, as it has no SHA-256"]
    broker.of(BOB).add("/a", "http://h/a")
    assert offered(ANN) == [("http://h/a", "", True)]
    broker.of(BOB).add("/a", "http://h/a", sha256=ONE)
    assert offered(ANN) == [("sftp://h/key", ONE, False), ("http://h/a", ONE, False)]


def test_brokers_that_were_apart_agree_on_who_was_first(tmp_path):
    brokers = {}
    one, two = (Broker(tmp_path, name, brokers) for name in ("one", "two"))
    one.of(ANN).add("/a", "http://ann/a", sha256=ONE)
    two.of(BOB).add("/a", "http://bob/a", sha256=TWO)
    one.of(ANN).add("/a", "http://ann/a", sha256=ONE, size=1)
    two.of(BOB).add("/a", "http://bob/b", sha256=TWO)
    one.pull("two")
    two.pull("one")
    assert [each.locate(member, "/a") for each in (one, two) for member in (ANN, CAT)] == [["http://ann/a"]] * 4


def test_stored_entries_that_name_no_owner_go_by_their_times(broker):
    stored = [(BOB, 20, TWO), (ANN, 10, ONE)]
    broker.catalogue._store.write(
        "bio",
        [m.CatalogueEntry(m.Replica("/a", f"http://{w.name}/a", "", None, d), t, w.key, w.name) for w, t, d in stored],
    )
    assert [broker.locate(each, "/a") for each in (ANN, BOB, CAT)] == [[f"http://{n}/a"] for n in ("ann", "bob", "ann")]
    broker.of(ANN).add("/a", "http://ann/a", size=5)
    assert broker.locate(CAT, "/a") == ["http://ann/a"]


def test_a_listing_hides_secrets_and_its_urls_can_be_removed(broker):
    signed = [m.Replica("/a", f"https://h/{number}?sig=hush") for number in range(m.PAGE)]
    asyncio.run(broker.handle(m.AddReplicas(signed), ANN))
    page = asyncio.run(broker.handle(m.ListReplicas(), BOB))
    assert page.next and "hush" not in repr(page)
    assert [each.url for each in broker.of(ANN).remove("/a", page.replicas[0].url)] == ["https://h/0?***"]
    assert broker.locate(ANN, "/a")[0].endswith("?sig=hush")


def test_each_vo_has_its_own(broker):
    broker.of(ANN).add("/a", "http://x/a", vo="geo")
    assert broker.locate(ANN, "/a", vo="geo") == ["http://x/a"]
    assert broker.locate(ANN, "/a") == broker.locate(BOB, "/a", vo="geo") == []
    with pytest.raises(Refused, match="for its members"):
        broker.of(BOB).list(vo="geo")


def test_a_job_gets_the_newest_content_by_its_protocols(broker):
    for url, digest in ("http://old/a", "1" * 64), ("http://new/a", "2" * 64), ("ftp://new/a", ""):
        broker.of(ANN).add("/a", url, sha256=digest)
    assert broker.locate(ANN, "/a", protocols=("gsiftp",)) == ["http://new/a", "ftp://new/a"]
    assert broker.locate(ANN, "/a", protocols=("gsiftp", "ftp")) == ["ftp://new/a"]


@pytest.mark.parametrize(
    ("lfn", "url", "more", "message"),
    [
        ("/a/", "http://h/a", {}, "must end in a file name"),
        ("/a", "http://h/", {}, "must end in a file name"),
        ("/a", "gsiftp://h/a", {}, "not supported"),
        ("/a", "http://[/a", {}, "malformed"),
        ("/a", "http://me:secret@h/a", {}, "password"),
        ("/a", "http://secret@h/a", {}, "password"),
        ("/a", "no/such/file", {}, "there is no file"),
        ("/a", "http://h/a", {"size": -1}, "in bytes"),
        ("/a", "http://h/a", {"sha256": "abc"}, "64 hexadecimal"),
    ],
)
def test_refusals(broker, lfn, url, more, message):
    with pytest.raises(Refused, match=message) as caught:
        broker.of(ANN).add(lfn, url, **more)
    assert "secret" not in str(caught.value)


def test_only_the_vos_brokers_copy_it_and_only_their_vos_part(tmp_path):
    brokers = {}
    one, two = (Broker(tmp_path, name, brokers) for name in ("one", "two"))
    one.of(ANN).add("/a", "http://x/a")
    one.of(ANN).add("/b", "http://x/b", vo="geo")
    two.pull("one")
    assert [each.lfn for vo in ANN.vos for each in two.of(ANN).list(vo=vo)] == ["/a"]
    with pytest.raises(NotAuthorized):
        asyncio.run(one.handle(m.PullReplicas("", 0), ANN))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["add", "remove", "pull"]), st.integers(0, 1)), min_size=6)
)
def test_a_ring_agrees_on_the_latest_entry(tmp_path_factory, steps):
    folder, brokers, expected = tmp_path_factory.mktemp("ring"), {}, {}
    notify = [Broker(folder, str(number), brokers) for number in range(3)]
    for size, (place, action, file) in enumerate(steps):
        if action == "add":
            notify[place].of(ANN).add(f"/{file}", "http://h/f", size=size)
            expected[f"/{file}"] = size
        elif action == "pull":
            notify[place].pull(notify[place - 1].name)
        elif notify[place].of(ANN).remove(f"/{file}"):
            expected.pop(f"/{file}", None)
    for place in [0, 1, 2] * 2:
        notify[place].pull(notify[place - 1].name)
    assert [{each.lfn: each.size for each in broker.of(ANN).list()} for broker in notify] == [expected] * 3
