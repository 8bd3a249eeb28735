"""`muster agent`: using one agent from several machines."""

from contextlib import closing

import click

from muster.cli.printing import json_option, print_json, print_listing, say, tell, warn
from muster.client.connection import Connection
from muster.config import parsing
from muster.config.editor import editing, table
from muster.config.peers import authorization_command, profile_peer
from muster.config.settings import AgentConfig, load_config
from muster.errors import NotAuthorized, Refused, Unreachable
from muster.home import AGENT, Home
from muster.messages.agent import Listen, Status
from muster.rpc import addresses
from muster.rpc.blocking import call_once
from muster.runtime import launcher
from muster.security.authorized_keys import agent_clients
from muster.security.keys import key_pair

_TIMEOUT = 30.0


@click.group()
def agent() -> None:
    """Use one agent from several machines.

    \b
      the agent's machine:  muster agent listen 0.0.0.0:7847
      another machine:      muster agent use ADDRESS AGENT_KEY
      the agent's machine:  muster agent authorize NAME CLIENT_KEY

    Each step prints the command for the next. A host that mounts the same home needs only the first.
    """


@agent.command()
@click.argument("address", required=False)
@click.option("--off", is_flag=True, help="Close the port. The authorised keys are kept.")
@json_option
def listen(address: str | None, off: bool, as_json: bool) -> None:
    """Have your agent serve on a port, and print how to use it.

    ADDRESS is at first 127.0.0.1:7847, which suits an SSH tunnel; 0.0.0.0:7847 serves other hosts.
    """
    if off and address:
        raise click.UsageError("give ADDRESS or --off, not both")
    home = _agents_home()
    if off:
        _forget(home, "listen")
        tell("the agent closes its port, and serves only its own machine")
        return
    address = address or load_config(home.config_file).agent.listen or "127.0.0.1"
    address = parsing.parse_address(address, "ADDRESS", parsing.AGENT_PORT)
    with editing(home) as document:
        table(document, "agent")["listen"] = address
    home.down_marker.unlink(missing_ok=True)
    with closing(Connection(home)) as connection:
        # A continued call waits for an agent on another host, which has yet to notice the edit.
        connection.call(Listen(), continued=True, timeout=_TIMEOUT)
    public, key = addresses.public(address, launcher.other_host(home)), key_pair(home.key_file).public
    if as_json:
        print_json({"address": public, "key": key})
        return
    where = "this machine, or at the end of an SSH tunnel" if addresses.is_loopback(address) else "the other machine"
    tell(f"the agent listens on {address}. To use it, run on {where}:")
    say(f"muster agent use {public} {key}")


@agent.command()
@click.argument("address", required=False)
@click.argument("key", required=False)
@click.option("--local", is_flag=True, help="Go back to this home's own agent.")
@json_option
def use(address: str | None, key: str | None, local: bool, as_json: bool) -> None:
    """Use an agent that runs elsewhere, and print how to be admitted.

    ADDRESS and KEY are those that `muster agent listen` printed. Run it again to see whether you
    have been admitted.
    """
    home = Home()
    if local and not address:
        _forget(home, "address", "key")
        tell("you use this home's own agent")
        return
    if local or not address or not key:
        raise click.UsageError("give the ADDRESS and the KEY that `muster agent listen` printed, or --local")
    profile = AgentConfig(
        address=parsing.parse_address(address, "ADDRESS", parsing.AGENT_PORT), key=parsing.parse_key(key, "KEY")
    )
    home.create()
    own_key = key_pair(home.key_file).public
    if profile.key == own_key:
        raise Refused("that is this home's own agent, which commands find by themselves; run this in another home")
    with editing(home) as document:
        table(document, "agent").update(address=profile.address, key=profile.key)
    admitted = _admitted(home, profile)
    if launcher.other_host(home) or launcher.running(home):
        warn("this home's own daemons go on with their jobs, out of your commands' sight; `muster down` stops them")
    if as_json:
        print_json({"address": profile.address, "key": own_key, "authorized": admitted})
    elif admitted:
        tell(f"you use the agent at {profile.address}; try `muster status`")
    else:
        tell(f"you now use the agent at {profile.address}. To be admitted, run on its machine:")
        say(authorization_command(own_key))


@agent.command()
@click.argument("name")
@click.argument("key")
@click.option("--portal", is_flag=True, help="It is a web portal's key: refuse what would act on this machine.")
@click.option("--trusted", is_flag=True, help="Allow a portal file: URLs, DAG scripts, Notify and the like.")
def authorize(name: str, key: str, portal: bool, trusted: bool) -> None:
    """Admit the machine whose `muster agent use` printed KEY.

    Whoever holds that key can run anything as you, here and on all your sites. A portal's key
    stays one when it is authorised again; without --trusted, it is then no longer trusted.
    """
    home = _agents_home()
    listening = load_config(home.config_file).agent.listen
    home.folder(AGENT)
    clients = agent_clients(home)
    known = clients.entries().get(name)
    portal = portal or bool(known and known.portal)
    clients.add(name, key, portal=portal, trusted=portal and trusted)
    tell(f"{name} is authorised; " + ("try `muster status` there" if listening else "now run `muster agent listen`"))


@agent.command("list")
@json_option
def list_clients(as_json: bool) -> None:
    """List the authorised machines and their keys."""
    problems: list[str] = []
    clients = agent_clients(_agents_home()).entries(problems)
    for problem in problems:
        warn(problem)
    kinds = {name: "trusted portal" if each.trusted else "portal" for name, each in clients.items() if each.portal}
    more = {name: {"kind": kind} for name, kind in kinds.items()}
    data = [{"name": name, "key": each.key, **more.get(name, {})} for name, each in clients.items()]
    rows = [(name, each.key, kinds.get(name, "machine")) for name, each in clients.items()]
    print_listing(as_json, data, ("NAME", "KEY", "KIND"), rows)


@agent.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Refuse a machine from now on. The jobs that it submitted go on."""
    agent_clients(_agents_home()).remove(name)
    tell(f"{name} is no longer authorised")


def _agents_home() -> Home:
    home = Home()
    if address := launcher.remote_address(home):
        raise Refused(f"this home uses the agent at {address}; run that on its machine, or `muster agent use --local`")
    return home


def _admitted(home: Home, profile: AgentConfig) -> bool:
    try:
        call_once(profile_peer(home, profile), Status([]), _TIMEOUT)
    except NotAuthorized:
        return False
    except Unreachable as error:
        warn(str(error))
        return False
    return True


def _forget(home: Home, *settings: str) -> None:
    with editing(home) as document:
        section = table(document, "agent")
        for setting in settings:
            section.pop(setting, None)
        if not section:
            del document["agent"]
