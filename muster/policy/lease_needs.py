"""What a job must lease before it may use a set of sites."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from muster.messages.broker import Demand, Matches, ResourceSet
from muster.messages.calendar import Place
from muster_agent.model import Job

Needs = dict[str, dict[str, int]]
"""By home broker."""


class Terms:
    def __init__(self, demand: Demand, answer: Matches, widths: dict[str, int]) -> None:
        """`widths` are the CPUs of each site's nodes, which a job that wants whole nodes pays for."""
        self.apply = bool(answer.leased or demand.unique or demand.reservation)
        self._demand, self._answer = demand, answer
        self._widths = widths if demand.layout and demand.layout.whole_nodes else {}
        self._known: dict[ResourceSet, Needs] = {}

    def needs(self, chosen: ResourceSet) -> Needs:
        if chosen not in self._known:
            needs: defaultdict[str, Counter[str]] = defaultdict(Counter)
            for member in chosen.members:
                if place := self._answer.leased.get(member.resource):
                    whole = max(member.hosts, 1) * self._widths.get(member.resource, 0)
                    needs[place.home][place.resource] += max(member.cpus, whole)
            for name, count in self._demand.unique:
                needs[self._answer.unique.get(name, Place(name)).home][name] = count
            if self._demand.reservation:  # Even with nothing to lease there, it waits for the window.
                needs.setdefault(self._answer.home, Counter())
            self._known[chosen] = {home: dict(needs[home]) for home in sorted(needs)}
        return self._known[chosen]

    def reservation_at(self, home: str) -> str:
        return self._demand.reservation if home == self._answer.home else ""

    def usable(self, job: Job, sets: Iterable[ResourceSet]) -> list[ResourceSet]:
        """Those for which it holds all that it must."""
        if not self.apply:
            return list(sets)
        held = {home: each.needs for home, each in job.leases.items()}
        return [each for each in sets if all(held.get(home) == needs for home, needs in self.needs(each).items())]

    def options(self, job: Job, sets: Iterable[ResourceSet]) -> dict[str, list[dict[str, int]]]:
        """What it could ask for next, by home. A set's homes are asked one by one, in the same order by everyone,
        so that no two jobs can each hold what the other waits for."""
        held = [(home, job.leases[home].needs) for home in sorted(job.leases)]
        options: defaultdict[str, list[dict[str, int]]] = defaultdict(list)
        for needs in (list(self.needs(each).items()) for each in sets):
            if len(needs) > len(held) and needs[: len(held)] == held:
                home, amounts = needs[len(held)]
                options[home] += [amounts] * (amounts not in options[home])
        return options
