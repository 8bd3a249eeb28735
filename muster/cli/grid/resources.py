"""`muster resources`, `sources` and `pilots`: the sites as the broker sees them, and the slots held there."""

import click

import jdl
from muster.cli.arguments import connect
from muster.cli.printing import (
    duration,
    json_option,
    plain,
    print_document,
    print_json,
    print_listing,
    print_table,
    say,
    tell,
    warn,
)
from muster.messages.sources import ListSources

_COLUMNS = {
    "NAME": "Name",
    "KIND": "Kind",
    "FREE": "FreeCPUs",
    "CPUS": "TotalCPUs",
    "WAITING": "WaitingJobs",
    "PER NODE": "CPUsPerNode",
    "MEMORY MB": "Memory",
    "GPUS": "GPUs",
    "OS": "OpSys",
    "ARCH": "Arch",
    "MPI": "MPIBuilds",
}


@click.command()
@click.option("-l", "--long", is_flag=True, help="Print the whole ads: all that Requirements and Rank can use.")
@click.option("--glue", type=click.Choice(["xml", "ldif"]), help="Print your own sites as GLUE 2 XML or GLUE 1.3 LDIF.")
@json_option
def resources(long: bool, glue: str | None, as_json: bool) -> None:
    """List the sites that the broker knows for you."""
    if glue and (long or as_json):
        raise click.UsageError("--glue is a format of its own; leave out --long and --json")
    ads = list(connect().resources().values())
    if glue:
        print_document(_as_glue(ads, glue))
    elif as_json:
        print_json([{name: _value(ad, name) for name in ad} for ad in ads])
    elif long:
        say("\n".join("[\n" + "".join(f"  {name} = {ad[name]};\n" for name in ad) + "]" for ad in ads))
    else:
        notes = list(map(_note, ads))
        rows = ([*(_cell(ad, name) for name in _COLUMNS.values()), note] for ad, note in zip(ads, notes, strict=True))
        print_table([*_COLUMNS, "NOTE" if any(notes) else ""], rows)


def _as_glue(ads: list[jdl.ClassAd], form: str) -> str:
    from muster.glue_export import ldif, sites, xml

    published: dict[str, sites.Published] = {}
    for ad in ads:
        if ad.evaluate("Usable") is not False:
            site = sites.Published.of(ad)
            if published.setdefault(site.name, site) is not site:
                warn(f"{ad.evaluate('Name')} is left out: an earlier site is published as {site.name}")
    return (xml.write if form == "xml" else ldif.write)(published.values())


def _cell(ad: jdl.ClassAd, name: str) -> object:
    value = _value(ad, "MPI" if name == "MPIBuilds" and name not in ad else name)
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _note(ad: jdl.ClassAd) -> str:
    notes = ["stale"] if ad.evaluate("Stale") is True else []
    if ad.evaluate("Usable") is False:
        notes.append("you have no site for it")
    if isinstance(barred := ad.evaluate("Barred"), str):
        notes.append(barred)
    return "; ".join(notes)


def _value(ad: jdl.ClassAd, name: str) -> object:
    """An attribute as plain data; one that depends on the job is given as its expression."""
    if name not in ad:
        return None
    data = None if jdl.references(ad[name]) else _data(ad.evaluate(name))
    return str(ad[name]) if data is None else data


def _data(value: jdl.Value) -> object:
    """A ClassAd value as plain data, or None if JSON cannot hold it."""
    if isinstance(value, jdl.ClassAd):
        return {name: _value(value, name) for name in value}
    if isinstance(value, list):
        return None if None in (items := list(map(_data, value))) else items
    return value if isinstance(value, int | float | str) else None


@click.command()
@json_option
def pilots(as_json: bool) -> None:
    """List your live and queued pilots."""
    found = connect().pilots()
    header = (
        "ID",
        "SITE",
        "QUEUE",
        "STATE",
        "HOST",
        "PID",
        "CPUS",
        "CLAIMED",
        "MEMORY MB",
        "GPUS",
        "SITE'S ID",
        "NOTE",
    )
    rows = [
        (p.id, p.site, p.queue, p.state, p.host, p.pid, p.cpus, p.claimed, p.memory, p.gpus or "", p.native_id, p.note)
        for p in found
    ]
    print_listing(as_json, found, header, rows, "no pilots; they start when there is work")


@click.command()
@json_option
def sources(as_json: bool) -> None:
    """Show how the broker's sources of information are doing."""
    found = connect().ask(ListSources())
    if as_json:
        print_json(found)
        return
    if found.sources:
        rows = (
            (s.url, s.state, "" if s.age is None else duration(s.age), s.ads, s.bad, s.error) for s in found.sources
        )
        print_table(("SOURCE", "STATE", "AGE", "ADS", "BAD RECORDS", "NOTE"), rows)
    else:
        tell("the broker has no sources; add [[broker.sources]] to its muster.toml")
    for source in found.sources:
        lines = [f"{each.where}: {each.why}{' (skipped)' if each.skipped else ''}" for each in source.bad_records]
        _print_list(f"Bad records in {source.url}:", lines, source.bad)
    _print_list("Published, but left out since [broker] resources does not list them:", found.unlisted)
    _print_list("In [broker] resources, but published by no source:", found.unpublished)


def _print_list(title: str, lines: list[str], total: int = 0) -> None:
    if lines:
        more = [f"and {total - len(lines)} more"] if total > len(lines) else []
        say("\n  ".join([f"\n{plain(title)}", *map(plain, lines), *more]))
