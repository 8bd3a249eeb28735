"""`muster doctor`: a look at everything that a job depends on, short of running one."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import click

from muster.cli.arguments import connect
from muster.cli.grid import last_check
from muster.cli.grid.site import show
from muster.cli.printing import json_option
from muster.client.client import Client
from muster.config.settings import load_config
from muster.errors import MusterError, Refused, describe
from muster.home import Home
from muster.messages.jss import Finding
from muster.runtime import launcher
from muster.storage import backup

_LEAST_FREE = 100 << 20


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check your home, settings, daemons, broker and sites."""
    findings = list(_examine(Home(), connect()))
    show(findings, as_json)
    click.get_current_context().exit(0 if all(finding.ok for finding in findings) else 1)


def _examine(home: Home, client: Client) -> Iterator[Finding]:
    steps: dict[str, Callable[[], str]] = {
        "home": lambda: _free_space(home),
        "settings": lambda: f"{len(load_config(home.config_file).sites)} site(s) in {home.config_file}",
        "databases": lambda: f"{backup.check(home)} read whole, and undamaged",
        "daemons": lambda: _daemons(home, client),
        "broker": lambda: f"it knows {', '.join(client.resources())}",
    }
    for name, step in steps.items():
        yield (finding := _attempt(name, step))
        if not finding.ok:
            return
    with ThreadPoolExecutor() as threads:
        yield from threads.map(
            lambda site: _attempt(f"site {site}", lambda: _site(home, client, site)), client.resources()
        )


def _attempt(name: str, step: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, step())
    except (MusterError, OSError) as error:
        return Finding(name, False, describe(error))


def _free_space(home: Home) -> str:
    home.create()
    free = shutil.disk_usage(home.path).free
    if free < _LEAST_FREE:
        raise Refused(f"{home.path} has only {free >> 20} MB free; make room, or set MUSTER_HOME")
    return f"{home.path}, with {free / 2**30:.1f} GB free"


def _daemons(home: Home, client: Client) -> str:
    before = launcher.failures(home)
    active = len(client.jobs(active_only=True))
    for name, cause in launcher.failures(home).items():
        raise Refused(f"the {name} is down, and will be started again: {cause}")
    return "; ".join(
        [f"they answer, with {active} active job(s)", *(f"the {name} was down: {why}" for name, why in before.items())]
    )


def _site(home: Home, client: Client, name: str) -> str:
    *steps, last = client.inspect_site(name)
    if not last.ok:
        raise Refused(last.detail)
    checked, again = last_check.load(home, name), f"`muster site check {name}`"
    has_pilot = any(pilot.site == name and pilot.state == "running" for pilot in client.pilots())
    if checked and not checked.ok and not (checked.step == "pilot" and has_pilot):
        raise Refused(f"the last {again} failed: {checked.detail}; run it again once that is mended")
    if not (checked or has_pilot) and (doubt := next((step for step in steps if step.doubtful), None)):
        raise Refused(f"{doubt.detail.removeprefix('warning: ')}; {again} tells whether pilots work all the same")
    return "; ".join([last.detail, *(step.detail for step in steps if step.detail.startswith("warning: "))])
