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
    "pattern", [r"(a)\1", "(?=a)", "*a", "a)", "[a", "[b-a]", "a{2,1}", "(" * 99, "((a?){9999}){9999}", r"\pL"]
)
def test_unusable_patterns_are_errors(pattern, capfd):
    assert regexp(pattern, "aa") is jdl.ERROR
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "pattern", ["(" * 4000 + ")" * 4000, "a{0,999}" * 11, "(abcdefghijklmnopqrstuvwxyz){999}", "a" * 10_001], ids=len
)
def test_a_pattern_that_would_take_much_memory_is_an_error(pattern):
    assert regexp(pattern, "a") is jdl.ERROR


def test_a_long_list_of_names_is_within_the_budget():
    assert regexp("|".join(f"^ce{number}.org$" for number in range(500)), "ce499.org") is True


@pytest.mark.parametrize(
    ("pattern", "options", "text", "expected"),
    [
        ("b$", "", "b\nb\n", "b\n<b>\n"),
        (r"b\Z", "m", "b\nb\n", "b\n<b>\n"),
        (r"b\z", "", "b\n", "b\n"),
        ("b$", "m", "b\nb\n", "<b>\n<b>\n"),
        (r"b\s*$", "", "b \n", "<b \n>"),
        (r"[$]\\Z", "", "$\\Z\n", "<$\\Z>\n"),
        ("a b # [c\n [ #]", "x", "ab#", "<ab#>"),
        (r"(?x) a\ b", "", "a b", "<a b>"),
        (r"\s[\s]\S", "", "\v\va", "<\v\va>"),
    ],
)
def test_what_re2_lacks_is_translated(pattern, options, text, expected):
    arguments = ", ".join(map(jdl.literal, [pattern, text, r"<\0>", options]))
    assert jdl.evaluate(f"replaceAll({arguments})") == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(PATTERNS, st.text("ab1. ", max_size=6))
def test_replacement_agrees_with_re(pattern, text):
    call = f'replaceAll({jdl.literal(pattern)}, {jdl.literal(text)}, "<\\\\0>")'
    expected, done, start = "", 0, 0
    # Unlike `re.sub`, it goes on at the next character after an empty match.
    while start <= len(text) and (found := re.compile(pattern).search(text, start)):
        expected += f"{text[done : found.start()]}<{found[0]}>"
        done, start = found.end(), max(found.end(), found.start() + 1)
    assert jdl.evaluate(call) == expected + text[done:]


def test_groups_are_found_where_a_backtracking_matcher_stalls():
    assert jdl.evaluate(rf'regexps("^(?:(a+)+c|(a*)b)", "{"a" * 200}b", "\\2")') == "a" * 200


@pytest.mark.parametrize("call", ['replace("(a", b, c)', 'regexpMember("(?=a)", b)', 'regexp("a #(", b, "i")'])
def test_a_job_is_told_of_a_pattern_that_cannot_be_used(call):
    with pytest.raises(jdl.JDLError, match="cannot be used"):
        jdl.read_job(f'Executable = "a"; Requirements = {call}')
