"""A job's Logging and Bookkeeping history, as a table, as JSON or as ULM lines."""

import os
from datetime import datetime

import click

from muster.cli.printing import print_json, print_table, say
from muster.events import Event, ulm_lines

ulm_option = click.option(
    "--ulm", is_flag=True, help="Print ULM lines, as the L&B services of EDG and gLite read them."
)


def print_history(history: list[Event], ulm: bool, as_json: bool) -> None:
    if as_json:
        print_json([event.as_dict() for event in history])
    elif ulm:
        say("\n".join(ulm_lines(history, os.uname().nodename)))
    else:
        print_table(("#", "TIME", "SOURCE", "EVENT", "DETAILS"), map(_row, history))


def _row(event: Event) -> tuple[object, ...]:
    details = " ".join(f"{name}={value}" for name, value in event.details.items() if value not in (None, ""))
    time = datetime.fromtimestamp(event.time).isoformat(" ", "milliseconds")
    return event.sequence, time, event.source, event.event, details
