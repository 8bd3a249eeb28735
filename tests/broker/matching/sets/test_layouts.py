"""Choosing hosts for jobs that say how their ranks are to be spread."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.messages.broker import Announce, Demand, Layout
from muster.rank_layout import Spread
from muster_broker.information.announcements import Announcements
from muster_broker.matching.matchmaker import Matchmaker

SITES = {"thin": (6, 2), "mid": (3, 4), "fat": (1, 8)}
"""How many nodes, of how many CPUs."""


def resources(sites=SITES, busy=()):
    ads = {
        name: f"TotalCPUs = {nodes * cpus}; FreeCPUs = {nodes * cpus * (name not in busy)}; CPUsPerNode = {cpus}"
        for name, (nodes, cpus) in sites.items()
    }
    return Announcements().read("me", Announce("1", ads, 10))


def demand(ranks, cpus_each=1, same_site=False, ad="[]", **layout):
    return Demand(ad, ranks, cpus_each, True, same_site, flavour="plain", layout=Layout(**layout))


def shares(demand, chosen):
    return {member.resource: Spread(demand.layout, demand.cpus_each).within(member) for member in chosen.members}


@pytest.mark.parametrize(
    ("wanted", "sets"),
    [
        (demand(5, hosts=3), [{"thin": [2, 2, 1]}, {"mid": [2, 2, 1]}]),
        (demand(10, cpus_per_host=4), [{"mid": [4, 4, 2]}]),
        (demand(12, hosts=2), [{"mid": [4], "fat": [8]}]),
        (demand(9, hosts=2), [{"thin": [2], "fat": [7]}, {"mid": [4], "fat": [5]}]),
        (demand(3, 2, hosts=2, same_site=True), [{"mid": [4, 2]}]),
        (demand(2, hosts=2, cpus_per_host=4, whole_nodes=True), [{"mid": [1, 1]}]),
        (Demand("[]", layout=Layout(cpus_per_host=4, whole_nodes=True)), [{"mid": [1]}, {"fat": [1]}]),
    ],
)
def test_the_sets_that_a_layout_allows(wanted, sets):
    assert [shares(wanted, each) for each in Matchmaker(wanted).match(resources()).sets] == sets


def test_free_sites_come_first_and_then_rank():
    matchmaker = Matchmaker(demand(2, hosts=2, ad="Rank = other.CPUsPerNode"))
    assert [str(each) for each in matchmaker.match(resources()).sets] == ["mid:2", "thin:2"]
    assert [str(each) for each in matchmaker.match(resources(busy=["mid"])).sets] == ["thin:2", "mid:2"]


def test_a_set_is_found_among_more_sites_than_can_be_searched():
    many = resources({f"s{number}": (1, 2) for number in range(40)})
    assert {len(each.members) for each in Matchmaker(demand(30, hosts=30)).match(many).sets} == {30}


def test_the_cost_does_not_grow_with_the_number_of_hosts():
    (chosen,) = Matchmaker(demand(10**12, hosts=10**12)).match(resources({"vast": (10**12, 2)})).sets
    assert chosen.members[0].hosts == 10**12


@pytest.mark.parametrize(
    ("wanted", "obstacle"),
    [
        (demand(2, hosts=3), "its 2 CPUs are too few for 3 hosts"),
        (demand(16, cpus_per_host=16), "nodes of 16 CPUs, and the largest known node has 8"),
        (demand(11, hosts=11), "it needs 11 hosts, and the known sites have no more than 10"),
        (demand(7, hosts=7, same_site=True), "7 hosts at one site, and no known site has more than 6"),
        (demand(13, hosts=2), "13 CPUs on 2 hosts, and the known nodes are too small"),
        (demand(24, cpus_per_host=4), "nodes of 4 CPUs or more, and the known sites have no more than 20"),
    ],
)
def test_why_a_layout_can_never_be_had(wanted, obstacle):
    matches = Matchmaker(wanted).match(resources())
    assert obstacle in matches.obstacle and matches.oversized and not matches.sets


def test_each_site_is_told_what_it_lacks():
    analysis = Matchmaker(demand(6, hosts=2, same_site=True)).analyse(resources())
    assert [each.objection for each in analysis.verdicts] == [
        "its nodes have fewer than 3 CPUs",
        "",
        "it has fewer than 2 nodes",
    ]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 3), st.integers(1, 8)), min_size=1, max_size=3),
    ranks=st.integers(1, 12),
    size=st.integers(1, 2),
    same_site=st.booleans(),
    hosts=st.none() | st.integers(1, 4),
    least=st.none() | st.integers(1, 5),
)
def test_sets_are_offered_just_when_the_layout_can_be_had(sizes, ranks, size, same_site, hosts, least):
    sites = {f"s{number}": each for number, each in enumerate(sizes)}
    wanted = demand(ranks, size, same_site, hosts=hosts, cpus_per_host=least)
    fewest = -(-(least or 1) // size)
    nodes = [
        (name, cpus // size) for name, (count, cpus) in sites.items() if cpus // size >= fewest for _ in range(count)
    ]
    possible = any(
        (count - 1) * fewest < ranks <= sum(room for _, room in choice) and not (same_site and len(dict(choice)) > 1)
        for count in ([hosts] if hosts else range(1, len(nodes) + 1))
        for choice in itertools.combinations(nodes, count)
    )
    matches = Matchmaker(wanted).match(resources(sites))
    assert bool(matches.sets) == possible == (not matches.oversized)
    for chosen in matches.sets:
        by_site = shares(wanted, chosen)
        every = sorted(itertools.chain(*by_site.values()))
        assert sum(every) == ranks * size and every[0] > 0 and len(every) == (hosts or len(every))
        assert all(share >= (least or 1) for share in every[1:]) and not (same_site and len(by_site) > 1)
        assert all(len(each) <= sites[name][0] and max(each) <= sites[name][1] for name, each in by_site.items())
