"""Sweeps from the command line, chains, and finding out what failed, on a local site and an ssh host."""

from collections import Counter

import pytest

from muster import Command

SITES = pytest.mark.parametrize("site", ["here", "far"])


def files(user):
    paths = (path for path in user.folder.rglob("*") if path.is_file())
    return {str(path.relative_to(user.folder)): path.read_text().strip() for path in paths}


def submit(user, *words):
    return user.cli("submit", *words).stdout.strip()


@SITES
@pytest.mark.parametrize(
    "declared", [[], ["--output", "own-{}", "--output", "sub/same"]], ids=["undeclared", "declared"]
)
def test_outputs_land_side_by_side_and_equal_names_in_folders(roamer, site, declared):
    roamer.write("task.sh", "#!/bin/sh\nmkdir -p sub; echo $1 > own-$1; echo $1 > sub/same")
    roamer.cli("run", "--site", site, "--array", "4-12:4", *declared, "--", "./task.sh", "{}")
    wanted = {name: n for n in ("4", "8", "12") for name in (f"own-{n}", f"{n}/sub/same")}
    assert {name: text for name, text in files(roamer).items() if name != "task.sh"} == wanted


@SITES
def test_each_file_gets_its_own_member_from_a_pipe(roamer, site):
    for name in ("data/a b.txt", "data/$c.txt"):
        roamer.write(name, name)
    words = ["--site", site, "--each", "-", "--input", "{}", "--output", "{}.copy", "--", "cp", "{}", "{}.copy"]
    roamer.cli("run", *words, input="./data/a b.txt\n\n" + f"{roamer.folder}/data/$c.txt\n")
    assert [files(roamer)[f"{name}.copy"] for name in ("data/a b.txt", "data/$c.txt")] == [
        "data/a b.txt",
        "data/$c.txt",
    ]


@SITES
@pytest.mark.parametrize("declared", [[], ["--output", "part-{}"]], ids=["undeclared", "declared"])
def test_a_chain_passes_on_files_that_do_not_exist_yet_or_are_stale(roamer, site, declared):
    roamer.write("part-1", "stale")
    first = submit(roamer, "--hold", "--site", site, "--array", "1-2", *declared, "--", "sh", "-c", "echo {} > part-{}")
    each = ["--array", "1-2", "--input", "part-{}", "--output", "twice-{}"]
    second = submit(
        roamer, "--site", "far", "--after", first, *each, "--", "sh", "-c", "cat part-{} part-{} > twice-{}"
    )
    third = submit(roamer, "--site", site, "--after", second, "--input", "twice-*", "--", "sh", "-c", "cat twice-*")
    unnamed = submit(roamer, "--site", "far", "--after", second, "--", "ls")
    assert f"waiting for job {first}" in roamer.cli("why", second).stdout
    roamer.cli("release", first)
    roamer.cli("wait", third, unnamed)
    assert (roamer.client.logs(third), roamer.client.logs(unnamed)) == (b"1\n1\n2\n2\n", b"twice-1\ntwice-2\n")
    assert "scratch" not in roamer.client.status(third).reason


def step(user, site, script, *words):
    return submit(user, "--site", site, *words, "--", "sh", "-c", script)


@SITES
def test_a_job_gets_the_newest_of_what_the_whole_chain_wrote(roamer, site):
    for name in "ab":
        roamer.write(name, "stale")
    first = step(roamer, site, "echo first | tee a > b", "--hold")
    second = step(roamer, "far", "echo second > b", "--after", first)
    third = step(roamer, "far", "cat a b", "--after", second, "--input", "a", "--input", "b")
    roamer.cli("release", first)
    assert (roamer.finish(third).state, roamer.client.logs(third)) == ("done", b"first\nsecond\n")


@SITES
@pytest.mark.parametrize("sweep", [[], ["--array", "1-1", "--output", "mid", "--output", "log"]])
def test_a_childs_output_replaces_its_parents(roamer, site, sweep):
    parent = step(roamer, site, "echo parent | tee log > mid", "--hold", *sweep)
    child = step(roamer, "far", "echo child > log", "--after", parent, "--input", "mid")
    roamer.cli("release", parent)
    assert (roamer.finish(child).state, files(roamer)) == ("done", {"log": "child", "mid": "parent"})


def test_a_file_that_its_user_changed_after_the_parent_ended_is_the_one_sent(roamer):
    roamer.finish(parent := step(roamer, "far", "echo parent > conf"))
    roamer.write("conf", "edited")
    roamer.finish(child := step(roamer, "far", "cat conf", "--after", parent, "--input", "conf"))
    assert roamer.client.logs(child).strip() == b"edited"


