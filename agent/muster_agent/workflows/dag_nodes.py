"""A member's way through its node, as DAGMan defines it: PRE script, body, POST script, and retries."""

import time
from itertools import islice

import msgspec
from msgspec.structs import replace

from jdl.groups import MAX_NESTING, Graph, Script, Sweep
from muster.errors import InvalidJob
from muster.events import Kind
from muster.messages.agent import Action, GroupSpec
from muster.messages.jss import Work
from muster.states import Code, State
from muster.submission.submitter import Submitter
from muster_agent.control.modifiable import amended
from muster_agent.job_commander import CANCELLED
from muster_agent.model import (
    FIRST_MEMBER,
    Giver,
    Job,
    Prepare,
    Result,
    Retries,
    RunScript,
    Stage,
    StopScript,
    folder_of,
)
from muster_agent.queue_handler import QueueHandler, starts_held, usage_details
from muster_agent.workflows.group import DISOWNED, Group
from muster_agent.workflows.registry import Groups

# What DAGMan reports in place of an exit code.
_NOT_SUBMITTED, _REMOVED = -1001, -1002
_OK, _NODES_FAILED, _ABORTED, _CANCELLED = "0", "2", "3", "4"
_FIRST_CLUSTER = 1_000_000
_LONGEST_PARENT_NAMES = 2000


