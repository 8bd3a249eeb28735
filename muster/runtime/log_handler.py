"""Sends a daemon's `logging` to its log file. A line about a job is logged with `extra={"job": id}`."""

import logging
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress

from muster.events import Detail, Kind
from muster.runtime.log import LogFile, line

log = logging.getLogger("jobs")

_FIELDS = ("job", "uri", "attempt", "pilot", "site")
_PROBLEMS = (Kind.REFUSED, Kind.RESUBMISSION, Kind.HOLD)


def log_problem(job: str | None, uri: str, kind: Kind, details: Mapping[str, Detail]) -> None:
    """Log an event if it says why a job was refused, resubmitted, held or aborted. `job` is its id, if known."""
    if (kind in _PROBLEMS or details.get("state") == "aborted") and (reason := details.get("reason")):
        log.info("%s: %s", details.get("state") or kind.value, reason, extra={"job": job, "uri": uri})


class LogHandler(logging.Handler):
    def __init__(self, log_file: LogFile, echo: bool) -> None:
        """With `echo`, each line goes to stderr too."""
        super().__init__()
        self._log_file = log_file
        self.echo = echo

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: getattr(record, name, None) for name in _FIELDS}
        if record.exc_info and (error := record.exc_info[1]):
            fields["traceback"] = "".join(traceback.format_exception(error))
        try:
            words = record.levelname.lower(), record.name, record.getMessage()
        except Exception:
            self.handleError(record)
            return
        self._log_file.write(*words, **fields)
        if self.echo:
            with suppress(OSError):
                sys.stderr.write(line(*words, **fields))
