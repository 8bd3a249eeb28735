"""The promises, each a function that says how a job's case breaks it. They touch no process and no disk."""

import errno
import os
from collections import Counter
from collections.abc import Callable

from muster import State
from muster.events import Kind
from muster.files.landing import DRAFT
from muster.states import Code
from muster_testbed import trees
from muster_testbed.chaos import checkpoint_promises, sweep_promises
from muster_testbed.chaos.evidence import Breaches, Case, Cases, Record
from muster_testbed.chaos.folders import BACKUP, NOTES
from muster_testbed.chaos.tree_job import INPUTS, MADE, RESULT
from muster_testbed.chaos.work import content, digest, output_name

KEPT = "no acknowledged job is lost or doubled"
ENDS = "all work ends"


def _kept(case: Case, _: Cases) -> Breaches:
    if not case.word:
        yield "Muster does not know it"
    if others := {record.job_id for record in case.records} - {case.id}:
        yield f"it also ran as job {', '.join(sorted(others))}"


def _ends(case: Case, cases: Cases) -> Breaches:
    if case.word and not (case.word.settled and _has_cause(case, cases)):
        yield f"it is {case.word.state}: {case.word.reason or 'no reason is given'}"


def _has_cause(case: Case, cases: Cases) -> bool:
    """Whether it was right to end so. In particular, a fault of the grid is never the job's own failure."""
    assert case.word
    match case.word.state:
        case State.CANCELLED:
            return case.cancelled
        case State.FAILED if os.strerror(errno.ENOSPC) in case.word.reason:  # Its keeper could not store its streams.
            return True
        case State.FAILED if case.job.fails and case.noted("failed"):
            return True
        case State.FAILED:
            return any(record.attempt == case.records[-1].attempt for record in case.noted("nospace"))
        case State.HELD | State.ABORTED if case.word.code == Code.RETRIES_EXHAUSTED:
            # A job that is held with retries of its own is released once the faults are over; a DAG's node cannot be.
            return case.job.once or (case.word.state is State.ABORTED and case.word.events[Kind.RESUBMISSION] > 1)
        case State.ABORTED:
            needs_success = not case.job.after_any or bool(case.job.inputs)
            return needs_success and any(not _is_done(cases[parent]) for parent in case.job.parents)
    return case.word.state is State.DONE


def _alone(case: Case, _: Cases) -> Breaches:
    for record in case.noted("overlap"):
        yield f"attempt {record.attempt} started at {record.site} while attempt {record.detail} was alive"


def _once(case: Case, _: Cases) -> Breaches:
    starts = checkpoint_promises.without_next_steps(case.noted("start"))
    repeated = len({start.attempt for start in starts}) > 1 or len({start.rank for start in starts}) < len(starts)
    if case.job.once and repeated:
        yield f"it started as {', '.join(f'attempt {start.attempt} at {start.site}' for start in starts)}"


def _whole(case: Case, _: Cases) -> Breaches:
    if not (case.word and _is_done(case)):
        return
    ends, printed = _accepted(case), case.word.nonces[-1:] if case.job.steps else case.word.nonces
    if sorted(int(end.rank) for end in ends) != list(range(case.job.ranks)) or len(printed) != len(ends):
        yield f"it printed {case.word.nonces}, which is not a nonce from each rank that finished. {case.word.reason}"
    elif len({end.attempt for end in ends}) > 1:
        yield "its output mixes attempts"
    for end in () if case.job.only_prints else ends:
        name = output_name(case.job.name, int(end.rank))
        if case.word.files.get(name) != digest(content(end.nonce, case.job.lines)):
            yield f"{name} is {'not what' if name in case.word.files else 'missing, which'} attempt {end.attempt} wrote"


def _one_end(case: Case, _: Cases) -> Breaches:
    """A DAG's node whose turn never came has none, even if it ran after a parent whose result was then lost."""
    has_had_turn = case.records and (_is_done(case) or not case.job.only_prints)
    if case.word and (count := case.word.events[Kind.DONE]) != case.word.state.ended and (count or has_had_turn):
        yield f"it is {case.word.state}, with {count} Done events"


def _accounted(case: Case, _: Cases) -> Breaches:
    if not (case.word and _is_done(case)):
        return
    attempts, accounts = case.word.attempts, case.word.accounts
    if (last := max((int(end.attempt) for end in _accepted(case)), default=attempts)) != attempts:
        yield f"it counts {attempts} attempts, but has the result of attempt {last}"
    if accounts[-1:] != [(attempts, State.DONE)] or len(dict(accounts)) < len(accounts):
        yield f"it is done in attempt {attempts}, but the accounts have {accounts}"


def _fed(case: Case, cases: Cases) -> Breaches:
    job, wanted = case.job, set()
    if job.only_prints:
        return
    if job.input_lines:
        wanted.add(f"{job.input_name}={digest(content(job.name, job.input_lines))}")
    for parent in (each for each in job.parents if _is_done(cases[each]) or not job.after_any):
        name, word = output_name(parent, 0), cases[parent].word
        wanted.add(f"{name}={word and word.files.get(name)}")
    for end in case.noted("end"):
        if unread := wanted - {record.detail for record in case.noted("read") if record.nonce == end.nonce}:
            names = sorted(each.partition("=")[0] for each in unread)
            yield f"attempt {end.attempt} had no whole copy of {', '.join(names)}"


def _sees_inputs(case: Case, _: Cases) -> Breaches:
    for end in case.noted("end"):
        if case.folder and (difference := trees.difference(case.folder.submitted, case.visits[end.nonce].seen)):
            yield f"for attempt {end.attempt} at {end.site}, {difference}"


