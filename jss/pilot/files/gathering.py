"""Adding to an attempt's result the files that it has left: its outputs, its checkpoint, and others that are kept."""

from __future__ import annotations

from jss.pilot.files.find_outputs import Files, OutputFinder
from jss.pilot.files.job_inputs import JobInputs
from jss.pilot.files.looks import Budget
from jss.pilot.files.renames import rename_outputs
from jss.pilot.job.workspace import Workspace
from jss.pilot.messages import Cause, Run
from jss.pilot.spool import Result
from muster.files.manifest import CHECKPOINT, LEFT_BEHIND, shown


def gather(
    order: Run,
    workspace: Workspace,
    inputs: JobInputs,
    own: OutputFinder | None,
    result: Result,
    touched: list[str] | None,
    budget: Budget,
) -> None:
    """`own` is the job's finder, if it has outputs to find."""
    finder = own or OutputFinder(order, workspace)
    finder.touched = touched
    has_others = result.report.has_checkpoint or result.report.exit_code != 0
    if has_others or order.renames:
        budget.needs_thread()
    budget.spend(inputs.files_to_check)  # Once the finder has added to the report, this cannot begin again.
    try:
        files = finder.gather(result.report, budget) if own else {}
        inputs.report_changes(result.report)
        if own:
            _add_files(result, finder, files)
            if order.renames and order.part == 0 and result.report.cause != Cause.CHECKPOINT:
                rename_outputs(order, workspace, result, finder.before)
        if has_others:
            _gather_others(order, finder, result)
    except OSError as error:  # Something has changed the folder meanwhile.
        result.report.unreadable.append(f"{shown(error.filename or workspace.folder)} ({error.strerror})")


def _gather_others(order: Run, finder: OutputFinder, result: Result) -> None:
    """The files that are no outputs, and are kept all the same."""
    report = result.report
    if report.has_checkpoint and (report.exit_code != 0 or order.world[1:] or report.cause == Cause.CHECKPOINT):
        _add_files(result, finder, finder.checkpoint(report), CHECKPOINT)
    if order.keeps_files and not order.folder and report.exit_code != 0 and report.cause != Cause.CHECKPOINT:
        files, lacking = finder.left_behind(result.files)
        _add_files(result, finder, files, LEFT_BEHIND)
        if lacking:
            report.notes.append(f"{lacking:,} of the files that it left were too many or too large to keep")


def _add_files(result: Result, finder: OutputFinder, files: Files, role: str = "") -> None:
    for name, found in files.items():
        if name not in result.files:
            result.attributes[name] = finder.attributes(found)
            result.files[name] = "" if found.is_link else found.path
            result.roles |= {name: role} if role else {}
