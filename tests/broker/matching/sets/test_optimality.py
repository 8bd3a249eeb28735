"""The search against an exhaustive one, which shares no code with it and tries every share for every site."""

import itertools
import math
import random
from fractions import Fraction
from typing import NamedTuple

import pytest

from muster.messages.broker import Layout
from muster.messages.data import Replica
from tests.support.grids import matchmaker, site

ANY = 1e12
REQUIREMENTS = {
    "": lambda names, width: True,
    "set.Sites == 3": lambda names, width: len(names) == 3,
    "set.Sites >= 2 && set.MinBandwidth > 10": lambda names, width: len(names) >= 2 and width > 10,
    'Member("s1", set.Members)': lambda names, width: "s1" in names,
}
RANKS = {
    "": None,
    "set.Sites": lambda sites, width: len(sites),
    "set.MinBandwidth": lambda sites, width: width,
    "min(set.Members.Speed)": lambda sites, width: min(each.speed for each in sites),
}


class Site(NamedTuple):
    name: str
    nodes: int
    width: int
    free_nodes: int
    speed: int
    arch: str
    close: bool


class Case:
    def __init__(self, seed, most_sites, most_ranks):
        pick = random.Random(seed).choice
        self.sites = [
            Site(f"s{n}", nodes, pick((1, 1, 2)), pick((nodes, nodes, 1, 0)), pick(range(-2, 4)), pick("xxxxxxy"), near)
            for n in range(pick(range(most_sites // 2, most_sites + 1)))
            for nodes, near in [(pick((1, 1, 2)), pick((True, False)))]
        ]
        pairs = itertools.combinations([each.name for each in self.sites], 2)
        self.links = {pair: width for pair in pairs if (width := pick((None, None, 0, 10, 100, 100, 900))) is not None}
        self.ranks, self.same_site = pick(range(1, most_ranks + 1)), pick(range(10)) == 0
        self.least, self.data, self.hosts = pick((0, 0, 100)), pick((False, False, True)), pick((0, 0, 0, 2, 3))
        self.requirement, self.rank = pick(["", "", *REQUIREMENTS]), pick(["", "", *RANKS])
        self.hosts *= self.ranks > 1

    def searched(self):
        resources = [
            site(
                each.name,
                each.nodes * each.width,
                each.free_nodes * each.width,
                CPUsPerNode=each.width,
                Speed=each.speed,
                Arch=each.arch,
                CloseStorage=["se"] * each.close,
            )
            for each in self.sites
        ]
        wishes = {"Rank": "other.Speed", "SetRequirements": self.requirement, "SetRank": self.rank}
        return matchmaker(
            "; ".join(f"{name} = {text}" for name, text in wishes.items() if text),
            self.ranks,
            [(*pair, width) for pair, width in self.links.items()],
            [Replica("lfn:f", "file:///f", "se")] * self.data,
            same_site=self.same_site,
            min_bandwidth=self.least,
            layout=Layout(hosts=self.hosts) if self.hosts else None,
        ).match(resources)

    def fits(self, shares, now):
        counts = (range(1, (each.free_nodes if now else each.nodes) + 1) for each in shares)
        return any(
            sum(hosts) == (self.hosts or sum(hosts))
            and all(n <= share <= n * each.width for n, (each, share) in zip(hosts, shares.items(), strict=True))
            for hosts in itertools.product(*counts)
        )

    def transfer(self, one):
        if one.close or not self.data:
            return 0
        pairs = [tuple(sorted((one.name, other.name))) for other in self.sites if other.close]
        width = max((self.links[pair] for pair in pairs if pair in self.links), default=100)
        return 8000 / width if width else math.inf

    def score(self, shares):
        """The less the better; None for a set that is not allowed."""
        names, transfer = sorted(each.name for each in shares), max(map(self.transfer, shares))
        widths = [self.links.get(pair) for pair in itertools.combinations(names, 2)]
        known = min((width for width in widths if width is not None), default=ANY)
        if (
            not (self.fits(shares, now=False) and REQUIREMENTS[self.requirement](names, known))
            or known < max(self.least, 1)
            or transfer == math.inf
            or len({each.arch for each in shares}) > 1
            or (self.same_site and len(names) > 1)
        ):
            return None
        doubtful = None in widths and bool(self.least or "Bandwidth" in self.requirement)
        sure = 0 if None in widths else known
        wished = (transfer, -RANKS[self.rank](shares, sure)) if self.rank else ()
        order = doubtful, wished, not self.fits(shares, now=True), len(names), transfer
        # A layout fixes each site's share by itself, where this search would try them all.
        mean = Fraction(sum(each.speed * share for each, share in shares.items()), self.ranks)
        return order if self.hosts else (*order, -mean, -sure)

    def best(self):
        scores = (
            self.score({each: ranks.count(each) for each in ranks})
            for ranks in itertools.combinations_with_replacement(self.sites, self.ranks)
            if all(ranks.count(each) <= each.nodes * each.width for each in ranks)
        )
        return min(filter(None, scores), default=None)


@pytest.mark.parametrize(("cases", "most_sites", "most_ranks"), [(1000, 6, 6), (60, 10, 7)])
def test_the_first_set_is_the_best_that_there_is(cases, most_sites, most_ranks):
    solved = 0
    for seed in range(cases):
        case = Case(seed, most_sites, most_ranks)
        named, found = {each.name: each for each in case.sites}, case.searched().sets
        scores = [case.score({named[member.resource]: member.cpus for member in each.members}) for each in found]
        assert None not in scores and all(sum(m.cpus for m in each.members) == case.ranks for each in found), seed
        assert (scores[0] if scores else None) == case.best(), seed
        assert case.hosts or scores == sorted(scores), seed
        solved += bool(found)
    assert cases / 3 < solved < cases
