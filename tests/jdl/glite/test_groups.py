"""Collections and gLite's DAGs."""

import pytest

import jdl
from jdl.groups import Edges, Import, Script, stated_jobs

JOB = '[Executable = "x"]'
ABC = f"a = [description = {JOB}]; b = [description = {JOB}]; c = {JOB}"


def read(text, folder=None):
    return jdl.read(text, "all.jdl", folder and jdl.Setting(folder))


def jobs(document):
    return [reading.description for reading in stated_jobs(document.body)]


def test_a_collection_passes_on_what_its_nodes_lack():
    document = read("""
        Type = "Collection"; JobName = "all"; InputSandbox = {"a", "b"}; Requirements = other.A || other.B;
        CPUNumber = 2; RetryCount = 1; DefaultNodeRetryCount = 5; OutputSandboxBaseDestURI = "file:///out";
        FuzzyRank = true; Colour = 1;
        Nodes = {
          [Executable = "x"; NodeName = "the first"],
          [Executable = "y"; InputSandbox = {"c", root.InputSandbox[1]}; NodeNumber = 3; RetryCount = 0],
          [Executable = "z"; InputSandbox = {root.InputSandbox, "c"}; Requirements = root.Requirements && other.C;
           OutputSandbox = "o"; OutputSandboxDestURI = "file:///elsewhere/o"]
        };""")
    assert (document.type, document.body.name) == ("collection", "all")
    assert [node.key for node in document.body.nodes] == ["the_first", "1", "2"]
    assert [(job.name, job.input_sandbox, job.cpu_number, job.retry_count) for job in jobs(document)] == [
        ("", ("a", "b"), 2, 5),
        ("", ("c", "b"), 3, 0),
        ("", ("a", "b", "c"), 2, 5),
    ]
    assert jobs(document)[2].attributes["requirements"] == "(other.A || other.B) && other.C"
    assert jobs(document)[2].output_destinations == {"o": "file:///elsewhere/o"}
    assert [warning.split(": ")[0] for warning in document.warnings] == ["all.jdl:4:9", "all.jdl:4:27"]


