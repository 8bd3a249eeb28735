"""`muster match`: where a job could run."""

from collections.abc import Collection
from pathlib import Path

import click

from muster.cli.arguments import connect, file_argument
from muster.cli.follow.why import MOST_ROWS, all_option, print_clauses
from muster.cli.printing import duration, json_option, print_json, print_table, say, tell
from muster.messages.broker import Analysis, ResourceSet


@click.command()
@file_argument
@all_option
@json_option
def match(file: Path, everything: bool, as_json: bool) -> None:
    """Show where a job could run, best first, without submitting it."""
    matches = connect().match(file)
    analysis = matches.analysis or Analysis([], [])
    listed = {name for each in matches.sets for name in each.resources}
    unusable = {each.resource for each in analysis.verdicts if not each.usable} & listed
    if as_json:
        sets = [
            {"rank": each.rank, "members": [{"resource": m.resource, "cpus": m.cpus} for m in each.members]}
            for each in matches.sets
        ]
        print_json({"sets": sets, "unusable": sorted(unusable), "clauses": analysis.clauses})
    else:
        if matches.sets:
            _print_sets(matches.sets, unusable, everything)
            say()
        print_clauses(analysis.clauses, len(analysis.verdicts))
    if not matches.sets:
        tell(f"nothing matches: {matches.obstacle}")
    elif unusable == listed:
        tell("none of your own sites matches, so the job would not run")


def _print_sets(sets: list[ResourceSet], unusable: Collection[str], everything: bool) -> None:
    # However many published resources rank higher, the best places where the job can run are shown.
    usable = [each for each in sets if each.resources[0] not in unusable]
    own = {each.members for each in usable[:MOST_ROWS]}
    shown = [each for place, each in enumerate(sets) if everything or place < MOST_ROWS or each.members in own]
    columns = {
        "RANK": [f"{each.rank:g}" for each in shown],
        "DATA": [duration(each.transfer) if each.transfer else "" for each in shown],
        "MBIT/S": [f"{each.bandwidth:g}" if each.bandwidth else "" for each in shown],
        "SITES (CPUS)": [_members(each, unusable, everything) for each in shown],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    print_table(list(filled), zip(*filled.values(), strict=True))
    if len(shown) < len(sets):
        say(f"and {len(sets) - len(shown)} more; --all lists them")
    if any(each.resources[0] in unusable for each in shown):
        say("* published, but you have no site for it: give one of yours its `ce`")


def _members(chosen: ResourceSet, unusable: Collection[str], everything: bool) -> str:
    names = [f"{each.resource}{'*' if each.resource in unusable else ''} ({each.cpus})" for each in chosen.members]
    return ", ".join(names if everything or len(names) <= 8 else [*names[:6], f"and {len(names) - 6} more"])
