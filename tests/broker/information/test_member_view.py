"""What each member sees of the published resources."""

import pytest

import jdl
from muster.messages.broker import Demand
from muster.messages.federation import Identity
from muster_broker.information import member_view
from muster_broker.information.announcements import Announcement, Resource
from muster_broker.information.glue.access import Claim, judge
from muster_broker.information.glue.reading import read
from muster_broker.matching.matchmaker import Matchmaker
from tests.support.corpora import shared
from tests.support.information import FELL, LONG, NEBRASKA, SHORT, sample

PUBLISHED = sample("tarn.ldif", "fell.ldif")
OWNER = Identity()


def view(sites, published, who, vo):
    view, own = member_view.PublishedView(published), Announcement("", 0, sites, (), ())
    return view.sites(own, who, vo) + view.others(own, who, vo)


def member(vos, *groups):
    return Identity("key", "name", tuple(vos.split()), groups)


def site(ce=LONG, **values):
    values = {"Name": "mine", "CE": ce, "TotalCPUs": 4, "Memory": 1000, "GlueCEInfoTotalCPUs": 4} | values
    ad = jdl.ClassAd.from_values(values)
    return Resource("mine", str(ad), ad, ce)


def free(who, vo=""):
    return {each.name: each.count("FreeCPUs") for each in view([], PUBLISHED, who, vo)}


def chosen(job, published=PUBLISHED, vo="", **demand):
    sets = Matchmaker(Demand(job, **demand)).match(view([], published, OWNER, vo)).sets
    return [name for each in sets for name in each.resources]


@pytest.mark.parametrize(
    ("rules", "groups", "admitted"),
    [
        ("", "", True),
        ("VO:ICE", "", True),
        ("ice", "", True),
        ("ALL", "", True),
        ("VO:iceberg dn:/ice", "", False),
        ("VOMS:/ice/Role=NULL/Capability=NULL", "", True),
        ("VOMS:/ice/cores", "", False),
        ("VOMS:/ice/cores", "/ice/cores/deep/Role=admin", True),
        ("VOMS:/VO=ice/GROUP=/ice/cores", "/ice/cores", True),
        ("VOMS:/ice/Role=admin", "/ice/cores/Role=admin", False),
        ("VOMS:/ice/*/Role=admin", "/ice/cores/Role=admin", True),
        ("VOMS:/ocean/cores", "/ocean/cores", False),
        ("VO:ice DENY:/ice/guests", "/ice/guests", False),
        ("VO:ice DENY:/ice/guests", "/ice/cores", True),
        ("DENY:VO:ice", "", False),
        ("DENY:ocean", "", True),
    ],
)
def test_whom_rules_admit(rules, groups, admitted):
    assert judge(tuple(rules.split()), Claim.of("ice", groups.split())).admits is admitted


def test_each_member_sees_what_admits_them_through_their_own_view():
    assert free(member("ocean")) == {LONG: 10, FELL: 12}
    assert free(member("ocean", "/ocean/Role=production")) == {LONG: 90, FELL: 12}
    assert free(member("ocean", "/ocean/guests")) == {FELL: 12}
    assert free(member("ice")) == {SHORT: 64, FELL: 36}
    assert free(member("ice", "/ice/cores")) == {LONG: 100, SHORT: 64, FELL: 36}
    assert free(member("sand")) == {}


def test_a_jobs_vo_is_trusted_only_on_a_private_broker():
    assert free(OWNER) == {LONG: 100, SHORT: 64, FELL: 36}
    assert free(OWNER, "ocean") == free(member("ice ocean"), "ocean") == {LONG: 10, FELL: 12}
    [mine] = view([site()], PUBLISHED, member("ice"), "ocean")
    assert "member only of ice" in mine.barred