@SITES
@pytest.mark.parametrize("entry", ["results", "results/*", "res*/part-?"])
def test_a_child_names_files_in_its_parents_dir(roamer, site, entry):
    roamer.write("results/part-1", "stale")
    parent = step(roamer, "far", "echo {} > part-{}", "--hold", "--array", "1-2", "--dir", "results")
    child = step(roamer, site, "cat results/*", "--after", parent, "--input", entry)
    roamer.cli("release", parent)
    assert (roamer.finish(child).state, roamer.client.logs(child)) == ("done", b"1\n2\n")


def test_a_resubmitted_child_gets_what_its_parent_wrote_the_second_time(roamer):
    parent = step(roamer, "far", "echo $MUSTER_ATTEMPT > mid; false")
    roamer.finish(child := step(roamer, "far", "cat mid; false", "--after-any", parent))
    roamer.cli("resubmit", parent, child)
    roamer.finish(child)
    assert roamer.client.logs(child) == b"2\n"


@SITES
def test_members_that_each_change_a_shared_input_leave_the_users_own_as_it_was(roamer, site):
    roamer.write("conf", "n = N")
    roamer.cli("run", "--site", site, "--array", "1-3", "--input", "conf", "--", "sed", "-i", "s/N/{}/", "conf")
    assert files(roamer) == {"conf": "n = N"} | {f"{n}/conf": f"n = {n}" for n in "123"}


def test_a_members_folder_gives_way_to_a_file_of_its_name(roamer):
    roamer.cli("run", "--site", "far", "--array", "1-2", "--", "sh", "-c", "echo {} > {}; echo {} > log")
    assert files(roamer) == {name: n for n in "12" for name in (n, f"{n}.d/log")}


def test_commands_with_their_own_dirs_do_not_write_each_others_output(roamer):
    script = "echo $0 > out; touch $1/$0; until [ -e $1/a -a -e $1/b ]; do sleep 0.05; done"
    words = ["--site", "here", "--output", "out", "--", "sh", "-c", script]
    jobs = [submit(roamer, "--dir", f"run-{name}", *words, name, str(roamer.folder.parent)) for name in "ab"]
    roamer.cli("wait", *jobs)
    assert files(roamer) == {"run-a/out": "a", "run-b/out": "b"}


def test_members_that_name_a_file_which_is_not_sent_stay_on_this_machine(roamer):
    roamer.write("task.sh", "echo $MUSTER_SITE")
    result = roamer.cli("run", "--array", "1-12", "--", "sh", "task.sh")
    assert "run only on this machine" in result.stderr
    job = roamer.client.jobs()[-1].id
    assert (roamer.client.logs(job), roamer.client.logs(f"{job}_3")) == (b"here\n" * 12, b"here\n")


def test_members_on_this_machine_do_not_share_their_working_files(roamer):
    meet = "touch $0/{}; until [ -e $0/1 -a -e $0/2 ]; do sleep 0.05; done"
    words = "sh", "-c", f"echo {{}} > tmp; {meet}; cp tmp r{{}}", str(roamer.folder.parent)
    roamer.cli("run", "--site", "here", "--array", "1-2", "--output", "r{}", "--", *words)
    assert files(roamer) == {"r1": "1", "r2": "2"}


def test_members_that_must_share_the_folder_draw_a_warning(roamer):
    roamer.write("task.sh", "true")

    def is_warned(*options):
        result = roamer.cli("run", "--site", "here", "--array", "1-2", *options, "--", "sh", "task.sh")
        return "share your folder" in result.stderr

    assert is_warned()
    assert not any(is_warned(*each) for each in (("--input", "task.sh"), ("--cwd", "."), ("--max-running", "1")))


def test_refresh_takes_a_child_and_its_parent_in_any_order(roamer):
    roamer.write("task.sh", "#!/bin/sh\nfalse")
    parent = submit(roamer, "--", "./task.sh")
    child = submit(roamer, "--after", parent, "--", "true")
    assert roamer.finish(child).state == "aborted"
    roamer.write("task.sh", "#!/bin/sh\ntrue")
    roamer.cli("resubmit", child, parent, "--refresh")
    assert roamer.finish(child).state == "done"


def test_resubmit_says_that_a_table_is_not_read_again(roamer):
    roamer.write("cases", "a")
    roamer.finish(job := submit(roamer, "--each", "cases", "--", "false", "{}"))
    roamer.write("cases", "b")
    assert "cases" in roamer.cli("resubmit", job, "--refresh").stderr


def test_a_child_gets_what_a_parent_wrote_in_place_unannounced(roamer):
    roamer.write("mid", "stale")
    parent = submit(
        roamer, "--hold", "--site", "here", "--", "sh", "-c", "echo new > mid; printf '#!/bin/sh\ncat mid' > show"
    )
    child = submit(roamer, "--site", "far", "--after", parent, "--input", "mid", "--", "./show")
    lacking = submit(roamer, "--after", parent, "--input", "never", "--", "true")
    roamer.cli("release", parent)
    assert (roamer.finish(child).state, roamer.client.logs(child)) == ("done", b"new\n")
    assert roamer.finish(lacking).reason == 'it needs the input "never", which no job before it wrote'
    assert "there is no job 9999" in roamer.cli("submit", "--after", "9999", "--", "true", code=2).stderr


