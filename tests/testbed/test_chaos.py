"""The chaos run's judge, on made-up evidence; its witness; and a short run of the whole."""

import json
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import jdl
from muster import State
from muster_testbed.chaos import promises, work
from muster_testbed.chaos.command import lines
from muster_testbed.chaos.evidence import Case, Record, Visit, Word, read_ledger
from muster_testbed.chaos.folders import Folder
from muster_testbed.chaos.logs import tracebacks_in
from muster_testbed.chaos.trial import Report
from muster_testbed.chaos.work import Job, Mix, content, digest, output_name
from muster_testbed.grid import until


def case(ledger, state="done", printed="n1", *, name="j", first=0, word=None, cancelled=False, **job):
    """`ledger` has a `what attempt rank nonce [detail]` between commas. The output is that of the printed nonces."""
    job, state = Job(name, **job), State(state)
    rows = [line.split() for line in ledger.split(",") if line]
    records = [Record(first + n, row[0], name, "7", *row[1:3], "lab", *row[3:]) for n, row in enumerate(rows)]
    files = {output_name(name, rank): digest(content(nonce, job.lines)) for rank, nonce in enumerate(printed.split())}
    attempts = max((int(each.attempt) for each in records if each.nonce in printed.split()), default=1)
    said = {"events": Counter(Done=int(state.ended)), "files": files, "nonces": printed.split()}
    said |= {"attempts": attempts, "accounts": [(attempts, state)]} | (word or {})
    return Case(job, "7", cancelled, records, Word(state, **said))


def files(**contents):
    return {name.encode(): ("-", 0o644, 1, text.encode()) for name, text in contents.items()}


TREE = {b"made": ("d", 0o750, 1, b""), b"made/link": ("l", 0o777, 1, b"nowhere")}
BESIDE = {"result": "edit 1", "result.muster-7": "n1"}


def command(left, edits=(), reason="", seen="given", made=TREE, ledger=None):
    """It was given a file, made `TREE`, and wrote its nonce to `result`."""
    done = case(ledger or RAN, word={"reason": reason})
    done.folder = Folder(Path("/f"), files(f="given"), files(notes="mine"), [each.encode() for each in edits])
    done.visits, done.left = {"n1": Visit("/f", files(f=seen), TREE)}, files(**{"notes": "mine"} | left) | made
    return done


def saved(*nonces, copy=None):
    """What a start notes of the checkpoint after those steps."""
    return f"{','.join(nonces)}={digest(content(copy or nonces[-1], Job.lines))}"


def stepping(ledger, printed="n0 n1", wrote="n0 n1", **job):
    """It has two steps, and ended as `n1`."""
    files = {"j.0.out": digest(content("n1", Job.lines)), "j.steps": digest(f"{wrote} ".replace(" ", "\n").encode())}
    return case(f"{ledger}, end 9 0 n1", word={"nonces": printed.split(), "files": files}, steps=2, **job)


def sweep(left, second_starts=2, **job):
    """Two members. The first runs from line 0 of the ledger to line 2."""
    job |= {"sweep": ("m0", "m1")}
    first = case("start 1 0 n1, read 1 0 n1, end 1 0 n1", name="m0", **job)
    second = case("start 1 0 n2, end 1 0 n2", printed="n2", name="m1", first=second_starts, **job)
    first.left = second.left = files(**left)
    return [first, second]


def broken(*cases):
    return [promise for promise, breaches in promises.check({c.job.name: c for c in cases}).items() if breaches]


RAN = "start 1 0 n1, end 1 0 n1"
TWICE = "start 1 0 n0, start 2 0 n1, end 2 0 n1"
WORLD = "start 1 0 n1, start 1 1 n2, end 1 1 n2, end 1 0 n1"
EXHAUSTED = {"code": "retries_exhausted"}
PARENT = case(RAN, name="p", first=10)
CHILD = f"start 1 0 n1, read 1 0 n1 p.0.out={PARENT.word.files['p.0.out']}, end 1 0 n1"
FAILED_PARENT = case("start 1 0 n1, failed 1 0 n1", "failed", name="p", first=10, fails=True)
RERUN = "start 1 0 n0, end 1 0 n0, start 2 0 n1, end 2 0 n1"
FOLLOWS = {"parents": ("p",), "only_prints": True}
STEP = "start 1 0 n0, saved 1 0 n0"
LAST_STEP = f"start 9 0 n1 {saved('n0')}"
APART = {"0/result": "n1", "1/result": "n2"}


