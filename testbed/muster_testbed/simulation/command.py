"""`muster testbed simulate`."""

import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

import click

from muster.cli.printing import json_option, print_json, print_table

if TYPE_CHECKING:
    from muster_testbed.simulation.runner import Runner
    from muster_testbed.simulation.trial import Outcome


@click.command()
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="The first seed.")
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, help="How many seeds.")
@click.option(
    "--every-commit", is_flag=True, help="No storm: rerun each seed with a crash before and after each commit."
)
@click.option("--story", is_flag=True, help="Print all that happened in each seed.")
@click.option("--workers", type=click.IntRange(1), help="Seeds at once.  [default: the number of CPUs]")
@json_option
def simulate(seed: int, seeds: int, every_commit: bool, story: bool, workers: int | None, as_json: bool) -> NoReturn:
    """Check that no job is lost or run twice, under simulated faults. A seed always gives the same run."""
    if os.environ.get("PYTHONHASHSEED") != "0":  # The order of a set of strings is a source of chance too.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    from muster_testbed.simulation.runner import Runner

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its files are removed then too.
    began, outcomes, chosen = time.monotonic(), [], range(seed, seed + seeds)
    with Runner(workers or len(os.sched_getaffinity(0)), story) as runner:
        for outcome in _crashes(runner, chosen) if every_commit else runner.run((each, None) for each in chosen):
            outcomes.append(outcome)
            if not as_json:
                _tell(outcome)
    _sum_up(outcomes, time.monotonic() - began, as_json)
    sys.stdout.flush()
    os._exit(any(each.breaches for each in outcomes))  # An orderly end would wake the first trial's dead processes.


def _crashes(runner: "Runner", seeds: range) -> Iterator["Outcome"]:
    from muster_testbed.simulation.home import Crash

    for whole in list(runner.run(((seed, None) for seed in seeds), gentle=True)):
        yield whole
        commits = range(1, whole.commits + 1)
        yield from runner.run((whole.seed, Crash(number, after)) for number in commits for after in (False, True))


def _tell(outcome: "Outcome") -> None:
    for line in outcome.story:
        click.echo(line)
    crash = outcome.crash
    where = f", crashing {'after' if crash.after else 'before'} commit {crash.commit}" if crash else ""
    for breach in outcome.breaches:
        click.echo(f"seed {outcome.seed}{where}: {breach}")


def _sum_up(outcomes: list["Outcome"], seconds: float, as_json: bool) -> None:
    faults = sum((Counter(each.faults) for each in outcomes), Counter[str]())
    effects = sum((Counter(each.effects) for each in outcomes), Counter[str]())
    programs, failed = sum(each.programs for each in outcomes), [each for each in outcomes if each.breaches]
    if as_json:
        trials = [{"seed": e.seed, "fingerprint": e.fingerprint, "breaches": e.breaches} for e in outcomes]
        counts = {"programs": programs, "faults": faults, "effects": effects}
        print_json({"trials": trials, **counts, "seconds": round(seconds, 1)})
        return
    if faults:
        print_table(("FAULT", "TIMES"), sorted(faults.items()))
    if effects:
        print_table(("EFFECT", "TIMES"), sorted(effects.items()))
    click.echo(f"{len(outcomes):,} trials in {seconds:.0f} s: {programs:,} programs, {faults.total():,} faults")
    if failed:
        crashes = " --every-commit" * bool(failed[0].crash)
        click.echo(f"{len(failed)} broke the promise. To replay the first: --seed {failed[0].seed}{crashes} --story")
    else:
        click.echo("the promise held in all")
