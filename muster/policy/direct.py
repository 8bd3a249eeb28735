"""What a directly submitted job may ask for. The broker's account handles it, and must do nothing in its name."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from jdl import JobDescription
from jdl.glite.attributes import BY_NAME, Support

_OF_THE_MEMBER = frozenset(
    (
        *("executable", "name", "arguments", "argv", "environment", "working_directory", "setup", "attributes"),
        *("prologue", "prologue_arguments", "epilogue", "epilogue_arguments", "stdin", "stdout", "stderr"),
        *("output_sandbox", "output_names", "collects_new_files", "in_place", "numbered", "ships_executable"),
        *("mpi", "flavour", "cpu_number", "cpus_per_rank", "same_site", "hosts", "cpus_per_host", "whole_nodes"),
        *("min_bandwidth", "unique_resources", "reservation", "vo", "wall_time", "memory", "data_protocols"),
        *("priority", "retry_count", "shallow_retry_count", "failure_retries", "allocation_trials"),
        *("hold_retry_interval", "coallocation_timeout", "rank_patience", "submission_timeout"),
        *("gpus", "output_limit", "preemption", "htcondor_ad", "site_values", "outputs_on_success", "final_exit_codes"),
    )
)
"""The fields that act only at the site, or on scheduling. Any other is refused, so a new one is safe by default."""

_FETCH = "the broker fetches and sends nothing for a job; let the job do it"
_CREDENTIAL = "the broker keeps no credentials; send the file in InputSandbox"
_ADDED = "the broker sets it; to choose a site, use Requirements"
_REFUSED = {
    "input_sandbox": ("a URL or a path of the broker's in InputSandbox", _FETCH),
    "input_names": ("InputRenames of files that were not sent", _FETCH),
    "output_destinations": ("OutputSandboxDestURI or OutputSandboxBaseDestURI", _FETCH),
    "input_data": ("InputData", _FETCH),
    "output_data": ("OutputData", _FETCH),
    "proxy": ("X509UserProxy", _CREDENTIAL),
    "token_file": ("TokenFile", _CREDENTIAL),
    "myproxy_server": ("MyProxyServer", _CREDENTIAL),
    "notify": ("Notify", "the broker runs no command and sends no message for a job; use `muster submit`"),
    "start_time": ("StartTime", "the broker keeps no job for later; use `muster submit`"),
    "starts_held": ("StartHeld", "the broker keeps no job for later; use `muster submit`"),
    "interactive": ("Interactive", "its console needs an agent of your own; use `muster submit`"),
    "job_id": ("dg_jobId", "the broker sets it"),
    "resources": ("GlobusResourceContactString", _ADDED),
    "queue_name": ("QueueName", _ADDED),
    "local_disk": ("LocalDiskPathname", _ADDED),
}
_USUAL = JobDescription(executable="-")


def objections(job: JobDescription) -> Iterator[tuple[str, str]]:
    """Each field that stands in the way, with the words for it."""
    for field in job.__struct_fields__:
        if field not in _OF_THE_MEMBER and getattr(job, field) != getattr(_USUAL, field):
            yield field, _refusal(*_REFUSED.get(field, (field.replace("_", " "), "use `muster submit`")))
    for attribute in (BY_NAME[key.lower()] for key in job.attributes if key.lower() in BY_NAME):
        if attribute.support is Support.GROUP:
            yield "", _refusal(attribute.name, "the broker takes single jobs; use `muster submit`")
        elif attribute.name == "InitialDirectory":
            yield "", _refusal(attribute.name, "it would be a folder of the broker's")
    for field, names in (("output_sandbox", job.output_sandbox), ("output_names", job.output_names.values())):
        for name in names:
            if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
                yield field, f'the output "{name}" must lie in the job\'s folder; give a relative name without ".."'


def _refusal(what: str, why: str) -> str:
    return f"a directly submitted job cannot have {what}: {why}"
