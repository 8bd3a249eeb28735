"""From the commands of one queued job to its description."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any, Final

import msgspec

from jdl import description as types
from jdl import images, notify_targets
from jdl.classad.syntax import literal
from jdl.condor import containers, site_values, words
from jdl.condor.commands import IGNORED, Commands, truth
from jdl.condor.exit_policy import exit_policy
from jdl.condor.functions import value_of
from jdl.condor.lines import refusal
from jdl.condor.resources import resources
from jdl.condor.transfer import Transfer
from jdl.description import JobDescription
from jdl.errors import Source
from jdl.glite import converters
from jdl.reading import Reading
from jdl.templates import OWN_ID

RANK: Final = "mstr0node"
"""Stands for `$(Node)`, which differs among the processes of a parallel job."""

_UNIVERSES = {"vanilla": 5, "local": 12, "scheduler": 7, "parallel": 11, "mpi": 11, "standard": 5}
_UNIVERSES |= dict.fromkeys(containers.UNIVERSES, _UNIVERSES["vanilla"])
_OTHER_UNIVERSES = {
    "java": "use the vanilla universe, with a script that runs java",
    "vm": "run the program itself in the vanilla universe",
    "grid": "add that cluster with `muster site add`, and use the vanilla universe",
    "globus": "add that cluster with `muster site add`, and use the vanilla universe",
}
_MPI_SCRIPTS = {"openmpiscript": "openmpi", "mp1script": "mpich", "mp2script": "mpich"}
"""HTCondor's scripts for starting MPI, which Muster does itself. Their first argument is the program."""
_FILLED_AT_SITE = ("executable", "shell", "arguments", "environment", "transfer_input_files", "remote_initialdir")
_ORIGINS = {
    "executable": "executable",
    "container_image": "container_image",
    "stdin": "input",
    "input_sandbox": "transfer_input_files",
    "output_sandbox": "transfer_output_files",
    "output_destinations": "transfer_output_remaps",
    "notify": "notify_user",
    "start_time": "deferral_time",
    "proxy": "x509userproxy",
    "token_file": "scitokens_file",
}

_priority = converters.number(types.Priority)


def read_job(commands: Commands, job_ad: dict[str, str], folder: Path, source: Source) -> Reading:
    """Warnings go to `Macros.warnings`, which gathers them for the whole file."""
    universe = _universe(commands)
    commands.check()
    job_ad = job_ad | {"JobUniverse": str(_UNIVERSES[universe or "vanilla"])}
    needed = _site_values(commands)
    fields = resources(commands, universe, job_ad, needed)
    fields |= exit_policy(commands, fields["attributes"])
    _fill_rank(commands, is_parallel="mpi" in fields)
    executable, argv = _command_line(commands)
    if "mpi" in fields and argv and (flavour := _MPI_SCRIPTS.get(posixpath.basename(executable))):
        fields["flavour"], executable = flavour, argv.pop(0) or executable
    initial = words.unquoted(commands.text("initialdir"))
    if OWN_ID in initial:
        raise commands.error("initialdir", "must exist before the job has a number; leave $(Cluster) out of it")
    transfer = Transfer(commands, folder, initial)
    fields |= transfer.fields(executable, runs_here=universe in ("local", "scheduler"))
    if container := containers.container(commands, universe):
        fields = containers.with_image_apart(fields | container)
    if transfer.chosen_at_site:
        job_ad["TransferInput"] = literal(",".join(transfer.chosen_at_site))
    copied, stated = _copied_variables(commands), commands.get("environment", words.environment) or {}
    job = JobDescription(
        **fields,
        **_credentials(commands),
        argv=tuple(argv),
        notify=_mail(commands),
        name=words.unquoted(commands.text("batch_name") or commands.text("description")),
        environment={name: value.replace("$", "$$") for name, value in (copied | stated).items()},
        working_directory=commands.text("remote_initialdir").replace("$", "$$") or None,
        priority=int(commands.get("priority", lambda text: _priority(value_of(text))) or 0),
        starts_held=commands.flag("hold", False),
        htcondor_ad=job_ad,
        site_values=needed,
    )
    texts = (given.value for given in (*commands.given.values(), *commands.attributes.values()))
    if any(OWN_ID in text for text in (*texts, *job_ad.values(), *needed.values())):
        job = msgspec.structs.replace(job, numbered=OWN_ID.encode() in msgspec.json.encode(job))
    lines = {field: commands.given[name].line for field, name in _ORIGINS.items() if name in commands.given}
    offsets = {field: line.offset for field, line in lines.items() if line.source is source}
    return Reading(job, (), source, offsets, initial, tuple(name for name in copied if name not in stated))


