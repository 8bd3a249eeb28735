"""`muster status --tree`: a job by site and host, and what each of its attempts took."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from muster.cli.printing import duration, plain
from muster.cli.printing.job_table import parameters_text, shown_members, size_of
from muster.cli.printing.progress import headline
from muster.client.client import Client
from muster.messages.agent import JobStatus
from muster.messages.jss import Place, Usage


class Branch(NamedTuple):
    text: str
    children: Sequence["Branch"] = ()


def place_lines(client: Client, jobs: Iterable[JobStatus], most: int) -> Iterator[str]:
    return (line for job in jobs for line in _drawn(_job(client, job, most)))


def _job(client: Client, job: JobStatus, most: int) -> Branch:
    members = shown_members(client, job, most)
    children = [_job(client, member, max(most // 4, 10)) for member in members]
    if hidden := size_of(job) - len(members):
        children.append(Branch(f"… {hidden:,} more"))
    if job.parameters:
        children.insert(0, Branch(f"parameters: {parameters_text(job)}"))
    return Branch(headline(job, named=True), [*children, *_sites(job.places), *map(_attempt, job.usage)])


def _sites(places: Sequence[Place]) -> Iterator[Branch]:
    """A host may have several pilots, and so several places."""
    sites: dict[str, dict[str, list[Place]]] = {}
    ranks: dict[tuple[str, str], list[range]] = {}
    first = 0
    for place in places:
        sites.setdefault(place.site, {}).setdefault(place.host, []).append(place)
        spans = ranks.setdefault((place.site, place.host), [])
        if place.ranks:
            start = spans.pop().start if spans and spans[-1].stop == first else first
            spans.append(range(start, first := first + place.ranks))
    for site, hosts in sites.items():
        children = [Branch(f"{host}: {_cpus(own)}{_ranks(ranks[site, host])}") for host, own in hosts.items()]
        yield Branch(f"site {site}: {_cpus([place for own in hosts.values() for place in own])}", children)


def _cpus(places: Sequence[Place]) -> str:
    count = sum(place.cpus for place in places)
    return "1 CPU" if count == 1 else f"{count:,} CPUs"


def _ranks(spans: Sequence[range]) -> str:
    if not spans:
        return ""
    listed = ", ".join(f"{span.start}-{span[-1]}" if len(span) > 1 else str(span.start) for span in spans)
    return f", ranks {listed}" if sum(map(len, spans)) > 1 else f", rank {listed}"


def _attempt(usage: Usage) -> Branch:
    figures = [f"wall time {duration(usage.wall_time)}"]
    if usage.cpu_time is not None:
        figures.append(f"CPU time {duration(usage.cpu_time)}")
    if usage.peak_memory is not None:
        figures.append(f"peak memory {usage.peak_memory:,.0f} MB")
    return Branch(f"attempt {usage.attempt}: {', '.join(figures)}")


def _drawn(branch: Branch, first: str = "", later: str = "") -> Iterator[str]:
    yield first + plain(branch.text)
    for child in branch.children:
        is_last = child is branch.children[-1]
        yield from _drawn(child, later + ("└─ " if is_last else "├─ "), later + ("   " if is_last else "│  "))
