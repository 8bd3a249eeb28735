"""Jobs as a table, with the members of groups drawn beneath them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from muster.cli.printing import duration, local_time
from muster.client.client import Client
from muster.messages.agent import JobStatus, Which
from muster.messages.watch import HoldQuestion
from muster.states import count_text

Row = tuple[object, ...]
HEADER = ("ID", "NAME", "STATE", "EXIT", "SITES", "SUBMITTED", "RAN", "REASON")
_LONGEST_VALUE, _LONGEST_PARAMETERS = 40, 80


def size_of(job: JobStatus) -> int:
    return sum(job.counts.values()) if job.counts else 0


def tree_table(client: Client, jobs: Iterable[JobStatus], most: int) -> tuple[tuple[str, ...], list[Row]]:
    """The header and the rows. A group with over `most` members shows those that need attention, or else its first few.

    There is a column for parameters only if a job has some.
    """
    rows = [each for job in jobs for each in ((row_of(job), parameters_text(job)), *_branches(client, job, most, ""))]
    if not any(parameters for _, parameters in rows):
        return HEADER, [row for row, _ in rows]
    return (*HEADER[:-1], "PARAMETERS", HEADER[-1]), [(*row[:-1], parameters, row[-1]) for row, parameters in rows]


def parameters_text(job: JobStatus) -> str:
    pairs = (f"{name}={_abridged(value, _LONGEST_VALUE)}" for name, value in (job.parameters or {}).items())
    return _abridged(" ".join(pairs), _LONGEST_PARAMETERS)


def _abridged(text: str, most: int) -> str:
    """The middle goes, since paths that share their beginning differ at their end."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def with_members(client: Client, job: JobStatus, most: int) -> Iterator[JobStatus]:
    yield job
    for member in client.members(job.id, limit=most) if job.counts else ():
        yield from with_members(client, member, most)


def shown_members(client: Client, job: JobStatus, most: int) -> list[JobStatus]:
    if not job.counts:
        return []
    notable = list(client.members(job.id, Which.NOTABLE, most)) if size_of(job) > most else []
    return notable or list(client.members(job.id, limit=most if size_of(job) <= most else min(most, 10)))


def _branches(client: Client, job: JobStatus, most: int, indent: str) -> Iterator[tuple[Row, str]]:
    members = shown_members(client, job, most)
    hidden = size_of(job) - len(members)
    for member in members:
        last = member is members[-1] and not hidden
        yield row_of(member, indent + ("└─ " if last else "├─ ")), parameters_text(member)
        yield from _branches(client, member, max(most // 4, 10), indent + ("   " if last else "│  "))
    if hidden:
        yield (f"{indent}└─ …", f"{hidden:,} more", *[""] * 6), ""


def row_of(job: JobStatus, branch: str = "") -> Row:
    question = HoldQuestion.of(job.id, job.state, job.reason_code, job.retry_at)
    note = "; ".join(filter(None, (count_text(job.counts or {}), job.reason, question.text if question else "")))
    when = "" if branch else local_time(job.submitted_at)
    return branch + job.id, job.name, job.state, job.exit_code, ",".join(job.sites), when, _ran_for(job), note


def _ran_for(job: JobStatus) -> str:
    if not job.started_at or not (job.ended_at or job.state.started):
        return ""
    end = datetime.fromisoformat(job.ended_at) if job.ended_at else datetime.now(UTC)
    return duration(max((end - datetime.fromisoformat(job.started_at)).total_seconds(), 0))
