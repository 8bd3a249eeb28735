"""Leases, reservations and fair share: who has each shared resource now, who is next, and who has it when."""

from muster_broker.calendar.handlers import CalendarDesk
from muster_broker.calendar.match_constraints import Terms
from muster_broker.calendar.resources import Directory

__all__ = ["CalendarDesk", "Directory", "Terms"]
