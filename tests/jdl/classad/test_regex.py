"""Regular expressions agree with Python's, without its backtracking."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jdl

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", "[ab]", "[^a]", r"\d", r"\.", r"\b", "^", "$", ""]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("{}|{}".format, inner, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["", "*", "+", "?", "*?", "{2}", "{1,2}", "{2,}"])),
    ),
    max_leaves=6,
)


def regexp(pattern, text):
    return jdl.evaluate(f"regexp({jdl.literal(pattern)}, {jdl.literal(text)})")


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(PATTERNS, st.text("ab1. ", max_size=6))
def test_agrees_with_re(pattern, text):
    assert regexp(pattern, text) is bool(re.search(pattern, text))


@pytest.mark.parametrize(
    ("pattern", "text"), [("^[[:digit:]_]+$", "4_2"), ("(?i)CERN", "cern"), ("[]|[]", "["), ("^é$", "é")]
)
def test_matches(pattern, text):
    assert regexp(pattern, text) is True


def test_what_stalls_a_backtracking_matcher_is_answered():
    assert regexp("^(a+)+$", "a" * 200 + "b") is False


@pytest.mark.parametrize(
    "pattern", [r"(a)\1", "(?=a)", "*a", "a)", "[a", "[b-a]", "a{2,1}", "(" * 99, "((a?){9999}){9999}"]
)
def test_unusable_patterns_are_errors(pattern):
    assert regexp(pattern, "aa") is jdl.ERROR


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(PATTERNS, st.text("ab1. ", max_size=6))
def test_replacement_agrees_with_re(pattern, text):
    call = f'replaceAll({jdl.literal(pattern)}, {jdl.literal(text)}, "<\\\\0>")'
    assert jdl.evaluate(call) == re.sub(pattern, r"<\g<0>>", text)


def test_groups_are_found_where_a_backtracking_matcher_stalls():
    assert jdl.evaluate(rf'regexps("^(?:(a+)+c|(a*)b)", "{"a" * 200}b", "\\2")') == "a" * 200


@pytest.mark.parametrize("call", ['replace("(a", b, c)', 'regexpMember("(?=a)", b)', 'regexp("a #(", b, "i")'])
def test_a_job_is_told_of_a_pattern_that_cannot_be_used(call):
    with pytest.raises(jdl.JDLError, match="cannot be used"):
        jdl.read_job(f'Executable = "a"; Requirements = {call}')
