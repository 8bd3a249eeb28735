"""What a command with `array`, `each`, `csv` or `commands` becomes, and the options that override a file."""

import json
import subprocess
from string import Template

import pytest

from jdl.arrays import read_array
from jdl.groups import Dependency
from muster import Command, InvalidJob, JobFile
from muster.submission.prepare import Preparation
from tests.support.members import member_work

HOSTILE = [
    "a b",
    "$(touch pwned)",
    "`touch pwned`",
    "it's",
    'say "no"',
    "x; touch pwned",
    "*",
    "$HOME",
    "a\\",
    "",
    "-n",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def members(command, warnings=None):
    preparation = Preparation()
    sweep = preparation.work(command)
    if warnings is not None:
        warnings += preparation.warnings
    (run,) = sweep.runs
    return [member_work(run, index, sweep.key(index)) for index in range(run.count)]


def printed(work):
    job = work.description
    environment = {name: Template(value).safe_substitute() for name, value in job.environment.items()}
    return subprocess.check_output([job.executable, *job.argv], env=environment | {"PATH": "/usr/bin:/bin"}, text=True)


@pytest.mark.parametrize(
    ("text", "numbers", "limit"),
    [("1-3", [1, 2, 3], 0), ("0-9:4%2", [0, 4, 8], 2), ("9, 1,5-6,1", [1, 5, 6, 9], 0), ("7", [7], 0)],
)
def test_an_arrays_numbers_are_its_members_ids(text, numbers, limit):
    sweep = Preparation().work(Command(["echo", "{}"], array=text))
    assert ([int(sweep.key(place)) for place in range(sweep.size)], sweep.max_running) == (numbers, limit)
    assert [number for number in range(12) if sweep.place_of(str(number)) is not None] == numbers


@pytest.mark.parametrize("text", ["", "3-1", "1-5:0", "1..5", "-1", "1-5%", "a", "1-9999999999", "1-999999,0-999999"])
def test_a_bad_array_is_refused_with_advice(text):
    with pytest.raises(ValueError, match=r"write numbers|lowest first|split it"):
        read_array(text)


def test_leading_zeros_are_refused_where_a_placeholder_would_lose_them():
    with pytest.raises(InvalidJob, match="would be 1, not 001"):
        members(Command(["echo", "s{}"], array="001-003"))
    assert len(members(Command(["true"], array="001-003"))) == 3
    assert [printed(work) for work in members(Command(["echo", "{}"], array="0,100%02"))] == ["0\n", "100\n"]


def test_placeholders_fill_parts_of_words_and_other_braces_stay(folder):
    (folder / "t.csv").write_text("Name,Rate\nx y,0.5\nz,2\n")
    words = ["p", "--name={NAME}", "{rate}/{#}", "{print $1}", "${rate}", "{a,b}", "d = {}"]
    first, _ = members(Command(words, csv="t.csv", name="fit {name}", environment={"R": "{rate}"}))
    assert first.description.argv == ("--name=x y", "0.5/0", "{print $1}", "${rate}", "{a,b}", "d = {}")
    assert (first.description.name, first.description.environment["R"]) == ("fit x y", "0.5")
    assert json.loads(first.description.environment["MUSTER_ITEM"]) == {"Name": "x y", "Rate": "0.5"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"argv": ["p", "{rte}"]}, 'did you mean "rate"'),
        ({"argv": ["p", "{ rate }"]}, 'did you mean "rate"'),
        ({"argv": ["p", "{}"]}, "the table has {name}, {rate}"),
        ({"argv": ["p"], "outputs": "{seed}.txt"}, "{seed} names no column"),
        ({"argv": ["p"], "outputs": "{name}.txt"}, r't.csv:3: the output "../up.txt" is not within'),
        ({"argv": ["p"], "inputs": "{name}.in"}, r't.csv:2: the input file "a.in" does not exist'),
        ({"argv": ["p"], "array": "1-2"}, "either --array or --csv"),
    ],
)
def test_a_sweep_that_cannot_be_right_is_refused(folder, options, message):
    (folder / "t.csv").write_text("name,rate\na,1\n../up,2\n")
    with pytest.raises(InvalidJob, match=message):
        members(Command(csv="t.csv", **options))


