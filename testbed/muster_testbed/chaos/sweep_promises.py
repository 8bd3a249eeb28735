"""The promises to a sweep of commands, whose members all write one name."""

import os

from muster import State
from muster_testbed.chaos.evidence import Breaches, Case, Cases
from muster_testbed.chaos.tree_job import RESULT


def keeps_to_the_limit(case: Case, cases: Cases) -> Breaches:
    """An attempt is known to have run from its first line in the ledger until its last."""
    if not (limit := case.job.max_running):
        return
    others = [cases[name] for name in case.job.sweep if name != case.job.name]
    for start in case.noted("start"):
        if (count := sum(_runs_at(other, start.position) for other in others)) >= limit:
            yield f"attempt {start.attempt} started while {count} others ran, and max_running is {limit}"


def _runs_at(case: Case, position: int) -> bool:
    begun = {start.nonce for start in case.noted("start") if start.position < position}
    return any(record.position > position and record.nonce in begun for record in case.records)


def is_set_apart(case: Case, cases: Cases) -> Breaches:
    """A name that was not declared, and that no other member has delivered, stays where a single job's would be."""
    job = case.job
    if not (job.sweep and case.word and case.word.state is State.DONE):
        return
    wanted = [f"{job.sweep.index(job.name)}/{RESULT}"]
    nonce = "".join(case.word.nonces).encode()
    found = [os.fsdecode(name) for name, (kind, *_, content) in case.left.items() if (kind, content) == ("-", nonce)]
    done = [name for name in job.sweep if (word := cases[name].word) and word.state is State.DONE]
    if found != wanted and not (found == [RESULT] and done == [job.name] and not job.outputs):
        yield f"its {RESULT} should be in {wanted[0]} alone, and is in {found}"


def has_whole_environment(case: Case, _: Cases) -> Breaches:
    for record in case.noted("damaged"):
        yield f"attempt {record.attempt} at {record.site} could not import its package {record.detail}"
