"""The attributes of a job's ad on which HTCondor, or a well-known pool, acts. `+Name = value` sets one directly."""

import re
from typing import Final

from jdl.classad.values import UNDEFINED
from jdl.condor.functions import value_of
from jdl.glite.converters import InvalidValue

_TEXTS = {
    "arguments": "arguments",
    "environment": "environment",
    "transferinput": "transfer_input_files",
    "publicinputfiles": "public_input_files",
    "commoninputfiles": "transfer_common_input",
    "transferoutput": "transfer_output_files",
    "transferoutputremaps": "transfer_output_remaps",
    "outputdestination": "output_destination",
    "shouldtransferfiles": "should_transfer_files",
    "whentotransferoutput": "when_to_transfer_output",
    "remoteiwd": "remote_initialdir",
    "notifyuser": "notify_user",
    "x509userproxy": "x509userproxy",
    "scitokensfile": "scitokens_file",
    "transfercheckpoint": "transfer_checkpoint_files",
    "containertargetdir": "container_target_dir",
}
"""Attributes whose value is a string that holds the text of a command."""
_QUOTED_WHOLE = ("arguments", "environment", "transfer_output_files")

_EXPRESSIONS = {
    "jobbatchname": "batch_name",
    "jobdescription": "description",
    "jobprio": "priority",
    "requirements": "requirements",
    "rank": "rank",
    "requestcpus": "request_cpus",
    "requestmemory": "request_memory",
    "requestgpus": "request_gpus",
    "deferraltime": "deferral_time",
    "allowedexecuteduration": "allowed_execute_duration",
    "allowedjobduration": "allowed_job_duration",
    "maxtransferoutputmb": "max_transfer_output_mb",
    "transferexecutable": "transfer_executable",
    "transfercontainer": "transfer_container",
    "dockeroverrideentrypoint": "docker_override_entrypoint",
    "transferin": "transfer_input",
    "transferout": "transfer_output",
    "transfererr": "transfer_error",
    "preserverelativepaths": "preserve_relative_paths",
    "onexitremove": "on_exit_remove",
    "onexithold": "on_exit_hold",
    "userlog": "log",
    "dagmannodeslog": "dagman_log",
    "timerremove": "periodic_remove",
    "manifestdesired": "manifest",
    "gpusmincapability": "gpus_minimum_capability",
    "gpusmaxcapability": "gpus_maximum_capability",
    "gpusminmemory": "gpus_minimum_memory",
    "gpusminruntime": "gpus_minimum_runtime",
    "isnoopjob": "noop_job",
    "successcheckpointexitcode": "checkpoint_exit_code",
    "jobsuccessexitcode": "success_exit_code",
    "oauthservicesneeded": "use_oauth_services",
    "ec2accesskeyid": "aws_access_key_id_file",
    "ec2secretaccesskey": "aws_secret_access_key_file",
    "javavmarguments": "java_vm_args",
}
"""Attributes written just as their commands are, like any named after a command that Muster does not honour."""

COMMANDS: Final = _TEXTS | _EXPRESSIONS

_NAME_AN_IMAGE = "name the image to run in with container_image"
FROM_A_SCRIPT: Final = "call it from a script that is the executable"

_ONLY_AS_COMMANDS = {
    "cmd": "executable",
    "args": "arguments",
    "env envdelim": "environment",
    "iwd": "initialdir",
    "in": "input",
    "out": "output",
    "err": "error",
    "jobuniverse": "universe",
    "jobstatus": "hold",
    "jobmaxretries": "max_retries",
    "jobnotification": "notification",
    "minhosts maxhosts": "machine_count",
}
"""`condor_submit` derives other attributes from these commands, so the attribute alone does not mean the same."""
_REFUSED = {
    **{names: f"use the command {command}" for names, command in _ONLY_AS_COMMANDS.items()},
    "wantparallelscheduling": "use universe = parallel",
    "wantftoncheckpoint wantcheckpointsignal checkpointsig checkpointexitsignal checkpointexitbysignal"
    " successcheckpointexitsignal successcheckpointexitbysignal": "have the program exit with its checkpoint_exit_code",
    "precmd postcmd hookkeyword": FROM_A_SCRIPT,
    "wantsif wantsandboximage wantos required_os desired_os desiredos request_opsysandver requestedchroot"
    " rootdir": _NAME_AN_IMAGE,
}
_ADVICE = {name: advice for names, advice in _REFUSED.items() for name in names.split()}
_ENGINE = "(?:singularity|apptainer|docker|container|shifter|podman|enroot|charliecloud)"
_IMAGE = re.compile(rf"(?!want)\w*?({_ENGINE})_?(?:image|img|sif)(?:_?(?:name|path|url))?")
"""Each pool has its own name for the image in which it runs a job."""
_POOLS_CHOICE = re.compile(rf"\w*{_ENGINE}_?(?:image|img|os|sif)(?:_?(?:name|source))?|(?:want|use)_?{_ENGINE}")
"""These ask for a container, and leave it to the pool which."""


def image_command(name: str) -> str | None:
    """The command that an attribute stands for, if it names an image. `name` is in lower case."""
    if not (found := _IMAGE.fullmatch(name)):
        return None
    return "docker_image" if found[1] in ("docker", "podman", "shifter") else "container_image"


def objection(name: str, has_image: bool) -> str | None:
    """If Muster cannot act on an attribute as a pool would, what to do instead. `name` is in lower case."""
    advice = _NAME_AN_IMAGE if _POOLS_CHOICE.fullmatch(name) else _ADVICE.get(name)
    return None if has_image and advice == _NAME_AN_IMAGE else advice


def command_text(name: str, expression: str) -> str:
    """The value of an attribute, as its command would be written."""
    if not (name in _TEXTS or image_command(name)) or not expression:
        return expression
    value = value_of(expression)
    if value is UNDEFINED and expression.lower() == "undefined":
        return ""
    if not isinstance(value, str):
        raise InvalidValue("must be text in double quotes")
    return '"{}"'.format(value.replace('"', '""')) if _TEXTS.get(name) in _QUOTED_WHOLE else value
