"""`.musterignore`, for the submitter and for a pilot that would run the job in place."""

import os
import shutil
import subprocess

import pytest

from jdl import disk
from jss.pilot.files import in_place
from jss.pilot.messages import Run
from jss.wrapper.inputs import inputs_of
from muster.errors import InvalidJob
from muster.submission.inputs import Digests, Sandbox

TREE = ["a.py", "a.log", "tmp", "d/a.py", "d/a.log", "d/keep.log", "d/tmp/x.py", "d/e/b.log", "d/e/f/c.py", "x.log/y"]


def make(top, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(content)


def manifest_of(base, *names):
    sandbox = Sandbox(base=base)
    for name in names:
        sandbox.add(name, base / name, lambda: "the job")
    sandbox.close()
    return Digests().describe(sandbox)


def sent(base, *names):
    return {each.name for each in manifest_of(base, *names) if not each.name.endswith("/")}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.log\n!keep.log", ""),
        ("tmp/\n/a.py\n# a.log", "/a.log"),
        ("*\n!*/\n!*.py", ""),
        ("d/**\n!d/a.py", ""),
        ("d/**/", ""),
        ("d/e\n!d/e/b.log", "*.py"),
        ("*.log\n!d/", "!e/*.log"),
        ("**/f\nd/*.l[a-o]g", "!a.*"),
    ],
)
def test_the_rules_are_those_of_git(tmp_path, outer, inner):
    make(tmp_path, TREE)
    make(tmp_path, {".musterignore": outer, "d/.musterignore": inner})
    ours = sent(tmp_path, ".")
    with disk.confined(tmp_path):
        assert sent(tmp_path, ".") == ours
    assert sent(tmp_path, "d") == {name for name in ours if name.startswith("d/")}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-per-directory=.musterignore"], cwd=tmp_path)
    assert ours == set(listed.decode().split())


def test_what_is_named_is_sent_and_can_be_found_again(tmp_path):
    make(tmp_path, {".musterignore": "\ufeff*.log\r\nd/\r\n", "d/a.log": "", "d/b.log": "", "d/c": ""})
    paths = {each.name: each.path for each in manifest_of(tmp_path, "d", "d/a.log")}
    assert paths == {"d/": f"{tmp_path}/d", "d/c": "", "d/a.log": f"{tmp_path}/d/a.log"}


def test_only_a_submission_leaves_files_out(tmp_path):
    make(tmp_path, {"d/.musterignore": "a", "d/a": ""})
    sandbox = Sandbox()
    sandbox.add("d", tmp_path / "d", lambda: "its outputs")
    assert "d/a" in sandbox.paths


def test_an_ignored_folder_is_not_entered(tmp_path):
    make(tmp_path, {"d/.musterignore": "big/\nlinked/", "d/big/x": "", "far/x": ""})
    os.mkfifo(tmp_path / "d/big/pipe")
    (tmp_path / "d/linked").symlink_to("../far")
    assert sent(tmp_path, "d") == {"d/.musterignore"}


def test_a_stranger_reads_no_file_outside_and_cannot_stall_the_reader(tmp_path):
    make(tmp_path, {".musterignore": "x", "up/d/x": "", "up/d/" + "a" * 200: "", "up/.musterignore": "*a" * 20 + "b"})
    (tmp_path / "up/d/.musterignore").symlink_to(tmp_path / ".musterignore")
    with disk.confined(tmp_path / "up"):
        files = manifest_of(tmp_path, "up/d")
    assert "up/d/x" in {each.name for each in files}
    assert not any(each.path or each.ignore for each in files)


def test_a_bad_pattern_is_reported_with_its_line(tmp_path):
    make(tmp_path, {"d/.musterignore": "a\nb\\\n"})
    with pytest.raises(InvalidJob, match=r"d/\.musterignore:2: .* not a valid pattern"):
        sent(tmp_path, "d")


@pytest.mark.parametrize("name", [".", "d"])
def test_ignored_names_are_no_change_for_a_job_in_place(tmp_path, name):
    make(tmp_path, TREE)
    make(tmp_path, {".musterignore": "*.log\n/d/tmp/\nout/", "d/e/.musterignore": "!new.log"})
    inputs = inputs_of(tuple(manifest_of(tmp_path, name))).listed(set())
    order = Run(1, 1, ["true"], inputs=inputs, in_place=True)
    make(tmp_path, ["d/new.log", "d/e/f/out/x", "d/tmp/more"])
    assert in_place.find_obstacle(order, order.inputs, str(tmp_path)) is None
    make(tmp_path, ["d/e/f/new.log"])
    assert "d/e/f/" in in_place.find_obstacle(order, order.inputs, str(tmp_path))
