"""Other people's files, and damaged ones."""

import random
import re
from contextlib import suppress
from functools import partial

import msgspec
import pytest

import jdl
from jdl import JDLError, Setting
from jdl.condor import read_dagman, read_submit, recognise
from jdl.files import read_text
from tests.support.corpora import corpus, shared, specification

REFUSED = {
    "job_core_args_java.cmd": "java universe",
    "job_dagman_jobstate_log-nodeE.cmd": "no executable",
}


def test_the_corpus_is_read_or_refused_by_name():
    refused = {}
    for path in (each for name in ("dag", "condor-submit") for each in shared(f"corpus/{name}").rglob("*")):
        if path.is_file() and path.suffix != ".config":
            try:
                assert jdl.read_file(path).language == ("dagman" if path.suffix == ".dag" else "submit")
            except JDLError as error:
                refused[path.name] = error
    assert refused.keys() == REFUSED.keys()
    assert all(error.line and REFUSED[name] in error.message for name, error in refused.items())


def test_no_jdl_is_taken_for_htcondors():
    paths = corpus("jdl*/**/*")
    assert paths and not [path for path in paths if recognise(read_text(path))]


def test_the_specifications_diamond(tmp_path):
    graph = jdl.read(re.search(r"# Filename: diamond[^`]*", specification())[0], "d", Setting(tmp_path)).body
    assert [(n.key, bool(n.pre), bool(n.post)) for n in graph.nodes] == [(k, True, k in "BC") for k in "ABCD"]
    assert [(edges.parents, edges.children) for edges in graph.edges] == [((0,), (1, 2)), ((1, 2), (3,))]


SUBMIT = """\
executable = run.sh
n = $(Process) + 1
arguments = "$INT(n,%03d) '$Fnx(f) $(g:x)' $CHOICE(Step,a,b) $SUBSTR(f,1,2) $REAL(n) $$([1 + 1]) $ENV(HOME:x)"
environment = A=1;B=$RANDOM_INTEGER(1,9,2)
if defined n
  request_memory = 2 GB
else
  include ifexist : list
endif
initialdir = d
output = ../o.$(Cluster)
transfer_input_files = a/, http://example.org/b
transfer_output_remaps = "a = b/; c = file:///d"
requirements = Cpus > 1 && regexp("a", Machine)
+Tag @=end
  "x"
@end
queue 2 f, g from [0:2] (
  a.txt 1
  b.txt 2
)
queue f matching files l*
"""
DAG = """\
JOB A n.sub DIR . NOOP
JOB B {
  executable = $(v)
} DONE
SUBMIT-DESCRIPTION d @=e
  executable = x
@e
FINAL Z d
SPLICE S s.dag
SUBDAG EXTERNAL T s.dag
VARS ALL_NODES APPEND v="a\\"b" +W="1"
SCRIPT DEFER 1 2 DEBUG f ALL PRE A p $JOB
RETRY A 2 UNLESS-EXIT 3
ABORT-DAG-ON B 1 RETURN 2
CATEGORY A c
MAXJOBS c 1
ENV SET A=1
CONFIG list
PARENT A B CHILD S T
"""
GRIDWAY = "EXECUTABLE=x\nNP=2\nTYPE=mpi\nINPUT_FILES=a b, c\nOUTPUT_FILES=d e\nENVIRONMENT=A=1\nSTDIN_FILE=i\n"
PIECES = [
    *"$()[]{}\"'\\=@#,:;|%/*+-. \n\t\0\u00a0\u201c\u00b2\ud800\x85\x1c",
    "$(",
    "..",
    "9" * 30,
    "1e999",
    "mstr9prm",
]


def damaged(text, chance):
    for _ in range(chance.randint(1, 4)):
        at, start = chance.randrange(len(text) + 1), chance.randrange(len(text) + 1)
        piece = chance.choice([chance.choice(PIECES), chance.choice(PIECES), text[start : start + 15], ""])
        text = text[:at] + piece + text[at + chance.choice([0, 0, 1, 5]) :]
    return text


@pytest.mark.parametrize(
    ("read", "sample"),
    [(read_submit, SUBMIT), (read_submit, GRIDWAY), (partial(read_dagman, read_node=jdl.read), DAG)],
    ids=["submit", "gridway", "dagman"],
)
def test_damaged_files_raise_only_jdl_errors(tmp_path, read, sample):
    for name, text in {"list": "a b", "n.sub": "executable = x", "s.dag": "JOB A n.sub"}.items():
        (tmp_path / name).write_text(text)
    chance, accepted = random.Random(1), 0
    for _ in range(600):
        with suppress(JDLError):
            recognise(text := damaged(sample, chance))
            body = read(text, "f", Setting(tmp_path)).body
            for reading in [body] if isinstance(body, jdl.Reading) else [r.template for r in getattr(body, "runs", ())]:
                msgspec.json.decode(msgspec.json.encode(reading.description), type=jdl.JobDescription)
            accepted += 1
    assert 0 < accepted < 600
