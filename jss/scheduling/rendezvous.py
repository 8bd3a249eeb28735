"""Bringing the parts of a parallel attempt together.

No rank starts until every part is staged in, has shown that it can reach the others, and is ready.
What is known here is soft: pilots repeat their reports whenever they connect, and ignore an order
that they have had before.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jss.model import Attempt
from jss.pilot.messages import Gauge, Launch, Peer, Prepare, Ready, Staged, Survey, Surveyed
from jss.pilot.mpi.network import LOOPBACK
from jss.scheduling import outcome
from jss.scheduling.bandwidth import Bandwidths
from jss.scheduling.changes import Ledger

_FULL_MESH = 16
"""In a larger world, each part tries only the first of every site, and its own successor."""


class Apart(Exception):
    """A part cannot be reached."""

    def __init__(self, reason: str, sites: tuple[str, str]) -> None:
        super().__init__(reason)
        self.sites = sites


@dataclass(slots=True)
class _Meeting:
    staged: dict[int, Staged] = field(default_factory=dict)
    surveyed: dict[int, Surveyed] = field(default_factory=dict)
    ready: dict[int, Ready] = field(default_factory=dict)


class Rendezvous:
    def __init__(self, ledger: Ledger, bandwidths: Bandwidths) -> None:
        self._ledger = ledger
        self._bandwidths = bandwidths
        self._meetings: dict[int, _Meeting] = {}

    def hear(self, attempt: Attempt, index: int, report: Staged | Surveyed | Ready) -> None:
        """Raises `Apart` if the world cannot be formed."""
        meeting, everyone = self._meetings.setdefault(attempt.id, _Meeting()), range(len(attempt.parts))
        if not attempt.parallel or (isinstance(report, Surveyed) and index not in meeting.staged):
            return  # Out of order: a sound pilot repeats its reports from the first.
        if attempt.proxies:
            if isinstance(report, Ready):
                self._launch_late(attempt, index)
            return
        heard: dict[int, Staged | Surveyed | Ready] = getattr(meeting, type(report).__name__.lower())
        addressees = [index] if len(heard) == len(everyone) else everyone
        heard[index] = report
        for site, bandwidth in report.bandwidths.items() if isinstance(report, Ready) else ():
            self._bandwidths.measured(attempt.parts[index].site, site, bandwidth)
        if len(heard) < len(everyone) or attempt.intent or any(part.result for part in attempt.parts):
            return
        orders: Mapping[int, object]
        if isinstance(report, Ready):
            attempt.launched, attempt.proxies = True, meeting.ready[0].proxies
            self._ledger.changes.attempts[attempt.id] = attempt
            orders = {each: Launch(attempt.id, proxy) for each, proxy in enumerate(attempt.proxies)}
        elif isinstance(report, Surveyed) or len({each.machine for each in meeting.staged.values()}) == 1:
            orders = _preparations(attempt, meeting, self._bandwidths.due(attempt.sites))
        else:
            orders = {each: _survey(attempt, meeting, each) for each in addressees}
        for each in orders.keys() & addressees:
            self._ledger.send(attempt.parts[each].pilot, orders[each])

    def _launch_late(self, attempt: Attempt, index: int) -> None:
        sound = all(outcome.succeeded(part.result) for part in attempt.parts if part.result)
        if sound and not attempt.intent and index < len(attempt.proxies):
            self._ledger.send(attempt.parts[index].pilot, Launch(attempt.id, attempt.proxies[index]))

    def forget(self, attempt: Attempt) -> None:
        self._meetings.pop(attempt.id, None)


def _firsts(attempt: Attempt) -> dict[str, int]:
    """The first part at each site."""
    return {part.site: number for number, part in reversed(list(enumerate(attempt.parts)))}


def _preparations(attempt: Attempt, meeting: _Meeting, duties: Mapping[str, list[str]]) -> dict[int, Prepare]:
    """The first part at a site is the one to measure the others, and to be measured."""
    everyone, firsts, addresses = range(len(attempt.parts)), _firsts(attempt), _addresses(attempt, meeting)
    hosts = [meeting.staged[each].host for each in everyone]
    orders = {each: Prepare(attempt.id, addresses, hosts) for each in everyone}
    for site, others in duties.items():
        for other in others:
            here, there = meeting.staged[firsts[site]], meeting.staged[firsts[other]]
            address = LOOPBACK if here.machine == there.machine else addresses[firsts[other]]
            orders[firsts[site]].gauges.append(Gauge(other, address, there.port, there.secret, there.password))
            orders[firsts[other]].gauged = True
    return orders


def _targets(attempt: Attempt, meeting: _Meeting, index: int) -> list[int]:
    count = len(attempt.parts)
    chosen = range(count) if count <= _FULL_MESH else sorted({*_firsts(attempt).values(), (index + 1) % count})
    return [each for each in chosen if meeting.staged[each].machine != meeting.staged[index].machine]


def _survey(attempt: Attempt, meeting: _Meeting, index: int) -> Survey:
    targets = (meeting.staged[each] for each in _targets(attempt, meeting, index))
    return Survey(attempt.id, [Peer(each.addresses, each.port, each.secret) for each in targets])


def _addresses(attempt: Attempt, meeting: _Meeting) -> list[str]:
    """For each part, an address at which all who tried it got through."""
    if not meeting.surveyed:
        return [LOOPBACK] * len(attempt.parts)
    usable = {index: staged.addresses for index, staged in meeting.staged.items()}
    for index, survey in sorted(meeting.surveyed.items()):
        for target, reached in zip(_targets(attempt, meeting, index), survey.reached, strict=False):
            usable[target] = [address for address in usable[target] if address in reached]
            if not usable[target]:
                here, there = attempt.parts[index].site, attempt.parts[target].site
                tried = ", ".join(meeting.staged[target].addresses) or "it has no address"
                hosts = meeting.staged[index].host, meeting.staged[target].host
                raise Apart(
                    f"{hosts[0]} at site {here} cannot reach {hosts[1]} at site {there} ({tried})", (here, there)
                )
    return [next(iter(usable[index]), LOOPBACK) for index in range(len(attempt.parts))]
