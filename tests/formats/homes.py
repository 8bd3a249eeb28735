"""Stored homes as text. Each numbered folder here is one that some Muster wrote, and that every later one must open."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import jss.schema
import muster_agent.storage.schema
import muster_broker.calendar.store
import muster_broker.direct.store
import muster_broker.replicas.store
import muster_portal.bes.store

HERE = Path(__file__).parent
SCHEMAS = {
    "agent/agent.db": muster_agent.storage.schema.SCHEMA,
    "jss/jss.db": jss.schema.SCHEMA,
    "broker/calendar.db": muster_broker.calendar.store.SCHEMA,
    "broker/catalogue.db": muster_broker.replicas.store.SCHEMA,
    "shared-broker/direct/direct.db": muster_broker.direct.store.SCHEMA,
    "portal/bes.db": muster_portal.bes.store.SCHEMA,
}
PASSWORD = "an old password"


def stored():
    return sorted((path for path in HERE.iterdir() if path.name.isdigit()), key=lambda path: int(path.name))


def unpack(folder, home):
    shutil.copytree(folder, home, dirs_exist_ok=True)
    for path in (home, *home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    for script in home.rglob("*.db.sql"):
        with closing(sqlite3.connect(script.with_suffix(""))) as database:
            database.executescript(script.read_text())
        script.unlink()


def dump(path, rewrite):
    """Unlike SQLite's own dump, it keeps the pragmas and shows records as text. `rewrite` is given each value."""
    with closing(sqlite3.connect(path)) as database:
        ask = database.execute
        names = "auto_vacuum", "application_id", "user_version", "journal_mode"
        lines = [*(f"pragma {name} = {ask(f'pragma {name}').fetchone()[0]}" for name in names), "begin"]
        entries = ask("select type, name, sql from sqlite_master where sql is not null").fetchall()
        tables = {name: sql for kind, name, sql in entries if kind == "table"}
        for name in sorted(tables, key=lambda name: name == "sqlite_sequence"):
            lines.append(f"delete from {name}" if name == "sqlite_sequence" else tables[name])
            for row in ask(f"select * from {name}"):
                lines.append(f"insert into {name} values ({', '.join(_literal(rewrite(each)) for each in row)})")
        lines += [sql for kind, _, sql in entries if kind != "table"]  # After the rows, or triggers would fire.
    return "".join(f"{line};\n" for line in (*lines, "commit"))


def _literal(value):
    if isinstance(value, bytes):
        return f"cast({_literal(value.decode())} as blob)" if value.isascii() else f"x'{value.hex()}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "null" if value is None else repr(value)