class Nodes:
    def __init__(self, queue: QueueHandler, groups: Groups) -> None:
        self._queue = queue
        self._groups = groups
        queue.member_ended = self._body_ended
        for job in queue.active.values():
            if job.membership.stage in (Stage.PRE, Stage.POST):
                queue.changes.chores.append(self._script_chore(job))
            elif job.membership.stage is Stage.PREPARE:
                queue.changes.chores.append(self._preparation(job))

    def start(self, group: Group, job: Job, now: float) -> None:
        group.began(job)
        self._queue.activate(job, now)
        if group.node(job.membership.place).pre:
            self._run_script(job, Stage.PRE, now)
        else:
            self._prepare(group, job, now)

    def interrupt(self, job: Job, result: Result, now: float) -> None:
        """End a member that is not at its body."""
        if job.membership.stage in (Stage.PRE, Stage.POST):
            self._queue.changes.chores.append(StopScript(job.id, job.membership.step))
        self._close(self._groups.above(job), job, result, now)

    def awaiting(self, number: int, step: int) -> Job | None:
        """The member that still wants the result of a chore."""
        job = self._queue.active.get(number)
        return (
            job
            if job and job.membership.step == step and job.membership.stage not in (Stage.EARLY, Stage.BODY)
            else None
        )

    # Scripts.

    def _script(self, job: Job) -> Script:
        node = self._groups.above(job).node(job.membership.place)
        script = node.pre if job.membership.stage is Stage.PRE else node.post
        assert script
        return script

    def _run_script(self, job: Job, stage: Stage, now: float, delay: float = 0) -> None:
        job.membership.stage, job.membership.step, job.status.ended_at = stage, job.membership.step + 1, None
        chore = self._script_chore(job, delay)
        self._queue.changes.chores.append(chore)
        self._queue.log(job, Kind.SCRIPT_STARTED, now, script=stage.name, command=" ".join(chore.argv))
        reason = f"its {stage.name} script " + (f"runs again after {delay:g} s" if delay else "runs")
        if stage is Stage.POST:
            self._queue.move(job, State.RUNNING, reason, Code.SCRIPT)
        else:
            self._note(job, reason, Code.SCRIPT)

    def _note(self, job: Job, reason: str = "", code: str = "") -> None:
        if job.state is State.WAITING:
            job.set_reason(reason, code)
        self._queue.save(job)

    def _script_chore(self, job: Job, delay: float = 0) -> RunScript:
        group, script = self._groups.above(job), self._script(job)
        node, macros = group.node(job.membership.place), self._macros(group, job)
        counts, last_process = (job.tally.ended, job.tally.size - 1) if job.tally else ({}, 0)
        macros |= {"NODE": node.key, "JOBID": f"{macros['Cluster']}.{last_process}", "CLUSTERID": macros["Cluster"]}
        macros |= {"DAGID": macros["DAGManJobId"], "NODE_COUNT": str(group.tally.size)}
        macros["DONE_COUNT"] = str(group.tally.ended.get(State.DONE, 0))
        if job.membership.body_result:
            macros["RETURN"], macros["SUCCESS"] = (
                str(_returned(job.membership.body_result)),
                str(job.membership.body_result.state is State.DONE),
            )
            macros["PRE_SCRIPT_RETURN"] = "0" if node.pre else "-1"
            macros["JOB_COUNT"] = str(job.tally.size if job.tally else 1)
            macros["JOB_ABORT_COUNT"] = str(counts.get(State.ABORTED, 0) + counts.get(State.CANCELLED, 0))
        values = {f"${name.upper()}": value for name, value in macros.items()}
        argv = (script.argv[0], *(values.get(word.upper(), word) for word in script.argv[1:]))
        umask = _submitter(group).umask
        return RunScript(
            job.id, job.membership.step, argv, folder_of(node), _environment(group), script.log, delay, umask
        )

    def _macros(self, group: Group, job: Job) -> dict[str, str]:
        node, tally = group.node(job.membership.place), group.tally
        failed = tally.ended.get(State.FAILED, 0) + tally.ended.get(State.ABORTED, 0)
        stopped = tally.stop_result and (_CANCELLED if tally.stop_result.state is State.CANCELLED else _ABORTED)
        cluster = str(job.id - FIRST_MEMBER + _FIRST_CLUSTER)
        return {
            **dict.fromkeys(("JOB", "DAG_NODE_NAME"), node.key),
            **dict.fromkeys(("Cluster", "ClusterId"), cluster),
            "RETRY": str(job.membership.node_retries),
            "MAX_RETRIES": str(node.retries),
            "DAGManJobId": job.top_id,
            "DAG_STATUS": stopped or (_NODES_FAILED if tally.first_failure else _OK),
            "FAILED_COUNT": str(failed),
        }

    def script_ended(self, job: Job, code: int, said: str, now: float) -> None:
        group, script = self._groups.above(job), self._script(job)
        self._queue.log(
            job, Kind.SCRIPT_ENDED, now, script=job.membership.stage.name, exit_code=code, output=said or None
        )
        if code == script.defer_code:
            self._run_script(job, job.membership.stage, now, script.defer_seconds)
        elif job.membership.stage is Stage.PRE and code == group.node(job.membership.place).pre_skip:
            self._close(group, job, Result(State.DONE, "its PRE script skipped it"), now)
        elif code:
            reason, cause = (
                f"its {job.membership.stage.name} script ended with code {code}" + f": {said}" * bool(said),
                job.membership.body_result,
            )
            if cause and cause.state is not State.DONE:
                state = (
                    State.FAILED if job.status.attempts or job.tally else cause.state
                )  # What never started has not failed.
                self._judge(group, job, Result(state, f"{cause.reason}; then {reason}", cause.code, code), now, code)
            else:
                self._judge(group, job, Result(State.FAILED, reason, Code.SCRIPT_FAILED, code), now, code)
        elif job.membership.stage is Stage.PRE:
            self._prepare(group, job, now)
        else:
            forgiven = (
                job.membership.body_result
                and job.membership.body_result.state is not State.DONE
                and job.membership.body_result.reason
            )
            reason = f"its POST script accepted this: {forgiven}" if forgiven else ""
            result = (
                job.membership.body_result
                if job.membership.body_result and not forgiven
                else Result(State.DONE, reason)
            )
            self._judge(group, job, replace(result, state=State.DONE, exit_code=0), now)

    # The body.

    def _prepare(self, group: Group, job: Job, now: float) -> None:
        node = group.node(job.membership.place)
        if isinstance(group.plan, Sweep):
            try:
                self._begin(job, group.work(job.membership.place), now)
            except msgspec.ValidationError as error:
                self.refused(job, f"its parameters make an invalid description: {error}", now)
        elif node.deferred or (
            (node.job or node.group) and (node.imports or self._parents(group, job.membership.place))
        ):
            job.membership.stage, job.membership.step = Stage.PREPARE, job.membership.step + 1
            self._queue.changes.chores.append(self._preparation(job))
            self._note(job, "its inputs are being gathered")
        else:
            self._begin(job, node.job or node.group, now)

    def _preparation(self, job: Job) -> Prepare:
        group = self._groups.above(job)
        node = group.node(job.membership.place)
        givers = {place: self._givers(group, place) for place in {each.node for each in node.imports}}
        imports = tuple((each.pattern, givers[each.node]) for each in node.imports)
        macros, parents = self._macros(group, job), self._parents(group, job.membership.place)
        macros["DAG_PARENT_NAMES"] = _parent_names(group, job.membership.place)
        node = replace(node, folder=folder_of(node))
        return Prepare(job.id, job.membership.step, node, macros, parents, imports, _submitter(group))

    def _parents(self, group: Group, place: int) -> tuple[Giver, ...]:
        """Those that may have outputs."""
        for edge in (edges := group.frontier.incoming[place]):
            if edge not in group.givers:
                parents = group.frontier.edges[edge].parents
                group.givers[edge] = tuple(each for n in parents for each in self._givers(group, n))
        if len(edges) == 1:
            return group.givers[edges[0]]
        return tuple(dict.fromkeys(each for edge in edges for each in group.givers[edge]))

    def _givers(self, group: Group, place: int) -> tuple[Giver, ...]:
        found = []
        for job in self._groups.programs(group.member(place)):
            what = self._queue.work(job).description
            streams = tuple(what.output_names.get(name, name) for name in (what.stdout, what.stderr) if name)
            if what.collects_new_files or what.output_sandbox:
                key = job.membership.label.removeprefix(f"{group.job.known_as}.")
                found.append(Giver(key, self._queue.uri(job), job.dispatch.last_started, streams, job.status.folder))
        return tuple(found)

    def prepared(self, job: Job, body: Work | GroupSpec, now: float) -> None:
        group = self._groups.above(job)
        if not isinstance(body, Work) and (clash := group.siblings.clash(group.node(job.membership.place).key, body)):
            self.refused(job, clash, now)
        elif isinstance(body, Work) or job.membership.tail.count(".") < MAX_NESTING:
            self._begin(job, body, now)
        else:
            self.refused(job, f"groups may be nested {MAX_NESTING} deep; does a DAG name itself as a node?", now)

    def refused(self, job: Job, reason: str, now: float) -> None:
        self._queue.log(job, Kind.REFUSED, now, reason=reason)
        self._body_ended(job, Result(State.ABORTED, reason, Code.REFUSED), now)

    def _begin(self, job: Job, body: Work | GroupSpec | None, now: float) -> None:
        self._note(job)
        is_node = isinstance(self._groups.above(job).plan, Graph)
        if body and is_node and starts_held(body) and job.state is not State.HELD:
            self._queue.hold_for_user(job, now)
        if body is None:
            self._body_ended(job, Result(State.DONE, exit_code=0), now)
        elif isinstance(body, Work):
            self._enter(job, body, now)
        else:
            # The jobs of one submit file stand or fall together; a sub-DAG goes on where it stopped.
            cluster = (
                isinstance(body, Sweep) and self._groups.above(job).node(job.membership.place).deferred is not None
            )
            tally = self._groups.open(job, body, afresh=cluster and job.membership.node_retries > 0)
            tally.held, tally.fails_fast = job.state is State.HELD, cluster

    def _enter(self, job: Job, work: Work, now: float) -> None:
        try:
            work = (
                replace(work, description=amended(work.description, job.control.modifications))
                if job.control.modifications
                else work
            )
        except InvalidJob as error:
            self.refused(job, f"what was modified does not fit it: {error}", now)
        else:
            self._queue.enter(job, work)

    def _body_ended(self, job: Job, result: Result, now: float) -> None:
        group = self._groups.above(job)
        rest, post = (
            group.tally.stop_result if job.membership.place != group.final else None,
            group.node(job.membership.place).post,
        )
        if rest or result.state is State.CANCELLED or job.control.intent is Action.CANCEL:
            # It may have ended by itself before it could be stopped; but it is not done without its POST script.
            if (post and result.state is not State.ABORTED) or (rest and result.state is State.CANCELLED):
                result = rest or CANCELLED
            self._close(group, job, result, now)
        elif post:
            job.control.intent = None
            job.membership.body_result = result
            self._run_script(job, Stage.POST, now)
        else:
            self._judge(group, job, result, now)

    # The end.

    def _judge(self, group: Group, job: Job, result: Result, now: float, value: int = 0) -> None:
        """`value` is the exit code of the script that decided, if one did."""
        node, value = group.node(job.membership.place), value or _returned(result)
        if value == node.abort_on:
            self._close(group, job, result, now)
            code = value if node.abort_return is None else node.abort_return
            reason = f"node {node.key} aborted the DAG with code {value}"
            verdict = Result(State.FAILED if code else State.DONE, reason, Code.GROUP_ABORTED, code)
            group.stop(Result(State.ABORTED, reason, Code.GROUP_ABORTED), verdict)
        elif (
            result.state is not State.DONE and job.membership.node_retries < node.retries and value != node.unless_exit
        ):
            self._retry(group, job, f"retry {job.membership.node_retries + 1} of {node.retries}: {result.reason}", now)
        else:
            self._close(group, job, result, now)
            if group.tally.fails_fast and result.state is not State.DONE:
                verdict = replace(result, reason=f"{job.membership.label} {job.state}: {job.status.reason}")
                group.stop(
                    Result(State.ABORTED, f"{job.membership.label} did not succeed", Code.GROUP_ABORTED), verdict
                )

    def _retry(self, group: Group, job: Job, reason: str, now: float) -> None:
        job.membership.stage, job.membership.node_retries, job.membership.body_result, job.status.ended_at = (
            Stage.EARLY,
            job.membership.node_retries + 1,
            None,
            None,
        )
        job.retries = Retries()
        self._queue.log(job, Kind.RESUBMISSION, now, result="WILLRESUB", reason=reason, **usage_details(job))
        if job.state is not State.HELD:
            self._queue.move(job, State.WAITING, reason, Code.RESUBMITTED)
        self._queue.stirred[group.job.id] = None
        self._queue.save(job)
        group.stepped_back(job)
        group.offer(job.membership.place)

    def _close(self, group: Group, job: Job, result: Result, now: float) -> None:
        job.membership.body_result = None
        self._queue.close(job, result, now)
        for doomed in group.ended(job):
            doomed.membership.round = (
                DISOWNED  # Like those with no record, it is free to run if its ancestor is run again.
            )
            self._close(group, doomed, group.doom(doomed.membership.place), now)


def _parent_names(group: Group, place: int) -> str:
    """As under DAGMan, a list that would be very long is left empty."""
    edges = (group.frontier.edges[edge] for edge in group.frontier.incoming[place])
    parents = islice((parent for edge in edges for parent in edge.parents), _LONGEST_PARENT_NAMES)
    names = ",".join(group.node(parent).key for parent in dict.fromkeys(parents))
    return names if len(names) < _LONGEST_PARENT_NAMES else ""


def _environment(group: Group) -> dict[str, str]:
    return group.plan.environment if isinstance(group.plan, Graph) else {}


def _submitter(group: Group) -> Submitter:
    """A script may write any file, so a node that may follow one counts as submitted when its turn comes."""
    plan = group.plan
    assert isinstance(plan, Graph)
    submitted = time.time() if group.has_scripts or not plan.submitted else plan.submitted
    return Submitter(plan.environment, plan.umask, plan.soft_limits, submitted)


def _returned(result: Result) -> int:
    """DAGMan's `$RETURN`."""
    if result.state is State.DONE:
        return 0
    if result.code == Code.SIGNAL and result.exit_code:
        return 128 - result.exit_code
    return result.exit_code or (_NOT_SUBMITTED if result.code == Code.REFUSED else _REMOVED)
