"""Each job has a history, attempts and accounts of its own, even if it travelled in a range or was sent ahead."""

from collections.abc import Sequence

from muster.events import Event, Kind
from muster.messages.accounting import AttemptRow
from muster.messages.agent import JobStatus
from muster_testbed.simulation.programs import Run


def flaw(status: JobStatus, runs: list[Run], accepted: Run, events: Sequence[Event], rows: list[AttemptRow]) -> str:
    """For a job that has a result, which came from `accepted`. `rows` are its own in the ledger."""
    key = status.id.rpartition(".")[2]
    if others := [run.options["member"] for run in runs if run.options.get("member", key) != key]:
        return f"ran with the value of member {others[0]}"
    if accepted.attempt != status.attempts:
        return f"counts {status.attempts} attempts, but has the result of attempt {accepted.attempt}"
    if len({run.attempt for run in runs if not run.follows}) < sum(not run.follows for run in runs):
        return f"started twice under one number: its attempts were {[run.attempt for run in runs]}"
    return _flaw_in_history(status, events) or _flaw_in_accounts(status, rows)


def _flaw_in_history(status: JobStatus, events: Sequence[Event]) -> str:
    kinds = [each.event for each in events if each.job]
    if [each.details.get("id") for each in events if each.event == Kind.REGISTERED] != [status.id]:
        return f"was not registered once, under its own id: {kinds}"
    ends = [kind for kind in kinds if kind in (Kind.ACCEPTED, Kind.TRANSFER, Kind.RUNNING, Kind.DONE)][-3:]
    if ends != [Kind.TRANSFER, Kind.RUNNING, Kind.DONE]:
        return f"has a history that does not end with its transfer, its start and its end: {kinds}"
    started = [each.details["attempt"] for each in events if each.event == Kind.RUNNING]
    return "" if started[-1] == status.attempts else f"counts {status.attempts} attempts, but its history has {started}"


def _flaw_in_accounts(status: JobStatus, rows: list[AttemptRow]) -> str:
    found = [(row.attempt, row.outcome, row.exit_code) for row in rows]
    if found[-1:] != [(status.attempts, status.state, status.exit_code)] or len({row.attempt for row in rows}) < len(
        rows
    ):
        return f"is {status.state} in attempt {status.attempts}, but the ledger has {found}"
    if not status.usage or status.usage[-1].attempt != status.attempts:
        return f"has no usage for attempt {status.attempts}"
    return ""
