"""Checking a job before it is queued: is it well formed, and could anything ever run it?"""

import re
from itertools import pairwise
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import replace

import jdl
from jdl.cycles import describe_cycle, find_cycle
from jdl.groups import MAX_NESTING, MAX_SWEEP, Column, Graph, Run, Sweep
from jdl.slurm.site_choice import has_any
from jdl.templates import first_jobs
from muster.errors import BrokerAway, ConfigError, InvalidJob, MusterError, NoRoom, NotAuthorized, Refused, Unreachable
from muster.messages.agent import Admission, GroupSpec
from muster.messages.broker import LONGEST_AD, Demand, Matches
from muster.messages.work import Work
from muster.rpc.wire import encode
from muster.submission.settings import read_settings
from muster_agent.links.broker import BrokerLink
from muster_agent.resource_selection import ResourceSelection

_LARGEST_JOB = 4 << 20
_VARIABLE = re.compile(r"[^=\0]+")


def validate(job: jdl.JobDescription, selection: ResourceSelection) -> Demand:
    """Readers of job files check all this, with better messages; but anyone can build a description."""
    fields = msgspec.structs.astuple(job)
    texts = (*fields, *job.argv, *job.output_sandbox, *job.environment.values(), *job.output_destinations.values())
    if any(isinstance(text, str) and "\0" in text for text in texts):
        raise InvalidJob("a command, a file name or a variable holds a NUL character")
    for name in job.environment:
        if not _VARIABLE.fullmatch(name):
            raise InvalidJob(f"{name!r} cannot be the name of an environment variable")
    for name in job.output_sandbox:
        if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise InvalidJob(f'the output "{name}" must lie in the job\'s folder; give a relative name without ".."')
    if job.container_image:
        from muster.submission import container_image  # Few jobs need what it loads.

        container_image.check(job)
    try:
        demand = selection.demand(job)
    except jdl.JDLError as error:
        raise InvalidJob(f"an attribute is not an expression: {error.message}") from None
    if len(demand.ad) > LONGEST_AD:
        raise InvalidJob(f"Requirements, Rank and the attributes they read may have {LONGEST_AD} characters in all")
    return demand


def validate_group(spec: GroupSpec, depth: int = 1) -> None:
    if depth > MAX_NESTING or spec.size > MAX_SWEEP:
        raise InvalidJob(f"a group may have {MAX_SWEEP:,} members, and groups may be nested {MAX_NESTING} deep")
    if isinstance(spec, Sweep):
        for run in spec.runs:
            _validate_run(run)
        texts = [value for run in spec.runs for column in run.columns for value in (column.lines, *column.values)]
        if spec.is_array:
            _validate_array(spec)
    else:
        _validate_graph(spec)
        if spec.settings:
            read_settings(spec.settings)
        scripts = [script for node in spec.nodes for script in (node.pre, node.post) if script]
        texts = [word for script in scripts for word in (*script.argv, script.log)]
        texts += [*(node.folder for node in spec.nodes), *spec.environment.values()]
        for inner in (node.group for node in spec.nodes if node.group):
            validate_group(inner, depth + 1)
    if any("\0" in text for text in texts):
        raise InvalidJob("a parameter, a script or a variable holds a NUL character")


def _validate_run(run: Run[Work]) -> None:
    if len(run.template.member_inputs) not in (0, run.count):
        raise InvalidJob("a sweep must list inputs for each of its members, or for none")
    if not all(column.lines.endswith("\n") for column in run.columns if column.lines):
        raise InvalidJob("a sweep's last value lacks its newline")


def _validate_array(array: Sweep[Work]) -> None:
    column = array.runs[0].columns[0] if array.runs[0].columns else Column(lines="\n")
    numbers = [int(each) if re.fullmatch("0|[1-9][0-9]{0,17}", each) else -1 for each in column.values]
    is_rising = all(a < b for a, b in pairwise([-1, *numbers])) and column.start >= 0 and column.step > 0
    is_simple = not (array.runs[1:] or column.lines or column.width) and column.stride == 1
    if not (is_rising and is_simple and array.size == (len(numbers) or column.length)):
        raise InvalidJob("an array needs one number for each member, in rising order")


def _validate_graph(graph: Graph[Work]) -> None:
    nodes = graph.nodes
    if len({node.key for node in nodes} - {".", ".."}) != len(nodes):
        raise InvalidJob('the nodes of a group need names of their own, other than "." and ".."')
    if not all(node.folder for node in nodes if node.pre or node.post or node.deferred):
        raise InvalidJob("a node with a script or a file needs a folder")
    if not all(map(_VARIABLE.fullmatch, graph.environment)):
        raise InvalidJob("a variable for a DAG's scripts has an impossible name")
    linked = {place for edges in graph.edges for place in (*edges.parents, *edges.children)}
    if any(place >= len(nodes) for place in linked | {each.node for node in nodes for each in node.imports}):
        raise InvalidJob("a dependency names a node that the DAG does not have")
    if sum(node.final for node in nodes) > 1 or any(nodes[place].final for place in linked):
        raise InvalidJob("a DAG may have one FINAL node, with no parents and no children")
    if cycle := find_cycle(len(nodes), graph.edges):
        raise InvalidJob(describe_cycle([nodes[place].key for place in cycle[0]]))


