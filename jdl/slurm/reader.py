"""From a batch script to its job, or to the sweep of its array."""

import getpass
import os
import posixpath
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from jdl import disk, notify_targets
from jdl.arrays import read_array
from jdl.description import JobDescription
from jdl.document import Document, Setting
from jdl.errors import Source, quoted
from jdl.groups import Run, Sweep
from jdl.reading import Reading
from jdl.recognition import other_batch_system
from jdl.slurm import site_choice, values
from jdl.slurm.commands import check_commands, starts_tasks, without_comments
from jdl.slurm.directives import Directives
from jdl.slurm.environment import exports
from jdl.slurm.identity import Identity
from jdl.slurm.resources import resources
from jdl.slurm.streams import Files
from jdl.slurm.text import encode, with_unix_lines

_ORIGINS = {"stdin": "input", "input_sandbox": "input", "output_destinations": "output", "start_time": "begin"}
_SLURMS_PERIOD = 30
"""Seconds between Slurm's checks of time limits."""
_MAIL_AT_END = {"END", "ALL"}
_MAIL_ON_FAILURE = {"FAIL", "TIME_LIMIT", "INVALID_DEPEND"}
_MAIL_NEVER_SENT = {"BEGIN", "REQUEUE", "STAGE_OUT", "ARRAY_TASKS", "TIME_LIMIT_50", "TIME_LIMIT_80", "TIME_LIMIT_90"}


def read_script(text: str, file: str, setting: Setting) -> Document:
    source = Source(with_unix_lines(text), file)
    script = source.text.lstrip()
    if refusal := other_batch_system(source):
        raise refusal
    if not script.startswith("#!") or not script[2:].partition("\n")[0].strip():
        raise source.error(0, "a batch script must begin with its interpreter; make its first line #!/bin/bash")
    directives = Directives(source, setting.environment, {name: encode(each) for name, each in setting.options.items()})
    array = directives.get("array", lambda text: read_array(re.sub(",+(?=%|$)", "", text)))
    after = directives.get("dependency", values.dependencies) or ()
    if after and setting.within[1:]:
        raise directives.error("dependency", "cannot be used in a node of a group; state it among the group's own")
    program = "sbatch" if file == "<string>" else encode(posixpath.basename(file))
    name = directives.text("job-name") or program
    identity = Identity(array, name, _user(setting))
    reading = _job(directives, identity, setting, {"executable": program, "name": name, "script": script})
    if not array:
        return Document("sbatch", reading, reading.warnings, after=after)
    run = Run(reading, array.size, tuple(identity.columns), ("item",))
    return Document("sbatch", Sweep((run,), name, array.max_running, is_array=True), reading.warnings, after=after)


def _job(directives: Directives, identity: Identity, setting: Setting, fields: dict[str, Any]) -> Reading:
    code = without_comments(directives.source.text)
    needs = resources(directives, starts_tasks(code))
    check_commands(directives, code)
    exported = exports(directives, code, setting.environment)
    # A script's paths start where it is submitted, unless it is a node of a group or a stranger's upload.
    submitted_in = setting.folder if setting.within[1:] or disk.is_confined() else Path()
    files = Files(directives, identity, submitted_in)
    variables = needs.variables | _origin(directives, submitted_in)
    if (signal := directives.get("signal", values.warning_signal)) and not signal.to_script:
        variables["SLURM_SIGNAL"] = f"{signal.name}@{signal.seconds}"
    attributes = {"cpunumber": str(needs.fields["cpu_number"])}
    if needs.fields.get("mpi") and not needs.fields["same_site"]:
        attributes["setrank"] = "-set.Sites"
    if requirements := site_choice.requirements(directives, needs.gpu_models, setting.sites):
        attributes["requirements"] = requirements
    job = JobDescription(
        **fields,
        **needs.fields,
        partitions=tuple(filter(None, directives.text("partition").split(","))),
        **files.fields(),
        **_schedule(directives),
        argv=tuple(map(encode, setting.arguments)),
        environment=exported.variables,
        slurm=exported.defaults | identity.variables() | _literal(variables),
        notify=_mail(directives, setting),
        numbered=True,
        attributes=attributes,
    )
    places = {field: directives.given[option].offset for field, option in _ORIGINS.items() if option in directives}
    offsets = {field: offset for field, offset in places.items() if offset is not None}
    warnings = tuple(dict.fromkeys(directives.warnings))
    return Reading(job, warnings, directives.source, offsets, files.folder, exported.copied, exported.everything)


def _literal(variables: dict[str, str]) -> dict[str, str]:
    return {name: value.replace("$", "$$") for name, value in variables.items() if value}


def _user(setting: Setting) -> str:
    with suppress(KeyError, OSError):
        return encode(setting.environment.get("USER") or ("" if disk.is_confined() else getpass.getuser())) or "user"
    return str(os.getuid())


def _origin(directives: Directives, submitted_in: Path) -> dict[str, str]:
    variables = {f"SLURM_JOB_{name.upper()}": directives.text(name) for name in ("account", "qos", "dependency")}
    if disk.is_confined():
        return variables
    folder = encode(os.path.abspath(submitted_in)) if directives.text("chdir") else ""
    return variables | {"SLURM_SUBMIT_HOST": socket.gethostname(), "SLURM_SUBMIT_DIR": folder}


def _schedule(directives: Directives) -> dict[str, Any]:
    limit = directives.get("time", values.time_limit)
    fields: dict[str, Any] = {"wall_time": limit, "starts_held": "hold" in directives}
    fields["start_time"] = directives.get("begin", values.start_time)
    fields["priority"] = -(directives.get("nice", values.niceness) or 0)
    if "no-requeue" in directives:
        fields["retry_count"] = 0
    if not (signal := directives.get("signal", values.warning_signal)):
        return fields
    if not limit:
        directives.warn("signal", "has no effect without a time limit; add --time")
    ahead = max(signal.seconds, 1)
    if limit and ahead >= limit:  # Sent at once, it would come before the script's trap.
        ahead = int(limit) - _SLURMS_PERIOD
    return fields | {"warning_signal": signal.name, "warning_time": float(ahead)}


def _mail(directives: Directives, setting: Setting) -> tuple[str, ...]:
    """As under Slurm, an address alone asks for no mail, and the default is the submitter's login name."""
    kinds = set(filter(None, directives.text("mail-type").upper().split(",")))
    if unknown := sorted(kinds - _MAIL_AT_END - _MAIL_ON_FAILURE - _MAIL_NEVER_SENT - {"NONE"}):
        raise directives.error("mail-type", f"has no event {quoted(unknown[0])}; write END, FAIL, ALL or NONE")
    if not kinds or "NONE" in kinds:
        return ()
    if unsent := sorted(kinds & _MAIL_NEVER_SENT):
        directives.warn("mail-type", f"sends no mail for {', '.join(unsent)}: there is one, when the job or array ends")
    if not kinds & (_MAIL_AT_END | _MAIL_ON_FAILURE):
        return ()
    ending, targets = "" if kinds & _MAIL_AT_END else notify_targets.ON_FAILURE, []
    for address in dict.fromkeys(filter(None, (directives.text("mail-user") or _user(setting)).split(","))):
        if fault := notify_targets.fault(target := f"mailto:{address.strip()}{ending}"):
            option = "mail-user" if "mail-user" in directives else "mail-type"
            directives.warn(option, f"sends no mail to {quoted(address)}: {fault}")
        else:
            targets.append(target)
    if len(targets) > notify_targets.MOST_TARGETS:
        raise directives.error("mail-user", f"may name {notify_targets.MOST_TARGETS} addresses; name a mailing list")
    return tuple(targets)
