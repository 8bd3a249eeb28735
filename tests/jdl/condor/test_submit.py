"""What the commands of a submit description become."""

import os
import subprocess
from pathlib import Path

import pytest

import jdl
from jdl import JDLError, Reading, Setting
from jdl.condor import read_submit, recognise
from jdl.templates import OWN_ID, member


def read(text, folder=Path(), **setting):
    return read_submit(text, "job.sub", Setting(folder, **setting))


def job(text="", **setting):
    return read(f"executable = run.sh\n{text}\nqueue", **setting).body.description


def test_a_usual_file():
    document = read(
        """
        Universe   = vanilla
        Executable = fit.py
        Arguments  = "--title 'two words'"
        input      = data/in.txt
        output     = logs/out.txt
        error      = /dev/null
        transfer_input_files  = model.bin, tables/, https://example.org/x.tar
        transfer_output_files = results/best.csv, plots
        transfer_output_remaps = "best.csv = kept/first.csv; plots = sftp://example.org/plots"
        environment = "A=1 B='$HOME x'"
        RequestCpus = 4
        request_memory = 1.5 GB
        priority = -3
        max_retries = 2
        JobBatchName = "fits"
        +Project = "cells"
        queue
        """
    )
    assert (document.language, document.type, document.warnings) == ("submit", "job", ())
    assert document.body.description == jdl.JobDescription(
        executable="./fit.py",
        ships_executable=True,
        name="fits",
        argv=("--title", "two words"),
        stdin="data/in.txt",
        stdout="logs/out.txt",
        input_sandbox=("model.bin", "tables/", "https://example.org/x.tar", "data/in.txt"),
        input_names={"tables/": "."},
        output_sandbox=("results/best.csv", "plots", "logs/out.txt"),
        output_names={"results/best.csv": "kept/first.csv"},
        output_destinations={"plots": "sftp://example.org/plots"},
        environment={"A": "1", "B": "$$HOME x"},
        cpu_number=4,
        memory=1536,
        priority=-3,
        failure_retries=2,
        htcondor_ad={"ProcId": "0", "JobUniverse": "5"},
        attributes={"project": '"cells"', "cpunumber": "4", "requestcpus": "4", "requestmemory": "1536"},
    )
    assert document.body.locate("input_sandbox") == "job.sub:8:9"


@pytest.mark.parametrize(
    ("text", "in_place", "collects"),
    [
        ("", True, True),
        ("should_transfer_files = NO", True, True),
        ("should_transfer_files = IF_NEEDED", False, True),
        ("transfer_input_files = a", False, True),
        ("transfer_output_files = a", False, False),
        ('transfer_output_files = ""', False, False),
        ("universe = scheduler\ntransfer_input_files = a", True, True),
    ],
)
def test_where_a_job_runs_and_what_comes_back(text, in_place, collects):
    assert (job(text).in_place, job(text).collects_new_files) == (in_place, collects)


def test_only_the_executable_is_not_looked_for_in_initialdir(tmp_path):
    reading = read("executable = run.sh\ninitialdir = runs/a\ninput = in\nqueue", tmp_path).body
    assert (reading.folder, reading.description.executable, reading.description.stdin) == (
        "runs/a",
        "../../run.sh",
        "in",
    )


def test_the_users_own_program_is_sent_and_the_systems_is_not(tmp_path):
    (tmp_path / "mine").touch()
    for text, executable, ships in [
        (f"executable = {tmp_path}/mine", "./mine", True),
        ("executable = /bin/sh", "/bin/sh", False),
        ("executable = /usr/bin/env\ntransfer_executable = true", os.path.relpath("/usr/bin/env", tmp_path), True),
        ("executable = python3\ntransfer_executable = false", "python3", False),
    ]:
        found = job(text, folder=tmp_path)
        assert (found.executable, found.ships_executable) == (executable, ships)


def test_a_stream_outside_the_folder_is_delivered_there(tmp_path):
    found = job("output = ../a b.txt\nerror = ../a b.txt", folder=tmp_path / "sub")
    assert found.output_sandbox == (found.stdout,) == (found.stderr,)
    assert found.output_destinations == {found.stdout: f"file://{tmp_path}/a%20b.txt"}


