"""The typed job description that every reader yields, and the JDL attribute for each of its fields.

It travels between daemons and is stored, so its limits are part of its types: decoding checks them.
Every command imports this module, so it must not import the parser.
"""

import enum
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta

_LONGEST = 1_000_000_000  # Seconds: some thirty years. A finite bound also keeps out inf and nan.

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Retries = Annotated[int, Meta(ge=0, le=1_000_000)]
Priority = Annotated[int, Meta(ge=-1_000_000, le=1_000_000)]
Megabytes = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Pause = Annotated[float, Meta(ge=0, le=_LONGEST)]
TimeLimit = Annotated[float, Meta(gt=0, le=_LONGEST)]
GPUs = Annotated[int, Meta(ge=0, le=1024)]
Bytes = Annotated[int, Meta(ge=1, le=1 << 60)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]  # Seconds since the epoch.
ExitCode = Annotated[int, Meta(ge=0, le=255)]
WarningSignal = Literal["usr1", "usr2", "term", "int", "hup", "quit", "urg", "xcpu"]
Bandwidth = Annotated[float, Meta(gt=0, le=1e12)]  # Mbit/s.


class Modify(enum.Enum):
    """When `muster modify` may change an attribute."""

    NEVER = enum.auto()
    BEFORE_START = enum.auto()
    ANY_TIME = enum.auto()


BEFORE_START: Final = Modify.BEFORE_START
ANY_TIME: Final = Modify.ANY_TIME


class Attr(msgspec.Struct, frozen=True):
    """The JDL attribute for a field of `JobDescription`. Reading, writing, `modify` and direct jobs all follow it."""

    name: str = ""
    """Empty if only the compound attributes of `jdl.glite.attributes` fill the field."""
    aliases: tuple[str, ...] = ()
    read: str = ""
    """The name of a function in `jdl.glite.converters`, `jdl.glite.data` or `jdl.notify_targets`.

    A flag, a number, a string, a `Literal` and a tuple of strings need none.
    """
    textual: bool = True
    """The value may be written as bare words. Ignored for a flag or a number."""
    crossgrid: tuple[str, ...] = ()
    """The attribute's spellings in the CrossGrid specification."""
    sandbox: str = ""
    """The attribute whose list its file joins under those spellings."""
    modify: Modify = Modify.NEVER
    direct: bool = False
    """A direct job may have the field. That is safe if it acts only at the site, or on scheduling."""
    reason: str = "use `muster submit`"
    """Why a direct job may not, or what to do instead."""
    refused_as: str = ""
    """What the refusal calls the field, if not `name`."""


_NO_TRANSFERS = "the broker fetches and sends nothing for a job; let the job do it"
_NO_CREDENTIALS = "the broker keeps no credentials; send the file in InputSandbox"
_NO_MESSAGES = "the broker runs no command and sends no message for a job; use `muster submit`"
_NO_PACKAGES = "the broker installs no packages for a job; use `muster submit`"
_NO_WAITING = "the broker keeps no job for later; use `muster submit`"
_NO_CONSOLE = "its console needs an agent of your own; use `muster submit`"
_NO_STATE = "the broker runs each attempt as the first; use `muster submit`"
_NO_IMAGES = "the broker keeps no images; use `muster submit`"
_SET_BY_BROKER = "the broker sets it; to choose a site, use Requirements"


def arrival(lfn: str, renames: Mapping[str, str]) -> str:
    """The path of a logical file in its job's folder."""
    return renames.get(f"lfn:{lfn}") or lfn.rpartition("/")[2]


class OutputData(msgspec.Struct, frozen=True, omit_defaults=True):
    """An output to put on a storage element, and to enter in the replica catalogue."""

    file: str
    lfn: str = ""
    """If empty, the file is named after its job."""
    storage: str = ""
    """If empty, a storage element close to the site is used."""


