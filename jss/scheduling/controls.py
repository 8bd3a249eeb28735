"""Controlling dispatches that are on pilots: suspending, resuming and signalling them, and telling their clients."""

from jss.model import Dispatch, Part
from jss.pilot.messages import Extend, Freeze, Signal
from jss.scheduling.changes import Tick
from jss.scheduling.pilots import PilotPool
from muster.messages import jss as m


class Controls:
    def __init__(self, tick: Tick, pool: PilotPool) -> None:
        self._tick = tick
        self._pool = pool

    def pause(self, dispatch: Dispatch, paused: bool) -> None:
        if dispatch.started and not dispatch.ending:
            dispatch.paused = paused
            self.freeze(dispatch)

    def signal(self, dispatch: Dispatch, number: int) -> None:
        for part in dispatch.open_parts if dispatch.started else ():
            self._tick.send(part.pilot, Signal(dispatch.id, number))

    def freeze(self, dispatch: Dispatch) -> None:
        """Tell the dispatch's pilots whether it should now be suspended."""
        self._tick.changes.dispatches[dispatch.id] = dispatch
        for part in dispatch.open_parts:
            self._tick.send(part.pilot, _freeze(dispatch))
        self._notify_suspension(dispatch)

    def repeat(self, dispatch: Dispatch, part: Part) -> None:
        """Send the dispatch's state and wall time again, to a pilot that has been out of touch."""
        self._tick.send(part.pilot, _freeze(dispatch))
        self._tick.send(part.pilot, Extend(dispatch.id, dispatch.wall_time))

    def confirmed(self, dispatch: Dispatch, part: Part, frozen: bool) -> None:
        part.frozen = frozen
        self._notify_suspension(dispatch)

    def announce(self, dispatch: Dispatch) -> None:
        """Tell the client that the dispatch has started."""
        what = dispatch.order.uri, dispatch.order.dispatch_number, dispatch.started_at
        self._tick.notify(dispatch.client, m.Running(*what, dispatch.sites, self.places(dispatch)))
        self._notify_suspension(dispatch)

    def places(self, dispatch: Dispatch) -> tuple[m.Place, ...]:
        hosts = ((part, self._pool.pilots.get(part.pilot)) for part in dispatch.parts)
        ranks = dispatch.world if dispatch.build else [0] * len(dispatch.parts)
        return tuple(
            m.Place(part.site, (pilot and pilot.record.host) or "", part.cpus, count)
            for (part, pilot), count in zip(hosts, ranks, strict=True)
        )

    def _notify_suspension(self, dispatch: Dispatch) -> None:
        """The client hears of a change once every pilot has made it."""
        state = ("" if dispatch.paused else dispatch.yields_to) if dispatch.frozen else None
        if state == dispatch.shown or not dispatch.started or dispatch.intent:
            return
        if all(part.frozen == dispatch.frozen for part in dispatch.open_parts):
            dispatch.shown, self._tick.changes.dispatches[dispatch.id] = state, dispatch
            what = dispatch.order.uri, dispatch.order.dispatch_number, self._tick.now.wall
            self._tick.notify(dispatch.client, m.Resumed(*what) if state is None else m.Suspended(*what, state))


def _freeze(dispatch: Dispatch) -> Freeze:
    return Freeze(dispatch.id, dispatch.frozen, bool(dispatch.yields_to), dispatch.paused)
