"""What one broker knows of the others, and what it tells each peer. It touches no socket, and is told the time.

Three things spread, each in its own way. A charter is durable, and the highest version wins wherever it comes
from. A route is a path vector, which lasts only while each of its links does, so rings make no loops. Ads follow
the shortest route, and outlast it by a little.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from muster.messages.federation import MOST_HOPS, Bulletin, Charter, Offer
from muster.rpc.wire import encode
from muster_broker.federation.vo_policy import shared_with, shown_to

AD_GRACE = 60.0
"""How long ads outlast the last route to their origin: enough for a broker to be restarted."""


class Ads(NamedTuple):
    edition: str
    texts: Mapping[str, str]

    @classmethod
    def of(cls, texts: Mapping[str, str]) -> "Ads":
        return cls(hashlib.sha256(encode(texts)).hexdigest()[:32] if texts else "", texts)


NO_ADS = Ads("", {})


class Exchange:
    def __init__(self, own: Charter, remembered: Iterable[Charter] = ()) -> None:
        self.own = own
        self.charters: dict[str, Charter] = {}
        """Of the other brokers. It is replaced, never changed."""
        self.routes: dict[str, tuple[str, ...]] = {}
        """To each broker that can be reached, from the next hop on."""
        self.ads = {own.name: NO_ADS}
        """By origin, this broker included."""
        self._heard: dict[str, dict[str, Bulletin]] = {}
        self._expiries: dict[str, float] = {}
        self._settle(Bulletin(shown_to(charter, own.vo)) for charter in remembered)

    def declare(self, charter: Charter) -> None:
        """Say something else of ourselves. The version is raised as far as need be."""
        if replace(charter, version=self.own.version) != self.own:
            self.own = replace(charter, version=max(charter.version, self.own.version + 1))

    def hear(self, peer: str, vo: str, bulletins: Iterable[Bulletin]) -> None:
        """Take all that a peer of the VO `vo` now says, in the place of what it said before."""
        heard = self._heard[peer] = {}
        for bulletin in bulletins:
            charter, route = bulletin.charter, bulletin.route
            if vo in (self.own.vo, charter.vo):
                usable = route[:1] == (peer,) and route[-1] == charter.name and self.own.name not in route
                charter = shown_to(charter, self.own.vo)
                heard[charter.name] = replace(bulletin, charter=charter) if usable else Bulletin(charter)
        self._settle()

    def lose(self, peer: str) -> None:
        if self._heard.pop(peer, None) is not None:
            self._settle()

    def dismiss(self, name: str) -> None:
        """Forget a broker, and have the others do so. It has no effect on one that can be reached."""
        if name in self.charters:
            self._settle([Bulletin(_dismissed(self.charters[name]))])

    def expire(self, now: float) -> bool:
        """Drop the ads of brokers that have been out of reach for too long. Returns whether there were any."""
        lost = self.ads.keys() - self.routes.keys() - {self.own.name}
        self._expiries = {name: self._expiries.get(name, now + AD_GRACE) for name in lost}
        expired = [name for name in lost if self._expiries[name] <= now or self.charters[name].dismissed]
        for name in expired:
            del self.ads[name]
        return bool(expired)

    def tell(self, vo: str) -> list[Bulletin]:
        """What a peer of `vo` is to know."""
        told = []
        for name, charter in sorted({**self.charters, self.own.name: self.own}.items()):
            if self.own.vo in (vo, charter.vo):
                route = (self.own.name, *self.routes.get(name, ()))
                reached = route[-1] == name and len(route) <= MOST_HOPS
                shown = charter if vo == self.own.vo else shown_to(charter, vo)
                ads = self.ads_for(vo, name).edition if name in self.ads else None
                told.append(Bulletin(shown, route, ads) if reached else Bulletin(shown))
        return told

    def ads_for(self, vo: str, origin: str) -> Ads:
        """The ads of `origin` that a peer of `vo` may have."""
        ads = self.ads.get(origin, NO_ADS)
        if vo == self.own.vo:
            return ads
        if self.charters.get(origin, self.own).vo != self.own.vo:
            return NO_ADS
        names = shared_with((self.own, *self.charters.values()), self.own.vo, vo)
        return Ads.of({name: ads.texts[name] for name in sorted(names) if name in ads.texts})

    def wanted(self, peer: str) -> list[str]:
        """The origins whose ads are to be fetched from this peer."""
        offered = {origin: self._heard[peer][origin].ads for origin, route in self.routes.items() if route[0] == peer}
        held = {origin: ads.edition for origin, ads in self.ads.items()}
        return [origin for origin, edition in offered.items() if edition not in (None, held.get(origin))]

    def next_hop(self, owning_broker: str, avoiding: Collection[str] = ()) -> str | None:
        routes = self._routes_to(self.charters[owning_broker]) if owning_broker in self.routes else []
        return next((route[0] for route in routes if not any(hop in avoiding for hop in route)), None)

    def offers(self) -> dict[str, Offer]:
        claims: dict[str, list[Charter]] = {}
        for charter in (self.own, *(self.charters[name] for name in sorted(self.charters))):
            for name in charter.holdings:
                claims.setdefault(name, []).append(charter)
        return {
            name: Offer(
                name, owning_broker.name, owning_broker.holdings[name].unique, tuple(each.name for each in rivals)
            )
            for name, (owning_broker, *rivals) in claims.items()
        }

    def fellows(self) -> dict[str, Charter]:
        return {name: each for name, each in self.charters.items() if each.vo == self.own.vo and not each.dismissed}

    def _settle(self, more: Iterable[Bulletin] = ()) -> None:
        best = {name: Bulletin(charter) for name, charter in self.charters.items()}
        for bulletin in (*more, *(each for heard in self._heard.values() for each in heard.values())):
            charter = bulletin.charter
            ours = bool(charter.key) and charter.key == self.own.key
            if charter.name == self.own.name:
                if ours and charter.version > self.own.version:  # From an earlier life, with a clock that was ahead.
                    self.own = replace(self.own, version=charter.version + 1)
                continue
            candidate = Bulletin(_dismissed(charter)) if ours else bulletin  # This broker, by a former name.
            if charter.name not in best or self._beats(candidate, best[charter.name]):
                best[charter.name] = candidate
        self.charters = {name: bulletin.charter for name, bulletin in best.items()}
        self.routes = {name: routes[0] for name, each in self.charters.items() if (routes := self._routes_to(each))}

    def _beats(self, new: Bulletin, old: Bulletin) -> bool:
        """A dismissal holds until the broker is heard from again. No other VO can take a name that is in use."""
        if new.charter.vo == old.charter.vo:
            return _weight(new) > _weight(old)
        return not new.charter.dismissed and (
            bool(new.route) if old.charter.dismissed else new.charter.vo == self.own.vo
        )

    def _routes_to(self, charter: Charter) -> list[tuple[str, ...]]:
        heard = (each[charter.name] for each in self._heard.values() if charter.name in each)
        routes = (each.route for each in heard if each.route and each.charter.vo == charter.vo)
        return sorted(routes, key=lambda route: (len(route), route))


def _dismissed(charter: Charter) -> Charter:
    return Charter(charter.name, charter.vo, charter.version, dismissed=True)


def _weight(bulletin: Bulletin) -> tuple[int, bool, bool]:
    return bulletin.charter.version, bool(bulletin.route), bulletin.charter.dismissed
