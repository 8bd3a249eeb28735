"""What would give a wrong result if it were ignored or misread is honoured, or refused by name."""

import pytest

import jdl
from jdl import JDLError, Setting
from jdl.condor import read_submit
from jdl.glite.writer import write_jdl
from jdl.jsdl import write_jsdl
from jdl.templates import OWN_ID, member


def jobs(text, **setting):
    body = read_submit(f"executable = x\n{text}\n", "job.sub", Setting(**setting)).body
    if isinstance(body, jdl.Reading):
        return [body.description]
    return [member(run, index).description for run in body.runs for index in range(run.count)]


def job(text, **setting):
    (found,) = jobs(text, **setting)
    return found


def matches(description, site):
    return jdl.parse(";".join(map("=".join, description.attributes.items()))).accepts(jdl.parse(site))


@pytest.mark.parametrize(
    ("attribute", "command"),
    {
        '+TransferOutput = ""': 'transfer_output_files = ""',
        'transfer_output_files = c\nMY.TransferOutput = "a,b"': "transfer_output_files = a, b",
        "transfer_output_files = c\n+TransferOutput = undefined": "",
        '+TransferInput = strcat("a", ",b")': "transfer_input_files = a, b",
        '+TransferOutputRemaps = "a=b"': 'transfer_output_remaps = "a=b"',
        """+Arguments = "'a b' \\"c" """: """arguments = "'a b' ""c" """,
        'environment = B=2\n+Environment = "A=1"': "environment = A=1",
        "request_cpus = 2\n+RequestCpus = 3": "request_cpus = 3",
        "+JobPrio = 4": "priority = 4",
        "+Requirements = Cpus > 2": "requirements = Cpus > 2",
        '+WhenToTransferOutput = "ON_SUCCESS"': "when_to_transfer_output = ON_SUCCESS",
        "+AllowedExecuteDuration = 60": "allowed_execute_duration = 60",
    }.items(),
)
def test_an_attribute_overrides_its_command(attribute, command):
    assert job(attribute) == job(command)


