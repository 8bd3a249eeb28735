"""The part of the JSS's database that says what pilots and attempts have had of each site.

Rows are written in the commit that ends their pilot or dispatch. A purge keeps only an attempt's figures.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jss.model import Dispatch, PilotRecord
from muster.messages.accounting import PilotRow
from muster.runtime import faults
from muster.storage.database import Database

log = logging.getLogger("ledger")

_RECENT_RUNS = 20_000
_EXACT_FOR = 30 * 86400
_COARSE_GRAIN = 900
"""Every time zone's midnight is on a quarter of an hour."""
_PILOT_COLUMNS = "id, site, kind, native_id, host, cpus, gpus, memory, requested, started, ended"
_SAME_JOB = "site = :site and counts and dispatch in (select id from attempts where uri = :uri)"


class Run(NamedTuple):
    """One part of an attempt: a row of `runs`. Amounts are in seconds."""

    dispatch: int
    part: int
    attempt: int
    site: str
    pilot: str
    host: str
    cpus: int
    gpus: int
    started: float
    ended: float
    counts: bool
    """This is its job's last run at the site, and so stands for the job when jobs are counted."""
    delegated: bool
    claimed: float
    used: float | None
    wall_time: float | None
    peak_memory: float | None
    outcome: str | None
    code: str | None
    exit_code: int | None


class Amounts(NamedTuple):
    """In seconds. The fields of all the rows for one site add up."""

    site: str
    jobs: int = 0
    allocated: float = 0
    claimed: float = 0
    used: float = 0
    unmeasured: float = 0
    gpu: float = 0


def runs_of(dispatch: Dispatch, now: float) -> Iterator[Run]:
    """None if its program has not started. A part that is still open counts until `now`."""
    ending, sites = dispatch.ending, set[str]()
    if not (ending.started if ending else dispatch.started):
        return
    for index, part in enumerate(dispatch.parts):
        end, report = part.ended_at or now, part.result
        start = min(dispatch.started_at or end, end)
        yield Run(
            dispatch.id,
            index,
            dispatch.order.attempt,
            part.site,
            part.pilot,
            part.host,
            part.cpus,
            part.gpus,
            start,
            end,
            part.site not in sites,
            part.delegated,
            part.cpus * max(end - start - dispatch.time_yielded(end), 0),
            report.cpu_time if report and not part.delegated else None,  # A proxy's time is not its job's.
            report.wall_time if report else None,
            report.peak_memory if report and not part.delegated else None,
            *((ending.outcome.value, str(ending.code) or None, ending.exit_code) if ending else (None, None, None)),
        )
        sites.add(part.site)


def pilot_row(pilot: PilotRecord, state: str, ended: float | None) -> PilotRow:
    cpus, _, gpus = pilot.capacity
    names = pilot.id, pilot.site, pilot.config.kind, pilot.native_id, pilot.host
    times = pilot.requested_at or None, pilot.started_at or None, ended
    return PilotRow(*names, cpus, gpus, pilot.memory or pilot.size.memory, *times, state)


@contextmanager
def _left_out_at_a_fault(**about: str) -> Iterator[None]:
    """No job depends on the accounts, and a commit that failed for their sake would fail again after each restart."""
    try:
        yield
    except Exception as error:
        if not faults.code_fault(error):
            raise
        log.exception("left out of the accounts: %r", error, extra=about)


