"""Both sides' Requirements, Rank, and the reasons given when nothing matches."""

import pytest

from jdl import JobDescription
from muster.errors import AdsUnknown, Refused
from muster.messages.broker import Announce, Demand, Layout
from muster_broker.information.announcements import Announcements
from muster_broker.matching.matchmaker import Matchmaker

MVAPICH2 = "mvapich 2.3 ch3:mrail"
ADS = {
    "small": 'TotalCPUs = 2; FreeCPUs = 0; Memory = 100; OpSys = "A"; MPI = {"mpich"}',
    "wide": 'TotalCPUs = 12; FreeCPUs = 0; CPUsPerNode = 3; Memory = 900; OpSys = "B"; MPI = {"mpich"}',
    "picky": 'TotalCPUs = 1; FreeCPUs = 0; Memory = 900; OpSys = "B"; Requirements = other.VO == "x"',
}


def announce(announcements, request):
    announcements.announce("me", request, announcements.read("me", request), now=0)


@pytest.fixture
def resources():
    announcements = Announcements()
    announce(announcements, Announce("1", ADS, 10))
    return announcements.of("me", "1", now=9).resources


def test_ads_are_their_owners_alone_and_expire():
    announcements = Announcements()
    announce(announcements, Announce("1", ADS, 10))
    with pytest.raises(Refused, match="the ad of bad:1:"):
        announce(announcements, Announce("2", {"bad": "x = ;"}, 10))
    assert len(announcements.of("me", "1", now=9).resources) == 3
    for owner, revision, now in [("you", "1", 0), ("me", "2", 0), ("me", "1", 10)]:
        with pytest.raises(AdsUnknown):
            announcements.of(owner, revision, now)


@pytest.mark.parametrize(
    ("demand", "silent", "sets"),
    [
        (Demand("Rank = other.Memory"), (), ["wide:1", "small:1"]),
        (Demand('VO = "x"; Rank = other.TotalCPUs < 2'), (), ["picky:1", "small:1", "wide:1"]),
        (Demand('Rank = "text"'), ("small",), ["wide:1"]),
        (Demand("[]", memory=500), (), ["wide:1"]),
        (Demand("[]", ranks=5, cpus_each=2, mpi=True), (), ["small:2,wide:8"]),
    ],
)
def test_what_matches(resources, demand, silent, sets):
    assert [str(each) for each in Matchmaker(demand).match(resources, silent).sets] == sets


@pytest.mark.parametrize(
    ("demand", "obstacle", "hopeless", "oversized"),
    [
        (Demand("Requirements = other.FreeCPUs > 0"), "no site satisfies other.FreeCPUs > 0", False, False),
        (Demand("Requirements = other.Missing > 0"), "no site satisfies other.Missing > 0", True, False),
        (
            Demand('Requirements = other.OpSys == "A" && other.Memory > 500'),
            'no site that satisfies other.OpSys == "A" also satisfies other.Memory > 500',
            True,
            False,
        ),
        (
            Demand('Requirements = other.OpSys == "A"', 3, mpi=True),
            "the matching sites have 2 in all",
            True,
            False,
        ),
        (Demand("[]", 13, mpi=True, same_site=True), "the largest known site has 12", True, True),
        (Demand("[]", cpus_each=4), "the largest known node has 3", True, True),
    ],
)
def test_why_nothing_matches(resources, demand, obstacle, hopeless, oversized):
    matches = Matchmaker(demand).match(resources)
    assert obstacle in matches.obstacle
    assert (matches.sets, matches.hopeless, matches.oversized) == ([], hopeless, oversized)


def test_the_analysis_counts_clauses_and_names_each_sites_objection(resources):
    analysis = Matchmaker(Demand("Requirements = other.TotalCPUs > 0 && other.Memory > 500")).analyse(resources)
    assert [clause.admits for clause in analysis.clauses] == [3, 2, 2]
    assert [verdict.objection for verdict in analysis.verdicts] == [
        "it fails other.Memory > 500",
        "",
        "its own Requirements refuse the job",
    ]


@pytest.mark.parametrize(
    ("flavour", "sets"),
    [
        ("", [("a:1,b:1", "mpich 5.0")]),
        ("openmpi", [("b:1,c:1", "openmpi 4.1")]),
        ("plain", [(pair, "") for pair in ("a:1,b:1", "a:1,c:1", "a:1,d:1", "b:1,c:1", "b:1,d:1", "c:1,d:1")]),
    ],
)
def test_a_set_has_one_architecture_and_one_mpi(flavour, sets):
    builds = {"a": '"mpich 5.0"', "b": '"mpich 5.0", "openmpi 4.1"', "c": '"openmpi 4.1"', "d": '"openmpi 5.0"'}
    ads = {name: f'Arch = "X86_64"; TotalCPUs = 1; MPIBuilds = {{{text}}}' for name, text in builds.items()}
    ads["arm"] = 'Arch = "AARCH64"; TotalCPUs = 1; MPIBuilds = {"mpich 5.0"}'
    resources = Announcements().read("me", Announce("1", ads, 10))
    matches = Matchmaker(Demand("[]", 2, mpi=True, flavour=flavour)).match(resources)
    assert [(str(each), each.mpi) for each in matches.sets] == sets
    assert "same architecture and MPI" in Matchmaker(Demand("[]", 5, mpi=True)).match(resources).obstacle


