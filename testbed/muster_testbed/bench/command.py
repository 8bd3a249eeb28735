"""The command: which benchmarks there are, and running those that are asked for."""

import json
import os
import signal
import traceback
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import click

from muster.errors import MusterError
from muster_testbed.bench.harness import chart, report
from muster_testbed.bench.harness.figures import Absent, Figure, Setting
from muster_testbed.bench.harness.subprocess_proxy import NoAnswer

# Each name is that of a module here, with a function `measure`.
TABLE = {
    "jobs": "/bin/true jobs, submitted to all done",
    "outputs": "Jobs that each write one small file, submitted to all delivered",
    "folder": "A sweep over a folder of 1,000 files",
    "scaling": "A sweep, and one ten times as large",
    "fleet": "A sweep over 1,000 emulated pilots, beside the first release",
    "latency": "Submit to process start, warm, Python API",
    "chain": "A chain of 20 dependent jobs",
    "functions": "Calls of a trivial Python function",
    "matcher": "A new requirement against many ads, through the broker",
    "mpi": "A 4-rank MPI job on warm pilots, submitted to done",
    "commands": "Commands, from start to exit",
    "history": "Many ended and waiting jobs stored, against none",
    "memory": "Memory, its growth, and idle CPU",
    "sleepers": "What sleeping jobs cost their pilot and keepers",
    "pilots": "Emulated pilots on one JSS",
    "agents": "Agents on one broker",
}
EXTRAS = {
    "sweep": "Accepting a million jobs, running some, cancelling the rest",
    "each": "Accepting a list of a million file names",
    "fetch": "Fetching the outputs of a large sweep",
    "dag": "DAGs of growing size",
    "sets": "Choosing a parallel job's sites from a large grid",
    "interactive": "An interactive MPI job on busy pilots",
    "allocation": "The CPU time on Slurm that jobs claim, with a backlog",
    "listing": "Pages of jobs from a long history",
}
TITLES = TABLE | EXTRAS
_LARGEST_SCALE = 1000


def _listed(heading: str, titles: dict[str, str]) -> str:
    return "\n".join(["\b", heading, *(f"  {name:<12} {title}" for name, title in titles.items())])


@click.command(epilog=f"{_listed('With no name, all of these:', TABLE)}\n\n{_listed('Only by name:', EXTRAS)}")
@click.argument("names", nargs=-1, type=click.Choice(list(TITLES)), metavar="[NAME]...")
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiply the sizes by this, as 0.1."
)
@click.option("--jobs", type=click.IntRange(min=1), help=f"Jobs for a rate.  [default: {Setting.jobs:,}, scaled]")
@click.option("--slots", type=click.IntRange(min=1), default=Setting.slots, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=Setting.rounds, show_default=True)
@click.option(
    "--in",
    "parent",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    help="Keep the state under this folder, to measure its disk.  [default: the temporary folder]",
)
@click.option(
    "--taskvine",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The conda environment that has TaskVine.  [default: where `make bench` puts it]",
)
@click.option(
    "--chart",
    "chart_file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE.svg",
    help="Also draw how far each figure is from its target.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and the table on standard error.")
def bench(
    names: tuple[str, ...],
    scale: float,
    jobs: int | None,
    slots: int,
    rounds: int,
    parent: Path | None,
    taskvine: Path | None,
    chart_file: Path | None,
    as_json: bool,
) -> None:
    """Measure Muster and its peers on the same work, on this machine.

    A missed target is a result. The exit code is 1 only if a benchmark broke down.
    """
    if not scale <= _LARGEST_SCALE:  # NaN too, which a range lets through.
        raise click.BadParameter(f"give a number up to {_LARGEST_SCALE}", param_hint="--scale")
    if chart_file and not os.access(chart_file.parent, os.W_OK):
        raise click.BadParameter(f"{chart_file.parent} is not a folder that you can write in", param_hint="--chart")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what runs is taken down then too.
    setting = Setting(slots, jobs or Setting(scale=scale).scaled(Setting.jobs), rounds, scale, parent, taskvine)
    results: dict[str, list[Figure | Absent]] = {name: [] for name in names or TABLE}
    broken: list[str] = []
    click.echo(report.circumstances(setting), err=as_json)
    for name, figures in results.items():
        click.echo(f"\n{name}: {TITLES[name]}", err=as_json)
        for figure in _measured(name, setting, broken):
            figures.append(figure)
            click.echo(report.row(figure), err=as_json)
    click.echo(f"\n{report.summary(results)}", err=as_json)
    if as_json:
        click.echo(json.dumps(report.document(setting, results)))
    if chart_file:
        try:
            chart_file.write_text(chart.svg(results, report.circumstances(setting)), encoding="utf-8")
        except OSError as error:
            raise click.ClickException(f"cannot write {chart_file}: {error.strerror}; give another --chart") from None
    if broken:
        raise click.ClickException(f"these broke down: {', '.join(broken)}")


def _measured(name: str, setting: Setting, broken: list[str]) -> Iterator[Figure | Absent]:
    """One that breaks down does not cost the figures of the others."""
    try:
        yield from import_module(f"muster_testbed.bench.{name}").measure(setting)
    except Exception as error:
        if not isinstance(error, MusterError | NoAnswer | click.ClickException):
            traceback.print_exc()
        broken.append(name)
        yield Absent(name, f"it broke down: {error}")
