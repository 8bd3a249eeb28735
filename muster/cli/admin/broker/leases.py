"""`muster broker lease`, `reservation` and `usage`: the calendar, for its administrator."""

import click
from msgspec.structs import asdict

from muster.cli.printing import duration, json_option, local_time, print_listing, tell, warn
from muster.cli.share.reserve import amounts_text, print_reservations
from muster.clock import iso
from muster.config.peers import own_broker_peer
from muster.errors import Refused
from muster.home import BROKER, SHARED_BROKER, Home
from muster.messages import calendar as m
from muster.rpc.blocking import call_once
from muster.rpc.link import Peer
from muster.rpc.wire import R, Request
from muster.runtime import launcher


def ask(request: Request[R]) -> R:
    """Send a request, as its administrator, to the broker that this home runs."""
    home = Home()
    running = launcher.running(home, [SHARED_BROKER, BROKER])
    if SHARED_BROKER in running:
        peer = own_broker_peer(home)
    elif running:
        peer = Peer("the private broker", home.socket(BROKER))
    else:
        raise Refused(f"no broker runs in {home.path}; run this in the broker's own home, while it is up")
    return call_once(peer, request, timeout=20)


@click.group()
def lease() -> None:
    """See who holds the shared resources, and free them."""


@lease.command("list")
@json_option
def list_leases(as_json: bool) -> None:
    """List the leases that this home's broker has granted."""
    leases = ask(m.ListLeases())
    data = [{**asdict(e), "since": iso(e.since), "runs_out": e.runs_out and iso(e.runs_out)} for e in leases]
    header = ("ID", "MEMBER", "JOB", "RESOURCES", "SINCE", "STARTED", "RUNS OUT", "RESERVATION")
    print_listing(as_json, data, header, list(map(_row, leases)), "no leases")


def _row(each: m.LeaseStatus) -> tuple[object, ...]:
    what = amounts_text(each.resources)
    since, runs_out = (local_time((time and iso(time)) or None) for time in (each.since, each.runs_out))
    return each.id, each.member, each.job, what, since, "yes" if each.started else "no", runs_out, each.reservation


@lease.command()
@click.argument("number", metavar="ID", type=click.IntRange(1, 1 << 62))
def free(number: int) -> None:
    """Take a lease away, as when its holder's machine is gone for good.

    Others can have its resources at once. Its job is ended when its agent is next in touch, so make
    sure first that it no longer uses them.
    """
    ask(m.FreeLease(number))
    tell(f"lease {number} is free")


@click.command()
@json_option
def usage(as_json: bool) -> None:
    """Show the members' decayed usage. The least is served first."""
    amounts = sorted(ask(m.ListUsage()).items(), key=lambda item: item[1])
    data = [{"member": name, "usage": amount} for name, amount in amounts]
    print_listing(as_json, data, ("MEMBER", "USAGE"), [(name, duration(amount)) for name, amount in amounts])


@click.group()
def reservation() -> None:
    """See and cancel anyone's reservations."""


@reservation.command("list")
@json_option
def list_reservations(as_json: bool) -> None:
    """List the reservations that this home's broker keeps."""
    print_reservations(ask(m.ListReservations()).reservations, False, as_json)


@reservation.command()
@click.argument("reservation_id", metavar="ID")
def cancel(reservation_id: str) -> None:
    """Cancel a member's reservation, which ends its jobs."""
    tell(f"{ask(m.CancelReservation(reservation_id)).id} is cancelled")


def clean_up_after(member: str) -> None:
    """Cancel a removed member's reservations and warn of their leases, as they can no longer give either back."""
    for each in ask(m.ListReservations()).reservations:
        if each.member == member and each.state in ("pending", "active"):
            tell(f"their reservation {ask(m.CancelReservation(each.id)).id} is cancelled")
    if held := [str(each.id) for each in ask(m.ListLeases()) if each.member == member]:
        warn(f"their jobs hold the leases {', '.join(held)}; when those have ended, run `muster broker lease free ID`")


COMMANDS = [lease, reservation, usage]
