"""What a job that checkpoints is promised of each start. `earlier` are the same job's runs before it."""

from itertools import pairwise

from muster_testbed.simulation.programs import Run


def flaw_in_start(run: Run, earlier: list[Run]) -> str:
    if run.restored and not run.resumes:
        found = {name: content[:32] for name, content in run.restored.items()}
        return f"starts from a checkpoint that no attempt of it wrote whole: {found}"
    for other in earlier:
        if other.resumes and other.resumes not in run.lineage:
            return f"goes back behind the checkpoint of run {other.resumes.number}, which run {other.number} had"
    return ""


def repeats(runs: list[Run]) -> int:
    """How many starts did not go on from where the one before had saved."""
    return sum(run.resumes is not before for before, run in pairwise(runs))
