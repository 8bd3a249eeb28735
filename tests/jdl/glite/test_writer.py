"""Writing JDL that reads back to the same jobs."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

import jdl
from jdl.errors import Source
from jdl.glite.writer import write_jdl
from jdl.groups import Column, Deferred, Edges, Graph, Import, Node, Run, Script, Sweep
from jdl.jsdl import write_jsdl
from jdl.templates import OWN_ID, mark, member
from tests.support.corpora import corpus

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)

PIECES = ["a", " ", "'", '"', "\\", "$", "é", "\n", "\u00a0", "%s", "%n", "_PARAM_", "_P1_", "//", "#", ";", "]"]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
names = texts.map(lambda text: "f" + text.replace("/", ""))
templates = st.lists(st.sampled_from(["a", " ", "'", '"', "\\", "$$", "${HOME}", "="]), max_size=5).map("".join)


def reading(folder="", **fields):
    return jdl.Reading(jdl.JobDescription(**{"executable": "app", **fields}), (), Source("", "job"), {}, folder)


@st.composite
def readings(draw):
    usual = {"executable": names, "input_sandbox": st.lists(names, max_size=2, unique=True).map(tuple)}
    usual["output_sandbox"] = st.lists(names | st.just("std.out"), max_size=2, unique=True).map(tuple)
    optional = {
        **dict.fromkeys(["name", "setup", "epilogue_arguments"], texts),
        **dict.fromkeys(["stdout", "working_directory", "folder"], names),
        **dict.fromkeys(["in_place", "collects_new_files", "ships_executable", "whole_nodes"], st.booleans()),
        **dict.fromkeys(["retry_count", "shallow_retry_count", "failure_retries", "priority"], st.integers(0, 20)),
        **dict.fromkeys(["wall_time", "rank_patience"], st.floats(0.001, 1e6)),
        "environment": st.dictionaries(st.sampled_from(["A", "a", "B_1"]), templates),
        "attributes": st.just({"rank": "-other.Load * Weight", "weight": "2"}),
    }
    fields = draw(st.fixed_dictionaries(usual, optional=optional))
    fields |= draw(st.fixed_dictionaries({"arguments": texts}) | st.fixed_dictionaries({"argv": st.tuples(texts)}))
    fields |= draw(
        st.sampled_from([{}, {"cpu_number": 4}, {"mpi": True, "flavour": "plain", "cpu_number": 6, "hosts": 3}])
    )
    if fields["output_sandbox"] and draw(st.booleans()):
        fields["output_names"] = {fields["output_sandbox"][0]: draw(names)}
        fields["output_destinations"] = {fields["output_sandbox"][-1]: "https://example.org/in/"}
    if fields["input_sandbox"] and draw(st.booleans()):
        fields["input_names"] = {fields["input_sandbox"][0]: draw(names)}
    return reading(**fields)


@st.composite
def sweeps(draw):
    numbers = st.builds(
        Column, start=st.integers(-5, 5), step=st.integers(-2, 3), length=st.integers(1, 4), width=st.integers(0, 3)
    )
    lists = st.builds(Column, st.lists(texts, min_size=1, max_size=3).map(tuple), stride=st.integers(1, 2))
    columns = tuple(draw(st.lists(numbers | lists, max_size=2)))
    template = draw(readings())
    words = " ".join([*map(mark, range(len(columns))), OWN_ID])
    job = structs.replace(template.description, prologue_arguments=words, numbered=True)
    return Sweep((Run(replace(template, description=job), draw(st.integers(1, 6)), columns),))


@st.composite
def graphs(draw, bodies):
    keys = draw(
        st.lists(
            st.sampled_from(["a", "B.1", "0", "true", "root", "dependencies"]), min_size=1, max_size=3, unique=True
        )
    )
    kind, nodes, edges = draw(st.sampled_from(["dag", "collection"])), [], []
    for place, key in enumerate(keys):
        body, imports = draw(bodies), ()
        if kind == "dag" and place:
            edges.append(Edges(tuple(range(place)), (place,)))
            imports = tuple(
                Import(0, name) for name in (nodes[0].job.description.output_sandbox if nodes[0].job else ())
            )
        job, group = (body, None) if isinstance(body, jdl.Reading) else (None, body)
        pre = draw(st.none() | st.tuples(st.just("pre.sh"), texts).map(Script))
        nodes.append(Node(key, job, group, imports=imports, pre=pre, retries=draw(st.integers(0, 2))))
    return Graph(kind, tuple(nodes), tuple(edges), draw(texts), draw(st.integers(0, 2)))


def meaning(body):
    """All but how the jobs were spelt."""
    if isinstance(body, Sweep):
        return [meaning(member(run, index)) for run in body.runs for index in range(run.count)]
    if isinstance(body, Graph):
        nodes = tuple(structs.replace(node, job=meaning(node.job or node.group), group=None) for node in body.nodes)
        return structs.replace(body, nodes=nodes)
    kept = {key: text for key, text in body.description.attributes.items() if key in ("requirements", "rank", "weight")}
    return structs.replace(body.description, attributes=kept), body.folder


@seeded
@given(readings() | sweeps() | graphs(readings() | sweeps() | graphs(readings())))
def test_what_is_written_reads_back(body):
    text, warnings = write_jdl(jdl.Document("jdl", body))
    assert warnings == []
    assert meaning(jdl.read(text).body) == meaning(body)


def test_a_sweep_of_glite_stays_one():
    text = """[
  JobType = "Parametric";
  Parameters = 1000000;
  ParameterStart = 1;
  Executable = "fit";
  Arguments = "--seed _PARAM_";
  WallTime = 60;
  Requirements = other.Memory > Need;
  need = 512;
]
"""
    assert write_jdl(jdl.read(text)) == (text, [])


def test_a_submit_file():
    document = jdl.read("executable = /bin/echo\narguments = $(size) $(Process)\nqueue 2 size in (S, L)\n")
    assert meaning(jdl.read(write_jdl(document)[0]).body) == meaning(document.body)


def test_a_sweep_of_unlike_jobs_becomes_a_collection():
    text, (warning,) = write_jdl(jdl.Document("submit", Sweep((Run(reading()), Run(reading(cpu_number=2))))))
    assert "written as a collection" in warning
    assert [(node.key, node.job.description.cpus) for node in jdl.read(text).body.nodes] == [("0", 1), ("1", 2)]


def test_nodes_of_dagman_stay_in_their_files(tmp_path):
    (tmp_path / "a.sub").write_text("executable = /bin/echo\narguments = $(JOB) $(word)\nqueue\n")
    document = jdl.read('JOB A a.sub\nVARS A word="hello"\nPRIORITY A 3\n', setting=jdl.Setting(tmp_path))
    text, warnings = write_jdl(document)
    assert jdl.read(text, setting=jdl.Setting(tmp_path)).body.nodes[0].job.description.argv == ("A", "hello")
    assert ["PRIORITY" in warnings[0], "when the DAG is submitted" in warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("A"), 'NOOP, which the node "A" has'),
        (Node("A", deferred=Deferred("a.sub"), final=True), "FINAL"),
        (Node("A", deferred=Deferred("a.sub"), abort_on=0), "ABORT-DAG-ON"),
        (Node("A", deferred=Deferred("a.dag", text="queue")), "written within the node"),
        (Node("A", reading(), pre=Script(("x",), defer_code=1)), "DEFER"),
        (Node("A", reading(environment={"A-B": "1"})), "cannot name a variable"),
        (Node("A", reading(hosts=2, cpu_number=2)), "cannot say a job with mpi"),
    ],
)
def test_what_jdl_cannot_say(node, message):
    with pytest.raises(jdl.JDLError, match=message):
        write_jdl(jdl.Document("dagman", Graph("dag", (node,))))


def test_files_of_other_authors():
    paths = [path for path in corpus("jdl/**/*") if path.name not in ("integration.jdl", "dag2.jdl")]
    for path in paths:
        document = jdl.read_file(path)
        text, warnings = write_jdl(document)
        back = jdl.read(text).body
        assert meaning(document.body) == ([meaning(node.job) for node in back.nodes] if warnings else meaning(back)), (
            path
        )


@pytest.mark.parametrize("write", [write_jdl, write_jsdl])
@pytest.mark.parametrize("queue", ["queue", "queue 3"])
def test_writing_out_the_submitters_variables_draws_a_warning(write, queue):
    def warnings(lines):
        setting = jdl.Setting(environment={"TOKEN": "secret", "A": "1", "B": "2"})
        _, found = write(jdl.read(f"executable = x\n{lines}\n{queue}", "job.sub", setting))
        return [warning.partition(",")[0] for warning in found if "getenv" in warning]

    assert warnings("getenv = true\nenvironment = A=3") == [
        "job.sub: getenv is written as the present values of 2 of your variables"
    ]
    assert warnings("environment = A=3") == []
