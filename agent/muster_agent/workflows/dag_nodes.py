"""A member's way through its node, as DAGMan defines it: PRE script, body, POST script, and retries."""

import time
from itertools import islice

import msgspec
from msgspec.structs import replace

from jdl.groups import MAX_NESTING, Graph, Script, Sweep
from muster.errors import InvalidJob
from muster.events import Kind
from muster.messages.agent import Action, GroupSpec
from muster.messages.work import Inheritance, Producer, Work
from muster.states import Code, State
from muster.submission.settings import amended
from muster.submission.submitter import Submitter
from muster_agent.job_commander import CANCELLED
from muster_agent.model import FIRST_MEMBER, Job, Prepare, Result, Retries, RunScript, Stage, StopScript
from muster_agent.queue_handler import QueueHandler, folder_of, starts_held, usage_details
from muster_agent.workflows.group import VOID_ROUND, Group
from muster_agent.workflows.registry import GroupRegistry

# What DAGMan reports in place of an exit code.
_NOT_SUBMITTED, _REMOVED = -1001, -1002
_OK, _NODES_FAILED, _ABORTED, _CANCELLED = "0", "2", "3", "4"
_FIRST_CLUSTER = 1_000_000
_LONGEST_PARENT_NAMES = 2000


class DagNodes:
    def __init__(self, queue: QueueHandler, groups: GroupRegistry) -> None:
        self._queue = queue
        self._groups = groups
        queue.member_ended = self._body_ended
        for job in queue.active.values():
            if job.membership.stage in (Stage.PRE, Stage.POST):
                queue.changes.node_tasks.append(self._script_task(job))
            elif job.membership.stage is Stage.PREPARE:
                queue.changes.node_tasks.append(self._preparation(job))

    def start(self, group: Group, job: Job, now: float) -> None:
        group.member_started(job)
        self._queue.activate(job, now)
        if group.node(job.membership.place).pre:
            self._run_script(job, Stage.PRE, now)
        else:
            self._prepare(group, job, now)

    def prepare_again(self, group: Group, job: Job, now: float) -> None:
        reason = job.status.reason, job.status.reason_code
        self._prepare(group, job, now)
        if job.is_program and not job.state.ended:
            job.set_reason(*reason)

    def interrupt(self, job: Job, result: Result, now: float) -> None:
        """End a member that is not at its body."""
        if job.membership.stage in (Stage.PRE, Stage.POST):
            self._queue.changes.node_tasks.append(StopScript(job.id, job.membership.step))
        self._close(self._groups.above(job), job, result, now)

    def awaiting(self, number: int, step: int) -> Job | None:
        """The member that still wants the result of a node task."""
        job = self._queue.active.get(number)
        has_task = job and job.membership.stage not in (Stage.EARLY, Stage.BODY)
        return job if job and has_task and job.membership.step == step else None

    # Scripts.

    def _script(self, job: Job) -> Script:
        node = self._groups.above(job).node(job.membership.place)
        script = node.pre if job.membership.stage is Stage.PRE else node.post
        assert script
        return script

    def _run_script(self, job: Job, stage: Stage, now: float, delay: float = 0) -> None:
        job.membership.stage, job.membership.step, job.status.ended_at = stage, job.membership.step + 1, None
        task = self._script_task(job, delay)
        self._queue.changes.node_tasks.append(task)
        self._queue.log(job, Kind.SCRIPT_STARTED, now, script=stage.name, command=" ".join(task.argv))
        reason = f"its {stage.name} script " + (f"runs again after {delay:g} s" if delay else "runs")
        if stage is Stage.POST:
            self._queue.move(job, State.RUNNING, reason, Code.SCRIPT)
        else:
            self._note(job, reason, Code.SCRIPT)

    def _note(self, job: Job, reason: str = "", code: str = "") -> None:
        if job.state is State.WAITING:
            job.set_reason(reason, code)
        self._queue.save(job)

    def _script_task(self, job: Job, delay: float = 0) -> RunScript:
        group, script = self._groups.above(job), self._script(job)
        node, macros = group.node(job.membership.place), self._macros(group, job)
        counts, last_process = (job.tally.ended, job.tally.size - 1) if job.tally else ({}, 0)
        macros |= {"NODE": node.key, "JOBID": f"{macros['Cluster']}.{last_process}", "CLUSTERID": macros["Cluster"]}
        macros |= {"DAGID": macros["DAGManJobId"], "NODE_COUNT": str(group.tally.size)}
        macros["DONE_COUNT"] = str(group.tally.ended.get(State.DONE, 0))
        if result := job.membership.body_result:
            macros["RETURN"], macros["SUCCESS"] = str(_returned(result)), str(result.state is State.DONE)
            macros["PRE_SCRIPT_RETURN"] = "0" if node.pre else "-1"
            macros["JOB_COUNT"] = str(job.tally.size if job.tally else 1)
            macros["JOB_ABORT_COUNT"] = str(counts.get(State.ABORTED, 0) + counts.get(State.CANCELLED, 0))
        values = {f"${name.upper()}": value for name, value in macros.items()}
        argv = (script.argv[0], *(values.get(word.upper(), word) for word in script.argv[1:]))
        submitter, folder = _submitter(group), folder_of(node)
        environment, umask = dict(submitter.environment), submitter.umask
        return RunScript(job.id, job.membership.step, argv, folder, environment, script.log, delay, umask)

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

    def script_ended(self, job: Job, code: int, last_line: str, now: float) -> None:
        group, script = self._groups.above(job), self._script(job)
        stage, body = job.membership.stage, job.membership.body_result
        self._queue.log(job, Kind.SCRIPT_ENDED, now, script=stage.name, exit_code=code, output=last_line or None)
        if code == script.defer_code:
            self._run_script(job, stage, now, script.defer_seconds)
        elif stage is Stage.PRE and code == group.node(job.membership.place).pre_skip:
            self._close(group, job, Result(State.DONE, "its PRE script skipped it"), now)
        elif code:
            reason = f"its {stage.name} script ended with code {code}" + (f": {last_line}" if last_line else "")
            if body and body.state is not State.DONE:
                # What never started has not failed.
                state = State.FAILED if job.status.attempts or job.tally else body.state
                self._conclude(group, job, Result(state, f"{body.reason}; then {reason}", body.code, code), now, code)
            else:
                self._conclude(group, job, Result(State.FAILED, reason, Code.SCRIPT_FAILED, code), now, code)
        elif stage is Stage.PRE:
            self._prepare(group, job, now)
        else:
            if body and body.state is not State.DONE and body.reason:
                body = Result(State.DONE, f"its POST script accepted this: {body.reason}")
            self._conclude(group, job, replace(body or Result(State.DONE), state=State.DONE, exit_code=0), now)

    # The body.

    def _prepare(self, group: Group, job: Job, now: float) -> None:
        node = group.node(place := job.membership.place)
        if isinstance(group.spec, Sweep):
            try:
                filled = group.filled(place)
                work = self._queue.works.note_template(job, filled) if group.has_template(place) else filled.work
                self._begin(job, work, now)
            except msgspec.ValidationError as error:
                self.refused(job, f"its parameters make an invalid description: {error}", now)
        elif node.deferred or ((node.job or node.group) and (node.imports or self._parents(group, place))):
            job.membership.stage, job.membership.step = Stage.PREPARE, job.membership.step + 1
            self._queue.changes.node_tasks.append(self._preparation(job))
            self._note(job, "its inputs are being gathered")
        else:
            self._begin(job, node.job or node.group, now)

    def _preparation(self, job: Job) -> Prepare:
        group = self._groups.above(job)
        node, macros = group.node(place := job.membership.place), self._macros(group, job)
        macros["DAG_PARENT_NAMES"] = _parent_names(group, place)
        node = replace(node, folder=folder_of(node))
        return Prepare(job.id, job.membership.step, node, macros, self.inheritance(group, place), _submitter(group))

    def inheritance(self, group: Group, place: int) -> Inheritance:
        imports = group.node(place).imports
        producers = {node: self._producers(group, node) for node in {each.node for each in imports}}
        return Inheritance(self._parents(group, place), tuple((each.pattern, producers[each.node]) for each in imports))

    def _parents(self, group: Group, place: int) -> tuple[Producer, ...]:
        """The attempts of a node's parents that may have outputs."""
        known = group.producers if group.ready_nodes.free(place) else {}  # An unfinished parent may yet run again.
        for edge in (edges := group.ready_nodes.incoming[place]):
            if edge not in known:
                parents = group.ready_nodes.edges[edge].parents
                known[edge] = tuple(each for n in parents for each in self._producers(group, n))
        if len(edges) == 1:
            return known[edges[0]]
        return tuple(dict.fromkeys(each for edge in edges for each in known[edge]))

    def _producers(self, group: Group, place: int) -> tuple[Producer, ...]:
        member, prefix = group.member(place), f"{group.job.known_as}."
        jobs = [member] if member.is_ahead or (member.is_program and member.id in self._queue.active) else None
        jobs = jobs or list(self._groups.programs(member))
        return tuple(filter(None, (self._queue.producer(job, job.known_as.removeprefix(prefix)) for job in jobs)))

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
        group = self._groups.above(job)
        if body and isinstance(group.spec, Graph) and starts_held(body) and job.state is not State.HELD:
            self._queue.hold_for_user(job, now)
        if body is None:
            self._body_ended(job, Result(State.DONE, exit_code=0), now)
        elif isinstance(body, Work):
            self._enter(job, body, now)
        else:
            # The jobs of one submit file stand or fall together; a sub-DAG goes on where it stopped.
            cluster = isinstance(body, Sweep) and group.node(job.membership.place).deferred is not None
            tally = self._groups.open(job, body, afresh=cluster and job.membership.node_retries > 0)
            tally.held, tally.fails_fast = job.state is State.HELD, cluster

    def _enter(self, job: Job, work: Work, now: float) -> None:
        try:
            work = as_modified(work, job)
        except InvalidJob as error:
            self.refused(job, f"what was modified does not fit it: {error}", now)
        else:
            self._queue.enter(job, work)

    def _body_ended(self, job: Job, result: Result, now: float) -> None:
        group, place = self._groups.above(job), job.membership.place
        stop_result, post = None if place == group.final else group.tally.stop_result, group.node(place).post
        if stop_result or result.state is State.CANCELLED or job.control.intent is Action.CANCEL:
            # It may have ended by itself before it could be stopped; but it is not done without its POST script.
            if (post and result.state is not State.ABORTED) or (stop_result and result.state is State.CANCELLED):
                result = stop_result or CANCELLED
            self._close(group, job, result, now)
        elif post:
            job.control.intent = None
            job.membership.body_result = result
            self._run_script(job, Stage.POST, now)
        else:
            self._conclude(group, job, result, now)

    # The end.

    def _conclude(self, group: Group, job: Job, result: Result, now: float, value: int = 0) -> None:
        """`value` is the exit code of the script that decided, if one did."""
        node, value = group.node(job.membership.place), value or _returned(result)
        retried = job.membership.node_retries
        if value == node.abort_on:
            self._close(group, job, result, now)
            code = value if node.abort_return is None else node.abort_return
            reason = f"node {node.key} aborted the DAG with code {value}"
            group_result = Result(State.FAILED if code else State.DONE, reason, Code.GROUP_ABORTED, code)
            group.stop(Result(State.ABORTED, reason, Code.GROUP_ABORTED), group_result)
        elif result.state is not State.DONE and retried < node.retries and value != node.unless_exit:
            self._retry(group, job, f"retry {retried + 1} of {node.retries}: {result.reason}", now)
        else:
            self._close(group, job, result, now)
            if group.tally.fails_fast and result.state is not State.DONE:
                stop_result = Result(State.ABORTED, f"{job.known_as} did not succeed", Code.GROUP_ABORTED)
                group.stop(stop_result, replace(result, reason=job.summary))

    def _retry(self, group: Group, job: Job, reason: str, now: float) -> None:
        job.membership.stage, job.membership.body_result = Stage.EARLY, None
        job.membership.node_retries += 1
        job.status.ended_at, job.retries = None, Retries()
        self._queue.log(job, Kind.RESUBMISSION, now, result="WILLRESUB", reason=reason, **usage_details(job))
        if job.state is not State.HELD:
            self._queue.move(job, State.WAITING, reason, Code.RESUBMITTED)
        self._queue.dirty_groups[group.job.id] = None
        self._queue.save(job)
        group.member_stopped(job)
        group.enqueue(job.membership.place)

    def _close(self, group: Group, job: Job, result: Result, now: float) -> None:
        job.membership.body_result = None
        self._queue.close(job, result, now)
        for blocked in group.ended(job):
            # Like a member with no record, it is free to run if its ancestor is run again.
            blocked.membership.round = VOID_ROUND
            self._close(group, blocked, group.blocked_result(blocked.membership.place), now)
        for place in sorted(group.returned & group.ready_nodes.blocked.keys()) if group.returned else ():
            group.returned.remove(place)
            end = group.blocked_result(place)
            self._queue.log(
                group.member(place), Kind.DONE, now, state=end.state.value, reason=end.reason, code=end.code
            )


