"""What a submit description asks of a site: CPUs, memory, time, and its own expressions."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jdl import description as types
from jdl.classad.evaluator import ClassAd
from jdl.classad.functions import FUNCTIONS
from jdl.classad.parser import parse_expression
from jdl.classad.scoping import scoped
from jdl.classad.syntax import IDENTIFIER, OTHER_SCOPES, OWN_SCOPES, Call, Reference, walk
from jdl.classad.values import Value
from jdl.condor import site_values
from jdl.condor.commands import Commands, Given
from jdl.condor.functions import value_of
from jdl.condor.words import unquoted
from jdl.errors import JDLError, quoted, suggestion
from jdl.glite import converters
from jdl.glite.attributes import BY_NAME
from jdl.glite.reader import RANK_PATIENCE

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([KMGT])(?:i?B)?|(B))?", re.IGNORECASE)
_NOW = re.compile(r"\b(?:MY\.)?(?:CurrentTime|QDate)\b", re.IGNORECASE)
_MEGABYTES = {"b": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
_SITE_NAMES = {"cpus": "CPUsPerNode", "totalcpus": "CPUsPerNode", "totalmemory": "Memory", "machine": "Name"}
"""What a site's ad calls the attributes of an HTCondor machine, where the two differ."""
_PUBLISHED = {"name", "kind", "opsys", "arch", "memory", "freecpus", "cpuspernode", "waitingjobs", "gpus"}
_PUBLISHED |= {"mpi", "mpibuilds", "closestorage", "maxwalltime"}
_PUBLISHED |= {"hascontainer", "hassingularity", "hasapptainer", "containerruntime"}
_SITE_CONSTANTS = {"hasfiletransfer": "true"}
_RUNS_IMAGES = re.compile(
    r"has_?(singularity|apptainer|container|docker(url)?|sif|sandboximage)|singularity_can_use_\w+"
)
"""What pools call a machine's ability to run an image. Every site that a job with an image matches has it."""
_BEFORE_ANY_RUN = dict.fromkeys(("NumJobStarts", "NumJobCompletions", "NumRestarts", "NumSystemHolds"), "0")
_POOL_TIMES = {"maxruntime": 1, "requestruntime": 1, "requestwalltime": 1, "maxwalltimemins": 60}
"""How the pools of CERN, DESY, KIT and CMS have a job state its time, and the seconds in the unit of each."""
_FLAVOUR_MINUTES = {
    "espresso": 20,
    "microcentury": 60,
    "longlunch": 120,
    "workday": 480,
    "tomorrow": 1440,
    "testmatch": 4320,
    "nextweek": 10080,
}

_gpus = converters.number(types.GPUs)
_megabytes = converters.number(types.Megabytes)
_seconds = converters.number(types.TimeLimit)


def resources(
    commands: Commands, universe: str, job_ad: Mapping[str, str], from_site: Mapping[str, str]
) -> dict[str, Any]:
    """The fields of a `JobDescription` that say what the job needs, with its `attributes`."""
    attributes = {name: _expression(given) for name, given in commands.attributes.items() if given.value}

    def value(text: str) -> Value:
        plain = value_of(text)  # Raises if the text is no expression.
        if not IDENTIFIER.search(text):
            return plain
        known = {**_BEFORE_ANY_RUN, **job_ad, **_requests(commands), **attributes}
        ad = ClassAd.from_values({name: parse_expression(each) for name, each in known.items()})
        return ad.evaluate_expression(parse_expression(text))

    def megabytes(text: str) -> float | None:
        amount = value(text) if (size := _size(text)) is None else size
        if amount == 0 or text.lower() == "undefined":
            return None
        return _megabytes(math.ceil(amount) if isinstance(amount, float) and math.isfinite(amount) else amount)

    cpus = commands.get("request_cpus", lambda text: converters.count(value(text))) or 1
    fields: dict[str, Any] = {"cpu_number": cpus, "memory": commands.get("request_memory", megabytes)}
    fields["gpus"] = (
        commands.get("request_gpus", lambda text: 0 if text.lower() == "undefined" else _gpus(value(text))) or 0
    )
    fields["start_time"] = commands.get(
        "deferral_time", lambda text: converters.start_time(value(_NOW.sub("time()", text)))
    )
    output_limit = commands.get("max_transfer_output_mb", lambda text: converters.output_megabytes(value(text)))
    fields["output_limit"] = None if output_limit is converters.UNSTATED else output_limit
    limits = ("allowed_execute_duration", "allowed_job_duration")
    times = [commands.get(name, lambda text: _seconds(value(text))) for name in limits]
    fields["wall_time"] = min(filter(None, [*times, _pool_time(commands, value)]), default=None)
    if universe in ("parallel", "mpi"):
        if not (ranks := commands.get("machine_count", lambda text: converters.count(value(text)))):
            raise commands.error("universe", "= parallel needs machine_count, the number of processes; add it")
        fields |= {"mpi": True, "same_site": True, "cpu_number": ranks, "cpus_per_rank": cpus}
        fields["setup"] = f"export _CONDOR_NPROCS={ranks} _CONDOR_PROCNO=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}"
    elif commands.text("machine_count") not in ("", "1"):
        commands.warn("machine_count", "has no effect without universe = parallel")

    attributes |= {"cpunumber": str(fields["cpu_number"]), "requestcpus": str(cpus)}
    attributes["requestmemory"] = str(fields["memory"] or 0)
    if fields["gpus"]:
        attributes["requestgpus"] = str(fields["gpus"])
    for command in ("requirements", "rank"):
        if commands.text(command):
            _add_for_sites(commands, command, job_ad, attributes)
    if "rank" in attributes:
        fields["rank_patience"] = RANK_PATIENCE
    if universe in ("local", "scheduler"):
        # Their requirements are about the submitter's queue, not about a machine.
        if commands.text("requirements"):
            commands.warn("requirements", f"has no effect in the {universe} universe")
        attributes["requirements"] = 'other.Kind == "local"'
    if conditions := [*site_values.conditions(from_site, attributes, job_ad)]:
        stated = [f"({attributes['requirements']})"] if "requirements" in attributes else []
        attributes["requirements"] = str(
            scoped(parse_expression(" && ".join(stated + conditions)), attributes, BY_NAME)
        )
    return fields | {"attributes": attributes}


