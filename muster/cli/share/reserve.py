"""`muster reserve`: reservations of CPUs and unique resources."""

import time
from collections.abc import Callable, Sequence

import click

from muster.cli.arguments import combined, connect
from muster.cli.option_types import Duration, Moment
from muster.cli.printing import json_option, local_time, print_json, print_listing, say, tell, warn
from muster.client.client import Client
from muster.clock import iso
from muster.errors import Refused
from muster.messages.calendar import Reservation, spoken


@click.group()
def reserve() -> None:
    """Book CPUs and unique resources, now or later.

    \b
      muster reserve create --site hpc --cpus 64 --start 14:00 --duration 2h
      muster reserve create --unique scanner --start +30m --duration 20m

    A job runs in a reservation if it says Reservation = "ID".
    """


_window_options = combined(
    click.option("--site", "--ce", multiple=True, metavar="S[:N]", help="A site, and its CPUs; may be repeated."),
    click.option("-n", "--cpus", type=click.IntRange(1, 1_000_000), metavar="N", help="How many CPUs at each site."),
    click.option(
        "--unique", "--resource", multiple=True, metavar="NAME[:N]", help="A unique resource; may be repeated."
    ),
    click.option("--start", type=Moment(), help="When it begins: now, +2h, 14:30 or 2027-03-01T09:00."),
    click.option("--duration", type=Duration(), metavar="D", help="How long it lasts, as 90m or 2h."),
    click.option("--end", type=Moment(), help="When it ends, in the place of --duration."),
    json_option,
)


@reserve.command()
@_window_options
@click.option("--name", default="", help="A title for the calendar.")
@click.option("--site-reservation", default="", metavar="NAME", help="A Slurm reservation to start the pilots in.")
def create(
    site: tuple[str, ...],
    cpus: int | None,
    unique: tuple[str, ...],
    start: float | None,
    duration: float | None,
    end: float | None,
    as_json: bool,
    name: str,
    site_reservation: str,
) -> None:
    """Make a reservation, and print its id.

    It gets all that it asks for, or nothing. With --cpus and no --site, it takes the first of your
    sites that has them free. With --site and no number, it takes all of your CPUs there.
    """
    if (duration is None) == (end is None):
        raise click.UsageError("give either --duration or --end")
    if not (site or cpus or unique):
        raise click.UsageError("say what to reserve, with --cpus, --site or --unique")
    if (length := duration or (end or 0) - (start or time.time())) <= 0:
        raise click.UsageError("--end must come after the start")
    client, uniques = connect(), _amounts(unique, lambda _: 1)
    sizes = _sizes(client) if site or cpus else {}
    choices = [_amounts(site, lambda each: cpus or sizes.get(each, 1))]
    if cpus and not site:
        choices = [{each: cpus} for each in sizes if sizes[each] >= cpus] or [{max(sizes, key=sizes.__getitem__): cpus}]
    refusals = []
    for choice in choices:
        try:
            made = client.reservations.create(
                choice | uniques, length, start, name=name, site_reservation=site_reservation
            )
        except Refused as refusal:
            refusals.append(str(refusal))
        else:
            _report(made, as_json)
            return
    raise Refused("\n".join(dict.fromkeys(refusals)))


@reserve.command()
@click.argument("reservation_id", metavar="ID")
@_window_options
def modify(
    reservation_id: str,
    site: tuple[str, ...],
    cpus: int | None,
    unique: tuple[str, ...],
    start: float | None,
    duration: float | None,
    end: float | None,
    as_json: bool,
) -> None:
    """Move, lengthen, shorten or resize a reservation.

    If the change is refused, the reservation stays as it was.
    """
    if duration and end:
        raise click.UsageError("give either --duration or --end")
    if not (site or cpus or unique or start or duration or end):
        raise click.UsageError("say what to change")
    client = connect()
    sizes = _sizes(client) if site or cpus else {}
    if cpus and not site:
        found = (each for each in client.reservations.list().reservations if each.id == reservation_id)
        site = tuple(spoken(name) for each in found for name in each.resources if spoken(name) in sizes)
        if not site:
            raise Refused(f"you have no reservation {reservation_id} with CPUs; name their site with --site")
    amounts = _amounts(site, lambda each: cpus or sizes.get(each, 1)) | _amounts(unique, lambda _: 1)
    _report(
        client.reservations.modify(reservation_id, start=start, end=end, duration=duration, resources=amounts), as_json
    )


