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
from muster_broker.context import Context
from muster_broker.federation.exchange import Ads, Exchange
from muster_broker.federation.gossip import Gossip
from muster_broker.federation.relay import Relays
from muster_broker.federation.vo_policy import shared_with
from muster_broker.information.announcements import Resource
from muster_broker.membership import Membership

log = logging.getLogger("federation")

_TICK = 0.5


class Federation:
    def __init__(
        self, context: Context, membership: Membership, published: Callable[[], Mapping[str, Resource]]
    ) -> None:
        self._context = context
        self._membership = membership
        self._published = published
        shared = context.shared
        self._address, self._key = (shared.public_address(), shared.identity().public) if shared else ("", "")
        self._saved = shared.broker_records() if shared else []
        self._settings: object = None
        self._shown: object = None
        self._offers: Mapping[str, m.Offer] = {}
        self._learnt = Wakeup()
        self._gossip = Gossip(context, Exchange(self._record(), self._saved), self._changed)
        self._changed()

    @property
    def name(self) -> str:
        """The name by which other brokers know this one."""
        return self._current().exchange.own.name

    @property
    def has_peers(self) -> bool:
        return bool(self._current().peers)

    def handlers(self, served: Handlers) -> Handlers:
        """The federation's own handlers; call this before `call`. `served` may be given requests that peers pass on."""
        self._relays = Relays(self._membership, served)
        return {
            m.AwaitUpdates: lambda request: self._current().updates(request),
            m.FetchAds: lambda request: self._current().page(request),
            m.Relay: lambda request: self._relays.receive(self._current(), request),
            m.ListBrokers: self._list,
        }

    async def run(self) -> None:
        try:
            while shared := self._context.shared:
                try:
                    await self._refresh(shared)
                except OSError as error:
                    log.warning("cannot keep what other brokers have said: %s", error)
                    await asyncio.sleep(10 * _TICK)
                await self._learnt.wait(_TICK)
        finally:
            self._gossip.close()

    def resources(self, member: m.Identity) -> Mapping[str, Resource]:
        """The ads from other brokers that this member may see. For one resource, our own VO's ad wins."""
        gossip, found = self._current(), dict[str, Resource]()
        records, vo = gossip.exchange.records, gossip.exchange.own.vo
        for origin in sorted(gossip.parsed, key=lambda name: (records[name].vo == vo, name)):
            ads = gossip.parsed[origin]
            if records[origin].vo == vo:
                found.update(ads)
            elif vo in member.vos:
                shared = shared_with(records.values(), records[origin].vo, vo)
                found.update((name, each) for name, each in ads.items() if name in shared)
        return found

    def offers(self) -> Mapping[str, m.Offer]:
        """The resources that this broker owns, and others' that its VO may use. They are remembered over a restart."""
        self._current()
        return self._offers

    def owning_brokers(self) -> tuple[str, ...]:
        """The other brokers that own something that this VO may use."""
        return tuple(sorted(name for name, each in self._current().exchange.records.items() if each.resources))

    def vo_brokers(self) -> Mapping[str, OtherBroker]:
        """The other brokers of this VO, by name, however far away."""
        records = self._current().exchange.vo_brokers()
        return {name: OtherBroker(each.address, each.key) for name, each in records.items()}

    async def call(self, owning_broker: str, member: m.Identity | None, request: Request[R], patience: float = 0) -> R:
        """Put a request to another broker, for a member or with None for this broker. Raises `BrokerAway`."""
        return await self._relays.send(self._current(), owning_broker, member, request, patience)

    def _current(self) -> Gossip:
        """The gossip, brought up to date with the settings."""
        if self._settings is not self._context.settings:
            self._settings = self._context.settings
            record, exchange = self._record(), self._gossip.exchange
            if (record.name, record.vo) != (exchange.own.name, exchange.own.vo):
                self._gossip.close()
                exchange = Exchange(record, (exchange.own, *exchange.records.values()))
                self._gossip = Gossip(self._context, exchange, self._changed)
            exchange.declare(record)
            self._gossip.configure()
            self._changed()
        return self._gossip

    def _record(self) -> m.BrokerRecord:
        settings, shared = self._context.settings.broker, self._context.shared
        resources = {name: m.OwnedResource(False, each.vos) for name, each in settings.shared.items()}
        resources |= {name: m.OwnedResource(True, each.vos) for name, each in settings.unique.items()}
        name = shared.name(settings) if shared else settings.name
        return m.BrokerRecord(
            name, settings.vo, time.time_ns(), self._address, self._key, resources, self._membership.own()
        )

    def _changed(self) -> None:
        gossip, exchange = self._gossip, self._gossip.exchange
        gossip.spread()
        self._learnt.notify()
        self._offers, vo_brokers = exchange.offers(), exchange.vo_brokers()
        self._membership.learn({name: each.members for name, each in vo_brokers.items()})
        revisions = {origin: exchange.ads[origin].revision for origin in gossip.parsed}
        shown = (self._offers, vo_brokers, revisions, set(exchange.routes))
        if shown != self._shown:
            self._shown = shown
            self._context.changed()

    async def _refresh(self, shared: SharedBroker) -> None:
        await self._membership.refresh()
        dismissals = shared.dismissals()
        self._context.refresh()  # Second, as `peer remove` edits the settings first: no dismissal finds its peer there.
        gossip = self._current()
        exchange = gossip.exchange
        for path in dismissals:
            exchange.dismiss(path.name)
        if new_members := self._membership.own() != exchange.own.members:
            exchange.declare(self._record())
        if exchange.expire(time.monotonic()) or new_members or dismissals:
            self._changed()
        if exchange.records and (records := [exchange.own, *exchange.records.values()]) != self._saved:
            await asyncio.to_thread(shared.remember, records)
            self._saved = records
        for path in dismissals:
            path.unlink(missing_ok=True)
        texts = {name: each.text for name, each in self._published().items()} if gossip.peers else {}
        if texts != exchange.ads[exchange.own.name].texts:
            exchange.ads[exchange.own.name] = await asyncio.to_thread(Ads.of, texts)
            gossip.spread()

    async def _list(self, request: m.ListBrokers) -> list[m.KnownBroker]:
        if not self._membership.is_admin():
            raise NotAuthorized("only the broker's administrator may ask that")
        gossip = self._current()
        known = known_brokers(self._context.settings.broker, gossip.exchange.records.values())
        for each in known:
            each.route, each.ads = gossip.exchange.routes.get(each.name, ()), len(gossip.parsed.get(each.name, ()))
            each.problem = gossip.peers[each.name].problem if each.peer else ""
        return known
