"""Writing JSDL: it validates, and it reads back as the same jobs."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from msgspec.structs import replace

import jdl
from jdl.errors import Source
from jdl.groups import Column, Graph, Node, Run, Sweep
from jdl.jsdl import read_jsdl, write_jsdl, write_jsdl_element
from jdl.jsdl.names import NAMESPACES
from jdl.templates import mark
from tests.support.corpora import shared
from tests.support.harness import ROOT
from tests.support.jsdl_samples import arguments, assign, exact, jobs, loop, read, sweep, values

A, B = mark(0), mark(1)
SCHEMAS = {
    "jsdl": "jsdl",
    "posix": "jsdl-posix",
    "hpcpa": "jsdl-hpcpa",
    "spmd": "jsdl-spmd",
    "sweep": "sweep",
    "func": "sweep-functions",
}

texts = st.text("ab1 \t\n\r'\"$<&]%é\u00a0\U0001f600", max_size=6)
files = st.sampled_from(["a", "b c", "d/e", "50%", "é.txt", "x:y", "f[1]"])
urls = st.sampled_from(["https://h/u", "ftp://h/d/v%20w", "sftp://me@h/s", "https://[::1]:8/q[0]?k=5%"])
counts = st.integers(1, 9)


@st.composite
def descriptions(draw):
    inputs = draw(st.lists(files | urls | st.just("/srv/in"), unique=True, max_size=3))
    outputs = draw(st.lists(files | st.just("*.png"), unique=True, max_size=3))
    optional = {
        "name": texts,
        "argv": st.lists(texts, max_size=3).map(tuple),
        "stdout": files,
        "stderr": files | st.just("/tmp/err"),
        "environment": st.dictionaries(st.sampled_from(["A", "B", "1C"]), texts | st.just("$PATH:/opt")),
        "working_directory": st.sampled_from(["/work", "run", "$SCRATCH/a"]),
        "prologue": files,
        "input_names": st.just({entry: f"in/{place}" for place, entry in enumerate(inputs[:2])}),
        "output_names": st.just(dict.fromkeys(outputs[:1], "back/o")),
        "output_destinations": st.dictionaries(st.sampled_from(outputs), urls) if outputs else st.just({}),
        "flavour": st.sampled_from(["mpich", "openmpi", "plain"]),
        "wall_time": st.sampled_from([0.5, 60.0]),
        **dict.fromkeys(("mpi", "same_site", "whole_nodes", "collects_new_files"), st.booleans()),
        **dict.fromkeys(("cpu_number", "cpus_per_rank", "hosts", "cpus_per_host", "memory", "retry_count"), counts),
    }
    fields = draw(st.fixed_dictionaries({}, optional=optional))
    return jdl.JobDescription(executable="/bin/app", input_sandbox=(*inputs,), output_sandbox=(*outputs,), **fields)


def reading(job=None, **fields):
    return jdl.Reading(job or jdl.JobDescription(**{"executable": "/bin/app"} | fields), (), Source("", "job"), {})


def document(body):
    return jdl.Document("jdl", body)


def swept(count, *columns, **fields):
    return document(Sweep((Run(reading(**fields), count, columns),)))


def without_ads(found):
    return [replace(job, attributes={}) for job in jobs(found)]


def again(original):
    return read_jsdl(write_jsdl(original)[0])


SWEEPS = {
    "loop": swept(3, Column(start=5, step=-2, length=3), argv=(A, f"-{A}-{A}"), stdout=f"o{A}", name=f"n{A}"),
    "nested": swept(6, Column(("a", "b c"), stride=3), Column(length=3), argv=(A, B), environment={f"V{B}": "v"}),
    "in step": swept(2, Column(("a", " b\n")), Column(length=2, width=3), argv=(A, B)),
    "cycling": swept(5, Column(("a", "b")), Column(length=3), argv=(A, B)),
    "escaped": swept(2, Column(("a b", '"50%"')), input_sandbox=(f"d/{A}",), prologue=A),
    "unused": swept(4, Column(length=2, stride=2), Column(length=2), attributes={"jobproject": '"p"'}),
    "alike": swept(3),
    "sizes": document(Sweep(tuple(Run(reading(cpu_number=n, retry_count=n - 1)) for n in (1, 2, 4)))),
    "siblings": read(arguments("x", "y"), sweeps="".join(sweep(assign(loop(1, 2), f"//Argument[{n}]")) for n in "12")),
    "resources": read(resources=exact("TotalCPUCount", 1), sweeps=sweep(assign(values(1, 8), "//Exact"))),
}


@pytest.fixture(scope="module")
def schema():
    imports = "".join(
        f'<import namespace="{NAMESPACES[prefix]}" schemaLocation="{(shared("schemas") / name).as_uri()}.xsd"/>'
        for prefix, name in SCHEMAS.items()
    )
    return etree.XMLSchema(etree.fromstring(f'<schema xmlns="http://www.w3.org/2001/XMLSchema">{imports}</schema>'))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(descriptions())
def test_any_job_reads_back_the_same(job):
    assert without_ads(again(document(reading(job)))) == [job]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(descriptions(), st.booleans())
def test_any_job_validates(schema, job, hpc_profile):
    schema.assertValid(write_jsdl_element(document(reading(job)), hpc_profile)[0])


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_reads_back_the_same(name):
    assert without_ads(again(SWEEPS[name])) == without_ads(SWEEPS[name])


def test_sweeps_and_the_example_validate(schema):
    for original in SWEEPS.values():
        schema.assertValid(etree.fromstring(write_jsdl(original)[0].encode()))
    schema.assertValid(etree.parse(ROOT / "examples/jsdl/squares.jsdl"))
    assert not schema.validate(etree.fromstring(write_jsdl(SWEEPS["loop"])[0].replace("start=", "from=").encode()))


def test_a_million_jobs_stay_a_loop():
    text, _ = write_jsdl(swept(10**6, Column(length=10**6), arguments=f"{A} > out"))
    assert 'LoopInteger start="0" end="999999"' in text
    assert read_jsdl(text).jobs == 10**6


def test_an_ordinary_job_needs_only_standard_elements():
    text, warnings = write_jsdl(
        jdl.read("""Executable = "fit"; Arguments = "-n 'a b'"; JobType = "openmpi"; CPUNumber = 4; RetryCount = 0;
        InputSandbox = {"https://h/fit"}; Memory = 10; WallTime = 60; Environment = {"A=1"};
        Requirements = other.OpSys == "Linux" && other.Arch == "x86_64" """)
    )
    assert (warnings, "muster" in text) == ([], False)
    [job] = jobs(read_jsdl(text))
    assert (job.argv, job.cpu_number, job.flavour, job.memory, job.wall_time) == (("-n", "a b"), 4, "openmpi", 10, 60)


def test_requirements_and_rank_survive_with_what_they_read():
    original = jdl.read('Executable = "ls"; Need = 4; Requirements = other.FreeCPUs > Need; Rank = other.Memory')
    text, [warning] = write_jsdl(original)
    assert "JSDL cannot say RetryCount, RankPatience, rank, need, requirements; other tools will ignore" in warning
    before, after = jobs(original)[0].attributes, jobs(read_jsdl(text))[0].attributes
    assert all(before[name] == after[name] for name in ("need", "requirements", "rank"))


def test_candidate_hosts_are_written_as_they_were_read():
    original = read(resources="<CandidateHosts><HostName>a</HostName><HostName>localhost</HostName></CandidateHosts>")
    assert write_jsdl(original)[1] == []
    assert jobs(again(original)) == jobs(original)


def output_of(job, folder):
    (folder / "show").write_text('#!/bin/sh\nprintf "[%s]" "$@"')
    return subprocess.run([job.executable, *job.argv], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"arguments": "s* $((1 + 2)) 'a  b' | tr s S"}, "[Show][3][a  b]"),
        ({"arguments": "$X > out; cat out", "argv": ("$X",), "setup": "X=1\nX=2$X"}, "[$X][21]"),
    ],
)
def test_shell_text_keeps_its_meaning(tmp_path, fields, expected):
    [job] = jobs(again(document(reading(executable="bin/show", input_sandbox=("bin/show",), **fields))))
    assert output_of(job, tmp_path) == expected


def test_values_in_shell_text_keep_their_meaning(tmp_path):
    original = swept(2, Column(("a b", "$((2 * 3))")), executable="show", input_sandbox=("show",), arguments=A)
    assert [output_of(job, tmp_path) for job in jobs(again(original))] == ["[a][b]", "[6]"]


def test_jobs_of_a_sweep_may_differ_in_their_number_of_arguments(tmp_path):
    runs = (Run(reading(executable="show", input_sandbox=("show",), argv=argv)) for argv in [(), ("a b", "$c")])
    assert [output_of(job, tmp_path) for job in jobs(again(document(Sweep(tuple(runs)))))] == ["[]", "[a b][$c]"]


def test_an_executable_that_ships_by_itself_is_staged():
    [job] = jobs(again(document(reading(executable="bin/fit", ships_executable=True))))
    assert (job.executable, job.input_sandbox) == ("fit", ("bin/fit",))


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (Graph("dag", (Node("a", reading()),)), "no form for a DAG; convert it to JDL"),
        (Graph("collection", (Node("a", reading()),)), "no form for a collection"),
        (reading(argv=("\x1b",)), "control character"),
        (Sweep((Run(reading()), Run(reading(stdout="o")))), "differ in which elements they have"),
        (swept(10**6, Column(length=10**6, width=7), argv=(A,)).body, "at most 100,000 are listed"),
    ],
)
def test_what_jsdl_cannot_hold_is_refused(body, error):
    with pytest.raises(jdl.JDLError, match=f"^job: .*{error}"):
        write_jsdl(document(body))
