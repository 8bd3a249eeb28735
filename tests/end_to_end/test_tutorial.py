"""The README's first screen, the tutorial and the pages that follow it work as printed."""

import os
import subprocess
import sysconfig

import pytest

from tests.support.manual import blocks

TUTORIAL = "docs/user/tutorial.md"


def run(user, *scripts):
    environment = user.environment | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    command = ["bash", "-ec", "".join(scripts)]
    return subprocess.check_output(command, cwd=user.folder, env=environment, stdin=subprocess.DEVNULL, text=True)


def test_the_readme(user):
    printed = run(user, blocks("README.md", "sh")[1].partition("\n")[2])
    assert "division by 0" in printed and printed.count("100 / 4 = 25\n") == 1
    assert [job.state for job in user.client.jobs()] == ["done"] * 3


def test_the_tutorial(user):
    printed = run(user, *blocks(TUTORIAL, "sh"))
    assert blocks(TUTORIAL, "text")[0] in printed
    assert [line.split()[1] for line in user.lines("summary.txt")] == ["100", "100", "110", "110", "197"]
    assert (len(os.listdir(user.folder / "results")), user.lines("task-2.log")) == (5, ["task 2"])


@pytest.mark.slow
@pytest.mark.parametrize(("page", "result"), [("sweeps", "400\n"), ("checkpoints", "counted to 3\n")])
def test_a_page(user, page, result):
    assert run(user, *blocks(f"docs/user/{page}.md", "sh")) == result
