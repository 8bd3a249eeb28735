"""Reading one JSDL job."""

import re

import pytest
from lxml import etree

import jdl
from jdl.jsdl import read_jsdl, read_jsdl_element
from tests.support.jsdl_samples import arguments, exact, job, jsdl, read, staging, tags

SPMD = "spmd:SPMDApplication"
LINUX = tags("OperatingSystem", tags("OperatingSystemType", tags("OperatingSystemName", "LINUX")))
DATA = '<FileSystem name="DATA"><MountPoint>/data</MountPoint></FileSystem>'


def at_least(name, amount, attribute=""):
    return tags(name, f"<LowerBoundedRange {attribute}>{amount}</LowerBoundedRange>")


def architecture(name):
    return tags("CPUArchitecture", tags("CPUArchitectureName", name))


def hosts(*names):
    return tags("CandidateHosts", tags("HostName", *names))


@pytest.mark.parametrize("kind", ["posix:POSIXApplication", "hpcpa:HPCProfileApplication"])
def test_a_program_with_its_arguments_streams_and_variables(kind):
    found = job(
        arguments("a b", "$HOME &gt; *", "", " kept ", "\n   laid out\n  ", "<![CDATA[<x>]]>", "a<!-- - -->b")
        + '<Input>/dev/null</Input><Output> out </Output><Error>/tmp/err</Error><Environment name="A">$B</Environment>'
        + "<WallTimeLimit>90</WallTimeLimit>",
        rest=tags("JobIdentification", tags("JobName", "fit") + tags("Description", "A fit.")),
        kind=kind,
    )
    assert (found.name, found.executable, found.arguments) == ("fit", "/bin/app", "")
    assert found.argv == ("a b", "$HOME > *", "", " kept ", "laid out", "<x>", "ab")
    assert (found.stdin, found.stdout, found.stderr, found.output_sandbox) == ("/dev/null", "out", "/tmp/err", ("out",))
    assert (found.environment, found.wall_time, found.retry_count) == ({"A": "$$B"}, 90, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff\n <?xml version='1.0' encoding='UTF-16'?>" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("ggf.org", "ogf.org"),
        lambda text: text.replace("posix:", ""),
        lambda text: re.sub(r' xmlns(:\w+)?="[^"]*"|posix:', "", text),
        lambda text: re.sub(r"</?[\w:]+", lambda tag: tag[0].lower(), text),
        lambda text: f"<Envelope><Body><ActivityDocument>{text}</ActivityDocument></Body></Envelope>",
        lambda text: re.sub(r"(<Application>.*</Application>)(.*</Resources>)", r"\2\1", text, flags=re.DOTALL),
    ],
)
def test_harmless_differences_give_the_same_job(change):
    parts = arguments("é"), LINUX, staging("in", "https://example.org/in")
    document = read_jsdl(change(jsdl(*parts)))
    assert (document.body.description, document.warnings) == (job(*parts), ())


def test_an_element_of_a_larger_message_is_read():
    message = etree.fromstring(f"<Envelope><Header/><Body>{jsdl(arguments('x'))}tail</Body></Envelope>")
    assert read_jsdl_element(message[1][0]).body.description == job(arguments("x"))
    assert "only the JobDefinition is read" in read_jsdl_element(message).warnings[0]


@pytest.mark.parametrize(
    ("resources", "site", "matches"),
    [
        (LINUX + architecture("x86_64"), {}, True),
        (LINUX, {"OpSys": "DARWIN"}, False),
        (architecture("x86"), {}, True),
        (architecture("X86_64"), {"Arch": "I686"}, False),
        (architecture("arm"), {}, False),
        (architecture("arm"), {"Arch": "AARCH64"}, True),
        (hosts("a", "lab"), {}, True),
        (hosts("a"), {}, False),
        (hosts("localhost"), {}, True),
        (hosts("*.example.org"), {"GlueCEInfoHostName": "ce.example.org"}, True),
        (hosts("*.example.org"), {"Name": "ce.example-org"}, False),
        (hosts("a", "lab") + architecture("arm"), {}, False),
    ],
)
def test_resources_are_matched_against_a_sites_ad(resources, site, matches):
    ad = jdl.ClassAd.from_values({"Name": "lab", "Kind": "local", "OpSys": "LINUX", "Arch": "X86_64"} | site)
    assert jdl.parse(f"Requirements = {job(resources=resources).attributes['requirements']}").accepts(ad) is matches


