"""`muster why` and `match`: where a job could run, and what stands in its way."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import click

from muster.cli.arguments import connect, id_argument
from muster.cli.printing import duration, json_option, local_time, plain, print_json, print_table, say, tell
from muster.messages.agent import SiteNote
from muster.messages.broker import Analysis, Clause, ResourceSet

_MOST_ROWS = 20

_all_option = click.option("--all", "everything", is_flag=True, help=f"List more than {_MOST_ROWS} rows.")


@click.command()
@id_argument
@_all_option
@json_option
def why(job_id: str, everything: bool, as_json: bool) -> None:
    """Say why a job waits or failed, and what to do."""
    answer = connect().why(job_id)
    if as_json:
        print_json(answer)
        return
    say(f"Job {answer.id} is {answer.state}: {plain(answer.reason)}")
    if answer.retry_at:
        say(f"It is tried again at {local_time(answer.retry_at)}.")
    if answer.clauses:
        say()
        _print_clauses(answer.clauses, len(answer.sites))
    if answer.sites:
        say()
        _print_sites(answer.sites, everything)
    if answer.advice:
        say(f"\n{answer.advice}")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@_all_option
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
        _print_clauses(analysis.clauses, len(analysis.verdicts))
    if not matches.sets:
        tell(f"nothing matches: {matches.obstacle}")
    elif unusable == listed:
        tell("none of your own sites matches, so the job would not run")


def _print_sets(sets: list[ResourceSet], unusable: Collection[str], everything: bool) -> None:
    # However many published resources rank higher, the best places where the job can run are shown.
    own = {each.members for each in [each for each in sets if each.resources[0] not in unusable][:_MOST_ROWS]}
    shown = [each for place, each in enumerate(sets) if everything or place < _MOST_ROWS or each.members in own]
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
    names = [f"{each.resource}{'*' * (each.resource in unusable)} ({each.cpus})" for each in chosen.members]
    return ", ".join(names if everything or len(names) <= 8 else [*names[:6], f"and {len(names) - 6} more"])


def _print_clauses(clauses: Sequence[Clause], total: int) -> None:
    rows = []
    for clause in clauses:
        rows.append((f"{clause.admits}{'+' * clause.at_least} of {total}", clause.text))
        if clause.suggestion:
            rows.append(("", f"  {clause.suggestion}"))
    print_table(("SITES", "CONDITION"), rows, indent="  ")


def _print_sites(sites: list[SiteNote], everything: bool) -> None:
    shown = sites if everything or len(sites) <= _MOST_ROWS else sorted(sites, key=lambda each: not each.matches)
    shown, rest = (shown, []) if everything else (shown[:_MOST_ROWS], shown[_MOST_ROWS:])
    rows = [(each.site, "yes" if each.matches else "no", each.note) for each in shown]
    alike = Counter(("yes", "--all lists them") if each.matches else ("no", each.note) for each in rest)
    rows += [(f"{count} more", *verdict) for verdict, count in alike.most_common()]
    print_table(("SITE", "MATCHES", "NOTE"), rows, indent="  ")
