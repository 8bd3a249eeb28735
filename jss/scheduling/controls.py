"""Steering attempts that are on pilots: suspending, resuming and signalling them, and telling their clients."""

from jss.model import Attempt, Part
from jss.pilot.messages import Extend, Freeze, Signal
from jss.scheduling.changes import Ledger
from jss.scheduling.pilots import Pool
from muster.messages import jss as m


class Controls:
    def __init__(self, ledger: Ledger, pool: Pool) -> None:
        self._ledger = ledger
        self._pool = pool

    def pause(self, attempt: Attempt, paused: bool) -> None:
        if attempt.started and not attempt.ending:
            attempt.paused = paused
            self.freeze(attempt)

    def signal(self, attempt: Attempt, number: int) -> None:
        for part in attempt.open_parts if attempt.started else ():
            self._ledger.send(part.pilot, Signal(attempt.id, number))

    def freeze(self, attempt: Attempt) -> None:
        """Have its pilots make it as it should now be."""
        self._ledger.changes.attempts[attempt.id] = attempt
        for part in attempt.open_parts:
            self._ledger.send(part.pilot, _freeze(attempt))
        self._tell(attempt)

    def repeat(self, attempt: Attempt, part: Part) -> None:
        """For a pilot that has been out of touch."""
        self._ledger.send(part.pilot, _freeze(attempt))
        self._ledger.send(part.pilot, Extend(attempt.id, attempt.order.work.description.wall_time))

    def confirmed(self, attempt: Attempt, part: Part, frozen: bool) -> None:
        part.frozen = frozen
        self._tell(attempt)

    def announce(self, attempt: Attempt) -> None:
        """That it has started."""
        hosts = ((part, self._pool.pilots.get(part.pilot)) for part in attempt.parts)
        ranks = attempt.world if attempt.build else [0] * len(attempt.parts)
        places = tuple(
            m.Place(part.site, (pilot and pilot.record.host) or "", part.cpus, count)
            for (part, pilot), count in zip(hosts, ranks, strict=True)
        )
        order = attempt.order
        self._ledger.notify(
            attempt.client, m.Running(order.uri, order.dispatch_number, attempt.started_at, attempt.sites, places)
        )
        self._tell(attempt)

    def _tell(self, attempt: Attempt) -> None:
        """The client hears of a change once every pilot has made it."""
        state = ("" if attempt.paused else attempt.yields_to) if attempt.frozen else None
        if state == attempt.shown or not attempt.started or attempt.intent:
            return
        if all(part.frozen == attempt.frozen for part in attempt.open_parts):
            attempt.shown, self._ledger.changes.attempts[attempt.id] = state, attempt
            what = attempt.order.uri, attempt.order.dispatch_number, self._ledger.now.wall
            self._ledger.notify(attempt.client, m.Resumed(*what) if state is None else m.Suspended(*what, state))


def _freeze(attempt: Attempt) -> Freeze:
    return Freeze(attempt.id, attempt.frozen, bool(attempt.yields_to), attempt.paused)