@pytest.mark.parametrize(
    ("flavour", "ranks", "sets"),
    [
        ("mpich", 1, {("a:1", "intelmpi 2021.17"), ("b:1", "mpich 4.2"), ("c:1", MVAPICH2), ("d:1", MVAPICH2)}),
        ("intelmpi", 2, {("a:1,b:1", "intelmpi 2021.17")}),
        ("mvapich", 1, {("c:1", MVAPICH2), ("d:1", MVAPICH2)}),
        ("mvapich", 2, set()),
        ("mpich", 2, set()),
    ],
)
def test_an_mpi_of_the_same_abi_stands_in_for_mpich_and_one_without_tcp_stays_in_its_site(flavour, ranks, sets):
    builds = {"a": "intelmpi 2021.17", "b": 'intelmpi 2021.17", "mpich 4.2', "c": MVAPICH2, "d": MVAPICH2}
    ads = {name: f'TotalCPUs = 1; MPIBuilds = {{"{text}"}}' for name, text in builds.items()}
    resources = Announcements().read("me", Announce("1", ads, 10))
    matches = Matchmaker(Demand("[]", ranks, mpi=True, flavour=flavour)).match(resources)
    assert {(str(each), each.mpi) for each in matches.sets} == sets


def test_ads_share_an_evaluation_only_if_they_agree_on_all_that_it_reads():
    values = {"one": "X = 1", "real": "X = 1.0", "true": "X = true", "far": "X = Y; Y = 2", "near": "X = Y; Y = 1"}
    ads = {name: f"TotalCPUs = 1; {text}" for name, text in values.items()}
    resources = Announcements().read("me", Announce("1", ads, 10))
    for requirements in ("other.X is 1", "Mine; Mine = X is 1", 'other["X"] is 1'):
        sets = Matchmaker(Demand(f"Requirements = {requirements}")).match(resources).sets
        assert [str(each) for each in sets] == ["one:1", "near:1"]
    assert len({each.rank for each in Matchmaker(Demand("Rank = random()")).match(resources).sets}) == len(ads)


def test_gpus_limit_the_ranks_on_a_node():
    announcements = Announcements()
    nodes = 'TotalCPUs = 16; FreeCPUs = 16; CPUsPerNode = 8; MPI = {"mpich"}'
    announce(announcements, Announce("1", {"plain": nodes, "cards": f"{nodes}; GPUs = 4"}, 10))
    resources = announcements.of("me", "1", now=0).resources

    def match(**demand):
        return Matchmaker(Demand("[]", mpi=True, **demand)).match(resources)

    assert list(map(str, match(ranks=4, gpus_each=2).sets)) == ["cards:4"]
    assert match(ranks=5, gpus_each=2).obstacle == (
        "it needs 5 CPUs, and the matching sites have 4 in all,"
        " counting only CPUs that have 2 GPUs for each rank to go with them"
    )
    assert match(gpus_each=5).obstacle == "no site satisfies 5 GPUs on one node (the most that any has is 4)"
    assert not match(ranks=3, gpus_each=2, layout=Layout(hosts=1)).sets
    whole = Layout(cpus_per_host=8, whole_nodes=True)
    assert [each.members[0].hosts for each in match(ranks=4, gpus_each=2, layout=whole).sets] == [2]


@pytest.mark.parametrize(
    ("software", "sets"),
    [
        ({}, {"bes:1", "ssh:1"}),
        ({"container_image": "a.sif"}, {"ssh:1"}),
        ({"python_requirements": "r.txt"}, {"ssh:1"}),
    ],
)
def test_a_bes_site_matches_no_job_that_brings_its_software(software, sets):
    ads = {kind: f'Kind = "{kind}"; TotalCPUs = 1; FreeCPUs = 1; HasContainer = true' for kind in ("bes", "ssh")}
    announce(announcements := Announcements(), Announce("1", ads, 10))
    demand = Demand.of(JobDescription(executable="true", **software), "[]")
    assert {str(each) for each in Matchmaker(demand).match(announcements.of("me", "1", now=9).resources).sets} == sets