def test_a_site_is_joined_with_its_element():
    own = site(Memory=1234, CloseStorage=["home"], GlueCEStateStatus="Closed", Colour="red")
    mine, *others = view([own], PUBLISHED, member("ocean"), "")
    names = "Name TotalCPUs GlueCEInfoTotalCPUs GlueCEUniqueID GlueCEStateStatus GlueCEStateFreeCPUs CloseStorage"
    assert [*map(mine.ad.evaluate, names.split())] == [
        "mine",
        4,
        320,
        LONG,
        "Production",
        10,
        ["home", "se.tarn.example"],
    ]
    assert [each.evaluate("GlueHostMainMemoryRAMSize") for each in mine.variants] == [16000, 512000]
    assert [each.evaluate("Memory") for each in mine.variants] == [1234, 1234]
    assert (mine.usable, mine.barred, jdl.parse(mine.text)) == (True, "", mine.ad)
    assert [(each.name, each.usable) for each in others] == [(FELL, False)]


def test_a_sites_attributes_override_all_but_the_access_rules():
    given = {"Memory": 7, "GlueCEStateStatus": "Mine", "GlueCEAccessControlBaseRule": ["VO:sand"]}
    own = site(GivenAttributes=list(given), GlueHostMainMemoryRAMSize=7, **given)
    [mine] = view([own], PUBLISHED, member("sand"), "")
    assert [mine.ad.evaluate("GlueHostMainMemoryRAMSize"), mine.ad.evaluate("GlueCEStateStatus")] == [7, "Mine"]
    assert mine.barred == member_view.denial(PUBLISHED[LONG], member("sand"))
    assert mine.barred == "its access rules do not admit you as a member of sand"


def test_the_work_is_done_once_and_another_broker_gets_the_same_from_the_text():
    first, again = (view([site()], PUBLISHED, member("ocean"), "") for _ in range(2))
    assert list(map(id, first)) == list(map(id, again))
    rebuilt = {name: member_view.published(name, each.text) for name, each in PUBLISHED.items()}
    assert view([site()], rebuilt, member("ocean"), "") == first


def test_glite_expressions_select_from_both_versions():
    assert chosen("Rank = -other.GlueCEStateEstimatedResponseTime") == [SHORT, FELL, LONG]
    working = 'Requirements = other.GlueCEStateStatus == "Production"'
    assert chosen(f"{working}; Rank = other.GlueCEStateFreeCPUs") == [LONG, FELL]
    assert chosen(f"{working}; Rank = other.GlueCEStateFreeCPUs", vo="ocean") == [FELL, LONG]
    assert chosen("Requirements = other.GlueCEPolicyMaxWallClockTime > 720") == [LONG]
    assert chosen('Requirements = Member("MPICH", other.GlueHostApplicationSoftwareRunTimeEnvironment)') == [FELL]
    assert chosen("Requirements = anyMatch(other.storage.CloseSEs, target.GlueSESizeFree > 500)") == [LONG]
    assert chosen("Rank = 0", ranks=24, mpi=True, same_site=True, flavour="mpich") == [FELL]


def test_one_subcluster_must_meet_all_the_requirements():
    large = "Requirements = other.GlueHostMainMemoryRAMSize > 100000"
    assert sorted(chosen(large)) == [LONG, SHORT]
    assert chosen(f"{large} && other.GlueHostNetworkAdapterOutboundIP") == []


def test_glite_expressions_select_from_nebraska():
    published = read(shared(NEBRASKA).read_bytes(), "nebraska").resources

    def queues(job, vo=""):
        return [name.rpartition("-")[2] for name in chosen(job, published, vo)]

    named = queues('Requirements = RegExp("cms_(prod|user)$", other.GlueCEUniqueID)')
    assert sorted(named) == ["group_cms_prod", "group_cms_user"]
    assert queues('Requirements = Member("VO:fmri", other.GlueCEAccessControlBaseRule)') == ["default"]
    assert queues("Rank = 0", "fmri") == ["default"]
    tagged = 'Requirements = Member("VO-cms-CMSSW_2_2_5", other.GlueHostApplicationSoftwareRunTimeEnvironment)'
    ranked = queues(f"{tagged}; Rank = size(other.GlueCEAccessControlBaseRule)")
    assert (len(ranked), ranked[0]) == (5, "default")
    assert len(queues("Requirements = other.GlueHostMainMemoryRAMSize < 5000")) == 5
    assert queues("Requirements = other.GlueHostMainMemoryRAMSize > 17000") == []
