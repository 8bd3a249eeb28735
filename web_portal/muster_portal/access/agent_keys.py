"""Exchanging keys with the agent of a home on this host, for `muster portal user add` and `tie`."""

import os
import socket
from contextlib import closing

from muster.client.connection import Connection
from muster.config.editor import editing, table
from muster.config.settings import load_config
from muster.errors import Refused
from muster.home import AGENT, Home
from muster.messages.agent import Listen
from muster.rpc import addresses
from muster.runtime import launcher
from muster.security.authorized_keys import agent_clients
from muster.security.keys import KeyPair, key_pair
from muster_portal.agents import client_name

_TIMEOUT = 30.0


def is_ours(home: Home) -> bool:
    """Even root keeps out of another's home: the files and the daemons would be root's."""
    nearest = next(path for path in (home.path, *home.path.parents) if os.path.exists(path))
    is_owned = nearest.stat().st_uid == os.geteuid()
    return os.access(nearest, os.W_OK) and (is_owned or (nearest != home.path and os.geteuid() != 0))


def agent_key(home: Home) -> str:
    if address := launcher.remote_address(home):
        raise Refused(f"{home.path} uses the agent at {address}; give that agent's --address and --key")
    home.create()
    return key_pair(home.key_file).public


def authorize_portal(home: Home, identity: KeyPair, trusted: bool) -> str:
    """Have a home's agent run, listen, and accept the portal's key. Returns its address."""
    address = load_config(home.config_file).agent.listen
    if not address:
        with socket.create_server(("127.0.0.1", 0)) as probe, editing(home) as document:
            address = table(document, "agent")["listen"] = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with closing(Connection(home)) as connection:
        connection.call(Listen(), timeout=_TIMEOUT)
    home.folder(AGENT)
    agent_clients(home).add(client_name(identity), identity.public, portal=True, trusted=trusted)
    return addresses.public(address, launcher.other_host(home) or ("[::1]" if "[" in address else "127.0.0.1"))
