"""Parsing and printing, and what bad text is told."""

import contextlib
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jdl
from jdl.classad import grammar
from jdl.classad.functions import FUNCTIONS
from jdl.classad.operators import BINARY, UNARY
from jdl.classad.parser import MAX_CHARACTERS, MAX_TOKENS, parse_bindings
from jdl.classad.syntax import EVERY_ATTRIBUTE, walk
from jdl.classad.times import AbsoluteTime, RelativeTime
from jdl.errors import Source
from tests.support.corpora import shared
from tests.support.expressions import expressions

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

VALUES = st.recursive(
    st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.builds(AbsoluteTime, st.integers(-(10**10), 10**11), st.integers(-86399, 86399))
    | st.builds(RelativeTime, st.floats(-1e18, 1e18)),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["1", "2.5", "true", "undefined", '"s"', "a", "other.b", "'is'", "{}", ".c", "my.'a.b'"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(list(BINARY)), inner),
        st.builds("{}{}".format, st.sampled_from(list(UNARY)), inner),
        st.builds(str.format, st.sampled_from(["({})", "{} .e5", "size({})", "[a = {}]", "{{{}}}"]), inner),
        st.builds(str.format, st.sampled_from(["{}[{}]", "a ? {} : {}"]), inner, inner),
    ),
    max_leaves=8,
)
FRAGMENTS = [
    *("Executable", "stdout", "Environment", "CPUNumber", "HostNumber", "NULL", "other", "my", "size"),
    *('"a"', '"A=b"', "a", "./a", "1", "1e999", "&&", "/*", "*/", "//", "%(a)s", "a.b", "$A", "\\303"),
    *"=;,.()[]{}\"'-?:#\\\0\u201c\u00b2\ud800",
]


@pytest.mark.parametrize(
    "text",
    [
        "[a = 1; b = 2]",
        "a = 1; b = 2;",
        "[ A = 1;; B = 2; ];",
        "\ufeffa\u00a0=\t1;\r\nb = 2",
        "# one\na = /* in\nside */ 1; // two\nb = 2 # three",
        "a = 0; b = 2; a = 1",
    ],
)
def test_layout_makes_no_difference(text):
    assert jdl.parse(text) == jdl.ClassAd.from_values({"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = 2", '1:6: missing semicolon; add ";" before "b"'),
        ('a = {"x" "y"}', '1:9: missing comma; add "," before "y"'),
        ("a = (1 + 2;", '1:5: this "(" is never closed'),
        ("a = {1\nb = 2", '1:5: this "{" is never closed'),
        ("[\na = 1;", '1:1: this "[" is never closed'),
        ("a = 1 +", '1:8: the text ends too soon, after "+"'),
        ("a = ;", '1:5: unexpected ";"; give a value'),
        ("a = other.b = 1", '1:13: unexpected "="; compare with "=="'),
        ("a = 1; 2", '1:8: unexpected "2"; write each attribute as Name = value;'),
        ('a = 1;\nb = "open;\nc = "x";', "2:5: this string is not closed"),
        ("a = 1; /* open", "1:8: this comment never ends"),
        ("a = \u201cx\u201d", "1:5: curly quotes"),
        ('a = "x\u201d;', "1:5: curly quotes"),
        ("a = \u20131", '1:5: unexpected character "\u2013" (en dash)'),
        ("a = \x1b", r'1:5: unexpected character "\x1b"'),
        ("a = 1\0", "1:6: this line holds a NUL byte"),
        ("a = 4GB", '1:5: "4GB" is not a number'),
        ("a = 9223372036854775808", '1:5: the number "9223372036854775808" is too large'),
        ("a = 1e999", '1:5: the number "1e999" is too large'),
        pytest.param("a = " + "9" * 5000, "1:5: the number", id="digits"),
        pytest.param("a = " + "(" * 5000 + "1" + ")" * 5000, "1:1: this expression is nested", id="brackets"),
        pytest.param("a = b" + ".c" * 5000, "1:1: this expression is nested", id="selections"),
        pytest.param(" " * 2**21, " the text is too long", id="length"),
    ],
)
def test_errors_say_where_and_what(text, message):
    with pytest.raises(jdl.JDLError) as caught:
        jdl.parse(text, "job.jdl")
    assert str(caught.value).startswith(f"job.jdl:{message}")


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "Parameters.JOB_ID = {1, 2}": "'Parameters.JOB_ID' = {1, 2}",
        "Data = %(Input.Data)s;": 'Data = "%(Input.Data)s"',
        'Data = {{/a/b,\n /c}, {LFN:/d, "e"}, {}}': 'Data = {{"/a/b", "/c"}, {"LFN:/d", "e"}, {}}',
        "Data = in.txt, ../x": 'Data = {"in.txt", "../x"}',
        "Node = [Program = ./run.sh]": 'Node = [Program = "./run.sh"]',
        "Listed.Name = run-1": "'Listed.Name' = \"run-1\"",
        "Share = total /count": "Share = total / count",
        'Note = "a, /b"': 'Note = "a, /b"',
        "In = {root.nodes.a.description.Out[0], .Base}": "In = {root.nodes.a.description.Out[0], .Base}",
    }.items(),
)
def test_descriptions_have_dotted_names_and_bare_paths(text, expected):
    [binding] = parse_bindings(Source(f" {text}", "job.jdl"), {"listed.name"})
    assert (str(binding), binding.offset) == (expected, 1)


