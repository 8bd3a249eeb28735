"""Reading batch scripts. `test_sbatch_comparison.py` holds the same reading against the real sbatch."""

import codecs
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jdl
from jdl import disk
from jdl.glite.writer import write_jdl
from jdl.groups import Dependency
from jdl.jsdl import write_jsdl
from jdl.slurm.identity import finished
from jdl.slurm.options import OPTIONS
from jdl.templates import OWN_ID, filled, member
from muster.files import manifest


def read(*directives, body="true", **setting):
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in directives), body, ""])
    return jdl.read(text, "job.sh", jdl.Setting(**{"environment": {"USER": "ada"}} | setting))


def job(*directives, **options):
    return filled(read(*directives, **options).body.description, {OWN_ID: "42"})


def members(document):
    (run,) = document.body.runs
    return [filled(member(run, index).description, {OWN_ID: "42"}) for index in range(run.count)]


def refusal(*directives, **options):
    with pytest.raises(jdl.JDLError) as caught:
        read(*directives, **options)
    return str(caught.value)


def test_a_script_with_no_directive_has_the_defaults_of_sbatch():
    document = read(arguments=("a b", "$c"))
    found = filled(document.body.description, {OWN_ID: "42"})
    assert (document.language, document.warnings, document.body.inherits_environment) == ("sbatch", (), True)
    assert (found.name, found.stdout, found.stderr) == ("job.sh", "slurm-42.out", "slurm-42.out")
    assert (found.script, found.argv, found.cpus, found.in_place) == ("#!/bin/bash\ntrue\n", ("a b", "$c"), 1, True)


