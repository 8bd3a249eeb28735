"""`muster usage` and `export`: what the work has cost, and its history as a file."""

import signal
import sys
from datetime import datetime
from pathlib import Path

import click

from muster.cli.arguments import connect
from muster.cli.printing import json_option, local_time, print_json, print_table, tell
from muster.client.usage import past_time, read_usage
from muster.clock import iso
from muster.errors import Refused
from muster.messages.accounting import UsageReport

_HEADER = ("SITE", "JOBS", "ALLOCATED", "CLAIMED", "USED", "CLAIMED/ALLOC", "USED/CLAIMED", "GPU")


def _since(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else past_time(text, datetime.now())
    except Refused as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--since", metavar="WHEN", callback=_since, help="Count from then: 2027-03-01, 7d, 12h or yesterday.")
@json_option
def usage(since: float | None, as_json: bool) -> None:
    """Show the CPU-hours allocated, claimed and used at each site.

    ALLOCATED is what your pilots held, from their start to their end. CLAIMED is the part that jobs held, and USED is
    the jobs' CPU time. GPU is the GPU-hours that jobs held. Ended pilots and purged jobs count.
    """
    report = read_usage(connect(), since)
    if as_json:
        print_json(report.sites)
    elif report.sites:
        header, *rows = _figures_to_the_right([_HEADER, *_rows(report)])
        print_table(header, rows)
    else:
        tell("no pilot has run" + (f" since {local_time(iso(max(since, 0)))}" if since else " yet"))
    if (unmeasured := sum(report.unmeasured_cpu_hours.values())) and not as_json:
        tell(f"USED leaves out attempts that still run or were not measured, which claimed {_hours(unmeasured)} hours")
    if report.recorded_since:
        tell(f"nothing before {local_time(iso(report.recorded_since))} counts: an older Muster kept no such figures")


def _rows(report: UsageReport) -> list[tuple[str, ...]]:
    figures = [
        (
            each.site,
            each.jobs,
            each.allocated_cpu_hours,
            each.claimed_cpu_hours,
            each.used_cpu_hours,
            each.gpu_hours,
            report.unmeasured_cpu_hours.get(each.site, 0),
        )
        for each in report.sites
    ]
    rows = [_row(*each) for each in figures]
    if len(figures) > 1:
        _, *columns = zip(*figures, strict=True)
        rows.append(_row("total", *map(sum, columns)))
    return rows


def _figures_to_the_right(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    _, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [(site, *map(str.rjust, cells, widths)) for site, *cells in rows]


def _row(
    site: str, jobs: int, allocated: float, claimed: float, used: float, gpu: float, unmeasured: float
) -> tuple[str, ...]:
    shares = _percent(claimed, allocated), _percent(used, claimed - unmeasured)
    return site, f"{jobs:,}", _hours(allocated), _hours(claimed), _hours(used), *shares, _hours(gpu)


def _hours(hours: float) -> str:
    if not hours:
        return "0"
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.4f}" if hours >= 0.00005 else "<0.0001"


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole > 1e-8 else "-"


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def export(file: Path) -> None:
    """Write your history to a new SQLite file, or your jobs to a .csv.

    The SQLite file has the tables jobs, attempts, events and pilots. The members of groups are jobs too, and the CSV
    has a column for each of their parameters.
    """
    from muster.client.export import export as write_export

    for number in (signal.SIGTERM, signal.SIGHUP):  # An exit, unlike these signals, removes the draft.
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    counts = write_export(connect(), file)
    tell(f"wrote {file}: " + ", ".join(f"{n:,} {table[:-1] if n == 1 else table}" for table, n in counts.items()))
