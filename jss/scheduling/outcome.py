"""A dispatch's outcome, worked out from the reports of all its parts."""

from jdl.urls import scrubbed
from jss.model import Delivery, Dispatch, Intent
from jss.pilot.messages import Cause, Finished, too_much_output
from jss.staging import outputs
from muster.files import manifest
from muster.messages.jss import Ended, Outcome, Usage
from muster.states import Code

_MOST_NAMED = 20
_NOT_WRITTEN = " (the job did not write the one that was there)"
_OUTCOMES = {
    Cause.FAULT: (Outcome.LOST, Code.SITE_FAULT),
    Cause.STOPPED: (Outcome.LOST, Code.SITE_FAULT),
    Cause.UNHEARD: (Outcome.LOST, Code.SITE_FAULT),
    Cause.EXPIRED: (Outcome.LOST, Code.PILOT_EXPIRED),
    Cause.CHECKPOINT: (Outcome.LOST, Code.CHECKPOINT),
    Cause.DATA: (Outcome.LOST, Code.INPUT_DATA),
    Cause.PROLOGUE: (Outcome.LOST, Code.PROLOGUE),
    Cause.CREDENTIAL: (Outcome.HELD, Code.CREDENTIAL),
    Cause.SOFTWARE: (Outcome.HELD, Code.SOFTWARE),
    Cause.DESERTED: (Outcome.FAILED, Code.MPI_LAUNCHER),
    Cause.MPIEXEC: (Outcome.FAILED, Code.EXIT_CODE),
    Cause.ENDPOINT: (Outcome.ABORTED, Code.SITE_FAULT),
    Cause.WRONG_MPI: (Outcome.ABORTED, Code.MPI_LAUNCHER),
    Cause.WALL_TIME: (Outcome.ABORTED, Code.WALL_TIME),
    Cause.MEMORY: (Outcome.ABORTED, Code.MEMORY),
    Cause.OUTPUT_SIZE: (Outcome.ABORTED, Code.OUTPUT_SIZE),
    Cause.LAUNCHER: (Outcome.FAILED, Code.MPI_LAUNCHER),
    Cause.PROXY: (Outcome.FAILED, Code.MPI_LAUNCHER),
    Cause.SIGNAL: (Outcome.FAILED, Code.SIGNAL),
    Cause.RANK: (Outcome.FAILED, Code.EXIT_CODE),
    Cause.EXIT: (Outcome.FAILED, Code.EXIT_CODE),
}


def succeeded(report: Finished) -> bool:
    return report.cause == Cause.EXIT and report.exit_code == 0


def ending_of(dispatch: Dispatch, time: float) -> Ended:
    reports = [part.result for part in dispatch.parts if part.result]
    started = _has_started(dispatch, reports)
    ending = dispatch.order.ended(time, Outcome.DONE, started=started, sites=dispatch.sites)
    missing = _missing(reports)
    note = f"its output sandbox lacks {', '.join(missing)}" if missing else ""
    if failures := [(part.result, part.site) for part in dispatch.parts if part.result and not succeeded(part.result)]:
        report, site = min(failures, key=lambda each: Cause.BY_WEIGHT.index(each[0].cause))
        ending.outcome, ending.code = _OUTCOMES[report.cause]
        ending.exit_code = report.exit_code
        located = ending.outcome is Outcome.LOST or (dispatch.parallel and report.cause != Cause.MPIEXEC)
        place = f"at site {site}, " if located else ""
        ending.reason = place + (report.detail or "it was stopped") + (f"; {note}" if note else "")
        if report.cause == Cause.SOFTWARE and not started:  # It was no attempt.
            ending.reason, ending.sites, ending.silent = f"at site {site}, {report.detail}", (), (site,)
    elif (limit := dispatch.order.work.description.output_limit) and (size := _output_size(dispatch)) > limit:
        ending.outcome, ending.code, ending.reason = Outcome.ABORTED, Code.OUTPUT_SIZE, too_much_output(size, limit)
    else:
        ending.exit_code = 0
        if missing:
            ending.outcome, ending.code, ending.reason = Outcome.FAILED, Code.OUTPUT_MISSING, note
        elif replaced := next((report.replaced_input for report in reports if report.replaced_input), ""):
            ending.outcome, ending.code = Outcome.FAILED, Code.INPUT_REPLACED
            ending.reason = (
                f"another job replaced its input {replaced} while it ran; give each a WorkingDirectory of its own"
            )
        elif any(report.beside for report in reports):
            ending.code = Code.OUTPUT_BESIDE
        elif any(report.has_changed_input for report in reports):
            ending.code = Code.INPUT_CHANGED
    if ending.outcome is not Outcome.LOST:
        ending.reason = joined(ending.reason, *_notes(dispatch, reports))
    if dispatch.intent is Intent.CANCEL and ending.outcome is not Outcome.DONE:
        ending.outcome, ending.code, ending.exit_code = Outcome.CANCELLED, "", None
        ending.reason = next((report.detail for report in reports if report.cause == Cause.UNHEARD), "")
    if ending.outcome is not Outcome.DONE:
        ending.last_line = scrubbed(next((report.last_line for report in reports if report.last_line), ""))
    if started:
        ending.usage = usage_of(dispatch.order.attempt, reports, max(time - (dispatch.started_at or time), 0))
    return ending


