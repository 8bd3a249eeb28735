"""What HTCondor cannot vouch for: gLite's functions, the clock, and that no call fails or runs away."""

import time

import pytest
from hypothesis import given, settings

import jdl
from jdl import ERROR, UNDEFINED, ClassAd
from jdl.classad.functions import FUNCTIONS
from jdl.classad.times import AbsoluteTime, RelativeTime
from tests.support.expressions import JOB, SITE, expressions

STORAGE = jdl.parse("""
    Reserve = 5; Rules = {"VO:cms", "VOMS:/atlas/*/Role=prod*", "voms:/lhcb/Role=NULL", "DENY:/cms", 7};
    storage = [CloseSEs = {[Name = "a"; Free = 10], [Name = "b"; Free = 100 - Reserve], [Name = "c"]}]
""")


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "anyMatch(other.storage.CloseSEs, target.Free > Need)": True,
        "anyMatch(other.storage.CloseSEs, Free > 1000)": False,
        "allMatch(other.storage.CloseSEs, other.Free > 0)": False,
        "allMatch(other.storage.CloseSEs, isString(target.Name)) && other.Reserve == 5": True,
        "whichMatch(other.storage.CloseSEs, target.Free > 0).Name": ["a", "b"],
        "whichMatch(other.storage.CloseSEs, false)": UNDEFINED,
        "anyMatch(other.storage.CloseSEs, target.Name > 1)": ERROR,
        "anyMatch(other.Missing, true)": UNDEFINED,
        "anyMatch({1}, true)": ERROR,
        "allMatch({}, false)": True,
        'fqanMember("VOMS:/atlas/de/Role=production", other.Rules)': True,
        'fqanMember("VOMS:/atlas/de", other.Rules)': False,
        'fqanMember(other.Rules, "VOMS:/lhcb/Role=NULL/Capability=NULL")': True,
        'fqanMember("VOMS:/lhcb", other.Rules)': True,
        'fqanMember("VOMS:/lhcb/Role=pilot", other.Rules)': False,
        'fqanMember("VOMS:/cms", other.Rules)': False,
        'fqanMember("DENY:/cms", other.Rules)': True,
        'fqanMember("VO:cms", other.Rules)': False,
    }.items(),
)
def test_glite(text, expected):
    assert repr(jdl.parse(f"Need = 50; It = {text}").evaluate("It", other=STORAGE)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        'relTime("1+02:03:04.5")': RelativeTime(93784.5),
        'relTime("-1d 2m")': RelativeTime(-86520.0),
        'relTime("02:03")': RelativeTime(123.0),
        'relTime("soon")': ERROR,
        'absTime("1970-01-02T00:00Z", 3600)': AbsoluteTime(86400, 3600),
        'absTime("0001-01-01T00:00+05:00")': ERROR,
        'absTime("0001-01-01")': ERROR,
        "splitTime(relTime(-3661.5))": jdl.parse(
            'Type = "RelativeTime"; Days = 0; Hours = -1; Minutes = 1; Seconds = 1.5'
        ),
        "splitTime(absTime(0, -60))": jdl.parse("""
            Type = "AbsoluteTime"; Year = 1969; Month = 12; Day = 31;
            Hours = 23; Minutes = 59; Seconds = 0; Offset = -60
        """),
        'formatTime(splitTime(absTime(7, -60)), "%s")': "7",
        "{random(1), random(0), isReal(random()), random(0.5) < 0.5}": [0, ERROR, True, True],
        '{userHome("root", "/none"), userMap("groups", "root")}': ["/none", UNDEFINED],
        "pow(3, 9223372036854775807) * 3": 1,
    }.items(),
)
def test_value(text, expected):
    assert repr(jdl.evaluate(text)) == repr(expected)


def test_the_clock():
    before = int(time.time())
    readings = jdl.evaluate("{time(), CurrentTime, int(currentTime()), int(absTime())}")
    assert all(before <= reading <= time.time() for reading in readings)
    assert 0 <= jdl.evaluate("int(dayTime())") < 86400


@pytest.mark.parametrize(
    "text", ["a = [b = a.b].b", "a = r.b; r = [b = r.b]", 'a = eval("a")', 'a = self[strcat("a")]', "a = root.a"]
)
def test_a_cycle_by_any_path_is_undefined(text):
    assert jdl.parse(text).evaluate("a") is UNDEFINED


@pytest.mark.parametrize(
    "text",
    [
        "join(Long, Many)",
        "string(Records)",
        'replaceAll("", Long, Long)',
        'replaceAll("(.*)", Long, strcat(Groups))',
        'replaceAll("a*b|a", Long, "")',
        'regexps("((a{999}){999}){999}", "a", "")',
        'anyCompare("!=", Many, strcat(Long, Long))',
        "evalInEachContext(evalInEachContext(Many, Records), Records)",
        "anyMatch(Records, anyMatch(Records, size(Many) < 0))",
        "eval(Again)",
        "split(strcat(Commas, Commas, Commas, Commas, Commas))",
    ],
)
def test_runaway_work_is_an_error(text):
    ad = ClassAd.from_values(
        {
            "Long": "a" * 20_000,
            "Commas": "," * 20_000,
            "Groups": r"\1" * 5000,
            "Many": [1] * 2000,
            "Record": {"Text": "a" * 20_000},
            "Records": [jdl.parse_expression("Record")] * 500,
            "Again": "eval(Again) + eval(Again)",
        }
    )
    assert ad.evaluate_expression(jdl.parse_expression(text)) is ERROR


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(expressions(sorted(FUNCTIONS)))
def test_any_expression_has_a_value_that_can_be_written(text):
    value = jdl.parse(JOB).evaluate_expression(jdl.parse_expression(text), other=jdl.parse(SITE))
    assert jdl.literal(jdl.evaluate(jdl.literal(value))) == jdl.literal(value)