class JobDescription(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What to run, with which files, on what kind of resource. Times are seconds."""

    executable: Annotated[str, Meta(min_length=1), Attr("Executable", read="nonempty_text", direct=True)]
    name: Annotated[str, Attr("JobName", direct=True)] = ""
    script: Annotated[str, Attr("Script", read="shell_lines", direct=True)] = ""
    """The text of the program, which is run from a private file at the site. `executable` is then only its name."""
    arguments: Annotated[str, Attr(direct=True)] = ""
    """Shell text, evaluated inside the job."""
    argv: Annotated[tuple[str, ...], Attr(direct=True)] = ()
    """Arguments that reach the program unchanged, with no shell."""

    stdin: Annotated[
        str | None, Attr("StdInput", read="local_file", crossgrid=("stdin",), sandbox="InputSandbox", direct=True)
    ] = None
    stdout: Annotated[str | None, Attr("StdOutput", crossgrid=("stdout",), sandbox="OutputSandbox", direct=True)] = None
    stderr: Annotated[str | None, Attr("StdError", crossgrid=("stderr",), sandbox="OutputSandbox", direct=True)] = None
    input_sandbox: Annotated[
        tuple[str, ...],
        Attr(
            "InputSandbox",
            read="input_files",
            crossgrid=("input_files", "input_file"),
            reason=_NO_TRANSFERS,
            refused_as="a URL or a path of the broker's in InputSandbox",
        ),
    ] = ()
    """Paths, and URLs of other machines."""
    output_sandbox: Annotated[
        tuple[str, ...],
        Attr("OutputSandbox", read="output_files", crossgrid=("output_file", "output_files"), direct=True),
    ] = ()
    output_destinations: Annotated[
        dict[str, str], Attr(reason=_NO_TRANSFERS, refused_as="OutputSandboxDestURI or OutputSandboxBaseDestURI")
    ] = {}
    """The URL for an entry of `output_sandbox`. One that ends in "/" is a folder, where files keep their names."""
    input_names: Annotated[
        dict[str, str],
        Attr(
            "InputRenames", read="renames", reason=_NO_TRANSFERS, refused_as="InputRenames of files that were not sent"
        ),
    ] = {}
    """The relative path under which an entry of `input_sandbox` arrives, if not under its own name."""
    output_names: Annotated[dict[str, str], Attr("OutputRenames", read="renames", direct=True)] = {}
    """The relative path under which an entry of `output_sandbox` comes back, if not under its own."""
    collects_new_files: Annotated[bool, Attr("CollectNewFiles", direct=True)] = False
    """Files that the job makes or changes at the top of its scratch folder come back too, as in HTCondor."""
    outputs_on_success: Annotated[bool, Attr("OutputsOnSuccess", direct=True)] = False
    """If the program fails, only its streams come back."""
    in_place: Annotated[bool, Attr("InPlace", direct=True)] = False
    """The job needs a shared filesystem: on a `local` site it runs in the folder where it was submitted."""
    numbered: Annotated[bool, Attr(direct=True)] = False
    """The description holds `templates.OWN_ID`, which stands for the job's id."""
    ships_executable: Annotated[bool, Attr("ShipExecutable", direct=True)] = False
    """The executable may be a file of the submitter's that `input_sandbox` does not list."""

    input_data: Annotated[tuple[str, ...], Attr("InputData", read="logical_files", reason=_NO_TRANSFERS)] = ()
    """Logical file names, without `lfn:`. The job runs near their replicas, and finds them in its folder."""
    data_protocols: Annotated[tuple[str, ...], Attr("DataAccessProtocol", read="protocols", direct=True)] = ()
    output_data: Annotated[tuple[OutputData, ...], Attr("OutputData", read="stored_files", reason=_NO_TRANSFERS)] = ()

    environment: Annotated[dict[str, str], Attr("Environment", read="checked_environment", direct=True)] = {}
    """Values are `string.Template` text, expanded at the site."""
    working_directory: Annotated[str | None, Attr("WorkingDirectory", direct=True)] = None
    htcondor_ad: Annotated[dict[str, str], Attr("HTCondorAd", read="expressions", textual=False, direct=True)] = {}
    """Unless this is empty, the job gets HTCondor's variables, and finds these expressions in `$_CONDOR_JOB_AD`."""
    slurm: Annotated[dict[str, str], Attr("SlurmVariables", read="checked_environment", direct=True)] = {}
    """Unless this is empty, the job gets Slurm's variables: these, and those that follow from where it runs."""
    site_values: Annotated[dict[str, str], Attr("SiteValues", read="expressions", textual=False, direct=True)] = {}
    """Words in the command line and environment, each with the expression over the site that gives its text."""
    setup: Annotated[str, Attr("Setup", read="shell_lines", direct=True)] = ""
    python_requirements: Annotated[str, Attr("PythonRequirements", read="local_file", reason=_NO_PACKAGES)] = ""
    """The path of the file that names the job's Python packages. It is read at submission."""
    prologue: Annotated[str, Attr("Prologue", read="program", direct=True)] = ""
    prologue_arguments: Annotated[str, Attr("PrologueArguments", read="word", direct=True)] = ""
    """Shell text, as are the epilogue's."""
    epilogue: Annotated[str, Attr("Epilogue", read="program", direct=True)] = ""
    epilogue_arguments: Annotated[str, Attr("EpilogueArguments", read="word", direct=True)] = ""

    container_image: Annotated[str, Attr("ContainerImage", read="image", reason=_NO_IMAGES)] = ""
    """All of the job runs in this: a reference, a URL or a path. See `jdl.images`."""
    transfers_container: Annotated[bool, Attr("TransferContainer", reason=_NO_IMAGES)] = True
    """If not, a path is the site's, and only sites ask a registry for a reference."""
    container_folder: Annotated[str, Attr("ContainerTargetDir", read="container_folder", reason=_NO_IMAGES)] = ""
    """Where the job finds its folder in the container, if not only at that folder's own path."""
    uses_entry_point: Annotated[bool, Attr("UseEntryPoint", reason=_NO_IMAGES)] = False
    """The image's own command runs, with the job's as its arguments."""

    proxy: Annotated[str | None, Attr("X509UserProxy", read="local_file", reason=_NO_CREDENTIALS)] = None
    """The path of an X.509 proxy."""
    token_file: Annotated[
        str | None, Attr("TokenFile", ("BearerTokenFile",), read="local_file", reason=_NO_CREDENTIALS)
    ] = None
    myproxy_server: Annotated[str, Attr("MyProxyServer", read="server", reason=_NO_CREDENTIALS)] = ""
    """`host` or `host:port`."""

    mpi: Annotated[bool, Attr(direct=True)] = False
    flavour: Annotated[str, Attr(direct=True)] = ""
    """`mpich`, `intelmpi`, `mvapich`, `openmpi` or `plain`; empty if any MPI will do."""
    cpu_number: Annotated[
        Count,
        Attr(
            "CPUNumber", ("NodeNumber", "NumberOfProcessors"), crossgrid=("CPUcount",), modify=BEFORE_START, direct=True
        ),
    ] = 1
    cpus_per_rank: Annotated[Count, Attr("CPUsPerRank", modify=BEFORE_START, direct=True)] = 1
    same_site: Annotated[bool, Attr("SameSite", modify=BEFORE_START, direct=True)] = False
    hosts: Annotated[Count | None, Attr("HostNumber", modify=BEFORE_START, direct=True)] = None
    """A parallel job runs on exactly this many hosts."""
    cpus_per_host: Annotated[Count | None, Attr("SMPGranularity", modify=BEFORE_START, direct=True)] = None
    """Each of a parallel job's hosts gives it at least this many CPUs, except the last."""
    whole_nodes: Annotated[bool, Attr("WholeNodes", ("WholeNode",), modify=BEFORE_START, direct=True)] = False
    """The job shares its hosts' pilots with no other job, and has all their CPUs."""
    min_bandwidth: Annotated[
        Bandwidth | None, Attr("MinBandwidth", read="bandwidth", modify=BEFORE_START, direct=True)
    ] = None
    unique_resources: Annotated[
        dict[str, Count], Attr("UniqueResources", read="unique_resources", modify=BEFORE_START, direct=True)
    ] = {}
    reservation: Annotated[str, Attr("Reservation", read="reservation", modify=BEFORE_START, direct=True)] = ""
    vo: Annotated[str, Attr("VirtualOrganisation", ("VirtualOrganization",), direct=True)] = ""
    wall_time: Annotated[TimeLimit | None, Attr("WallTime", modify=ANY_TIME, direct=True)] = None
    warning_time: Annotated[TimeLimit | None, Attr("WarningTime", modify=BEFORE_START, direct=True)] = None
    """The program gets `warning_signal` this long before its `wall_time` is over."""
    warning_signal: Annotated[WarningSignal, Attr("WarningSignal", read="signal", modify=BEFORE_START, direct=True)] = (
        "usr1"
    )
    memory: Annotated[Megabytes | None, Attr("Memory", modify=BEFORE_START, direct=True)] = None
    """Like `gpus`, for each process: each rank, or the whole of a job that is not MPI."""
    gpus: Annotated[GPUs, Attr("GPUs", ("GPUNumber",), modify=BEFORE_START, direct=True)] = 0
    partitions: Annotated[tuple[str, ...], Attr("Partitions", modify=BEFORE_START, direct=True)] = ()
    """At a site that lists any of these queues, the job's pilots go to no other."""
    output_limit: Annotated[Bytes | None, Attr("MaxOutputSandboxSize", read="output_bytes", direct=True)] = None
    """The most bytes in the job's streams and declared outputs together."""
    start_time: Annotated[
        Moment | None, Attr("StartTime", read="start_time", modify=BEFORE_START, reason=_NO_WAITING)
    ] = None
    priority: Annotated[Priority, Attr("Priority", modify=ANY_TIME, direct=True)] = 0
    interactive: Annotated[bool, Attr("Interactive", reason=_NO_CONSOLE)] = False
    """The job goes before all batch work, may take its slots, and can be sent input."""
    terminal: str = ""
    """The `TERM` of the program's terminal; empty if it is to have none."""
    preemption: Annotated[
        Literal["suspend", "requeue", "never"], Attr("Preemption", modify=BEFORE_START, direct=True)
    ] = "suspend"
    notify: Annotated[tuple[str, ...], Attr("Notify", read="targets", reason=_NO_MESSAGES)] = ()
    """Each is a URL of a webhook, a `mailto:` URL, or a command for the agent's machine."""

    retry_count: Annotated[Retries, Attr("RetryCount", modify=BEFORE_START, direct=True)] = 3
    shallow_retry_count: Annotated[
        Retries, Attr("ShallowRetryCount", read="shallow_retries", modify=BEFORE_START, direct=True)
    ] = 10
    failure_retries: Annotated[Retries, Attr("FailureRetryCount", modify=BEFORE_START, direct=True)] = 0
    """How often the job is run again after its program has failed."""
    final_exit_codes: Annotated[
        tuple[int, ...], Attr("FinalExitCodes", read="exit_codes", textual=False, direct=True)
    ] = ()
    """The failures after which the job is not run again. A signal is minus its number."""
    grows_limits: Annotated[bool, Attr("GrowLimits", modify=BEFORE_START, reason=_NO_STATE)] = False
    """A job that passed its `memory` or `wall_time` may use one of `failure_retries`, and gets twice that limit."""
    checkpoint_files: Annotated[tuple[str, ...], Attr("CheckpointFiles", read="output_files", reason=_NO_STATE)] = ()
    """Files and folders that are carried from each attempt to the next."""
    checkpoint_exit_code: Annotated[ExitCode | None, Attr("CheckpointExitCode", reason=_NO_STATE)] = None
    """The program exits with this code to have its checkpoint saved, and to be started again."""
    starts_held: Annotated[bool, Attr("StartHeld", reason=_NO_WAITING)] = False
    gives_up: bool = False
    """With no retry left the job is aborted, not held: whoever sent it has no way to release it."""
    allocation_trials: Annotated[Count, Attr("AllocationTrials", modify=BEFORE_START, direct=True)] = 10
    hold_retry_interval: Annotated[Pause, Attr("HoldRetryInterval", modify=BEFORE_START, direct=True)] = 60.0
    coallocation_timeout: Annotated[TimeLimit | None, Attr("CoallocationTimeout", modify=BEFORE_START, direct=True)] = (
        None
    )
    rank_patience: Annotated[Pause, Attr("RankPatience", modify=BEFORE_START, direct=True)] = 0.0

    # What a broker adds for the Job Submission Service.
    job_id: Annotated[str | None, Attr("dg_jobId", ("edg_jobid",), reason="the broker sets it")] = None
    resources: Annotated[tuple[str, ...], Attr("GlobusResourceContactString", reason=_SET_BY_BROKER)] = ()
    queue_name: Annotated[str, Attr("QueueName", read="word", reason=_SET_BY_BROKER)] = ""
    local_disk: Annotated[str, Attr("LocalDiskPathname", reason=_SET_BY_BROKER)] = ""
    submission_timeout: Annotated[TimeLimit | None, Attr("SubmissionTimeout", modify=BEFORE_START, direct=True)] = None

    via: tuple[str, ...] = ()
    """The schedulers that have passed the job on, in order."""

    attributes: Annotated[dict[str, str], Attr(direct=True)] = {}
    """Every attribute, for matchmaking: its name in lower case, and its expression as text."""

    @property
    def preemptible(self) -> bool:
        return not self.interactive and self.preemption != "never"

    def is_final(self, exit_code: int | None, by_signal: bool) -> bool:
        """Whether a failure rules out a retry. The exit code of a signal is 128 more than its number."""
        return (128 - exit_code if by_signal and exit_code else exit_code) in self.final_exit_codes

    @property
    def time_in_one_piece(self) -> float | None:
        """How long a pilot must last for the job. One that checkpoints can go on in another."""
        return None if self.checkpoint_files else self.wall_time

    @property
    def cpus(self) -> int:
        """The CPUs of all its processes together."""
        return self.cpu_number * self.cpus_per_rank


ATTRS: Final[dict[str, Attr]] = {
    field: next((extra for extra in get_args(annotation) if isinstance(extra, Attr)), Attr())
    for field, annotation in JobDescription.__annotations__.items()
}
"""The entry of each field. A field that states none has no attribute, and is refused in a direct job."""
DEFAULTS: Final = JobDescription(executable="-")


def plain_type(field: str) -> tuple[Any, Any, bool]:
    """A field's bare type, that type with its bounds, and whether the field may be None."""
    bounded = JobDescription.__annotations__[field]
    kind = get_args(bounded)[0]
    if is_optional := get_origin(kind) in (Union, UnionType):
        bounded = kind = get_args(kind)[0]
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind, bounded, is_optional