def _universe(commands: Commands) -> str:
    if advice := _OTHER_UNIVERSES.get(name := commands.text("universe").lower()):
        raise commands.given["universe"].line.error(refusal(f"the {name} universe", advice))
    universe = commands.choice("universe", *_UNIVERSES)
    if universe == "standard":
        commands.warn("universe", "= standard is read as vanilla: the job takes no checkpoints")
    return universe


def _site_values(commands: Commands) -> dict[str, str]:
    """The `$$()` values that the job uses. Only the site fills them in, so they cannot say where outputs go."""
    if not commands.site_values:
        return {}
    used = {word for given in commands.attributes.values() for word in site_values.PLACEHOLDER.findall(given.value)}
    for command, given in commands.given.items():
        if command in _FILLED_AT_SITE:
            used.update(site_values.PLACEHOLDER.findall(given.value))
        elif command not in IGNORED and site_values.PLACEHOLDER.search(given.value):
            what = f"$$() in {given.name}, which is filled in when a job is matched,"
            raise given.line.error(refusal(what, site_values.WHERE))
    return {word: expression for word, expression in commands.site_values.items() if word in used}


def _fill_rank(commands: Commands, is_parallel: bool) -> None:
    for command, given in commands.given.items():
        if RANK not in given.value:
            continue
        if is_parallel and command in ("output", "error"):
            commands.warn(command, "is one file for all the processes, with 0 for $(Node)")
        elif is_parallel and command != "log":
            raise given.line.error(refusal(f"$(Node) in {given.name}", "have the program read _CONDOR_PROCNO"))
        commands.given[command] = given._replace(value=given.value.replace(RANK, "0"))


def _command_line(commands: Commands) -> tuple[str, list[str]]:
    if shell := commands.text("shell"):
        return "/bin/sh", ["-c", shell]
    executable = words.unquoted(commands.text("executable")) or (images.ENTRY_POINT if commands.has_image else "")
    if not executable:
        raise NoExecutable
    return executable, commands.get("arguments", words.arguments) or []


class NoExecutable(Exception):
    """The job names no program. The caller sees all the macros, and looks among them for a misspelling."""


def _copied_variables(commands: Commands) -> dict[str, str]:
    patterns = words.unquoted(commands.text("getenv"))
    if (everything := truth(patterns or "false")) is not None:
        patterns = "*" if everything else ""
    return words.inherited(re.findall(r"[^\s,;]+", patterns), commands.environment) if patterns else {}


def _mail(commands: Commands) -> tuple[str, ...]:
    """As in HTCondor, an address alone asks for no mail."""
    when = commands.choice("notification", "never", "complete", "error", "always", "start")
    if when in ("", "never"):
        if not when and commands.text("notify_user"):
            commands.warn("notify_user", "has no effect without notification = complete, or error")
        return ()
    if not commands.text("notify_user"):
        commands.warn("notification", "has no effect without an address; add notify_user")
    elif when == "start":
        commands.warn("notification", "= start is read as complete: no mail is sent when a job starts")
    ending = notify_targets.ON_FAILURE if when == "error" else ""

    def addresses(text: str) -> tuple[str, ...]:
        return notify_targets.targets(
            [f"mailto:{each}{ending}" for each in re.findall(r"[^\s,]+", words.unquoted(text))]
        )

    return commands.get("notify_user", addresses) or ()


def _credentials(commands: Commands) -> dict[str, Any]:
    proxy = words.unquoted(commands.text("x509userproxy"))
    if not proxy and commands.flag("use_x509userproxy", False):
        proxy = commands.environment.get("X509_USER_PROXY", f"/tmp/x509up_u{os.getuid()}")
    token = words.unquoted(commands.text("scitokens_file"))
    mode = commands.text("use_scitokens").lower()
    if not token and (mode == "auto" or commands.flag("use_scitokens", False)):
        token = commands.environment.get("BEARER_TOKEN_FILE", "")
        if not token and mode != "auto":
            raise commands.error("use_scitokens", "needs a token; name its file with scitokens_file")
    return {"proxy": proxy or None, "token_file": token or None}
