"""Sorting a group's failures by their cause."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from jdl.urls import redacted, scrubbed
from muster.messages.agent import PAGE, FailureCause
from muster.states import State
from muster_agent.model import Job
from muster_agent.storage.store import Store
from muster_agent.workflows.registry import GroupRegistry

_STEP = 1000
_MOST_VALUES = 20
_MOST_LINES = 10_000
"""Past this many different last lines, further failures are sorted only by how they ended."""
_LEAST_ALIKE = 3
"""Fewer lines that differ only in their members' values may well be different causes, which those values chose."""
_NUMBER = re.compile(r"-?\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)\b|[0-9]+", re.IGNORECASE)


class _Key(NamedTuple):
    state: State
    code: str
    exit_code: int | None
    line: str


@dataclass
class _Failures:
    first: Job
    count: int = 0
    members: list[str] = field(default_factory=list)
    sites: Counter[str] = field(default_factory=Counter)
    values: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, members: list[str], count: int, sites: Iterable[str], values: Iterable[tuple[str, str]]) -> None:
        self.count += count
        self.members += members[: PAGE - len(self.members)]
        self.sites.update(sites)
        for name, value in values:
            if len(self.values[name]) < _MOST_VALUES:
                self.values[name][value] = None


async def causes_of(job: Job, groups: GroupRegistry, store: Store) -> list[FailureCause]:
    """Failures are alike if they ended alike, with last lines that differ only in numbers and their own parameters."""
    sorted_by_line: dict[_Key, _Failures] = {}
    general: dict[_Key, _Key] = {}
    async for member, parameters in _failed(job, groups, store):
        status = member.status
        line = status.last_line or status.reason
        key = _Key(member.state, status.reason_code, status.exit_code, _NUMBER.sub("#", line))
        if key not in sorted_by_line and len(sorted_by_line) >= _MOST_LINES:
            key = key._replace(line="")
        if key not in sorted_by_line:
            sorted_by_line[key] = _Failures(member)
            general[key] = key._replace(line=_without_values(line, parameters.values()))
        sorted_by_line[key].add([member.known_as], 1, status.sites, parameters.items())
    causes = sorted(_joined(sorted_by_line, general), key=lambda each: -each.count)
    return list(map(_cause, causes))


async def _failed(job: Job, groups: GroupRegistry, store: Store) -> AsyncIterator[tuple[Job, dict[str, str]]]:
    """The members at any depth that failed or were aborted, and have a record."""
    group, start = groups.of(job), 0
    for inner in [each for each in group.live.values() if each.tally]:
        async for each in _failed(inner, groups, store):
            yield each
    while records := store.members(job.id, start, _STEP, troubled_only=True):
        for member in filter(group.tally.counts, records):
            if member.tally and member.tally.first_failure:
                async for each in _failed(member, groups, store):
                    yield each
            else:
                yield member, group.parameters(member.membership.place)
        start = records[-1].membership.place + 1
        await asyncio.sleep(0)


def _without_values(line: str, values: Iterable[str]) -> str:
    """A value may also appear as the name of a file, without its folder or its suffix."""
    forms = {form for value in values for form in (value, PurePosixPath(value).name, PurePosixPath(value).stem)}
    for form in sorted(filter(None, forms), key=len, reverse=True):
        line = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", "#", line)
    return _NUMBER.sub("#", line)


def _joined(found: dict[_Key, _Failures], general: dict[_Key, _Key]) -> list[_Failures]:
    alike: dict[_Key, list[_Failures]] = defaultdict(list)
    for key, failures in found.items():
        alike[general[key]].append(failures)
    joined = []
    for first, *others in alike.values():
        if len(others) + 1 < _LEAST_ALIKE and any(each.count > 1 for each in (first, *others)):
            joined += [first, *others]
            continue
        for each in others:
            values = ((name, value) for name, listed in each.values.items() for value in listed)
            first.add(each.members, each.count, each.sites.elements(), values)
        joined.append(first)
    return joined


def _cause(failures: _Failures) -> FailureCause:
    status = failures.first.status
    return FailureCause(
        failures.count,
        status.exit_code,
        status.last_line,
        [site for site, _ in failures.sites.most_common()],
        failures.members,
        failures.first.state,
        scrubbed(status.reason.partition("; ")[0] if status.last_line else status.reason),  # The rest is its own.
        status.reason_code,
        {name: [scrubbed(redacted(each)) for each in values] for name, values in failures.values.items()},
    )
