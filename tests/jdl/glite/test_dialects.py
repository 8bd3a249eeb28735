"""What the attributes of gLite, CREAM and DIRAC mean."""

from string import Template

import pytest

import jdl
from jdl.glite.attributes import ATTRIBUTES, Support

PLAIN = {"mpi": True, "flavour": "plain", "same_site": True}


def read(text):
    return jdl.read_job(text if "Executable" in text else f'Executable = "app";\n{text}', "job.jdl")


def stated(job):
    usual = jdl.JobDescription(executable="app", attributes=job.attributes)
    return {
        field: getattr(job, field) for field in job.__struct_fields__ if getattr(job, field) != getattr(usual, field)
    }


@pytest.mark.parametrize(
    ("text", "fields"),
    {
        """Executable = "app 'a b'"; Arguments = "-l";""": {"arguments": "'a b' -l"},
        """Executable = "'/my apps/x' 1";""": {"executable": "/my apps/x", "arguments": "1"},
        'Executable = "a b"; Arguments = {}': {"executable": "a b"},
        'Executable = "a b"; InputSandbox = "bin/a b"': {"executable": "a b", "input_sandbox": ("bin/a b",)},
        'Executable = "$SW/fit"; Arguments = "1"': {"executable": "env", "name": "fit", "arguments": "$SW/fit 1"},
        'Executable = "$PWD/app"': {"executable": "./app"},
        r'Arguments = "a\\\&b \"c d\""': {"arguments": r'a\&b "c d"'},
        'ExecutionEnvironment = {"A=x%20$y", "B=1"}': {"environment": {"A": "x $$y", "B": "1"}},
        "RetryCount = 2; ShallowRetryCount = -1": {"retry_count": 2, "shallow_retry_count": 2},
        'JobType = User; NumberOfProcessors = 4; WholeNode = "yes"': {"cpu_number": 4, "whole_nodes": True},
        "MinNumberOfProcessors = 2": {"cpu_number": 2},
        "JobName = j; OutputSandbox = std.out": {"name": "j", "output_sandbox": ("std.out",), "stdout": "std.out"},
        "OutputSandbox = std.out": {"output_sandbox": ("std.out",)},
        "CPUNumber = 4; SMPGranularity = 4": {"cpu_number": 4, "cpus_per_host": 4},
        "CPUNumber = 4; HostNumber = 1": {"cpu_number": 4, "hosts": 1},
        "CPUNumber = 4; SMPGranularity = 2": {"cpu_number": 4, "cpus_per_host": 2, **PLAIN},
        'JobType = "Normal"; CPUNumber = 6; HostNumber = 3': {"cpu_number": 6, "hosts": 3, **PLAIN},
        "WholeNodes = true; SMPGranularity = 8": {"whole_nodes": True, "cpus_per_host": 8, "cpu_number": 8},
        "WholeNodes = true; HostNumber = 2; SMPGranularity = 8": {
            "whole_nodes": True,
            "hosts": 2,
            "cpus_per_host": 8,
            "cpu_number": 16,
            **PLAIN,
        },
        "JobType = mpi; CPUNumber = 4; HostNumber = 2": {"mpi": True, "cpu_number": 4, "hosts": 2},
    }.items(),
)
def test_meanings(text, fields):
    reading = read(text)
    assert (stated(reading.description), reading.warnings) == (fields, ())


def test_a_backslash_keeps_a_dollar_sign():
    environment = read(r'Environment = "V=\\$HOME \\\\$HOME a\\b"').description.environment
    assert Template(environment["V"]).substitute(HOME="/h") == r"$HOME \/h a\b"


@pytest.mark.parametrize(
    ("text", "accepted"),
    {
        'Site = "a, B"': "ab",
        "Site = ANY": "abc",
        'BannedSites = {a}; Requirements = other.Name == "a" || other.Name == "b"': "b",
        'SubmitTo = "ce.example.org:8443/short"': "b",
        "CPUTime = 1000": "abc",
        'CPUTime = "1001"': "bc",
        "CPUTime = 2001": "c",
    }.items(),
)
def test_attributes_that_choose_sites(text, accepted):
    sites = {
        "a": {"MaxWallTime": 100},
        "b": {"MaxWallTime": 100, "GlueHostBenchmarkSI00": 5000, "GlueCEUniqueID": "ce.example.org:8443/short"},
        "c": {},
    }
    job = jdl.parse(";".join(f"{name} = {value}" for name, value in read(text).description.attributes.items()))
    assert "".join(n for n, ad in sites.items() if job.accepts(jdl.ClassAd.from_values({"Name": n, **ad}))) == accepted


@pytest.mark.parametrize(
    ("text", "warning", "fields"),
    [
        (
            "InputSandboxBaseURI = srm://h/d; InputSandbox = a",
            "the job cannot run",
            {"input_sandbox": ("srm://h/d/a",)},
        ),
        ("OutputSandboxBaseDestURI = gsiftp://h/d; OutputSandbox = a", "kept for", {"output_sandbox": ("a",)}),
        ("JobType = Stripping", "is taken as a label", {}),
        ("Parameters = [a = 1]", "has no effect as a record", {}),
        ("BanedSites = 1", 'did you mean "BannedSites"', {}),
    ],
)
def test_what_is_not_honoured_says_so(text, warning, fields):
    reading = read(text)
    (given,) = reading.warnings
    assert given.startswith("job.jdl:2:1: ")
    assert warning in given
    assert stated(reading.description) == fields


def test_no_ignored_attribute_is_silent():
    names = [attribute.name for attribute in ATTRIBUTES if attribute.support is Support.IGNORED]
    warnings = read("".join(f'{name} = "x";' for name in names)).warnings
    assert [warning.split()[1] for warning in warnings if "is not honoured" in warning] == names


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "HostNumber = 4; CPUNumber = 2": "HostNumber asks for 4 hosts, but CPUNumber is only 2",
        "HostNumber = 1001; SMPGranularity = 1000": "HostNumber times SMPGranularity is more than",
        'Environment = "D=$(date)"': 'Environment expands only $NAME and ${NAME}, and "D" has more',
        "JobType = partitionable": 'JobType "partitionable" is not supported',
        "Executable = \"'' a\"": "Executable names no program",
        'InputRenames = {{"a", "../b"}}': 'InputRenames names "../b", which is outside',
    }.items(),
)
def test_errors(text, message):
    with pytest.raises(jdl.JDLError) as caught:
        read(text)
    assert caught.value.message.startswith(message)