def _require_storable(body: Work | GroupSpec) -> None:
    """JSON has no infinity and no NaN. A record that could not be read back would keep the agent from starting."""
    if isinstance(body, Sweep):  # Its columns may be large, and hold only text and whole numbers.
        body = replace(body, runs=tuple(replace(run, columns=()) for run in body.runs))
    try:
        msgspec.json.decode(msgspec.json.encode(body), type=Work if isinstance(body, Work) else GroupSpec)
    except msgspec.ValidationError as error:
        raise InvalidJob(f"a description has a value that cannot be stored: {error}") from None


async def admit_node(body: Work | GroupSpec, selection: ResourceSelection, broker: BrokerLink) -> None:
    """Refuse a DAG's node only for a fault of its own, as nobody is there to try again."""
    try:
        encode(body)
        await admit_bodies([body], Admission.PLAUSIBLE, selection, broker, outage=MusterError)
    except UnicodeEncodeError as error:
        raise InvalidJob(f"{error.object!r} is not valid UTF-8; convert or rename it") from None
    except (ConfigError, NoRoom, NotAuthorized, Unreachable):
        for work in first_jobs(body):
            validate(work.description, selection)


async def admit_bodies(
    bodies: list[Work | GroupSpec],
    admission: Admission,
    selection: ResourceSelection,
    broker: BrokerLink,
    outage: type[MusterError] = BrokerAway,
) -> list[str]:
    """As `admit`, with one warning for each job or group."""
    for spec in (body for body in bodies if not isinstance(body, Work)):
        validate_group(spec)
    for body in bodies:
        _require_storable(body)
    try:
        jobs = [list(first_jobs(body)) for body in bodies]
    except msgspec.ValidationError as error:
        raise InvalidJob(f"a sweep's parameters make an invalid description: {error}") from None
    if any(len(encode(replace(work, member_inputs=()))) > _LARGEST_JOB for each in jobs for work in each):
        raise InvalidJob(f"a job's description and its list of files may have {_LARGEST_JOB >> 20} MB at most")
    descriptions = [work.description for each in jobs for work in each]
    warnings = iter(await admit(descriptions, admission, selection, broker, outage))
    return [max((next(warnings) for _ in each), key=bool, default="") for each in jobs]


async def admit(
    jobs: list[jdl.JobDescription],
    admission: Admission,
    selection: ResourceSelection,
    broker: BrokerLink,
    outage: type[MusterError] = BrokerAway,
) -> list[str]:
    """A warning for each job, or an empty string. Raises if any job is refused.

    If the broker fails with an `outage`, a job that need not be matched now is let in to wait.
    """
    for job in jobs:
        if job.via and (own_id := broker.scheduler_id) in job.via:
            raise Refused(
                f"{job.name or job.executable} has come back to a scheduler that passed it on, in a cycle: "
                f"{' -> '.join((*job.via, own_id))}. Give one of them a site that runs jobs itself"
            )
    # The load that was last announced may be half a second old, enough to mislead an MPI job or a Rank.
    await broker.refresh(load_too=any(job.mpi or "rank" in job.attributes for job in jobs))
    demands = [validate(job, selection) for job in jobs]
    warnings: dict[Demand, str] = {}
    answers: dict[Demand, Matches] = {}
    away = ""
    for job, demand in zip(jobs, demands, strict=True):
        if demand in warnings or admission is Admission.ANY:
            continue
        try:
            answer = selection.answers.get(demand)
            if answer is None and not away:
                answer = await broker.match(selection.new_question(demand))
        except outage as error:
            if admission is Admission.MATCHED:
                raise
            away = f"it will wait, as {error}"
        if answer is None:
            warnings[demand] = away
        elif answer.oversized or (answer.hopeless and admission is Admission.MATCHED):
            raise Refused(
                f"{job.name or job.executable} can never run: {answer.obstacle}{selection.site_problems()}. "
                "Change the job, or the sites in muster.toml; `muster resources` lists them"
            )
        else:
            warnings[demand] = f"it will wait until the sites change: {answer.obstacle}" if answer.hopeless else ""
            answers[demand] = answer
    # An sbatch script has been warned of its partition as it was read.
    cases = [(demand, () if job.slurm else job.partitions) for job, demand in zip(jobs, demands, strict=True)]
    unlisted = {
        (demand, names): _unlisted_partitions(names, answers[demand], selection)
        for demand, names in set(cases)
        if names and demand in answers
    }
    return [warnings.get(demand) or unlisted.get((demand, names), "") for demand, names in cases]


def _unlisted_partitions(names: tuple[str, ...], answer: Matches, selection: ResourceSelection) -> str:
    """A warning, if no site that the job could use lists any of them."""
    matched = {name for each in answer.sets for name in each.resources}
    sites = [site for site in selection.sites.values() if site.name in matched or not matched]
    lists_one = has_any("Partition", set(",".join(names).lower().split(",")))
    if any(lists_one(jdl.parse(site.ad)) for site in sites):
        return ""
    return (
        f"its Partitions are ignored, as no site that it could use lists {' or '.join(names)}; "
        "add one to a site's `queue` in muster.toml"
    )
