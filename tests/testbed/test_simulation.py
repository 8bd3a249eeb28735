"""The promise under simulated faults; that a seed replays; and that the simulation notices a bug."""

import json
import os
import subprocess
import sys

import pytest

SEEDS, IN_A_TEST = 200, 50
BUGS = {
    "a start is not noted before the program starts": (
        "from jss.pilot.spool import Spool; note = Spool.note;"
        "Spool.note = lambda spool, result: note(spool, result) if result.sizes else None",
        "started 2 times, although its RetryCount is 0",
    ),
    "silence is taken for death": (
        "from jss.scheduling.job_queue import JobQueue;"
        "JobQueue.review_silence = lambda queue, pilot: queue.reconcile(pilot, (), certain=False)",
        "while it runs on",
    ),
    "an output replaces a file of any age": (
        "from muster.files.landing import Replaceable; Replaceable.is_unchanged = lambda rule, status: True",
        "has lost its user's edit",
    ),
    "a file is not looked at again before it is replaced": (
        "from muster.files import landing; landing._is_still = lambda path, before: True",
        "has lost its user's edit",
    ),
    "a member replaces the output of any other": (
        "from muster.files import lineage; lineage.is_ancestor = lambda known, uri: True",
        "its folder lacks its result",
    ),
    "a delivery that a crash cut short is not made again": (
        "from jss.staging.exports import Export; run = Export.run;"
        "Export.run = lambda export, *more, seen=set(): export._attempt.id in seen"
        " or (seen.add(export._attempt.id), run(export, *more))",
        "its folder lacks its result",
    ),
    "a file that an undeclared output replaces is not kept": (
        "from jss.staging.exports import Export; Export._keep = lambda *arguments: None",
        "the old result is gone",
    ),
    "streams do not count as results": (
        "from muster.storage import retention; retention.all_collected = lambda results, has_files, read: has_files",
        "never had its streams",
    ),
    "files count as fetched": (
        "from muster.storage.retention import Expiry; Expiry.was_fetched = lambda *arguments: True",
        "never had its files",
    ),
    "a request meets a fault that its daemon would live through": (
        "from muster_agent.job_commander import JobCommander; JobCommander.cancel = lambda *_, **__: 1 / 0",
        "ZeroDivisionError",
    ),
}


def simulate(*arguments, bug="pass"):
    program = f"{bug}\nfrom muster_testbed.simulation.command import simulate; simulate()"
    words = [sys.executable, "-c", program, "--json", *map(str, arguments)]
    result = subprocess.run(words, env=os.environ | {"PYTHONHASHSEED": "0"}, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    report["breaches"] = [f"seed {each['seed']}: {text}" for each in report["trials"] for text in each["breaches"]]
    assert result.returncode == bool(report["breaches"])
    return report


@pytest.mark.parametrize("first", range(1, SEEDS, IN_A_TEST))
def test_the_promise_holds(first):
    report = simulate("--seed", first, "--seeds", IN_A_TEST, "--workers", 1)
    assert report["breaches"] == [] and report["programs"] > IN_A_TEST and len(report["faults"]) > 15


def test_it_holds_with_a_crash_before_and_after_each_commit():
    report = simulate("--seed", 16, "--every-commit")
    assert report["breaches"] == [] and len(report["trials"]) > 40


def test_a_seed_gives_the_same_run_alone_and_among_others():
    def fingerprints(*arguments):
        return {each["seed"]: each["fingerprint"] for each in simulate(*arguments)["trials"]}

    together = fingerprints("--seeds", 10)
    assert len(set(together.values())) == 10 and fingerprints("--seeds", 10) == together
    assert fingerprints("--seed", 3) == {3: together[3]}


@pytest.mark.testbed_check
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    bug, symptom = BUGS[name]
    reports = (simulate("--seed", first, "--seeds", 15, "--workers", 1, bug=bug) for first in range(1, 300, 15))
    assert any(symptom in breach for report in reports for breach in report["breaches"])
