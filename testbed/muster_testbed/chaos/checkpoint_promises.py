"""The promises to a job that checkpoints. Each of its starts notes the steps that it found, and a digest."""

from itertools import pairwise

from muster import State
from muster_testbed.chaos.evidence import Breaches, Case, Cases, Record
from muster_testbed.chaos.work import content, digest


def _found(start: Record) -> list[str]:
    """The nonces of the steps that its checkpoint had."""
    return [each for each in start.detail.partition("=")[0].split(",") if each]


def without_next_steps(starts: list[Record]) -> list[Record]:
    """The starts that did not go on from where the one before had saved."""
    return starts[:1] + [start for before, start in pairwise(starts) if _found(start)[-1:] != [before.nonce]]


def starts_whole(case: Case, _: Cases) -> Breaches:
    starts, whole = {each.nonce: each for each in case.noted("start")}, {""}
    for record in case.records:
        if record.what == "saved":
            steps = ",".join([*_found(starts[record.nonce]), record.nonce])
            whole.add(f"{steps}={digest(content(record.nonce, case.job.lines))}")
        elif record.what == "start" and record.detail not in whole:
            yield f"attempt {record.attempt} at {record.site} found what no attempt had saved: {record.detail}"


def never_goes_back(case: Case, _: Cases) -> Breaches:
    for before, start in pairwise(case.noted("start")):
        if _found(start)[: len(_found(before))] != _found(before):
            yield f"attempt {start.attempt} at {start.site} lacks a step that attempt {before.attempt} started from"


def has_every_step(case: Case, _: Cases) -> Breaches:
    if not (case.job.steps and case.word and case.word.state is State.DONE):
        return
    printed = case.word.nonces
    lineages = ([*_found(start), start.nonce] for start in case.noted("start"))
    if printed not in lineages or len(printed) != case.job.steps:
        yield f"it printed {printed}, which is not a nonce from each of its {case.job.steps} steps"
    elif case.word.files.get(case.job.steps_name) != digest("".join(f"{each}\n" for each in printed).encode()):
        yield f"{case.job.steps_name} is not what its steps wrote"
