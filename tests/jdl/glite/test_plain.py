"""The short cut for plain descriptions gives just what the parser does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jdl.classad.parser import parse_bindings
from jdl.errors import Source
from jdl.glite import plain

WORDS = {"arguments"}
blanks = st.sampled_from(["", " ", " ", "  ", "\t", "\r\n"])
strings = st.text('ab /,;=[]{}#%$é\t\r"\\\n', max_size=5).map('"{}"'.format)
lists = st.builds(lambda gap, items: f"{{{gap}{f',{gap}'.join(items)}}}", blanks, st.lists(strings, max_size=3))
values = strings | lists | st.sampled_from(["0", "007", "12", "1.5", "1e3", "9" * 30, "x"])
names = st.sampled_from(["Executable", "Arguments", "Nodes", "_a1", "True", "isnt", "error", "a.b"])
statements = st.builds("{}{}{}={}{};{}".format, blanks, names, blanks, blanks, values, blanks)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(statements, max_size=3).map("".join))
def test_it_agrees_with_the_parser(text):
    if found := plain.bindings(text, WORDS):
        assert repr(found) == repr(parse_bindings(Source(f"{text} // not plain", "job.jdl"), WORDS))


def test_it_takes_an_ordinary_job_and_leaves_the_rest():
    text = '\nExecutable = "/bin/echo";\nArguments = {"a,", "b"}; CPUNumber = 2;\n'
    assert list(map(str, plain.bindings(text, WORDS))) == [
        'Executable = "/bin/echo"',
        'Arguments = {"a,", "b"}',
        "CPUNumber = 2",
    ]
    assert not any(plain.bindings(text + more, WORDS) for more in ("Rank = other.Memory;", "Arguments = 007;", "x"))
