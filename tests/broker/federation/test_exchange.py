"""The exchange between brokers, on made-up networks that deliver in any order."""

import itertools
import random

import pytest
from msgspec.structs import replace

from muster.errors import Refused
from muster.messages.federation import BrokerRecord, Identity, Offer, OwnedResource, Update
from muster_broker.federation.exchange import AD_GRACE, Ads, Exchange
from muster_broker.federation.vo_policy import visitor
from muster_broker.membership import merge_members

VOS = ("atlas", "cms", "lhcb")


def record(name, vo, **resources):
    member = Identity(f"key-{name}", f"user-{name}", (vo,))
    shared = {resource: OwnedResource(False, tuple(vos)) for resource, vos in resources.items()}
    return BrokerRecord(name, vo, 1, f"tcp://{name}:1", f"secret-{name}", shared, (member,))


class Network:
    def __init__(self, records, links, seed=0):
        self.brokers = {each.name: Exchange(each) for each in records}
        self.links = {frozenset(link) for link in links}
        self.random = random.Random(seed)
        self.heard = {}

    def __getitem__(self, name):
        return self.brokers[name]

    def pull(self, name, peer):
        """One long poll and the fetches that it calls for. Returns whether anything was sent."""
        here, there = self[name], self[peer]
        told = there.tell(here.own.vo)
        for update in told:
            assert len(set(update.route)) == len(update.route)
            if there.own.vo != here.own.vo:
                sent = update.record
                assert (sent.vo, sent.members, sent.address) == (there.own.vo, (), "")
                assert all(each.vos == (here.own.vo,) for each in sent.resources.values())
        if news := told != self.heard.get((name, peer)):
            self.heard[name, peer] = told
            here.hear(peer, there.own.vo, told)
        wanted = here.wanted(peer)
        for origin in wanted:
            here.ads[origin] = there.ads_for(here.own.vo, origin)
        return news or bool(wanted)

    def pairs(self):
        pairs = sorted(pair for link in self.links for pair in itertools.permutations(link))
        return self.random.sample(pairs, len(pairs))

    def settle(self):
        for _ in range(100):
            if not sum(self.pull(*pair) for pair in self.pairs()):
                return self
        pytest.fail("the exchange does not die down")

    def cut(self, *link):
        self.links.remove(frozenset(link))
        for name, peer in itertools.permutations(link):
            self[name].lose(peer)
            self.heard.pop((name, peer), None)

    def restart(self, name):
        links = [link for link in self.links if name in link]
        for link in links:
            self.cut(*link)
        old = self[name]
        self.brokers[name] = Exchange(replace(old.own, version=old.own.version + 1), old.records.values())
        self[name].ads[name] = old.ads[name]
        self.links.update(links)

    def reached_from(self, origin, vos):
        """By an independent reckoning: along links, within the origin's VO and then within one other."""
        found, todo = {origin}, [origin]
        while todo:
            name = todo.pop()
            for other in {each for link in self.links if name in link for each in link} - found:
                if vos[name] in (vos[origin], vos[other]):
                    found.add(other)
                    todo.append(other)
        return found


@pytest.mark.parametrize("seed", range(150))
def test_on_any_network_each_broker_learns_exactly_what_it_may(seed):
    chance = random.Random(seed)
    vos = {f"b{number}": chance.choice(VOS[: 1 + seed % 3]) for number in range(chance.randint(2, 9))}

    def any_record(name):
        return record(name, vos[name], **{f"ce-{name}": chance.sample(VOS, chance.randint(0, 2))})

    every_link = list(itertools.combinations(vos, 2))
    net = Network(map(any_record, vos), [link for link in every_link if chance.random() < 0.45], seed)
    for step in range(25):
        name, link = chance.choice(list(vos)), chance.choice(every_link)
        match chance.randrange(5):
            case 0:
                net[name].declare(any_record(name))
            case 1:
                net.cut(*link) if frozenset(link) in net.links else net.links.add(frozenset(link))
            case 2:
                net.restart(name)
            case _:
                net[name].ads[name] = Ads.of({f"ce-{name}": f"{step}", f"private-{name}": f"{step}"})
        for pair in net.pairs()[: chance.randrange(10)]:
            net.pull(*pair)
    net.settle()

    for origin, (name, broker) in itertools.product(vos, net.brokers.items()):
        if origin == name:
            continue
        truth, ads = net[origin].own, net[origin].ads[origin].texts
        assert (origin in broker.routes) == (name in net.reached_from(origin, vos))
        broker.expire(0)
        broker.expire(AD_GRACE)
        if origin not in broker.routes:
            assert origin not in broker.ads
            continue
        if vos[origin] == vos[name]:
            assert (broker.records[origin], broker.ads[origin].texts) == (truth, ads)
        else:
            shared = {each for each, owned in truth.resources.items() if vos[name] in owned.vos}
            assert (broker.records[origin].resources.keys(), broker.records[origin].members) == (shared, ())
            assert broker.ads[origin].texts == {each: ads[each] for each in shared & ads.keys()}
        trail = [name]
        while trail[-1] != origin:
            trail.append(net[trail[-1]].next_hop(origin, trail))
        assert len(trail) == len(broker.routes[origin]) + 1


