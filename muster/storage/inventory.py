"""What a home stores, in three parts that can be restored separately. Paths are relative to the home."""

from pathlib import Path
from typing import NamedTuple

from muster.errors import MusterError
from muster.home import AGENT, BROKER, JSS, SHARED_BROKER

_DIRECT = f"{SHARED_BROKER}/direct"
_PAIRED = f"{_DIRECT}/paired/{JSS}"


class Part(NamedTuple):
    daemons: tuple[str, ...]
    """The folders of the part's daemons."""
    databases: tuple[str, ...]
    """In the order of copying: each comes before those that it refers to."""
    sandboxes: tuple[str, ...]
    others: tuple[str, ...]
    """Glob patterns for settings, keys, logins and stored data."""


PARTS = {
    "user": Part(
        (AGENT, JSS, BROKER),
        ("own-portal/bes.db", f"{AGENT}/agent.db", f"{JSS}/jss.db", f"{BROKER}/calendar.db", f"{BROKER}/catalogue.db"),
        (f"{JSS}/inputs", f"{JSS}/outputs"),
        (
            *("muster.toml", "identity.key", "saga", "gahp", "own-portal/users"),
            *(f"{AGENT}/clients", f"{AGENT}/brokers.json", f"{JSS}/pilots.pem", f"{JSS}/data/**/*"),
        ),
    ),
    "broker": Part(
        (SHARED_BROKER, _PAIRED),
        (f"{_DIRECT}/direct.db", f"{_PAIRED}/jss.db", f"{SHARED_BROKER}/calendar.db", f"{SHARED_BROKER}/catalogue.db"),
        (f"{_DIRECT}/jobs", f"{_PAIRED}/inputs", f"{_PAIRED}/outputs"),
        (
            *("muster.toml", f"{_PAIRED}/pilots.pem", f"{_PAIRED}/data/**/*"),
            *(f"{SHARED_BROKER}/{name}" for name in ("broker.*", "brokers.json", "members", "dismissed")),
        ),
    ),
    "portal": Part((), ("portal/bes.db",), (), ("portal/users", "portal/bes.toml")),
}


def advice(database: Path | None) -> str:
    """What to tell the user about a database that cannot be used."""
    folders = database.parts[-5:-1] if database else ()
    part = "broker" if SHARED_BROKER in folders else "portal" if folders[-1:] == ("portal",) else "user"
    return (
        f"Bring back a backup with `muster restore FOLDER --only {part}`,"
        f" or begin again with `muster restore --empty --only {part}`; both keep the present files"
    )


def existence_marker(database: Path) -> Path:
    """A file that records that the database has existed. It lies outside the daemon's folder, which may be lost too."""
    return database.parent.with_name(f".had-{database.name}")


def mark_existing(database: Path) -> None:
    if not existence_marker(database).exists():
        existence_marker(database).touch(0o600)


def refuse_if_lost(database: Path) -> None:
    """An agent and its JSS need each other's records, so neither starts with a new database unless it is told to."""
    if existence_marker(database).exists() and not database.exists():
        raise MusterError(f"{database} is missing. {advice(database)}")
