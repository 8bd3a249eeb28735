"""`muster broker peer`: the brokers that a shared one exchanges with."""

import click
import tomlkit

from muster.cli.admin.broker.leases import ask
from muster.cli.printing import json_option, print_listing, say, tell, warn
from muster.config import parsing
from muster.config.editor import editing, table
from muster.config.settings import load_config
from muster.config.vo import SharedBroker, check_name, known_brokers
from muster.errors import Refused
from muster.home import SHARED_BROKER, Home
from muster.messages.calendar import ListUndeclared
from muster.messages.federation import KnownBroker, ListBrokers
from muster.runtime import launcher


@click.group()
def peer() -> None:
    """Exchange ads with other brokers. Each side adds the other, and a change counts at once."""


@peer.command()
@click.argument("name")
@click.argument("address")
@click.argument("key")
@click.option("--vo", default="", help="Its VO.  [default: this broker's]")
def add(name: str, address: str, key: str, vo: str) -> None:
    """Add a peer, and print the command for its administrator.

    NAME, ADDRESS, KEY and the VO are what `muster broker init --json` prints there.
    """
    home = Home()
    shared, settings = SharedBroker(home), load_config(home.config_file).broker
    own_name, own_key = shared.name(settings), shared.identity().public
    check_name(name, "a broker")
    entry = {"address": parsing.parse_address(address, "ADDRESS"), "key": parsing.parse_key(key, "KEY")}
    if name == own_name or entry["key"] == own_key:
        raise Refused("that is this broker's own name or key; give those of the other")
    for other, each in settings.peers.items():
        if other != name and each.key == entry["key"]:
            raise Refused(f"that key already belongs to the peer {other}")
    if vo:
        check_name(vo, "a VO")
        if not settings.vo:
            raise Refused("this broker has no VO; give it one with `muster broker init --vo VO`")
        entry["vo"] = vo
    running = launcher.running(home, [SHARED_BROKER])
    in_use = ask(ListUndeclared()) if running else []
    with editing(home) as document:
        broker = table(document, "broker")
        # Among peers, a computing element is shared only if some broker's settings declare it.
        for ce in in_use:
            broker.setdefault("shared", tomlkit.table(is_super_table=True))[ce] = tomlkit.table()
        if "peers" not in broker:
            broker["peers"] = tomlkit.table(is_super_table=True)
        broker["peers"][name] = entry
    if any(each.name == name and each.vo != (vo or settings.vo) for each in shared.broker_records()):
        shared.dismiss(name)
    if in_use:
        tell(f"this broker is now declared as the owner of {', '.join(in_use)}, which its members share")
    elif not (running or settings.peers or settings.shared):
        warn("among peers, members share only the computing elements that a [broker.shared.NAME] table declares")
    tell(f"{name} is a peer. If its administrator has not added this broker yet, they run:")
    own_vo = settings.vo and f" --vo {settings.vo}"
    say(f"muster broker peer add {own_name} {shared.public_address()} {own_key}{own_vo}")


@peer.command("list")
@json_option
def list_peers(as_json: bool) -> None:
    """List the peers, and the brokers that are known through them."""
    home = Home()
    if launcher.running(home, [SHARED_BROKER]):
        known = ask(ListBrokers())
    else:
        known = _remembered(home)
        tell("the broker is not running, so it reaches none of them")
    rows = [(e.name, e.vo, e.address, e.members, e.ads, ",".join(e.offers), _state(e)) for e in known]
    print_listing(as_json, known, ("NAME", "VO", "ADDRESS", "MEMBERS", "ADS", "HOME OF", "STATE"), rows)


@peer.command()
@click.argument("name")
def remove(name: str) -> None:
    """Stop exchanging with a broker.

    Unless it can still be reached through another, the VO forgets its members and its resources.
    NAME may also be a broker that was never a peer, and is gone for good.
    """
    home = Home()
    if name not in (each.name for each in _remembered(home)):
        raise Refused(f"there is no broker {name}; `muster broker peer list` names them")
    with editing(home) as document:
        table(document, "broker").get("peers", {}).pop(name, None)
    SharedBroker(home).dismiss(name)
    tell(f"{name} is not a peer, and is forgotten unless another broker still reaches it")


def _remembered(home: Home) -> list[KnownBroker]:
    shared, settings = SharedBroker(home), load_config(home.config_file).broker
    key = shared.identity().public
    return known_brokers(settings, (each for each in shared.broker_records() if each.key != key))


def _state(broker: KnownBroker) -> str:
    state = "away"
    if broker.route:
        state = f"through {broker.route[0]}" if len(broker.route) > 1 else "connected"
    return f"{state}: {broker.problem}" if broker.problem else state
