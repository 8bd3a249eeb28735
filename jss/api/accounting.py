"""Answers about usage and history: the ledger, and with it the pilots and attempts that have not ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from jss.ledger import Amounts, Run, pilot_row, runs_of
from jss.model import Dispatch, Pilot, PilotState
from jss.scheduling.scheduler import Scheduler
from jss.store import Store
from muster.clock import now
from muster.messages import accounting as m
from muster.rpc.server import Handlers
from muster.runtime.group_commit import Committer

_RECONNECTION = 5.0
"""`muster usage` may itself have started the JSS. For this long it waits to hear what became of the pilots."""


class AccountingHandlers:
    def __init__(self, scheduler: Scheduler, store: Store, committer: Committer) -> None:
        self._scheduler = scheduler
        self._store = store
        self._committer = committer
        self._started = now().steady

    def handlers(self) -> Handlers:
        return {
            m.ReadUsage: self._usage,
            m.ListAttempts: self._attempts,
            m.ListPilotHistory: self._pilots,
            m.ListEvents: self._events,
        }

    async def _usage(self, request: m.ReadUsage) -> m.UsageReport:
        def all_heard_from() -> bool:
            return all(each.connected for each in self._scheduler.pool.pilots.values() if each.record.started_at)

        await self._committer.committed.until(all_heard_from, self._started + _RECONNECTION - now().steady)
        await self._committer.settled()
        return usage(self._scheduler, self._store, request.since, now().wall)

    async def _attempts(self, request: m.ListAttempts) -> m.AttemptPage:
        await self._committer.settled()
        ledger, wall = self._store.ledger, now().wall
        end = ledger.end_of_page(request.after, m.PAGE)
        last = end or 1 << 62
        runs = ledger.runs(request.after, last)
        for dispatch in self._scheduler.queue.dispatches.values():
            if request.after < dispatch.id <= last:
                runs += [(dispatch.order.uri, run) for run in _runs_so_far(self._scheduler, dispatch, wall)]
        attempts = groupby(runs, key=lambda each: (each[0], each[1].dispatch))
        return m.AttemptPage([_attempt(uri, [run for _, run in parts]) for (uri, _), parts in attempts], end)

    async def _pilots(self, request: m.ListPilotHistory) -> m.PilotPage:
        await self._committer.settled()
        past = self._store.ledger.pilots(request.after, m.PAGE)
        if len(past) == m.PAGE:
            return m.PilotPage(list(past.values()), max(past))
        present = [
            pilot_row(pilot.record, "ended", pilot.record.alive_at or None)
            if pilot.record.state is PilotState.GONE
            else pilot_row(pilot.record, pilot.shown_state, None)
            for pilot in self._scheduler.pool.pilots.values()
        ]
        return m.PilotPage([*past.values(), *present], None)

    async def _events(self, request: m.ListEvents) -> m.EventPage:
        await self._committer.settled()
        events = self._store.log.page(request.after, m.PAGE)
        return m.EventPage(events, events[-1].sequence if len(events) == m.PAGE else None)


def usage(scheduler: Scheduler, store: Store, since: float, wall: float) -> m.UsageReport:
    began = store.ledger.began
    start = max(since, began)
    by_site: dict[str, list[Amounts]] = defaultdict(list)
    for amounts in (*store.ledger.amounts(start), *_amounts_so_far(scheduler, store, start, wall)):
        by_site[amounts.site].append(amounts)
    report = m.UsageReport([], {}, began if since < began else None)
    for site, rows in sorted(by_site.items()):
        _, jobs, *seconds = zip(*rows, strict=True)
        allocated, claimed, used, unmeasured, gpu = (round(sum(column) / 3600, 9) for column in seconds)
        report.sites.append(m.SiteUsage(site, sum(jobs), allocated, claimed, used, gpu))
        report.unmeasured_cpu_hours[site] = unmeasured
    return report


def _amounts_so_far(scheduler: Scheduler, store: Store, since: float, wall: float) -> Iterator[Amounts]:
    for pilot in scheduler.pool.pilots.values():
        record = pilot.record
        if record.started_at and not record.delegates and (end := _held_until(pilot, wall)) > since:
            yield Amounts(record.site, allocated=pilot.cpus * max(end - max(record.started_at, since), 0))
    for dispatch in scheduler.queue.dispatches.values():
        for run in _runs_so_far(scheduler, dispatch, wall):
            if run.ended > since:
                share = 1 if run.started >= since else (run.ended - since) / (run.ended - run.started)
                uri, claimed = dispatch.order.uri, run.claimed * share
                is_repeat = dispatch.order.dispatch_number > 1 and store.ledger.has_counted(uri, run.site, since)
                yield Amounts(
                    run.site,
                    jobs=run.counts and not is_repeat,
                    allocated=claimed if run.delegated else 0,
                    claimed=claimed,
                    used=(run.used or 0) * share,
                    unmeasured=claimed if run.used is None else 0,
                    gpu=run.gpus * (run.ended - run.started) * share,
                )


def _held_until(pilot: Pilot, wall: float) -> float:
    """A silent pilot may have ended long ago, so it counts only until its site last listed it."""
    return wall if pilot.connected else pilot.record.alive_at


def _runs_so_far(scheduler: Scheduler, dispatch: Dispatch, wall: float) -> Iterator[Run]:
    if not dispatch.parts:
        return
    pilots = {part.pilot: scheduler.pool.pilots[part.pilot] for part in dispatch.open_parts}
    end = min((_held_until(pilot, wall) for pilot in pilots.values()), default=wall)
    for run in runs_of(dispatch, max(end, dispatch.started_at)):
        pilot = pilots.get(run.pilot)
        yield run._replace(host=pilot.record.host or "", delegated=pilot.record.delegates) if pilot else run


def _attempt(uri: str, parts: list[Run]) -> m.AttemptRow:
    first = parts[0]
    walls = [part.wall_time for part in parts if part.wall_time is not None]
    used = [part.used for part in parts if part.used is not None]
    peaks = [part.peak_memory for part in parts if part.peak_memory is not None]
    ended = max(part.ended for part in parts) if first.outcome else None
    return m.AttemptRow(
        uri,
        first.attempt,
        first.outcome,
        first.code,
        first.exit_code,
        sites=list(dict.fromkeys(part.site for part in parts)),
        hosts=list(dict.fromkeys(part.host for part in parts)),
        pilots=[part.pilot for part in parts],
        cpus=sum(part.cpus for part in parts),
        gpus=sum(part.gpus for part in parts),
        started_at=first.started,
        ended_at=ended,
        wall_time=None if ended is None else round(max(walls, default=ended - first.started), 3),
        cpu_time=round(sum(used), 3) if used else None,
        peak_memory=round(sum(peaks), 1) if peaks else None,
    )
