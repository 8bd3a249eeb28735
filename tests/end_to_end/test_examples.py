"""Every example runs as it is."""

import shutil

import pytest

from tests.support.harness import ROOT, require_mpi

EXAMPLES = {
    "sbatch/sums.sh": ("sums-20.out", ["The numbers from 1 to 20 add up to 210"]),
    "sweep/powers.jdl": ("4/power5.txt", ["2 to the power of 5 is 32"]),
    "collection/counts.jdl": ("sorted/sorted.txt", ["apple", "fig", "quince"]),
    "dag/numbers.jdl": ("report/report.txt", ["50", "10"]),
    "dagman/diamond.dag": ("dagman/report.txt", ["5050", "100"]),
    "htcondor/collatz.sub": ("htcondor/longest-00.txt", ["97 takes 118 steps"]),
    "jsdl/squares.jsdl": ("3/square.txt", ["4 squared is 16"]),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(user, example):
    if "dagman" in example:
        require_mpi()
    shutil.copytree(ROOT / "examples", user.folder, dirs_exist_ok=True)
    assert "warning" not in user.cli("run", example).stderr
    result, lines = EXAMPLES[example]
    assert user.lines(result) == lines


def test_none_is_left_out():
    folders = {path.name for path in (ROOT / "examples").iterdir()}
    elsewhere = {
        "container",
        "environment",
        "functions",
        "primes",
        "snakemake",
    }  # The demonstration, and those that their own tests run.
    assert folders == {example.split("/")[0] for example in EXAMPLES} | elsewhere
