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
    "a torn checkpoint is kept": (
        "from jss.pilot.job import checkpoint; checkpoint.TORN = 'never'",
        "a checkpoint that no attempt of it wrote whole",
    ),
    "an attempt that saves nothing loses the checkpoint before it": (
        "from muster_agent.job_monitor import JobMonitor; lost = JobMonitor._lost;"
        "JobMonitor._lost = lambda me, job, *more: (setattr(job.dispatch, 'checkpoint', 0), lost(me, job, *more))",
        "goes back behind the checkpoint",
    ),
    "what earlier attempts printed is dropped": (
        "from jss.pilot.job.checkpoint import Checkpoint; Checkpoint.continue_streams = lambda *_: None",
        "no run wrote this result and this output",
    ),
    "memory is not added up": (
        "from jss.resources import Resources; Resources.share_of = lambda need, _: need.stated._replace(memory=0)",
        "whose pilot has",
    ),
    "a child does not wait": (
        "from muster_agent.workflows import chains; chains._is_met = lambda *_: True",
        "which it is chained to, had ended",
    ),
    "any end of a parent will do": (
        "from muster_agent.workflows import chains; chains._is_met = lambda _, parent: parent.state.ended",
        "although its parent",
    ),
    "a child is not given its parent's outputs": (
        "from muster_agent.workflows.chains import Chains;"
        "Chains._gather = lambda chains, job, parents, now: chains._queue.unchain(job, now)",
        "started without the handed of its parent",
    ),
    "a pilot starts a child whatever its parent's end": (
        "from jss.pilot.followers import Followers; from dataclasses import replace; ended = Followers.parent_ended;"
        "Followers.parent_ended = lambda followers, report: ended(followers, replace(report, exit_code=0))",
        "started before its parent",
    ),
    "a child's result counts before its parent's has come": (
        "from jss.scheduling.dependencies import Dependencies; Dependencies.parent_failed = Dependencies.parent_done",
        "its parent",
    ),
    "the JSS does not give a child its parent's outputs": (
        "from jss.scheduling.dependencies import Dependencies; Dependencies._gather = lambda *_: True",
        "ran without the handed of its parent",
    ),
    "a range that was lost with its node counts as not started": (
        "from jss.scheduling.job_queue import JobQueue; lose = JobQueue._lose;"
        "JobQueue._lose = lambda queue, dispatch, part, why: queue._never_started(dispatch, part)"
        " if part.ahead and not dispatch.started else lose(queue, dispatch, part, why)",
        "started twice under one number",
    ),
    "max_running is ignored": (
        "from muster_agent.queue_handler import QueueHandler as Queue; from msgspec.structs import replace;"
        "spec = Queue.group_spec; Queue.group_spec = lambda queue, job: replace(spec(queue, job), max_running=0)",
        "although its sweep's max_running is",
    ),
    "the first member's result is not moved": (
        "from jss.staging import member_moves; member_moves.Mover.carry_out = lambda *_: ()",
        "/result alone, and is in ['result']",
    ),
    "the file that the first member covered is not put back": (
        "import os; from jss.staging.member_moves import Mover;"
        "Mover._vacate = lambda mover, move: os.unlink(move.copy.place)",
        "old one has not been put back",
    ),
    "a member that is moved is still counted as failed": (
        "from muster_agent.workflows.registry import GroupRegistry as Groups;"
        "Groups.run_again = lambda groups, group, old, now: groups.create_record(group, old.membership.place, now)",
        "counts its members as",
    ),
    "a member with no retry is moved": (
        "from muster_agent.workflows.failing_sites import FailingSites;"
        "FailingSites._may_move = lambda sites, job: not job.dispatch.left_site",
        "started 2 times, although its RetryCount is 0",
    ),
    "a member is moved whenever it fails": (
        "from muster_agent.workflows.failing_sites import FailingSites; note = FailingSites.note;"
        "FailingSites.note = lambda sites, job, ended, now: note(sites, job, ended, now)"
        " or bool(job.dispatch.left_site and ended.exit_code and job.status.attempts < 4)",
        "was moved to another site",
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
    effects = ("start from a checkpoint", "child started", "child aborted", "large job on a sized pilot")
    effects += ("value of a call collected", "executor run again")
    assert all(map(report["effects"].get, effects))
    effects = ("node started by the JSS", "node started by its pilot", "member sent to its pilot in a range")
    assert all(map(report["effects"].get, effects))


@pytest.mark.parametrize(
    ("seed", "effect"),
    [
        (576, "start from a checkpoint"),
        (217, "result of a command's member delivered"),
        (698, "node started by its pilot"),
    ],
)
def test_it_holds_with_a_crash_before_and_after_each_commit(seed, effect):
    report = simulate("--seed", seed, "--every-commit")
    assert report["breaches"] == [] and len(report["trials"]) > 40 and report["effects"][effect]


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
