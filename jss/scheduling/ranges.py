"""Ranges: members of a sweep that are in the queue without a `Dispatch` each.

The first member that waits has one, its range's *head*, and waits in a lane for them all. When a head is placed and
the sweep's members have been quick, a *slice* of those behind it goes to the same pilot in one order. One of these that
simply succeeds is entered as done at once. Whatever else concerns a member first *unpacks* it into a `Dispatch`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jdl.templates import OWN_KEY, mark
from jss.ledger import Run
from jss.model import Dispatch, Pilot, Range, Slice
from jss.pilot.messages import Cause, Finished, Forget, Report
from jss.scheduling import occupancy, outcome
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from jss.scheduling.templates import KnownTemplate
from jss.staging import outputs
from muster.events import Detail, Kind, MemberEvents
from muster.files import manifest
from muster.messages import jss as m

if TYPE_CHECKING:
    from jss.scheduling.job_queue import JobQueue

_SUCCESS = vars(Finished(0, Cause.EXIT, 0))
_FIGURES = {name: _SUCCESS[name] for name in ("attempt", "time", "runtime", "wall_time", "cpu_time", "peak_memory")}
_FIGURES["outputs"] = []


@dataclass(slots=True, eq=False)
class _Open:
    record: Range
    template: KnownTemplate
    waiting: dict[int, None]
    """The members behind its head, by their indexes in it."""
    placed: dict[int, Slice] = field(default_factory=dict)
    """Those that are on pilots."""
    head: int = 0


class Ranges:
    def __init__(self, tick: Tick, pool: PilotPool, queue: "JobQueue") -> None:
        self._tick = tick
        self._pool = pool
        self._queue = queue
        self._by_sweep: dict[str, list[_Open]] = {}
        self._by_head: dict[int, _Open] = {}
        self.placed: dict[int, _Open] = {}
        """By the ids of the members that are on pilots."""

    def __len__(self) -> int:
        return sum(len(each.waiting) + len(each.placed) for each in self._all())

    def templates(self) -> set[str]:
        return {each.record.order.shared.template for each in self._all()}

    def _all(self) -> Iterator[_Open]:
        return (each for ranges in self._by_sweep.values() for each in ranges)

    def accept(self, record: Range, template: KnownTemplate) -> None:
        order = record.order
        opened = _Open(record, template, dict.fromkeys(range(len(order.rows))))
        self._by_sweep.setdefault(order.shared.uri, []).append(opened)
        self._tick.changes.ranges[record.id] = record
        numbers, attempt = range(record.id, record.id + len(order.rows)), order.shared.attempt
        self._log(order, 0, Kind.ACCEPTED, [{"jss_job_id": number, "attempt": attempt} for number in numbers])
        self._line_up_next(opened)

    # Unpacking.

    def _find(self, uri: str) -> tuple[_Open, int] | None:
        sweep, _, place = uri.rpartition(".")
        for each in self._by_sweep.get(sweep, ()) if place.isascii() and place.isdecimal() and len(place) < 19 else ():
            if (index := int(place) - each.record.order.first) in each.waiting or index in each.placed:
                return each, index
        return None

    def __contains__(self, uri: str) -> bool:
        return bool(self._by_sweep and self._find(uri))

    def overlap(self, order: m.SubmitRange) -> bool:
        others = (each.record.order for each in self._by_sweep.get(order.shared.uri, ()))
        return any(-len(each.rows) < each.first - order.first < len(order.rows) for each in others)

    def unpack(self, uri: str) -> Dispatch | None:
        return self._unpack(*found) if self._by_sweep and (found := self._find(uri)) else None

    def unpack_placed(self, number: int) -> Dispatch:
        return self._unpack(opened := self.placed[number], number - opened.record.id)

    def _unpack(self, opened: _Open, index: int) -> Dispatch:
        record = opened.record
        dispatch = record.dispatch(index, opened.placed.pop(index, None))
        assert dispatch.order.values
        dispatch.order.work = opened.template.expander.work(dispatch.order.values)
        opened.waiting.pop(index, None)
        self.placed.pop(dispatch.id, None)
        self._queue.enter_unpacked(
            dispatch,
        )
        self._queue.lanes.set_behind(opened.head, len(opened.waiting))
        self._close_if_empty(opened)
        return dispatch

    def _close_if_empty(self, opened: _Open) -> None:
        if not (opened.waiting or opened.placed):
            ranges = self._by_sweep[sweep := opened.record.order.shared.uri]
            ranges.remove(opened)
            if not ranges:
                del self._by_sweep[sweep]
            self._tick.changes.ranges[opened.record.id] = None

    def _line_up_next(self, opened: _Open) -> None:
        if opened.waiting:
            index = next(iter(opened.waiting))
            opened.head = opened.record.id + index
            self._by_head[opened.head] = opened
            self._unpack(opened, index)

    def head_left(self, dispatch: Dispatch) -> None:
        """If that dispatch was a range's head, the next member takes its place in the lane."""
        if opened := self._by_head.pop(dispatch.id, None):
            self._line_up_next(opened)

    # Slices.

    def precedence(self, number: int) -> m.Precedence:
        """Of a member that is on a pilot."""
        record = self.placed[number].record
        return record.order.precedence(number - record.id)

    def send_slice(self, head: Dispatch, pilot: Pilot, most: int) -> int:
        """Send members after a head that has just been placed. Returns how many."""
        if not (opened := self._by_head.get(head.id)) or head.write_interval or pilot.record.delegates:
            return 0
        pace, record = opened.template.pace, opened.record
        room = pace.most_ahead(pilot.cpus, pilot.pace.seconds) + pilot.cpus - pilot.used.cpus
        start = end = next(iter(opened.waiting), 0)
        while end in opened.waiting and end - start < min(most, room):
            del opened.waiting[end]
            end += 1
        if end == start:
            return 0
        record.slices.append(sent := Slice(start, end, replace(head.parts[0], ahead=True), head.most_time))
        self._tick.changes.ranges[record.id] = record
        opened.placed.update(dict.fromkeys(range(start, end), sent))
        self.placed.update(dict.fromkeys(numbers := range(record.id + start, record.id + end), opened))
        occupancy.occupy(pilot, numbers, self._tick.now.steady)
        occupancy.charge(pilot, head, sent.part, len(numbers))
        self._send(opened, sent, pilot)
        return end - start

    def _send(self, opened: _Open, sent: Slice, pilot: Pilot) -> None:
        order, template = opened.record.order, opened.template.expander.template
        marked = opened.record.dispatch(sent.start, sent)
        marked.order.label, marked.order.work = f"{order.shared.label}.{OWN_KEY}", template.work
        run = self._queue.wrap(marked, 0, [pilot])
        run.marks, run.members = [OWN_KEY, *map(mark, range(len(template.names)))], order.rows[sent.start : sent.end]
        self._tick.send(pilot.id, run)
        details: dict[str, Detail] = {"site": sent.part.site, "pilot": sent.part.pilot, "cpus": sent.part.cpus}
        self._log(order, sent.start, Kind.TRANSFER, [details] * (sent.end - sent.start))

    def _log(self, order: m.SubmitRange, start: int, kind: Kind, details: list[dict[str, Detail]]) -> None:
        places = list(range(order.first + start, order.first + start + len(details)))
        self._tick.changes.events.append(
            MemberEvents(order.shared.uri, self._tick.now.wall, "jss", kind, places, details)
        )

    def take_success(self, pilot: Pilot, report: Report) -> bool:
        """End a member of a slice, if the report says only that it succeeded, what it used, and a little that it
        printed or returned.

        This leaves what `JobQueue` would. `test_ranges.py` compares the two ways.
        """
        if type(report) is not Finished or {**_SUCCESS, **vars(report), **_FIGURES} != _SUCCESS:
            return False
        if any(each.content is None or (each.name and each.role != manifest.VALUE) for each in report.outputs):
            return False
        opened, now = self.placed.pop(number := report.attempt), self._tick.now.wall
        order = opened.record.order
        part = opened.placed.pop(index := number - opened.record.id).part
        occupancy.vacate(pilot, number, self._tick.now.steady)
        is_preemptible = opened.template.expander.template.work.description.preemptible
        occupancy.charge_share(pilot, part.share, 0 if is_preemptible else part.cpus, -1)
        self._close_if_empty(opened)
        pilot.pace.note(report)
        opened.template.pace.note(report)
        self._tick.send(pilot.id, Forget(number))

        ended = min(report.time + pilot.skew, now)
        started, host, attempt = ended - report.runtime, pilot.record.host or "", order.shared.attempt
        uri = f"{order.shared.uri}.{order.first + index}"
        self._pool.record_outcome(pilot, uri, report)
        where = part.site, part.pilot, host, part.cpus, part.gpus
        used = part.cpus * (ended - started), report.cpu_time, report.wall_time, report.peak_memory
        row = Run(number, 0, attempt, *where, started, ended, True, False, *used, m.Outcome.DONE.value, None, 0)
        kept = [outputs.stored(number, 0, each, each.role) for each in report.outputs]
        self._tick.changes.successes.append((uri, order.shared.dispatch_number, row, kept))
        ending = m.Ended(uri, order.shared.dispatch_number, ended, m.Outcome.DONE, "", "", 0, True, (part.site,))
        ending.usage = outcome.usage_of(attempt, [report], report.runtime)
        ending.started_at, ending.places = started, (m.Place(part.site, host, part.cpus),)
        ending.value = outputs.small_value(kept)
        self._tick.notify(opened.record.client, ending)
        return True
