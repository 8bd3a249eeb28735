"""A job as the JSDL that is sent to an endpoint."""

from lxml import etree

from jdl import Document, JDLError, JobDescription, Reading
from jdl.errors import Source
from jdl.jsdl import write_jsdl_element
from jdl.jsdl.names import NAMESPACES
from muster.bes.soap import Element, add, child
from muster.errors import InvalidJob
from muster.files.manifest import decode, shown

_FOR_THE_ENDPOINT = (
    *(
        "executable",
        "script",
        "name",
        "arguments",
        "argv",
        "stdin",
        "stdout",
        "stderr",
        "environment",
        "working_directory",
    ),
    *("setup", "prologue", "prologue_arguments", "epilogue", "epilogue_arguments", "retry_count"),
    *("mpi", "flavour", "cpu_number", "cpus_per_rank", "hosts", "cpus_per_host", "whole_nodes"),
    *("wall_time", "warning_time", "warning_signal", "memory", "gpus", "output_limit", "container_image"),
    "python_requirements",
)
"""The fields that are sent. The others concern only the scheduler that sends the job."""
_REQUIRED_EXTENSIONS = {
    "script": "a Script",
    "prologue": "a Prologue",
    "epilogue": "an Epilogue",
    "environment": "an Environment that reads the site's variables",
    "working_directory": "a WorkingDirectory that reads the site's variables",
    "gpus": "GPUs",
    "warning_time": "a WarningTime",
}


def for_the_endpoint(job: JobDescription) -> JobDescription:
    """The job with only those fields, and so with no files."""
    return JobDescription(**{name: getattr(job, name) for name in _FOR_THE_ENDPOINT})


def define(job: JobDescription, *, label: str, extended: bool, umask: int | None = None) -> Element:
    """`label` becomes its annotation. Only an endpoint that is `extended` gets Muster's own elements."""
    if job.container_image:
        raise InvalidJob("a BES endpoint cannot be asked to run a job in a container; choose another site")
    if job.python_requirements:
        raise InvalidJob("a BES endpoint cannot be given a Python environment; choose another site")
    words = (job.executable, *job.argv, *job.environment.values(), *job.output_sandbox, job.setup)
    if not extended and (odd := next((word for word in words if decode(word) != word), "")):
        line = next(each for each in odd.split("\n") if decode(each) != each)
        raise InvalidJob(
            f"JSDL cannot say {shown(decode(line))!r}, which is not UTF-8; rename it, or choose another site"
        )
    try:
        root, _ = write_jsdl_element(Document("jdl", Reading(job, (), Source("", "the job"), {})), hpc_profile=True)
    except JDLError as error:
        raise InvalidJob(error.message) from None
    description = root[0]
    for own in [] if extended else description.findall("muster:*", NAMESPACES):
        if what := _REQUIRED_EXTENSIONS.get(own.get("name", "")):
            raise InvalidJob(f"JSDL has no way to ask this endpoint for {what}; do without, or choose another site")
        description.remove(own)
    if (identification := child(description, "JobIdentification")) is None:
        description.insert(0, identification := add(description, "jsdl:JobIdentification"))
    add(identification, "jsdl:JobAnnotation", label)
    add_umask(root, umask)
    etree.cleanup_namespaces(root)
    return root


def add_umask(definition: Element, umask: int | None) -> None:
    """Only for an endpoint that `keeps_outputs`."""
    if umask is not None:
        add(definition, "m:Umask", f"{umask:03o}")
