"""The process that packs an environment."""

import os
import subprocess
import sys

import msgspec
import pytest

from jss.environments.request import Request
from muster.environments.recipe import RECIPE


def test_a_failure_is_told_to_the_jss_or_to_nobody_if_that_has_gone(tmp_path):
    request = msgspec.json.encode(Request("a", "x86_64", "2.28", "3.11.0", "", {RECIPE: str(tmp_path / "absent")}))
    command = [sys.executable, "-m", "jss.environments.build", tmp_path]
    assert b"absent: No such file" in subprocess.run(command, input=request, capture_output=True).stdout
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as nobody:
        orphan = subprocess.run(command, input=request, stdout=nobody, stderr=subprocess.PIPE)
    assert (orphan.returncode, orphan.stderr) == (1, b"")
    unasked = subprocess.run(command, input=request[:20], capture_output=True)
    assert (unasked.returncode, unasked.stderr) == (1, b"")


@pytest.mark.parametrize("name", [RECIPE, "another"])
def test_a_recipe_that_is_damaged_or_absent_is_named(tmp_path, name):
    (damaged := tmp_path / "damaged").write_text("{")
    request = msgspec.json.encode(Request("a", "x86_64", "2.28", "3.11.0", "", {name: str(damaged)}))
    command = [sys.executable, "-m", "jss.environments.build", tmp_path]
    builder = subprocess.run(command, input=request, capture_output=True)
    assert b"no readable recipe.json" in builder.stdout and not builder.stderr
