"""Steering jobs to sites near their data."""

import pytest

from muster.messages.data import DataPlan, Replica
from tests.support.grids import chosen, matchmaker, site

SITES = [
    site("a", Speed=3, CloseStorage=["se.a"]),
    site("b", Speed=2, CloseStorage=["se.b"], ce="ce.b"),
    site("c", Speed=1),
]


def replica(storage, lfn="lfn:f", size=None):
    return Replica(lfn, f"https://{storage}/{lfn}", storage, size)


def transfers(replicas, links=()):
    return {each.resources[0]: each.transfer for each in matchmaker("", 1, links, replicas).match(SITES).sets}


@pytest.mark.parametrize(("storage", "best"), [("se.a", "a"), ("se.b", "b"), ("ce.b", "b"), ("c", "c")])
def test_a_close_replica_goes_before_rank(storage, best):
    assert chosen(SITES, "Rank = other.Speed", replicas=[replica(storage)])[0] == f"{best}:1"


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([], {"a": 0, "b": 80, "c": 80}),
        ([("c", "se.a", 1000), ("ce.b", "a", 10)], {"a": 0, "b": 800, "c": 8}),
        ([("se.b", "se.a", 400), ("b", "a", 10), ("c", "a", 0)], {"a": 0, "b": 20}),
    ],
)
def test_the_cost_is_size_over_the_best_link(links, expected):
    assert transfers([replica("se.a")], links) == expected


def test_files_add_up_and_each_comes_from_its_cheapest_replica():
    replicas = [replica("se.a", size=25_000_000), replica("se.b"), replica("se.b", "lfn:g", 12_500_000)]
    assert transfers(replicas) == {"a": 1, "b": 0, "c": 3}


def test_the_plan_gives_each_usable_site_the_replicas_that_it_can_reach_cheapest_first():
    replicas = [replica("far"), replica("se.a"), replica("se.b"), replica("cut")]
    links = [("c", "se.b", 900), *((name, "cut", 0) for name in "abc")]
    plan = matchmaker("", 1, links, replicas, {"se.a": "file:///a"}).match([*SITES, site("x", usable=False)]).data
    tried = {name: [plan.replicas[place].storage for place in order] for name, order in plan.order.items()}
    assert tried == {"a": ["se.a", "far", "se.b"], "b": ["se.b", "far", "se.a"], "c": ["se.b", "far", "se.a"]}
    assert (len(plan.replicas), plan.stores) == (3, {})


def test_only_a_job_that_stores_data_is_told_where():
    stores = {"se.a": "file:///a"}
    assert matchmaker(stores=stores).match(SITES).data is None
    assert matchmaker(stores=stores, stores_data=True).match(SITES).data == DataPlan(stores=stores)


def test_a_file_that_cannot_be_had_is_named():
    lost = matchmaker(replicas=[replica("se.a")], data=("lfn:f", "lfn:lost")).match(SITES)
    assert 'a replica of "lfn:lost"' in lost.obstacle and not (lost.sets or lost.oversized)
    cut_off = matchmaker("", 1, [(name, "far", 0) for name in "abc"], [replica("far")]).match(SITES)
    assert 'the links to "lfn:f" have bandwidth 0' in cut_off.obstacle
