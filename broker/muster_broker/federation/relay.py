"""Passing a request, hop by hop, to the broker that can answer it."""

import operator
from functools import reduce

import msgspec
from msgspec.structs import replace

from muster.errors import BrokerAway, MusterError, NotAuthorized, Refused, Unreachable
from muster.messages.federation import MOST_HOPS, Identity, Relay, Relayed
from muster.rpc.server import Handlers
from muster.rpc.wire import PROTOCOL, Header, R, Request, encode, read_reply
from muster_broker.federation.gossip import Gossip
from muster_broker.federation.vo_policy import visitor
from muster_broker.membership import Membership

_LARGEST_BODY = (4 << 20) - (64 << 10)
"""What a broker takes, less room for the envelope."""


class Relays:
    def __init__(self, membership: Membership, served: Handlers) -> None:
        self._membership = membership
        self._served = served
        self._decoder = msgspec.msgpack.Decoder(reduce(operator.or_, served))

    async def send(
        self, gossip: Gossip, owning_broker: str, member: Identity | None, request: Request[R], patience: float
    ) -> R:
        own, body = gossip.exchange.own, encode(request)
        if len(body) > _LARGEST_BODY:
            raise Refused(f"the request is too large to pass to the broker {owning_broker}; send less at a time")
        answer = await self._pass(gossip, Relay(owning_broker or own.name, (own.name,), own.vo, member, body, patience))
        return read_reply(request, Header(PROTOCOL, 0, answer.error), answer.body)

    async def receive(self, gossip: Gossip, relay: Relay) -> Relayed:
        exchange, vo = gossip.exchange, gossip.vo_of(gossip.calling())
        own = exchange.own
        try:
            if vo != own.vo:
                owner = own if relay.owning_broker == own.name else exchange.vo_brokers().get(relay.owning_broker)
                if not owner or not any(vo in each.vos for each in owner.resources.values()):
                    raise Refused(f"the broker {relay.owning_broker} shares nothing with the VO {vo}")
                relay = replace(relay, vo=vo, member=relay.member and visitor(relay.member, vo))
            return await self._pass(gossip, replace(relay, trail=(*relay.trail, own.name)))
        except MusterError as error:
            return Relayed(encode(str(error)), type(error).__name__)

    async def _pass(self, gossip: Gossip, relay: Relay) -> Relayed:
        own = gossip.exchange.own
        if relay.owning_broker == own.name:
            return await self._serve(relay, relay.trail[0] if relay.vo == own.vo and not relay.member else "")
        hop = gossip.exchange.next_hop(relay.owning_broker, relay.trail)
        if hop is None or len(relay.trail) > MOST_HOPS:
            raise BrokerAway(f"the broker {relay.owning_broker} cannot be reached from {own.name}")
        try:
            return await gossip.peers[hop].call(relay, relay.patience)
        except (Unreachable, NotAuthorized) as error:
            raise BrokerAway(f"the broker {relay.owning_broker} cannot be reached from {own.name}: {error}") from None

    async def _serve(self, relay: Relay, broker: str) -> Relayed:
        try:
            request = self._decoder.decode(relay.body)
        except (ValueError, RecursionError) as error:
            why = f"the broker {relay.owning_broker} does not take that request from another: {error}"
            raise Refused(why) from None
        with self._membership.acting_for(relay.member, broker):
            return Relayed(encode(await self._served[type(request)](request)))
