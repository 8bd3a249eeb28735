"""The connection to one peer."""

import asyncio
import logging

from muster.config.broker import OtherBroker
from muster.errors import MusterError, Refused
from muster.messages.broker import Hello
from muster.messages.federation import FetchAds
from muster.rpc.link import Peer
from muster.rpc.liveness import Silent, WatchedChannel
from muster.rpc.wire import R, Request
from muster.runtime.group_commit import Wakeup
from muster.security.keys import KeyPair
from muster_broker.federation.exchange import Ads

log = logging.getLogger("federation")

_TIMEOUT = 30.0
_MOST_AD_BYTES = 256 << 20


class PeerConnection:
    def __init__(self, name: str, settings: OtherBroker, identity: KeyPair) -> None:
        self.name = name
        self.settings = settings
        self.problem = "it has not answered yet"
        self.called = Wakeup()
        """Notified when the peer calls us: there is then no point in pausing before we call it."""
        self.tasks: list[asyncio.Task[None]] = []
        advice = "its administrator must add this broker with `muster broker peer add`"
        self._peer = Peer(f"the broker {name}", settings.address, settings.key, identity, advice)
        self._channel = WatchedChannel(self._peer, Hello())

    async def call(self, request: Request[R], patience: float = 0) -> R:
        return await self._channel.call(request, patience + _TIMEOUT, patience)

    async def fetch(self, origin: str) -> Ads | None:
        """All the pages of an origin's ads; None if they changed meanwhile."""
        page = await self.call(FetchAds(origin))
        revision, texts, size = page.revision, dict(page.ads), 0
        while page.more:
            size += sum(map(len, page.ads.values()))
            if size > _MOST_AD_BYTES or not page.ads:
                raise Refused(f"the ads of {origin} do not end within {_MOST_AD_BYTES >> 20} MB")
            page = await self.call(FetchAds(origin, len(texts)))
            if page.revision != revision:
                return None
            texts.update(page.ads)
        return Ads(revision, texts)

    def answered(self) -> None:
        if self.problem:
            log.info("exchanging with the broker %s", self.name)
        self.problem = ""

    def failed(self, error: MusterError) -> None:
        if str(error) != self.problem:
            log.warning("%s", error)
        self.problem = str(error)
        if isinstance(error, Silent):
            self._channel.close()

    def close(self) -> None:
        for task in self.tasks:
            task.cancel()
        self._channel.close()
