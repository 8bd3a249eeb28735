"""The exchange's network side: following each peer with a long poll, and answering their polls."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Callable, Mapping

import jdl
from muster.backoff import Backoff
from muster.errors import MusterError, NotAuthorized, Refused
from muster.messages import federation as m
from muster.rpc.server import caller
from muster.runtime.group_commit import Wakeup
from muster_broker.context import Context
from muster_broker.federation.exchange import Ads, Exchange
from muster_broker.federation.peer import PeerConnection
from muster_broker.information import member_view
from muster_broker.information.announcements import Resource

log = logging.getLogger("federation")

_PATIENCE = 20.0
_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_PAGE = 1 << 20


class Gossip:
    """`on_change` is called whenever the exchange has learnt something."""

    def __init__(self, context: Context, exchange: Exchange, on_change: Callable[[], None]) -> None:
        self.exchange = exchange
        self.peers: dict[str, PeerConnection] = {}
        self.parsed: dict[str, Mapping[str, Resource]] = {}
        """The ads of other brokers, by origin. Each origin's are replaced, never changed."""
        self._context = context
        self._on_change = on_change
        self._changed = Wakeup()
        self._latest: dict[str, m.Updates] = {}
        self._outdated: set[str] = set()

    def configure(self) -> None:
        """Follow the peers that the settings name now."""
        shared, configured = self._context.shared, self._context.settings.broker.peers
        for name in [name for name, each in self.peers.items() if configured.get(name) != each.settings]:
            self._drop(name)
        if shared:
            for name in configured.keys() - self.peers.keys():
                peer = self.peers[name] = PeerConnection(name, configured[name], shared.identity())
                peer.tasks = [self._context.lifecycle.spawn(loop(peer)) for loop in (self._follow, self._collect)]

    def close(self) -> None:
        for name in list(self.peers):
            self._drop(name)
        self._changed.notify()

    def spread(self) -> None:
        """Pass on a change in the exchange."""
        self.parsed = {origin: each for origin, each in self.parsed.items() if origin in self.exchange.ads}
        self._outdated = set(self._latest)
        self._changed.notify()

    def vo_of(self, peer: PeerConnection) -> str:
        return peer.settings.vo or self.exchange.own.vo

    def calling(self) -> PeerConnection:
        """In a handler: the peer whose key the caller holds."""
        for peer in self.peers.values():
            if peer.settings.key == caller.get():
                return peer
        raise NotAuthorized("only a peer of this broker may ask that; see `muster broker peer add`")

    async def updates(self, request: m.AwaitUpdates) -> m.Updates:
        peer, own = self.calling(), self.exchange.own
        vo = self.vo_of(peer)
        for truth, belief in ((request.caller, (peer.name, vo)), ((own.name, own.vo), request.callee)):
            if truth != belief:
                raise Refused(f"the broker {_title(*truth)} was added as {_title(*belief)}; add that peer again")
        if not request.known:
            peer.called.notify()

        def news() -> m.Updates | None:
            if self.peers.get(peer.name) is not peer:  # It has been removed meanwhile.
                return m.Updates(request.known)
            return latest if (latest := self._updates_for(vo)).revision != request.known else None

        await self._changed.until(news, request.patience)
        return news() or m.Updates(request.known)

    async def page(self, request: m.FetchAds) -> m.AdPage:
        ads = self.exchange.ads_for(self.vo_of(self.calling()), request.origin)
        texts, size = dict[str, str](), 0
        for name, text in itertools.islice(ads.texts.items(), request.offset, None):
            if size >= _PAGE:
                return m.AdPage(ads.revision, texts, more=True)
            texts[name] = text
            size += len(name) + len(text)
        return m.AdPage(ads.revision, texts, more=False)

    def _drop(self, name: str) -> None:
        self.peers.pop(name).close()
        self.exchange.lose(name)

    def _updates_for(self, vo: str) -> m.Updates:
        """The revision changes only with the content, which is why an exchange dies down."""
        if vo in self._outdated or vo not in self._latest:
            self._outdated.discard(vo)
            updates = self.exchange.tell(vo)
            if vo not in self._latest or updates != self._latest[vo].updates:
                self._latest[vo] = m.Updates(secrets.token_hex(8), updates)
        return self._latest[vo]

    async def _follow(self, peer: PeerConnection) -> None:
        exchange, callee = self.exchange, (peer.name, self.vo_of(peer))
        known, backoff = "", Backoff(2 * _PAUSE, _LONGEST_PAUSE, factor=2)
        while True:
            request = m.AwaitUpdates((exchange.own.name, exchange.own.vo), callee, known, _PATIENCE)
            try:
                reply = await peer.call(request, _PATIENCE if known else 0)
            except MusterError as error:
                peer.failed(error)
                if known:
                    exchange.lose(peer.name)
                    self._on_change()
                known = ""
                await peer.called.wait(backoff.next_pause())
                continue
            peer.answered()
            backoff.reset()
            known = reply.revision
            if reply.updates is not None:
                exchange.hear(*callee, reply.updates)
                self._on_change()
            await asyncio.sleep(_PAUSE)  # Changes that come in a burst travel together.

    async def _collect(self, peer: PeerConnection) -> None:
        """Fetch ads. This is apart from `_follow`, so that a large set of ads holds up no revocation."""
        while True:
            await self._changed.until(lambda: self.exchange.wanted(peer.name), 3600)
            for origin in self.exchange.wanted(peer.name):
                try:
                    ads = await peer.fetch(origin)
                except MusterError as error:
                    log.warning("no ads of %s: %s", origin, error)
                    await self._changed.wait(_LONGEST_PAUSE)
                    continue
                if ads:
                    parsed = await asyncio.to_thread(_parse, origin, ads, self.parsed.get(origin, {}))
                    self.exchange.ads[origin], self.parsed[origin] = ads, parsed
                    self._on_change()
            await asyncio.sleep(_PAUSE)


def _parse(origin: str, ads: Ads, before: Mapping[str, Resource]) -> dict[str, Resource]:
    parsed = {}
    for name, text in ads.texts.items():
        try:
            old = before.get(name)
            parsed[name] = old if old and old.text == text else member_view.published(name, text)
        except (jdl.JDLError, MusterError) as error:
            log.warning("skipped the ad of %s from %s: %s", name, origin, error)
    return parsed


def _title(name: str, vo: str) -> str:
    return f"{name} of the VO {vo}" if vo else f"{name} of no VO"