def _size(text: str) -> float | None:
    """The size in megabytes, if the text is a number with or without a unit."""
    size = _SIZE.fullmatch(unquoted(text))
    return float(size[1]) * _MEGABYTES[(size[2] or size[3] or "m").lower()] if size else None


def _requests(commands: Commands) -> dict[str, str]:
    """The attributes through which one request reads another, as in `request_memory = 1000 * RequestCpus`."""
    requests = {"RequestCpus": "1"}
    for command in ("request_cpus", "request_gpus", "request_memory"):
        text, name = commands.text(command), command.title().replace("_", "")
        if command == "request_memory" and (size := _size(text)) is not None:
            requests[name] = str(math.ceil(size))
        elif text:
            requests[name] = _expression(commands.given[command])
    return requests


def _pool_time(commands: Commands, value: Callable[[str], Value]) -> float | None:
    """The time limit in a pool's own attribute. Without it, a job of days would get a cluster's default."""
    for key in (*_POOL_TIMES, "jobflavour"):
        if not (given := commands.attributes.get(key)) or not given.value:
            continue
        with suppress(converters.InvalidValue, KeyError):
            if key == "jobflavour":
                return _seconds(60 * _FLAVOUR_MINUTES[unquoted(given.value).lower()])
            return _seconds(_POOL_TIMES[key] * _seconds(value(given.value)))
        commands.warn_of(given, "gives no time that Muster knows; set allowed_execute_duration, in seconds")
    return None


@lru_cache(maxsize=256)
def _normal_form(text: str) -> str:
    return str(parse_expression(text))


def _expression(given: Given) -> str:
    try:
        return _normal_form(given.value)
    except JDLError as error:
        raise given.line.error(f"{given.name} is not a ClassAd expression: {error.message}") from None


def _add_for_sites(commands: Commands, command: str, job_ad: Mapping[str, str], attributes: dict[str, str]) -> None:
    """Restate an expression about an HTCondor machine, and the job's attributes that it reads, as about a site."""
    attributes[command] = _expression(commands.given[command])
    implied = {name.lower(): text for name, text in {**_BEFORE_ANY_RUN, **job_ad}.items()}
    unpublished: dict[str, None] = {}
    pending = [command]
    for name in pending:
        expression = parse_expression(attributes[name])
        for node in walk(expression):
            if isinstance(node, Call) and node.name.lower() not in FUNCTIONS:
                advice = suggestion(node.name, (function.name for function in FUNCTIONS.values()))
                raise commands.error(command, f"calls the unknown function {quoted(node.name)}{advice}")
            if not isinstance(node, Reference):
                continue
            key = node.name.lower()
            if node.scope not in OTHER_SCOPES and (key in attributes or key in implied):
                if key not in attributes:
                    attributes[key] = implied[key]
                elif key in commands.attributes and key not in pending:
                    pending.append(key)
            elif node.scope in OWN_SCOPES:
                continue
            elif key in _SITE_CONSTANTS:
                node.scope, attributes[key] = "", _SITE_CONSTANTS[key]
            elif commands.has_image and _RUNS_IMAGES.fullmatch(key):
                node.scope, attributes[key] = "", "true"
            elif key in _SITE_NAMES:
                node.scope, node.name = "other", _SITE_NAMES[key]
            elif key not in _PUBLISHED and not key.startswith("glue"):
                unpublished[node.name] = None
        attributes[name] = str(scoped(expression, attributes, BY_NAME))  # `muster modify` may give the job a Memory.
    if unpublished:
        names = ", ".join(map(quoted, [*unpublished][:10]))
        commands.warn(command, f"reads {names}, which a site has only if its `attributes` in muster.toml say so")