@pytest.mark.parametrize(
    "line",
    [
        *(f'+{name} = "x"' for name in ("ContainerOS", "WantDockerImage")),
        *(f'MY.{name} = "x"' for name in ("WantOS", "REQUIRED_OS", "Cmd", "Iwd", "Out", "Args", "PostCmd")),
        *(f"+{name} = true" for name in ("WantDocker", "IsNoopJob", "SendCredential", "OnExitHold")),
        *(f"+{name} = 5" for name in ("JobStatus", "JobUniverse", "SuccessCheckpointExitSignal", "CronHour")),
        *(f"{name} = 0" for name in ("cron_minute", "deferral_window")),
        *(f"{name} = 1" for name in ("concurrency_limits", "max_materialize", "request_licences", "skip_if_dataflow")),
        "+TransferOutput = result",
        "on_exit_remove = false",
        "on_exit_remove = NumJobStarts >= 3",
        "on_exit_hold = time() - JobStartDate < 600",
        "retry_until = NumJobStarts > 1",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(line):
    with pytest.raises(JDLError) as caught:
        job(line)
    assert str(caught.value).startswith(f"job.sub:2:1: {line.split()[0]}")


def test_other_attributes_are_kept():
    text = '+WantGPULab = true\n+REQUIRED_OS = "any"\n+WantDocker = false\n+Hold = 1\nrequest_n = 2\n+N = $(request_n)'
    assert job(text).attributes.keys() >= {"wantgpulab", "hold", "n"}


@pytest.mark.parametrize(
    ("text", "retries", "final"),
    [
        ("retry_until = 3", 2, (3,)),
        ("max_retries = 5\nretry_until = ExitCode > Most\n+Most = 253", 5, (254, 255)),
        (
            "max_retries = 1\non_exit_remove = ExitCode =?= 0 || ExitSignal =?= 11\non_exit_hold = ExitCode == 2",
            1,
            (-11, 2),
        ),
        ("on_exit_remove = (ExitBySignal == False && ExitCode == 0) || NumJobStarts > 3", 0, ()),
        ("max_retries = 3\non_exit_remove = true", 0, ()),
    ],
)
def test_which_failures_are_retried(text, retries, final):
    assert (job(text).failure_retries, job(text).final_exit_codes) == (retries, final)


@pytest.mark.parametrize(
    ("text", "cpus", "memory"),
    [
        ("request_memory = 1000 * RequestCpus", 1, 1000),
        ("request_memory = 1000 * MY.RequestCpus\nrequest_cpus = 4 * RequestGPUs\nrequest_gpus = 2", 8, 8000),
        ("request_cpus = RequestMemory / 1024\nrequest_memory = 3 GB", 3, 3072),
        ("request_memory = 500 * (NumJobStarts + 1)", 1, 500),
    ],
)
def test_a_request_may_read_another(text, cpus, memory):
    assert (job(text).cpu_number, job(text).memory) == (cpus, memory)


def test_a_new_executable_begins_a_cluster_with_names_of_its_own():
    found = jobs("output = $(Cluster).$(Process)\nqueue 2\nexecutable = y\nqueue\nexecutable = y\nqueue")
    assert [each.stdout.replace(OWN_ID, "42") for each in found] == ["42.0", "42.1", "429001.0", "429001.1"]


@pytest.mark.parametrize(
    "text",
    [
        "shell = cd $(pwd)/x",
        "shell = $(line)\nqueue line from (\nls\nls\ncd $(pwd)/x\nls\n)",
        "arguments = $(line)\nqueue line from (\n-C $(pwd)/x\n)",
    ],
)
def test_a_shells_command_is_not_dropped(text):
    with pytest.raises(JDLError, match=r'"\$\(pwd\)".* write \$\(DOLLAR\)\(pwd\)'):
        jobs(text)
    assert "$(pwd)/x" in " ".join(each.argv[-1] for each in jobs(text.replace("$(pwd)", "$(DOLLAR)(pwd)")))


def listed(tmp_path, text):
    (tmp_path / "list").write_text(text)
    return [each.name for each in jobs("batch_name = <$(a)><$(b)>\nqueue a,b from list", folder=tmp_path)]


@pytest.mark.parametrize(
    ("text", "cause"),
    {
        "x;1\ny;2": "semicolons",
        "1,5;2\n2,5;3": "semicolons",
        "my file;1": "semicolons",
        "x|1": "bars",
        "A,B\nx,1": "header",
        "x,1\n,\n": "holds no value",
        "# name dose\nx,1": "holds no values",
        "sep=,\nx,1": "holds no values",
        "x,1,\ny,2,": "ends each row with a comma",
        '"x","1"': "quotes around every value",
        '"my file",1': "within its quotes",
        "x,1\nmy file,2": "only the last value may hold a space",
        "my file\t1": "only the last value may hold a space",
    }.items(),
)
def test_a_table_that_would_be_split_wrongly_is_refused(tmp_path, text, cause):
    with pytest.raises(JDLError, match=f'job.sub:3:1: the list "list" .*{cause}'):
        listed(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "names"),
    {
        "x, make; make test\ny, cd a; ls": ["<x><make; make test>", "<y><cd a; ls>"],
        "x A=1;B=2": ["<x><A=1;B=2>"],
        "x 1,2\ny 3,4": ["<x><1,2>", "<y><3,4>"],
        "x\t1 2\r\n\r\ny": ["<x><1 2>", "<y><>"],
    }.items(),
)
def test_the_last_value_takes_the_rest(tmp_path, text, names):
    assert listed(tmp_path, text) == names


@pytest.mark.parametrize(
    ("text", "site", "is_match"),
    [
        ("arguments = $$(Data)", 'Data = "/d"', True),
        ("arguments = $$(Data)", "", False),
        ("arguments = $$(Data:/d) $$(Cpus) $$([ClusterId + TARGET.Memory])\nlog = $$(Data)", "", True),
        ("arguments = $$([A ?: B])", "B = 1", True),
        ("arguments = $$([A ?: B])\nrequirements = true || false", "", False),
    ],
)
def test_a_job_matches_only_where_its_values_are_defined(text, site, is_match):
    assert matches(job(text), site) is is_match


@pytest.mark.parametrize("write", [write_jdl, write_jsdl])
@pytest.mark.parametrize(
    "text",
    [
        "request_memory = 100\nrequirements = Memory >= 1000",
        "request_memory = 100\n+Fits = Memory >= 1000 && Cpus > 1\nrequirements = Fits",
        "request_gpus = 1\npriority = 1\nrequirements = GPUs > 1 && Priority > 1",
        "request_memory = 9000\n+Memory = 1000\nrequirements = TARGET.Memory >= MY.Memory",
        '+Site = "elsewhere"\n+CPUTime = 1000\nrequirements = Site != Name && TARGET.Memory >= CPUTime',
        "allowed_job_duration = 5\nrequirements = isUndefined(MY.WallTime) && WallTime > 5",
    ],
)
def test_a_converted_job_matches_the_same_sites(write, text):
    large = 'Name = "a"; Memory = 4000; CPUsPerNode = 4; GPUs = 2; Priority = 2; WallTime = 9'
    small = 'Name = "b"; Memory = 500; CPUsPerNode = 1; GPUs = 1; Priority = 0; WallTime = 1'
    document = jdl.read(f"executable = x\n{text}\nqueue")
    for each in (document, jdl.read(write(document)[0])):
        assert [matches(each.body.description, site) for site in (large, small)] == [True, False]


def test_setup_still_comes_before_a_prologue_in_jsdl():
    document = jdl.read('Executable = "/bin/a"; Setup = "module load b"; Prologue = "/bin/c";')
    assert jdl.read(write_jsdl(document)[0]).body.description.setup == "module load b"


def test_a_converted_dag_keeps_its_clusters_apart_and_its_limits(tmp_path):
    (tmp_path / "n.sub").write_text("executable = x\noutput = $(Cluster)\narguments = $(v:)\nqueue")
    text = "JOB A n.sub\nJOB B n.sub\nCATEGORY ALL_NODES c\nMAXJOBS c 1\n"
    graph = jdl.read(write_jdl(jdl.read(text, setting=Setting(tmp_path)))[0], setting=Setting(tmp_path)).body
    assert (graph.max_running, [n.job.description.stdout for n in graph.nodes]) == (1, [f"{OWN_ID}0", f"{OWN_ID}1"])
    with pytest.raises(JDLError, match="give a node RETRY"):
        write_jdl(jdl.read(f'{text}VARS A v="$(RETRY)"', setting=Setting(tmp_path)))


SWEEP = '[NodeName = "B"; Executable = "x"; JobType = "parametric"; Parameters = 3; Arguments = "_PARAM_"]'
NESTED = '[NodeName = "B"; Type = "collection"; Nodes = {[NodeName = "x.y"; Executable = "x"]}]'


@pytest.mark.parametrize(
    ("text", "names", "free"),
    [
        (f'Nodes = {{{SWEEP}, [NodeName = "NAME"; Executable = "x"]}}', ["B.0", "B.2.x"], ["B.3", "B.00", "B.x"]),
        (f'Nodes = {{[NodeName = "NAME"; Executable = "x"], {NESTED}}}', ["B.x.y", "B.x"], ["B.y", "b.x.y"]),
        ("JOB B two.sub\nJOB NAME one.sub", ["B.1"], ["B.2"]),
        ("JOB B one.sub\nSUBDAG EXTERNAL S inner.dag\nJOB NAME one.sub", ["S.A"], ["B.0", "S.a"]),
        ("SPLICE S inner.dag\nJOB NAME one.sub", ["S+A", "S+A.0"], ["S.A", "S+a"]),
    ],
)
def test_no_two_members_have_one_id(tmp_path, text, names, free):
    files = {"one.sub": "executable = x\nqueue", "two.sub": "executable = x\nqueue 2", "inner.dag": "JOB A two.sub"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    for name in free:
        assert jdl.read(text.replace("NAME", name), setting=Setting(tmp_path)).jobs > 1
    for name in names:
        with pytest.raises(JDLError) as caught:
            jdl.read(text.replace("NAME", name), setting=Setting(tmp_path))
        assert caught.value.line and f'"{name}"' in caught.value.message


@pytest.mark.parametrize("line", ["AncestorDepth = 2", 'SoftwarePackages = "DaVinci.v1"', "NodesCollocation = true"])
def test_jdl_that_changes_what_a_job_reads_is_refused(line):
    with pytest.raises(JDLError, match=f"{line.split()[0]} is not supported"):
        jdl.read(f'Executable = "x"; {line};')


def test_a_node_in_another_language_is_not_run_without_what_stands_beside_its_file(tmp_path):
    (tmp_path / "a.sub").write_text("executable = x\nqueue")
    with pytest.raises(JDLError, match="Arguments cannot change a node whose file is not JDL"):
        jdl.read('Nodes = {[file = "a.sub"; Arguments = "1"]}', setting=Setting(tmp_path))


def test_jsdl_that_would_read_or_replace_the_wrong_file_is_refused():
    def read(element):
        application = "<Application><POSIXApplication><Executable>/bin/a</Executable></POSIXApplication></Application>"
        return jdl.read(f"<JobDefinition><JobDescription>{application}{element}</JobDescription></JobDefinition>")

    with pytest.raises(JDLError, match="MountSource is not supported"):
        read('<Resources><FileSystem name="D"><MountSource>h:/d</MountSource></FileSystem></Resources>')
    target = "<CreationFlag>append</CreationFlag><Target><URI>b</URI></Target>"
    with pytest.raises(JDLError, match="CreationFlag append with a Target is not supported"):
        read(f"<DataStaging><FileName>a</FileName>{target}</DataStaging>")


def test_values_from_the_site_leave_a_sweep_one_template():
    text = "executable = x\narguments = $$([Cpus * $(Process)]) $$([ProcId + Slots]) $$(OpSys)\nqueue 1000000"
    (run,) = jdl.read(text).body.runs
    assert "Cpus * 7" in member(run, 7).description.site_values.values()
