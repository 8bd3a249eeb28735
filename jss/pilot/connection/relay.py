"""The relay: on a login node, it carries pilots' connections home through its standard streams.

It keeps a note of where it listens. Its successor takes the same port from the note, and pilots
read the note in case that port was taken, or the successor is on another login node.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import random
import resource
import signal
import sys
import time
from contextlib import suppress

from jss.pilot.connection.tunnel import BANNER, OPEN, Tunnel, standard_streams
from jss.pilot.mpi import network

_MOST_CHANNELS = 8192
"""Strangers cannot fill the channels: the JSS keeps far fewer that have not shown a token."""
_BACKLOG = 2048


def main(note: str, hosts: list[str]) -> int:
    """`hosts` are the addresses to give to pilots, each with or without a port; by default, all that there are."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # A login's usual 1,024 would do for 500 pilots.
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * _MOST_CHANNELS)), hard))
    try:
        asyncio.run(_relay(note, hosts))
    except (OSError, EOFError) as error:
        print(f"relay: {error}", file=sys.stderr)
    return 0


def _end_previous(note: str) -> list[int]:
    """End the last relay if it is still here, waiting for a connection that is gone. Returns its port."""
    with suppress(OSError, ValueError, KeyError, TypeError), open(note) as file:
        last = json.load(file)
        with suppress(OSError):
            for _ in range(100):
                with open(f"/proc/{last['pid']}/cmdline") as command:
                    if last["pid"] == os.getpid() or f"\0relay\0{note}\0" not in command.read():
                        break
                os.kill(last["pid"], signal.SIGKILL)
                time.sleep(0.02)
        return [last["port"]]
    return []


async def _relay(note: str, hosts: list[str]) -> None:
    tunnel, numbers = Tunnel(*await standard_streams()), itertools.count(1)

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(tunnel.channels) >= _MOST_CHANNELS:
            writer.close()
            return
        channel = next(numbers)
        tunnel.channels[channel] = writer
        with suppress(OSError, asyncio.CancelledError):
            await tunnel.send(OPEN, channel)
            await tunnel.carry(channel, reader)

    own = [host for host in hosts if ":" not in host]
    bind = network.LOOPBACK if hosts and set(own) <= {network.LOOPBACK, "localhost"} else "0.0.0.0"
    for port in _end_previous(note) + random.sample(range(20_000, 32_000), 50):
        with suppress(OSError):
            server = await asyncio.start_server(accept, bind, port, limit=1 << 18, backlog=_BACKLOG)
            break
    else:
        raise OSError("there is no free port")
    hosts = hosts or [network.LOOPBACK, os.uname().nodename, *network.outward_addresses()]
    where = {"pid": os.getpid(), "port": port, "addresses": [h if ":" in h else f"{h}:{port}" for h in hosts]}
    with open(f"{note}.new", "w") as file:
        json.dump(where, file)
    os.replace(f"{note}.new", note)
    os.write(1, f"\n{BANNER}{json.dumps(where)}\n".encode())
    await tunnel.until_cut(tunnel.next_opening())
    server.close()
    tunnel.close()
