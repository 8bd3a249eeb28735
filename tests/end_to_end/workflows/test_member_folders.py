"""A sweep whose members turn out to have a name in common, in a folder that is not empty."""

import pytest

from tests.end_to_end.workflows.test_sweeps import files, submit

IN_TURN = "--site", "far", "--max-running", "1"


def writing(text):
    return "--", "sh", "-c", f"echo {text} > out"


def results(word, numbers="123"):
    return {f"{n}/out": f"{word}{n}" for n in numbers}


@pytest.mark.parametrize("text", ["precious", "new1"], ids=["other content", "the first member's content"])
def test_the_users_file_of_that_name_is_there_afterwards(roamer, text):
    path = roamer.folder / "out"
    path.write_text(f"{text}\n")
    path.chmod(0o640)
    before = path.stat()
    roamer.cli("run", *IN_TURN, "--array", "1-3", *writing("new{}"))
    roamer.cli("purge", roamer.client.jobs()[-1].id)
    assert files(roamer) == {"out": text} | results("new")
    assert (path.stat().st_mode, path.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_so_is_a_link(roamer):
    (roamer.folder / "target").write_text("precious")
    (roamer.folder / "out").symlink_to("target")
    roamer.cli("run", *IN_TURN, "--array", "1-3", *writing("new{}"))
    assert files(roamer) == {"out": "precious", "target": "precious"} | results("new")
    assert (roamer.folder / "out").is_symlink()


@pytest.mark.parametrize("site", ["here", "far"])
def test_so_is_the_result_of_a_trial(roamer, site):
    roamer.cli("run", "--site", site, *writing("trial"))
    roamer.cli("run", *IN_TURN, "--array", "1-3", *writing("new{}"))
    assert files(roamer) == {"out": "trial"} | results("new")


def test_so_is_an_input_of_the_first_member_alone(roamer):
    for name in ("out", "other"):
        (roamer.folder / name).write_text("given")
    roamer.cli("run", *IN_TURN, "--each", "-", "--input", "{}", *writing("new{#}"), input="out\nother\n")
    assert files(roamer) == {"out": "given", "other": "given"} | results("new", "01")


@pytest.mark.parametrize("values", [["--array", "0-2"], ["--each", "-"]], ids=["array", "list"])
def test_a_second_run_replaces_the_first_and_leaves_nothing_else(roamer, values):
    for word in ("old", "new"):
        roamer.cli("run", *IN_TURN, *values, *writing(word + "{}"), input="0\n1\n2\n")
    assert files(roamer) == results("new", "012")


@pytest.mark.parametrize("declared", [[], ["--output", "out"]], ids=["undeclared", "declared"])
@pytest.mark.parametrize("site", ["here", "far"])
def test_one_index_that_is_run_again_replaces_its_result(roamer, site, declared):
    roamer.cli("run", "--site", site, "--array", "1-3", *declared, *writing("old{}"))
    roamer.cli("run", "--site", site, "--array", "2", *declared, *writing("new{}"))
    assert files(roamer) == results("old") | results("new", "2")


def test_an_index_that_had_failed_joins_the_others(roamer):
    roamer.finish(submit(roamer, *IN_TURN, "--array", "1-3", "--", "sh", "-c", "[ {} != 2 ] && echo old{} > out"))
    roamer.cli("run", *IN_TURN, "--array", "2", *writing("new{}"))
    assert files(roamer) == results("old") | results("new", "2")


def test_an_sbatch_array_at_a_site_without_the_folder_follows_the_same_rules(cluster, user):
    user.configure({"alpha": cluster.sites()["alpha"]})
    user.write("out", "precious")
    for word, numbers in (("old", "1-3"), ("new", "2")):
        user.write("job.sh", f"#!/bin/sh\n#SBATCH -o /dev/null\necho {word}$SLURM_ARRAY_TASK_ID >> out")
        user.finish(submit(user, "--array", numbers, "job.sh"))
    (user.folder / "job.sh").unlink()
    assert files(user) == {"out": "precious"} | results("old") | results("new", "2")


def test_one_line_that_is_run_again_leaves_the_first_lines_result(roamer):
    roamer.cli("run", *IN_TURN, "--each", "-", *writing("old{}"), input="0\n1\n")
    roamer.cli("run", *IN_TURN, "--each", "-", *writing("new{}"), input="1\n")
    assert files(roamer) == results("old", "01") | {"out": "new1"}


@pytest.mark.parametrize("values", [["--array", "0-1"], ["--each", "list"]], ids=["array", "list"])
def test_what_the_user_writes_in_the_first_members_folder_stays(roamer, values):
    (roamer.folder / "list").write_text("0\n1")
    job = submit(roamer, *IN_TURN, "--hold", *values, *writing("new{}"))
    (roamer.folder / "0").mkdir()
    (roamer.folder / "0/out").write_text("mine")
    roamer.cli("release", job)
    status = roamer.finish(job)
    assert files(roamer) == {"list": "0\n1", "0/out": "mine", f"0/out.muster-{job}.0": "new0", "1/out": "new1"}
    assert status.reason_code == "output_beside" and f"0/out.muster-{job}.0" in status.reason


def test_an_old_file_in_the_first_members_folder_is_kept_and_named(roamer):
    (roamer.folder / "0").mkdir()
    (roamer.folder / "0/out").write_text("precious")
    roamer.cli("run", *IN_TURN, "--each", "-", *writing("new{}"), input="0\n1\n")
    assert files(roamer) == results("new", "01")
    reason = roamer.client.status(f"{roamer.client.jobs()[-1].id}.1").reason
    assert (roamer.folder / reason.partition("old content is in ")[2]).read_text() == "precious"
