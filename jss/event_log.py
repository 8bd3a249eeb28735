"""The L&B log, in the JSS's database. Every event has a number, and they rise in the order of logging.

A row holds one event, or `MemberEvents` for some members of a sweep whose places are near each other. Such a row has
the number of its last event, and a uri that names the sweep and that stretch of places.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from typing import Any

import msgspec

from muster.events import Detail, Event, Kind, MemberEvents
from muster.storage.database import Database, decode

_STRETCH = 512
_SELECT = "select id, uri, time, source, event, details, places from events"
_encode = msgspec.json.Encoder().encode


class EventLog:
    def __init__(self, sql: Database) -> None:
        self._sql = sql

    def add(self, events: Iterable[Event | MemberEvents]) -> None:
        """Within a commit."""
        number, rows = self.last_number(), list[tuple[object, ...]]()
        for each in events:
            if isinstance(each, Event):
                number += 1
                rows.append((number, each.job, each.time, each.source, each.event, _encode(each.details), None))
                continue
            start = 0
            for stretch, near in groupby(each.places, _STRETCH.__rfloordiv__):
                places = list(near)
                details, start = _encode(each.details[start : start + len(places)]), start + len(places)
                number += len(places)
                what = each.time, each.source, each.event
                rows.append((number, _stretch_uri(each.sweep, stretch), *what, details, _encode(places)))
        self._sql.insert_many("insert into events values {}", rows)

    def last_number(self) -> int:
        """That of the newest event that was ever logged, though it may have been purged."""
        query = "select coalesce(max(seq), 0) from sqlite_sequence where name = 'events'"
        return int(self._sql.execute(query).fetchone()[0])

    def history(self, uri: str) -> list[Event]:
        """A job's events, among them the JSS's changes of status in the same span."""
        if (events := self._own(uri)) and uri:
            span = events[0].sequence, events[-1].sequence
            events += _events(self._sql.execute(f"{_SELECT} where uri = '' and id between ? and ?", span))
            events.sort(key=lambda event: event.sequence)
        for number, event in enumerate(events, 1):
            event.sequence = number
        return events

    def first_number(self, uris: list[str]) -> int | None:
        return min((events[0].sequence for uri in uris if (events := self._own(uri))), default=None)

    def _own(self, uri: str) -> list[Event]:
        sweep, _, end = uri.rpartition(".")
        place = int(end) if end.isascii() and end.isdecimal() and len(end) < 19 else -1
        shared = _stretch_uri(sweep, place // _STRETCH) if place >= 0 else uri
        rows = self._sql.execute(f"{_SELECT} where uri in (?, ?) order by id", (uri, shared)).fetchall()
        return [event for event in _events(rows, only=place) if event.job == uri]

    def page(self, after: int, most: int) -> list[Event]:
        """Of the whole log, in which `sequence` counts."""
        with closing(self._sql.execute(f"{_SELECT} where id > ? order by id", (after,))) as rows:
            return list(islice((event for event in _events(rows) if event.sequence > after), most))

    def of_agent(self, after: int, last: int, kinds: list[str], stems: list[str] | None, most: int) -> list[Event]:
        """Events of all jobs, or of those whose uris begin with a stem. Here `sequence` counts in the whole log."""
        known = [kind.value for kind in Kind if kind.value in kinds]
        # An old SQLite may lack `json_each` and takes only 999 values, so the stems are compared here.
        wanted, length = set(stems or ()), len(stems[0]) if stems else 0
        where = f"id > ? and id < ? and source = 'agent' and event in ({', '.join('?' * len(known))})"
        with closing(
            self._sql.execute(f"{_SELECT} where {where} order by id", (after, last + _STRETCH, *known))
        ) as rows:
            events = _events(row for row in rows if stems is None or row[1][:length] in wanted)
            return list(islice((event for event in events if after < event.sequence <= last), most))


def _stretch_uri(sweep: str, stretch: int) -> str:
    """It begins as a member's does, and so is purged with the sweep."""
    return f"{sweep}.*{stretch}"


def _events(rows: Iterable[Any], only: int | None = None) -> Iterator[Event]:
    """`only` is the one place that is wanted of the rows that have several."""
    for number, uri, time, source, event, details, packed in rows:
        if packed is None:
            yield Event(uri, time, source, event, decode(details, dict[str, Detail]), number)
            continue
        places, sweep = decode(packed, list[int]), uri.rpartition(".")[0]
        if only is None or only in places:
            pairs = enumerate(zip(places, decode(details, list[msgspec.Raw]), strict=True), number - len(places) + 1)
            for own, (place, raw) in pairs:
                if only in (None, place):
                    yield Event(f"{sweep}.{place}", time, source, event, decode(bytes(raw), dict[str, Detail]), own)
