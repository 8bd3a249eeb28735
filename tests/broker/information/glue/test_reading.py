"""Reading GLUE 1.3 and GLUE 2, as LDIF and as XML."""

import random

import pytest

import jdl
from muster_broker.information import member_view
from muster_broker.information.glue.elements import UNLIMITED
from muster_broker.information.glue.reading import read
from tests.support.corpora import shared
from tests.support.information import FELL, LONG, SAMPLES, SHORT, sample, texts


def values(resource, names):
    return [resource.ad.evaluate(name) for name in names.split()]


def test_glue_1_is_joined_into_one_ad_an_element():
    reading = read((SAMPLES / "tarn.ldif").read_bytes(), "tarn")
    long, short = reading.resources[LONG], reading.resources[SHORT]
    ours = "Name Kind TotalCPUs FreeCPUs CPUsPerNode Memory OpSys Arch MPI CloseStorage"
    assert values(long, ours) == [
        LONG,
        "slurm",
        320,
        100,
        8,
        16000,
        "Linux",
        "x86_64",
        ["openmpi"],
        ["se.tarn.example"],
    ]
    theirs = "GlueCEInfoLRMSVersion GlueHostOperatingSystemRelease GlueHostNetworkAdapterOutboundIP"
    assert values(long, theirs) == ["23.10", "9.4", True]
    assert values(long, "GlueCEPolicyMaxWallClockTime GlueCEPolicyMaxCPUTime") == [UNLIMITED, UNLIMITED]
    assert "MaxWallTime" not in long.ad
    assert values(short, "MaxWallTime Memory CloseStorage GlueCEAccessControlBaseRule") == [1800, 16000, [], ["ice"]]
    [flaw] = reading.flaws
    assert flaw.where.startswith("line 45, GlueCEUniqueID=ce.tarn.example:8443/cream-slurm-odd")
    assert flaw.why == 'GlueCEInfoTotalCPUs must be a number, not "plenty"'


def test_a_subcluster_has_nothing_of_another():
    thin, fat = sample("tarn.ldif")[LONG].variants
    assert [fat.evaluate(name) for name in ("GlueSubClusterName", "Memory", "TotalCPUs")] == ["Störe", 512000, 320]
    assert (thin.evaluate("MPI"), fat.evaluate("MPI")) == (["openmpi"], jdl.UNDEFINED)


def test_glue_2_gives_the_same_ad_from_ldif_and_from_xml():
    assert texts(sample("fell.ldif")) == texts(sample("fell.xml"))
    fell = sample("fell.xml")[FELL]
    ours = "TotalCPUs FreeCPUs CPUsPerNode OpSys Arch MPI MaxWallTime CloseStorage"
    assert values(fell, ours) == [48, 36, 12, "Linux", "x86_64", ["mpich"], 7200, ["se.fell.example"]]
    theirs = "GlueCEPolicyMaxWallClockTime GLUE2ComputingShareMaxWallTime GlueCEStateStatus GlueCEInfoHostName"
    assert values(fell, theirs) == [120, 7200, "Production", "ce.fell.example"]


def test_glue_1_as_xml():
    [moor] = sample("moor.xml").values()
    assert values(moor, "Kind TotalCPUs FreeCPUs Memory CPUsPerNode MPI") == ["lsf", 20, 8, 4096, 4, ["mpich"]]
    assert moor.ad.evaluate_expression(jdl.parse_expression("VOViews[0].FreeCPUs")) == 3


def test_classads_get_the_names_that_they_lack():
    alpha, beta = sample("mixed.ads").values()
    assert values(alpha, "GlueCEUniqueID GlueCEStateFreeCPUs Note") == ["alpha", 4, "a ] in a string"]
    assert values(beta, "Name TotalCPUs FreeCPUs") == ["beta", 16, 2]


@pytest.mark.parametrize(
    "text",
    [
        'Name = "a"\nTotalCPUs = 1\n\n# none\n\nName = "b"\nTotalCPUs = 2\n',
        'Name = "a"; # one\nTotalCPUs = 1;\n\nName = "b"; TotalCPUs = 2',
        'Name = "a" // one\nTotalCPUs = 1\n\nName = "b"\nTotalCPUs =\n  2',
        '{ [Name = "a"; TotalCPUs = 1], [Name = "b"; TotalCPUs = 2] }',
    ],
)
def test_the_forms_of_a_classad_file(text):
    reading = read(text.encode(), "ads")
    assert {name: each.count("TotalCPUs") for name, each in reading.resources.items()} == {"a": 1, "b": 2}
    assert not reading.flaws


def test_one_ad_without_brackets_may_have_blank_lines():
    [ad] = read(b'Name = "a";\n\nTotalCPUs = 3;\n', "ads").resources.values()
    assert ad.count("TotalCPUs") == 3


