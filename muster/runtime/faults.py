"""What a daemon does about a fault in its own code, so that it costs one request or one job and no more.

The daemon's memory may be half changed, so it commits nothing more. It records the job that it was working on, and
starts again from its database in the same process, ending that job before the logic sees it. A request that met
the fault is refused and has changed nothing. Other requests that were waiting are repeated by their callers.
"""

import sqlite3
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from muster.errors import MusterError, Unreachable
from muster.files.atomic import replacing

Blame = Callable[[list[object]], str | None]
"""Names the job at fault, given the arguments of the calls that were under way, innermost first."""

_FILE = "faults.json"
_MOST_KEPT = 100
_WRONG_SQL = (sqlite3.IntegrityError, sqlite3.InterfaceError, sqlite3.ProgrammingError, sqlite3.DataError)


class InternalError(MusterError):
    """The error for the request that met the fault. The fault is its `__cause__`."""


class Restarting(Unreachable):
    """The error for the other requests. The fault is its `__cause__`."""


def is_storage_error(error: BaseException) -> bool:
    return isinstance(error, sqlite3.Error) and not isinstance(error, _WRONG_SQL)


def code_fault(error: BaseException) -> BaseException | None:
    """The fault in the code that ended a daemon; None for an expected error, such as a full disk."""
    if isinstance(error, InternalError | Restarting) and error.__cause__:
        return error.__cause__
    return None if isinstance(error, MusterError | OSError) or is_storage_error(error) else error


def describe(fault: BaseException) -> str:
    return f"internal error: {ascii(fault)[:300]}; the daemon's log has more"


def arguments_at(fault: BaseException) -> list[object]:
    """The arguments of the calls in the traceback, innermost first. So no loop has to say which job it is at."""
    frames = [frame for frame, _ in traceback.walk_tb(fault.__traceback__)]
    return [
        frame.f_locals.get(name)
        for frame in reversed(frames)
        for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    ]


def record(folder: Path, job: str, fault: BaseException) -> None:
    kept = list(blamed_jobs(folder).items())[1 - _MOST_KEPT :]
    with replacing(folder / _FILE, 0o600) as file:
        file.write(msgspec.json.encode(dict([*kept, (job, describe(fault))])))


def blamed_jobs(folder: Path) -> dict[str, str]:
    """The jobs that a daemon must end as it starts, each with the reason."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=dict[str, str])
    return {}


def forget(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)