@pytest.mark.parametrize(
    "cases",
    [
        [case(RAN, once=True)],
        [case(TWICE)],
        [case(WORLD, printed="n1 n2", ranks=2, once=True)],
        [case("start 1 0 n1", "held", word=EXHAUSTED, once=True)],
        [case("start 1 0 n1, nospace 1 0 n1", "failed")],
        [case(RAN, "failed", word={"reason": "it lacks the end of what it printed (out: No space left on device)"})],
        [case("", "cancelled", cancelled=True)],
        [case(RAN, cancelled=True)],
        [command({"result": "n1"})],
        [command({"result": "n1"}, made=TREE | {b"made": ("d", 0o755, 1, b"")}, ledger=TWICE)],
        [command(BESIDE, ["edit 1"], reason="the job's copy is /f/result.muster-7")],
        [command({"result": "edit 2", "result~1.1": "n1", "result~2.1": "edit 1"}, ["edit 1", "edit 2"])],
        [PARENT, case(CHILD, first=20, parents=("p",))],
        [case(RERUN, name="p"), case(RERUN, first=1.5, **FOLLOWS)],
        [FAILED_PARENT, case(RAN, first=20, parents=("p",), after_any=True)],
        [FAILED_PARENT, case("", "aborted", parents=("p",))],
        [stepping(f"{STEP}, {LAST_STEP}", once=True)],
        [stepping(f"{STEP}, start 2 0 n5 {saved('n0')}, {LAST_STEP}")],
        sweep(APART, max_running=1),
        [
            case("start 1 0 n1", "aborted", name="p", word=EXHAUSTED, once=True),
            case("", "aborted", word={"events": Counter()}, parents=("p",)),
        ],
    ],
)
def test_what_is_allowed_breaks_no_promise(cases):
    assert broken(*cases) == []


@pytest.mark.parametrize(
    ("promise", "cases"),
    [
        ("lost or doubled", [Case(Job("j"), "7")]),
        ("lost or doubled", [Case(Job("j"), "8", False, case(RAN).records, case(RAN).word)]),
        ("work ends", [case("start 1 0 n1", "running", word={"settled": False})]),
        ("work ends", [case("start 1 0 n1", "cancelled")]),
        ("work ends", [case("start 1 0 n1, killed 1 0 n1", "failed")]),
        ("work ends", [case("start 1 0 n0, nospace 1 0 n0, start 2 0 n1", "failed")]),
        ("work ends", [case("start 1 0 n1", "held", word=EXHAUSTED)]),
        ("work ends", [PARENT, case("", "aborted", parents=("p",))]),
        ("overlap", [case("start 1 0 n0, start 2 0 n1, overlap 2 0 n1 1, end 2 0 n1")]),
        ("at most once", [case(TWICE, once=True)]),
        ("at most once", [case("start 1 0 n0, " + RAN, once=True)]),
        ("at most once", [case("start 1 0 n1, start 2 1 n2", "held", word=EXHAUSTED, ranks=2, once=True)]),
        ("TMPDIR", [case("start 1 0 n1, share 1 0 n1 1/64//new, end 1 0 n1")]),
        ("whole output", [case("")]),
        ("whole output", [case(TWICE, printed="n0")]),
        ("whole output", [case(RAN, word={"files": {}})]),
        ("whole output", [case(RAN, word={"files": {"j.0.out": digest(content("n1", 2))}})]),
        ("whole output", [case(WORLD, printed="n1", ranks=2)]),
        ("whole output", [case("start 1 0 n1, end 1 0 n1, start 2 1 n2, end 2 1 n2", printed="n1 n2", ranks=2)]),
        ("one Done", [case(RAN, word={"events": Counter(Done=2)})]),
        ("one Done", [case(RAN, word={"events": Counter()})]),
        ("whole input", [case(RAN, input_lines=3)]),
        ("whole input", [PARENT, case("start 1 0 n1, read 1 0 n1 p.0.out=0, end 1 0 n1", first=20, parents=("p",))]),
        ("after its parents", [case(RERUN, name="p"), case(RAN, first=1.5, **FOLLOWS)]),
        ("after its parents", [PARENT, case(RERUN, first=9.5, **FOLLOWS)]),
        ("in the accounts once", [case(RAN, word={"attempts": 2, "accounts": [(2, "done")]})]),
        ("in the accounts once", [case(RAN, word={"accounts": [(1, "done")] * 2})]),
        ("after its parents", [PARENT, case(CHILD, first=5, parents=("p",))]),
        (
            "after its parents",
            [case("start 1 0 n1, nospace 1 0 n1", "failed", name="p"), case(CHILD, first=20, parents=("p",))],
        ),
        ("after its parents", [FAILED_PARENT, case(RAN, first=5, parents=("p",), after_any=True)]),
        ("work ends", [FAILED_PARENT, case("", "aborted", parents=("p",), after_any=True)]),
        ("at most once", [stepping(f"{STEP}, start 2 0 n5 {saved('n0')}, {LAST_STEP}", once=True)]),
        ("whole checkpoint", [stepping(f"{STEP}, start 9 0 n1 {saved('n0', copy='n5')}")]),
        ("whole checkpoint", [stepping(f"start 1 0 n0, {LAST_STEP}")]),
        ("goes back", [stepping(f"{STEP}, start 2 0 n5 {saved('n0')}, start 3 0 n6, {LAST_STEP}")]),
        ("each step once", [stepping(f"{STEP}, {LAST_STEP}", printed="n1")]),
        ("each step once", [stepping(f"{STEP}, {LAST_STEP}", printed="n0 n0 n1")]),
        ("each step once", [stepping(f"{STEP}, {LAST_STEP}", wrote="n0 n5 n1")]),
        ("max_running", sweep(APART, second_starts=1, max_running=1)),
        ("its own folder", sweep({"result": "n1", "1/result": "n2"})),
        ("its own folder", sweep(APART | {"result": "n1"})),
        ("its own folder", sweep({"0/result": "n2", "1/result": "n1"})),
        ("as they were submitted", [command({"result": "n1"}, seen="edited")]),
        ("has arrived", [command({"result": "of an earlier day"})]),
        ("has arrived", [command({"result": "n1", "result.muster-7": "n1"})]),
        ("has arrived", [command({"result": "n1"}, made={b"made": TREE[b"made"]})]),
        ("has arrived", [command({"result": "n1"}, made=TREE | {b"made": ("d", 0o755, 1, b"")})]),
        ("has arrived", [command({"result": "n1"}, made={b"made": TREE[b"made"]}, ledger=TWICE)]),
        ("has arrived", [command(BESIDE, ["edit 1"])]),
        ("has arrived", [command(BESIDE, reason="the job's copy is /f/result.muster-7")]),
        ("no edit", [command({"result": "n1"}, ["edit 1"])]),
        ("no edit", [command({"result": "n1", "notes": "the job's"})]),
        ("no draft", [command({"result": "n1", ".muster-0123": "n1"})]),
        ("half made", [case("start 1 0 n0, damaged 1 0 n0 /cache/e, start 2 0 n1, imported 2 0 n1, end 2 0 n1")]),
        ("unique resource", [case("start 1 0 n1, clash 1 0 n1, end 1 0 n1", unique=True)]),
    ],
)
def test_each_breach_is_laid_to_its_own_promise(promise, cases):
    (name,) = broken(*cases)
    assert promise in name


