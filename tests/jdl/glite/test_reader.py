"""From JDL to a job description."""

import re
from string import Template

import msgspec
import pytest

import jdl
from jdl.glite.attributes import SPELLINGS
from jdl.glite.groups.nodes import NODE_ATTRIBUTES
from tests.support.corpora import specification
from tests.support.harness import ROOT

GLITE = """[
  JobName = "café";
  Executable = "fit.sh";
  Arguments = "--seed 7 > fit.log";
  StdOutput = "fit.out";
  InputSandbox = {"fit.sh", "file:///data/points.csv", "fit.sh"};
  OutputSandbox = "fit.log";
  Rank = -other.GlueCEStateEstimatedResponseTime;
]
"""


def read(text):
    """The reading of some attributes, which stand on line 2 of a job that has an executable."""
    return jdl.read_job(f'Executable = "app";\n{text}', "job.jdl")


def stated(description):
    """The fields that differ from their defaults, but for the attributes."""
    plain = jdl.JobDescription(executable="app", attributes=description.attributes)
    return {f: getattr(description, f) for f in plain.__struct_fields__ if getattr(description, f) != getattr(plain, f)}


def test_a_glite_job():
    reading = jdl.read_job(GLITE, "fit.jdl")
    assert stated(reading.description) == {
        "name": "café",
        "executable": "fit.sh",
        "arguments": "--seed 7 > fit.log",
        "stdout": "fit.out",
        "input_sandbox": ("fit.sh", "/data/points.csv"),
        "output_sandbox": ("fit.log",),
        "rank_patience": 60,
    }
    assert reading.warnings == ()
    assert reading.locate("input_sandbox") == "fit.jdl:6:3"
    assert reading.locate("memory") == "fit.jdl"


def test_a_job_in_the_spellings_of_the_specification():
    reading = jdl.read_job("""
        Executable = wave.bin;   /* the solver's binary */
        Application_type = MPI; CPUcount = 6;
        stdin = grid.in; stdout = wave.log; stderr = NULL;
        output_file = field;
        requirements = other.Arch ==
            "ARM"; /* a comment
        on two lines */
    """)
    assert stated(reading.description) == {
        "executable": "wave.bin",
        "ships_executable": True,
        "mpi": True,
        "cpu_number": 6,
        "stdin": "grid.in",
        "stdout": "wave.log",
        "input_sandbox": ("grid.in",),
        "output_sandbox": ("field", "wave.log"),
    }
    assert reading.locate("input_sandbox") == "<string>:4:9"
    attributes = reading.description.attributes
    assert attributes["stdout"] == attributes["stdoutput"] == '"wave.log"'
    assert attributes["requirements"] == 'other.Arch == "ARM"'


def test_the_example_of_the_specification():
    reading = jdl.read_job(re.search(r"```\n(Executable.*?)```", specification(), re.DOTALL)[1])
    job = reading.description
    assert (job.executable, job.ships_executable, job.mpi, job.cpu_number) == ("apl.exe", True, True, 4)
    assert (job.stdin, job.input_sandbox) == (None, ("dat1",))
    assert job.output_sandbox == ("out1", "output.txt", "error.txt")
    assert reading.warnings == ()