def line(*records):
    return Network(records, itertools.pairwise(each.name for each in records)).settle()


def test_a_shared_resources_ad_crosses_although_another_broker_read_it():
    net = line(record("a", "atlas", ce=["cms"]), record("b", "atlas"), record("c", "cms"), record("d", "lhcb"))
    net["b"].ads["b"] = Ads.of({"ce": "shared", "other": "ours"})
    net.settle()
    assert (net["c"].ads["b"].texts, list(net["c"].offers())) == ({"ce": "shared"}, ["ce"])
    assert list(net["d"].records) == ["c"]
    assert net["c"].ads_for("lhcb", "b").texts == {}


def test_a_partition_changes_no_owning_broker_even_for_a_broker_that_joins_during_it():
    net = line(record("a", "atlas", ce=[]), record("b", "atlas"))
    net.cut("a", "b")
    net.restart("b")
    net.brokers["c"] = Exchange(record("c", "atlas", ce=[]))
    net.links.add(frozenset("bc"))
    net.settle()
    assert net["b"].offers() == {"ce": Offer("ce", "a", False, ("c",))}
    assert net["c"].offers() == {"ce": Offer("ce", "c", False, ("a",))}
    assert net["c"].next_hop("a") is None


def test_a_revocation_reaches_a_broker_that_was_away_although_its_origin_has_died():
    net = line(*(record(name, "atlas") for name in "abc"))
    net.cut("b", "c")
    net["a"].declare(replace(net["a"].own, members=()))
    net.settle().cut("a", "b")
    net.links.add(frozenset("bc"))
    net.settle()
    assert [net[name].records["a"].members for name in "bc"] == [(), ()]


def test_a_dismissal_spreads_and_holds_only_while_the_broker_is_out_of_reach():
    net = line(record("a", "atlas", ce=["cms"]), record("b", "atlas"), record("c", "atlas"), record("d", "cms"))
    net["c"].dismiss("a")
    assert all(net.settle()[name].offers() for name in "bcd")
    net.cut("a", "b")
    net.settle()["c"].dismiss("a")
    assert not any(net.settle()[name].offers() or "a" in net[name].vo_brokers() for name in "bcd")
    net.links.add(frozenset("ab"))
    assert all(net.settle()[name].offers() for name in "bcd")


def test_a_renamed_broker_is_not_its_own_rival():
    net = line(record("old", "atlas", ce=[]), record("b", "atlas"))
    net.cut("old", "b")
    net.brokers["new"] = Exchange(replace(net["old"].own, name="new"))
    net.links.add(frozenset(("new", "b")))
    assert [net.settle()[name].offers() for name in ("new", "b")] == [{"ce": Offer("ce", "new", False)}] * 2


def test_a_broker_whose_clock_was_set_back_is_still_believed():
    net = line(replace(record("a", "atlas", ce=[]), version=100), record("b", "atlas"))
    net.cut("a", "b")
    net.brokers["a"] = Exchange(record("a", "atlas"))
    net.links.add(frozenset("ab"))
    assert net.settle()["b"].offers() == {}


def test_a_peer_speaks_only_for_its_own_vo():
    net = line(record("a", "atlas"), record("b", "atlas", ce=[]))
    said = [
        record("x", "cms", theirs=[], ours=["atlas"]),
        record("y", "lhcb", third=["atlas"]),
        record("z", "atlas"),
        replace(record("b", "cms"), version=99),
    ]
    net["a"].hear("x", "cms", [Update(each, tuple(dict.fromkeys(("x", each.name)))) for each in said])
    assert net["a"].records == {
        "b": net["b"].own,
        "x": BrokerRecord("x", "cms", 1, resources={"ours": OwnedResource(False, ("atlas",))}),
    }
    assert net["a"].next_hop("b", avoiding=["b"]) is None


def test_a_name_passes_to_another_vo_only_once_it_is_dismissed():
    net = line(record("a", "atlas"), record("y", "lhcb", ce=["atlas"]))
    net.cut("a", "y")
    net["a"].hear("x", "cms", [Update(replace(record("y", "cms"), version=99), ("x", "y"))])
    assert (list(net["a"].offers()), net["a"].next_hop("y")) == (["ce"], None)
    net["a"].dismiss("y")
    assert (net["a"].records["y"].vo, net["a"].next_hop("y")) == ("cms", "x")


def test_a_visitor_keeps_only_what_their_broker_may_vouch_for():
    member = Identity("k", "ann", ("cms", "atlas"), ("/cms", "/cms/prod/Role=x", "/cmsx/a", "/atlas/admins"))
    assert visitor(member, "cms") == Identity("cms:k", "ann@cms", ("cms",), ("/cms", "/cms/prod/Role=x"))
    with pytest.raises(Refused, match="not in it"):
        visitor(member, "lhcb")


def test_two_people_never_have_one_name():
    ann, other_ann, bob = Identity("1", "ann"), Identity("2", "ann"), Identity("3", "bob")
    everyone = merge_members((ann,), {"b": (Identity("1", "anna", ("cms",)), other_ann, bob)})
    assert everyone == {"1": ann, "2": Identity("2", "ann@b"), "3": bob}
