"""`muster broker`: serving a Resource Broker to many users, and joining one."""

import os

import click

from muster.cli.admin.broker import direct, leases
from muster.cli.admin.broker.peer import peer
from muster.cli.printing import json_option, print_json, print_listing, say, tell, warn
from muster.config import logins, parsing
from muster.config.broker import BrokerConfig
from muster.config.editor import editing, table
from muster.config.peers import admission_command, broker_peer
from muster.config.settings import load_config
from muster.config.vo import SharedBroker, check_name
from muster.errors import NotAuthorized, Unreachable
from muster.home import BROKER, JSS, SHARED_BROKER, Home
from muster.messages.broker import Hello
from muster.rpc.blocking import call_once
from muster.runtime import inheritance, launcher


@click.group(commands=[peer, *direct.COMMANDS, *leases.COMMANDS])
def broker() -> None:
    """Serve a broker to many users, or join one.

    \b
      administrator:  muster broker init --listen tcp://0.0.0.0:7846
                      muster broker serve --detach
      user:           muster broker join ADDRESS BROKER_KEY
      administrator:  muster broker member add NAME USER_KEY

    Each step prints the command for the next. Without a shared broker you have a private one.
    """


@broker.command()
@click.option(
    "--listen",
    "--address",
    metavar="ADDRESS",
    help="Where to listen; tcp://0.0.0.0:7846 serves other hosts too.  [default: tcp://127.0.0.1:7846]",
)
@click.option("--vo", help="The virtual organisation that it serves.")
@click.option("--name", help="What other brokers call it.  [default: made from its key]")
@json_option
def init(listen: str | None, vo: str | None, name: str | None, as_json: bool) -> None:
    """Set up a shared broker in this home, and print how to join it.

    Run again, it keeps the key and the members.
    """
    home = Home()
    shared = SharedBroker(home)
    given = {setting: value for setting, value in (("vo", vo), ("name", name)) if value is not None}
    for setting, value in given.items():
        check_name(value, "a VO" if setting == "vo" else "a broker")
    if listen or not shared.exists:
        shared.create(listen or "tcp://127.0.0.1:7846")
    if given:
        with editing(home) as document:
            table(document, "broker").update(given)
    address, key = shared.public_address(), shared.identity().public
    if as_json:
        settings = load_config(home.config_file).broker
        print_json({"address": address, "key": key, "name": shared.name(settings), "vo": settings.vo})
        return
    if not launcher.running(home, [SHARED_BROKER]):
        tell("start the broker with `muster broker serve`; users then join it with:")
    elif listen:
        tell("the broker moves when it is next started; users then join it with:")
    say(f"muster broker join {address} {key}")


@broker.command()
@click.option("--detach", is_flag=True, help="Run in the background, until `muster broker stop`.")
def serve(detach: bool) -> None:
    """Run the shared broker."""
    home = Home()
    address = SharedBroker(home).listen_address()
    if not detach:
        command = launcher.command(home, SHARED_BROKER)
        os.execve(command[0], command, inheritance.with_own_python_path())
    launcher.start(home, [SHARED_BROKER])
    tell(f"the broker listens on {address}, and logs to {home.log(SHARED_BROKER)}")


@broker.command()
def stop() -> None:
    """Stop the shared broker. Its members' running jobs go on."""
    stopped = launcher.stop(Home(), [SHARED_BROKER])
    launcher.stop(logins.paired_home(Home()), [JSS])  # A broker that was killed has left it behind.
    tell("stopped the broker" if stopped else "no shared broker is running")


@broker.group()
def member() -> None:
    """Admit, list and remove members. A change counts at once."""


@member.command("add")
@click.argument("name")
@click.argument("key")
@click.option("--vo", "vos", multiple=True, metavar="VO", help="A VO that they are in.  [default: the broker's]")
@click.option("--group", "groups", multiple=True, metavar="/VO/GROUP[/Role=R]", help="A group that they are in.")
def add_member(name: str, key: str, vos: tuple[str, ...], groups: tuple[str, ...]) -> None:
    """Admit the user whose `muster broker join` printed KEY.

    Run again, it replaces their VOs and groups.
    """
    home = Home()
    vo = load_config(home.config_file).broker.vo
    added = SharedBroker(home).add_member(name, key, vos, groups).identity(name, vo)
    within = ", ".join((*added.vos, *added.groups))
    tell(f"{name} is a member of {within}" if within else f"{name} is a member")


@member.command("list")
@json_option
def list_members(as_json: bool) -> None:
    """List the members that were admitted here."""
    home, problems = Home(), list[str]()
    vo = load_config(home.config_file).broker.vo
    members = [each.identity(name, vo) for name, each in SharedBroker(home).members(problems).items()]
    for problem in problems:
        warn(problem)
    data = [{"name": each.name, "key": each.key, "vos": each.vos, "groups": each.groups} for each in members]
    rows = [(each.name, each.key, ",".join(each.vos), ",".join(each.groups)) for each in members]
    print_listing(as_json, data, ("NAME", "KEY", "VOS", "GROUPS"), rows)


@member.command("remove")
@click.argument("name")
def remove_member(name: str) -> None:
    """Refuse a member from now on. Their running jobs go on."""
    SharedBroker(Home()).remove_member(name)
    tell(f"{name} is no longer a member")
    if launcher.running(Home(), [SHARED_BROKER]):
        leases.clean_up_after(name)


@broker.command()
@click.argument("address")
@click.argument("key")
@json_option
def join(address: str, key: str, as_json: bool) -> None:
    """Use a shared broker, and print your key for its administrator.

    ADDRESS and KEY are those that `muster broker init` printed. Run it again to see whether you
    have been admitted.
    """
    home = Home()
    settings = BrokerConfig(parsing.parse_address(address, "ADDRESS"), parsing.parse_key(key, "KEY"))
    joined, name = broker_peer(home, settings), None
    assert joined.identity
    try:
        name = call_once(joined, Hello(), timeout=10)
    except NotAuthorized:
        pass
    except Unreachable as error:
        warn(str(error))
    with editing(home) as document:
        table(document, "broker").update(address=settings.address, key=settings.key)
    launcher.stop(home, [BROKER])
    if as_json:
        print_json({"address": settings.address, "key": joined.identity.public, "member": name})
    elif name:
        tell(f"you use the broker at {settings.address}, as its member {name}")
    else:
        tell(f"you now use the broker at {settings.address}. To be admitted, ask its administrator to run:")
        say(admission_command(joined.identity.public))
