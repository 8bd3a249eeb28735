"""The command for a container, with a runtime that only notes its options. Real ones are in `tests/end_to_end`."""

import os
import subprocess

import pytest

from jss.pilot.container.command import Container, to_bind
from jss.pilot.messages import Image, Run

RUNTIME = """#!/bin/sh
while [ "$1" != IMAGE ]; do echo "$1"; shift; done > "$0.options"
echo "$PATH ${LD_PRELOAD-none}" > "$0.variables"
shift; exec env -i PATH=/image:/usr/bin:/bin MINE=image CUDA_VISIBLE_DEVICES=0,1 "$@"
"""
SITE = {"PATH": "/usr/bin:/bin", "PYTHONPATH": "/site", "DATA": "/the site's", "CUDA_VISIBLE_DEVICES": "3"}


@pytest.fixture
def inside(tmp_path):
    """Gives the variables that a program has. `environment` is the pilot's expansion of the job's `templates`."""
    (runtime := tmp_path / "runtime").write_text(RUNTIME)
    runtime.chmod(0o700)

    def run(templates, environment=(), program="/usr/bin/env", **fields):
        order = Run(1, 1, [], environment=templates, image=Image(Image.AT_SITE, "IMAGE"), **fields)
        container = Container(order, str(runtime), SITE, [], lambda name: str(tmp_path / name))
        container.image, environment = "IMAGE", SITE | templates | dict(environment)
        argv = container.around([program, "-0"], environment, "/work", "/scratch")
        assert not container.has_started
        output = subprocess.run(argv, env=environment, capture_output=True, check=True).stdout
        assert container.has_started
        return dict(each.split("=", 1) for each in os.fsdecode(output).split("\0")[:-1])

    return run


@pytest.mark.parametrize("value", ["", "a'b\"c", "$(id) `id` ${HOME}", "a,b=c\n\\n\n", "*", "\udcff", "} #"])
def test_a_value_stays_text(inside, value):
    found = inside({"A": value.replace("$", "$$"), "odd-name": "x", "UID": "1"}, {"A": value})
    assert (found["A"], found["odd-name"], found["UID"]) == (value, "x", "1")


def test_a_variable_that_a_value_reads_is_the_images_or_else_the_sites(inside, tmp_path):
    found = inside({"PATH": "$PWD/bin:$PATH", "A": "${MINE}|$DATA|$NONE|$MUSTER_SCRATCH|$ 1", "B": "$A"})
    assert found["PATH"] == "/work/bin:/image:/usr/bin:/bin"
    assert found["A"] == found["B"] == "image|/the site's||/scratch|$ 1"
    assert not found.keys() & {"PYTHONPATH", "DATA"}
    assert (tmp_path / "runtime.variables").read_text() == f"{SITE['PATH']} none\n"


def test_python_does_not_look_for_packages_in_the_home_unless_the_job_says_so(inside):
    assert inside({}, {"TMPDIR": "/the job's"})["PYTHONUSERBASE"] == "/the job's/.local"
    assert inside({"PYTHONUSERBASE": "/home/me/.local"})["PYTHONUSERBASE"] == "/home/me/.local"


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_job_has_its_own_gpus_and_no_others(inside, tmp_path, gpus):
    assert inside({}, {"CUDA_VISIBLE_DEVICES": "3" * gpus}, gpus=gpus)["CUDA_VISIBLE_DEVICES"] == "3" * gpus
    assert len({"--nv", "--rocm"}.intersection((tmp_path / "runtime.options").read_text().split())) == gpus


def test_the_fewest_paths_are_bound(tmp_path):
    for name in ("work/inner", "work-2", "far", "many"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "work/link").symlink_to("../far")
    folders, inputs = [f"{tmp_path}/{name}" for name in ("work", "work/inner", "work-2", "none")], ["work/link"]
    bound = to_bind(["/", *folders], (f"{tmp_path}/{name}" for name in inputs))
    assert {os.path.relpath(path, tmp_path) for path in bound} == {"far", "work", "work-2"}
    for number in range(100):
        (tmp_path / f"many/{number}").touch()
    assert to_bind([], map(str, (tmp_path / "many").iterdir())) == [f"{tmp_path}/many"]


def test_a_script_whose_interpreter_the_image_lacks_is_told_so(inside, tmp_path):
    (script := tmp_path / "s.sh").write_text("#! /bin/sh -e\nexec env -0\n")
    script.chmod(0o700)
    assert inside({"line": "mine"}, program=str(script))["line"] == "mine"
    script.write_text("#!/no/bash -e\n")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        inside({}, program=str(script))
    assert failure.value.returncode == 127
    assert b"s.sh: its interpreter, /no/bash, is missing in the image" in failure.value.stderr