GOOD_AD, GOOD_ENTRY = '[Name = "good"]\n', "dn: GlueCEUniqueID=good,o=grid\n\n"


@pytest.mark.parametrize(
    ("text", "line", "why"),
    [
        ('[Name = "open";\n' + GOOD_AD, 1, "never closed"),
        (GOOD_AD + "[TotalCPUs = 1]", 2, "no name"),
        (GOOD_AD + '[Name = "x"; TotalCPUs = "4"]', 2, "whole number"),
        (GOOD_AD + GOOD_AD, 2, "an earlier record"),
        (GOOD_ENTRY + "GlueCEName: x", 3, 'begin with "dn:"'),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nnonsense", 3, "line 4: "),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nGlueCEName:: !", 3, "not base64"),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nGlueCEName:< file:///name", 3, "never opened"),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nchangetype: delete", 3, "a change"),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nGlueCEStateFreeCPUs: 1\nGlueCEStateFreeCPUs: 2", 3, "several values"),
        (GOOD_ENTRY + "dn: GlueCEUniqueID=x\nGlueCEPolicyPreemption: maybe", 3, "TRUE or FALSE"),
        (GOOD_ENTRY + "dn: GlueVOViewLocalID=v,GlueCEUniqueID=good", 3, "nobody's view"),
        (GOOD_ENTRY + "dn: GlueSubClusterUniqueID=s,GlueClusterUniqueID=c", 3, "no computing element"),
        (GOOD_ENTRY + "dn: GLUE2ShareID=s\nobjectClass: GLUE2ComputingShare", 3, "ComputingService is missing"),
        (GOOD_ENTRY + "search: 2\nresult: 4 Size limit exceeded", 4, "may be missing"),
    ],
)
def test_a_bad_record_is_named_and_the_rest_loads(text, line, why):
    reading = read(text.encode(), "source")
    [flaw] = reading.flaws
    assert list(reading.resources) == ["good"]
    assert flaw.where.partition(",")[0] == f"line {line}"
    assert why in flaw.why


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("<GLUE2><ComputingService>", "not well-formed"),
        ('<!DOCTYPE GLUE2 [<!ENTITY a "b">]><GLUE2>&a;</GLUE2>', "DOCTYPE"),
        ("<html><body>Service unavailable</body></html>", "not GLUE"),
        ("Service unavailable", "not LDIF or XML"),
        ("<GLUE2>" + "<a>" * 5000 + "</a>" * 5000 + "</GLUE2>", "not well-formed"),
    ],
    ids=["cut", "entity", "page", "words", "deep"],
)
def test_an_answer_that_makes_no_sense_is_refused_whole(text, why):
    with pytest.raises(jdl.JDLError, match=why):
        read(text.encode(), "source")


@pytest.mark.parametrize("name", ["tarn.ldif", "fell.xml", "mixed.ads"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(name, encoding):
    data = (SAMPLES / name).read_text().replace("\n", "\r\n").encode(encoding)
    assert texts(read(data, name).resources) == texts(sample(name))


@pytest.mark.parametrize("name", ["tarn.ldif", "fell.ldif", "fell.xml", "moor.xml", "mixed.ads"])
def test_damaged_input_gives_ads_that_survive_their_text_or_else_an_error(name, rounds=80):
    chance, original = random.Random(name), (SAMPLES / name).read_bytes()
    pieces = [
        b"",
        b"\n",
        b"\n\n",
        b"\0",
        b"\xff",
        b"-1",
        b"1e99",
        b"9" * 25,
        b".5",
        *(bytes([c]) for c in b' :,="\\[]<'),
    ]
    for _ in range(rounds):
        data = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            at, other = chance.randrange(len(data)), chance.randrange(len(original))
            data[at : at + chance.choice([0, 1, 3, 40])] = chance.choice([*pieces, original[other : other + 80]])
        try:
            resources = read(bytes(data), name).resources
        except jdl.JDLError:
            continue
        for each in resources.values():
            rebuilt = member_view.published(each.name, each.text)
            assert (str(rebuilt.ad), len(rebuilt.variants)) == (each.text, len(each.variants))


def test_every_file_of_the_corpus_loads():
    readings = {p.name: read(p.read_bytes(), p.name) for p in shared("corpus/glue").rglob("*") if p.is_file()}
    assert {name: (len(each.resources), len(each.flaws)) for name, each in readings.items()} == {
        "nebraska.ldif": (5, 0),
        "example-compute.ldif": (1, 0),
        "cores_bad.ldif": (0, 2),
        "no_value.ldif": (0, 2),
        "glue2_SampleDoc1.xml": (1, 1),
        "glue-sample.xml": (1, 0),
        "glue-sample-2.xml": (1, 0),
        "teragrid_public.xml": (5, 0),
        "AdminDomain_CNAF.xml": (1, 1),
    }
