"""Choosing sets of sites for parallel jobs."""

import random

import pytest

from muster.errors import InvalidJob
from muster.messages.broker import Layout
from muster.messages.data import Replica
from muster_broker.matching.sets.search import MOST_SETS
from muster_testbed.bench import sets as bench_sets
from tests.support.grids import ad, chosen, matchmaker, site

RANK = "Rank = other.Speed"
THREE = [site(name, 2, Speed=speed) for name, speed in zip("abc", (3, 2, 1), strict=True)]


def test_the_order_is_can_start_now_then_fewest_sites_then_rank():
    sites = [site("plain", 4, Speed=1), site("fine", 3, Speed=4), site("good", 3, Speed=8), site("busy", 4, 0, Speed=9)]
    found = matchmaker(RANK, 4).match(sites).sets
    assert [(str(each), each.rank) for each in found] == [("plain:4", 1), ("good:3,fine:1", 7), ("busy:4", 9)]


def test_same_site_and_cpus_per_rank():
    sites = [site("a", 4), site("b", 4), site("c", 8, 0)]
    assert chosen(sites, "", 2, cpus_each=4, same_site=True) == ["c:8"]
    assert chosen(sites, "", 5, cpus_each=4) == []


def test_links_name_sites_or_their_ces_and_the_last_counts():
    sites = [site("a"), site("b", ce="ce.b"), site("c")]
    links = [("a", "b", 900), ("ce.b", "a", 0), ("c", "ce.b", 50), ("a", "c", 10)]
    found = matchmaker("", 2, links).match(sites).sets
    assert [(str(each), each.bandwidth) for each in found] == [("b:1,c:1", 50), ("a:1,c:1", 10)]
    assert "bandwidth 0" in matchmaker("", 3, links).match(sites).obstacle


@pytest.mark.parametrize("wish", [{"min_bandwidth": 100}, {"job": "SetRequirements = set.MinBandwidth >= 100"}])
def test_an_unknown_link_passes_but_comes_after_those_known_to_be_enough(wish):
    assert chosen(THREE, ranks=4, links=[("a", "b", 99), ("b", "c", 100)], **wish) == ["b:2,c:2", "a:2,c:2"]


@pytest.mark.parametrize(
    ("job", "best"),
    [
        ("SetRequirements = set.Sites == 3", "a:2,b:1,c:1"),
        ("SetRequirements = size(set.Sites) == 3 && set.CPUs == 4", "a:2,b:1,c:1"),
        ('SetRequirements = Member("c", set.Sites)', "a:2,c:2"),
        ('SetRequirements = !Member("a", set.Members)', "b:2,c:2"),
        ('SetRequirements = set.Sites[0] == "b"', "b:2,c:2"),
        ("SetRequirements = allMatch(set.Members, other.Speed < Most); Most = 3", "b:2,c:2"),
        ("SetRequirements = Few; Few = min(set.Members.CPUs) == 1", "a:2,b:1,c:1"),
        ("SetRank = -sum(set.Members.Speed)", "b:2,c:2"),
        ("SetRank = set.Sites", "a:2,b:1,c:1"),
        ("SetRank = set.MinBandwidth", "a:2,c:2"),
    ],
)
def test_expressions_over_a_set(job, best):
    assert chosen(THREE, f"{RANK}; {job}", 4, [("a", "c", 5)])[0] == best


def test_a_sequential_job_is_a_set_of_one():
    job = 'SetRequirements = !Member("b", set.Names); SetRank = 10 - set.Members[0].Speed'
    assert [(str(each), each.rank) for each in matchmaker(job).match(THREE).sets] == [("c:1", 9), ("a:1", 7)]


def test_a_layout_can_be_spread_over_more_sites_than_it_needs():
    sites = [site(name, 8, CPUsPerNode=2) for name in "abc"]
    (found,) = matchmaker("SetRequirements = set.Sites == 3", 8, layout=Layout(hosts=4)).match(sites).sets
    assert [(each.cpus, each.hosts) for each in found.members] == [(4, 2), (2, 1), (2, 1)]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("SetRank = set.Site", 'SetRank: a set has no Site; did you mean "Sites"?'),
        ("SetRequirements = other.Memory > 1", "set.Members.Memory lists the values"),
    ],
)
def test_what_a_set_does_not_have_is_refused(job, message):
    with pytest.raises(InvalidJob) as error:
        matchmaker(job)
    assert message in str(error.value)


def test_a_resource_takes_the_rank_and_size_of_a_variant_that_suits():
    mixed = site("mixed", 99, variants=(ad(2, Speed=9), ad(4, Speed=5), ad(50, Speed=0)))
    job = f"{RANK}; Requirements = other.Speed > 0"
    for ranks, expected in ((1, [("mixed:1", 9)]), (4, [("mixed:4", 5)]), (6, [])):
        assert [(str(each), each.rank) for each in matchmaker(job, ranks).match([mixed]).sets] == expected


def test_resources_without_a_login_make_sets_of_their_own():
    sites = [site("a"), site("x", usable=False), site("b"), site("y", usable=False), site("no", 2, barred="not you")]
    assert chosen(sites, "", 2) == ["a:1,b:1", "x:1,y:1"]


class TestOnALargeGrid:
    SITES = tuple(site(f"s{n}", 1 + n % 3, Speed=-n, CloseStorage=[f"se{n // 10}"]) for n in range(300))

    def best(self, job="", ranks=6, **wishes):
        found = matchmaker(f"{RANK}; {job}" if job else RANK, ranks, **wishes).match(list(self.SITES)).sets
        assert len(found) <= MOST_SETS
        return found[0].resources

    def test_the_fewest_sites_are_found(self):
        sites = [site(f"s{n}", Speed=-n) for n in range(2000)] + [site("big", 500, Speed=-9999)]
        assert len(matchmaker(RANK, 512).match(sites).sets[0].members) == 13

    def test_the_only_known_links_are_found(self):
        links = [("s297", "s298", 500), ("s298", "s299", 500), ("s297", "s299", 500)]
        assert self.best(links=links, min_bandwidth=100) == ["s297", "s298", "s299"]

    def test_the_widest_link_is_found(self):
        links = [(f"s{n}", f"s{n + 3}", n) for n in range(2, 297, 3)]
        assert self.best("SetRank = set.MinBandwidth", links=links) == ["s296", "s299"]

    def test_the_sites_by_the_data_are_found(self):
        assert self.best(replicas=[Replica("lfn:f", "file:///f", "se25")]) == ["s251", "s254"]

    def test_a_number_of_sites_or_a_named_one_is_found(self):
        assert len(self.best("SetRequirements = set.Sites == 40", 60)) == 40
        assert "s270" in self.best('SetRequirements = Member("s270", set.Sites)')

    def test_the_benchmarks_sets_hold_the_job_and_have_the_bandwidth(self):
        chance = random.Random(1)
        sites, links = bench_sets.sites(chance), bench_sets.links(chance)
        links = [(*link.between, link.bandwidth) for link in links]
        best = matchmaker(RANK, 512, links, min_bandwidth=1000).match(sites).sets[0]
        assert sum(each.cpus for each in best.members) == 512 and best.bandwidth >= 1000