def test_paths_are_kept_on_request():
    found = job("preserve_relative_paths = true\ntransfer_input_files = a/b\ntransfer_output_files = c/d")
    assert (found.input_names, found.output_names) == ({"a/b": "a/b"}, {})


def test_output_destination():
    found = job("transfer_output_files = r/a\noutput = o\noutput_destination = https://example.org/d/")
    assert found.output_destinations == {"r/a": "https://example.org/d/a", "o": "https://example.org/d/o"}


@pytest.mark.parametrize(
    ("text", "megabytes"),
    [("512", 512), ("512m", 512), ("2GB", 2048), ("100 KB", 1), ("2 * 1024", 2048), ("Base + 1\n+Base = 7", 8)],
)
def test_memory(text, megabytes):
    assert job(f"request_memory = {text}").memory == megabytes


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ('requirements = OpSys == "LINUX" && Arch == "X86_64" && HasFileTransfer', True),
        ("request_memory = 10\nrequirements = Memory >= 4000 && TARGET.Memory > RequestMemory", True),
        ("request_memory = 9000\nrequirements = Memory >= 9000", False),
        ('requirements = TARGET.Cpus >= MY.Least && Machine != "slow"\n+Least = 8', True),
        ("requirements = Cpus > 8", False),
        ("universe = local", False),
    ],
)
def test_requirements_are_about_sites(text, matches):
    site = jdl.parse('Name = "lab"; Kind = "slurm"; OpSys = "LINUX"; Arch = "X86_64"; Memory = 8000; CPUsPerNode = 8')
    assert jdl.parse(";".join(map("=".join, job(text).attributes.items()))).accepts(site) is matches


def test_the_parallel_universe():
    found = job("universe = parallel\nmachine_count = 3\nrequest_cpus = 2\noutput = out.$(Node)")
    assert (found.mpi, found.cpu_number, found.cpus_per_rank, found.stdout) == (True, 3, 2, "out.0")
    script = f"{found.setup}; echo $_CONDOR_PROCNO/$_CONDOR_NPROCS"
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"PMI_RANK": "1"}) == b"1/3\n"
    found = job("universe = parallel\nmachine_count = 2\nexecutable = openmpiscript\narguments = sim -v")
    assert (found.executable, found.argv, found.flavour) == ("./sim", ("-v",), "openmpi")


def test_getenv(monkeypatch):
    for name in ("LAB_A", "LAB_B", "LAB_SECRET", "MUSTER_JOB_ID"):
        monkeypatch.setenv(name, "$1")
    assert job("getenv = LAB_*, !*SECRET\nenvironment = LAB_B=2").environment == {"LAB_A": "$$1", "LAB_B": "2"}
    everything = job("getenv = True").environment
    assert "LAB_SECRET" in everything and "MUSTER_JOB_ID" not in everything
    assert job("getenv = false").environment == {}


def test_the_cluster_is_numbered_late_unless_it_is_given():
    late, given = job("output = $(ClusterId).out"), job("output = $(ClusterId).out", defaults={"Cluster": "7"})
    assert (late.stdout, late.numbered, given.stdout, given.numbered) == (f"{OWN_ID}.out", True, "7.out", False)
    assert not job("log = $(Cluster).log").numbered


def test_a_dags_variables_come_before_or_after_the_files():
    text = "a = file\nb = file\narguments = $(a) $(b) $(c) $(JOB)"
    found = job(text, defaults={"JOB": "N", "a": "early", "c": "early"}, macros={"B": "$(b)+late", "+X": "1"})
    assert (found.argv, found.attributes["x"]) == (("file", "file+late", "early", "N"), "1")


def test_a_variable_may_be_called_as_a_commands_synonym_is():
    found = job('env = test\narguments = "$(args) $(env)"', macros={"args": "'a b'"})
    assert (found.argv, found.environment) == (("a b", "test"), {})


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("log = a.log", "job.sub:2:1: log is not honoured"),
        ("notification = Complete", "add notify_user"),
        ("reqest_memory = 5", 'unknown command "reqest_memory", which no macro uses; did you mean "request_memory"?'),
        ("arguments = $(nothing)", 'the macro "nothing" is not defined'),
        ("requirements = HasCVMFS", 'reads "HasCVMFS"'),
        ("arguments = a \u2018b c\u2019", "curly quotes"),
        ("universe = standard", "read as vanilla"),
        ("queue\narguments = late", 'job.sub:3:1: what follows the last "queue"'),
    ],
)
def test_warnings(text, warning):
    document = read(f"executable = x\n{text}")
    assert len(document.warnings) == 1 and warning in document.warnings[0]
    assert document.body.warnings == document.warnings