def test_the_report_names_what_was_broken_and_where_to_look():
    verdict = promises.check({"j": case(TWICE, once=True)})
    report = Report(1, 2.0, {"sequential": 1}, {"kill pilot": 3}, [], {"done": 1}, {}, verdict, "/somewhere")
    text = "\n".join(lines(report))
    assert report.broken and "BROKEN  with RetryCount = 0" in text and "  kept  all work ends" in text
    assert "job 7 (j): it started as attempt 1 at lab, attempt 2 at lab" in text and text.endswith("in /somewhere")


def test_tracebacks_are_found_in_plain_and_in_json_logs():
    plain = 'Traceback (most recent call last):\n  File "x.py", line 1\n    f()\nKeyError: 3\n'
    assert tracebacks_in(f"pilot: leaving\n{plain}") == tracebacks_in(json.dumps({"error": plain})) == ["KeyError: 3"]


def test_a_seed_gives_exactly_the_jobs_asked_for_and_all_are_valid():
    mix = Mix(["a", "b"], ["a", "b"], ("true",), ("true",))
    plan = list(mix.plan(101, random.Random(1)))
    assert plan == list(mix.plan(101, random.Random(1))) and sum(len(each.jobs) for each in plan) == 101
    assert [each.kind for each in plan[:5]] == ["sequential", "dag", "mpi", "interactive", "command"]
    assert [each.kind for each in plan[5:10]] == ["checkpoint", "chain", "sweep", "pipeline", "burst"]
    assert all(jdl.parse(each.description(Path("/job.sh"))) for each in plan)


@pytest.mark.parametrize("seed", range(5))
def test_a_folder_knows_its_users_edits_from_any_other_change(tmp_path, seed):
    dice = random.Random(seed)
    folder = Folder.make(tmp_path / "f", dice)
    for number in range(30):
        folder.edit(dice, is_held=number < 10)
    assert not folder.meddled and (folder.path / "result").read_bytes() == folder.edits[-1]
    (folder.path / "in/added").chmod(0o400)
    folder.edit(dice, is_held=False)
    assert folder.meddled == "'in/added' has another mode"


