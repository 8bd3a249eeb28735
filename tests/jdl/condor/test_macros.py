"""Macros, quoting and `queue`, beside HTCondor's own library where it can answer without a daemon."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jdl import JDLError, Reading, Setting
from jdl.condor import read_submit, words
from jdl.templates import member
from tests.support.harness import require

DEFINITIONS = """
a = 1
a = $(a) 2
sum = 3*4
real = 2.5
path = /x/y/z.tar.gz
list = p,q,r
empty =
quoted = "hi there"
joined = one \\
   two\\
three
block @=end
  x
  y
@end
if defined empty
  branch = first
elif ! version >= 8.1
  branch = second
else
  if $(undefined)
    branch = third
  else
    branch = fourth
  endif
endif
"""


def library(name):
    try:
        __import__("htcondor2")  # It adds the daemons' functions to `classad2`.
        return __import__(name)
    except ImportError:
        return require(False, "the htcondor package")


def read(text, folder=Path()):
    return read_submit(f"executable = x\n{text}", "job.sub", Setting(folder))


def jobs(text, folder=Path()):
    body = read(text, folder).body
    readings = [body] if isinstance(body, Reading) else [member(r, i) for r in body.runs for i in range(r.count)]
    return [reading.description for reading in readings]


def arguments(text, folder=Path()):
    return [" ".join(job.argv) for job in jobs(text, folder)]


EXPANSIONS = {
    "$(A) $(no:d e) $(empty:d) $(no:$(a)) $(no:a(b)c)": "1 2 d e d 1 2 a(b)c",
    "$(joined)|$(block)|$(branch)": "one twothree|x\ny|fourth",
    "$INT(sum) $INT(sum,%05d) $INT(real) $INT(7)": "12 00012 2 7",
    "$REAL(real) $REAL(sum) $REAL(real,%.3f) $STRING(quoted) $EVAL(sum)": "2.5 12 2.500 hi there 12",
    "$Fp(path) $Fd(path) $Fdd(path) $Fdb(path) $Fpb(path)": "/x/y/ y/ x/y/ y /x/y",
    "$Fn(path) $Fx(path) $Fxb(path) $Fnx(path) $Fdn(path)": "z.tar .gz gz z.tar.gz y/z.tar",
    "$Fqn(path) $Fqan(path) $F(quoted) $Fn(word)": "\"z.tar\" 'z.tar' hi there word",
    "$BASENAME(path) $BASENAME(path,.tar.gz) $DIRNAME(path)": "z.tar.gz z /x/y/",
    "$CHOICE(1,list) $CHOICE(2,a,b,c) $RANDOM_CHOICE(s,s) $RANDOM_INTEGER(4,5,2)": "q c s 4",
    "$SUBSTR(path,5) $SUBSTR(path,-3) $SUBSTR(path,1,-7)": "z.tar.gz .gz x/y/z",
    "$(DOLLAR)(a) $(ls -l) $OTHER(a) $a $(a": "$(a) $(ls -l) $OTHER(a) $a $(a",
    "$ENV(NO_SUCH_VARIABLE) $ENV(NO_SUCH_VARIABLE:x)": "UNDEFINED x",
}


@pytest.mark.parametrize("text", EXPANSIONS)
def test_expansion(text):
    assert jobs(f"{DEFINITIONS}\nshell = {text}\nqueue")[0].argv[1] == EXPANSIONS[text]


@pytest.mark.parametrize("text", EXPANSIONS)
def test_htcondor_expands_alike(text):
    assert library("htcondor2").Submit(f"{DEFINITIONS}\nt = {text}\n").expand("t") == EXPANSIONS[text]


def test_a_sum_in_double_dollars_needs_no_match():
    assert arguments("arguments = $$([$(Process) * 2 + 1])\nqueue 3") == ["1", "3", "5"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab '\"\t\\;", max_size=12).filter(lambda text: text.count("'") % 2 == 0))
def test_new_arguments_split_as_in_htcondor(text):
    classad = library("classad2")
    expected = classad.ExprTree("argsToList(text, 2)").eval(classad.ClassAd({"text": text}))
    assert words.arguments('"' + text.replace('"', '""') + '"') == list(expected)


@pytest.mark.parametrize("text", ["A=1;B=two words", "A=it's; B=x=y;C=", 'A=say "hi";B=\\n'])
def test_both_syntaxes_of_environment_agree_as_in_htcondor(text):
    classad = library("classad2")
    new = classad.ExprTree("envV1ToV2(text)").eval(classad.ClassAd({"text": text}))
    assert words.environment(text) == words.environment('"' + new.replace('"', '""') + '"') != {}


def test_old_arguments_know_no_grouping():
    assert words.arguments("a 'b c' \\\"d \\n") == ["a", "'b", "c'", '"d', "\\n"]


@pytest.mark.parametrize(
    "queue",
    ["x in (a b, c)", "x, y in a, b", "x,y from (\na b c\nd,e,f\n# no\ng\n)", "x y from (\n1, 2\n)", "x from (a b)"],
)
def test_items_are_htcondors(queue):
    expected = library("htcondor2").Submit(f"queue {queue}\n").itemdata()
    found = jobs(f"shell = $(x)|$(y:)\nqueue {queue}")
    assert [job.argv[1] for job in found] == [f"{row['x']}|{row.get('y', '')}" for row in expected]


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("queue 2 in (a, b)", ["a 0 0 0", "a 1 1 0", "b 2 0 1", "b 3 1 1"]),
        ("queue in [1::2] (a b c d)", ["b 0 0 1", "d 1 0 3"]),
        ("queue in [-1:] (a b c)", ["c 0 0 2"]),
        ("n = 1\nqueue $(n) + 1\nqueue 0\nqueue in (z)", ["0 0 0", "1 1 0", "z 2 0 0"]),
        ("queue from list", ["p q 0 0 0", "r 1 0 1"]),
        ("queue matching *.dat a*", ["a.dat 0 0 0", "b.dat 1 0 1", "c.dat/ 2 0 2"]),
        ("queue matching files [bc].dat", ["b.dat 0 0 0"]),
        ("queue matching dirs *", ["c.dat/ 0 0 0"]),
        ("include : more", ["0 0 0", "1 1 0"]),
        ("include ifexist : absent\nqueue", ["0 0 0"]),
    ],
)
def test_queue_forms(tmp_path, queue, expected):
    for name, text in {"a.dat": "", "b.dat": "", "list": "p q\n\n r\n", "more": "queue 2"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "c.dat").mkdir()
    assert arguments(f"arguments = $(Item) $(ProcId) $(Step) $(Row)\n{queue}", tmp_path) == expected


def test_each_queue_sees_the_commands_before_it():
    assert arguments("arguments = $(a)\na = 1\nqueue\na = 2\nqueue 2") == ["1", "2", "2"]


def test_a_million_jobs_are_one_template():
    document = read("n = 2 * $(Process) + 1\narguments = $(Process) $INT(n,%08d)\nqueue 1000000")
    (run,) = document.body.runs
    assert (document.jobs, member(run, 123456).description.argv) == (1_000_000, ("123456", "00246913"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arguments = $Fn(f)\nqueue f in (a b c.txt d e)", "a b c d e"),
        ("arguments = $CHOICE(Step,0,1,x,3,4)\nqueue 5", "0 1 x 3 4"),
        ("n = $(Step) * $(Step)\narguments = $INT(n)\nqueue 5", "0 1 4 9 16"),
        ("n = $(Step) + $(Row)\narguments = $INT(n)\nqueue 2 in (a b)", "0 1 1 2"),
        ("n = $Fn(f)\narguments = $SUBSTR(n,1)\nqueue f in (ab cd.e fg)", "b d g"),
        ("arguments = $(f:none)\nqueue g, f from (\n1 a\n2 b\n3\n4 d\n)", "a b none d"),
        ("arguments = $(v$(f))\nv1 = 1\nv2 = x\nqueue f in (1 1 2 1)", "1 1 x 1"),
    ],
)
def test_a_template_hides_no_job_that_differs(text, expected):
    assert arguments(text) == expected.split()


def test_what_is_more_than_words_is_read_job_by_job():
    assert [job.cpu_number for job in jobs("request_cpus = $(n)\nqueue n in (1 2 4)")] == [1, 2, 4]
    found = jobs("transfer_output_files = $(f)\nqueue f in (a b d/c e)")
    assert [job.output_names for job in found] == [{}, {}, {"d/c": "c"}, {}]
    assert set(arguments("arguments = $RANDOM_CHOICE(a,b)\nqueue 100")) == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = $(b)\nb = $(a)\narguments = $(a)", "a -> b -> a"),
        ("a0 = x\n" + "".join(f"a{n + 1} = $(a{n})$(a{n})\n" for n in range(40)) + "input = $(a40)", "expand too far"),
        ("a = x\n" + "a = $(a)$(a)\n" * 60, "expand too far"),
        ("input = " + "$(a:" * 100 + ")" * 100, "nested 50 deep"),
        ("include : loop", "loop -> loop"),
        ("include : empty\n" * 1001, "may include 1,000 files"),
        ("include : /dev/zero", "not a regular file"),
        ("queue 1000000001", "from 0 to 1,000,000,000"),
        ("priority = $(Process)\nqueue 100001", "may have 100,000 jobs"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(tmp_path, text, message):
    (tmp_path / "loop").write_text("include : loop")
    (tmp_path / "empty").touch()
    with pytest.raises(JDLError, match=message):
        read(text, tmp_path)
