"""`why`: a job's state, clause by clause and site by site, and what its user can do."""

import re

from msgspec.structs import replace

from jdl.urls import scrubbed
from muster.messages.agent import Explanation, FailureCause, JobStatus, SiteNote
from muster.messages.broker import Analysis
from muster.messages.jss import PilotStatus, SiteReport
from muster.states import Code, State, count_text
from muster_agent.model import Job, Tally
from muster_agent.workflows.failing_sites import blame

_MEND = "Mend the silent sites, or raise CoallocationTimeout if they are only slow"
_RESUBMIT = "`muster resubmit {id}` runs again what did not succeed; with --refresh, on its inputs as they are now."
_FAILED = (
    "`muster logs {id} --stderr` shows all that it printed, and `muster output {id} --all-files` fetches what it left. "
    "When it is mended: `muster resubmit {id} --refresh`."
)
_NOT_SENT = re.compile("No such file|not found|No module named|does not exist|cannot open", re.IGNORECASE)
_TAIL_LINES = 10
_ADVICE: dict[str, str] = {
    Code.NO_MATCH: "Add a site that suits it to muster.toml, or change its needs: `muster modify {id} NAME=VALUE`.",
    Code.BROKER_AWAY: "It is matched as soon as the broker answers; check [broker] in muster.toml.",
    Code.SITE_PROBLEM: "`muster site check` tries the site step by step; Muster keeps trying meanwhile.",
    Code.SITE_SILENT: "Pilots keep their place in a queue, and other sites that match are tried beside them.",
    Code.SLOTS_BUSY: "It starts when the jobs before it have ended; `muster pilots` shows the slots in use.",
    Code.ALLOCATION_FAILED: _MEND + "; `muster release {id}` tries again at once.",
    Code.TRIALS_EXHAUSTED: _MEND + "; then `muster release {id}`. Or give up with `muster cancel {id}`.",
    Code.RETRIES_EXHAUSTED: "`muster release {id}` runs it again; `muster cancel {id}` gives up.",
    Code.CREDENTIAL: "Renew it, or set [credentials] in muster.toml; then `muster release {id}`.",
    Code.PREPARING: "That is done once for each site, and does not count as the job's time.",
    Code.SOFTWARE: "Mend what it requires, or the site; then `muster resubmit {id} --refresh`.",
    Code.SITES_APART: "Set SameSite; or mend the sites, `muster site check` them, and `muster release {id}`.",
    Code.INPUT_DATA: "Mend a replica, or enter another with `muster replica add`; then `muster release {id}`.",
    Code.HELD_BY_USER: "`muster release {id}` lets it go on.",
    Code.EXIT_CODE: _FAILED,
    Code.SIGNAL: _FAILED,
    Code.MPI_LAUNCHER: "`muster logs {id} --stderr` shows what it printed.",
    Code.OUTPUT_MISSING: "Check the names in its output sandbox; `muster output {id}` fetches the others.",
    Code.PARENT_FAILED: "`muster status` of its DAG shows what failed; resubmitting the DAG runs both.",
    Code.DEPENDENCY: "It starts by itself when that job has ended as it must.",
    Code.DEPENDENCY_FAILED: "Resubmit that job, and then this one: `muster resubmit {id}`.",
    Code.SCRIPT_FAILED: "Mend the script; then `muster resubmit {id}`.",
    Code.MEMBERS_FAILED: _RESUBMIT,
    Code.GROUP_ABORTED: _RESUBMIT,
    Code.LEASE: "The members who have had least go first; `muster reserve list` shows the calendar.",
    Code.WALL_TIME: "`muster resubmit {id} --walltime T` gives it longer; `muster output {id}` fetches what it wrote.",
    Code.MEMORY: "`muster resubmit {id} --memory SIZE` gives it more; `muster events {id}` shows its peak.",
    Code.OUTPUT_SIZE: "Have it write less, or submit it with a larger MaxOutputSize.",
    Code.START_TIME: "`muster modify {id} StartTime=now` lets it start at once.",
    Code.PREEMPTED: 'It goes on by itself when the slots are free. A job with Preemption = "never" is left alone.',
    Code.SUSPENDED_BY_USER: "`muster resume {id}` lets it go on; meanwhile it keeps its slots.",
}
_PLAIN = {
    State.SCHEDULED: "it takes the first slot that comes free",
    State.ALLOCATING: "its slots are being gathered",
    State.RUNNING: "its program is running",
    State.DONE: "it ended with code 0, and its outputs have arrived",
}


