"""What arrays, dependencies and batch scripts have that JDL and JSDL cannot say."""

from collections.abc import Iterator

from jdl.document import Document
from jdl.errors import JDLError
from jdl.groups import Graph, Sweep, stated_jobs
from jdl.reading import Reading


def losses(document: Document, language: str) -> list[str]:
    """Warnings for `muster convert`. A job that would start too early is a `JDLError`."""
    groups, file = list(_groups(document.body)), document.file or "the DAG"
    if document.after or any(group.after for group in groups):
        advice = "remove the dependency, and submit the result with --after"
        raise JDLError(f"{language} cannot say that a job waits for an earlier submission; {advice}", file)
    warnings = []
    for sweep in (group for group in groups if isinstance(group, Sweep)):
        if limit := sweep.max_running:
            warnings.append(f"{language} has no limit on a sweep's running members; submit with --max-running {limit}")
        if sweep.is_array and sweep.key(sweep.size - 1) != str(sweep.size - 1):
            warnings.append(f"in {language} the members' ids count from 0; their array indexes stay as they are")
    scripts = [reading for reading in stated_jobs(document.body) if reading.description.slurm]
    if any(reading.inherits_environment for reading in scripts):
        warnings.append(f"{language} cannot say --export=ALL, so the job has only the variables that are written out")
    if copied := sorted({name for reading in scripts for name in reading.copied_variables}):
        warnings.append(f"the result holds the present values of your {', '.join(copied)}; read it before you share it")
    disclosures = [] if document.language == "sbatch" else document.disclosures()
    return [*(f"{file}: {warning}" for warning in dict.fromkeys(warnings)), *disclosures]


def _groups(body: Reading | Sweep[Reading] | Graph[Reading] | None) -> Iterator[Sweep[Reading] | Graph[Reading]]:
    if isinstance(body, Sweep | Graph):
        yield body
    for node in body.nodes if isinstance(body, Graph) else ():
        yield from _groups(node.group)
