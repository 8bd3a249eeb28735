"""Fetching the files and the logs of a whole group."""

import os

import pytest

from tests.support.trees import texts

pytestmark = pytest.mark.xdist_group("group_outputs")


def sweep(user, script, outputs, size=3):
    """A sweep that delivers nothing by itself."""
    job = user.client.submit(
        f'JobType = "Parametric"; Parameters = {size}; Executable = "/bin/sh"; RetryCount = 0;'
        f'Arguments = {{"-c", "{script}"}}; OutputSandbox = {{{outputs}}};'
    )
    user.finish(job)
    return job


def test_members_get_folders_with_modes_and_times_and_an_edit_stays(roamer):
    script = "mkdir -m 750 d; echo _PARAM_ > d/a; chmod 640 d/a; touch -d @1000 d/a d; seq 999 > mid"
    job = sweep(roamer, script, '"d", "mid"', size=40)
    assert roamer.cli("output", job).stdout.split() == [f"{n}/{name}" for n in range(40) for name in ("d/a", "mid")]
    assert texts(roamer.folder / "39") == {"d/a": "39\n", "mid": "".join(f"{n + 1}\n" for n in range(999))}
    found = [(roamer.folder / name).stat() for name in ("7/d", "7/d/a")]
    assert [(each.st_mode & 0o777, each.st_mtime) for each in found] == [(0o750, 1000), (0o640, 1000)]
    roamer.write("1/d/a", "edited")
    (roamer.folder / "2/mid").unlink()
    assert "--force" in roamer.cli("output", job, code=1).stderr
    assert [texts(roamer.folder / "1/d"), len(texts(roamer.folder))] == [
        {"a": "edited", f"a.muster-{job}.1": "1\n"},
        81,
    ]
    roamer.cli("output", job, "--force")
    assert (roamer.folder / "1/d/a").read_text() == "1\n"


def test_a_later_group_replaces_what_an_earlier_one_brought(roamer):
    first, second = (sweep(roamer, f"echo {word} > a; seq 30000 > big", '"a", "big"') for word in ("one", "two"))
    roamer.cli("output", first, "a")
    roamer.cli("output", second)
    assert [(roamer.folder / f"{n}/a").read_text() for n in range(3)] == ["two\n"] * 3
    assert (roamer.folder / "2/big").read_text().endswith("\n30000\n")


def test_flat_sets_apart_only_the_names_that_members_share(roamer):
    script = "mkdir r; echo _PARAM_ | tee r/own_PARAM_ r/log > $((_PARAM_ + 2)); ln -s log r/link_PARAM_"
    job = sweep(roamer, script, '"r", "[0-9]"')
    listed = [each["name"] for each in roamer.json("output", job, "--flat", "--list")]
    assert not os.listdir(roamer.folder)
    assert roamer.cli("output", job, "--flat").stdout.split() == listed
    wanted = {name: f"{n}\n" for n in range(3) for name in (f"r/own{n}", f"r/link{n}", f"{n}/r/log")}
    assert texts(roamer.folder) == wanted | {"0/2": "0\n", "3": "1\n", "4": "2\n"}


def test_names_choose_among_the_files_of_a_group(roamer):
    job = sweep(roamer, "touch a b", '"a", "b"')
    assert roamer.cli("output", job, "a", "1/b").stdout.split() == ["0/a", "1/a", "1/b", "2/a"]
    assert "has no file c" in roamer.cli("output", job, "c", code=1).stderr


def test_the_members_of_inner_groups_are_fetched_in_order(roamer):
    node = 'Executable = "/bin/echo"; StdOutput = "o"; OutputSandbox = {"o"};'
    inner = f'[NodeName = "B"; JobType = "Parametric"; Parameters = 2; Arguments = "_PARAM_"; {node}]'
    job = roamer.client.submit(
        f'Type = "collection"; Nodes = {{[NodeName = "A"; {node}], {inner}, [NodeName = "C"; {node}]}}'
    )
    roamer.finish(job)
    assert roamer.cli("output", job).stdout.split() == ["A/o", "B.0/o", "B.1/o", "C/o"]