def as_modified(work: Work, job: Job) -> Work:
    """Raises `InvalidJob`."""
    settings = job.control.modifications
    return replace(work, description=amended(work.description, settings)) if settings else work


def _parent_names(group: Group, place: int) -> str:
    """As under DAGMan, a list that would be very long is left empty."""
    edges = (group.ready_nodes.edges[edge] for edge in group.ready_nodes.incoming[place])
    parents = islice((parent for edge in edges for parent in edge.parents), _LONGEST_PARENT_NAMES)
    names = ",".join(group.node(parent).key for parent in dict.fromkeys(parents))
    return names if len(names) < _LONGEST_PARENT_NAMES else ""


def _submitter(group: Group) -> Submitter:
    """A script may write any file, so a node that may follow one counts as submitted when it starts."""
    spec = group.spec
    assert isinstance(spec, Graph)
    submitted = time.time() if group.has_scripts or not spec.submitted else spec.submitted
    return Submitter(spec.environment, spec.umask, spec.soft_limits, submitted)


def _returned(result: Result) -> int:
    """DAGMan's `$RETURN`."""
    if result.state is State.DONE:
        return 0
    if result.code == Code.SIGNAL and result.exit_code:
        return 128 - result.exit_code
    return result.exit_code or (_NOT_SUBMITTED if result.code == Code.REFUSED else _REMOVED)