def test_what_asks_for_nothing_draws_no_warning():
    assert not read("executable = x\nnotification = NEVER\nrequest_gpus = 0\nhold = false\nqueue").warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("universe = docker", "universe = docker needs an image; add docker_image"),
        ("universe = vanila", 'cannot be "vanila"'),
        ("container_image = library://a", "Muster cannot fetch an image of that kind"),
        ("+SingularityImage = a.sif", "+SingularityImage must be text in double quotes"),
        ("cron_Hour = 1", "cron_Hour is not supported"),
        ("output = out.$$(OpSys)", "$$() in output, which is filled in"),
        ("queue x in $$(OpSys)", '"$$(OpSys)", which is filled in'),
        ("arguments = $$(Op Sys)", "names no attribute"),
        ("executable = bin/$$(Arch)/sim", "among the files of one folder"),
        ("include command : ls", "output of a command is not supported"),
        ("include : ls |", "output of a command is not supported"),
        ("queue x from ls |", "queue from a command"),
        ("arguments = \u201ca b\u201d", "curly quotes"),
        ('arguments = "a \'b"', "never closed"),
        ('arguments = a"b', "stray double quote"),
        ("environment = A", "sets no variable"),
        ("request_memory = lots", "request_memory must be a whole number"),
        ("request_cpus = 0", "from 1 to"),
        ("requirements = (a", "not a ClassAd expression"),
        ("requirements = regexq(a, b)", "unknown function"),
        ("transfer_input_files = s3://a/b", '"s3" URLs are not supported'),
        ("transfer_input_files = osdf:///a/b?recursive", "recursive is not supported; name each file"),
        ('transfer_output_remaps = "a = osdf:///a/b"', "can only be a job's inputs"),
        ("transfer_output_files = ../a", "outside the job's folder"),
        ("universe = parallel", "needs machine_count"),
        ("arguments = $(Node)\nuniverse = parallel\nmachine_count = 2", "_CONDOR_PROCNO"),
        ("arguments = $INT(Cluster)", "not known before submission"),
        ("queu 5", 'did you mean "queue"?'),
        ("queue x in (", "never closed"),
        ("queue many", "not a number of jobs"),
        ("queue x matching *.absent", "queues no job"),
        ("if true", "never closed"),
        ("else", 'belongs to no "if"'),
        ("error : stop", 'says: "stop"'),
    ],
)
def test_refusals_say_what_and_where(text, message):
    with pytest.raises(JDLError) as caught:
        read(f"executable = x\n{text}")
    assert str(caught.value).startswith("job.sub:2:1: ") and message in caught.value.message


def test_a_misspelt_executable():
    with pytest.raises(JDLError, match=r'1:1: unknown command "exectuable"; did you mean "executable"'):
        read("exectuable = x\nqueue")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("executable = a\nqueue", "submit"),
        ("# one; two;\n\nQUEUE 2", "submit"),
        ("executable = a\narguments = 1", "submit"),
        ('executable = "a"\noutput = o', "submit"),
        ("executable = a\nenvironment = A=1;B=2;\n", "submit"),
        ("priority = 5\nexecutable = a\nqueue", "submit"),
        ("include : common.sub", "submit"),
        ("include common.dag", "dagman"),
        ("# c\n  parent A child B", "dagman"),
        ("JOB A {\nexecutable = a\nqueue\n}", "dagman"),
        ("JBO A a.sub\nJOB B b.sub", "dagman"),
        ('Executable = "x";', None),
        ('Executable = "x"', None),
        ('Executable = x; Arguments = "1"', None),
        ('Priority\n = 5;\nExecutable = "x";\nQueue = "short";', None),
        ("Executable = x\nStdOutput = out", None),
        ("[\nexecutable = x\n]", None),
        ("<a>\nqueue\n</a>", None),
        ("", None),
    ],
)
def test_recognition(text, language):
    assert recognise(text) == language


