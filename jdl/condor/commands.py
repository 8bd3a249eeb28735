"""The submit commands that Muster knows, and their values for one job."""

import re
from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple, TypeVar

from jdl.condor import job_attributes
from jdl.condor.job_attributes import FROM_A_SCRIPT
from jdl.condor.lines import CURLY_QUOTES, Line, refusal
from jdl.condor.macros import Macros
from jdl.condor.words import unquoted
from jdl.errors import JDLError, quoted, suggestion
from jdl.glite.converters import InvalidValue

T = TypeVar("T")

_HONOURED = """
    universe executable shell arguments environment getenv batch_name description priority max_retries
    initialdir remote_initialdir input output error transfer_executable transfer_input transfer_output transfer_error
    should_transfer_files when_to_transfer_output transfer_input_files transfer_output_files transfer_output_remaps
    output_destination preserve_relative_paths request_cpus request_memory machine_count requirements rank
    allowed_execute_duration allowed_job_duration x509userproxy use_x509userproxy scitokens_file use_scitokens
    request_gpus deferral_time notification notify_user max_transfer_output_mb
    hold retry_until on_exit_remove on_exit_hold public_input_files transfer_common_input
    checkpoint_exit_code transfer_checkpoint_files
    container_image docker_image transfer_container container_target_dir docker_override_entrypoint
"""
_SILENTLY_IGNORED = """
    accounting_group accounting_group_user copy_to_spool coresize image_size job_lease_duration job_machine_attrs
    job_machine_attrs_history_length job_ad_information_attrs keep_claim_idle leave_in_queue log_xml max_idle
    max_job_retirement_time email_attributes skip_filechecks submit_event_notes
    stream_input stream_output stream_error want_graceful_removal want_remote_io buffer_size buffer_block_size
    run_as_owner load_profile batch_id allow_startup_script ulog_execute_attrs
    max_transfer_input_mb container_is_common
"""
_USE_MAXJOBS = "to limit the jobs that run at once, use a DAG's MAXJOBS"
_IGNORED = {
    "log dagman_log": "see `muster events` for a job's history",
    "request_disk": "sites are not chosen by their free disk space",
    "periodic_remove periodic_hold periodic_vacate": "to limit a job's time, set allowed_execute_duration",
    "periodic_release": "to run a failed job again, set max_retries",
    "periodic_hold_reason periodic_hold_subcode on_exit_hold_reason on_exit_hold_subcode": "no such hold occurs",
    "kill_sig remove_kill_sig hold_kill_sig kill_sig_timeout job_max_vacate_time": "a job is stopped with SIGTERM",
    "max_materialize": _USE_MAXJOBS,
    "nice_user": "give the job a low priority instead",
    "retry_request_memory retry_request_memory_max retry_request_memory_increase": "ask for enough at once",
    "checkpoint_destination": "checkpoints are kept on your own machine",
    "erase_output_and_error_on_restart": "what a job has printed is part of its checkpoint",
    "want_io_proxy": "the job has no condor_chirp",
    "require_gpus gpus_minimum_capability gpus_maximum_capability gpus_minimum_memory gpus_minimum_runtime cuda_version"
    " stack_size manifest manifest_dir next_job_start_delay deferral_prep_time": "the job runs without it",
    "docker_network_type container_service_names": "a container shares the network of its node",
    "docker_pull_policy": "a tag is looked up when the job is submitted, and its image pulled once for each site",
}
"""Without these commands a job may take longer or fail, but one that succeeds has the right result."""
_CRON = "cron_minute cron_hour cron_day_of_month cron_month cron_day_of_week"
_REFUSED = {
    "grid_resource": "add that cluster as a site, with `muster site add`",
    "success_exit_code": "wrap the program in a script that exits with 0 on success",
    _CRON: "give one start as deferral_time",
    "deferral_window": "remove it if the job may start late",
    "concurrency_limits concurrency_limits_expr": _USE_MAXJOBS,
    "noop_job skip_if_dataflow": "leave the job out, or mark its node NOOP in a DAG",
    "jar_files java_vm_args": "run java from a script",
    "transfer_plugins use_oauth_services aws_access_key_id_file aws_secret_access_key_file": "let the job move them",
    "send_credential": "give the job a token with scitokens_file, or remove it if the job can do without",
    "encrypt_execute_directory encrypt_input_files encrypt_output_files mount_under_scratch primary_unix_group"
    " append_files": "remove it if the job can do without",
    "output_directory transfer_input_remaps file_remaps": "use initialdir or transfer_output_remaps",
    "tool_daemon_cmd": FROM_A_SCRIPT,
}
_MEANT_AT_ZERO = ("deferral_window", *_CRON.split())
_SYNONYMS = {
    "args": "arguments",
    "env": "environment",
    "cmd": "executable",
    "prio": "priority",
    "iwd": "initialdir",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    "userlog": "log",
    "preferences": "rank",
    "nodecount": "machine_count",
    "jobbatchname": "batch_name",
    "request_cpu": "request_cpus",
    "request_gpu": "request_gpus",
    "jobprio": "priority",
    "jobuniverse": "universe",
    "jobmaxretries": "max_retries",
    "jobsuccessexitcode": "success_exit_code",
    "successcheckpointexitcode": "checkpoint_exit_code",
    "isnoopjob": "noop_job",
    "remoteiwd": "remote_initialdir",
    "transferin": "transfer_input",
    "transferout": "transfer_output",
    "transfererr": "transfer_error",
    "get_env": "getenv",
    "job_iwd": "initialdir",
    "use_scitoken": "use_scitokens",
    "should_transfer_container": "transfer_container",
}
_NOTHING = ("", "false", "never", "no", "undefined", '""', '"any"')
_TRUTH = {"true": True, "t": True, "yes": True, "1": True, "false": False, "f": False, "no": False, "0": False}

