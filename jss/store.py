"""The JSS's database: its persistent queue, its pilots, its outbox of notices, the ledger and the L&B log."""

import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jss.event_log import EventLog
from jss.ledger import Ledger
from jss.model import Dispatch, PilotRecord, Range, SiteRecord
from jss.scheduling import metering, quarantine
from jss.scheduling.changes import Changes
from jss.scheduling.scheduler import Stored
from jss.schema import SCHEMA
from jss.staging import copies
from muster.config.settings import SiteConfig
from muster.messages import jss as m
from muster.messages.work import NO_WORK, OutputFile
from muster.runtime import faults
from muster.states import Code
from muster.storage import outbox
from muster.storage.database import Damaged, decode, open_database, opened
from muster.submission.members import Expander

_IDS_SKIPPED = 1_000_000
_QUEUED = "select record from attempts where record is not null"
_encode = msgspec.json.Encoder().encode


class Store:
    def __init__(self, path: Path) -> None:
        self.sql = open_database(path, SCHEMA)
        self.outbox = outbox.Outbox(self.sql)
        self.copies = copies.Copies(self.sql)
        self.log = EventLog(self.sql)
        self.ledger = Ledger(self.sql)
        self.stream = self.sql.facts["stream"]
        self.cursors: dict[str, int] = dict(self.sql.execute("select client, number from cursors"))
        """The last batch of each client's orders that has been committed."""
        self._faulty = faults.blamed_jobs(self.sql.path.parent) if self.sql in opened else {}
        self._unpack_ranges()
        self.sql.after_restore(self._recover_after_restore)
        for name, reason in self._faulty.items():
            with self.sql.atomic():
                self._abort_faulty(name, reason)

    def _unpack_ranges(self) -> None:
        """Give each member that is still in a range its own record. So a JSS starts with no range."""
        ranges = [decode(record, Range) for (record,) in self.sql.execute("select record from ranges")]
        for each in ranges:
            query, size = "select id - ?1 from attempts where id >= ?1 and id < ?1 + ?2", len(each.order.rows)
            indexes = sorted(set(range(size)).difference(row[0] for row in self.sql.execute(query, (each.id, size))))
            slices = {index: sent for sent in each.slices for index in range(sent.start, sent.end)}
            rows = [_dispatch_row(each.dispatch(index, slices.get(index))) for index in indexes]
            with self.sql.atomic():
                self.sql.insert_many("insert into attempts values {}", rows)
                self.sql.execute("delete from ranges where id = ?", (each.id,))

    def _abort_faulty(self, name: str, reason: str) -> None:
        """End a quarantined dispatch. Its files stay, and its pilot is told to forget it when it next connects."""
        uri, now = name.partition(" ")[2], time.time()
        query = "select record from attempts where uri = ? and record is not null"
        for dispatch in [decode(record, Dispatch) for (record,) in self.sql.execute(query, (uri,))]:
            if quarantine.name(dispatch.order) == name:
                ending = dispatch.order.ended(now, m.Outcome.ABORTED, Code.REFUSED, reason)
                ending.started, ending.sites = dispatch.started, dispatch.sites
                self._account_for(dispatch, ending, {pilot.id: pilot for pilot in self._pilots()})
                kept = _encode(dispatch.outputs), dispatch.id
                self.sql.execute("update attempts set record = null, outputs = ? where id = ?", kept)
                self.outbox.write(dispatch.client, [ending])
        for client, record in self.sql.execute("select client, record from claims where uri = ?", (uri,)).fetchall():
            if quarantine.name(claim := decode(record, m.Claim)) == name:
                self.sql.execute("delete from claims where uri = ?", (uri,))
                self.outbox.write(client, [claim.ended(now, m.Outcome.ABORTED, Code.REFUSED, reason)])

    def _recover_after_restore(self, replaced: Path) -> None:
        """What was in the queue may have run since, and its pilots gone on to other things: all are given up."""
        now, reason = time.time(), "the JSS was restored from a backup, since which it may have run"
        self.outbox.skip_ahead(now)
        stored = self.load()
        pilots = {pilot.id: pilot for pilot in stored.pilots}
        for dispatch in stored.dispatches:
            lost = dispatch.order.ended(now, m.Outcome.LOST, Code.RESTORED, reason, started=True)
            self.outbox.write(dispatch.client, [lost])
            self._account_for(dispatch, lost, pilots)
        self.ledger.add_pilots(pilot for pilot in stored.pilots if pilot.sent)
        self.sql.execute("update attempts set record = null, outputs = ? where record is not null", (_encode([]),))
        self.sql.execute("delete from claims")
        self.sql.execute("delete from pilots")
        self.sql.facts["last_attempt"] = str(self._last_id() + _IDS_SKIPPED)

    def _account_for(self, dispatch: Dispatch, ending: m.Ended, pilots: dict[str, PilotRecord]) -> None:
        """Enter a dispatch that is given up here, and not by the scheduler."""
        for part in dispatch.parts:
            if not part.ended_at:
                metering.close_part(dispatch, part, pilots.get(part.pilot), ending.time)
        if dispatch.started:
            self.ledger.add_runs([replace(dispatch, ending=dispatch.ending or ending)])

    def _pilots(self) -> list[PilotRecord]:
        pilots = [_read_pilot(record) for (record,) in self.sql.execute("select record from pilots order by rowid")]
        self.ledger.bring_up_to_date(pilots)
        return pilots

    def load(self) -> Stored:
        self._unpack_ranges()
        rows = self.sql.execute
        templates = (decode(record, m.Template) for (record,) in rows("select record from templates order by id"))
        expanders = {template.key: Expander(template) for template in templates}
        return Stored(
            dispatches=[_read_dispatch(r, expanders) for (r,) in rows(_QUEUED)],
            templates=list(expanders.values()),
            claims=[(client, decode(r, m.Claim)) for client, r in rows("select client, record from claims")],
            pilots=self._pilots(),
            sites={name: decode(r, SiteRecord) for name, r in rows("select name, record from sites")},
            cursors=dict(self.cursors),
            last_id=self._last_id(),
            faulty=self._faulty,
            outputs=self.ended,
        )

    def _last_id(self) -> int:
        """The highest id ever used. That dispatch may have been purged while a pilot still knows of it."""
        kept = self.sql.execute("select coalesce(max(id), 0) from attempts").fetchone()[0]
        return max(int(kept), int(self.sql.facts.get("last_attempt", 0)))

    def commit(self, changes: Changes) -> None:
        many, one = self.sql.insert_many, self.sql.execute
        with self.sql.atomic():
            many(
                "insert into attempts values {}"
                " on conflict (id) do update set record = excluded.record, outputs = excluded.outputs",
                list(map(_dispatch_row, changes.dispatches.values())),
            )
            retired = [each for each in changes.dispatches.values() if each.ending and not each.exporting]
            for dispatch in retired:
                if dispatch.copies or dispatch.write_interval:
                    self.copies.note_end(dispatch)
            many(
                "insert into attempts values {}",
                [(run.dispatch, uri, number, None, _encode(kept)) for uri, number, run, kept in changes.successes],
            )
            self.ledger.add_runs(retired, [run for _, _, run, _ in changes.successes])
            for number, record in changes.ranges.items():
                if record:
                    one("replace into ranges values (?, ?)", (number, _encode(record)))
                else:
                    one("delete from ranges where id = ?", (number,))
            self.ledger.add_pilots(changes.ended_pilots.values())
            if changes.events:
                self.log.add(changes.events)
            for key, template in changes.templates.items():
                one("delete from templates where key = ?", (key,))
                if template:
                    one("insert into templates values (null, ?, ?, ?)", (key, template.group, _encode(template)))
            for uri, claim in changes.claims.items():
                one("delete from claims where uri = ?", (uri,))
                if claim:
                    one("insert into claims values (?, ?, ?)", (uri, claim.client, _encode(claim.order)))
            for tag, pilot in changes.pilots.items():
                one("delete from pilots where id = ?", (tag,))
                if pilot:
                    one("insert into pilots values (?, ?)", (tag, _pilot_row(pilot)))
            for name, site in changes.sites.items():
                one("insert or replace into sites values (?, ?)", (name, _encode(site)))
            for client, number in changes.cursors.items():
                one("insert or replace into cursors values (?, ?)", (client, number))
            for client, notices in changes.notices.items():
                self.outbox.write(client, notices)
        self.cursors |= changes.cursors

    def last_dispatch_number(self, uri: str) -> int:
        """0 for a job that was never accepted."""
        query = "select coalesce(max(serial), 0) from attempts where uri = ?"
        return int(self.sql.execute(query, (uri,)).fetchone()[0])

    def ended(self, uri: str, dispatch_number: int, *roles: str) -> tuple[int, list[OutputFile]] | None:
        """The jss-jobId and the files of a dispatch that has left the queue: its outputs, or those of these roles."""
        query = "select id, outputs from attempts where uri = ? and serial = ? and record is null order by id desc"
        row = self.sql.execute(query, (uri, dispatch_number)).fetchone()
        if not row:
            return None
        return row[0], [each for each in decode(row[1], list[OutputFile]) if each.role in (roles or ("",))]

    # Purging.

    def _rows_of(self, table: str, uris: list[str], most: int) -> dict[int, str]:
        """Some rows of these jobs and of their members, whose uris go on with a dot."""
        found: dict[int, str] = {}
        for uri in uris:
            for where in ("uri = :uri", "uri > :uri || '.' and uri < :uri || '/'"):
                query = f"select id, uri from {table} where {where} limit :most"
                found.update(self.sql.execute(query, {"uri": uri, "most": most - len(found)}))
        return found

    def dispatches_of(self, uris: list[str], most: int) -> dict[int, str]:
        return self._rows_of("attempts", uris, most)

    def forget_dispatches(self, numbers: list[int]) -> None:
        with self.sql.atomic():
            self.sql.facts["last_attempt"] = str(self._last_id())
            self.ledger.anonymise(numbers)
            self.sql.executemany("delete from attempts where id = ?", [(number,) for number in numbers])

    def forget_rows(self, table: str, uris: list[str], most: int) -> bool:
        """Returns whether none is left."""
        numbers = self._rows_of(table, uris, most)
        with self.sql.atomic():
            self.sql.executemany(f"delete from {table} where id = ?", [(number,) for number in numbers])
        return len(numbers) < most


def _pilot_row(pilot: PilotRecord) -> bytes:
    return _encode(msgspec.to_builtins(pilot) | {"config": pilot.config.as_table()})


def _read_pilot(record: bytes) -> PilotRecord:
    pilot = decode(record, PilotRecord)
    pilot.config = SiteConfig.from_table(msgspec.json.decode(record)["config"], f"pilot {pilot.id}")
    return pilot


def _dispatch_row(dispatch: Dispatch) -> tuple[int, str, int, bytes | None, bytes | None]:
    key = dispatch.id, dispatch.order.uri, dispatch.order.dispatch_number
    if dispatch.ending and not dispatch.exporting:
        return *key, None, _encode(dispatch.outputs + dispatch.extras)
    if dispatch.order.values:
        dispatch = replace(dispatch, order=replace(dispatch.order, work=NO_WORK))
    return *key, _encode(dispatch), None


def _read_dispatch(record: bytes, expanders: dict[str, Expander]) -> Dispatch:
    dispatch = decode(record, Dispatch)
    if (order := dispatch.order).values:
        if order.template not in expanders:
            raise Damaged(f"the template of job {order.label} is missing")
        order.work = expanders[order.template].work(order.values)
    return dispatch
