"""How a home reaches its broker, and an agent that runs on another machine."""

import getpass
import os

from muster.config import parsing
from muster.config.broker import BrokerConfig
from muster.config.settings import AgentConfig, load_config
from muster.config.vo import SharedBroker
from muster.errors import BrokerAway, MusterError, Unreachable
from muster.home import BROKER, Home
from muster.rpc import addresses
from muster.rpc.link import Peer
from muster.security.keys import key_pair


class AgentAway(Unreachable):
    """An agent on another machine does not answer, and cannot be started from here."""


def admission_command(key: str) -> str:
    """What a broker's administrator runs to admit this user."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "NAME"
    return f"muster broker member add {user} {key}"


def broker_peer(home: Home, settings: BrokerConfig) -> Peer:
    if not settings.address:
        return Peer("the private broker", home.socket(BROKER))
    home.create()
    identity = key_pair(home.key_file)
    advice = f"ask its administrator to run `{admission_command(identity.public)}`"
    return Peer("the broker", settings.address, settings.key, identity, advice, BrokerAway)


def own_broker_peer(home: Home) -> Peer:
    """The shared broker that this home runs, called with its own key: as its administrator."""
    shared = SharedBroker(home)
    identity, listen = shared.identity(), shared.listen_address()
    address = addresses.public(listen, "[::1]" if "[" in listen else "127.0.0.1")
    return Peer(
        "the broker", address, identity.public, identity, "restart it", BrokerAway, "`muster broker serve` starts it"
    )


def authorization_command(key: str) -> str:
    """What the user runs on their agent's machine to admit this one."""
    host = os.uname().nodename.partition(".")[0]
    return f"muster agent authorize {host if parsing.NAME.fullmatch(host) else 'NAME'} {key}"


def profile_peer(home: Home, profile: AgentConfig) -> Peer:
    """The agent of another home."""
    home.create()
    identity = key_pair(home.key_file)
    advice = f"on its machine, run `{authorization_command(identity.public)}`"
    remedy = "on its machine, `muster agent listen` starts it and prints its address and its key"
    return Peer("the agent", profile.address, profile.key, identity, advice, AgentAway, remedy)


def other_host_peer(home: Home, host: str) -> Peer:
    """This home's own agent, while the daemons run on another host that mounts it."""
    listen = load_config(home.config_file).agent.listen
    if not listen or addresses.is_loopback(listen):
        port = listen.rpartition(":")[2] or parsing.AGENT_PORT
        raise MusterError(
            f"the agent of {home.path} runs on {host}, and serves only that host; "
            f"to use it from here too, run `muster agent listen 0.0.0.0:{port}`"
        )
    identity = key_pair(home.key_file)
    remedy = f"run `muster agent listen` on {host}"
    return Peer("the agent", addresses.public(listen, host), identity.public, identity, remedy, AgentAway, remedy)