@reserve.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
def cancel(ids: tuple[str, ...], as_json: bool) -> None:
    """Cancel reservations, and end their jobs."""
    client, cancelled = connect(), []
    for each in ids:
        try:
            cancelled.append(client.reservations.cancel(each))
        except Refused as refusal:
            tell(str(refusal))
    if as_json:
        print_json(list(map(_as_dict, cancelled)))
    elif cancelled:
        say("\n".join(f"{each.id} cancelled" for each in cancelled))
    click.get_current_context().exit(1 if len(cancelled) < len(ids) else 0)


@reserve.command("list")
@click.option("--all", "every", is_flag=True, help="Also those that ended or were cancelled in the last week.")
@json_option
def list_reservations(every: bool, as_json: bool) -> None:
    """Show the calendar: your reservations, and others' of what you share."""
    answer = connect().reservations.list()
    for broker in answer.unanswered:
        warn(f"the broker {broker} does not answer, so its reservations are not listed")
    print_reservations(answer.reservations, every, as_json)


def print_reservations(reservations: list[Reservation], every: bool, as_json: bool) -> None:
    shown = sorted((r for r in reservations if every or r.state in ("pending", "active")), key=lambda r: r.start)
    header = ("ID", "MEMBER", "STATE", "START", "END", "RESOURCES", "IN USE", "NAME")
    print_listing(as_json, list(map(_as_dict, shown)), header, list(map(_row, shown)), "no reservations")


def _row(r: Reservation) -> tuple[object, ...]:
    start, end = local_time(iso(r.start)), local_time(iso(r.end))
    return r.id, r.member or "you", r.state, start, end, amounts_text(r.resources), amounts_text(r.used), r.name


def amounts_text(amounts: dict[str, int]) -> str:
    return ", ".join(f"{spoken(name)}:{amount}" for name, amount in amounts.items())


def _sizes(client: Client) -> dict[str, int]:
    """The CPUs of the user's own sites, under their names and those of their computing elements."""
    own = [ad for ad in client.resources().values() if "Kind" in ad and type(ad.evaluate("TotalCPUs")) is int]
    return {
        str(ad.evaluate(key)): int(str(ad.evaluate("TotalCPUs"))) for key in ("Name", "CE") for ad in own if key in ad
    }


def _amounts(given: Sequence[str], default: Callable[[str], int]) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for text in given:
        name, _, number = text.replace("=", ":").rpartition(":")
        counted = name and number.isascii() and number.isdecimal() and len(number) < 9
        if counted and not int(number):
            raise click.UsageError(f"{text}: reserve at least 1")
        amounts |= {name: int(number)} if counted else {text: default(text)}
    return amounts


def _report(reservation: Reservation, as_json: bool) -> None:
    if reservation.warning:
        warn(reservation.warning)
    if as_json:
        print_json(_as_dict(reservation))
        return
    start, end = (local_time(iso(each)) for each in (reservation.start, reservation.end))
    tell(f"reserved {amounts_text(reservation.resources)} from {start} to {end}")
    say(reservation.id)


def _as_dict(r: Reservation) -> dict[str, object]:
    resources, used = ({spoken(name): amount for name, amount in each.items()} for each in (r.resources, r.used))
    when = {"state": r.state, "start": iso(r.start), "end": iso(r.end)}
    return {"id": r.id, "name": r.name, "member": r.member, **when, "resources": resources, "used": used}