def explain(
    job: Job,
    status: JobStatus,
    analysis: Analysis,
    sites: dict[str, SiteReport],
    pilots: list[PilotStatus],
    unfit: dict[str, str],
) -> Explanation:
    """`unfit` has the sites at which its software cannot be had, and why."""
    notes = [
        SiteNote(each.resource, not each.objection, each.objection or _note(job, sites.get(each.resource), pilots))
        for each in analysis.verdicts
    ]
    notes = [
        SiteNote(each.site, False, unfit[each.site].partition("\n")[0]) if each.site in unfit else each
        for each in notes
    ]
    listed = {note.site for note in notes}
    if not job.state.ended:
        unlisted = (name for name in job.dispatch.silent if name not in listed)
        notes += [SiteNote(name, True, _note(job, sites.get(name), pilots)) for name in unlisted]
    plain = "all its members are done" if job.tally and job.state is State.DONE else _PLAIN.get(job.state, "")
    reason = status.reason or plain
    is_held_with_group = status.reason_code == Code.HELD_BY_USER and not job.id
    advice = _ADVICE.get(status.reason_code, "").format(id=job.top_id if is_held_with_group else status.id)
    explanation = Explanation(
        status.id, job.state, reason, status.reason_code, status.retry_at, analysis.clauses, notes, advice
    )
    return replace(explanation, parameters=status.parameters)


def explain_group(status: JobStatus, member: Explanation) -> Explanation:
    """Explain an unfinished group by one of its members."""
    reason = f"{count_text(status.counts or {})}; {member.id} is {member.state}: {member.reason}"
    return replace(
        member, id=status.id, state=status.state, reason=reason, reason_code=status.reason_code, parameters=None
    )


def with_causes(explanation: Explanation, tally: Tally, causes: list[FailureCause]) -> Explanation:
    notes = [SiteNote(site, False, f"{blame(site)}, so it gets no more of them") for site in tally.avoided]
    notes += [note for note in explanation.sites if note.site not in tally.avoided]
    advice = explanation.advice or (_RESUBMIT.format(id=explanation.id) if causes else "")
    if any(_NOT_SENT.search(cause.last_line) for cause in causes):
        advice += " If they ran in scratch folders, they had only the files named with --input."
    return replace(explanation, causes=causes, sites=notes, advice=advice)


def for_a_call(explanation: Explanation) -> Explanation:
    """Its code and its arguments cannot be read again."""
    where = f"`muster logs {explanation.id} --stderr` shows the traceback. " if "logs" in explanation.advice else ""
    return replace(explanation, advice=f"{where}When it is mended, make the call again.")


def tail_of(stream: bytes) -> str:
    lines = stream.decode(errors="replace").rstrip().splitlines()
    return scrubbed("\n".join(lines[-_TAIL_LINES:]))


def _note(job: Job, site: SiteReport | None, pilots: list[PilotStatus]) -> str:
    if site is None:
        return "it is no longer configured"
    if site.problem:
        return site.problem
    here = [pilot for pilot in pilots if pilot.site == site.name]
    said = "".join(f"; {note}" for note in dict.fromkeys(pilot.note for pilot in here) if note)
    if site.name in job.dispatch.silent:
        return f"silent: no pilot has come{said}"
    note = f"{sum(pilot.claimed for pilot in here)} of {site.cpus} CPUs in use"
    running = [pilot for pilot in here if pilot.state == "running"]
    if any(2 * pilot.claimed_memory > (pilot.memory or 0) > 0 and pilot.claimed < pilot.cpus for pilot in running):
        memory = sum(pilot.claimed_memory for pilot in running), sum(pilot.memory or 0 for pilot in running)
        note += "; {} of its pilots' {} MB are claimed".format(*memory)
    if gpus := sum(pilot.claimed_gpus for pilot in running):
        note += f"; {gpus} of its pilots' {sum(pilot.gpus for pilot in running)} GPUs are claimed"
    if queued := sum(pilot.state == "queued" for pilot in here):
        note += f"; waiting for {queued} of its pilots to start{said}"
    if any(pilot.state == "silent" for pilot in here):
        note += "; a pilot is out of touch"
    if job.dispatch.offered and site.name not in job.dispatch.offered:
        note += "; it ranks lower, and is tried after RankPatience"
    return note
