"""Giving a home a long history quickly, by copying the rows that real jobs left in its two databases."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from muster.home import AGENT, JSS, Home
from muster.messages.agent import JobStatus

MARK = "its-own-number"
"""Where a description has this, each copy has its id, so that no two are the same."""

_COPIES = "with recursive copies(n) as (select :first union all select n + 1 from copies where n < :last) "
_URI = "printf('%s%010d', :stem, n)"
# No two jobs may have the same queue position.
_POSITION = "json_extract(cast(record as text), '$.queue_position') - 1 - (:last - n) * 1e-4"
_RECORD = f"json_replace(cast(record as text), '$.id', n, '$.queue_position', {_POSITION})"
_DETAILS = "json_replace(cast(details as text), '$.id', cast(n as text), '$.jss_job_id', n)"
_STATEMENTS = {
    AGENT: (
        f"insert into jobs select n, parent, place, state, active, cast({_RECORD} as blob)"
        " from copies cross join (select * from jobs where id = :id)",
        f"insert into work select n, cast(replace(cast(record as text), '{MARK}', n) as blob), null"
        " from copies cross join (select * from work where id = :id)",
    ),
    JSS: (
        f"insert into attempts select n, {_URI}, serial, record, outputs"
        " from copies cross join (select * from attempts where uri = :uri)",
        f"insert into events (uri, time, source, event, details) select {_URI}, time, source, event,"
        f" cast({_DETAILS} as blob) from copies cross join (select * from events where uri = :uri)",
    ),
}


def clone(home: Home, job: JobStatus, ids: range) -> None:
    """Copy a single job to each of these ids, which follow all that exist. The daemons must be down."""
    if ids:
        values = {"id": int(job.id), "uri": job.uri, "stem": job.uri[:-10], "first": ids[0], "last": ids[-1]}
        for daemon, statements in _STATEMENTS.items():
            with _in_bulk(home.path / daemon / f"{daemon}.db") as sql:
                for statement in statements:
                    sql.execute(_COPIES + statement, values)


@contextmanager
def _in_bulk(path: Path) -> Iterator[sqlite3.Connection]:
    """With no journal meanwhile. The file is then synced, so that its writing out disturbs no measurement."""
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        (mode,) = sql.execute("pragma journal_mode").fetchone()
        sql.executescript("pragma journal_mode = off; pragma synchronous = off; pragma cache_size = -200000")
        yield sql
        sql.execute(f"pragma journal_mode = {mode}")
    with open(path, "rb") as file:
        os.fsync(file.fileno())
