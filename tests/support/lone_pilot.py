"""A real pilot, with the test in the place of its JSS."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

from jss.gateway.identity import PilotIdentity
from jss.pilot import framing
from jss.pilot import messages as m
from jss.pilot.spool import TICKET
from jss.provisioning.zipapp import pilot_zipapp


class Line:
    def __init__(self, reader, writer):
        self._reader, self._writer, self._heard = reader, writer, []

    def send(self, *messages):
        self._writer.write(framing.frame(messages))

    async def next(self, kind):
        while True:
            while self._heard:
                name, fields = self._heard.pop(0)
                if name == kind.__name__:
                    return framing.build(kind, fields)
            self._heard += (await framing.read_frame(self._reader))[0]


@asynccontextmanager
async def lone_pilot(folder, **ticket):
    """What it logs is in the file `log`, beside its own folder."""
    identity, calls, spool = PilotIdentity(folder), asyncio.Queue(), folder / "spool"
    server = await asyncio.start_server(lambda *call: calls.put_nowait(call), "127.0.0.1", 0, ssl=identity.tls)
    address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    spool.mkdir()
    (spool / TICKET).write_text(
        framing.to_json(m.Ticket("p", "token", [address], identity.fingerprint, **{"cpus": 1, "idle": 60} | ticket))
    )
    (spool / "pilot.pyz").write_bytes(pilot_zipapp())
    command = [sys.executable, "-I", "-S", spool / "pilot.pyz", "run", spool]
    with (folder / "log").open("a") as log, subprocess.Popen(command, stderr=log) as pilot:
        try:
            reader, writer = await calls.get()
            line = Line(reader, writer)
            line.hello = await line.next(m.Hello)
            line.send(m.Welcome())
            yield line
            writer.close()
        finally:
            pilot.terminate()
            server.close()
