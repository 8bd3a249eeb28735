"""Reading DAGMan files."""

import msgspec
import pytest

import jdl
from jdl import JDLError, Setting
from jdl.condor import read_submit
from jdl.groups import Deferred, Edges, Graph, Script

NODE = "executable = /bin/echo\narguments = $(JOB) $(v:)\nqueue $(n:1)\n"


@pytest.fixture
def dag(tmp_path):
    def read(text, files=()):
        for name, content in {"n.sub": NODE, "top.dag": text, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return jdl.read_file(tmp_path / "top.dag")

    return read


def nodes(document):
    return {node.key: node for node in document.body.nodes}


def dependencies(document):
    keys = list(nodes(document))
    return [" ".join([*(keys[n] for n in e.parents), ">", *(keys[n] for n in e.children)]) for e in document.body.edges]


def test_commands_in_any_order_and_case(dag):
    document = dag(
        """
        parent A B child \\
            C D
        Retry A 3 unless-exit 7
        SCRIPT DEFER 4 30 DEBUG pre.log ALL PRE A check.sh $JOB  #1
        script post A tidy.sh $RETURN
        PRE_SKIP A 2
        Abort-Dag-On B -9 RETURN 1
        PRIORITY B -5
        CATEGORY B big
        MAXJOBS big 2
        DONE C
        ENV SET X=1;Y=a b
        CONFIG dag.config
        JOB A n.sub  # first
        NODE B n.sub DIR "sub folder"
        JOB C n.sub
        JOB D absent.sub NOOP
        FINAL Z n.sub
        """,
        {"sub folder/n.sub": NODE, "dag.config": "DAGMAN_MAX_JOBS_SUBMITTED = 4"},
    )
    graph, (a, b, c, d, z) = document.body, document.body.nodes
    assert (document.language, document.type, document.jobs, document.warnings) == ("dagman", "dag", 5, ())
    assert graph.edges == (Edges((0, 1), (2, 3)),)
    assert (graph.limits, graph.max_running, graph.environment) == ({"big": 2}, 4, {"X": "1", "Y": "a b"})
    assert (a.retries, a.unless_exit, a.pre_skip, a.deferred) == (3, 7, 2, Deferred("n.sub"))
    assert (a.pre, a.post) == (Script(("check.sh", "$JOB", "#1"), 4, 30, "pre.log"), Script(("tidy.sh", "$RETURN")))
    assert (b.abort_on, b.abort_return, b.priority, b.category, b.folder) == (-9, 1, -5, "big", "sub folder")
    assert (c.done, d.deferred, z.final) == (True, None, True)
    assert [reading.folder for reading in document.previews] == ["", "sub folder"]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(graph), type=Graph[int]) == graph


def test_variables(dag):
    text = r"""
        JOB A n.sub
        VARS A v="old" path="c:\\a\b" +Tag="\"$(job)\""
        VARS A V = "try $(RETRY)" retry="$(RETRY)"
        VARS A APPEND n="3"
        JOB B n.sub
    """
    document = dag(text)
    defaults = {"V": "try $(RETRY)", "path": r"c:\a\b", "+Tag": '"A"'}
    assert nodes(document)["A"].deferred == Deferred("n.sub", {"n": "3"}, defaults, jobs=3)
    assert (document.jobs, len(document.previews)) == (4, 1)


def test_all_nodes_spares_final_and_splices_and_the_last_word_counts(dag):
    text = "JOB A n.sub\nJOB B n.sub\nFINAL Z n.sub\nSPLICE S s.dag\nRETRY A 1\nRETRY all_nodes 2\nRETRY B 3"
    found = nodes(dag(text, {"s.dag": "JOB A n.sub"}))
    assert {key: node.retries for key, node in found.items()} == {"A": 2, "B": 3, "Z": 0, "S+A": 0}


def test_splices(dag):
    files = {
        "d/s.dag": "JOB X n.sub\nJOB Y n.sub\nSPLICE T t.dag DIR e\nPARENT X CHILD T\n"
        'CATEGORY X own\nCATEGORY Y +all\nMAXJOBS own 1\nMAXJOBS +all 5\nVARS X v="$(JOB)"',
        "d/e/t.dag": "INCLUDE more.dag",
        "d/e/more.dag": "JOB P n.sub DIR ..\nJOB Q n.sub DIR ../..",
        "d/n.sub": NODE,
    }
    text = "MAXJOBS S+own 2\nJOB A n.sub\nSPLICE S s.dag DIR d\nJOB B n.sub\nPARENT A CHILD S\nPARENT S CHILD B"
    document = dag(text, files)
    found = nodes(document)
    assert dependencies(document) == ["S+X > S+T+P S+T+Q", "A > S+X S+Y", "S+Y S+T+P S+T+Q > B"]
    assert [node.folder for node in found.values()] == ["", "d", "d", "d", "", ""]
    assert (found["S+X"].category, found["S+Y"].category) == ("S+own", "+all")
    assert (document.body.limits, found["S+X"].deferred.defaults) == ({"S+own": 2, "+all": 5}, {"v": "S+X"})


def test_inline_descriptions(dag):
    text = "JOB A shared\nJOB B {\n executable = b\n queue 2\n} DIR d\n"
    text += "SUBMIT-DESCRIPTION shared @=e\n\ninput = i\ncmd = a\n@e"
    a, b = dag(text).body.nodes
    assert (b.folder, b.deferred.jobs, b.deferred.line) == ("d", 2, 3)
    reading = read_submit("\n" * (a.deferred.line - 1) + a.deferred.text, a.deferred.file, Setting()).body
    assert reading.description.executable == "./a" and reading.locate("stdin").endswith("top.dag:8:1")