@pytest.mark.parametrize(
    ("directives", "fields"),
    [
        ("-N1 -n2 -c3 --mem-per-cpu=1G", {"cpu_number": 6, "memory": 6144, "mpi": False}),
        ("-N2 --ntasks-per-node=4 -c2 --mem=8G", {"cpu_number": 8, "cpus_per_rank": 2, "hosts": 2, "memory": 2048}),
        ("-N2 --ntasks-per-node=4 --gres=gpu:1", {"cpu_number": 2, "cpus_per_rank": 4, "gpus": 1, "flavour": "plain"}),
        ("--gres=gpu:a100:2 --cpus-per-gpu=4 --mem-per-gpu=10G", {"gpus": 2, "cpu_number": 8, "memory": 20480}),
        ("--gres=gpu", {"gpus": 1}),
        ("--gres=gpu:v100", {"gpus": 1}),
        ("-n3 --gpus-per-task=1", {"gpus": 3, "cpu_number": 3}),
        ("-G2 --ntasks-per-gpu=2", {"gpus": 2, "cpu_number": 4}),
        ("--mem=0 --exclusive", {"memory": None, "whole_nodes": True}),
        ("--exclusive=user", {"whole_nodes": False}),
        ("-t 10 --signal=B:SIGUSR2@90", {"warning_signal": "usr2", "warning_time": 90, "wall_time": 600}),
        ("-t 1 --signal=B:15", {"warning_signal": "term", "warning_time": 30}),
        ("-t 10 --signal=USR1@90", {"warning_signal": "usr1", "warning_time": 90}),
        ("--no-requeue", {"retry_count": 0}),
        ("--no-requeue --requeue", {"retry_count": 3}),
        ("-H --nice=5", {"starts_held": True, "priority": -5}),
        ("--mail-type=ALL --mail-user=a@b.org", {"notify": ("mailto:a@b.org",)}),
        ("--mail-type=fail", {"notify": ("mailto:ada?on=failure",)}),
        ("--mail-user=a@b.org", {"notify": ()}),
        ("-o /dev/null -e err", {"stdout": None, "stderr": "err"}),
        ("-i data/in.txt", {"stdin": "data/in.txt", "input_names": {"data/in.txt": "data/in.txt"}}),
        ("-D /no/such/$x", {"working_directory": "/no/such/$$x", "in_place": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fields(directives, fields):
    found = job(directives)
    assert {name: getattr(found, name) for name in fields} == fields


def test_begin():
    assert job("--begin=now+2hours").start_time == pytest.approx(time.time() + 7200, abs=60)
    assert time.localtime(job("-b 2041-03-04T05:06").start_time)[:5] == (2041, 3, 4, 5, 6)
    assert time.localtime(start := job("-b 4:30pm").start_time)[3:5] == (16, 30) and start > time.time()


def test_an_array_has_its_numbers_in_variables_and_names():
    document = read("--array=3-11:4%2", "-J fit", "-o logs/%x-%A_%3a.out", "-e %j.err")
    assert (document.body.name, document.body.max_running, document.body.key(2)) == ("fit", 2, "11")
    assert document.body.runs[0].parameters(1) == {"item": "7"}
    first, _, last = members(document)
    assert (first.stdout, last.stdout, last.stderr) == ("logs/fit-42_003.out", "logs/fit-42_011.out", "4200011.err")
    wanted = {"JOB_ID": "42", "TASK_ID": "11", "TASK_COUNT": "3", "TASK_MIN": "3", "TASK_MAX": "11", "TASK_STEP": "4"}
    assert {name: last.slurm[f"SLURM_ARRAY_{name}"] for name in wanted} == wanted
    assert [each.stdout for each in members(read("-a 10,2"))] == ["slurm-42_2.out", "slurm-42_10.out"]


def test_patterns_that_wait_for_the_id_or_the_host():
    name = job("-J n%j -o %N_%4j_%u_%x_%%_%2t_%s_%z").stdout
    assert finished(name, "node7") == "node7_0042_ada_n%j_%_00_batch_%z"
    assert job(r"-o a\\%j").stdout == "a%j"


def test_streams_outside_the_folder(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    assert job(f"-o {tmp_path}/run/logs/a").stdout == "logs/a"
    beside = job("-o ../a-%j")
    assert beside.output_destinations == {beside.stdout: f"file://{tmp_path}/a-42"} and "/" not in beside.stdout
    far = read("-o /no/such/a")
    assert far.body.description.stdout == "/no/such/a" and "stays at the job's site" in far.warnings[0]
    moved = read("-D ..", f"-o {tmp_path}/a").body
    assert (moved.folder, moved.description.stdout) == ("..", "a")
    assert moved.description.slurm["SLURM_SUBMIT_DIR"] == str(tmp_path / "run")


def test_a_strangers_script_learns_nothing_of_this_machine(tmp_path):
    with disk.confined(tmp_path):
        found = job(f"-o {tmp_path.parent}/a", "-D .", folder=tmp_path, environment={})
        assert "leads out of the job's folder" in refusal("-o ../a", folder=tmp_path)
    assert not found.output_destinations and found.slurm.keys() == {"SLURM_JOB_ID", "SLURM_CPUS_ON_NODE"}


def test_variables_override_the_script_and_options_override_them():
    environment = {"SBATCH_TIMELIMIT": "7", "SBATCH_JOB_NAME": "b", "SBATCH_MEM_PER_NODE": "50"}
    found = job("-t 5 -J a --mem-per-cpu=9", environment=environment, options={"job-name": "c"})
    assert (found.wall_time, found.name, found.memory) == (420, "c", 50)
    assert refusal(environment={"SBATCH_TIMELIMIT": "x"}).startswith("job.sh: your variable SBATCH_TIMELIMIT cannot")


def test_dependencies():
    assert read("-d afterok:1:2_3,afternotok:4,5,after:6_*,singleton").after == (
        *(Dependency("1"), Dependency("2.3"), Dependency("4", "failed"), Dependency("5", "ended")),
        *(Dependency("6", "started"), Dependency("", "singleton")),
    )


SUBMITTER = {"N": "3$", "STEPS": "9", "UNREAD": "1", "PATH": "/mine", "HOME": "/me", "SCRATCH": "/big"}
SUBMITTER |= {"API_TOKEN": "t", "DB": "postgres://me:pw@db/x", "MAX_TOKENS": "5"}
READS = 'echo "${N:-1}" $((STEPS + 1)) $PATH $HOME $SCRATCH $API_TOKEN $DB $MAX_TOKENS # $UNREAD'


def test_only_harmless_variables_that_the_script_reads_travel():
    document = read(body=READS, environment=SUBMITTER)
    found = document.body.description
    assert found.environment == {"N": "3$$", "STEPS": "9", "MAX_TOKENS": "5"} and found.slurm["SCRATCH"] == "/big"
    assert [warning.split()[2] for warning in document.warnings] == ["API_TOKEN", "DB"]


@pytest.mark.parametrize(
    ("export", "variables", "inherits"),
    [
        ("NONE", {}, False),
        ("API_TOKEN,ABSENT,A=b=c", {"API_TOKEN": "t", "A": "b=c"}, False),
        ("ALL,N=4,UNREAD", {"N": "4", "UNREAD": "1"}, True),
    ],
)
def test_export(export, variables, inherits):
    reading = read(f"--export={export}", body="echo $N", environment=SUBMITTER).body
    assert (reading.description.environment, reading.inherits_environment) == (variables, inherits)


SITES = {
    "a": {"Partition": "short", "Account": "p1", "Features": ["intel", "ib"]},
    'b"': {"Partition": "long,gpu", "Account": "p1", "QOS": "high", "Features": "amd,a100"},
    "c": {},
}


@pytest.mark.parametrize(
    ("directives", "chosen", "ignored"),
    [
        ("-p gpu", ['b"'], []),
        ("-p short,long", ["a", 'b"'], []),
        ("-A P1 -q high", ['b"'], []),
        ("-p short -q high", ["a"], ["--qos"]),
        ("-p nowhere -A p2 -C knl", list(SITES), ["--partition", "--account", "--constraint"]),
        ("-C intel&ib", ["a"], []),
        ("-C [(intel&opa)*2|amd]", ['b"'], []),
        ("--gres=gpu:a100:1", ['b"'], []),
        ("-M c", ["c"], []),
    ],
)
def test_the_choice_of_sites(directives, chosen, ignored):
    ads = {name: jdl.ClassAd.from_values({"Name": name} | values) for name, values in SITES.items()}
    document = read(directives, sites=lambda: ads)
    wanted = jdl.parse_expression(document.body.description.attributes.get("requirements", "true"))
    assert [name for name, ad in ads.items() if jdl.parse("[]").evaluate_expression(wanted, ad) is True] == chosen
    assert [warning.split()[1] for warning in document.warnings] == ignored


@pytest.mark.parametrize(
    ("directive", "message"),
    {
        "--tiem=5": '9: sbatch has no option "--tiem"; did you mean "--time"?',
        "--cpus=2": '9: "--cpus" may be --cpus-per-gpu or --cpus-per-task',
        "-t 2h": '9: --time cannot be "2h": write MINUTES',
        "--mem=1.5G": '9: --mem cannot be "1.5G"',
        "--mem=99999T": "9: --mem makes 104,856,551,424 MB",
        "--mem=1G --mem-per-cpu=1G": "18: --mem-per-cpu cannot be used with --mem",
        "--job-name = a": '22: "a" is no option',
        '-J "a': '12: this " is never closed',
        "-J \u201ca\u201d": "12: this directive has curly quotes",
        "\u2013-time=5": '9: "\u2013-time=5" begins with a typographic dash',
        "--time": "9: --time has no value",
        "-a 5-1": '9: --array cannot be "5-1"',
        "-w node1": "9: --nodelist is not supported; put it in",
        "--gres=lscratch:10": '9: --gres cannot be "lscratch:10": of generic',
        "-d aftercorr:1": '9: --dependency cannot be "aftercorr:1"',
        "-d afterok:$FIRST": "9: --dependency cannot be",
        "-d afterok:1?afterok:2": "9: --dependency cannot be",
        "--open-mode=append -o all.log": "9: --open-mode cannot append",
        "--signal=B:KILL": "9: --signal cannot be",
        "-C a&": '9: --constraint cannot be "a&"',
        "hetjob": "9: Muster runs no heterogeneous job",
    }.items(),
    ids=ascii,
)
def test_refusals_name_the_place_and_the_option(directive, message):
    assert refusal(directive, "-n 1").startswith(f"job.sh:2:{message}")


@pytest.mark.parametrize(
    "body",
    ["srun ./a", "time /usr/bin/srun a", 'RUN="srun -n 2"', "echo $(srun a)", "echo a; srun b", "${RUN:-srun} a"],
)
def test_the_tasks_of_a_script_that_starts_them_may_lie_anywhere(body):
    job = next(read("-n4 -c2 --mem-per-cpu=50 --gpus-per-task=1", body=body).samples()).description
    assert (job.mpi, job.flavour, job.hosts, job.same_site) == (True, "plain", None, False)
    assert (job.cpu_number, job.cpus_per_rank, job.memory, job.gpus) == (4, 2, 100, 1)


@pytest.mark.parametrize(
    ("directive", "body"),
    [("-n4", "echo srun; make -j4"), ("-n4 -N1", "srun a"), ("-n4 --gres=gpu:1", "mpirun a"), ("-c4", "srun a")],
)
def test_other_scripts_have_one_node(directive, body):
    job = next(read(directive, body=body).samples()).description
    assert (job.mpi, job.cpus) == (False, 4)


def test_other_commands_of_slurm():
    assert "scontrol requeue would act on a job of Slurm's" in refusal(body="trap 'scontrol requeue $SLURM_JOB_ID' 10")
    assert [each.split()[1] for each in read(body="sbatch next.sh\nsacct -j 1").warnings] == ["sbatch", "sacct"]
    mentions = '# srun a\necho "no srun; here" srun\n./my-srun srun.log $srun\nmpirun ./a # srun'
    assert read("-n2", body=mentions).warnings == ()


def test_a_no_break_space_among_commands_draws_a_warning():
    assert read(body="ls\u00a0-l").warnings[0].startswith("job.sh:2:3: this is a no-break space")
    assert read("-c\u00a02", body="echo '1\u00a0m' # 2\u00a0m").warnings == ()


def test_lines_that_sbatch_would_not_read_draw_a_warning():
    document = read("-J a", body="  #SBATCH -J b\n#PBS -N c\n##SBATCH -J d\n# SBATCH -J e\ntrue\n#SBATCH -J f")
    assert document.body.description.name == "a"
    assert [each.split(":")[1] for each in document.warnings] == ["3", "8", "4"]
    assert read(body="cat <<END\n#SBATCH -J f\nEND").warnings == ()


@pytest.mark.parametrize("body", ["N=3;", "output=a\ninput=b", "executable=./a.out\n$executable", "job a b"])
def test_a_script_is_not_taken_for_a_description(body):
    assert read(body=body).language == "sbatch"


def test_a_description_is_not_taken_for_a_script():
    assert jdl.read("#!/bin/sh\nexecutable = a\nqueue").language == "submit"
    assert jdl.read('#SBATCH -n 2\nExecutable = "a";').language == "jdl"
    with pytest.raises(jdl.JDLError, match="make its first line #!/bin/bash"):
        jdl.read("#SBATCH -n 2\n./a")


def test_a_script_keeps_its_bytes_but_not_an_editors_line_ends(tmp_path):
    def script(data):
        (tmp_path / "job").write_bytes(data)
        found = jdl.read_file(tmp_path / "job").body.description
        assert found.cpus == 2
        return manifest.decode(found.script).encode(errors="surrogateescape")

    plain = "#!/bin/sh\n#SBATCH -c 2\necho caf\u00e9\u00a0 | tr -d '\r'\n"
    assert script(plain.encode("latin-1")) == plain.encode("latin-1")
    windows = plain.replace("\n", "\r\n")
    for data in (plain.encode(), codecs.BOM_UTF8 + windows.encode(), windows.encode("utf-16")):
        assert script(data) == plain.encode()


VALUES = st.sampled_from(["", "0", "1", "999999", "1-2", "a", "gpu:9999", "%9j%a", "../x", "B:10@0", "(", "25:61", ","])


@given(st.lists(st.tuples(st.sampled_from(sorted(OPTIONS)), VALUES | st.text(max_size=8)), max_size=4))
def test_any_directives_give_a_valid_job_or_an_error(options):
    with suppress(jdl.JDLError):
        for reading in read(*(f"--{name}={value}" for name, value in options)).samples():
            found = reading.description
            assert msgspec.json.decode(msgspec.json.encode(found), type=jdl.JobDescription) == found


@pytest.mark.parametrize("write", [write_jdl, write_jsdl])
@pytest.mark.parametrize("directives", ["-c2 -t5 --mem=1G -A a$b", "-a 1-9:4%2 -o %x_%2a", "-a 1,5", "-N2 -n4"])
def test_conversion_keeps_the_job_and_warns_of_the_rest(write, directives):
    def jobs(document):
        found = members(document) if document.jobs > 1 else [filled(document.body.description, {OWN_ID: "42"})]
        return [msgspec.structs.replace(each, attributes={}) for each in found]

    body = '  printf "%s\\n" "$N" $(date) \\\n\t$SCRATCH'
    original = read(directives, body=body, environment={"N": "3", "SCRATCH": "/a$b"}, folder=Path())
    text, warnings = write(original)
    assert jobs(jdl.read(text)) == jobs(original)
    assert any("--max-running 2" in each for each in warnings) == ("%2 " in directives)
    assert any("present values of your N, SCRATCH" in each for each in warnings)
    with pytest.raises(jdl.JDLError, match="cannot say that a job waits"):
        write(replace(original, after=(Dependency("1"),)))
