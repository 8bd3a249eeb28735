"""Counting dispatches against their pilots' capacity."""

from collections.abc import Iterable

from jss.model import Dispatch, Part, Pilot
from jss.resources import Capacity


def occupy(pilot: Pilot, numbers: Iterable[int], now: float) -> None:
    for number in numbers:
        pilot.dispatches.add(number)
        pilot.given_at[number] = now


def vacate(pilot: Pilot, number: int, now: float) -> None:
    pilot.dispatches.remove(number)
    del pilot.given_at[number]
    pilot.since = now


def charge(pilot: Pilot, dispatch: Dispatch, part: Part, times: int) -> None:
    """A job that has yielded its CPUs keeps its memory, and its GPUs, whose memory holds its data."""
    if not dispatch.order.after:  # A follower has no slot of its own.
        share = part.share._replace(cpus=0) if dispatch.yields_to else part.share
        charge_share(pilot, share, 0 if dispatch.order.work.description.preemptible else part.cpus, times)


def charge_share(pilot: Pilot, share: Capacity, pinned: int, times: int) -> None:
    pilot.used = pilot.used.plus(share, times)
    pilot.pinned += times * pinned
