"""Expressions have the values that HTCondor gives them, but for the differences in docs/reference/expressions.md."""

import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jdl
from jdl import ERROR, UNDEFINED, ClassAd
from jdl.classad.functions import FUNCTIONS
from jdl.classad.syntax import Binary, Call, List, Literal, Record, Reference, Select, Subscript, Unary, walk
from jdl.classad.times import DAY, AbsoluteTime, RelativeTime
from tests.support.expressions import JOB, SCALARS, SITE, calls, expressions, listed, operations
from tests.support.harness import require

EXAMPLES = int(os.environ.get("MUSTER_TEST_EXAMPLES", "15"))
"""For each function; the tests of whole expressions take many times as many."""

GLITE = {"ismember", "anymatch", "allmatch", "whichmatch", "fqanmember"}
UNREPEATABLE = {"random", "time", "currenttime", "daytime"}
SHARED = sorted(FUNCTIONS.keys() - GLITE - UNREPEATABLE - {"userhome", "usermap"})
STRINGIFIERS = {"string", "strcat", "join", "tolower", "toupper", "strcmp", "stricmp", "eval"} | {
    name for name in FUNCTIONS if name.startswith("version")
}
NARROW = {"abstime", "reltime", "splittime", "formattime", "interval", "substr"}
ROUNDERS = {"int", "floor", "ceil", "ceiling", "round"}
MARKS = r"<\0>"
MANUAL = Path(__file__).parents[3] / "docs/reference/expressions.md"
ADS = jdl.parse(JOB), jdl.parse(SITE)


def seeded(examples):
    return settings(derandomize=True, deadline=None, database=None, max_examples=examples)