def test_a_gridway_template():
    text = 'NAME=a\nEXECUTABLE=sim\nARGUMENTS="-n 3"\nINPUT_FILES=p.1 p, q\nOUTPUT_FILES=r r.${JOB_ID}\nDEADLINE=1:00'
    document = jdl.read(text, "a.jt", Setting(defaults={"Cluster": "4"}))
    found = document.body.description
    assert (found.name, found.arguments, found.ships_executable) == ("a", "-n 3", True)
    assert (found.input_sandbox, found.input_names) == (("p.1", "q"), {"p.1": "p"})
    assert (found.output_sandbox, found.output_names) == (("stdout.4", "stderr.4", "r"), {"r": "r.4"})
    assert "DEADLINE is not honoured" in document.warnings[0]
    with pytest.raises(JDLError, match="GridWay's WRAPPER is not supported"):
        jdl.read(f"{text}\nWRAPPER=w")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_however_the_file_was_saved(tmp_path, encoding):
    clean = "executable = x\narguments = caf\u00e9 \\\n $(a)\nqueue a in (\n1\n)\n"
    (tmp_path / "job").write_bytes(clean.replace("\n", "\r\n").replace(" ", "\u00a0").encode(encoding))
    reading = jdl.read_file(tmp_path / "job").body
    assert isinstance(reading, Reading) and reading.description.argv == ("caf\u00e9", "1")


def test_the_example():
    folder = Path(__file__).parents[3] / "examples/htcondor"
    document = jdl.read_file(folder / "collatz.sub")
    first = member(document.body.runs[0], 0).description
    assert (document.jobs, document.warnings, first.stdout) == (3, (), "longest-00.txt")
    assert subprocess.check_output([first.executable, *first.argv], cwd=folder) == b"97 takes 118 steps\n"


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        '+JobFlavour = "workday"': 28800,
        "+JobFlavour = espresso": 1200,
        '+JobFlavour = "nextweek"\n+MaxRuntime = 90': 90,
        "MY.RequestRuntime = 6*60*60": 21600,
        "+MaxWallTimeMins = 30\nallowed_execute_duration = 7200": 1800,
    }.items(),
)
def test_a_pools_own_time_limit_is_the_wall_time(text, seconds):
    assert job(text).wall_time == seconds


def test_a_comment_after_a_value():
    commented = """
        universe = vanilla # the usual
        request_memory = "2 GB"  #lots
        transfer_input_files = a#1.dat, "b #2.dat", c # the "data"
        +Project = "x # y" # ours
    """
    plain = 'request_memory = 2048\ntransfer_input_files = a#1.dat, "b #2.dat", c\n+Project = "x # y"'
    assert job(commented) == job(plain)
    assert job(commented).input_sandbox == ("a#1.dat", "b #2.dat", "c")
    assert job("arguments = 1 # seed").argv == ("1", "#", "seed")


@pytest.mark.parametrize("queue", ["2", "x in a b", "x in (a, b)", "x from list", "x in ( # first\na\nb\n)"])
def test_a_comment_after_queue(queue, tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    assert read(f"executable = x\nqueue {queue} # 1) the inputs", tmp_path).jobs == 2


@pytest.mark.parametrize(
    ("text", "warning"),
    {
        "arguments = 1 # seed": 'arguments keeps what follows "#"',
        "n = 3 # count\noutput = out.$(n)": 'n keeps what follows "#"',
        "arguments = $ENV(DATA)": 'your variable "DATA" is not set',
        '+JobFlavour = "brunch"': "+JobFlavour gives no time",
    }.items(),
)
def test_what_is_unlikely_to_be_meant_draws_a_warning(text, warning):
    (found,) = read(f"executable = x\n{text}\nqueue", environment={}).warnings
    assert found.startswith(f"job.sub:2:1: {warning}")


def test_a_sum_over_the_jobs_own_attributes():
    (run,) = read("executable = x\n+Seed = $(Process) + 5\narguments = $$([Seed * 2])\nqueue 3").body.runs
    assert [member(run, index).description.argv for index in range(3)] == [("10",), ("12",), ("14",)]
    assert job("output = o.$$([ProcId + 1])").stdout == "o.1"
    for text in ("+Seed = 5\narguments = $$([TARGET.Seed])", "+Seed = Memory\narguments = $$([Seed ?: 1])"):
        assert job(text).argv == tuple(job(text).site_values)