def test_jobs_notice_an_earlier_attempt_and_a_rival_but_not_their_own_ranks(tmp_path):
    script = shutil.copy(Path(work.__file__).with_name("job.sh"), tmp_path)
    (tmp_path / "locks/j").mkdir(parents=True)
    (tmp_path / "ledger").touch()

    def start(attempt, rank, unique, *program):
        variables = {"MUSTER_JOB_ID": "7", "MUSTER_SITE": "lab", "MUSTER_ATTEMPT": attempt, "PMI_RANK": rank}
        words = ["bash", script, "j", "0", "4", unique, *program]
        return subprocess.Popen(words, env=variables, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    with start("1", "0", "1", "cat"):
        until((tmp_path / "j.0.out").exists)
        start("1", "1", "0").communicate()
        start("2", "1", "1").communicate()
    start("3", "0", "1").communicate()
    records = read_ledger(tmp_path / "ledger")
    seen = [(each.what, each.attempt, each.detail) for each in records if each.what not in ("start", "share", "end")]
    assert seen == [("overlap", "2", "1"), ("clash", "2", "")]
    assert (tmp_path / "j.0.out").read_bytes() == content(records[-1].nonce, 4)


def test_a_short_run_keeps_every_promise(new_user, tmp_path):
    user = new_user()
    user.environment["TMPDIR"] = str(tmp_path)
    report = user.json("testbed", "chaos", "--local", "--jobs", 40, "--faults", 14, "--seconds", 4, "--seed", 12)
    assert len(report["promises"]) == 26 and not any(report["promises"].values())
    assert sum(report["faults"].values()) == 14 and sum(report["states"].values()) == 40
    assert report["states"]["done"] and report["faults"]["kill jss"] and report["effects"]["starts from a checkpoint"]
    assert not list(tmp_path.glob("muster-*"))


CUTS_OUTPUTS_SHORT = """
import os, sys
if "jss" in sys.orig_argv:
    from jss.staging.sandboxes import Sandboxes
    seal = Sandboxes.seal_output
    def seal_and_cut(sandboxes, key, size, digest):
        if (held := seal(sandboxes, key, size, digest)) == size:
            os.truncate(sandboxes.output_path(key), size // 2)
        return held
    Sandboxes.seal_output = seal_and_cut
"""
OVERWRITES_EDITS = """
import sys
if "jss" in sys.orig_argv:
    from muster.files.landing import Replaceable
    Replaceable.is_unchanged = lambda rule, status: True
"""
FAILS_ONCE_IN_A_REQUEST = """
import os, sys
if "muster_agent" in sys.orig_argv:
    from muster_agent.user_access import UserAccess
    events, mark = UserAccess._events, os.path.join(os.path.dirname(__file__), "failed")
    async def fail_once(access, request):
        if not os.path.exists(mark):
            os.mkdir(mark)
            raise KeyError("planted")
        return await events(access, request)
    UserAccess._events = fail_once
"""
BREAKS_WORKFLOWS = """
import sys
if "jss" in sys.orig_argv:
    from jss.staging import checkpoints, member_folders
    member_folders.divert = lambda *arguments: member_folders.Diversion()
    checkpoints._STREAM_KEYS = ()
if "muster_agent" in sys.orig_argv:
    from muster_agent.workflows import chains
    from msgspec.structs import replace
    from muster_agent.queue_handler import QueueHandler
    chains._is_met = lambda *arguments: True
    spec = QueueHandler.group_spec
    QueueHandler.group_spec = lambda queue, job: replace(spec(queue, job), max_running=0)
"""
BUGS = {
    "whole output": (CUTS_OUTPUTS_SHORT, 18),
    "no edit": (OVERWRITES_EDITS, 7),
    "internal error": (FAILS_ONCE_IN_A_REQUEST, 18),
    "each step once, after its parents, max_running, its own folder": (BREAKS_WORKFLOWS, 21),
}
"""Each with a seed whose few jobs meet it."""


@pytest.mark.testbed_check
@pytest.mark.parametrize("symptoms", BUGS)
def test_a_planted_bug_is_caught(new_user, tmp_path, symptoms):
    user, (bug, seed) = new_user(), BUGS[symptoms]
    user.patch_processes(bug)
    (tmp_path / "arenas").mkdir()  # Apart from the users' homes, whose logs may hold no traceback.
    user.environment |= {"TMPDIR": str(tmp_path / "arenas")}
    report = user.json(
        "testbed", "chaos", "--local", "--jobs", 20, "--faults", 0, "--seconds", 1, "--seed", seed, code=1
    )
    breached = [promise for promise, breaches in report["promises"].items() if breaches]
    assert [each for each in symptoms.split(", ") if not any(each in promise for promise in breached)] == []