class Ledger:
    def __init__(self, sql: Database) -> None:
        self._sql = sql
        self.began = float(sql.facts.get("accounts_began", 0))
        """When a home that had run jobs under an older Muster began to keep accounts; else 0."""

    # Within a commit.

    def add_runs(self, dispatches: Iterable[Dispatch], firsts: Iterable[Run] = ()) -> None:
        """`firsts` are the runs of other dispatches, each its job's first."""
        runs = list(firsts)
        earlier: list[dict[str, object]] = []
        for dispatch in dispatches:
            with _left_out_at_a_fault(job=dispatch.order.label):
                runs += (own := self._runs_of(dispatch))
                if own and dispatch.order.dispatch_number > 1:
                    earlier += [
                        {"site": site, "uri": dispatch.order.uri, "own": dispatch.id} for site in dispatch.sites
                    ]
        if runs:
            with _left_out_at_a_fault():
                self._sql.insert_many("replace into runs values {}", runs)
                self._sql.executemany(f"update runs set counts = 0 where {_SAME_JOB} and dispatch < :own", earlier)

    def _runs_of(self, dispatch: Dispatch) -> list[Run]:
        assert dispatch.ending
        return list(runs_of(dispatch, dispatch.ending.time))

    def add_pilots(self, pilots: Iterable[PilotRecord]) -> None:
        for pilot in pilots:
            with _left_out_at_a_fault(pilot=pilot.id):
                self._add_pilot(pilot)

    def _add_pilot(self, pilot: PilotRecord) -> None:
        row = pilot_row(pilot, "", pilot.alive_at or None)
        values = [getattr(row, name) for name in PilotRow.__struct_fields__[:-1]]
        self._sql.execute(f"insert into past_pilots values (null, {'?, ' * len(values)}?)", [*values, pilot.delegates])

    def anonymise(self, dispatches: list[int]) -> None:
        """Keep only the figures. Runs that began and ended together share a row, so that little is left of a sweep."""
        newest = "(select ended from runs order by dispatch desc limit 1)"
        grain = f"(case when ended > {newest} - {_EXACT_FOR} then 1 else {_COARSE_GRAIN} end)"
        which = f"from runs where dispatch in ({', '.join(map(str, dispatches))})"
        self._sql.execute(
            "insert into purged_runs select site, min(started), max(ended), sum(counts), total(delegated * claimed),"
            " total(claimed), total(used), total((used is null) * claimed), total(gpus * (ended - started))"
            f" {which} group by site, cast(started / {grain} as integer), cast(ended / {grain} as integer)"
        )
        self._sql.execute(f"delete {which}")

    # Reading.

    def bring_up_to_date(self, pilots: list[PilotRecord]) -> None:
        """A pilot's record is not stored after each job, and one of an older Muster's has no start."""
        started = [pilot for pilot in pilots if pilot.started_at or pilot.host]
        recent = f"select pilot, ended from runs order by dispatch desc limit {_RECENT_RUNS}"
        ends = dict(self._sql.execute(f"select pilot, max(ended) from ({recent}) group by pilot")) if started else {}
        for pilot in started:
            pilot.started_at = pilot.started_at or self.began
            pilot.note_alive(ends.get(pilot.id, pilot.started_at))

    def amounts(self, since: float) -> Iterator[Amounts]:
        """What straddles `since` counts in proportion."""
        share = "(case when started >= :since then 1.0 else (ended - :since) / (ended - started) end)"
        sums = {
            "runs": (
                "sum(counts)",
                ("delegated * claimed", "claimed", "used", "(used is null) * claimed", "gpus * (ended - started)"),
            ),
            "purged_runs": ("sum(jobs)", ("allocated", "claimed", "used", "unmeasured", "gpu")),
            "past_pilots": ("0", ("(not delegates) * cpus * (ended - started)",)),
        }
        for table, (jobs, amounts) in sums.items():
            totals = ", ".join(f"total({amount} * {share})" for amount in amounts)
            query = f"select site, {jobs}, {totals} from {table} where ended > :since group by site"
            yield from (Amounts(*row) for row in self._sql.execute(query, {"since": since}))

    def has_counted(self, uri: str, site: str, since: float) -> bool:
        query = f"select 1 from runs where {_SAME_JOB} and ended > :since"
        return bool(self._sql.execute(query, {"uri": uri, "site": site, "since": since}).fetchone())

    def runs(self, after: int, last: int) -> list[tuple[str, Run]]:
        """With their jobs' uris, in the order of their dispatches."""
        query = "select uri, runs.* from runs join attempts on id = dispatch where dispatch > ? and dispatch <= ?"
        return [(uri, Run(*row)) for uri, *row in self._sql.execute(f"{query} order by dispatch, part", (after, last))]

    def end_of_page(self, after: int, size: int) -> int | None:
        """The last dispatch of a page of `size`; None if there are fewer."""
        query = "select id from attempts where id > ? order by id limit 1 offset ?"
        row = self._sql.execute(query, (after, size - 1)).fetchone()
        return row[0] if row else None

    def pilots(self, after: int, most: int) -> dict[int, PilotRow]:
        query = f"select number, {_PILOT_COLUMNS}, 'ended' from past_pilots where number > ? order by number limit ?"
        return {number: PilotRow(*fields) for number, *fields in self._sql.execute(query, (after, most))}
