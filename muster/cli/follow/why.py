"""`muster why`: what stands in a job's way."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from muster.cli.arguments import connect, id_argument
from muster.cli.printing import json_option, local_time, plain, print_json, print_table, say
from muster.messages.agent import FailureCause, SiteNote
from muster.messages.broker import Clause

MOST_ROWS = 20
_MOST_CAUSES, _MOST_EXAMPLES = 5, 6

all_option = click.option("--all", "everything", is_flag=True, help=f"List more than {MOST_ROWS} rows.")


@click.command()
@id_argument
@all_option
@json_option
def why(job_id: str, everything: bool, as_json: bool) -> None:
    """Say why a job waits or failed, and what to do.

    The failures of a group are sorted by their cause. Of one job, the end of its standard error is shown.
    """
    answer = connect().why(job_id)
    if as_json:
        print_json(answer)
        return
    say(f"Job {answer.id} is {answer.state}: {plain(answer.reason)}")
    if answer.retry_at:
        say(f"It is tried again at {local_time(answer.retry_at)}.")
    if answer.parameters:
        say(f"Its parameters: {plain(', '.join(f'{name}={value}' for name, value in answer.parameters.items()))}")
    if answer.stderr_tail:
        say("\nThe end of its standard error:\n" + textwrap.indent(answer.stderr_tail, "  "))
    for line in cause_lines(answer.causes, everything):
        say(line)
    if answer.clauses:
        say()
        print_clauses(answer.clauses, len(answer.sites))
    if answer.sites:
        say()
        _print_sites(answer.sites, everything)
    if answer.advice:
        say(f"\n{answer.advice}")


def cause_lines(causes: Sequence[FailureCause], everything: bool = False) -> Iterator[str]:
    shown = causes if everything else causes[:_MOST_CAUSES]
    for cause in shown:
        rows = {"stderr": cause.last_line, "sites": ", ".join(cause.sites), "members": _some(cause.members)}
        values = [(name, _some(each)) for name, each in cause.parameters.items()]
        width = max(map(len, (*rows, *cause.parameters)))
        yield ""
        yield f"{cause.count:,} {cause.state}: {plain(cause.reason)}"
        yield from (f"  {plain(name):{width}}  {plain(text)}" for name, text in (*rows.items(), *values) if text)
    if rest := causes[len(shown) :]:
        yield ""
        yield f"{sum(cause.count for cause in rest):,} more, of {len(rest):,} other causes; `why --all` lists them"


def _some(words: Sequence[str]) -> str:
    return ", ".join(words[:_MOST_EXAMPLES]) + (", …" if words[_MOST_EXAMPLES:] else "")


def print_clauses(clauses: Sequence[Clause], total: int) -> None:
    rows = []
    for clause in clauses:
        rows.append((f"{clause.admits}{'+' if clause.at_least else ''} of {total}", clause.text))
        if clause.suggestion:
            rows.append(("", f"  {clause.suggestion}"))
    print_table(("SITES", "CONDITION"), rows, indent="  ")


def _print_sites(sites: list[SiteNote], everything: bool) -> None:
    if not everything and len(sites) > MOST_ROWS:
        sites = sorted(sites, key=lambda each: not each.matches)
    shown, rest = (sites, []) if everything else (sites[:MOST_ROWS], sites[MOST_ROWS:])
    rows = [(each.site, "yes" if each.matches else "no", each.note) for each in shown]
    alike = Counter(("yes", "--all lists them") if each.matches else ("no", each.note) for each in rest)
    rows += [(f"{count} more", *verdict) for verdict, count in alike.most_common()]
    print_table(("SITE", "MATCHES", "NOTE"), rows, indent="  ")
