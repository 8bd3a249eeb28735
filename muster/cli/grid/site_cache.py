"""`muster site cache`."""

import click

from muster.cli.arguments import connect
from muster.cli.printing import json_option, local_time, print_listing, tell
from muster.messages.site_cache import CacheEntry


@click.command()
@click.argument("name")
@click.option("--clear", is_flag=True, help="Remove all that is not in use. It is made again when a job needs it.")
@json_option
def cache(name: str, clear: bool, as_json: bool) -> None:
    """Show the environments and images that a site keeps, or clear them."""
    report = connect().site_cache(name, clear=clear)
    rows = [
        (each.kind, each.label, _size(each.size) if each.complete else None, local_time(each.last_used), _use(each))
        for each in report.entries
    ]
    if clear and not as_json:
        tell(f"cleared {_amount(report.cleared)}" if report.cleared else "there was nothing to clear")
    print_listing(as_json, report, ("KIND", "LABEL", "SIZE", "LAST USED", "IN USE"), rows, f"{report.folder} is empty")
    if rows and not as_json:
        tell(f"{report.folder} holds {_amount(report.entries)}; its `cache_limit` is {_size(report.limit)}")


def _use(entry: CacheEntry) -> str:
    return "being made" if not entry.complete else "yes" if entry.in_use else "no"


def _amount(entries: list[CacheEntry]) -> str:
    count = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
    return f"{count}, {_size(sum(each.size for each in entries))} in all"


def _size(size: int) -> str:
    unit, shift = ("GB", 30) if size >> 30 else ("MB", 20) if size >> 20 else ("kB", 10)
    return f"{size / (1 << shift):.1f} {unit}"
