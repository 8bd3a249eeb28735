"""`muster replica`: the catalogue of logical files and their copies."""

from collections.abc import Iterable

import click

from jdl.glite.data import bare
from jdl.urls import redacted
from muster.cli.arguments import connect
from muster.cli.option_types import Size
from muster.cli.printing import json_option, plain, print_listing, say, warn
from muster.errors import Refused
from muster.messages.data import ListedReplica

_storage_option = click.option(
    "--storage", "--se", "--site", "storage", default="", metavar="NAME", help="Its storage element, or its site."
)
_vo_option = click.option("--vo", default="", metavar="NAME", help="Whose catalogue, if you are in several VOs.")


@click.group()
def replica() -> None:
    """Say where the copies of your data are."""


@replica.command()
@click.argument("lfn")
@click.argument("url")
@_storage_option
@click.option("--size", type=Size(least=0), metavar="BYTES", help="Checked at each fetch.")
@click.option("--sha256", default="", metavar="DIGEST", help="Checked at each fetch.")
@_vo_option
def add(lfn: str, url: str, storage: str, size: int | None, sha256: str, vo: str) -> None:
    """Enter a copy of the logical file LFN.

    URL is a path, or a file, http, https, ftp or sftp URL. Its host is the storage element, unless you name one.
    """
    replicas = connect().replicas
    replicas.add(lfn, url, storage=storage, size=size, sha256=sha256, vo=vo)
    _warn_of(each for each in replicas.list(lfn, vo=vo) if each.lfn == bare(lfn))


def _warn_of(replicas: Iterable[ListedReplica]) -> None:
    for each in replicas:
        if each.note:
            warn(f"{each.lfn} at {each.url}: {each.note}")


@replica.command("list")
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@_vo_option
@json_option
def list_replicas(patterns: tuple[str, ...], vo: str, as_json: bool) -> None:
    """List replicas: all, or those of a logical name, a folder or a glob."""
    replicas = connect().replicas
    found = list(dict.fromkeys(each for pattern in patterns or [""] for each in replicas.list(pattern, vo=vo)))
    header = ["LFN", "STORAGE", "SIZE", "URL", *(["OWNER"] if any(each.owner for each in found) else [])]
    rows = [(each.lfn, each.storage, each.size, each.url, each.owner)[: len(header)] for each in found]
    print_listing(as_json, found, header, rows, "no replicas; `muster replica add LFN URL` enters one")
    if not as_json:
        _warn_of(found)


@replica.command()
@click.argument("lfn")
@click.argument("url", default="")
@_storage_option
@_vo_option
def remove(lfn: str, url: str, storage: str, vo: str) -> None:
    """Forget your copies of LFN, or just the one at URL. No file is deleted."""
    removed = connect().replicas.remove(lfn, url, storage=storage, vo=vo)
    if not removed:
        where = f" at {redacted(url) or storage}" if url or storage else ""
        raise Refused(f"{lfn} has no replica{where}; `muster replica list` shows those that there are")
    for each in removed:
        say(plain(f"removed {each.url}"))
