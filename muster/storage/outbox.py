"""A durable, numbered stream from one daemon to another.

The sender appends in the transaction that made the change. The receiver stores the last number
that it applied in the transaction that applied it. So a restart of either loses and doubles nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from muster.messages.jss import Batch
from muster.storage.database import Database

_BATCH_BYTES = 1 << 20
_MOST_CACHED = 64


class Outbox:
    def __init__(self, connection: Database) -> None:
        self._connection = connection
        self._acknowledged: dict[str, int] = {}
        self._unread: dict[str, tuple[int, list[Batch]]] = {}
        """For each reader that keeps up: a number, and all its batches after that. Reading these needs no query."""
        query = "select coalesce(max(seq), 0) from sqlite_sequence where name = 'outbox'"
        self.newest: int = connection.execute(query).fetchone()[0]
        """The last batch's number. A reader that is further on has read what the database has since lost."""

    def write(self, reader: str, items: Sequence[msgspec.Struct]) -> None:
        """Append to a reader's stream and drop what it has acknowledged. Call inside a transaction."""
        for encoded in _batches(items):
            self.newest += 1
            self._connection.execute("insert into outbox values (?, ?, ?)", (self.newest, reader, encoded))
            if reader in self._unread:
                batches = self._unread[reader][1]
                batches.append(Batch(self.newest, encoded))
                if len(batches) > _MOST_CACHED or sum(len(each.items) for each in batches) > _BATCH_BYTES:
                    del self._unread[reader]
        if items and reader in self._acknowledged:
            through = self._acknowledged.pop(reader)
            self._connection.execute("delete from outbox where reader = ? and number <= ?", (reader, through))

    def skip_ahead(self, now: float) -> None:
        """After a restore, continue beyond every number that a reader can have seen. Call inside a transaction."""
        self.newest = max(self.newest, int(now * 1e6))
        self._connection.execute("delete from sqlite_sequence where name = 'outbox'")
        self._connection.execute("insert into sqlite_sequence values ('outbox', ?)", (self.newest,))

    def keep_only(self, kind: Any, wanted: Callable[[Any], bool]) -> None:
        """Delete the stored items that are not `wanted`. `kind` is their type. Call inside a transaction."""
        self._unread.clear()
        for number, items in self._connection.execute("select number, items from outbox").fetchall():
            kept = msgspec.msgpack.encode(list(filter(wanted, msgspec.msgpack.decode(items, type=list[kind]))))
            self._connection.execute("update outbox set items = ? where number = ?", (kept, number))

    def read(self, reader: str, after: int) -> list[Batch]:
        """The next batches. Asking for what follows `after` acknowledges everything up to it."""
        self._acknowledged[reader] = after
        if not self._connection.failures and (cached := self._unread.get(reader)) and cached[0] <= after:
            batches = [each for each in cached[1] if each.number > after]
        else:
            batches = self._load(reader, after)
        if sum(len(each.items) for each in batches) <= _BATCH_BYTES:
            self._unread[reader] = after, list(batches)
        return batches

    def _load(self, reader: str, after: int) -> list[Batch]:
        query = "select number, items from outbox where reader = ? and number > ? order by number"
        batches, size = [], 0
        rows = self._connection.execute(query, (reader, after))
        for number, items in rows:
            batches.append(Batch(number, items))
            size += len(items)
            if size > _BATCH_BYTES:
                break
        rows.close()
        return batches


def _batches(items: Sequence[msgspec.Struct]) -> list[bytes]:
    """Encode the items in batches that are small enough to send. One large item is a batch by itself."""
    encoded = msgspec.msgpack.encode(items)
    if len(encoded) <= _BATCH_BYTES or len(items) == 1:
        return [encoded] if items else []
    return _batches(items[: len(items) // 2]) + _batches(items[len(items) // 2 :])