def _has_started(dispatch: Dispatch, reports: list[Finished]) -> bool:
    """A pilot reports a start beforehand, and takes that back if its node then refuses the program."""
    refused = [report.cause in (Cause.FAULT, Cause.EXPIRED) and not report.started for report in reports]
    if refused[0] and not dispatch.build:  # Without an MPI, only the first part runs anything.
        return False
    return (dispatch.started and not any(refused)) or any(report.started for report in reports)


def _missing(reports: list[Finished]) -> list[str]:
    """An output may be written by any rank, so it is missing only if every part says so."""
    if not any(report.missing or report.unreadable for report in reports):
        return []
    stale = {name for report in reports for name in report.stale}
    names = (name for name in reports[0].missing if all(name in report.missing for report in reports))
    missing = [_shown(name) + (_NOT_WRITTEN if name in stale else "") for name in names]
    missing += dict.fromkeys(name for report in reports for name in report.unreadable)
    spare = len(missing) - _MOST_NAMED
    return [*missing[:_MOST_NAMED], f"and {spare:,} more"] if spare > 1 else missing


def _notes(dispatch: Dispatch, reports: list[Finished]) -> list[str]:
    notes = [note for report in reports for note in (report.beside, *report.notes)]
    if names := outputs.clashes(dispatch):
        others = f" and {len(names) - 1:,} more" if names[1:] else ""
        notes.append(f"its ranks wrote different versions of {_shown(names[0])}{others}, which are kept side by side")
    unsent, part = dispatch.order.work.unsent, next(iter(dispatch.parts), None)
    if unsent and part and part.result and part.result.started and not part.ran_in_place:
        written = {file.name for file in outputs.versions(dispatch)}
        if lacking := ", ".join(_shown(name) for name in unsent if name not in written and f"{name}/" not in written):
            notes.append(f"it ran in a scratch folder at {part.site}, without {lacking}; send its files with --input")
    return notes


def _shown(name: str) -> str:
    return manifest.shown(manifest.decode(name))


def _output_size(dispatch: Dispatch) -> int:
    """Each pilot has held its own part to the limit. Only here are they seen together."""
    return sum({file.key: file.size for file in outputs.versions(dispatch)}.values()) if len(dispatch.parts) > 1 else 0


def usage_of(attempt: int, reports: list[Finished], believed: float) -> Usage:
    """If every pilot was lost, all that is known is for how long the dispatch was `believed` to run."""
    walls = [report.wall_time for report in reports if report.wall_time is not None]
    cpus = [report.cpu_time for report in reports if report.cpu_time is not None]
    peaks = [report.peak_memory for report in reports if report.peak_memory is not None]
    return Usage(
        attempt,
        round(max(walls, default=believed), 3),
        round(sum(cpus), 3) if cpus else None,
        round(sum(peaks), 1) if peaks else None,
    )


def note_checkpoint(ending: Ended, is_saved: bool) -> None:
    """An attempt that was interrupted and has nothing to show for it counts as one whose pilot ran out of time."""
    ending.has_checkpoint = is_saved
    if ending.code == Code.CHECKPOINT and is_saved:
        ending.reason = joined(ending.reason, "it goes on from its checkpoint")
    elif ending.code == Code.CHECKPOINT:
        ending.reason = joined(ending.reason, "it left no new checkpoint")
        ending.code = Code.PILOT_EXPIRED if ending.exit_code is None else Code.CHECKPOINT


def add_delivery(ending: Ended, delivery: Delivery) -> None:
    if error := "; ".join(delivery.errors[:3]):
        ending.reason = joined(ending.reason, f"its outputs could not be delivered: {error}")
    ending.reason = joined(ending.reason, delivery.beside, delivery.note)
    if ending.outcome is Outcome.DONE and error:
        ending.outcome, ending.code = Outcome.ABORTED, Code.OUTPUT_UNDELIVERED
    elif ending.outcome is Outcome.DONE and delivery.beside:
        ending.code = Code.OUTPUT_BESIDE


def joined(*clauses: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, clauses)))
