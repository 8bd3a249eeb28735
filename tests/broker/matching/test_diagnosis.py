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
        ({"memory": 5000}, "5000 MB of memory (the most that any has is 4000 MB)"),
        ({"min_bandwidth": 100}, "a MinBandwidth of 100 Mbit/s (the most that any has is 50 Mbit/s)"),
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


NODES = ad(8, GPUs=0, Memory=1000, Name="hpc"), ad(4, GPUs=2, Memory=1000, Name="hpc"), ad(2, Memory=9000, Name="hpc")
MIXED = [site("hpc", 14, variants=NODES), site("ge", 4, MaxWallTime=3600, Memory=1000)]


@pytest.mark.parametrize(
    ("wishes", "conflict"),
    [
        (
            {"cpus_each": 8, "gpus_each": 1},
            "its nodes with 8 CPUs have no GPU, and those with 1 GPU have at most 4 CPUs",
        ),
        (
            {"gpus_each": 2, "memory": 2000},
            "its nodes with 2 GPUs have at most 1000 MB of memory, and those with 2000 MB of memory have no GPU",
        ),
        (
            {"cpus_each": 4, "gpus_each": 1, "memory": 2000},
            "none of its nodes has 4 CPUs, 1 GPU and 2000 MB of memory together",
        ),
    ],
)
def test_a_site_is_not_said_to_lack_what_other_nodes_of_it_have(wishes, conflict):
    asked = matchmaker(**wishes)
    assert asked.analyse(MIXED).verdicts[0].objection == conflict
    assert asked.match(MIXED).obstacle == f"at site hpc, {conflict}"


@pytest.mark.parametrize(
    ("wishes", "cause"),
    [
        ({"wall_time": 7200}, "a WallTime of 7200 s (the most that any has is 3600 s)"),
        ({"gpus_each": 1}, "1 GPU on one node (the most that any has is 0)"),
    ],
)
def test_what_the_chosen_site_lacks_is_named_though_another_has_it(wishes, cause):
    obstacle = matchmaker('Requirements = other.Name == "ge"', **wishes).match(MIXED).obstacle
    assert obstacle == f'no site that satisfies other.Name == "ge" also satisfies {cause}'
