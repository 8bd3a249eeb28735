"""A whole shared broker, in this process, asked for things that are well typed and make no sense."""

import asyncio
import random
from contextlib import closing

import pytest
from msgspec import inspect as types

from muster.config.vo import SharedBroker
from muster.errors import MusterError
from muster.home import SHARED_BROKER, Home
from muster.messages.broker import Hello
from muster.rpc.channel import Channel
from muster.rpc.link import Peer
from muster.runtime.daemon import Lifecycle
from muster.security.keys import key_pair
from muster_broker.daemon import Daemon
from tests.support.absurd import absurd
from tests.support.harness import free_port

AD = '[Name = "a"; TotalCPUs = 4; FreeCPUs = 4; CPUsPerNode = 4; Requirements = true]'
BY_NAME = {"patience": [0], "owning_broker": [""], "ad": [AD], "ads": [{"a": AD}], "lfn": ["/a"], "url": ["file:///a"]}


@pytest.mark.parametrize("seed", range(SEEDS := int(__import__("os").environ.get("SEEDS", 2))))
def test_nothing_that_a_member_sends_halts_the_broker(tmp_path, seed):
    async def main():
        home, chance = Home(tmp_path), random.Random(seed)
        (shared := SharedBroker(home)).create(f"127.0.0.1:{free_port()}")
        member = key_pair(tmp_path / "member")
        shared.add_member("ann", member.public)
        lifecycle = Lifecycle(home, SHARED_BROKER)
        lifecycle.serve = lambda: lifecycle._stopped  # The signals stay pytest's.
        daemon = Daemon(lifecycle, shared=True)
        running = asyncio.create_task(daemon.run())
        await asyncio.sleep(0)
        kinds = [types.type_info(kind) for kind in daemon._handlers]
        kinds += [kind for kind in kinds if kind.cls.__name__ in ("Sync", "Reserve", "Announce", "Match")] * 6
        peer, granted = Peer("the broker", shared.public_address(), shared.identity().public, member), 0
        with closing(Channel(peer)) as channel:
            for _ in range(500):
                request = absurd(chance.choice(kinds), chance, BY_NAME)
                try:
                    await channel.call(request, 20)
                    granted += 1
                except MusterError as error:
                    assert "internal error" not in str(error) and "be stored" not in str(error), request
                    assert "does not answer" not in str(error), request
                assert not lifecycle._stopped.done(), request
            assert await channel.call(Hello(), 60) and granted > 100
        running.cancel()

    asyncio.run(main())
