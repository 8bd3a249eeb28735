"""The record of where jobs' files lie in users' folders, from which follows what a later output may replace."""

import posixpath
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jss.model import Copy, Dispatch
from muster.files import lineage, manifest
from muster.files.landing import Replaceable, beside
from muster.messages import jss as m
from muster.messages.work import Work
from muster.storage.database import Database

TABLES = ("copies", "visits")
_FILE_TIME_LAG = 0.02
"""A file's times lag the clock by no more than this."""


class KnownCopy(NamedTuple):
    place: str
    identity: str
    uri: str
    held: bool


class Copies:
    def __init__(self, sql: Database) -> None:
        self._sql = sql

    def note(self, uri: str, copies: Iterable[Copy]) -> None:
        rows = [(each.place, each.identity, uri, each.held) for each in copies]
        self._sql.executemany("insert or replace into copies values (null, ?, ?, ?, ?)", rows)

    def note_moved(self, moved: Iterable[KnownCopy]) -> None:
        with self._sql.atomic():
            self._sql.executemany("insert or replace into copies values (null, ?, ?, ?, ?)", moved)

    def note_turns(self, dispatches: Iterable[int]) -> None:
        with self._sql.atomic():
            self._sql.facts["turns"] = " ".join(map(str, dispatches))

    def turns(self) -> set[int]:
        """Dispatches that may have landed files which are in no record yet."""
        return set(map(int, self._sql.facts.get("turns", "").split()))

    def note_end(self, dispatch: Dispatch) -> None:
        order = dispatch.order
        if dispatch.copies:
            self.note(order.uri, dispatch.copies)
        if dispatch.write_interval and _leaves_files(order.work):
            self._sql.execute("insert into visits values (null, ?, ?, ?)", (order.uri, *dispatch.write_interval))
        if dispatch.write_interval and order.lineage and any(part.ran_in_place for part in dispatch.parts):
            group = min(order.lineage, key=len)
            times = [time for interval in (dispatch.write_interval, *self._visits(group)) for time in interval]
            self._sql.execute("delete from visits where uri = ?", (group,))
            self._sql.execute("insert into visits values (null, ?, ?, ?)", (group, min(times), max(times)))

    def _visits(self, uri: str) -> list[tuple[float, float]]:
        return self._sql.execute("select began, ended from visits where uri = ?", (uri,)).fetchall()

    def at(self, places: Iterable[str]) -> Iterator[KnownCopy]:
        query = "select place, identity, uri, held from copies where place = ?"
        return (KnownCopy(*row) for place in places for row in self._sql.execute(query, (place,)).fetchall())

    def dispatches_of(self, uri: str) -> list[int]:
        return [number for (number,) in self._sql.execute("select id from attempts where uri = ?", (uri,)).fetchall()]

    def users_own(self, linked: dict[str, str]) -> list[str]:
        """The targets of those links that no job put there."""
        made_by_jobs = {each.place for each in self.at(linked) if each.held}
        return [target for link, target in linked.items() if link not in made_by_jobs]

    def note_replaceable(self, orders: Iterable[m.Order]) -> None:
        """Note in orders that have just come what their jobs may replace, as far as their pilots must know."""
        for order in orders:
            if isinstance(order, m.Submit) and order.work.shares_a_folder:
                self._note_replaceable(order)

    def _note_replaceable(self, order: m.Submit) -> None:
        work, job = order.work, order.work.description
        rule = order.replaceable = self._by_time(order)
        if work.origin and _leaves_files(work):
            folder = work.origin.folder
            names = [job.output_names.get(name, name) for name in (job.stdout, job.stderr, *job.output_names) if name]
            paths = [posixpath.normpath(posixpath.join(folder, name)) for name in names]
            paths += [manifest.encode(beside(manifest.decode(path), order.label)) for path in paths]
            query = "select place, identity, uri, held from copies where uri = ?"
            own = self._sql.execute(query, (order.uri,)).fetchall() if order.dispatch_number > 1 else []
            _apply(rule, order, {*self.at(paths), *map(KnownCopy._make, own)})

    def _by_time(self, order: m.Submit) -> Replaceable:
        before = order.work.submitted or time.time()
        intervals = self._visits(order.uri) if order.dispatch_number > 1 else []
        rule = Replaceable(before, [[max(began - _FILE_TIME_LAG, before), ended] for began, ended in intervals])
        if any(order.lineage.values()):  # An ancestor that ran in the folder may have written any file of it.
            rule.before = max([before, *(end for _, end in self._visits(min(order.lineage, key=len)))])
        return rule

    def for_delivery(self, dispatch: Dispatch, places: list[str], known: list[KnownCopy]) -> Replaceable:
        """What it may replace at those places, where `known` are the copies that lie there."""
        order, work = dispatch.order, dispatch.order.work
        noted = order.replaceable or Replaceable(work.submitted)
        # A job before it that ran in the folder may have written any file of it.
        earlier = ([began - _FILE_TIME_LAG, ended] for uri in work.ancestors for began, ended in self._visits(uri))
        during = [*noted.during, *earlier]
        rule = Replaceable(noted.before or dispatch.started_at, during, _unchanged_inputs(work, places))
        _apply(rule, order, known)
        return rule


def is_rival(order: m.Submit, uri: str) -> bool:
    """Whether that job is another member of this one's group, and no ancestor of it."""
    return (
        uri != order.uri and lineage.in_same_group(order.lineage, uri) and not lineage.is_ancestor(order.lineage, uri)
    )


def _apply(rule: Replaceable, order: m.Submit, known: Iterable[KnownCopy]) -> None:
    inputs = set(rule.copies)  # What has replaced one since is a result that this job has not seen.
    chain = tuple(f"{uri}." for uri in order.work.ancestors)
    for copy in known:
        if copy.uri == order.uri:
            rule.own[copy.place] = copy.identity
        elif is_rival(order, copy.uri):
            rule.spared[copy.place] = copy.identity
        elif (
            lineage.in_same_group(order.lineage, copy.uri)
            or f"{copy.uri}.".startswith(chain)
            or (copy.held and order.work.replaces_copies and copy.place not in inputs)
        ):
            rule.copies.setdefault(copy.place, []).append(copy.identity)


def _unchanged_inputs(work: Work, places: list[str]) -> dict[str, list[str]]:
    """As `Work.unchanged_inputs`, for only some places of the folder that it delivers to."""
    top, inputs = posixpath.join(work.deliver_to, ""), manifest.by_name(work.inputs)
    found = ((place, inputs.get(place[len(top) :])) for place in places if top and place.startswith(top))
    return {place: [manifest.identity(each)] for place, each in found if each}


def _leaves_files(work: Work) -> bool:
    job = work.description
    return bool(job.output_sandbox or job.output_data or job.stdout or job.stderr or work.inputs or work.deliver_to)
