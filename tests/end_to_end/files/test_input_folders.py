"""Sweeps over a folder of inputs, which is staged or checked once and not for each member."""

from pathlib import Path

import pytest

from muster_testbed.grid import until
from tests.support import trees
from tests.support.harness import oldest_python, require

SITES = pytest.mark.parametrize("site", ["here", "far"])
MEMBERS = 12
LOOK = "find . ! -name . -printf '%p %m %l\\n' | sort; cat data/*"
SPOIL = "cp -p data/1 old; echo X > data/1; touch -r old data/1; rm old data/2; chmod 600 data/3; mv data/4 data/5"


@pytest.fixture
def sweeper(roamer):
    for number in range(40):
        roamer.write(f"data/{number}", f"{number}\n")
    return roamer


def sweep(user, *words, count=MEMBERS):
    job = user.cli("submit", "--array", f"1-{count}", *words).stdout.strip()
    user.finish(job)
    return [f"{job}.{number}" for number in range(1, count + 1)]


def printed(user, members):
    return [user.client.logs(each).decode() for each in members]


@SITES
def test_members_get_the_folder_as_submitted_and_no_new_copy_of_what_none_touched(sweeper, site):
    sweeper.write("task.sh", f"#!/bin/sh\nstat -c '%i %z' data/39; {LOOK}; {SPOIL}; echo $1 | tee data/new > out-$1")
    members = sweep(sweeper, "--site", site, "--input", "data", "--output", "out-{}", "--", "./task.sh", "{}")
    copies, views = zip(*(text.split("\n", 1) for text in printed(sweeper, members)), strict=True)
    assert len(set(views)) == 1
    assert len(set(copies)) <= 3
    assert [(sweeper.folder / f"out-{n}").read_text() for n in (1, MEMBERS)] == ["1\n", f"{MEMBERS}\n"]


@SITES
def test_a_jdl_sweep_keeps_a_large_file_and_brings_home_the_input_that_it_changed(sweeper, site):
    (sweeper.folder / "large").write_bytes(bytes(3 << 20))
    sweeper.write("log", "first\n")
    sweeper.write("task.sh", "#!/bin/sh\nstat -c '%i %z' large; echo $1 >> log")
    sweeper.write(
        "sweep.jdl",
        f"""JobType = "Parametric"; Parameters = {MEMBERS}; Executable = "task.sh"; Arguments = "_PARAM_";
        InputSandbox = {{"task.sh", "large", "log"}}; OutputSandbox = {{"log", "task.sh"}};""",
    )
    job = sweeper.cli("submit", "--site", site, "--dir", "results", "sweep.jdl").stdout.strip()
    assert sweeper.finish(job).state == "done"
    logs = {path.read_text() for path in sweeper.folder.glob("results/*/log")}
    assert logs == {f"first\n{number}\n" for number in range(MEMBERS)}
    assert len(list(sweeper.folder.glob("results/*/task.sh"))) == MEMBERS
    assert len(set(printed(sweeper, [f"{job}.{number}" for number in range(MEMBERS)]))) <= 3


@SITES
def test_a_member_has_its_own_input_alone_and_only_its_new_files_come_back(sweeper, site):
    for number in range(1, MEMBERS + 1):
        sweeper.write(f"own/{number}", f"own {number}\n")
    sweeper.write("task.sh", "#!/bin/sh\ncat own/*; ls data | wc -l; echo $1 > data/made-$1; echo > data/$1")
    members = sweep(sweeper, "--site", site, "--input", "data", "--input", "own/{}", "--", "./task.sh", "{}")
    assert printed(sweeper, members) == [f"own {number}\n40\n" for number in range(1, MEMBERS + 1)]
    texts = {path.name: path.read_text() for path in sweeper.folder.glob("data/*")}
    made = {f"made-{n}": f"{n}\n" for n in range(1, MEMBERS + 1)}
    assert texts == made | {str(n): "\n" if 1 <= n <= MEMBERS else f"{n}\n" for n in range(40)}


@pytest.mark.parametrize(
    "deed", ["echo X > data/7", "ln data/7 other; echo X > other", "touch data/new", "mv data old; mkdir data"]
)
def test_members_stop_running_in_place_as_soon_as_an_input_has_changed(sweeper, deed):
    sweeper.write("unsent", "")
    script = f"test -f unsent && echo in place || cat data/7; if [ {{}} = 4 ]; then {deed}; fi"
    words = ["--site", "here", "--max-running", "1", "--input", "data", "--", "sh", "-c", script, "unsent"]
    members = sweep(sweeper, *words, count=6)
    assert printed(sweeper, members) == ["in place\n"] * 4 + ["7\n"] * 2
    has_changed = ["changed while it ran" in sweeper.client.status(each).reason for each in members]
    assert has_changed == [False, False, False, "touch" not in deed, False, False]


