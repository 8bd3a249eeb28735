"""The typed job description that every reader yields.

It travels between daemons and is stored, so its limits are part of its types: decoding checks them.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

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
Bandwidth = Annotated[float, Meta(gt=0, le=1e12)]  # Mbit/s.


def arrival(lfn: str, renames: Mapping[str, str]) -> str:
    """Where a logical file is in its job's folder."""
    return renames.get(f"lfn:{lfn}") or lfn.rpartition("/")[2]


class OutputData(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file of the job's to put on a storage element, and to enter in the replica catalogue."""

    file: str
    lfn: str = ""
    """If it has none, it is named after its job."""
    storage: str = ""
    """If it names none, one that is close to the site."""


class JobDescription(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What to run, with which files, on what kind of resource. Times are seconds."""

    executable: Annotated[str, Meta(min_length=1)]
    name: str = ""
    arguments: str = ""
    """Shell text, evaluated inside the job."""
    argv: tuple[str, ...] = ()
    """Arguments that reach the program unchanged, with no shell."""

    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    input_sandbox: tuple[str, ...] = ()
    """Paths, and URLs of other machines."""
    output_sandbox: tuple[str, ...] = ()
    output_destinations: dict[str, str] = {}
    """The URL for an entry of `output_sandbox`. One that ends in "/" is a folder, where files keep their names."""
    input_names: dict[str, str] = {}
    """The relative path under which an entry of `input_sandbox` arrives, if not under its own name."""
    output_names: dict[str, str] = {}
    """The relative path under which an entry of `output_sandbox` comes back, if not under its own."""
    collects_new_files: bool = False
    """The files that it makes or changes at the top of its scratch folder come back too, as in HTCondor."""
    outputs_on_success: bool = False
    """If its program fails, only its streams come back."""
    in_place: bool = False
    """It counts on a shared filesystem: on a `local` site it runs in the folder where it was submitted."""
    numbered: bool = False
    """Its text holds `sweeps.OWN_ID`."""
    ships_executable: bool = False
    """The executable may be a file of the submitter's that `input_sandbox` does not list."""

    input_data: tuple[str, ...] = ()
    """Logical file names, without `lfn:`. The job runs near their replicas, and finds them in its folder."""
    data_protocols: tuple[str, ...] = ()
    output_data: tuple[OutputData, ...] = ()

    environment: dict[str, str] = {}
    """Values are `string.Template` text, expanded at the site."""
    working_directory: str | None = None
    htcondor_ad: dict[str, str] = {}
    """If it has one, the job gets HTCondor's variables, and finds these expressions in `$_CONDOR_JOB_AD`."""
    site_values: dict[str, str] = {}
    """Words in its command line and environment, each with the expression over the site that gives its text."""
    setup: str = ""
    prologue: str = ""
    prologue_arguments: str = ""
    """Shell text, as are the epilogue's."""
    epilogue: str = ""
    epilogue_arguments: str = ""

    proxy: str | None = None
    """The path of an X.509 proxy."""
    token_file: str | None = None
    myproxy_server: str = ""
    """`host` or `host:port`."""

    mpi: bool = False
    flavour: str = ""
    """`mpich`, `openmpi` or `plain`; empty if any MPI will do."""
    cpu_number: Count = 1
    cpus_per_rank: Count = 1
    same_site: bool = False
    hosts: Count | None = None
    """A parallel job runs on just so many hosts."""
    cpus_per_host: Count | None = None
    """Each of a parallel job's hosts gives it at least so many CPUs, but for the last."""
    whole_nodes: bool = False
    """It shares its hosts' pilots with no other job, and has all their CPUs."""
    min_bandwidth: Bandwidth | None = None
    unique_resources: dict[str, Count] = {}
    reservation: str = ""
    vo: str = ""
    wall_time: TimeLimit | None = None
    memory: Megabytes | None = None
    """Like `gpus`, for each process: each rank, or the whole of a job that is not MPI."""
    gpus: GPUs = 0
    output_limit: Bytes | None = None
    """For its streams and the files that it declares, together."""
    start_time: Moment | None = None
    priority: Priority = 0
    interactive: bool = False
    """It goes before all batch work, may take its slots, and can be sent input."""
    terminal: str = ""
    """If its program is to have a terminal, the `TERM` of that."""
    preemption: Literal["suspend", "requeue", "never"] = "suspend"
    notify: tuple[str, ...] = ()
    """Each is a URL of a webhook, a `mailto:` URL, or a command for the agent's machine."""

    retry_count: Retries = 3
    shallow_retry_count: Retries = 10
    failure_retries: Retries = 0
    """How often it is run again after its program has failed."""
    final_exit_codes: tuple[int, ...] = ()
    """The failures after which it is not run again. A signal is minus its number."""
    starts_held: bool = False
    gives_up: bool = False
    """When its retries are used up it is aborted, not held: whoever sent it has no way to release it."""
    allocation_trials: Count = 10
    hold_retry_interval: Pause = 60.0
    coallocation_timeout: TimeLimit | None = None
    rank_patience: Pause = 0.0

    # What a broker adds for the Job Submission Service.
    job_id: str | None = None
    resources: tuple[str, ...] = ()
    queue_name: str = ""
    local_disk: str = ""
    submission_timeout: TimeLimit | None = None

    via: tuple[str, ...] = ()
    """The schedulers that have passed it on, the first one first."""

    attributes: dict[str, str] = {}
    """Every attribute, for matchmaking: its name in lower case, and its expression as text."""

    @property
    def preemptible(self) -> bool:
        return not self.interactive and self.preemption != "never"

    def is_final(self, exit_code: int | None, by_signal: bool) -> bool:
        """Whether a failure rules out a retry. The exit code of a signal is 128 more than its number."""
        return (128 - exit_code if by_signal and exit_code else exit_code) in self.final_exit_codes

    @property
    def cpus(self) -> int:
        """All that it needs."""
        return self.cpu_number * self.cpus_per_rank
