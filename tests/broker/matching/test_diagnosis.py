"""The advice that comes with a condition that no site meets."""

import pytest

from tests.support.grids import ad, matchmaker, site

SITES = [
    site("a", 2, Memory=1000, OpSys="AlmaLinux", Software=["ROOT-6.30", "geant4"]),
    site("b", 2, Memory=4000, OpSys="Debian", Software=[]),
    site("c", 4, Memory=2000, OpSys="Debian"),
]
LINKS = [("a", "b", 10), ("a", "c", 50), ("b", "c", 20)]


@pytest.mark.parametrize(
    ("clause", "suggestion"),
    [
        ("other.Memory > 8000", "the nearest value of other.Memory is 4000"),
        ("1900 == Memory", "the nearest value of Memory is 2000"),
        ("other.Memory / 1000 >= 2 * Wanted", "the nearest value of other.Memory / 1000 is 4"),
        ('other.OpSys == "alma" || other.OpSys == "Rocky"', 'the nearest value of other.OpSys is "AlmaLinux"'),
        ('other.OpSys == "xyz"', 'other.OpSys has only "Debian", "AlmaLinux"'),
        ('other.Memory == "4000"', "other.Memory has only 1000, 4000, 2000"),
        ('Member("ROOT-6.32", other.Software)', 'the nearest value of other.Software is "ROOT-6.30"'),
        ('Member(other.Software, "geant")', 'the nearest value of other.Software is "geant4"'),
        ('other.Software == "geant4"', 'other.Software is a list; use Member("geant4", other.Software) or size()'),
        ("other.Memroy > 1", 'no resource has Memroy; did you mean "Memory"?'),
        ('regexp("x", OpSystem)', 'no resource has OpSystem; did you mean "OpSys"?'),
    ],
)
def test_a_clause_that_admits_nothing_gets_a_suggestion(clause, suggestion):
    asked = matchmaker(f"Wanted = 9; Requirements = other.TotalCPUs > 2 && ({clause})")
    assert [(each.admits, each.suggestion) for each in asked.analyse(SITES).clauses[:2]] == [(1, ""), (0, suggestion)]
    assert asked.match(SITES).obstacle == f"no site satisfies {clause} ({suggestion})"


@pytest.mark.parametrize(
    ("wishes", "obstacle"),
    [
        ({"memory": 5000}, "5000 MB of memory (the most that any has is 4000)"),
        ({"min_bandwidth": 100}, "a MinBandwidth of 100 Mbit/s (the most that any has is 50)"),
        ({"job": "SetRequirements = set.Sites > 5"}, "set.Sites > 5 (the nearest value of set.Sites is 3)"),
        ({"job": "SetRequirements = set.MinBandwidth > 60"}, "(the nearest value of set.MinBandwidth is 50)"),
        ({"job": 'SetRequirements = Member("cc", set.Sites)'}, '(the nearest value of set.Names is "c")'),
        ({"job": "SetRequirements = set.Sites == 3", "min_bandwidth": 20}, "all of its conditions at once"),
    ],
)
def test_so_do_sizes_and_conditions_on_sets(wishes, obstacle):
    assert matchmaker(ranks=5, links=LINKS, **wishes).match(SITES).obstacle.endswith(obstacle)


def test_a_condition_on_sets_admits_the_resources_that_are_in_one():
    analysis = matchmaker("SetRequirements = set.Sites == 2", 5, LINKS, min_bandwidth=50).analyse(SITES)
    assert [(each.text, each.admits) for each in analysis.clauses[1:]] == [
        ("a MinBandwidth of 50 Mbit/s", 2),
        ("set.Sites == 2", 3),
    ]
    assert [each.objection for each in analysis.verdicts] == [
        "",
        "no set with it satisfies a MinBandwidth of 50 Mbit/s",
        "",
    ]


def test_access_rules_and_variants_are_counted_by_resource():
    sites = [
        site("closed", barred="it admits only VO cms", Memory=9),
        site("mixed", usable=False, variants=(ad(1, Memory=1), ad(1, Memory=9), ad(1, Memory=9))),
    ]
    analysis = matchmaker("Requirements = other.Memory > 5").analyse(sites)
    assert [each.admits for each in analysis.clauses] == [1, 2, 2]
    assert [(each.objection, each.usable) for each in analysis.verdicts] == [
        ("it admits only VO cms", True),
        ("", False),
    ]
    assert "it admits only VO cms" in matchmaker().match(sites[:1]).obstacle