def _arrives(case: Case, _: Cases) -> Breaches:
    if not (case.folder and case.word and _is_done(case)):
        return
    for end in _accepted(case):
        made, left = case.visits[end.nonce].made, trees.within(case.left, MADE)
        if case.noted("start")[1:]:  # Folders that a lost attempt made in place keep their modes and times.
            made = made | {name: left[name] for name in made.keys() & left if left[name][0] == made[name][0] == "d"}
        if difference := trees.difference(made, left):
            yield f"in {case.folder.path}, {difference}"
        if len(names := _holding(case, end.nonce.encode())) != 1:
            yield f"{case.folder.path} has its {RESULT} {len(names)} times"
        elif names != [RESULT] and not (
            case.folder.edits and (names[0].startswith(BACKUP) or names[0] in case.word.reason)
        ):
            yield f"its {RESULT} is in {names[0]}, for no cause or with no word: {case.word.reason}"


def _spares_edits(case: Case, _: Cases) -> Breaches:
    if not (folder := case.folder):
        return
    own = trees.within(case.left, INPUTS) | trees.within(case.left, NOTES)
    if difference := folder.meddled or trees.difference(folder.own, own):
        yield f"in {folder.path}, {difference}"
    for edit in folder.edits:
        names = _holding(case, edit)
        if not names or (edit == folder.edits[-1] and names != [RESULT]):
            yield f"{folder.path / RESULT} has lost its user's {edit.decode().strip()}"


def _no_draft(case: Case, _: Cases) -> Breaches:
    for name in map(os.fsdecode, case.left):
        if os.path.basename(name).startswith(DRAFT):
            yield f"its folder has {name!a}"


def _holding(case: Case, content: bytes) -> list[str]:
    """The versions of a command's result that have this content."""
    names = (os.fsdecode(name) for name, each in case.left.items() if each[-1] == content)
    return [name for name in names if name.startswith(RESULT)]


def _in_order(case: Case, cases: Cases) -> Breaches:
    """If a crash loses a parent's result, its pilot may have started the child. That attempt must not count."""
    starts = case.noted("start")
    if case.job.only_prints:
        for parent in (cases[name] for name in case.job.parents if starts):
            if not any(end.position < starts[0].position for end in parent.noted("end")):
                yield f"it started before its parent {parent.id} had finished"
        starts = [each for each in starts if case.word and each.nonce in case.word.nonces]
    for first in starts[:1]:
        for parent in (cases[name] for name in case.job.parents):
            is_over = bool(parent.word and parent.word.state.ended) if case.job.after_any else _accepted(parent)
            if not is_over or any(record.position > first.position for record in parent.records):
                yield f"it started before its parent {parent.id} {'had ended' if case.job.after_any else 'was done'}"


def _exclusive(case: Case, _: Cases) -> Breaches:
    for record in case.noted("clash"):
        yield f"attempt {record.attempt} found the resource in use"


def _knows_share(case: Case, _: Cases) -> Breaches:
    """On a full disk there may be no room for its mark in `TMPDIR`, so only attempts that finished count."""
    job, finished = case.job, {end.nonce for end in case.noted("end")}
    wanted = f"{job.cpus}/{job.cpus}/{job.memory or ''}/new"
    for record in case.noted("share"):
        if record.nonce in finished and record.detail != wanted:
            yield f"attempt {record.attempt} at {record.site} found {record.detail}, and not {wanted}"


def _is_done(case: Case) -> bool:
    return case.word is not None and case.word.state is State.DONE


def _accepted(case: Case) -> list[Record]:
    """The ends of the processes whose result Muster took."""
    return [end for end in case.noted("end") if case.word and end.nonce in case.word.nonces]


PROMISES: dict[str, Callable[[Case, Cases], Breaches]] = {
    KEPT: _kept,
    ENDS: _ends,
    "two attempts of a job never overlap": _alone,
    "with RetryCount = 0, a job starts at most once": _once,
    "a done job has the whole output of one attempt that finished": _whole,
    "a job that has ended has one Done event": _one_end,
    "a done job's attempts are counted, and each is in the accounts once": _accounted,
    "a job has its whole input": _fed,
    "a command sees its inputs as they were submitted": _sees_inputs,
    "what a done command made has arrived in its folder": _arrives,
    "no edit in a user's folder is gone": _spares_edits,
    "no draft is left in a user's folder": _no_draft,
    "a DAG's node or a chained job starts only after its parents": _in_order,
    "an attempt starts only from a whole checkpoint of its own job": checkpoint_promises.starts_whole,
    "a job never goes back behind a checkpoint that it has started from": checkpoint_promises.never_goes_back,
    "a done job that checkpoints has each step once, in order": checkpoint_promises.has_every_step,
    "no more members run at once than max_running": sweep_promises.keeps_to_the_limit,
    "a done member's result is in its own folder": sweep_promises.is_set_apart,
    "no job sees an environment that is half made or half removed": sweep_promises.has_whole_environment,
    "a unique resource has one user at a time": _exclusive,
    "a job is told its CPUs and memory, and has a TMPDIR of its own": _knows_share,
}


def check(cases: Cases) -> dict[str, list[str]]:
    """Every promise, with its breaches."""
    return {
        promise: [f"job {case.id} ({name}): {text}" for name, case in cases.items() for text in judge(case, cases)]
        for promise, judge in PROMISES.items()
    }


def states(cases: Cases) -> dict[str, int]:
    return dict(Counter(str(case.word.state) if case.word else "lost" for case in cases.values()).most_common())
