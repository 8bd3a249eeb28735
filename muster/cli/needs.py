"""The options that say what a job needs, at its submission and when it is run again."""

import re
from collections.abc import Iterable
from typing import Any

import click

from muster.cli.arguments import combined
from muster.cli.option_types import Duration, Moment, Size

_ATTRIBUTES = {"cpus": "CPUNumber", "gpus": "GPUs", "memory": "Memory", "wall_time": "WallTime"}
_ATTRIBUTES |= {"priority": "Priority", "retry": "FailureRetryCount"}


def read_pairs(words: Iterable[str]) -> dict[str, str]:
    """Attributes that were typed as NAME=VALUE. A `StartTime` is in the caller's zone."""
    pairs: dict[str, str] = {}
    for word in words:
        name, has_value, value = map(str.strip, word.partition("="))
        if not has_value or name in pairs:
            raise click.UsageError(f"{word}: give each attribute once, as NAME=VALUE")
        if name.lower() == "starttime" and re.fullmatch(r"now|(now)?\+\S+|[0-9]+[-:][-+:.0-9TZ ]+", value):
            value = f"{Moment().convert(value, None, None):.0f}"
        pairs[name] = value
    return pairs


def take_needs(options: dict[str, Any]) -> dict[str, object]:
    """Take the `resource_options` out of a command's options, as attributes."""
    given = {name: value for key, name in _ATTRIBUTES.items() if (value := options.pop(key)) is not None}
    return {**given, **({"GrowLimits": True} if "FailureRetryCount" in given else {}), **options.pop("set")}


resource_options = combined(
    click.option("-n", "--cpus", type=click.IntRange(min=1), metavar="CPUS", help="How many CPUs.  [default: 1]"),
    click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="For each process."),
    click.option("--memory", type=Size(megabytes=True), metavar="MB", help="For each process, such as 500 or 4G."),
    click.option("--walltime", "wall_time", type=Duration(), metavar="T", help="End it after this long, as 90s or 2h."),
    click.option("--priority", type=int, metavar="P", help="Higher runs first.  [default: 0]"),
    click.option(
        "--retry",
        type=click.IntRange(min=0),
        metavar="N",
        help="Run it again up to N times if it fails; after a memory or time limit, with twice that limit.",
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="NAME=VALUE",
        callback=lambda _, __, words: read_pairs(words),
        help="Any attribute of JDL.",
    ),
)