IGNORED: Final = {name: advice for names, advice in _IGNORED.items() for name in names.split()}
REFUSED: Final = {name: advice for names, advice in _REFUSED.items() for name in names.split()}
NAMES: Final = (*_HONOURED.split(), *_SILENTLY_IGNORED.split(), *IGNORED, *REFUSED)
_AMBIGUOUS = ("env", "shell")
"""These commands are plain variables in a file that uses them as such."""
_CANONICAL = frozenset(NAMES).difference(_AMBIGUOUS)
_SPELLINGS = {name.replace("_", ""): name for name in NAMES}
_BY_KEY = {name: name for name in NAMES} | _SPELLINGS | _SYNONYMS | {"initial_dir": "initialdir"}
_BY_ATTRIBUTE = {name.replace("_", ""): name for name in (*IGNORED, *REFUSED) if "_" in name} | job_attributes.COMMANDS


def command_of(key: str) -> str | None:
    """The canonical name of the command that a macro is, if it is one: `RequestCpus` is `request_cpus`."""
    return _BY_KEY.get(key)


class Given(NamedTuple):
    name: str
    """The name as the author spelt it."""
    value: str
    line: Line


class Commands:
    """The commands of one job, with their macros expanded."""

    def __init__(self, macros: Macros, queue: Line) -> None:
        self.given: dict[str, Given] = {}
        self.attributes: dict[str, Given] = {}
        """The job's own attributes, by their names without `+` or `MY.`."""
        self.environment = macros.scope.environment
        self.site_values: dict[str, str] = {}
        """The expression for each word that stands for a `$$()`."""
        macros.scope.site_values = self.site_values
        self._warnings = macros.warnings
        # A command's canonical name is read first, and wins: authors also call their variables `args` and `cmd`.
        for key in sorted(macros, key=lambda key: key not in _CANONICAL):
            command = command_of(key)
            if command in self.given or (key in _AMBIGUOUS and key in macros.used):
                continue
            if (command or key.startswith("my.")) and (definition := macros.get(key)):
                line = definition.line or queue
                value = macros.expand(definition.value, line, is_shell_text=command == "shell")
                given = Given(definition.name, value.strip(), line)
                (self.given if command else self.attributes)[command or key.removeprefix("my.")] = given
        macros.scope.site_values = None
        for name in list(self.attributes):  # Each overrides its command.
            if command := _BY_ATTRIBUTE.get(name) or job_attributes.image_command(name):
                given = self.given[command] = self.attributes.pop(name)
                text = self.get(command, partial(job_attributes.command_text, name))
                self.given[command] = given._replace(value=text or "")
        self._requests = [
            Given(found.name, macros.expand(found.value, found.line or queue), found.line or queue)
            for key in macros
            if key.startswith("request_") and key not in macros.used and not command_of(key)
            if (found := macros.get(key))
        ]

    def check(self) -> None:
        """Refuse what the job could not be right without, and warn of the rest that is not honoured."""
        for command, (name, value, line) in self.given.items():
            if CURLY_QUOTES.match(value):
                raise line.error(f"{name} has curly quotes; use straight ones: \" and '")
            if CURLY_QUOTES.search(value):
                self.warn(command, "has curly quotes, which quote nothing; if they should, use straight ones")
            if _asks_nothing(value) and not (value == "0" and command in _MEANT_AT_ZERO):
                continue
            if command in REFUSED:
                raise line.error(refusal(name, REFUSED[command]))
            if (command, value) == ("max_materialize", "1"):  # Its jobs count on never running side by side.
                raise line.error(refusal(f"{name} = 1", _USE_MAXJOBS))
            if command in IGNORED:
                self.warn(command, f"is not honoured by this version of Muster; {IGNORED[command]}")
        for key, (name, value, line) in self.attributes.items():
            if (advice := job_attributes.objection(key, self.has_image)) and not _asks_nothing(value):
                raise line.error(refusal(name, advice))
        for name, value, line in self._requests:
            if not _asks_nothing(value):
                hint = suggestion(name, NAMES).removeprefix("; ") or "choose sites that have it with requirements"
                raise line.error(refusal(f"{name}, a resource of a pool's own,", hint))

    @property
    def has_image(self) -> bool:
        return any(unquoted(self.text(command)) for command in ("container_image", "docker_image"))

    def text(self, command: str) -> str:
        return self.given[command].value if command in self.given else ""

    def get(self, command: str, conversion: Callable[[str], T]) -> T | None:
        try:
            return conversion(value) if (value := self.text(command)) else None
        except InvalidValue as unfit:
            raise self.error(command, str(unfit)) from None

    def flag(self, command: str, default: bool) -> bool:
        value = self.get(command, _flag)
        return default if value is None else value

    def choice(self, command: str, *choices: str) -> str:
        """One of the choices, in lower case; empty if the command is not given."""
        value = unquoted(self.text(command)).lower()
        if value and value not in choices:
            raise self.error(command, f"cannot be {quoted(self.text(command))}; use one of: {', '.join(choices)}")
        return value

    def error(self, command: str, message: str) -> JDLError:
        return self.given[command].line.error(f"{self.given[command].name} {message}")

    def warn(self, command: str, message: str) -> None:
        self.warn_of(self.given[command], message)

    def warn_of(self, given: Given, message: str) -> None:
        self._warnings[given.line.warning(f"{given.name} {message}")] = None


def _asks_nothing(value: str) -> bool:
    return value.lower() in (*_NOTHING, "0")


def truth(text: str) -> bool | None:
    return _TRUTH.get(text.lower())


def _flag(text: str) -> bool:
    if (value := truth(text)) is None:
        raise InvalidValue(f"must be true or false, not {quoted(text)}")
    return value


def file_list(text: str) -> list[str]:
    return [name for name in (unquoted(each.strip()) for each in re.split("[,\n]", _whole(text))) if name]


def _whole(text: str) -> str:
    return unquoted(text) if text.count('"') == 2 else text