@pytest.mark.parametrize(
    "script",
    [
        "printf '%s|' {}",
        "printf '%s|' \"{}\"",
        "printf '%s|' '{}'",
        'printf %s "$(printf "%s|" {})"',
        "# it's a comment\n(printf '%s|' {})",
        "n=$((1 << 2)); printf '%s|' \"\"{}''",
        "printf '%s|' \"$MUSTER_ITEM\"",
    ],
)
@pytest.mark.parametrize("shell", [["sh", "-c"], ["bash", "-o", "pipefail", "-ec"], ["env", "A=1", "bash", "-c"]])
def test_no_shell_reads_a_value(folder, shell, script):
    assert [printed(work) for work in members(Command([*shell, script], each=HOSTILE))] == [f"{v}|" for v in HOSTILE]
    assert not (folder / "pwned").exists()


@pytest.mark.parametrize(
    "script", ["echo $(( {} + 1 ))", "cat <<END\n{}\nEND", "echo `echo {}`", "eval echo {}", "sh -c 'echo {}'"]
)
def test_where_a_value_could_not_be_kept_from_the_shell_only_plain_ones_go(script):
    assert printed(members(Command(["sh", "-c", script], each=[1, 2]))[1]) in ("2\n", "3\n")
    with pytest.raises(InvalidJob, match="give it as an argument"):
        members(Command(["sh", "-c", script], each=["a[$(touch pwned)]"]))


def test_a_line_of_a_commands_file_is_shell_text_with_no_placeholders(folder):
    (folder / "todo").write_text("echo {} $((1 + 1))\n\n# later\necho $MUSTER_INDEX | tr 1 x\n")
    assert [printed(work) for work in members(Command(commands="todo"))] == ["{} 2\n", "x\n"]


