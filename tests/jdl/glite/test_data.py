"""The attributes for logical files, sets of sites and unique resources."""

import pytest

import jdl
from jdl.description import OutputData
from jdl.glite.writer import write_jdl
from jdl.jsdl.writer import write_jsdl

MEANINGS = {
    "InputData = {LFN:/vo/a, guid:12-ab, b}": {"input_data": ("/vo/a", "12-ab", "b"), "rank_patience": 60},
    'InputData = "/vo/a;/vo/b"; RankPatience = 0': {"input_data": ("/vo/a", "/vo/b"), "rank_patience": 0},
    'InputData = ""': {"input_data": (), "rank_patience": 0},
    'DataRequirements = {[InputData = {"lfn:/a"}; DataCatalogType = "DLI"], [InputData = "lfn:/b"]}': {
        "input_data": ("/a", "/b")
    },
    "InputSandbox = {LFN:/vo/a, b}; InputData = /c": {"input_data": ("/c", "/vo/a"), "input_sandbox": ("b",)},
    'InputData = {/a/x, /b/x}; InputRenames = {{"LFN:/b/x", "y"}}': {"input_names": {"lfn:/b/x": "y"}},
    'DataAccessProtocol = {"HTTPS", "file"}': {"data_protocols": ("https", "file")},
    'OutputData = {[OutputFile = "a"; StorageElement = "se"; LogicalFileName = "lfn:/vo/b"], [OutputFile = "c"]}': {
        "output_data": (OutputData("a", "/vo/b", "se"), OutputData("c")),
        "output_sandbox": (),
    },
    'OutputData = {"LFN:/vo/a", "*.root"}; OutputSE = {near, far}; OutputPath = "run/1"': {
        "output_data": (OutputData("a", "/vo/a", "near"), OutputData("*.root", "/run/1/", "near"))
    },
    'MinBandwidth = "2.5"': {"min_bandwidth": 2.5},
    "MinBandwidth = 0; UniqueResources = 0; Reservation = false": {
        "min_bandwidth": None,
        "unique_resources": {},
        "reservation": "",
    },
    "UniqueResources = scanner": {"unique_resources": {"scanner": 1}},
    'UniqueResources = {"mri-3", "matlab:2", "matlab"}': {"unique_resources": {"mri-3": 1, "matlab": 3}},
    "UniqueResources = [Matlab = 2]": {"unique_resources": {"Matlab": 2}},
    'Reservation = "r7"; VirtualOrganization = bio': {"reservation": "r7", "vo": "bio"},
    'QueueName = short; LocalDiskPathname = "/scratch"': {"queue_name": "short", "local_disk": "/scratch"},
    "SetRank = -set.Sites; SetRequirements = set.CPUs > Least; Least = 4": {"rank_patience": 60},
}


def read(text):
    return jdl.read(f'Executable = "/bin/true";\n{text}', "job.jdl")


@pytest.mark.parametrize(("text", "fields"), MEANINGS.items())
@pytest.mark.parametrize("write", [None, write_jdl, write_jsdl])
def test_meanings_survive_conversion(text, fields, write):
    document = read(text)
    assert document.body.warnings == ()
    job = (jdl.read(write(document)[0]) if write else document).body.description
    assert {name: getattr(job, name) for name in fields} == fields
    for name in ("setrank", "setrequirements", "least"):
        assert job.attributes.get(name) == document.body.description.attributes.get(name)


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "InputData = {/a/x, /b/x}": "would arrive as one file",
        'InputData = "lfn:/a/"': "must end in a file name",
        'InputData = "https://me:hush@h/a"': "not a logical name",
        'InputSandbox = "lfn:/a/.."': "must end in a file name",
        "DataRequirements = {[a = 1]}": "records that each have InputData",
        'OutputData = [StorageElement = "se"]': "no OutputFile",
        'OutputData = "../a"': "outside the job's folder",
        'OutputData = [OutputFile = "*.dat"; LogicalFileName = "a"]': "may match several files",
        'OutputData = {[OutputFile = "a"; LogicalFileName = "x"], [OutputFile = "b"; LogicalFileName = "x"]}': "both",
        "MinBandwidth = -1": "a number of Mbit/s",
        'UniqueResources = "matlab:many"': 'a count for "matlab" that must be a whole number',
        'UniqueResources = ":2"': "no name",
        "SetRank = nosuch(set.Sites)": "unknown function",
    }.items(),
)
def test_errors(text, message):
    with pytest.raises(jdl.JDLError, match=r"job\.jdl:2:") as caught:
        read(text)
    assert message in str(caught.value)
