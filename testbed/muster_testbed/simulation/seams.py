"""Where the made-up world takes the place of the real one. All else that runs is the product's own code."""

import asyncio
import logging
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from jss import sites
from jss.pilot.capacity.measurement import as_asked
from jss.pilot.connection import ranges
from jss.pilot.job.context import PilotContext
from jss.pilot.job.execution import Execution
from jss.pilot.messages import Run
from muster.security import self_signed
from muster_testbed.simulation import environments, threads
from muster_testbed.simulation.calls import Calls
from muster_testbed.simulation.disk import Disk
from muster_testbed.simulation.home import Machine
from muster_testbed.simulation.keepers import KeeperPool
from muster_testbed.simulation.loop import Loop, current
from muster_testbed.simulation.sites import SimulatedSite
from muster_testbed.simulation.streams import Certificate, Streams

KIND = "simulated"
_CALLING_BACK = {"to_thread": threads.to_thread, "run_coroutine_threadsafe": threads.run_coroutine_threadsafe}
_certificate = cache(self_signed._new_certificate)
_NEVER_CALLED = SimpleNamespace(getsockname=lambda: ("", 1), fileno=lambda: -1)
"""The socket at which a part waits for `srun`, which no simulated program calls."""


class _Listener(logging.Handler):
    def __init__(self, on_log: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._on_log = on_log

    def emit(self, record: logging.LogRecord) -> None:
        self._on_log(record)


def _block(seconds: float) -> None:
    raise AssertionError("nothing may sleep on the event loop")


@contextmanager
def installed(
    loop: Loop,
    chance: random.Random,
    calls: Calls,
    streams: Streams,
    machine: Machine,
    disk: Disk,
    make_keepers: Callable[[], KeeperPool],
    on_log: Callable[[logging.LogRecord], None],
    on_order: Callable[[Run, bool], None],
) -> Iterator[None]:
    sliced: dict[int, Run] = {}

    async def measure(gauges: object) -> dict[str, float]:
        return {}

    def execution(order: Run, context: PilotContext) -> Execution:
        on_order(order, sliced.get(order.attempt) is order)
        return Execution(order, context)

    def members(order: Run) -> list[Run]:
        found = list(ranges.members(order))
        sliced.update((each.attempt, each) for each in found)
        return found

    def probe_server() -> Any:
        return SimpleNamespace(port=0, secret="", password="", listen=partial(asyncio.sleep, 0), close=lambda: None)

    replacements: dict[str, object] = {
        # Time and chance.
        "time.time": loop.wall_time,
        "time.monotonic": loop.time,
        "time.sleep": _block,
        "os.urandom": chance.randbytes,
        "random._urandom": chance.randbytes,
        "random.uniform": chance.uniform,
        "random.sample": chance.sample,
        "muster_agent.daemon.random": SimpleNamespace(Random=lambda: chance),
        "threading.Thread.start": lambda thread: loop.run_in_executor(None, thread.run),
        "muster_agent.workflows.chained_inputs.asyncio": SimpleNamespace(**vars(asyncio) | _CALLING_BACK),
        "asyncio.run_coroutine_threadsafe": threads.run_coroutine_threadsafe,
        # The network.
        "muster.rpc.server.Server.__init__": lambda server, handlers, *_: setattr(server, "handlers", handlers),
        "muster.rpc.server.Server.listen_locally": lambda server, path: calls.serve(path, server.handlers),
        "muster.rpc.server.Server.close": lambda server: calls.withdraw(current.get()),
        "muster.rpc.channel.Channel.call": lambda channel, *call: calls.call(channel.peer, *call),
        "jss.gateway.server.Listener": streams.listen,
        "ssl.SSLContext": Certificate,
        "muster.security.self_signed._new_certificate": _certificate,
        "jss.pilot.mpi.network.outward_addresses": lambda *_: [],
        "jss.pilot.mpi.network.ProbeServer": probe_server,
        "jss.pilot.mpi.network.measure": measure,
        "jss.pilot.steps.parallel.listen": lambda _: nullcontext(_NEVER_CALLED),
        "jss.pilot.steps.waiting.ready": lambda _: loop.create_future(),
        # Disks and processes.
        "muster.storage.database.Database.execute": lambda *statement: machine.execute(*statement),
        "muster.storage.database.opened": set(),  # Its messages would name those of an earlier trial.
        **disk.replacements(),
        "os.fsync": lambda descriptor: None,
        "muster.files.batch_landing._can_sync_whole": lambda device: False,
        "signal.alarm": lambda seconds: None,
        "jss.pilot.spool.boot_id": lambda: f"{current.get().host.name} {current.get().host.boots}",
        "jss.pilot.glidein.site_environment": dict,
        "jss.pilot.job.temporary.choose_prefix": lambda spool, _: f"{spool}/tmp-",
        "jss.pilot.glidein.measure": lambda ticket, _: as_asked(ticket),
        "jss.pilot.glidein.KeeperPool": lambda *_: make_keepers(),
        "jss.pilot.python.environments.Environments._prepare": environments.build,
        # Only to watch.
        "jss.pilot.glidein.Execution": execution,
        "jss.pilot.connection.link.members": members,
        "logging.root.handlers": [_Listener(on_log)],
        "logging.root.level": logging.INFO,
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        stack.enter_context(patch.dict(sites._BUILT_IN, {KIND: SimulatedSite}))
        asyncio._set_running_loop(loop.as_asyncio())
        stack.callback(asyncio._set_running_loop, None)
        yield
