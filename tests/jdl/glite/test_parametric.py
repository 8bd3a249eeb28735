"""Sweeps in JDL, with the meanings of gLite, of DIRAC and of Muster."""

import pytest

import jdl
from jdl.templates import OWN_ID, member


def read(text):
    return jdl.read(f'Executable = "app";\n{text}', "job.jdl")


def jobs(text):
    return [member(run, index).description for run in read(text).body.runs for index in range(run.count)]


GLITE = 'JobType = "Parametric"; Arguments = "_PARAM_"; '
DIRAC = 'Arguments = "%s"; '


@pytest.mark.parametrize(
    ("text", "arguments"),
    {
        GLITE + "Parameters = 3": ["0", "1", "2"],
        GLITE + 'Parameters = "8"; ParameterStart = 1; ParameterStep = 3': ["1", "4", "7"],
        GLITE + "Parameters = {alpha, 2, 007, 1.50, a.b}": ["alpha", "2", "007", "1.50", "a.b"],
        GLITE + 'Parameters = {"a", "b", "c", "d"}; ParameterStart = 1; ParameterStep = 2': ["b", "d"],
        GLITE + r'Parameters = {"a", "say \"x\"", "_PARAM_", "c"}': ["a", 'say "x"', "_PARAM_", "c"],
        GLITE + "Parameters = Runs; Runs = 1 + 1": ["0", "1"],
        'Parameters = 2; Arguments = "_PARAM_ %s"': ["0 %s", "1 %s"],
        'JobType = "parametric"; Parameters = 1; Arguments = "%s $ParameterValue"': ["%s $ParameterValue"],
        DIRAC + "Parameters = 3": ["1", "1", "1"],
        DIRAC + "Parameters = 3; ParameterStart = 5; ParameterStep = -2": ["5", "3", "1"],
        DIRAC + "Parameters = 3; ParameterStep = 1; ParameterFactor = 2": ["1", "3", "7"],
        DIRAC + "Parameters = 2; ParameterStep = 0.5": ["1.0", "1.5"],
        DIRAC + 'JobType = "Parametric"; Parameters = {"x", "y"}': ["x", "y"],
        'Arguments = "%n"; Parameters = 11': [f"{index:02}" for index in range(11)],
        'Arguments = "%(A)s %(B)s %(C)s"; Parameters = 2; Parameters.A = {"x", "y"}; ParameterStep.B = 4': [
            "x 1 %(C)s",
            "y 5 %(C)s",
        ],
        'Arguments = "_A_-_N_"; SweepSize = 4; SweepColumns = [_A_ = [Values = {"x", 5}; Stride = 2]; '
        "_N_ = [Start = 1; Length = 2; Width = 2]]": ["x-01", "x-02", "5-01", "5-02"],
    }.items(),
)
def test_values(text, arguments):
    assert [job.arguments for job in jobs(text)] == arguments


def test_a_member_of_glite():
    text = """JobType = {"MPICH", "Parametric"}; Parameters = {"a", "$b"}; Environment = "V=$HOME/_PARAM_";
        StdOutput = out._PARAM_; Requirements = other.Name == "site-_PARAM_";"""
    first, second = jobs(text)
    assert (first.name, first.mpi, first.stdout) == ("Node_a", True, "out.a")
    assert first.environment == {"ParameterValue": "a", "V": "$HOME/a"}
    assert first.attributes["requirements"] == 'other.Name == "site-a"'
    assert second.environment["ParameterValue"] == "$$b"
    assert [job.name for job in jobs(GLITE + 'Parameters = 2; JobName = "n_PARAM_"')] == ["n0", "n1"]


def test_a_member_of_dirac():
    text = 'Parameters.In = {{a, b}, {c}}; InputSandbox = {"run.sh", %(In)s}; StdOutput = "o.%j"; In = %(In)s'
    assert [(job.input_sandbox, job.stdout, job.numbered) for job in jobs(text)] == [
        (("run.sh", "a", "b"), f"o.{OWN_ID}.0", True),
        (("run.sh", "c"), f"o.{OWN_ID}.1", True),
    ]
    assert read(text).warnings == ()


def test_a_parameter_may_be_a_number_in_an_expression():
    swept = jobs(GLITE + "Parameters = {1, 2, 8}; CPUNumber = _PARAM_; Rank = _PARAM_ * 2")
    assert [(job.cpu_number, job.attributes["rank"]) for job in swept] == [(1, "1 * 2"), (2, "2 * 2"), (8, "8 * 2")]


@pytest.mark.parametrize("text", [GLITE, DIRAC + 'ParameterStart = 0; ParameterStep = 1; JobName = "j%n"; '])
def test_a_million_jobs_are_one_template(text):
    document = read(text + "FuzzyRank = true; Parameters = 1000000")
    (run,) = document.body.runs
    assert (document.type, document.jobs, len(document.warnings)) == ("parametric", 10**6, 1)
    assert member(run, 999_999).description.arguments == "999999"


@pytest.mark.parametrize(
    ("text", "message"),
    {
        GLITE: "a parametric job needs Parameters",
        GLITE + "Parameters = 3; ParameterStep = 0": "ParameterStep must be 1 or more",
        GLITE + "Parameters = 3; ParameterStart = 3": "Parameters makes no job",
        GLITE + "Parameters = {}": "Parameters makes no job",
        GLITE + "Parameters = 2.5": "Parameters must be a whole number",
        GLITE + "Parameters = 2000000000": "a sweep may have from 1 to 1,000,000,000",
        GLITE + "Parameters = 1000000; Priority = _PARAM_": "whose parameters change more than words",
        DIRAC + "Parameters = 0": "Parameters makes 0 jobs",
        DIRAC + "Parameters = 3; Parameters.A = {1, 2}": "Parameters.A makes 2 jobs, but Parameters 3",
        DIRAC + "Parameters = 100; ParameterFactor = 2": "too large for 64 bits",
        DIRAC + "Parameters = 1000000; ParameterStep = 0.5": "may have 100,000 jobs",
        "SweepSize = 2; SweepColumns = [_A_ = [Lenght = 2]]": 'has "lenght" in "_A_"',
        "SweepSize = 2; SweepColumns = [_A_ = [Stride = 0]]": 'has a faulty column "_A_"',
    }.items(),
)
def test_errors(text, message):
    with pytest.raises(jdl.JDLError, match=message) as caught:
        read(text)
    assert caught.value.line == 2
