"""Muster's Python API: `Client` submits and controls jobs, and `Executor` runs functions as jobs.

`__all__` is what is public. The rest of this package is what the daemons and the command line share.
"""

from typing import TYPE_CHECKING, Any

from muster.errors import (
    CallFailed,
    ConfigError,
    InvalidJob,
    MusterError,
    NoRoom,
    NotAuthorized,
    OutputConflict,
    Refused,
    Timeout,
    UnknownJob,
    Unreachable,
)
from muster.states import State

if TYPE_CHECKING:
    from muster.client.client import Client
    from muster.client.console import Console
    from muster.client.replicas import ReplicaCatalogue
    from muster.client.reservations import ReservationCalendar
    from muster.events import Event
    from muster.executor.executor import Executor
    from muster.executor.future import Future
    from muster.messages.accounting import SiteUsage
    from muster.messages.agent import ActionResult, Explanation, FailureCause, JobStatus, Progress
    from muster.messages.broker import Matches
    from muster.messages.calendar import Reservation, Reservations
    from muster.messages.data import ListedReplica, Replica
    from muster.messages.jss import Finding, PilotStatus
    from muster.messages.watch import Change
    from muster.submission.command import Command
    from muster.submission.job_file import JobFile

__all__ = [
    "ActionResult",
    "CallFailed",
    "Change",
    "Client",
    "Command",
    "ConfigError",
    "Console",
    "Event",
    "Executor",
    "Explanation",
    "FailureCause",
    "Finding",
    "Future",
    "InvalidJob",
    "JobFile",
    "JobStatus",
    "ListedReplica",
    "Matches",
    "MusterError",
    "NoRoom",
    "NotAuthorized",
    "OutputConflict",
    "PilotStatus",
    "Progress",
    "Refused",
    "Replica",
    "ReplicaCatalogue",
    "Reservation",
    "ReservationCalendar",
    "Reservations",
    "SiteUsage",
    "State",
    "Timeout",
    "UnknownJob",
    "Unreachable",
]

# Loaded on first use, so that `muster --help` and the daemons do not pay for the client.
_MODULES = {
    "client.client": "Client",
    "client.console": "Console",
    "client.replicas": "ReplicaCatalogue",
    "client.reservations": "ReservationCalendar",
    "events": "Event",
    "executor.executor": "Executor",
    "executor.future": "Future",
    "messages.accounting": "SiteUsage",
    "messages.agent": "ActionResult Explanation FailureCause JobStatus Progress",
    "messages.broker": "Matches",
    "messages.calendar": "Reservation Reservations",
    "messages.data": "ListedReplica Replica",
    "messages.jss": "Finding PilotStatus",
    "messages.watch": "Change",
    "submission.command": "Command",
    "submission.job_file": "JobFile",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # A type checker that saw this function would accept misspelt names.

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"muster.{_MODULE_OF[name]}"), name)
