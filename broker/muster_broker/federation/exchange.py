"""What one broker knows of the others, and what it tells each peer. It touches no socket, and is told the time.

Three things spread. A broker's record is durable, and the highest version wins wherever it comes from. A route is
a path vector, which lasts only while each of its links does, so rings make no loops. Ads follow the shortest route,
and outlast it by a little.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from muster.messages.federation import MOST_HOPS, BrokerRecord, Offer, Update
from muster.rpc.wire import encode
from muster_broker.federation.vo_policy import shared_with, shown_to

AD_GRACE = 60.0
"""How long ads outlast the last route to their origin: enough for a broker to be restarted."""


class Ads(NamedTuple):
    revision: str
    texts: Mapping[str, str]

    @classmethod
    def of(cls, texts: Mapping[str, str]) -> "Ads":
        return cls(hashlib.sha256(encode(texts)).hexdigest()[:32] if texts else "", texts)


NO_ADS = Ads("", {})


class Exchange:
    def __init__(self, own: BrokerRecord, remembered: Iterable[BrokerRecord] = ()) -> None:
        self.own = own
        self.records: dict[str, BrokerRecord] = {}
        """The other brokers' records. The mapping is replaced, never changed."""
        self.routes: dict[str, tuple[str, ...]] = {}
        """The route to each broker that can be reached, from the next hop on."""
        self.ads = {own.name: NO_ADS}
        """By origin, this broker included."""
        self._heard: dict[str, dict[str, Update]] = {}
        self._expiries: dict[str, float] = {}
        self._merge(Update(shown_to(record, own.vo)) for record in remembered)

    def declare(self, record: BrokerRecord) -> None:
        """Change this broker's own record. The version is raised as far as need be."""
        if replace(record, version=self.own.version) != self.own:
            self.own = replace(record, version=max(record.version, self.own.version + 1))

    def hear(self, peer: str, vo: str, updates: Iterable[Update]) -> None:
        """Take all that a peer of the VO `vo` now says, in place of what it said before."""
        heard = self._heard[peer] = {}
        for update in updates:
            record, route = update.record, update.route
            if vo in (self.own.vo, record.vo):
                usable = route[:1] == (peer,) and route[-1] == record.name and self.own.name not in route
                record = shown_to(record, self.own.vo)
                heard[record.name] = replace(update, record=record) if usable else Update(record)
        self._merge()

    def lose(self, peer: str) -> None:
        if self._heard.pop(peer, None) is not None:
            self._merge()

    def dismiss(self, name: str) -> None:
        """Forget a broker, and have the others do so. It has no effect on one that can be reached."""
        if name in self.records:
            self._merge([Update(_dismissed(self.records[name]))])

    def expire(self, now: float) -> bool:
        """Drop the ads of brokers that have been out of reach for too long. Returns whether there were any."""
        lost = self.ads.keys() - self.routes.keys() - {self.own.name}
        self._expiries = {name: self._expiries.get(name, now + AD_GRACE) for name in lost}
        expired = [name for name in lost if self._expiries[name] <= now or self.records[name].dismissed]
        for name in expired:
            del self.ads[name]
        return bool(expired)

    def tell(self, vo: str) -> list[Update]:
        """What a peer of `vo` is to know."""
        told = []
        for name, record in sorted({**self.records, self.own.name: self.own}.items()):
            if self.own.vo in (vo, record.vo):
                route = (self.own.name, *self.routes.get(name, ()))
                reached = route[-1] == name and len(route) <= MOST_HOPS
                shown = record if vo == self.own.vo else shown_to(record, vo)
                ads = self.ads_for(vo, name).revision if name in self.ads else None
                told.append(Update(shown, route, ads) if reached else Update(shown))
        return told

    def ads_for(self, vo: str, origin: str) -> Ads:
        """The ads of `origin` that a peer of `vo` may have."""
        ads = self.ads.get(origin, NO_ADS)
        if vo == self.own.vo:
            return ads
        if self.records.get(origin, self.own).vo != self.own.vo:
            return NO_ADS
        names = shared_with((self.own, *self.records.values()), self.own.vo, vo)
        return Ads.of({name: ads.texts[name] for name in sorted(names) if name in ads.texts})

    def wanted(self, peer: str) -> list[str]:
        """The origins whose ads are to be fetched from this peer."""
        offered = {origin: self._heard[peer][origin].ads for origin, route in self.routes.items() if route[0] == peer}
        held = {origin: ads.revision for origin, ads in self.ads.items()}
        return [origin for origin, revision in offered.items() if revision not in (None, held.get(origin))]

    def next_hop(self, owning_broker: str, avoiding: Collection[str] = ()) -> str | None:
        routes = self._routes_to(self.records[owning_broker]) if owning_broker in self.routes else []
        return next((route[0] for route in routes if not any(hop in avoiding for hop in route)), None)

    def offers(self) -> dict[str, Offer]:
        claims: dict[str, list[BrokerRecord]] = {}
        for record in (self.own, *(self.records[name] for name in sorted(self.records))):
            for name in record.resources:
                claims.setdefault(name, []).append(record)
        return {
            name: Offer(name, owner.name, owner.resources[name].unique, tuple(each.name for each in rivals))
            for name, (owner, *rivals) in claims.items()
        }

    def vo_brokers(self) -> dict[str, BrokerRecord]:
        """The other brokers of this VO."""
        return {name: each for name, each in self.records.items() if each.vo == self.own.vo and not each.dismissed}

    def _merge(self, more: Iterable[Update] = ()) -> None:
        best = {name: Update(record) for name, record in self.records.items()}
        for update in (*more, *(each for heard in self._heard.values() for each in heard.values())):
            record = update.record
            ours = bool(record.key) and record.key == self.own.key
            if record.name == self.own.name:
                if ours and record.version > self.own.version:  # From an earlier run, whose clock was ahead.
                    self.own = replace(self.own, version=record.version + 1)
                continue
            candidate = Update(_dismissed(record)) if ours else update  # This broker, by a former name.
            if record.name not in best or self._beats(candidate, best[record.name]):
                best[record.name] = candidate
        self.records = {name: update.record for name, update in best.items()}
        self.routes = {name: routes[0] for name, each in self.records.items() if (routes := self._routes_to(each))}

    def _beats(self, new: Update, old: Update) -> bool:
        """A dismissal holds until the broker is heard from again. No other VO can take a name that is in use."""
        if new.record.vo == old.record.vo:
            return _weight(new) > _weight(old)
        if new.record.dismissed:
            return False
        return bool(new.route) if old.record.dismissed else new.record.vo == self.own.vo

    def _routes_to(self, record: BrokerRecord) -> list[tuple[str, ...]]:
        heard = (each[record.name] for each in self._heard.values() if record.name in each)
        routes = (each.route for each in heard if each.route and each.record.vo == record.vo)
        return sorted(routes, key=lambda route: (len(route), route))


def _dismissed(record: BrokerRecord) -> BrokerRecord:
    return BrokerRecord(record.name, record.vo, record.version, dismissed=True)


def _weight(update: Update) -> tuple[int, bool, bool]:
    return update.record.version, bool(update.route), update.record.dismissed
