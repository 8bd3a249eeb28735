"""What a job must lease before it may use a set of sites."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

from muster.messages.broker import Demand, Matches, ResourceSet
from muster.messages.calendar import Place

Needs = dict[str, dict[str, int]]
"""By owning broker."""


class Granted(Protocol):
    @property
    def needs(self) -> dict[str, int]: ...


class LeaseNeeds:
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
                    needs[place.owning_broker][place.resource] += max(member.cpus, whole)
            for name, count in self._demand.unique:
                needs[self._answer.unique.get(name, Place(name)).owning_broker][name] = count
            if self._demand.reservation:  # Even with nothing to lease there, it waits for the window.
                needs.setdefault(self._answer.owning_broker, Counter())
            self._known[chosen] = {owning_broker: dict(needs[owning_broker]) for owning_broker in sorted(needs)}
        return self._known[chosen]

    def reservation_at(self, owning_broker: str) -> str:
        return self._demand.reservation if owning_broker == self._answer.owning_broker else ""

    def usable(self, leases: Mapping[str, Granted], sets: Iterable[ResourceSet]) -> list[ResourceSet]:
        """Those for which it holds all that it must."""
        if not self.apply:
            return list(sets)
        held = {owning_broker: each.needs for owning_broker, each in leases.items()}
        return [
            each
            for each in sets
            if all(held.get(owning_broker) == needs for owning_broker, needs in self.needs(each).items())
        ]

    def options(self, leases: Mapping[str, Granted], sets: Iterable[ResourceSet]) -> dict[str, list[dict[str, int]]]:
        """What it could ask for next, by home. A set's homes are asked one by one, in the same order by everyone,
        so that no two jobs can each hold what the other waits for."""
        held = [(owning_broker, leases[owning_broker].needs) for owning_broker in sorted(leases)]
        options: defaultdict[str, list[dict[str, int]]] = defaultdict(list)
        for needs in (list(self.needs(each).items()) for each in sets):
            if len(needs) > len(held) and needs[: len(held)] == held:
                owning_broker, amounts = needs[len(held)]
                options[owning_broker] += [amounts] * (amounts not in options[owning_broker])
        return options