@pytest.mark.parametrize("site", ["here", "far"])
def test_fetching_what_a_sweep_has_delivered_changes_nothing(roamer, site):
    command = "sh", "-c", "echo {} > own{}; echo {} > log"
    job = roamer.cli("submit", "--site", site, "--array", "5-9:2", "--", *command).stdout.strip()
    roamer.finish(job)
    delivered = texts(roamer.folder)
    assert sorted(roamer.cli("output", job).stdout.split()) == sorted(delivered)
    assert texts(roamer.folder) == delivered and len(delivered) == 6
    roamer.cli("output", job, "--dir", "again")
    assert texts(roamer.folder / "again") == {f"{n}/{name}": f"{n}\n" for n in (5, 7, 9) for name in (f"own{n}", "log")}


def test_what_a_failed_job_left_is_fetched_and_replaces_nothing(roamer):
    roamer.write("notes", "mine")
    script = "echo half | tee notes > core; touch out; exit 3"
    job = roamer.cli("submit", "--site", "far", "--output", "out", "--", "sh", "-c", script).stdout.strip()
    roamer.finish(job)
    assert [each["name"] for each in roamer.json("output", job, "--list")] == ["out"]
    assert {each["name"] for each in roamer.json("output", job, "--list", "--all-files")} == {"out", "core", "notes"}
    assert roamer.cli("output", job, "--all-files", "core").stdout == "core\n"
    assert "--all-files --force" in roamer.cli("output", job, "--all-files", code=1).stderr
    assert texts(roamer.folder) == {"out": "", "core": "half\n", "notes": "mine", f"notes.muster-{job}": "half\n"}


def test_all_files_of_a_group_are_those_of_its_failures(roamer):
    job = sweep(roamer, "touch out junk; exit $((_PARAM_ % 2))", '"out"')
    assert roamer.cli("output", job, "--all-files").stdout.split() == ["0/out", "1/out", "1/junk", "2/out"]


def test_a_job_that_failed_in_place_has_its_files_there(roamer):
    job = roamer.cli(
        "submit", "--site", "here", "--output", "out", "--", "sh", "-c", "touch core; false"
    ).stdout.strip()
    roamer.finish(job)
    assert "ran in place" in roamer.cli("output", job, "--all-files").stderr


@pytest.mark.parametrize("follow", [(), ("-f",)])
def test_logs_of_chosen_members_are_named_on_stderr(roamer, follow):
    job = roamer.cli("submit", "--array", "5-8", "--", "sh", "-c", "printf {}; exit $(({} % 2))").stdout.strip()
    roamer.finish(job)
    failed = roamer.cli("logs", job, "--state", "failed", *follow)
    assert (failed.stdout, failed.stderr) == ("57", f"==> {job}.5 item=5 <==\n\n==> {job}.7 item=7 <==\n")
    every = roamer.cli("logs", job, *follow)
    assert (every.stdout, every.stderr) == ("5678", "")
    assert "no member" in roamer.cli("logs", job, "--state", "held", *follow).stderr


def test_a_job_with_ignored_files_runs_in_place_and_elsewhere_without_them(roamer):
    for name, text in {".musterignore": "*.big\n", "data/a": "", "data/b.big": ""}.items():
        roamer.write(name, text)
    assert roamer.cli("run", "--site", "here", "--input", "data", "--", "ls", "data").stdout == "a\nb.big\n"
    assert roamer.cli("run", "--site", "far", "--input", "data", "--", "ls", "data").stdout == "a\n"


def test_outputs_that_fill_several_answers_all_arrive(roamer):
    job = sweep(roamer, "mkdir d; head -c 9000000 /dev/zero | split -b 60000 - d/_PARAM_", '"d"')
    assert len(roamer.cli("output", job, "--flat").stdout.split()) == 450
    assert {path.stat().st_size for path in (roamer.folder / "d").iterdir()} == {60000}
