"""`ReservationCalendar`: the brokers' reservations, from Python."""

import hashlib
import os
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from muster.messages import calendar as m

if TYPE_CHECKING:
    from muster.submission.upload import Call

Moment = datetime | float
"""A number is seconds since the epoch."""


class ReservationCalendar:
    def __init__(self, call: "Call") -> None:
        self._call = call

    def create(
        self,
        resources: Mapping[str, int],
        duration: float,
        start: Moment | None = None,
        *,
        name: str = "",
        site_reservation: str = "",
        request_id: str | None = None,
    ) -> m.Reservation:
        """Book so many CPUs of each site, and so many of each unique resource: all of them, or else `Refused`.

        The same call with the same `request_id` gives the same reservation.
        """
        asked = dict(sorted(resources.items())), _time(start), float(duration), name, site_reservation
        key = hashlib.sha256(ascii((request_id or os.urandom(16), asked)).encode()).hexdigest()[:32]
        return self._call(m.Reserve(key, dict(resources), *asked[1:]))

    def modify(
        self,
        reservation_id: str,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        duration: float | None = None,
        resources: Mapping[str, int] | None = None,
    ) -> m.Reservation:
        """If the new window is not free, the old one stands."""
        amounts = dict(resources) if resources else None
        return self._call(m.ChangeReservation(reservation_id, _time(start), _time(end), duration, amounts))

    def cancel(self, reservation_id: str) -> m.Reservation:
        """Its jobs are ended."""
        return self._call(m.CancelReservation(reservation_id))

    def list(self) -> m.Reservations:
        """Those of everyone, on the resources that this user may use."""
        return self._call(m.ListReservations())


def _time(moment: Moment | None) -> float | None:
    return moment.timestamp() if isinstance(moment, datetime) else moment