@pytest.mark.parametrize(
    ("text", "fields"),
    {
        'Arguments = {"a b", "$HOME", "", 3}': {"argv": ("a b", "$HOME", "", "3")},
        'NodeNumber = 2; Arguments = strcat("-n ", CPUNumber)': {"cpu_number": 2, "arguments": "-n 2"},
        'StdOutput = "/dev/null"; StdError = ""; OutputSandbox = {""}': {"stdout": "/dev/null"},
        'StdInput = NULL; StdOutput = "NULL"; WallTime = null; Rank = undefined': {"stdout": "NULL"},
        'Setup = {"cd /", "ls"}; WorkingDirectory = /srv': {"setup": "cd /\nls", "working_directory": "/srv"},
        'Type = "Job"; JobType = "Normal"; CPUNumber = "8"; NodeNumber = 8': {"cpu_number": 8},
        'JobType = "MPICH"': {"mpi": True, "same_site": True},
        'SameSite = "false"; JobType = "mpich-p4"': {"mpi": True},
        'JobType = {"mpich-g2"}; CPUsPerRank = 2': {"mpi": True, "cpus_per_rank": 2},
        'JobType = "parallel"; SubJobType = "MPICH-G2"': {"mpi": True, "flavour": "mpich"},
        "SubJobType = Open-MPI": {"mpi": True, "flavour": "openmpi"},
        "JobType = openmpi; SubJobType = ompi": {"mpi": True, "flavour": "openmpi"},
        "JobType = openmpi": {"mpi": True, "flavour": "openmpi"},
        "SubJobType = plain; JobType = mpi": {"mpi": True, "flavour": "plain"},
        'Prologue = ./a.sh; PrologueArguments = "$X > y"': {"prologue": "./a.sh", "prologue_arguments": "$X > y"},
        "Epilogue = z.sh; EpilogueArguments = 2": {"epilogue": "z.sh", "epilogue_arguments": "2"},
        'X509UserProxy = /tmp/x; MyProxyServer = "h.org:7512"': {"proxy": "/tmp/x", "myproxy_server": "h.org:7512"},
        'BearerTokenFile = t.jwt; MyProxyServer = ""': {"token_file": "t.jwt"},
        "WallTime = 2 * 3600; Memory = 512; Priority = -1": {
            "wall_time": 7200,
            "memory": 512,
            "priority": -1,
        },
        "RetryCount = 0; ShallowRetryCount = -1": {"retry_count": 0, "shallow_retry_count": 0},
        "AllocationTrials = 2; HoldRetryInterval = 0.5": {"allocation_trials": 2, "hold_retry_interval": 0.5},
        "CoallocationTimeout = 5; Rank = 1; RankPatience = 0": {"coallocation_timeout": 5},
        'edg_jobid = "j"; SubmissionTimeout = 9': {"job_id": "j", "submission_timeout": 9},
        'GlobusResourceContactString = {"a", "a", "b"}': {"resources": ("a", "a", "b")},
        'GPUs = 0; InputData = {}; Prologue = ""; Interactive = false; VirtualOrganisation = bio': {"vo": "bio"},
    }.items(),
)
def test_fields(text, fields):
    reading = read(text)
    assert stated(reading.description) == fields
    assert reading.warnings == ()
    wire = msgspec.msgpack.encode(reading.description)
    assert msgspec.msgpack.decode(wire, type=jdl.JobDescription) == reading.description


@pytest.mark.parametrize(
    ("text", "files"),
    {
        "out-1.txt": ("out-1.txt",),
        "./a.out // built today": ("./a.out",),
        "/bin/echo/* absolute */": ("/bin/echo",),
        "data/in.2.dat, 2024, true": ("data/in.2.dat", "2024", "true"),
        '{a.txt, # first\n "b c.txt", data/*.csv,}': ("a.txt", "b c.txt", "data/*.csv"),
        "file:///data/a": ("/data/a",),
        "my.dat, other.dat": ("my.dat", "other.dat"),
        'Data; Data = {"a", "b"}': ("a", "b"),
        "{Executable, Executable.cfg}": ("app", "Executable.cfg"),
        'Files.mesh; Files = [mesh = "m.vtk"]': ("m.vtk",),
        "Mine; Mine = {a.txt, ./b}": ("a.txt", "./b"),
        "memory; Memory = 100": ("memory",),
        "InputSandbox": ("InputSandbox",),
    }.items(),
)
def test_bare_words(text, files):
    assert read(f"InputSandbox = {text};").description.input_sandbox == files


