"""What a job must lease before it may use a set of sites. For agents' jobs and direct jobs alike."""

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
            if self._demand.reservation:  # Even with nothing to lease there, the job waits for the window.
                needs.setdefault(self._answer.owning_broker, Counter())
            self._known[chosen] = {broker: dict(needs[broker]) for broker in sorted(needs)}
        return self._known[chosen]

    def reservation_at(self, owning_broker: str) -> str:
        return self._demand.reservation if owning_broker == self._answer.owning_broker else ""

    def usable(self, leases: Mapping[str, Granted], sets: Iterable[ResourceSet]) -> list[ResourceSet]:
        """The sets for which the job holds every lease that it needs."""
        if not self.apply:
            return list(sets)
        held = {broker: lease.needs for broker, lease in leases.items()}
        return [each for each in sets if all(held.get(broker) == needs for broker, needs in self.needs(each).items())]

    def options(self, leases: Mapping[str, Granted], sets: Iterable[ResourceSet]) -> dict[str, list[dict[str, int]]]:
        """What the job could ask for next, by owning broker.

        Everyone asks a set's brokers one by one in the same order, so no two jobs each hold what the other waits for.
        """
        held = [(broker, leases[broker].needs) for broker in sorted(leases)]
        options: defaultdict[str, list[dict[str, int]]] = defaultdict(list)
        for needs in (list(self.needs(each).items()) for each in sets):
            if len(needs) > len(held) and needs[: len(held)] == held:
                broker, amounts = needs[len(held)]
                if amounts not in options[broker]:
                    options[broker].append(amounts)
        return options
