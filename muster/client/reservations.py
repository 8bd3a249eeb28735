"""`ReservationCalendar`: the brokers' reservations, from Python."""

import hashlib
import os
from collections.abc import Mapping
from datetime import datetime

from muster.client.connection import Requester
from muster.messages import calendar as m

Moment = datetime | float
"""A number is seconds since the epoch."""


class ReservationCalendar:
    def __init__(self, client: Requester) -> None:
        self._call = client.ask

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
        """Reserve so many CPUs of each site, and so many of each unique resource: all of them, or else `Refused`.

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
        """Cancel a reservation, and end its jobs."""
        return self._call(m.CancelReservation(reservation_id))

    def list(self) -> m.Reservations:
        """Everyone's reservations of the resources that this user may use."""
        return self._call(m.ListReservations())


def _time(moment: Moment | None) -> float | None:
    return moment.timestamp() if isinstance(moment, datetime) else moment
