"""Reading JSDL's parameter sweeps."""

import pytest

import jdl
from jdl.jsdl import read_jsdl
from jdl.templates import member
from tests.support.harness import ROOT
from tests.support.jsdl_samples import arguments, assign, exact, jobs, loop, read, staging, sweep, tags, values

FIRST, SECOND, THIRD = (f"//p:Argument[{place}]" for place in (1, 2, 3))


def lines(*sweeps):
    return [" ".join(job.argv) for job in jobs(read(arguments("x", "y", "z"), sweeps="".join(sweeps)))]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (values("a", "b c", "$&lt;'", ""), ["a", "b c", "$<'", ""]),
        ('<func:LoopInteger start="1" end="3"/>', ["1", "2", "3"]),
        (loop(5, -2, -3), ["5", "2", "-1"]),
        (loop(1, 5, left_out=(1, 4, 9)), ["2", "3", "5"]),
        (loop("0.1", "0.4", "0.1", ["2e-1"], "Double"), ["0.1", "0.3", "0.4"]),
        (loop("1", "-1.2", "-1.0", kind="Double"), ["1.0", "0.0", "-1.0"]),
    ],
)
def test_functions(function, expected):
    assert lines(sweep(assign(function, FIRST))) == [f"{value} y z" for value in expected]


def test_assignments_go_in_step_nested_sweeps_multiply_and_siblings_add():
    outer, second, third = assign(loop(1, 2), FIRST), assign(values("a", "b"), SECOND), assign(values("c"), THIRD)
    assert lines(sweep(outer, second)) == ["1 a z", "2 b z"]
    assert lines(sweep(outer, sweep(second))) == ["1 a z", "1 b z", "2 a z", "2 b z"]
    assert lines(sweep(outer), sweep(second)) == ["1 y z", "2 y z", "x a z", "x b z"]
    assert lines(sweep(outer, sweep(second), sweep(third))) == ["1 a z", "1 b z", "2 a z", "2 b z", "1 y c", "2 y c"]


@pytest.mark.parametrize(
    "match",
    [
        "/*//p:Argument[2]",
        "/j:JobDefinition/j:JobDescription/j:Application/p:POSIXApplication/p:Argument[ 2 ]/text()",
        "POSIXApplication/argument[position() = 2]",
        "(//p:Argument)[2]",
        "//*[local-name()='Argument'][.='y']",
        "//p:POSIXApplication[p:Executable='/bin/app']/*[3]",
        "fn:substring(//p:Argument[2], 1)",
    ],
)
def test_ways_to_name_a_parameter(match):
    assert lines(sweep(assign(values("a", "b"), match))) == ["x a z", "x b z"]


def test_substrings_are_counted_in_the_original_text():
    outer = assign(loop(9, 10), "substring(//Output, 5, 1)", "substring(//DataStaging[FileName='in']//URI, 11, 1)")
    inner = assign(values("long"), "substring(//Output, 7, 2)", "//Environment[@name='V']/@name")
    document = read(
        '<Output>out-i-jj.txt</Output><Environment name="V">v</Environment>',
        rest=staging("in", "https://h/i.csv"),
        sweeps=sweep(outer, sweep(inner)),
    )
    last = jobs(document)[1]
    assert (last.output_sandbox, last.input_names) == (("out-10-long.txt",), {"https://h/10.csv": "in"})
    assert last.environment == {"long": "v"}


def test_a_namespace_binding_tells_namesakes_apart():
    document = read(arguments("x") + tags("Argument", "y"), sweeps=sweep(assign(values("a"), "//p:Argument")))
    assert jobs(document)[0].argv == ("a", "y")


def test_resources_may_be_swept():
    counts = read(resources=exact("TotalCPUCount", 1), sweeps=sweep(assign(values(2, 4, 8), "//Exact")))
    assert [job.cpu_number for job in jobs(counts)] == [2, 4, 8]
    kinds = sweep(assign(values("MPI", "MPI", "OpenMPI", "MPI"), "//SPMDVariation"))
    flavours = read(tags("SPMDVariation", "MPI"), sweeps=kinds, kind="spmd:SPMDApplication")
    assert [job.flavour for job in jobs(flavours)] == ["", "", "openmpi", ""]


def test_millions_of_jobs_are_a_few_templates():
    outer = assign(loop(1, 10**6, left_out=[10]), FIRST) + assign(loop(2, 10**6), SECOND)
    document = read(arguments("x", "y", "z"), sweeps=sweep(outer, sweep(assign(values("a", "b"), THIRD))))
    before, after = document.body.runs
    assert (document.type, document.jobs) == ("parametric", 1_999_998)
    assert member(before, before.count - 1).description.argv == ("9", "10", "b")
    assert member(after, 0).description.argv == ("11", "11", "a")


def test_a_substring_beyond_the_text_draws_a_warning():
    document = read(arguments("x"), sweeps=sweep(assign(loop(1, 2), f"substring({FIRST}, 9, 1)")))
    assert [job.argv for job in jobs(document)] == [("x",), ("x",)]
    assert "this Match has no effect" in document.warnings[0]


def test_the_example():
    document = read_jsdl((ROOT / "examples/jsdl/squares.jsdl").read_text())
    assert (document.warnings, [job.argv[1] for job in jobs(document)]) == ((), ["1", "2", "3", "4"])


@pytest.mark.parametrize(
    ("inner", "error"),
    [
        ("", "has no Assignment"),
        (assign(loop(1, 2), FIRST) + assign(loop(1, 3), SECOND), "has 3 values and the first has 2"),
        (assign(loop(1, 2), FIRST) + sweep(assign(loop(1, 2), FIRST)), "two Matches replace the same text"),
        (assign(loop(1, 2, 0), FIRST), "cannot be 0"),
        (assign(loop(2, 1), FIRST), "gives no values"),
        (assign(loop(1, 10**10), FIRST), "may give 1,000,000,000 values"),
        (assign(loop(0, 1, "1e-9", kind="Double"), FIRST), "may give 100,000 values"),
        (assign(loop(1, 10**6), FIRST) + sweep(assign(loop(1, 10**6), SECOND)), "a sweep may have from 1 to"),
        (assign(loop(1, 10**6, left_out=range(2, 9000, 2)), FIRST), "into 2,000 parts"),
        (assign(loop(1, 90_000), "//Exact"), "takes more than 1,000,000 elements"),
        (assign("<func:Random/>", FIRST), 'function "Random" is not supported'),
        (assign("<FileSweep/>" + loop(1, 2)), "FileSweep is not supported"),
        (assign(values("<a/>"), FIRST), "a Value that holds elements is not supported"),
        (assign(loop(1, 2), "//p:Argument"), "finds 2 nodes"),
        (assign(loop(1, 2), "//p:Input"), "finds no nodes"),
        (assign(loop(1, 2), "//Resources"), "which holds elements"),
        (assign(loop(1, 2), f"substring({FIRST}, 0, 1)"), "counts from 1"),
        (assign(loop(1, 2), "//*[count(//*[count(//*)])]"), "the XPath .* is not supported"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_are_located(inner, error):
    with pytest.raises(jdl.JDLError, match=rf"^job.jsdl:[36]:\d+: .*{error}"):
        read(arguments("x", "y"), exact("TotalCPUCount", 1) + "<odd/>" * 5, sweeps=sweep(inner))


def test_a_costly_path_is_cut_short():
    deep = "<a>" * 90 + "<b/>" * 5000 + "</a>" * 90
    with pytest.raises(jdl.JDLError, match="may visit 2,000,000 nodes"):
        read(deep, sweeps=sweep(assign(loop(1, 2), "//*" * 50)))
