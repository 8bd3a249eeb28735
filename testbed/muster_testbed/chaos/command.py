"""The command, and its report."""

import json
import random
import signal
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import click

from muster.errors import MusterError, describe
from muster_testbed.chaos.trial import Report, Trial
from muster_testbed.chaos.workspace import Workspace

_JOBS_A_SECOND = 15
_SECONDS_A_FAULT = 1.6
_SHOWN = 10


@click.command()
@click.option("--jobs", type=click.IntRange(1, 100_000), default=5000, show_default=True)
@click.option("--faults", type=click.IntRange(0, 100_000), default=200, show_default=True)
@click.option(
    "--seconds",
    type=click.IntRange(1, 1_000_000),
    help="Spread the jobs and the faults over this time.  [default: as long as they need]",
)
@click.option("--seed", type=int, help="Of the work and the order of faults.  [default: a new one]")
@click.option("--local", is_flag=True, help="Use local sites only, and not Slurm, HTCondor and ssh.")
@click.option("--keep", is_flag=True, help="Keep the home and the logs, even if no promise is broken.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def chaos(
    jobs: int, faults: int, seconds: int | None, seed: int | None, local: bool, keep: bool, as_json: bool
) -> None:
    """Run jobs while killing, freezing, cutting and filling things, and check that none is lost or run twice.

    It harms only what it has started itself, in a new temporary folder. It exits with 1 if a promise is broken.
    """
    seed = random.randrange(1_000_000) if seed is None else seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that everything is taken down then too.
    try:
        with Workspace(jobs, local) as workspace:
            workspace.keep = keep
            click.echo(f"seed {seed}, in {workspace.folder}", err=True)
            trial = Trial(workspace, seed, lambda text: click.echo(text, err=True))
            report = trial.run(jobs, faults, seconds or max(jobs / _JOBS_A_SECOND, faults * _SECONDS_A_FAULT))
            if keep or report.broken:
                workspace.keep, report.kept_in = True, str(workspace.folder)
    except MusterError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(describe(error)) from None
    click.echo(json.dumps(asdict(report)) if as_json else "\n".join(lines(report)))
    sys.exit(report.broken)


def lines(report: Report) -> Iterator[str]:
    jobs, faults = sum(report.work.values()), sum(report.faults.values())
    yield f"{jobs:,} jobs through {faults:,} faults in {report.seconds:.0f} s, with seed {report.seed}"
    yield f"\nWork:     {_counted(report.work)}"
    yield f"Ended as: {_counted(report.states)}"
    yield f"Effects:  {_counted(report.effects)}"
    yield from (f"Left out: {what}" for what in report.left_out)
    yield ""
    yield from (f"{count:6}  {name}" for name, count in report.faults.items())
    yield ""
    for promise, breaches in report.promises.items():
        yield f"{'BROKEN' if breaches else 'kept':>6}  {promise}"
        yield from (f"          {breach}" for breach in breaches[:_SHOWN])
        if len(breaches) > _SHOWN:
            yield f"          and {len(breaches) - _SHOWN:,} more, which --json lists"
    if report.kept_in:
        yield f"\nThe home and the logs are kept in {report.kept_in}"


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