def test_shared_inputs_are_listed_once_and_whole_paths_become_names(folder):
    for name in ("lib/a", "lib/b", "x.txt", "y[1].txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    paths = [folder / "x.txt", folder / "y[1].txt"]
    command = Command(["gzip", "{}"], each=paths, inputs=["lib", "{}"], outputs="{}.gz")
    assert len(Preparation().work(command).runs[0].template.inputs) == 3
    _, second = members(command)
    assert [each.name for each in second.inputs] == ["lib/", "lib/a", "lib/b", "y[1].txt"]
    assert second.description.output_sandbox == ("y[1].txt.gz",)


@pytest.mark.parametrize(
    ("argv", "options", "in_scratch"),
    [
        (["python", "fit.py"], {"outputs": "out-{}"}, False),
        (["python", "fit.py"], {"outputs": "out-{}", "inputs": "fit.py"}, True),
        (["python", "fit.py"], {"outputs": "out"}, True),
        (["python", "fit.py"], {"outputs": "out-{}", "checkpoint": "state"}, True),
        (["python", "fit.py"], {"outputs": "out-{}", "checkpoint": "state-{}"}, True),
        (["python", "fit.py"], {"outputs": "out-{}", "dir": "results"}, True),
        (["python", "fit.py"], {}, False),
        (["python", "fit.py"], {"inputs": "fit.py"}, True),
        (["sh", "-c", "echo {} > fit.py"], {}, True),
        (["sh", "-c", "cat *.py"], {}, False),
        (["sh", "-c", "echo {} >> log"], {}, False),
    ],
)
def test_members_run_in_place_only_if_they_must(folder, argv, options, in_scratch):
    (folder / "fit.py").write_text("")
    first, _ = members(Command(argv, array="1-2", **options))
    assert first.in_scratch is in_scratch
    assert not in_scratch or "fit.py" not in argv or [each.name for each in first.inputs] == ["fit.py"]


@pytest.mark.parametrize("argv", [["grep", "{}"], ["sh", "-c", 'echo "{}" > out']])
@pytest.mark.parametrize(("value", "in_scratch"), [("n*", True), ("[n]otes[1]", True), ("notes[1]", False)])
def test_a_value_names_a_file_only_letter_for_letter(folder, argv, value, in_scratch):
    (folder / "notes[1]").write_text("")
    (folder / "notes1").write_text("")
    assert members(Command(argv, each=["a", value]))[0].in_scratch is in_scratch


@pytest.mark.parametrize("option", [{"dir": "results"}, {"checkpoint": "state"}])
@pytest.mark.parametrize(("path", "in_scratch"), [("lib/fit.py", True), ("lib", False)])
def test_a_command_leaves_its_folder_only_if_what_it_names_can_go_along(folder, option, path, in_scratch):
    (folder / "lib").mkdir()
    (folder / "lib/fit.py").write_text("")
    work = Preparation().work(Command(["python", path], **option))
    assert (work.in_scratch, "lib/fit.py" in [each.name for each in work.inputs]) == (in_scratch, in_scratch)


@pytest.mark.parametrize(("argv", "warning"), [(["gzip", "{}", "{.}.gz"], "{.} stays"), (["gzip"], "has no {}")])
def test_habits_from_gnu_parallel_draw_a_warning(argv, warning):
    members(Command(argv, each=["a.txt"]), warnings := [])
    assert [warning in each for each in warnings] == [True]


def test_a_command_in_one_word_is_refused():
    with pytest.raises(InvalidJob, match="sh -c"):
        members(Command(["gzip {}"], each=["a.txt"]))


def test_an_array_may_be_a_list():
    assert [work.description.argv for work in members(Command(["p", "{}"], array=[3, 8]))] == [("3",), ("8",)]


def test_options_become_attributes(folder):
    options = {"cwd": ".", "setup": "ml R", "retry": 2, "checkpoint": "state", "after": 7, "after_any": ["8.1"]}
    work = Preparation().work(Command(["p"], **options, set={"memory": "2G", "Environment": "A=1"}, name="mine"))
    job = work.description
    assert (job.working_directory, job.setup, job.name, job.memory) == (str(folder), "ml R", "mine", 2048)
    assert (job.failure_retries, job.grows_limits, job.checkpoint_files) == (2, True, ("state",))
    assert (job.environment, work.after) == ({"A": "1"}, (Dependency("7"), Dependency("8.1", "ended")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"Memroy": 1}, 'did you mean "Memory"'),
        ({"Parameters": 3}, "write it in a JDL file"),
        ({"LogLevel": "x"}, "no effect"),
        ({"CPUNumber": "many"}, "CPUNumber"),
        ({"InputSandbox": "a.txt"}, "with --input"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(InvalidJob, match=message):
        Preparation().work(Command(["p"], set=settings))


@pytest.mark.parametrize(
    "text",
    [
        'Executable = "/bin/x"; Memory = 1; Arguments = "_PARAM_"; Parameters = {"a", "b"}; OutputSandbox = "o";',
        "executable = /bin/x\nrequest_memory = 1\narguments = $(item)\ntransfer_output_files = o\nqueue item in a b",
    ],
)
def test_options_override_a_file_whose_members_keep_their_parameters(folder, text):
    (folder / "job").write_text(text)
    (folder / "extra").write_text("")
    destination = {"OutputSandboxBaseDestURI": "https://example.org/out"}
    options = {"memory": "1G", "cpus": 2, "inputs": "extra", "name": "n", "max_running": 1, "dir": "d"}
    sweep = Preparation().work(JobFile("job", **options, set=destination))
    work = member_work(sweep.runs[0], 1, "1")
    assert (sweep.name, sweep.max_running, sweep.runs[0].parameters(1)) == ("n", 1, {"item": "b"})
    assert (work.description.memory, work.description.cpus, [each.name for each in work.inputs]) == (1024, 2, ["extra"])
    assert (work.deliver_to, work.member_folder) == (str(folder / "d"), "1")
    assert work.description.output_destinations == {"o": "https://example.org/out/"}
