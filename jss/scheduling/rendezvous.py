"""Bringing the parts of a parallel dispatch together.

No rank starts until every part is staged in, has shown that it can reach the others, and is ready.
Nothing here is stored: pilots repeat their reports whenever they connect, and ignore an order
that they have had before.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jss.model import Dispatch
from jss.pilot.messages import Gauge, Launch, Peer, Prepare, Ready, Staged, Survey, Surveyed
from jss.pilot.mpi.network import LOOPBACK
from jss.scheduling import outcome
from jss.scheduling.bandwidth import Bandwidths
from jss.scheduling.changes import Tick
from muster.security.self_signed import job_key

_FULL_MESH = 16
"""In a larger world, each part tries only the first of every site, and its own successor."""


class Apart(Exception):
    """A part cannot be reached."""

    def __init__(self, reason: str, sites: tuple[str, str]) -> None:
        super().__init__(reason)
        self.sites = sites


@dataclass(slots=True)
class _Reports:
    staged: dict[int, Staged] = field(default_factory=dict)
    surveyed: dict[int, Surveyed] = field(default_factory=dict)
    ready: dict[int, Ready] = field(default_factory=dict)


class Rendezvous:
    def __init__(self, tick: Tick, bandwidths: Bandwidths) -> None:
        self._tick = tick
        self._bandwidths = bandwidths
        self._reports: dict[int, _Reports] = {}

    def on_report(self, dispatch: Dispatch, index: int, report: Staged | Surveyed | Ready) -> None:
        """Raises `Apart` if the world cannot be formed."""
        reports, everyone = self._reports.setdefault(dispatch.id, _Reports()), range(len(dispatch.parts))
        if not dispatch.parallel or (isinstance(report, Surveyed) and index not in reports.staged):
            return  # Out of order: a sound pilot repeats its reports from the first.
        if dispatch.proxies:
            if isinstance(report, Ready):
                self._launch_late(dispatch, index)
            return
        heard: dict[int, Staged | Surveyed | Ready] = getattr(reports, type(report).__name__.lower())
        addressees = [index] if len(heard) == len(everyone) else everyone
        heard[index] = report
        for site, bandwidth in report.bandwidths.items() if isinstance(report, Ready) else ():
            self._bandwidths.measured(dispatch.parts[index].site, site, bandwidth)
        if len(heard) < len(everyone) or dispatch.intent or any(part.result for part in dispatch.parts):
            return
        orders: Mapping[int, object]
        if isinstance(report, Ready):
            dispatch.launched, dispatch.proxies = True, _launches(dispatch, reports)
            self._tick.changes.dispatches[dispatch.id] = dispatch
            orders = {each: Launch(dispatch.id, proxy) for each, proxy in enumerate(dispatch.proxies)}
        elif isinstance(report, Surveyed) or len({each.machine for each in reports.staged.values()}) == 1:
            orders = _preparations(dispatch, reports, self._bandwidths.due(dispatch.sites))
        else:
            orders = {each: _survey(dispatch, reports, each) for each in addressees}
        for each in orders.keys() & addressees:
            self._tick.send(dispatch.parts[each].pilot, orders[each])

    def _launch_late(self, dispatch: Dispatch, index: int) -> None:
        sound = all(outcome.succeeded(part.result) for part in dispatch.parts if part.result)
        if sound and not dispatch.intent and index < len(dispatch.proxies):
            self._tick.send(dispatch.parts[index].pilot, Launch(dispatch.id, dispatch.proxies[index]))

    def forget(self, dispatch: Dispatch) -> None:
        self._reports.pop(dispatch.id, None)


def _launches(dispatch: Dispatch, reports: _Reports) -> list[list[str]]:
    """The parts of a plain job get a key by which they know each other, and the first gets the others' ports."""
    ports = [reports.ready[each].port for each in range(1, len(dispatch.parts))]
    if not ports or not all(ports):
        return reports.ready[0].proxies
    key = job_key()
    return [[key, *map(str, ports)], *([key] for _ in ports)]


def _firsts(dispatch: Dispatch) -> dict[str, int]:
    """The first part at each site."""
    return {part.site: number for number, part in reversed(list(enumerate(dispatch.parts)))}


def _preparations(dispatch: Dispatch, reports: _Reports, to_measure: Mapping[str, list[str]]) -> dict[int, Prepare]:
    """The first part at a site is the one to measure the others, and to be measured."""
    everyone, firsts, addresses = range(len(dispatch.parts)), _firsts(dispatch), _addresses(dispatch, reports)
    hosts = [reports.staged[each].host for each in everyone]
    orders = {each: Prepare(dispatch.id, addresses, hosts) for each in everyone}
    for site, others in to_measure.items():
        for other in others:
            here, there = reports.staged[firsts[site]], reports.staged[firsts[other]]
            address = LOOPBACK if here.machine == there.machine else addresses[firsts[other]]
            orders[firsts[site]].gauges.append(Gauge(other, address, there.port, there.secret, there.password))
            orders[firsts[other]].gauged = True
    return orders


def _targets(dispatch: Dispatch, reports: _Reports, index: int) -> list[int]:
    count = len(dispatch.parts)
    chosen = range(count) if count <= _FULL_MESH else sorted({*_firsts(dispatch).values(), (index + 1) % count})
    return [each for each in chosen if reports.staged[each].machine != reports.staged[index].machine]


def _survey(dispatch: Dispatch, reports: _Reports, index: int) -> Survey:
    targets = (reports.staged[each] for each in _targets(dispatch, reports, index))
    return Survey(dispatch.id, [Peer(each.addresses, each.port, each.secret) for each in targets])


def _addresses(dispatch: Dispatch, reports: _Reports) -> list[str]:
    """For each part, an address at which all who tried it got through."""
    if not reports.surveyed:
        return [LOOPBACK] * len(dispatch.parts)
    usable = {index: staged.addresses for index, staged in reports.staged.items()}
    for index, survey in sorted(reports.surveyed.items()):
        for target, reached in zip(_targets(dispatch, reports, index), survey.reached, strict=False):
            usable[target] = [address for address in usable[target] if address in reached]
            if not usable[target]:
                here, there = dispatch.parts[index].site, dispatch.parts[target].site
                tried = ", ".join(reports.staged[target].addresses) or "it has no address"
                hosts = reports.staged[index].host, reports.staged[target].host
                raise Apart(
                    f"{hosts[0]} at site {here} cannot reach {hosts[1]} at site {there} ({tried})", (here, there)
                )
    return [next(iter(usable[index]), LOOPBACK) for index in range(len(dispatch.parts))]