@SITES
def test_inputs_in_a_working_directory_are_put_right_for_the_next_member(sweeper, site, tmp_path):
    script = "cat data/7; if [ {} = 4 ]; then echo X > data/7; fi"
    words = ["--site", site, "--max-running", "1", "--cwd", str(tmp_path / "work"), "--input", "data"]
    assert printed(sweeper, sweep(sweeper, *words, "--", "sh", "-c", script, count=6)) == ["7\n"] * 6


def test_a_missing_output_is_named_once_however_many_inputs_there_are_to_check(user):
    for number in range(100):
        user.write(f"data/{number}", "")
    job = user.cli("submit", "--input", "data", "--output", "absent", "--", "true").stdout.strip()
    assert user.finish(job).reason == "its output sandbox lacks absent"


def test_a_kept_folder_is_removed_once_its_sweep_has_ended(sweeper):
    members = sweep(sweeper, "--site", "here", "--input", "data", "--", "pwd", count=2)
    jobs = Path(printed(sweeper, members)[0].strip()).parent
    assert jobs.name == "jobs"
    until(lambda: not list(jobs.glob("kept-*")), timeout=15)


@SITES
def test_a_jdl_sweep_has_its_common_folder_and_each_members_own_file(sweeper, site):
    for number in range(MEMBERS):
        sweeper.write(f"own/in-{number}", f"own {number}\n")
    sweeper.write("task.sh", "#!/bin/sh\ncat; echo *; ls data | wc -l")
    sweeper.write(
        "sweep.jdl",
        f"""JobType = "Parametric"; Parameters = {MEMBERS}; Executable = "task.sh"; StdInput = "in-_PARAM_";
        InputSandbox = {{"own/in-_PARAM_", "task.sh", "data"}};""",
    )
    job = sweeper.cli("submit", "--site", site, "sweep.jdl").stdout.strip()
    assert sweeper.finish(job).state == "done"
    wanted = [f"own {number}\ndata in-{number} task.sh\n40\n" for number in range(MEMBERS)]
    assert printed(sweeper, [f"{job}.{number}" for number in range(MEMBERS)]) == wanted


@SITES
def test_a_failed_member_keeps_what_it_left_and_the_next_sees_none_of_it(sweeper, site):
    sweeper.write("task.sh", "#!/bin/sh\nls . data | wc -l; echo $1 > data/half; echo $1 > data/1; exit 1")
    members = sweep(
        sweeper, "--site", site, "--input", "data", "--output", "never-{}", "--", "./task.sh", "{}", count=4
    )
    assert len(set(printed(sweeper, members))) == 1
    sweeper.cli("output", members[-1], "--all-files", "--dir", "left", code=None)
    assert trees.texts(sweeper.folder / "left") == {"data/half": "4\n", "data/1": "4\n"}


@pytest.mark.parametrize("place", [[], ["--cwd", "."]], ids=["scratch", "shared"])
def test_python_3_9_keeps_inputs_too(user, place):
    python = require(oldest_python(), "Python 3.9")
    user.configure({"old": {"cpus": 1, "setup": f'exec {python} -I -S pilot.pyz run "$PWD"'}})
    for number in range(20):
        user.write(f"data/{number}", f"{number}\n")
    user.write("task.sh", "#!/bin/sh\nstat -c '%i %z' data/19; cat data/1; test $1 != 2 || echo X > data/1")
    views = printed(user, sweep(user, *place, "--input", "data", "--", "./task.sh", "{}", count=4))
    assert len(set(views)) == 1


def test_a_pilot_that_joins_a_sweep_fetches_ahead_for_the_members_of_a_slice(user, tmp_path):
    """The large file parts the inputs into batches, so the last ones are fetched ahead, for a member that waits."""
    gate, names = tmp_path / "joined", ["a", "b", *"cdefghij"]
    user.configure({"early": {"cpus": 1}, "late": {"cpus": 1, "setup": f"until [ -e {gate} ]; do sleep 0.05; done"}})
    for name in names:
        user.write(name, name * (2 << 20 if name == "b" else 1))
    user.write("task.sh", f"#!/bin/sh\nsleep 0.005; test $1 != 30 || touch {gate}")
    (user.folder / "task.sh").chmod(0o755)
    user.write(
        "sweep.jdl",
        f"""JobType = "Parametric"; Parameters = 300; Executable = "{user.folder}/task.sh"; Arguments = "_PARAM_";
        InputSandbox = {{{", ".join(f'"{name}"' for name in names)}}};""",
    )
    assert user.finish(user.cli("submit", "sweep.jdl").stdout.strip()).state == "done"
    assert "malformed" not in (user.home.path / "jss/log").read_text()


def test_the_path_of_the_submissions_folder_is_rewritten_when_that_is_an_input(roamer):
    roamer.write("x", "")
    words = ["--site", "far", "--input", ".", "--", "echo", str(roamer.folder), str(roamer.folder / "x")]
    assert roamer.cli("run", *words).stdout == ". x\n"