def test_nodes_in_files_of_any_language(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.jdl").write_text('Executable = "a"; Arguments = "$(n)"; InputSandbox = root.InputSandbox;')
    (tmp_path / "sweep.jdl").write_text('Executable = "s"; JobType = "parametric"; Parameters = 4;')
    (tmp_path / "inner.jdl").write_text('Type = "collection"; Nodes = {"sub/a.jdl", [file = "sweep.jdl"]};')
    (tmp_path / "b.sub").write_text("executable = /bin/b\nqueue\n")
    text = """InputSandbox = "in"; Nodes = {
        [file = "sub/a.jdl"; Macros = [n = 7]; Priority = 2], [file = "inner.jdl"], [file = "b.sub"]};"""
    document = read(text, tmp_path)
    assert (document.type, document.jobs) == ("collection", 7)
    assert [(job.executable, job.arguments, job.priority, job.input_sandbox) for job in jobs(document)] == [
        ("a", "7", 2, ("in",)),
        ("a", "$(n)", 0, ("in",)),
        ("s", "", 0, ("in",)),
        ("/bin/b", "", 0, ()),
    ]
    readings = list(stated_jobs(document.body))
    assert {reading.folder for reading in readings} == {""}
    assert readings[2].locate("executable") == f"{tmp_path}/sweep.jdl:1:1"
    assert readings[2].locate("input_sandbox") == "all.jdl:1:1"
    assert document.warnings == (
        "all.jdl:1:1: InputSandbox does not apply to nodes that are not JDL; state it in their own files",
    )


def test_a_collection_written_for_the_folder_above(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/a.jdl").write_text(JOB)
    (tmp_path / "jobs/all.jdl").write_text(f'Nodes = {{[file = "jobs/a.jdl"], {JOB}}};')
    assert [node.job.folder for node in jdl.read_file(tmp_path / "jobs/all.jdl").body.nodes] == ["..", ".."]


@pytest.mark.parametrize(
    ("dependencies", "edges"),
    {
        "{}": [],
        "{a, B}": [((0,), (1,))],
        '{{a, b}, {"b", "c"}, {a, b}}': [((0,), (1,)), ((1,), (2,))],
        "{{{a, b}, c}, {{}, a}}": [((0, 1), (2,))],
        "{{a, {b, c}}}": [((0,), (1, 2))],
        "{{root.nodes.a, {c}}}": [((0,), (2,))],
    }.items(),
)
@pytest.mark.parametrize("form", ["Nodes = [{}]; Dependencies = {};", "Nodes = [{}; dependencies = {}];"])
def test_dependencies(form, dependencies, edges):
    graph = read('Type = "dag";' + form.format(ABC, dependencies)).body
    assert (graph.kind, [node.key for node in graph.nodes]) == ("dag", ["a", "b", "c"])
    assert graph.edges == tuple(Edges(*each) for each in edges)


@pytest.mark.parametrize("throttle", ["max_running_nodes", "Max_nodes_running"])
def test_what_a_dag_says_of_its_nodes(throttle):
    document = read(f"""Type = "dag"; {throttle} = 2; node_retry_count = 1; Nodes = [
        ShallowRetryCount = 4;
        a = [description = {JOB}; node_type = "edg-jdl"; node_retry_count = 3; pre = "p.sh"; pre_arguments = "'x y' z"];
        b = [description = {JOB}; post = "q.sh"; post_arguments = {{"$RETURN"}}]];""")
    a, b = document.body.nodes
    assert (document.body.max_running, a.retries, b.retries, document.warnings) == (2, 3, 1, ())
    assert (a.pre, a.post, b.post) == (Script(("p.sh", "x y", "z")), None, Script(("q.sh", "$RETURN")))
    assert b.job.description.shallow_retry_count == 4


def test_outputs_of_parents_become_imports(tmp_path):
    (tmp_path / "a.jdl").write_text('Executable = "x"; OutputSandbox = {"log", "log", "*.dat"};')
    text = """Type = "dag"; Dependencies = {{a, b}}; Nodes = [
        b = [description = [Executable = "x"; OutputSandbox = "sum";
                            InputSandbox = {"own", root.nodes.A.description.OutputSandbox[2]}]];
        a = [file = "a.jdl"];
        c = [description = [Executable = "x"; InputSandbox = root.nodes.b.OutputSandbox]]];"""
    graph = read(text, tmp_path).body
    assert [(node.imports, node.job.description.input_sandbox) for node in graph.nodes] == [
        ((Import(1, "*.dat"),), ("own",)),
        ((), ()),
        ((Import(0, "sum"),), ()),
    ]
    assert graph.edges == (Edges((1,), (0,)), Edges((0,), (2,)))


def test_a_long_chain():
    size = 2000
    nodes = "".join(f'n{i} = [Executable = "x"; InputSandbox = root.Files[{i}]];' for i in range(size))
    pairs = ",".join(f"{{n{i}, n{i + 1}}}" for i in range(size - 1))
    files = ",".join(f'"f{i}"' for i in range(size))
    graph = read(f"Files = {{{files}}}; Nodes = [{nodes}]; Dependencies = {{{pairs}}}").body
    assert (graph.size, len(graph.edges)) == (size, size - 1)
    assert graph.nodes[-1].job.description.input_sandbox == (f"f{size - 1}",)


def test_an_attribute_repeated_in_a_node_draws_a_warning():
    (warning,) = read('Nodes = {[Executable = "a";\nexecutable = "b"]}').warnings
    assert warning.startswith('all.jdl:2:1: "executable" replaces the value given on line 1')


@pytest.mark.parametrize(
    ("text", "message"),
    {
        f"Nodes = [{ABC}];\nDependencies = {{{{a, b}}, {{b, c}}, {{c, a}}}}": "a cycle: a -> b -> c -> a;",
        f"Nodes = [{ABC}];\nDependencies = {{{{a, d}}}}": 'there is no node "d"',
        f"Nodes = [{ABC}];\nDependencies = {{{{a, b, c}}}}": "which is no pair",
        f"Nodes = [{ABC}];\nDependencies = {{{{a, b-c}}}}": "is not the name of a node",
        f"Nodes = [{ABC};\nA = {JOB}]": 'the node on line 1 is named "A" too',
        'Nodes = {[NodeName = "a"; Executable = "x"],\n[NodeName = a; Executable = "x"]}': 'is named "a" too',
        'Nodes = {\n[NodeName = ".."; Executable = "x"]}': 'cannot be named ".."',
        f"Nodes = [{ABC}]; Dependencies = {{a, b}};\nType = collection": 'write Type = "dag"',
        f"Nodes = [{ABC}];\nType = colection": 'did you mean "collection"',
        "\nType = dag;": "a dag needs Nodes",
        'Executable = "x";\nNodes = 4': "for a number of CPUs write CPUNumber",
        "\nNodes = {}": "Nodes has 0 nodes",
        "Nodes = [\na = []]": 'the node "a" is empty',
        f'Nodes = [a = [file = "a";\ndescription = {JOB}]]': "not both",
        'Nodes = {[\nfile = "absent.jdl"]}': "absent.jdl: cannot read this file",
        'Nodes = {[\nArguments = "1"]}': "the job has no Executable",
        'InputSandbox = {"a"}; Nodes = {[\nInputSandbox = root.InputSandbox[1]]}': "has only 1, counted from 0",
        'InputSandbox = {"a"}; Nodes = {[\nInputSandbox = root.InputSandbx]}': 'did you mean "InputSandbox"',
        f"Nodes = {{{JOB}}};\nRank = root.Rank": "refers to itself through root",
        f'Nodes = [{ABC};\nd = [Executable = "x"; InputSandbox = root.nodes.a.OutputSandbox[0]]]': "lists 0",
        'Nodes = [\na = [Executable = "x"; OutputSandbox = "o"; InputSandbox = root.nodes.a.OutputSandbox]]': "a -> a",
        "\n" + "Nodes = {[" * 21 + JOB[1:-1] + "]}" * 21: "nested 20 deep",
    }.items(),
)
def test_errors(tmp_path, text, message):
    with pytest.raises(jdl.JDLError, match=message) as caught:
        read(text, tmp_path)
    assert (caught.value.file, caught.value.line) == ("all.jdl", 2)


def test_files_that_include_themselves(tmp_path):
    (tmp_path / "a.jdl").write_text('Nodes = {[file = "b.jdl"]};')
    (tmp_path / "b.jdl").write_text('Nodes = {[file = "./a.jdl"]};')
    with pytest.raises(jdl.JDLError, match=r"b\.jdl:1:11: .*includes itself: a\.jdl -> b\.jdl -> a\.jdl"):
        jdl.read_file(tmp_path / "a.jdl")


def test_files_that_multiply_are_refused_without_being_expanded(tmp_path):
    (tmp_path / "0").write_text(JOB)
    for level in range(1, 10):
        (tmp_path / str(level)).write_text("Nodes = {" + ",".join([f'[file = "{level - 1}"]'] * 10) + "};")
    with pytest.raises(jdl.JDLError, match="may have 100,000 jobs"):
        jdl.read_file(tmp_path / "9")


def test_attributes_that_multiply_are_refused_without_being_expanded():
    chain = "".join(f"a{i} = {{{', '.join([f'root.a{i + 1}'] * 10)}}};" for i in range(15))
    with pytest.raises(jdl.JDLError, match="with what root stands for, Rank is too long"):
        read(chain + 'a15 = 1; Nodes = {[Executable = "x"; Rank = root.a0]}')
    with pytest.raises(jdl.JDLError, match="would exceed 67,108,864 characters"):
        read(f'Arguments = "{"x" * 10**6}"; Nodes = {{{",".join([JOB] * 100)}}}')


def test_a_node_takes_bare_words_as_a_job_does(tmp_path):
    job = "Executable = run.sh; JobType = normal; StdOutput = out.txt; OutputSandbox = {out.txt, run-1.log}"
    (tmp_path / "b-1.jdl").write_text(job)
    first = f"[description = [{job}]; pre = fetch.sh; pre_arguments = a.dat]"
    document = read(f"Type = dag; Nodes = [a = {first}; b = [file = b-1.jdl]]", tmp_path)
    assert jobs(document) == [jdl.read_job(job).description] * 2
    assert document.body.nodes[0].pre == Script(("fetch.sh", "a.dat"))


def test_a_bare_word_in_a_node_may_still_be_a_reference():
    document = read("""
        Program = "fit"; Data = "a.csv"; N = 2;
        Nodes = {
          [Executable = root.Program; InputSandbox = {root.Data, "b"}; Arguments = 3*root.N],
          [Executable = Program; InputSandbox = hist.root.gz; Rank = other.FreeCPUs]
        }""")
    assert [(job.executable, job.input_sandbox, job.arguments) for job in jobs(document)] == [
        ("fit", ("a.csv", "b"), "6"),
        ("fit", ("hist.root.gz",), ""),
    ]
    assert jobs(document)[1].attributes["rank"] == "other.FreeCPUs"
