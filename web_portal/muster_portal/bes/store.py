"""What the endpoint has promised its callers: the documents they sent, the states they were told, and notices due.

The agents own the jobs. A state is kept here only so that it is never taken back, even once its job is purged.
An account goes by its id, so that a later one of the same name inherits nothing.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

import msgspec

from muster.storage import retention, schema
from muster.storage.database import decode, open_database
from muster.storage.schema import Schema, create_table
from muster_portal.bes.histories import Histories
from muster_portal.bes.states import ReportedState, advance

if TYPE_CHECKING:
    import sqlite_utils

EVERYONE: Final = ""


def version_1(db: "sqlite_utils.Database") -> None:
    schema.create_facts(db)
    schema.start_retention_clock(db)
    db.executescript("""
        create table activities (account text not null, uri text not null, job text not null, request text,
            standing blob not null, ended integer not null, document blob not null,
            changed real not null default (strftime('%s', 'now')), primary key (account, uri));
        create index by_request on activities (account, request) where request is not null;
        create index underway on activities (account, job, uri) where not ended;
        create table notices (number integer primary key autoincrement, subscription text not null,
            uri text not null, standing blob not null);
    """)
    db.table("activities").create_index(["changed"], "by_age")
    db.table("notices").create_index(["subscription"], "by_subscription")
    create_table(db, "stopped", account=str)
    create_table(
        db, "subscriptions", id=str, account=str, uri=str, sink=bytes, end_to=bytes, expires=float, nullable={"end_to"}
    ).create_index(["account", "uri"], "by_activity")


SCHEMA = Schema(b"MuBE", [version_1])


class Subscription(NamedTuple):
    id: str
    account: str
    uri: str
    """The activity's uri; empty for all of the account's activities."""
    sink: bytes
    """An endpoint reference, as is `end_to`."""
    end_to: bytes | None
    expires: float


class Notice(NamedTuple):
    number: int
    uri: str
    reported: ReportedState


_encode = msgspec.json.encode


class ActivityStore:
    """For one thread only. Each `with store.transaction()` is one commit."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, SCHEMA)
        self.transaction = self._database.atomic
        self.shrink = self._database.shrink
        self.close = self._database.close

    def _column(self, query: str, *values: object) -> list[str]:
        return [row[0] for row in self._database.execute(query, values)]

    # Accepting.

    def set_stopped(self, account: str, stopped: bool) -> None:
        query = "insert or ignore into stopped values (?)" if stopped else "delete from stopped where account = ?"
        self._database.execute(query, [account])

    def stopped(self, account: str) -> bool:
        return bool(self._column("select account from stopped where account in (?, ?)", account, EVERYONE))

    # Activities.

    def add(self, account: str, uri: str, job: str, request: str | None, document: bytes) -> bool:
        """Returns whether the activity is new."""
        row = account, uri, job, request, _encode(ReportedState()), document
        query = "insert or ignore into activities values (?,?,?,?,?,0,?,strftime('%s', 'now'))"
        return bool(self._database.execute(query, row).rowcount)

    def created_by(self, account: str, request: str | None) -> str | None:
        query = "select uri from activities where account = ? and request = ?"
        return next(iter(self._column(query, account, request)), None)

    def document(self, account: str, uri: str) -> bytes | None:
        query = "select document from activities where account = ? and uri = ?"
        return next((row[0] for row in self._database.execute(query, [account, uri])), None)

    def count(self, account: str) -> int:
        return int(self._column("select count(*) from activities where account = ?", account)[0])

    def latest(self, account: str, most: int) -> list[str]:
        return self._column("select uri from activities where account = ? order by rowid desc limit ?", account, most)

    def states(self, account: str, uris: Iterable[str]) -> dict[str, ReportedState]:
        query = "select standing from activities where account = ? and uri = ?"
        return {
            uri: decode(row[0], ReportedState) for uri in uris for row in self._database.execute(query, [account, uri])
        }

    def record(self, account: str, asked: list[str], histories: Histories) -> dict[str, ReportedState]:
        """Advance the activities, with notices for subscribers. One whose job has no history is forgotten."""
        found = {}
        for uri, before in self.states(account, asked).items():
            if uri not in histories and not before.state.ended:
                self._database.execute("delete from activities where account = ? and uri = ?", [account, uri])
                continue
            steps, found[uri] = advance(before, histories.get(uri, ()))
            for step in steps:
                self.add_notices(account, uri, step)
                query = """update activities set standing = ?, ended = ?, changed = strftime('%s', 'now')
                where account = ? and uri = ?"""
                self._database.execute(query, [_encode(step), step.state.ended, account, uri])
        return found

    def cutoff(self, wall: float, days: float) -> float:
        return retention.advance_clock(self._database, wall) - days * retention.DAY

    def forget_old(self, cutoff: float, accounts: Iterable[str]) -> bool:
        """Delete a few old activities that have ended, or whose accounts are gone. Returns whether any were."""
        self._database.create_function("is_account", 1, set(accounts).__contains__)
        query = """delete from activities where rowid in (select rowid from activities where changed < ?
        and (ended or not is_account(account)) limit ?)"""
        return bool(self._database.execute(query, [cutoff, retention.STEP]).rowcount)

    def stale(self, account: str, cutoff: float) -> list[str]:
        """Some old activities that are not known to have ended, as nobody may have asked."""
        query = "select uri from activities where account = ? and not ended and changed < ? order by random() limit ?"
        return self._column(query, account, cutoff, 10 * retention.STEP)

    # Subscriptions.

    def subscribe(self, subscription: Subscription) -> None:
        self._database.execute("insert or replace into subscriptions values (?,?,?,?,?,?)", subscription)

    def unsubscribe(self, name: str) -> None:
        self._database.execute("delete from subscriptions where id = ?", [name])
        self._database.execute("delete from notices where subscription = ?", [name])

    def expire(self, now: float) -> None:
        for name in self._column("select id from subscriptions where expires <= ?", now):
            self.unsubscribe(name)

    def subscription(self, name: str, now: float) -> Subscription | None:
        rows = self._database.execute("select * from subscriptions where id = ? and expires > ?", [name, now])
        return next(map(Subscription._make, rows), None)

    def subscriptions_to(self, account: str, uri: str) -> int:
        return len(self._column("select id from subscriptions where account = ? and uri = ?", account, uri))

    def subscribers(self) -> list[str]:
        return self._column("select distinct account from subscriptions")

    def followed(self, account: str, now: float) -> dict[str, str]:
        """The uris, by their jobs' ids, of the activities whose next change somebody is to be told."""
        if not self._column("select id from subscriptions where account = ? and expires > ? limit 1", account, now):
            return {}
        query = """select job, uri from activities a where account = :account and not ended and exists (select 1 from
        subscriptions s where s.account = :account and s.uri in ('', a.uri) and expires > :now)"""
        return dict(self._database.execute(query, {"account": account, "now": now}).fetchall())

    # Notices.

    def add_notices(self, account: str, uri: str, reported: ReportedState) -> None:
        query = """insert into notices (subscription, uri, standing)
        select id, :uri, :standing from subscriptions where account = :account and uri in ('', :uri)"""
        self._database.execute(query, {"account": account, "uri": uri, "standing": _encode(reported)})

    def with_notices(self) -> list[str]:
        """The subscriptions that have notices waiting."""
        return self._column("select distinct subscription from notices")

    def next_notice(self, subscription: str) -> Notice | None:
        query = "select number, uri, standing from notices where subscription = ? order by number limit 1"
        rows = self._database.execute(query, [subscription])
        return next((Notice(number, uri, decode(reported, ReportedState)) for number, uri, reported in rows), None)

    def delivered(self, notice: Notice) -> None:
        self._database.execute("delete from notices where number = ?", [notice.number])
