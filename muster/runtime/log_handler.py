"""Leads a daemon's `logging` into its journal. A line about a job is logged with `extra={"job": id}`."""

import logging
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress

from muster.events import Detail, Kind
from muster.runtime.log import LogFile, line

_FIELDS = ("job", "uri", "attempt", "pilot", "site")


log = logging.getLogger("jobs")

_SETBACKS = (Kind.REFUSED, Kind.RESUBMISSION, Kind.HOLD)


def note(job: str | None, uri: str, kind: Kind, details: Mapping[str, Detail]) -> None:
    """`job` is the id that its user knows it by, where the daemon has been told it."""
    if (kind in _SETBACKS or details.get("state") == "aborted") and (reason := details.get("reason")):
        log.info("%s: %s", details.get("state") or kind.value, reason, extra={"job": job, "uri": uri})


class LogHandler(logging.Handler):
    def __init__(self, journal: LogFile, echo: bool) -> None:
        """With `echo`, each line goes to stderr too."""
        super().__init__()
        self._journal = journal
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
        self._journal.write(*words, **fields)
        if self.echo:
            with suppress(OSError):
                sys.stderr.write(line(*words, **fields))
