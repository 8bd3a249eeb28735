"""What a daemon does about a fault in its own code, so that it costs one request or one job and no more.

Its memory may be half changed, so nothing more is committed. It notes the job that it was working on, and starts
again from its database in the same process, where that job is ended before the logic sees it. A request that met
the fault is refused and has changed nothing. Others that were waiting are repeated by their callers.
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

_MOST_KEPT = 100
_WRONG_SQL = (sqlite3.IntegrityError, sqlite3.InterfaceError, sqlite3.ProgrammingError, sqlite3.DataError)


class InternalError(MusterError):
    """For the request that met the fault, which is its `__cause__`."""


class Restarting(Unreachable):
    """For the other requests. The fault is its `__cause__`."""


def is_of_the_disk(error: BaseException) -> bool:
    return isinstance(error, sqlite3.Error) and not isinstance(error, _WRONG_SQL)


def behind(error: BaseException) -> BaseException | None:
    """The fault in the code that ended a daemon; None if its end was foreseen."""
    if isinstance(error, InternalError | Restarting) and error.__cause__:
        return error.__cause__
    return None if isinstance(error, MusterError | OSError) or is_of_the_disk(error) else error


def describe(fault: BaseException) -> str:
    return f"internal error: {ascii(fault)[:300]}; the daemon's log has more"


def arguments_at(fault: BaseException) -> list[object]:
    """Taken from the traceback, so that no loop over jobs can forget to say which one it is at."""
    frames = [frame for frame, _ in traceback.walk_tb(fault.__traceback__)]
    return [
        frame.f_locals.get(name)
        for frame in reversed(frames)
        for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    ]


def note(folder: Path, job: str, fault: BaseException) -> None:
    kept = list(noted(folder).items())[1 - _MOST_KEPT :]
    with replacing(_file(folder), 0o600) as file:
        file.write(msgspec.json.encode(dict([*kept, (job, describe(fault))])))


def noted(folder: Path) -> dict[str, str]:
    """The jobs that a daemon must end as it starts, each with the reason."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_file(folder).read_bytes(), type=dict[str, str])
    return {}


def forget(folder: Path) -> None:
    _file(folder).unlink(missing_ok=True)


def _file(folder: Path) -> Path:
    return folder / "faults.json"
