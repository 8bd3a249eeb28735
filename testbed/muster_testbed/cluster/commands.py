"""The commands that start, inspect, break and stop the cluster."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import tomlkit

from muster.errors import describe
from muster_testbed.cluster import Cluster, ClusterError

folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="/var/lib/muster-testbed",
    show_default=True,
    help="The folder that holds the testbed.",
)


@contextmanager
def _cluster(folder: Path) -> Iterator[Cluster]:
    try:
        yield Cluster(folder)
    except ClusterError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(describe(error)) from None


@click.command()
@folder_option
def up(folder: Path) -> None:
    """Start batch systems and ssh hosts, and print their muster.toml. Needs root."""
    with _cluster(folder) as cluster:
        cluster.up()
        click.echo(tomlkit.dumps({"sites": cluster.sites()}), nl=False)


@click.command()
@folder_option
def down(folder: Path) -> None:
    """End everything that `up` started, and every job."""
    with _cluster(folder) as cluster:
        cluster.down()


@click.command()
@folder_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(folder: Path, as_json: bool) -> None:
    """Say which servers are up and which links are cut."""
    with _cluster(folder) as cluster:
        report = cluster.status()
    if as_json:
        click.echo(json.dumps(report))
        return
    click.echo(f"The testbed in {report['dir']} is {'up' if report['up'] else 'down'}.")
    servers = {**report["batch"], **{f"ssh {host}": state for host, state in report["ssh"].items()}}
    if report["up"] or any(servers.values()):
        for name, state in servers.items():
            click.echo(f"{name:16}{'up' if state else 'down'}")
    for a, b in report["cut"]:
        click.echo(f"The link between {a} and {b} is cut.")


@click.command()
@folder_option
@click.argument("a")
@click.argument("b")
def cut(folder: Path, a: str, b: str) -> None:
    """Drop every packet between the hosts A and B."""
    with _cluster(folder) as cluster:
        cluster.cut(a, b)


@click.command("cut-ssh")
@folder_option
@click.argument("host")
def cut_ssh(folder: Path, host: str) -> None:
    """End the ssh connections of HOST, and refuse new ones."""
    with _cluster(folder) as cluster:
        cluster.cut_ssh(host)


@click.command()
@folder_option
def restore(folder: Path) -> None:
    """Undo every cut."""
    with _cluster(folder) as cluster:
        cluster.restore()


COMMANDS = [up, down, status, cut, cut_ssh, restore]