def test_a_description_may_be_longer_than_an_ad():
    nodes = "".join(f'n{n} = [file = "{"x" * 200}.jdl"];' for n in range(10_000))
    [binding] = parse_bindings(Source(f"Nodes = [{nodes}]", "dag.jdl"))
    assert len(binding.expression.bindings) == 10_000


@pytest.mark.parametrize(("piece", "count"), [(" ", MAX_CHARACTERS + 1), (";", MAX_TOKENS + 1)])
def test_a_description_has_limits(piece, count):
    with pytest.raises(jdl.JDLError, match="too long"):
        parse_bindings(Source(piece * count, "dag.jdl"))


def test_the_corpus_parses():
    corpus = shared("corpus")
    notes = (corpus / "NOTES.txt").read_text()
    for path in (corpus / "jdl").rglob("*"):
        if path.is_file() and str(path.relative_to(corpus)) not in notes:
            assert parse_bindings(Source(path.read_text(), str(path)))


def test_an_error_has_its_parts_even_after_crossing_processes():
    with pytest.raises(jdl.JDLError) as caught:
        jdl.parse("\n  )", "job.jdl")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line, error.column) == ("job.jdl", 2, 3)
    assert error.message.startswith('unexpected ")"')


def test_the_deepest_expression_allowed_prints_and_evaluates():
    text = "[a = " * 49 + "{" * 51 + "1" + "}" * 51 + "]" * 49
    assert str(jdl.parse_expression(text)) == text
    assert jdl.evaluate("int(" * 100 + "1" + ")" * 100) == 1


def shape(expression):
    """A tree's nodes in order, which unlike its text tells `(a + b) * c` without parentheses from `a + b * c`."""
    return [(type(node), str(node)) for node in walk(expression)]


@seeded
@given(VALUES)
def test_a_literal_evaluates_to_its_value(value):
    assert repr(jdl.evaluate(jdl.literal(value))) == repr(value)


def test_not_a_number_has_a_literal():
    assert math.isnan(jdl.evaluate(jdl.literal(math.nan)))


@seeded
@given(st.text(), EXPRESSIONS | expressions(sorted(FUNCTIONS.keys() - {"random"})))
def test_a_printed_ad_parses_to_the_same_ad(name, text):
    ad = jdl.ClassAd.from_values({name: jdl.parse_expression(text)})
    again = jdl.parse(str(ad))
    assert again == ad
    assert shape(again[name]) == shape(ad[name])


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map(" ".join))
def test_any_text_is_read_or_refused(text):
    for start in ("", "Executable = ", "Executable = a; Arguments = ", "Executable = a; Rank = "):
        with contextlib.suppress(jdl.JDLError):
            jdl.read_job(start + text)


def test_references():
    expression = jdl.parse_expression('Member(Tag, other.Tags) && my.Disk.Free > [n = Need].n + target["X"]')
    assert jdl.references(expression) == {"tag", "tags", "disk", "need", "x"}


@pytest.mark.parametrize("text", ['eval("a")', "other[a]", "size(my)", "root.a"])
def test_a_computed_name_may_be_any(text):
    assert EVERY_ATTRIBUTE in jdl.references(jdl.parse_expression(text))


def test_clauses():
    expression = jdl.parse_expression("(a > 1 && (b || c && d)) && !(e && f)")
    assert list(map(str, jdl.clauses(expression))) == ["a > 1", "b || c && d", "!(e && f)"]


def test_threads_do_not_share_a_parser():
    def total(n):
        return jdl.evaluate(" + ".join([str(n)] * 1000))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(16))) == [n * 1000 for n in range(16)]


def test_the_tables_are_current():
    assert grammar.TABLES.read_text() == grammar.build_tables(), "run: python -m jdl.grammar"


def test_ply_waits_for_the_first_parse_and_needs_no_docstrings():
    program = "import sys, jdl; print('ply' in sys.modules, jdl.evaluate('1 + 1'))"
    assert subprocess.check_output([sys.executable, "-OO", "-c", program], text=True) == "False 2\n"


def test_only_the_attributes_that_differ_from_an_earlier_text_are_parsed():
    earlier, text = {}, '[ A = other.x > 1; B = [c = 1; d = "{}"]; E = {{1, 2}}; F = 1{} ]'
    first, second = (parse_bindings(Source(text.format(n, n), "job.jdl"), earlier=earlier) for n in (1, 2))
    assert [a is b for a, b in zip(first, second, strict=True)] == [True, False, True, False]
    assert second == parse_bindings(Source(text.format(2, 2), "job.jdl"))