def test_nodes_in_any_language_and_sub_dags(dag):
    files = {
        "mpi.jdl": 'Executable = "sim"; JobType = "MPI"; CPUNumber = 4;',
        "d/inner.dag": 'JOB A n.sub DIR e\nVARS A n="5"',
        "d/e/n.sub": NODE,
    }
    document = dag("JOB M mpi.jdl\nSUBDAG EXTERNAL I inner.dag DIR d", files)
    assert (document.jobs, nodes(document)["I"].deferred) == (6, Deferred("inner.dag", jobs=5))
    assert [(each.description.mpi, each.folder) for each in document.previews] == [(True, ""), (False, "d/e")]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("JOB B later.sub", '"later.sub" does not exist yet'),
        ("SUBDAG EXTERNAL B blank.dag", '"blank.dag" describes no job yet'),
        ("JOB B {\nexecutable = x\nqueue from later.txt\n}", "unless an earlier node or a script writes"),
        ("JOB B {\nexecutable = x\nlog = l\n}\nJOB C {\nexecutable = x\nlog = l\n}", "top.dag:4:1: log is not"),
        ("DOT a.dot UPDATE", "DOT is not honoured"),
        ("SCRIPT HOLD A mail.sh", "SCRIPT HOLD is not honoured"),
        ("PRIORITY A 99999999", "counts as 1,000,000"),
    ],
)
def test_warnings(dag, text, warning):
    (found,) = dag(f"JOB A n.sub\n{text}", {"blank.dag": "# To be written."}).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PARENT A CHILD A", "cycle: A -> A"),
        ("PARENT B CHILD A\nJOB B n.sub\nPARENT A CHILD B", None),
        ("PARENT A CHILD AA", 'there is no node "AA"'),
        ("PARENT A", "needs a parent and a child"),
        ("JOB A n.sub", "already used on line 1"),
        ("SCRIPT POST A check.sh $EXIT_CODES", "$EXIT_CODES is not supported"),
        ("JOB child n.sub", "is a keyword"),
        ("JOB a/b n.sub", "cannot name a node"),
        ("JOB B", "the file is missing; write JOB name file"),
        ("JOB B n.sub DRI d", '"DRI" is not expected'),
        ("JOB B {", "never closed"),
        ("RETRY A many", "must be a whole number"),
        ("RETYR A 1", 'did you mean "RETRY"'),
        ("VARS A v=\u201cx\u201d", "curly quotes"),
        ('VARS A v="x', "sets no variable"),
        ("SCRIPT A pre.sh", "PRE or POST is missing"),
        ("PARENT A CHILD Z\nFINAL Z n.sub", "no parent or child"),
        ("RETRY S 1\nSPLICE S s.dag", "is a splice"),
        ("SPLICE S absent.dag", "does not exist"),
        ("SPLICE S top.dag", "top.dag -> top.dag"),
        ("SUBDAG EXTERNAL S top.dag", "top.dag -> top.dag"),
        ("INCLUDE top.dag", "top.dag -> top.dag"),
        ("SERVICE S n.sub", "SERVICE is not supported"),
        ("REJECT", "not to run"),
    ],
)
def test_refusals_say_what_and_where(dag, text, message):
    with pytest.raises(JDLError) as caught:
        dag(f"JOB A n.sub\n{text}", {"s.dag": "JOB A n.sub"})
    assert caught.value.line == (2 if message else 4)
    assert (message or "A -> B -> A") in caught.value.message


def test_a_fault_in_a_nodes_file_shows_at_once(dag):
    with pytest.raises(JDLError, match=r"bad.sub:2:1: cron_hour .* \(in the node B\)"):
        dag("JOB A n.sub\nJOB B bad.sub", {"bad.sub": "executable = x\ncron_hour = 1\nqueue"})


def test_a_wide_dag_is_the_sum_of_its_lines(dag):
    left, right = ([f"{side}{number}" for number in range(5000)] for side in "ab")
    text = (
        "".join(f"JOB {name} one.sub\n" for name in left + right) + f"PARENT {' '.join(left)} CHILD {' '.join(right)}"
    )
    document = dag(text, {"one.sub": "executable = x\nqueue"})
    assert (document.jobs, len(document.body.edges), len(document.previews)) == (10_000, 1, 1)


@pytest.mark.parametrize(
    ("line", "depth", "message"),
    [
        ("SPLICE {name} {file}", 15, "expands too far"),
        ("INCLUDE {file}", 15, "expands too far"),
        ("SUBDAG EXTERNAL {name} {file}", 17, "jobs in all"),
        ("SPLICE {name} {file}", 25, "nested 20 deep"),
    ],
)
def test_dags_that_expand_too_far(dag, line, depth, message):
    files = {f"{n}": "\n".join(line.format(name=name, file=n + 1) for name in "abcd") for n in range(depth)}
    with pytest.raises(JDLError, match=message):
        dag(files["0"], files | {str(depth): "JOB A n.sub"})


def test_the_last_rescue_file_says_which_nodes_are_done(dag):
    rescues = {"top.dag.rescue001": "DONE C\n", "top.dag.rescue002": "# Rescue DAG file\n\nDONE A\nDONE B\nRETRY C 2\n"}
    document = dag("JOB A n.sub\nJOB B n.sub\nJOB C n.sub", rescues)
    assert [node.done for node in document.body.nodes] == [True, True, False]
    assert "rescue002" in document.warnings[0]
