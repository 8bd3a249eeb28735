"""`Client.export`: the history as a new SQLite file, or the jobs as CSV. Memory does not grow with their length."""

import csv
import errno
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from muster.client import history
from muster.client.connection import Requester
from muster.client.history import COLUMNS, Row
from muster.errors import MusterError, Refused
from muster.files import atomic
from muster.storage.schema import editor

if TYPE_CHECKING:
    from sqlite_utils import Database

_OTHER_FORMATS = {".tsv", ".txt", ".json", ".jsonl", ".xls", ".xlsx", ".ods", ".parquet", ".h5", ".sql", ".gz", ".zip"}
_BATCH = 2000
_KEYS: dict[str, str | tuple[str, str]] = {"jobs": "id", "attempts": ("uri", "attempt"), "events": "id", "pilots": "id"}
_NUMBER = re.compile(r" *[+-]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)? *")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
"""Spreadsheets skip leading space, and some also take the full-width signs."""


def export(agent: Requester, path: Path) -> dict[str, int]:
    """Returns how many rows each table has."""
    if path.suffix.lower() in _OTHER_FORMATS or str(path) == "-":
        raise Refused(f"cannot export to {path}; name a .db file for SQLite, or a .csv file")
    with _new_file(path) as draft:
        try:
            return _write_csv(agent, draft) if path.suffix.lower() == ".csv" else _write_sqlite(agent, draft)
        except sqlite3.OperationalError as error:
            raise MusterError(f"cannot write {path}: {error}") from None


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """A draft that takes the name `path` once it is whole, unless that is taken."""
    taken = Refused(f"{path} exists; name a new file, or remove it first")
    if os.path.lexists(path):
        raise taken
    try:
        with tempfile.TemporaryDirectory(prefix=".muster-", dir=path.parent) as folder:
            yield (draft := Path(folder, "draft"))
            atomic.sync(draft)
            _publish(draft, path)
    except FileExistsError:
        raise taken from None
    except MusterError:
        raise
    except OSError as error:
        raise MusterError(f"cannot write {path}: {error.strerror}") from None


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
        path.touch(exist_ok=False)  # This file system has no hard links.
        draft.replace(path)


# SQLite.


def _write_sqlite(agent: Requester, draft: Path) -> dict[str, int]:
    with closing(sqlite3.connect(draft)) as connection:
        # A draft that fails is thrown away, so it needs no journal.
        connection.executescript("pragma journal_mode = off; pragma synchronous = off")
        db = editor(connection)
        for name, columns in COLUMNS.items():
            keys = [("job_id", "jobs", "id")] if "job_id" in columns else []
            db.table(name).create(columns, pk=_KEYS[name], foreign_keys=keys)
        jobs = history.jobs(agent)
        while some := list(islice(jobs, _BATCH)):
            _insert(db, "jobs", (history.job_row(*each) for each in some))
            # For attempts from before the JSS kept a ledger. Its rows replace these.
            usages = ({"uri": job.uri, **msgspec.structs.asdict(usage)} for job, _ in some for usage in job.usage)
            _insert(db, "attempts", usages)
        for name, rows in (("attempts", history.attempts), ("events", history.events), ("pilots", history.pilots)):
            _insert(db, name, rows(agent))
        db.table("jobs").create_index(["uri"])
        for name in ("attempts", "events"):
            db.execute(f"update {name} set job_id = (select id from jobs where jobs.uri = {name}.uri)")
            db.table(name).create_index(["job_id"])
        connection.commit()
        return {name: db.table(name).count for name in COLUMNS}


def _insert(db: "Database", table: str, rows: Iterable[Row]) -> None:
    names = list(COLUMNS[table])
    lists: Iterable[list[Any]] = chain([names], (list(map(row.get, names)) for row in rows))
    db.table(table).insert_all(lists, replace=True)


# CSV.


def _write_csv(agent: Requester, draft: Path) -> dict[str, int]:
    """The header names every parameter, so the rows wait in a file until all have been seen."""
    fixed = [name for name in COLUMNS["jobs"] if name != "parameters"]
    parameters: dict[str, None] = {}
    count = 0
    with draft.with_name("rows").open("w+b") as spool, draft.open("w", encoding="utf-8", newline="") as file:
        for job, parent in history.jobs(agent):
            row = history.job_row(job, parent)
            parameters.update(dict.fromkeys(own := row["parameters"] or {}))
            spool.write(msgspec.json.encode(([row[name] for name in fixed], own)) + b"\n")
            count += 1
        spool.seek(0)
        writer = csv.writer(file)
        writer.writerow(map(inert, _header(fixed, list(parameters))))
        for cells, own in map(msgspec.json.decode, spool):
            writer.writerow(map(inert, [*cells, *map(own.get, parameters)]))
    return {"jobs": count}


def _header(fixed: list[str], parameters: list[str]) -> list[str]:
    header, taken = list(fixed), {*fixed, *parameters}
    for name in parameters:
        if name in fixed:
            while name in taken:
                name = f"parameter_{name}"
            taken.add(name)
        header.append(name)
    return header


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it. A number stays as it is."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