@pytest.mark.parametrize(
    ("resources", "fields"),
    [
        (exact("TotalCPUCount", "4.0"), {"cpu_number": 4, "mpi": False, "hosts": None}),
        (at_least("IndividualCPUCount", 2, 'exclusiveBound="true"'), {"cpu_number": 3}),
        (tags("TotalCPUCount", tags("UpperBoundedRange", 8)), {"cpu_number": 1}),
        (tags("TotalCPUCount", tags("Range", tags("LowerBound", 1.5) + tags("UpperBound", "INF"))), {"cpu_number": 2}),
        (tags("TotalCPUCount", 6), {"cpu_number": 6}),
        (
            exact("IndividualCPUCount", 4) + exact("TotalResourceCount", 2),
            {"cpu_number": 8, "hosts": 2, "cpus_per_host": 4, "mpi": True, "flavour": "plain", "same_site": True},
        ),
        (exact("IndividualCPUCount", 4) + exact("TotalCPUCount", 10), {"cpu_number": 10, "hosts": 3}),
        (at_least("IndividualPhysicalMemory", "1.5e9"), {"memory": 1431}),
        (tags("ExclusiveExecution", "true"), {"whole_nodes": True}),
        (tags("WallclockTime", tags("UpperBoundedRange", "600.0")), {"wall_time": 600}),
    ],
)
def test_what_a_sequential_job_runs_on(resources, fields):
    found = job(resources=resources)
    assert {name: getattr(found, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("application", "resources", "fields"),
    [
        (
            tags("NumberOfProcesses", 7) + tags("ProcessesPerHost", 4) + tags("ThreadsPerProcess", 2),
            exact("IndividualPhysicalMemory", 2**30),
            {"cpu_number": 7, "cpus_per_rank": 2, "hosts": 2, "cpus_per_host": 8, "memory": 256},
        ),
        (
            '<NumberOfProcesses nil="true" actualtotalcpucount="true"/>',
            exact("TotalCPUCount", 6) + exact("TotalPhysicalMemory", 6 * 2**20),
            {"cpu_number": 6, "hosts": None, "memory": 1},
        ),
        ("", exact("IndividualCPUCount", 4) + exact("TotalResourceCount", 2), {"cpu_number": 8, "hosts": 2}),
        (tags("NumberOfProcesses", 4), exact("TotalResourceCount", 1), {"hosts": 1}),
        (tags("SPMDVariation", "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/OpenMPI"), "", {"flavour": "openmpi"}),
    ],
)
def test_what_a_parallel_job_runs_on(application, resources, fields):
    found = job(application, resources, kind=SPMD)
    assert found.mpi
    assert {name: getattr(found, name) for name in fields} == fields


def test_files_are_staged_under_their_file_names():
    found = job(
        rest=staging("a.csv", "https://example.org/a.csv")
        + staging("in/b", "https://example.org/get?id=7")
        + staging("c", "file:///srv/my%20c")
        + staging("d", "data/d")
        + staging("e", "")
        + staging("out", target="sftp://example.org/runs/1")
        + staging("log", target="logs/first")
        + staging("plot", target="/srv/plot")
        + staging("kept", more=tags("DeleteOnTermination", "false"))
        + staging("temporary", more=tags("DeleteOnTermination", "true"))
    )
    assert found.input_sandbox[2:] == ("/srv/my c", "data/d", "e")
    assert found.input_names == {"https://example.org/get?id=7": "in/b", "/srv/my c": "c"}
    assert found.output_sandbox == ("out", "log", "plot", "kept")
    assert found.output_destinations == {"out": "sftp://example.org/runs/1", "plot": "file:///srv/plot"}
    assert found.output_names == {"log": "logs/first"}


def test_one_file_may_be_staged_twice():
    inputs = staging("a", "d/x") + staging("b", "d/x")
    found = job(rest=inputs + staging("o", target="ftp://h/1") + staging("o", target="ftp://h/2"))
    assert found.input_names == {"d/x": "a", "d/./x": "b"}
    assert found.output_destinations == {"o": "ftp://h/1", "./o": "ftp://h/2"}


def test_a_job_with_no_application_only_moves_files():
    document = read_jsdl(tags("JobDescription", staging("a", "https://h/a", "ftp://h/a")))
    assert (document.body.description.executable, document.body.description.output_sandbox) == ("true", ("a",))


def test_paths_start_at_their_file_systems():
    found = job(
        '<Argument filesystemName="DATA">x</Argument><Argument filesystemName="TMP">y</Argument>'
        '<Argument filesystemName="HOME">run/z</Argument><Environment name="H" filesystemName="HOME">$</Environment>'
        '<WorkingDirectory filesystemName="HOME">run</WorkingDirectory>',
        DATA,
        staging("run/z", "z", more=tags("FilesystemName", "HOME")),
    )
    assert (found.argv, found.input_sandbox, found.input_names) == (("/data/x", "y", "z"), ("z",), {})
    assert (found.working_directory, found.environment) == ("${HOME}/run", {"H": "${HOME}/$$"})


def test_a_file_staged_on_another_file_system_is_found_where_it_arrives():
    document = read(
        '<Argument filesystemName="DATA">x</Argument>', DATA, staging("x", "x", more=tags("FilesystemName", "DATA"))
    )
    assert document.body.description.argv == ("x",)
    assert document.warnings == ('job.jsdl:5:36: "x" is staged in the job\'s folder, not on "DATA"',)


@pytest.mark.parametrize(
    ("parts", "warning"),
    [
        (
            ["  <Ouput>o</Ouput>"],
            '3:3: unknown element "Ouput" in POSIXApplication has no effect; did you mean "Output"?',
        ),
        (["<!-- <a> é --><UserName>me</UserName>"], "3:15: UserName is not honoured"),
        (['<Argument colour="red">x</Argument>'], '3:1: the attribute "colour" of Argument has no effect'),
        (["stray"], '2:14: POSIXApplication has text beside its elements: "stray"'),
        (["", exact("TotalCPUTime", 5)], "4:1: TotalCPUTime is not honoured"),
        (["", architecture("x86-64")], '4:18: only a site whose Arch is "x86-64" will match; did you mean "x86_64"?'),
        (["", "", staging("a", "gsiftp://h/a")], '5:44: the job cannot run with "gsiftp://h/a": "gsiftp" URLs are not'),
        (["", "", staging("a", "ftp://me:pw@h/a")], "5:44: URI has a password"),
    ],
)
def test_what_is_not_honoured_draws_a_located_warning(parts, warning):
    [found] = read(*parts).warnings
    assert found.startswith(f"job.jsdl:{warning}")


def test_warnings_are_limited_in_number():
    assert len(read("<odd/>" * 5000).warnings) == 201


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "1:1: this is not well-formed XML"),
        (jsdl(rest=staging("o", target="caf%E9")), r'5:\d+: the Target "caf%E9" is not UTF-8'),
        (jsdl("<Argumnet>1</Argumnet>"), '3:1: unknown element "Argumnet" .* did you mean "Argument"'),
        (jsdl(rest="<DataStagin><FileName>r</FileName></DataStagin>"), '5:1: .* did you mean "DataStaging"'),
        ("<html/>", "1:1: this XML is not JSDL"),
        ("<JobDefinition/>", "1:1: this JobDefinition has no JobDescription"),
        (f"<a>{jsdl()}{jsdl()}</a>", "6:17: this is a second JobDefinition"),
        (jsdl("<Argument>a & b</Argument>"), '3:14: this is not well-formed XML: .*write "&" as &amp;'),
        (jsdl("<Environment name=\u201cA\u201d/>"), "3:19: .*curly quotes"),
        (jsdl("\x07"), "3:1: XML cannot hold the character"),
        (jsdl("<a>" * 200 + "</a>" * 200), r"3:\d+: this element is nested more than 100 deep"),
        (jsdl(arguments("x" * 2**22)), "1:1: the text is too long"),
        (jsdl("<a/>" * 200_000), r"3:\d+: a JSDL document may have 200,000 elements"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.xml">]>' + jsdl(arguments("&e;")), "1:1: a DOCTYPE is not allowed"),
        (jsdl().replace("Executable", "Executible"), '2:38: unknown element "Executible"; did you mean "Executable"'),
        (tags("JobDescription", tags("Application", tags("ApplicationName", "a"))), "1:30: choosing a program by"),
        (jsdl(tags("Output", "a", "b")), "3:19: Output repeats the Output on line 3"),
        (jsdl("<Environment>A=1</Environment>"), "3:1: Environment lacks an attribute; add name="),
        (jsdl(tags("WallTimeLimit", "1h")), '3:1: WallTimeLimit must be a number, not "1h"'),
        (jsdl('<Argument filesystemName="X">a</Argument>'), '3:1: there is no file system "X"'),
        (jsdl('<Argument filesystemName="HOME">a</Argument>'), "3:1: Argument on the file system HOME is not"),
        (jsdl(tags("SPMDVariation", "PVM"), kind=SPMD), "3:1: SPMDVariation PVM is not supported"),
        (jsdl(resources=exact("TotalCPUCount", "1e9")), "4:1: TotalCPUCount asks for too much"),
        (jsdl(resources=staging("a", "a")), "4:1: DataStaging does not belong in Resources"),
        (jsdl(rest=staging("../a", target="")), '5:14: FileName is "../a", which is outside'),
        (jsdl(rest=staging("a", "x") + staging("a", "y")), r'5:\d+: two inputs would both arrive as "a"'),
        (jsdl(rest=staging("a", "srm://[/a")), "5:44: .* its host is malformed"),
        (jsdl("<a " + " ".join(f"a{n}=''" for n in range(101)) + "/>"), "3:1: an element may have 100 attributes"),
        (jsdl(rest=staging("a", "http://")), "5:44: .* it has no valid host"),
        (jsdl(rest=staging("a", None, "ftp://h/a", tags("CreationFlag", "append"))), "5:36: CreationFlag append with"),
        (jsdl(rest=staging("a", "a", more=tags("HandleAsArchive", "true"))), "5:36: HandleAsArchive is not supported"),
        (jsdl(rest='<muster:Field name="retry_count">-1</muster:Field>'), "5:1: the field retry_count cannot be"),
        (jsdl(rest='<muster:Attribute name="Rank">1 +</muster:Attribute>'), "5:1: the attribute .* is not an expr"),
    ],
    ids=lambda value: value[:40],
)
def test_faults_are_located(text, error):
    with pytest.raises(jdl.JDLError, match=f"^job.jsdl:{error}"):
        read_jsdl(text, "job.jsdl")
