"""The part of the agent's database that finds jobs by state, name and site, and counts them."""

import heapq
import sqlite3
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from muster.messages.queries import SearchJobs
from muster.states import State
from muster.storage.database import decode
from muster_agent.model import FIRST_MEMBER, Job

_MOST_READ = 5000
"""Names and sites have no index, so a search for them reads only so many jobs before it answers."""


class JobIndex:
    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def counts(self) -> dict[State, int]:
        stored = dict(self._sql.execute("select state, jobs from state_counts"))
        return {state: stored.get(state, 0) for state in State}

    def search(self, request: SearchJobs) -> tuple[list[int], int | None]:
        """The ids, newest first, and the `before` of the following page."""
        name = request.name.casefold()
        is_glob = "*" in name or "?" in name

        def fits(job: Job) -> bool:
            named = fnmatchcase(job.name.casefold(), name) if is_glob else name in job.name.casefold()
            return named and (not request.site or request.site in job.status.sites)

        found: list[int] = []
        rows = self._newest(set(request.states), min(request.before or FIRST_MEMBER, FIRST_MEMBER))
        for number, record in islice(rows, _MOST_READ):
            if fits(decode(record, Job)):
                if len(found) == request.most:
                    return found, number + 1
                found.append(number)
        unread = next(rows, None)
        return found, unread[0] + 1 if unread else None

    def _newest(self, states: set[State], before: int) -> Iterator[tuple[int, bytes]]:
        query = "select id, record from jobs where id < ? {} order by id desc"
        if not states:
            return self._sql.execute(query.format(""), (before,))
        # With `state in (...)`, SQLite would sort all of them first.
        each = query.format("and parent is null and state = ?")
        return heapq.merge(*(self._sql.execute(each, (before, state.value)) for state in states), reverse=True)