@SITES
def test_resubmit_says_that_files_have_changed_and_refresh_sends_them(roamer, site):
    roamer.write("src/task.sh", "echo started > debug.log; echo no good >&2; [ $1 = 0 ]")
    job = submit(roamer, "--site", site, "--array", "0-2", "--input", "src", "--", "sh", "src/task.sh", "{}")
    roamer.finish(job)
    assert "no good" in roamer.cli("why", f"{job}.1").stdout
    assert roamer.cli("resubmit", job).stderr == ""
    roamer.finish(job)
    roamer.write("src/task.sh", ". src/new.sh")
    roamer.write("src/new.sh", "echo mended")
    assert "src/new.sh, src/task.sh changed" in roamer.cli("resubmit", job).stderr
    assert roamer.finish(job).counts == {"done": 1, "failed": 2}
    roamer.cli("resubmit", job, "--refresh", "--memory", "1G")
    assert (roamer.finish(job).state, roamer.client.logs(job)) == ("done", b"mended\nmended\n")
    assert [each.attempts for each in roamer.client.members(job)] == [1, 4, 4]


def test_refresh_reads_a_batch_script_and_its_needs_again(roamer):
    roamer.write("job.sh", "#!/bin/sh\n#SBATCH --mem=100\n#SBATCH --array=1-2\nexit 1")
    job = submit(roamer, "--site", "far", "job.sh")
    roamer.finish(job)
    roamer.write("job.sh", "#!/bin/sh\n#SBATCH --mem=100\n#SBATCH --array=1-3\n")
    assert "submit it anew" in roamer.cli("resubmit", job, "--refresh", code=1).stderr
    roamer.write("job.sh", "#!/bin/sh\n#SBATCH --mem=200\n#SBATCH --array=1-2\necho $SLURM_MEM_PER_NODE")
    roamer.cli("resubmit", job, "--refresh")
    assert (roamer.finish(job).state, roamer.lines(f"slurm-{job}_2.out")) == ("done", ["200"])


def test_what_a_failed_job_left_can_be_fetched_within_a_limit(roamer):
    roamer.write("in", "sent")
    script = "mkdir d; echo clue > d/log; echo half > out; head -c 30000000 /dev/zero > core; exit 1"
    job = roamer.client.submit(
        Command(["sh", "-c", script], sites="far", inputs="in", outputs="out"), base_dir=roamer.folder
    )
    assert "1 of the files that it left were too many or too large" in roamer.finish(job).reason
    assert files(roamer) == {"in": "sent", "out": "half"}
    roamer.cli("output", job, "--all-files", "--dir", "left")
    assert files(roamer) == {"in": "sent", "out": "half", "left/out": "half", "left/d/log": "clue"}


FIT = """
import sys
rate, seed = float(sys.argv[1]), int(sys.argv[2])
if seed % 15 == 0:
    raise ZeroDivisionError(f"rate {rate} at seed {seed}")
if seed % 30 == 1:
    sys.exit(f"cannot open sample-{seed}.dat")
time.sleep(0.2)
open(f"fit-{seed}.txt", "w").write(os.environ["MUSTER_SITE"])
"""


def test_a_table_runs_over_three_kinds_of_site_and_only_its_failures_run_again(cluster, user):
    user.configure({name: cluster.sites()[name] for name in ("slurm", "htcondor", "alpha")})
    for site in ("slurm", "htcondor"):  # Else the ssh host would be done before a pilot has come.
        user.cli("run", "--site", site, "--", "true")
    user.write("runs.csv", "Fits\n\nRate;Seed\n" + "".join(f"{seed / 100};{seed}\n" for seed in range(300)))
    user.write("fit.py", f"import os, time{FIT}")
    words = ["--csv", "runs.csv", "--input", "fit.py", "--output", "fit-{seed}.txt", "--dir", "results"]
    job = submit(user, *words, "--", "python3", "fit.py", "{rate}", "{seed}")
    assert user.finish(job).counts == {"done": 270, "failed": 30}
    causes = user.json("why", job)["causes"]
    assert [(each["count"], each["last_line"]) for each in causes] == [
        (20, "ZeroDivisionError: rate 0.0 at seed 0"),
        (10, "cannot open sample-1.dat"),
    ]
    user.write("fit.py", f"import os, time{FIT}".replace("if seed", "if not True and seed"))
    user.cli("resubmit", job, "--refresh")
    assert user.finish(job).state == "done"
    assert Counter(each.attempts for each in user.client.members(job)) == {1: 270, 2: 30}
    sites = [(user.folder / f"results/fit-{seed}.txt").read_text() for seed in range(300)]
    assert set(sites) == {"slurm", "htcondor", "alpha"}
