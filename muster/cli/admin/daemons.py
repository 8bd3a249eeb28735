"""`muster up`, `down` and `ps`: the user's own daemons."""

from contextlib import closing

import click

from muster.cli.printing import json_option, print_json, print_table, tell
from muster.errors import Refused
from muster.home import Home
from muster.runtime import launcher


@click.command()
@click.option("--systemd", is_flag=True, help="Also write systemd user units, which start them at login or boot.")
@json_option
def up(systemd: bool, as_json: bool) -> None:
    """Start your daemons. Any command that needs them does so too.

    If your agent runs on another machine, only check that it answers.
    """
    home = Home()
    if location := _agent_location(home):
        if systemd:
            raise Refused(f"{location}; run `muster up --systemd` on its machine")
        from muster.client.connection import Connection  # Only here, so that `ps` and `down` do not load ZeroMQ.
        from muster.messages.agent import Status

        with closing(Connection(home)) as connection:
            connection.call(Status([]))
    else:
        home.down_marker.unlink(missing_ok=True)
        launcher.ensure(home)
        if systemd:
            _write_units(home)
    _show(home, as_json)


@click.command()
def down() -> None:
    """Stop your daemons and idle pilots.

    Running jobs go on, and their results arrive when the daemons are next started.
    """
    home = Home()
    if launcher.running(home) or launcher.wanted(home):
        home.down_marker.touch()
    stopped = launcher.stop(home)
    if stopped:
        tell(f"stopped: {', '.join(stopped)}")
    if location := _agent_location(home):
        tell(f"{location}; to stop it, run `muster down` on its machine")
    elif not stopped:
        tell("no daemon is running")


@click.command()
@json_option
def ps(as_json: bool) -> None:
    """List your daemons that are running on this machine."""
    _show(Home(), as_json)


def _write_units(home: Home) -> None:
    from muster.runtime import systemd

    target = systemd.write_units(home, launcher.required_daemons(home))
    tell(
        f"wrote {target} and its services in {systemd.folder()}; to use them, run\n"
        f"  systemctl --user daemon-reload && systemctl --user enable --now {target}\n"
        "  loginctl enable-linger    # or they stop when you log out"
    )


def _agent_location(home: Home) -> str:
    """A sentence on where the agent is, or "" if it is on this machine."""
    if address := launcher.remote_address(home):
        return f"you use the agent at {address}"
    host = launcher.other_host(home)
    return host and f"your daemons run on {host}"


def _show(home: Home, as_json: bool) -> None:
    running = {} if launcher.other_host(home) else launcher.running(home)
    if location := _agent_location(home):
        tell(f"{location}, so this machine needs no daemon")
    failures = launcher.failures(home)
    for name, cause in failures.items():
        tell(f"the {name} is down, and will be started again: {cause}")
    if as_json:
        print_json([{"name": name, "pid": pid} for name, pid in running.items()])
    elif running:
        print_table(("NAME", "PID", "LOG"), ((name, pid, home.log(name)) for name, pid in running.items()))
    elif not location and not failures:
        tell("no daemon is running; `muster up` starts them")