@pytest.fixture(scope="module")
def htcondor():
    """Gives HTCondor's value of an expression. Both sides are in a zone that is not UTC and has no summer time."""
    require(importlib.util.find_spec("classad2"), "the htcondor package")
    command = [sys.executable, Path(__file__).parents[2] / "support/htcondor_oracle.py"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDOR_CONFIG", "ONLY_ENV")
        patch.setenv("TZ", "XST-5:30")
        time.tzset()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oracle:

            def ask(text, ads=(JOB, SITE)):
                print(json.dumps([*ads, text]), file=oracle.stdin, flush=True)
                return json.loads(oracle.stdout.readline())

            yield ask
    time.tzset()


def value_of(expression):
    return ADS[0].evaluate_expression(expression, ADS[1])


def describe(value):
    match value:
        case AbsoluteTime(seconds, offset):
            return {"instant": seconds, "zone": offset}
        case RelativeTime(seconds):
            return {"length": repr(seconds + 0.0)}
        case ClassAd():
            return {"record": sorted(name.lower() for name in value)}
        case list():
            return list(map(describe, value))
    return repr(value)


def steps(expression):
    """Each operation within an expression: its name, the values that it is given, its result and its node."""
    for node in walk(expression):
        if isinstance(node, Binary):
            for step in node.unchain()[1]:
                yield step.operator, [value_of(step.left), value_of(step.right)], value_of(step), step
        elif isinstance(node, Call | Select | Subscript):
            name = node.name.lower() if isinstance(node, Call) else "."
            yield name, list(map(value_of, node.children())), value_of(node), node
        elif isinstance(node, Record):
            yield "[]", [], value_of(node), node


def is_beyond(bits, value):
    """Whether HTCondor would have to force a value into a C integer of this size."""
    value = getattr(value, "seconds", value)
    if isinstance(value, str):
        value = jdl.evaluate(f"real({jdl.literal(value)})")
    return isinstance(value, int | float) and not abs(value) < 2 ** (bits - 1)


def is_plain(expression):
    """Whether an expression is written just as its value is."""
    return all(isinstance(node, List | Literal) for node in walk(expression))


def differs_in_range(name, values, result, node):
    if name in NARROW or any(isinstance(value, AbsoluteTime | RelativeTime) for value in [*values, result]):
        sizes = [getattr(value, "seconds", value) for value in values]
        match name, sizes:
            case (("*" | "/"), [int() | float() as left, int() | float() as right]):
                return not right or is_beyond(32, left * right if name == "*" else left / right)
            case "abstime", [_, int() | float() as zone] if not abs(zone) < DAY or int(zone) == -1:
                return True
        return any(is_beyond(32, value) for value in [*values, result])
    if name == ".":
        return is_beyond(32, values[-1])
    return name in ROUNDERS and any(not isinstance(value, int) and is_beyond(64, value) for value in values)


def differs_in_arithmetic(name, values, result, node):
    match name, values:
        case "pow", [int(base), int(exponent)]:
            return exponent > 0 and (base < 0 or exponent * math.log2(base or 1) > 52)
        case "quantize", [int(value), int(step) | [*_, int(step)]]:
            return min(value, step) < 0 or is_beyond(63, value + step)
        case "/", [int(dividend), -1]:
            return dividend == -(2**63)
        case ((">>" | ">>>"), [int(bits), int(places)]):
            return bits < 0 and not 0 < places < 64
    return name == "stringlistmax" and isinstance(result, int | float) and result <= 0


def differs_in_times(name, values, result, node):
    match name, values:
        case "abstime", [str(), *zone]:
            return zone or not is_plain(node.arguments[0]) or result is ERROR
        case "reltime", [str()]:
            return True
        case "formattime", [ClassAd() as record, *_]:
            return "Year" not in record
    return False


def differs_in_replacement(name, values, result, node):
    if name not in ("regexps", "replace", "replaceall") or not all(isinstance(value, str) for value in values):
        return False
    pattern, text, _, options, *_ = *values, ""
    marked = jdl.evaluate(f"replaceAll({', '.join(map(jdl.literal, [pattern, text, MARKS, options]))})")
    return (name == "replaceall" or "g" in options) and "<>" in str(marked)


def differs_in_spelling(name, values, result, node):
    if name == "unresolved" and result is ERROR:
        return True  # HTCondor abandons the whole evaluation.
    if name in ("unparse", "unresolved"):
        reference = node.arguments[0]
        own = isinstance(reference, Reference) and str(reference).isidentifier() and reference.name != "Arch"
        return isinstance(reference, Reference | Select) and (not own or isinstance(values[0], list | ClassAd))
    return name in STRINGIFIERS and any(
        isinstance(value, list | ClassAd) and not is_plain(argument)
        for value, argument in zip(values, node.arguments, strict=True)
    )


def differs_in_structure(name, values, result, node):
    match name, values:
        case (("=?=" | "=!="), [list(), list()] | [ClassAd(), ClassAd()]):
            return True
        case (("member" | "identicalmember"), [list(), _]):
            return True
        case (("evalineachcontext" | "countmatches"), _) if (
            isinstance(node.arguments[0], Reference) and node.arguments[0].name not in ADS[0]
        ):
            return not isinstance(node.arguments[1], List)
        case "evalineachcontext", _ if isinstance(result, list):
            return any(isinstance(item, list | ClassAd | RelativeTime) for item in result)
        case ".", [ClassAd() as record] if isinstance(node, Select) and node.name not in record:
            return node.name in ADS[0]
        case ".", [container, *_] if isinstance(result, list):
            # HTCondor may have freed the list that it gives, and then crashes.
            return isinstance(container, list) or isinstance(node, Subscript)
        case "[]", _:
            return re.search(r"\b(self|my|target|Arch|unparse|unresolved)\b", str(node), re.IGNORECASE)
    return False


def differs_in_syntax(name, values, result, node):
    if name == "?:":
        return isinstance(node.right, Unary)
    return name == "eval" and re.search(r"\b0[0-9x]|[0-9][a-z]|\.(?![0-9])", str(values[0]), re.IGNORECASE)


KINDS_OF_DIFFERENCE = [
    differs_in_range,
    differs_in_arithmetic,
    differs_in_times,
    differs_in_replacement,
    differs_in_spelling,
    differs_in_structure,
    differs_in_syntax,
]


def is_deliberate(*step):
    """Whether an operation is of a kind of which `DIFFERENCES` has an example."""
    return any(differs(*step) for differs in KINDS_OF_DIFFERENCE)


def check(htcondor, text):
    expression = jdl.parse_expression(text)
    reads_clock = re.search(r"(absTime|formatTime)\(\)", text)
    if not (reads_clock or any(is_deliberate(*step) for step in steps(expression))):
        assert describe(value_of(expression)) == htcondor(text)


@pytest.mark.parametrize("name", SHARED)
@seeded(EXAMPLES)
@given(st.data())
def test_each_function(htcondor, name, data):
    check(htcondor, data.draw(calls([name], SCALARS | listed(SCALARS))))


@seeded(40 * EXAMPLES)
@given(operations(SCALARS))
def test_operators(htcondor, text):
    check(htcondor, text)


@seeded(20 * EXAMPLES)
@given(expressions(SHARED))
def test_nested_expressions(htcondor, text):
    check(htcondor, text)


@pytest.mark.parametrize(
    "text",
    [
        "[Memory = 1; m = {.Memory, root.Memory, toplevel.Memory, parent.Memory, self.Memory}].m",
        '{size(self), self[strcat("Own", "er")], parent, parent.Memory}',
        "{undefined ? : 2, [root = 1; a = root].a}",
        '{userMap("groups", "ada"), userMap("groups", "ada", "a", "b")}',
        r'"\303\251\101"',
    ],
)
def test_one_ad_alone(htcondor, text):
    assert describe(ADS[0].evaluate_expression(jdl.parse_expression(text))) == htcondor(text, [JOB])


DIFFERENCES = {
    r'regexps("(a*)*", "aa", "\\1")': "aa",
    r'regexp("$\\s", "a\n")': False,
    'replaceAll("a*?", "a", "-")': "-a-",
    "int(1e30)": ERROR,
    "int(absTime(5000000000))": 5_000_000_000,
    "relTime(9) / 0": ERROR,
    "pow(-2, 3)": -8,
    "quantize(-6, 3)": -6,
    "-9223372036854775808 / -1": -(2**63),
    "-8 >>> 0": -8,
    'stringListMax("-1,-2")': -1,
    'relTime("2h")': RelativeTime(7200.0),
    'isAbsTime(absTime(strcat("2024-03-01")))': True,
    'absTime("2024-13-41")': ERROR,
    'formatTime(absTime(0, 3600), "%z")': "+0100",
    'formatTime(0, "%9Y")': "%9Y",
    'replaceAll("x*", "ab", "-")': "-a-b-",
    'regexp("A", "a", "I")': True,
    r'regexp("(a)\\1", "aa")': ERROR,
    'size("é")': 1,
    "string({1 + 2})": "{ 3 }",
    "unparse(my.Tags)": '{"mpi", "ROOT", 3}',
    "Member({1}, 1)": True,
    'split("a") is {"a"}': ERROR,
    "evalInEachContext({1}, {[]})": [[1]],
    "[a = 1].Memory": UNDEFINED,
    "[Memory = 1; a = my.Memory].a": 512,
    "[a = Arch].a": "x86_64",
    "root.Memory": 512,
    "countMatches(Cores, Cards)": 2,
    'userHome("root")': UNDEFINED,
    "undefined ?: ~1": -2,
    "{09, 1., }": [9, 1.0],
}


@pytest.mark.parametrize(("text", "ours"), DIFFERENCES.items())
def test_a_difference_is_ours_and_is_documented(text, ours):
    assert repr(value_of(jdl.parse_expression(text))) == repr(ours)
    assert f"`{text}`" in MANUAL.read_text()


# HTCondor is not asked to look up an account.
@pytest.mark.parametrize("text", sorted(text for text in DIFFERENCES if "userHome" not in text))
def test_a_difference_is_still_one(htcondor, text):
    assert describe(DIFFERENCES[text]) != htcondor(text)


@pytest.mark.parametrize("text", ['"a" "b"', "1e999"])
def test_what_only_htcondor_reads(htcondor, text):
    assert htcondor(text) != "REFUSED"
    with pytest.raises(jdl.JDLError):
        jdl.parse_expression(text)


def test_every_function_is_documented():
    assert [each.name for each in FUNCTIONS.values() if not re.search(rf"`{each.name}\b", MANUAL.read_text())] == []
