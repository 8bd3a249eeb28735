"""The connection to the user's broker, or to another of its VO when that one is away."""

import asyncio
import logging
from contextlib import suppress

import msgspec

from muster.config import parsing
from muster.config.broker import BrokerConfig, OtherBroker
from muster.config.peers import broker_peer
from muster.errors import BrokerAway, ConfigError, MusterError
from muster.files.atomic import replacing
from muster.home import AGENT, Home
from muster.messages.broker import Hello
from muster.rpc.channel import Channel
from muster.rpc.link import Peer
from muster.rpc.liveness import Silent, WatchedChannel
from muster.rpc.wire import R, Request

log = logging.getLogger("agent")

_HELLO_TIMEOUT = 4.0
_RETURN_INTERVAL = 3.0


class _Learnt(msgspec.Struct, frozen=True):
    own: str = ""
    """The key of the user's own broker at the time. After joining another, the rest means nothing."""
    others: tuple[OtherBroker, ...] = ()


class Brokers:
    def __init__(self, home: Home, settings: BrokerConfig) -> None:
        self._home = home
        self._settings = settings
        self._file = home.path / AGENT / "brokers.json"
        self._learnt = _Learnt()
        with suppress(OSError, msgspec.DecodeError):
            self._learnt = msgspec.json.decode(self._file.read_bytes(), type=_Learnt)
        self._own = self._peer = broker_peer(home, settings)
        self._channel = WatchedChannel(self._peer, Hello())
        self._search: asyncio.Task[None] | None = None
        self._returning: asyncio.Task[None] | None = None

    def configure(self, settings: BrokerConfig) -> None:
        own, self._settings = broker_peer(self._home, settings), settings
        if own != self._own or self._peer not in (own, *self._others()):
            self._own = own
            self._use(own)

    def learn(self, others: tuple[OtherBroker, ...]) -> None:
        """Note the other brokers that serve the VO, as the one in use lists them."""
        if self._peer != self._own:
            others = (OtherBroker(str(self._peer.address), self._peer.server_key), *others)
        learnt = _Learnt(self._settings.key, tuple(filter(_well_formed, others)))
        if learnt != self._learnt and (learnt.others or self._learnt.others):
            self._learnt = learnt
            try:
                with replacing(self._file, 0o600) as file:
                    file.write(msgspec.json.encode(learnt))
            except OSError as error:
                log.warning("cannot keep the list of the VO's brokers: %s", error)

    async def call(self, request: Request[R], timeout: float) -> R:
        """A call that a change of broker cuts off is put to the new one."""
        moves = 0
        while True:
            channel, others = self._channel, self._others()
            try:
                return await channel.call(request, timeout, getattr(request, "patience", 0) if others else None)
            except Silent as silence:
                if channel is self._channel and others:
                    if not self._search or self._search.done():
                        self._search = asyncio.create_task(self._fail_over())
                    await asyncio.shield(self._search)
                moves += 1
                if channel is self._channel or moves > len(others) + 1:
                    raise self._peer.away(str(silence)) from None

    def _others(self) -> list[Peer]:
        if not self._settings.address:
            return []
        learnt = self._learnt.others if self._learnt.own == self._settings.key else ()
        brokers = dict.fromkeys((each.address, each.key) for each in (*self._settings.fallbacks, *learnt))
        peers = (self._own._replace(address=address, server_key=key) for address, key in brokers)
        return [peer for peer in peers if peer != self._own]

    def _use(self, peer: Peer) -> None:
        self._channel.close()
        self._peer, self._channel = peer, WatchedChannel(peer, Hello())
        if peer != self._own and (not self._returning or self._returning.done()):
            self._returning = asyncio.create_task(self._return())

    async def _fail_over(self) -> None:
        """Greet all at once, and take the first in order that serves us. That may be the one in use, if it was slow."""
        channel, peers = self._channel, [self._own, *self._others()]
        greetings = [asyncio.create_task(_refusal(peer)) for peer in peers]
        try:
            for peer, greeting in zip(peers, greetings, strict=True):
                if await greeting is None:
                    if channel is self._channel and peer != self._peer:
                        log.warning("the broker at %s is away; using that at %s", self._peer.address, peer.address)
                        self._use(peer)
                    return
        finally:
            for greeting in greetings:
                greeting.cancel()

    async def _return(self) -> None:
        """Go back once the user's own broker answers, even with a refusal: it has the last word on its members."""
        while self._peer != self._own:
            own = self._own
            if not isinstance(await _refusal(own), BrokerAway) and self._peer != own == self._own:
                log.info("the broker at %s is back", own.address)
                self._use(own)
            else:
                await asyncio.sleep(_RETURN_INTERVAL)


async def _refusal(peer: Peer) -> MusterError | None:
    """Why a broker does not serve us, if it does not."""
    channel = Channel(peer)
    try:
        await channel.call(Hello(), _HELLO_TIMEOUT)
    except MusterError as error:
        return error
    finally:
        channel.close()
    return None


def _well_formed(broker: OtherBroker) -> bool:
    try:
        address, key = parsing.parse_address(broker.address, ""), parsing.parse_key(broker.key, "")
    except ConfigError:
        return False
    return (address, key) == (broker.address, broker.key)