@pytest.mark.parametrize(
    ("text", "ships"),
    {
        "Executable = a.out": True,
        "Executable = /bin/echo": False,
        'Executable = "a.out"': False,
        'Executable = "a.out"; stdin = NULL': True,
        'Executable = Program; Program = "a.out"': False,
    }.items(),
)
def test_when_the_executable_ships(text, ships):
    assert jdl.read_job(text).description.ships_executable is ships


@pytest.mark.parametrize(
    ("entry", "value"),
    {
        '"V=$HOME/bin:${HOME}x"': "/home/bin:/homex",
        "\"V='$HOME and a=b'\"": "$HOME and a=b",
        r'"V=\"in $HOME\""': "in /home",
        '{"V=1", "V= $5, ${ and $"}': " $5, ${ and $",
        '[V = "$HOME"]': "$HOME",
        "[V = 2 + 2]": "4",
    }.items(),
)
def test_environment(entry, value):
    environment = read(f"Environment = {entry}").description.environment
    assert Template(environment["V"]).substitute(HOME="/home") == value


def test_attributes_are_ready_for_matching():
    reading = read('Memory = "512"; Spare = 2; Need = Memory * Spare; Requirements = other.Memory >= Need')
    attributes = reading.description.attributes
    assert attributes["cpunumber"] == "1"
    job = jdl.ClassAd.from_values({name: jdl.parse_expression(text) for name, text in attributes.items()})
    assert job.evaluate("Requirements", other=jdl.parse("Memory = 1024")) is True
    assert job.evaluate("Requirements", other=jdl.parse("Memory = 1023")) is False
    assert reading.warnings == ()


@pytest.mark.parametrize(
    ("text", "warning"),
    {
        'StdOuput = "o"': 'unknown attribute "StdOuput"; did you mean "StdOutput"?',
        "Colour = 1; Rank = other.Colour": 'unknown attribute "Colour"',
        "MyProxyServer = proxy.example.org": "MyProxyServer has no effect: there is no proxy to renew",
        "EpilogueArguments = x": "EpilogueArguments has no effect",
        "FuzzyRank = true": "FuzzyRank is not honoured",
        "ParameterStep = 2": "ParameterStep has no effect here",
        'executable = "b"': '"executable" replaces the value given on line 1',
    }.items(),
)
def test_warnings(text, warning):
    (given,) = read(text).warnings
    assert given.startswith(f"job.jdl:2:1: {warning}")


