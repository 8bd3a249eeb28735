"""The exchange's shell: following each peer with a long poll, and answering theirs."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Callable, Mapping

import jdl
from muster.errors import MusterError, NotAuthorized, Refused
from muster.messages import federation as m
from muster.rpc.server import caller
from muster.runtime.group_commit import Wakeup
from muster_broker.context import Office
from muster_broker.federation.exchange import Ads, Exchange
from muster_broker.federation.peer import Neighbour
from muster_broker.information import member_view
from muster_broker.information.announcements import Resource

log = logging.getLogger("federation")

_PATIENCE = 20.0
_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_PAGE = 1 << 20


class Gossip:
    """`on_change` is called whenever the exchange has learnt something."""

    def __init__(self, office: Office, exchange: Exchange, on_change: Callable[[], None]) -> None:
        self.exchange = exchange
        self.neighbours: dict[str, Neighbour] = {}
        self.parsed: dict[str, Mapping[str, Resource]] = {}
        """The ads of other brokers, by origin. Each origin's are replaced, never changed."""
        self._office = office
        self._on_change = on_change
        self._stirred = Wakeup()
        self._told: dict[str, m.Bulletins] = {}
        self._outdated: set[str] = set()

    def configure(self) -> None:
        """Follow the peers that the settings name now."""
        shared, peers = self._office.shared, self._office.settings.broker.peers
        for name in [name for name, each in self.neighbours.items() if peers.get(name) != each.settings]:
            self._drop(name)
        for name in peers.keys() - self.neighbours.keys():
            if shared:
                neighbour = self.neighbours[name] = Neighbour(name, peers[name], shared.identity())
                neighbour.tasks = [
                    self._office.lifecycle.spawn(loop(neighbour)) for loop in (self._follow, self._collect)
                ]

    def close(self) -> None:
        for name in list(self.neighbours):
            self._drop(name)
        self._stirred.notify()

    def spread(self) -> None:
        """Pass on a change in the exchange."""
        self.parsed = {origin: each for origin, each in self.parsed.items() if origin in self.exchange.ads}
        self._outdated = set(self._told)
        self._stirred.notify()

    def vo_of(self, neighbour: Neighbour) -> str:
        return neighbour.settings.vo or self.exchange.own.vo

    def calling(self) -> Neighbour:
        """In a handler: the peer whose key the caller holds."""
        for neighbour in self.neighbours.values():
            if neighbour.settings.key == caller.get():
                return neighbour
        raise NotAuthorized("only a peer of this broker may ask that; see `muster broker peer add`")

    async def bulletins(self, request: m.AwaitBulletins) -> m.Bulletins:
        neighbour, own = self.calling(), self.exchange.own
        vo = self.vo_of(neighbour)
        for truth, belief in ((request.caller, (neighbour.name, vo)), ((own.name, own.vo), request.callee)):
            if truth != belief:
                raise Refused(f"the broker {_title(*truth)} was added as {_title(*belief)}; add that peer again")
        if not request.known:
            neighbour.stirred.notify()

        def removed() -> bool:
            return self.neighbours.get(neighbour.name) is not neighbour

        await self._stirred.until(lambda: removed() or self._telling(vo).edition != request.known, request.patience)
        told = self._telling(vo)
        return m.Bulletins(request.known) if removed() or told.edition == request.known else told

    async def page(self, request: m.FetchAds) -> m.AdPage:
        ads = self.exchange.ads_for(self.vo_of(self.calling()), request.origin)
        texts, size = dict[str, str](), 0
        for name, text in itertools.islice(ads.texts.items(), request.offset, None):
            if size >= _PAGE:
                return m.AdPage(ads.edition, texts, more=True)
            texts[name] = text
            size += len(name) + len(text)
        return m.AdPage(ads.edition, texts, more=False)

    def _drop(self, name: str) -> None:
        self.neighbours.pop(name).close()
        self.exchange.lose(name)

    def _telling(self, vo: str) -> m.Bulletins:
        """Its edition changes only with its content, which is why an exchange dies down."""
        if vo in self._outdated or vo not in self._told:
            self._outdated.discard(vo)
            bulletins = self.exchange.tell(vo)
            if vo not in self._told or bulletins != self._told[vo].bulletins:
                self._told[vo] = m.Bulletins(secrets.token_hex(8), bulletins)
        return self._told[vo]

    async def _follow(self, neighbour: Neighbour) -> None:
        exchange, peer = self.exchange, (neighbour.name, self.vo_of(neighbour))
        known, pause = "", _PAUSE
        while True:
            request = m.AwaitBulletins((exchange.own.name, exchange.own.vo), peer, known, _PATIENCE)
            try:
                reply = await neighbour.call(request, _PATIENCE if known else 0)
            except MusterError as error:
                neighbour.failed(error)
                if known:
                    exchange.lose(neighbour.name)
                    self._on_change()
                known, pause = "", min(2 * pause, _LONGEST_PAUSE)
                await neighbour.stirred.wait(pause)
                continue
            neighbour.answered()
            known, pause = reply.edition, _PAUSE
            if reply.bulletins is not None:
                exchange.hear(*peer, reply.bulletins)
                self._on_change()
            await asyncio.sleep(_PAUSE)  # Changes that come in a burst travel together.

    async def _collect(self, neighbour: Neighbour) -> None:
        """Apart from `_follow`, so that a large set of ads holds up no revocation."""
        while True:
            await self._stirred.until(lambda: self.exchange.wanted(neighbour.name), 3600)
            for origin in self.exchange.wanted(neighbour.name):
                try:
                    ads = await neighbour.fetch(origin)
                except MusterError as error:
                    log.warning("no ads of %s: %s", origin, error)
                    await self._stirred.wait(_LONGEST_PAUSE)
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
            parsed[name] = (
                before[name] if name in before and before[name].text == text else member_view.published(name, text)
            )
        except (jdl.JDLError, MusterError) as error:
            log.warning("skipped the ad of %s from %s: %s", name, origin, error)
    return parsed


def _title(name: str, vo: str) -> str:
    return f"{name} of the VO {vo}" if vo else f"{name} of no VO"
