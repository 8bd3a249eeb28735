"""`muster site`: adding sites, trying them, and logging in to those that ask for more than a key."""

import tempfile
import time
import tomllib
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import tomlkit

import jdl
from muster.cli.arguments import connect
from muster.cli.grid import last_check, site_cache
from muster.cli.grid.login import find_kind, log_in
from muster.cli.option_types import TimeLimit
from muster.cli.printing import json_option, plain, print_json, print_table, tell
from muster.client.client import Client
from muster.config import parsing
from muster.config.editor import editing
from muster.config.settings import SiteConfig, load_config, parse_config
from muster.errors import ConfigError, MusterError, Refused, Timeout
from muster.files.atomic import replacing
from muster.home import AGENT, Home
from muster.messages.jss import Finding
from muster.runtime import launcher
from muster.states import Code, State

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


@click.group()
def site() -> None:
    """Add, list, try and remove sites.

    \b
      muster site add hpc --login me@login.example.org
      muster site check hpc
    """
    is_for_the_agent = click.get_current_context().invoked_subcommand in ("check", "cache")
    if (address := launcher.remote_address(Home())) and not is_for_the_agent:
        raise Refused(f"your sites are those of the agent at {address}; run this on its machine")


site.add_command(site_cache.cache)


@site.command()
@click.argument("name")
@click.option(
    "--kind",
    help="slurm, pbs, lsf, gridengine, htcondor, batch, ssh, local or bes.  [default: what --login has, or local]",
)
@click.option("--login", metavar="USER@HOST", help="Where to ssh to. Leave out if the batch commands are here.")
@click.option("--url", help="The address of a BES endpoint.")
@click.option("--username", help="Your name at that endpoint.")
@click.option("--password-file", type=_FILE, help="A file with your password there.")
@click.option("--certificate", type=_FILE, help="Or your certificate, in PEM.")
@click.option("--key", type=_FILE, help="Its private key.")
@click.option("--ca", type=click.Path(exists=True, resolve_path=True), help="The authority to trust for the endpoint.")
@click.option("--staging-address", metavar="HOST[:PORTS]", help="Where the endpoint can fetch files from this machine.")
@click.option("--nodes", type=int, help="The most pilots at once.")
@click.option("--cpus", type=int, help="CPUs in each pilot.")
@click.option("--queue", multiple=True, metavar="NAME,...", help="The queues, or partitions, the preferred first.")
@click.option("--account", help="The account to charge.")
@click.option("--walltime", metavar="TIME", help="How long each pilot may run, such as 4h.")
@click.option("--gpus", type=int, help="GPUs for each pilot.")
@click.option("--warm", type=int, help="Pilots to keep running however idle, so that jobs start at once.")
@click.option("--setup", metavar="LINES", help="Shell lines to run first, such as 'module load mpich'.")
@click.option("--workdir", metavar="DIR", help="Where job folders go at the site.")
@click.option("--set", "more", multiple=True, metavar="NAME=VALUE", help="Any other setting; VALUE is TOML, or text.")
@json_option
def add(name: str, queue: tuple[str, ...], more: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Add a site to muster.toml, and see what it has."""
    home = Home()
    queues = list(dict.fromkeys(",".join(queue).replace(",", " ").split()))
    options["queue"] = queues if len(queues) > 1 else next(iter(queues), None)
    settings = {key: value for key, value in options.items() if value is not None} | dict(map(_setting, more))
    before, client = parsing.read_text(home.config_file), connect()
    client.pilots()  # The daemons start now, while the settings are still good.
    if "kind" not in settings:
        found = find_kind(home, _new_site(home, name, settings)) if settings.get("login") else {"kind": "local"}
        settings = {"kind": found["kind"], **settings, **found}
    with editing(home) as document:
        sites = document.setdefault("sites", tomlkit.table(is_super_table=True))
        _refuse_twice(home, name, sites)
        first = not sites
        sites[name] = settings
    try:
        findings = client.inspect_site(name)
    except ConfigError:  # Only the JSS knows what each kind needs.
        with replacing(home.config_file.resolve(), 0o600) as file:
            file.write(before.encode())
        raise
    show(findings, as_json)
    if first and settings["kind"] != "local":
        tell("jobs now run only at the sites you add; `muster site add local` keeps this machine too")
    if all(finding.ok for finding in findings):
        tell(f"added {name}; `muster site check {name}` runs a real job there")
    else:
        tell(f"added {name} to {home.config_file}, but it is not usable yet; `muster site check {name}` tries again")


def _refuse_twice(home: Home, name: str, sites: Container[str]) -> None:
    if name in sites:
        raise Refused(f"there already is a site {name}; edit {home.config_file}, or remove it first")


def _new_site(home: Home, name: str, settings: dict[str, Any]) -> SiteConfig:
    """Mistakes are refused before anyone is asked for a code."""
    _refuse_twice(home, name, parsing.read_toml(home.config_file).get("sites", {}))
    return parse_config({"sites": {name: settings}}, home.config_file).sites[name]


def _setting(text: str) -> tuple[str, object]:
    name, given, value = text.partition("=")
    if not given:
        raise click.UsageError(f"--set {text}: write it as NAME=VALUE")
    try:
        return name.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.strip(), value


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """List the sites as they are configured. `muster resources` shows what they have."""
    sites = load_config(Home().config_file).sites
    columns = ("kind", "login", "queue", "nodes", "cpus")
    rows = [{"name": name, **{key: getattr(each, key) or None for key in columns}} for name, each in sites.items()]
    if as_json:
        print_json(rows)
    else:
        for row, each in zip(rows, sites.values(), strict=True):
            row["queue"] = ",".join(each.queues) or None
        print_table([key.upper() for key in rows[0]], (list(row.values()) for row in rows))


@site.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a site. Its running jobs finish, and its pilots then leave.

    Its cache stays, as they and your other sites may use it. `muster site cache NAME --clear` empties it first.
    """
    home = Home()
    if list(parsing.read_toml(home.config_file).get("sites", {})) == [name] and home.lock(AGENT).exists():
        # With no site left, this machine becomes one, and a cluster's backlog must not land on it unasked.
        with suppress(MusterError):
            client = connect()
            unstarted = [job.id for job in client.jobs(active_only=True) if not (job.settled or job.state.started)]
            if held := sum(result.ok for result in client.hold(unstarted)):
                tell(f"held {held} waiting job(s), which would now run here; `muster release --all` lets them go")
    with editing(home) as document:
        if name not in document.get("sites", {}):
            raise Refused(f"there is no site {name} in muster.toml; `muster site list` names them")
        settings = document["sites"].pop(name)
    tell(f"removed {name}")
    if isinstance(settings, dict) and settings.get("kind", "local") not in ("local", "bes"):
        tell(f"any environments and images stay there, in {settings.get('workdir') or '~/.muster-site'}/muster-cache-*")
        tell("they are read-only; to remove them by hand, run `chmod -R u+w` on that folder first")


@site.command()
@click.argument("name")
def login(name: str) -> None:
    """Log in by hand, for a site that asks for a password or a code.

    The connection stays open, and Muster uses it until it drops.
    """
    home = Home()
    settings = load_config(home.config_file).sites.get(name)
    if not settings or not settings.login:
        raise Refused(f"there is no site {name} with a `login`; `muster site list` names them")
    log_in(home, settings)
    tell(f"logged in to {settings.login}")


@site.command()
@click.argument("name")
@click.option("--timeout", type=TimeLimit(), default="10m", show_default=True, metavar="T", help="For the pilot.")
@json_option
def check(name: str, timeout: float, as_json: bool) -> None:
    """Try a site step by step, ending with a real job on a real pilot."""
    client, findings = connect(), []
    for finding in _steps(client, name, timeout):
        findings.append(finding)
        if not as_json:
            show([finding], as_json)
    if as_json:
        print_json(findings)
    click.get_current_context().exit(0 if all(finding.ok for finding in findings) else 1)


def _steps(client: Client, name: str, timeout: float) -> Iterator[Finding]:
    findings = client.inspect_site(name, forgive=True)
    yield from findings
    if not all(finding.ok for finding in findings):
        return
    for finding in _real_job(client, name, timeout):
        if not finding.ok or finding.step == "files":
            last_check.save(Home(), name, finding)
        yield finding


def _real_job(client: Client, name: str, timeout: float) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        content = bytes(range(256)) * 64
        Path(folder, "in").write_bytes(content)
        text = 'JobName = "site-check"; Executable = "cp"; Arguments = {"in", "out"}; InputSandbox = "in";'
        text += f'OutputSandbox = "out"; ShallowRetryCount = 0; Requirements = other.Name == {jdl.literal(name)};'
        job = client.submit(text, base_dir=folder, require_match=True)
        try:
            yield from _follow(client, name, job, timeout)
            if client.status(job).state is State.DONE:
                intact = client.output(job, folder)[0].read_bytes() == content
                yield Finding("files", intact, "a file went there and came back" + ("" if intact else " changed"))
        finally:
            client.cancel(job)


def _follow(client: Client, name: str, job: str, timeout: float) -> Iterator[Finding]:
    began, submitted = time.monotonic(), False
    while not (status := client.status(job)).settled:
        pilots = [pilot for pilot in client.pilots() if pilot.site == name]
        if not submitted and (known := [pilot for pilot in pilots if pilot.native_id]):
            submitted = True
            yield Finding("submit", True, f"pilot {known[0].id} is {known[0].native_id} at the site")
        if status.reason_code == Code.SITE_PROBLEM and time.monotonic() - began > 2:
            yield Finding("pilot", False, status.reason)
            return
        if time.monotonic() - began > timeout:
            said = next((f" ({pilot.note})" for pilot in pilots if pilot.note), "")
            yield Finding("pilot", False, f"no slot came in {timeout:g} s{said}; give a longer --timeout")
            return
        try:
            client.wait(job, timeout=0.25)
        except Timeout:
            continue
    hosts = {pilot.host for pilot in client.pilots() if pilot.site == name and pilot.host}
    yield Finding("pilot", True, f"it reached home from {', '.join(sorted(hosts)) or 'the site'}")
    took = f"it ran, {time.monotonic() - began:.1f} s after it was submitted"
    yield Finding("job", status.state is State.DONE, status.reason or took)


def show(findings: list[Finding], as_json: bool) -> None:
    if as_json:
        print_json(findings)
        return
    for finding in findings:
        mark = click.style("ok    ", fg="green") if finding.ok else click.style("FAILED", fg="red")
        if finding.doubtful:
            mark = click.style("unsure", fg="yellow")
        click.echo(f"{mark}  {finding.step:12}  {plain(finding.detail)}")