@pytest.mark.parametrize(
    ("text", "message"),
    {
        'Executable = ""': "2:1: Executable has an empty name",
        "JobName = {}": "2:1: JobName must be text, not a list",
        "JobName = 'single'": "2:1: JobName must be text, but evaluates to undefined",
        r'Arguments = "a\0"': "2:1: Arguments holds a NUL",
        'JobName = "\udce9"': "2:12: this is not valid text",
        "stdout = ./a\nstderr = b": '2:13: missing semicolon; add ";" before "stderr"',
        "CPUNumber = 0": "2:1: CPUNumber must be a whole number from 1 to 1,000,000, not 0",
        "CPUNumber = 1.5": "2:1: CPUNumber must be a whole number",
        "RetryCount = true": "2:1: RetryCount must be a whole number",
        'WallTime = real("NaN")': "2:1: WallTime must be a number of seconds above 0",
        'SameSite = "maybe"': '2:1: SameSite must be true or false, not "maybe"',
        "CPUNumber = 2;\nCPUcount = 4": "3:1: CPUcount disagrees with CPUNumber on line 2",
        'JobType = "normal";\nApplication_type = MPI': "3:1: Application_type disagrees with JobType",
        'OutputSandbox = "a/../../b"': '2:1: OutputSandbox names "a/../../b", which is outside',
        "stdout = /tmp/out": '2:1: stdout names "/tmp/out", which is outside',
        "InputSandbox = gopher://se/f": '2:1: InputSandbox names "gopher://se/f", but "gopher" URLs are not',
        'Environment = "A-B=1"': '2:1: Environment sets "A-B", which cannot name a variable',
        'Environment = "PATH"': '2:1: Environment has "PATH" with no value',
        'Requirements = "other.Memory > 1"': "2:1: Requirements must be true or false",
        "Rank = Best; Best = 1 + Membr(1, {})": '2:25: unknown function "Membr"; did you mean "Member"?',
        "Rank = size(1, 2)": "2:8: size takes 1 argument, not 2",
        'Requirements = RegExp("*.org", other.Name)': '2:16: the regular expression "*.org" cannot be used',
        'JobType = "mpch"': '2:1: JobType cannot be "mpch"; did you mean "mpich"?',
        'Type = "DAG"': '2:1: Type "DAG" describes several jobs',
        "JobType = Parametric": '2:1: JobType "Parametric" describes several jobs',
        'SubJobType = "pacx-mpi"': '2:1: SubJobType "pacx-mpi" is not supported',
        "JobType = openmpi;\nSubJobType = mpich": "3:1: SubJobType disagrees with JobType",
        'MyProxyServer = "-h"': "2:1: MyProxyServer must be host or host:port",
        'MyProxyServer = "h:70000"': "2:1: MyProxyServer must be host or host:port",
        "GPUs = -1": "2:1: GPUs must be a whole number",
        "Prologue = {a, b}": "2:1: Prologue must be text",
        "Parameters = 3": "2:1: Parameters describes several jobs",
    }.items(),
    ids=ascii,
)
def test_errors(text, message):
    with pytest.raises(jdl.JDLError) as caught:
        read(text)
    assert str(caught.value).startswith(f"job.jdl:{message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "the job has no Executable"), ('Exectuable = "a"', 'did you mean "Executable"')],
)
def test_an_executable_is_required(text, message):
    with pytest.raises(jdl.JDLError, match=message):
        jdl.read_job(text)


@pytest.mark.parametrize("fields", [{"cpu_number": 0}, {"wall_time": float("inf")}, {"rank_patience": float("nan")}])
def test_decoding_checks_ranges(fields):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"executable": "a", **fields}, jdl.JobDescription)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "job.jdl"
    path.write_bytes(GLITE.replace("\n", newline).replace(" ", "\u00a0").encode(encoding))
    reading = jdl.read_file(path).body
    assert reading.description == jdl.read_job(GLITE).description
    assert reading.locate("executable") == f"{path}:3:3"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read this file"),
        (b"\x7fELF\x02\0\0", "binary file"),
        (b"a = \x93b\x94", "curly quotes"),
    ],
)
def test_files_that_cannot_be_read(tmp_path, content, message):
    path = tmp_path / "job.jdl"
    if content:
        path.write_bytes(content)
    with pytest.raises(jdl.JDLError, match=message) as caught:
        jdl.read_file(path)
    assert caught.value.file == str(path)


def test_the_reference_names_every_attribute_and_its_examples_are_clean():
    reference = (ROOT / "docs/reference/jdl.md").read_text()
    names = [*SPELLINGS, *NODE_ATTRIBUTES]
    assert [name for name in names if f"`{name}`" not in reference] == []
    examples = [jdl.read(text) for text in reference.split("```")[1::2] if text.startswith("\n") and "Exec" in text]
    assert [(example.jobs, example.warnings) for example in examples] == [(count, ()) for count in (1, 3, 6, 2, 2)]


@pytest.mark.parametrize(("slip", "meant"), [("OutputSanbox", "OutputSandbox"), ("argumnets", "Arguments")])
def test_a_misspelling_that_would_change_the_result_is_refused(slip, meant):
    with pytest.raises(jdl.JDLError, match=f'did you mean "{meant}"'):
        read(f'{slip} = "x"')
    assert len(read(f'{slip} = "x"; {meant} = "y"').warnings) == 1
