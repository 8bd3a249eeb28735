"""The other brokers, as the rest of this one sees them."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from muster.config.broker import OtherBroker
from muster.config.vo import SharedBroker, known_brokers
from muster.errors import NotAuthorized
from muster.messages import federation as m
from muster.rpc.server import Handlers
from muster.rpc.wire import R, Request
from muster.runtime.group_commit import Wakeup
from muster_broker.context import Office
from muster_broker.federation.exchange import Ads, Exchange
from muster_broker.federation.gossip import Gossip
from muster_broker.federation.relay import Relays
from muster_broker.federation.vo_policy import shared_with
from muster_broker.information.announcements import Resource
from muster_broker.membership import Membership

log = logging.getLogger("federation")

_TICK = 0.5


class Federation:
    def __init__(self, office: Office, membership: Membership, harvested: Callable[[], Mapping[str, Resource]]) -> None:
        self._office = office
        self._membership = membership
        self._harvested = harvested
        self._relays = Relays(membership, {})
        shared = office.shared
        self._address, self._key = (shared.public_address(), shared.identity().public) if shared else ("", "")
        self._saved = shared.charters() if shared else []
        self._settings: object = None
        self._shown: object = None
        self._offers: Mapping[str, m.Offer] = {}
        self._learnt = Wakeup()
        self._gossip = Gossip(office, Exchange(self._charter(), self._saved), self._changed)
        self._changed()

    @property
    def name(self) -> str:
        """This broker's, by which others know it."""
        return self._now().exchange.own.name

    @property
    def has_peers(self) -> bool:
        return bool(self._now().neighbours)

    def handlers(self, served: Handlers) -> Handlers:
        """Its own. `served` are those to which a request that a peer passes on may be given."""
        self._relays = Relays(self._membership, served)
        return {
            m.AwaitBulletins: lambda request: self._now().bulletins(request),
            m.FetchAds: lambda request: self._now().page(request),
            m.Relay: lambda request: self._relays.receive(self._now(), request),
            m.ListBrokers: self._list,
        }

    async def run(self) -> None:
        try:
            while shared := self._office.shared:
                try:
                    await self._tend(shared)
                except OSError as error:
                    log.warning("cannot keep what other brokers have said: %s", error)
                    await asyncio.sleep(10 * _TICK)
                await self._learnt.wait(_TICK)
        finally:
            self._gossip.close()

    def resources(self, member: m.Identity) -> Mapping[str, Resource]:
        """The ads from other brokers that this member may see. Our own VO's word on a resource comes first."""
        gossip, found = self._now(), dict[str, Resource]()
        charters, vo = gossip.exchange.charters, gossip.exchange.own.vo
        for origin in sorted(gossip.parsed, key=lambda name: (charters[name].vo == vo, name)):
            ads = gossip.parsed[origin]
            if charters[origin].vo == vo:
                found.update(ads)
            elif vo in member.vos:
                shared = shared_with(charters.values(), charters[origin].vo, vo)
                found.update((name, each) for name, each in ads.items() if name in shared)
        return found

    def offers(self) -> Mapping[str, m.Offer]:
        """What this broker is the home of, and what others are that its VO may use. Remembered over a restart."""
        self._now()
        return self._offers

    def owning_brokers(self) -> tuple[str, ...]:
        """The other brokers that are the home of something that this VO may use."""
        return tuple(sorted(name for name, each in self._now().exchange.charters.items() if each.holdings))

    def fellows(self) -> Mapping[str, OtherBroker]:
        """The other brokers of this VO, by name, however far away."""
        return {name: OtherBroker(each.address, each.key) for name, each in self._now().exchange.fellows().items()}

    async def call(self, owning_broker: str, member: m.Identity | None, request: Request[R], patience: float = 0) -> R:
        """Put a request to another broker, for a member or with None for this broker. Raises `BrokerAway`."""
        return await self._relays.send(self._now(), owning_broker, member, request, patience)

    def _now(self) -> Gossip:
        """With the settings as they are now."""
        if self._settings is not self._office.settings:
            self._settings = self._office.settings
            charter, exchange = self._charter(), self._gossip.exchange
            if (charter.name, charter.vo) != (exchange.own.name, exchange.own.vo):
                self._gossip.close()
                exchange = Exchange(charter, (exchange.own, *exchange.charters.values()))
                self._gossip = Gossip(self._office, exchange, self._changed)
            exchange.declare(charter)
            self._gossip.configure()
            self._changed()
        return self._gossip

    def _charter(self) -> m.Charter:
        settings, shared = self._office.settings.broker, self._office.shared
        holdings = {name: m.Holding(False, each.vos) for name, each in settings.shared.items()}
        holdings |= {name: m.Holding(True, each.vos) for name, each in settings.unique.items()}
        name = shared.name(settings) if shared else settings.name
        return m.Charter(name, settings.vo, time.time_ns(), self._address, self._key, holdings, self._membership.own())

    def _changed(self) -> None:
        gossip, exchange = self._gossip, self._gossip.exchange
        gossip.spread()
        self._learnt.notify()
        self._offers, fellows = exchange.offers(), exchange.fellows()
        self._membership.learn({name: each.members for name, each in fellows.items()})
        editions = {origin: exchange.ads[origin].edition for origin in gossip.parsed}
        shown = (self._offers, fellows, editions, set(exchange.routes))
        if shown != self._shown:
            self._shown = shown
            self._office.changed()

    async def _tend(self, shared: SharedBroker) -> None:
        await self._membership.refresh()
        dismissals = shared.dismissals()
        self._office.refresh()  # Second, as `peer remove` edits the settings first: no dismissal finds its peer there.
        gossip = self._now()
        exchange = gossip.exchange
        for path in dismissals:
            exchange.dismiss(path.name)
        if regrouped := self._membership.own() != exchange.own.members:
            exchange.declare(self._charter())
        if exchange.expire(time.monotonic()) or regrouped or dismissals:
            self._changed()
        if exchange.charters and (charters := [exchange.own, *exchange.charters.values()]) != self._saved:
            await asyncio.to_thread(shared.remember, charters)
            self._saved = charters
        for path in dismissals:
            path.unlink(missing_ok=True)
        texts = {name: each.text for name, each in self._harvested().items()} if gossip.neighbours else {}
        if texts != exchange.ads[exchange.own.name].texts:
            exchange.ads[exchange.own.name] = await asyncio.to_thread(Ads.of, texts)
            gossip.spread()

    async def _list(self, request: m.ListBrokers) -> list[m.KnownBroker]:
        if not self._membership.is_admin():
            raise NotAuthorized("only the broker's administrator may ask that")
        gossip = self._now()
        known = known_brokers(self._office.settings.broker, gossip.exchange.charters.values())
        for each in known:
            each.route, each.ads = gossip.exchange.routes.get(each.name, ()), len(gossip.parsed.get(each.name, ()))
            each.problem = gossip.neighbours[each.name].problem if each.peer else ""
        return known
