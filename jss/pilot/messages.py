"""Every message between a pilot and the JSS.

A field that has its default is left out and an unknown one is ignored, so one can be added without a new protocol
number, but no default can be changed.

Class and field names are the wire format. Here, and throughout the pilot, `attempt` is the id of the JSS's dispatch,
whether or not its program has started.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Union

from jss.pilot.steps.job import Share
from muster.files.landing import Replaceable

PROTOCOL = 1
REVISION = 5
"""Raise this when ignoring a new field of `Run` would give a wrong result. Older pilots then get no more work."""
CHUNK = 1 << 20
HEARTBEAT = 5.0
SILENCE = 6 * HEARTBEAT
"""A connection that carries nothing for this long is closed. That alone never ends a job."""
SETTLING = 0.5
"""A loop that submits commands may be about to rewrite their input. Its jobs wait this long before they check it."""

STDOUT, STDERR = 0, 1
"""The indexes of the streams among an attempt's uploads; output files follow."""


@dataclass
class Ticket:
    """What a pilot is started with, in a file that only its user can read."""

    pilot: str
    token: str
    addresses: list[str]
    fingerprint: str
    cpus: int
    idle: float
    lifetime: float | None = None
    """Seconds from the start of the pilot's script by which the pilot must have left."""
    relay_note: str = ""
    """A file that may name newer addresses."""
    interface: str = ""
    lease: float | None = None
    """The site's silence limit: jobs may run for this long after the last `Ping` that was echoed."""
    queue: str = ""
    memory: int | None = None
    gpus: int = 0
    walltime: float | None = None
    exclusive: bool = False
    """These five and `cpus` are what the site is asked for. `memory` is in MB, for the pilot's whole node."""
    allocated_by: str = ""
    """The kind of batch system that gives the pilot its share of the node. If none does, the ticket is its share."""
    cache_limit: int = 10240
    """The size of the site's cache, in MB."""


# From the pilot.


@dataclass
class Hello:
    protocol: int
    pilot: str
    token: str
    role: str
    """`control`, `files`, `console`, or `collector` on behalf of a pilot that has gone."""
    host: str = ""
    pid: int = 0
    clock: float = 0
    attempts: list[int] = field(default_factory=list)
    certain: bool = True
    """No attempt outside `attempts` was started here and left unreported."""
    incarnation: str = ""
    """Tells apart two runs of one pilot, should a batch system start it again."""
    node: str = ""
    """The batch system's name for the pilot's host."""
    remaining: float | None = None
    call: int = 0
    """Counts the pilot's tries at a control connection."""
    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None
    """These three are the pilot's capacity, as it measured it. None stands for what was asked for."""


@dataclass
class Staged:
    """A part of a parallel job has its files, and answers with `secret` at `port`."""

    attempt: int
    host: str
    machine: str
    addresses: list[str]
    port: int
    secret: str
    password: str = ""
    """A peer that then sends this gets a burst of data, with which to measure the bandwidth."""


@dataclass
class Surveyed:
    attempt: int
    reached: list[list[str]]
    """For each peer of the `Survey`, the addresses at which it answered."""


@dataclass
class Ready:
    """A part could start its ranks. The first part brings every part's proxy command."""

    attempt: int
    proxies: list[list[str]]
    bandwidths: dict[str, float] = field(default_factory=dict)
    """In Mbit/s, from the sites in `Prepare.gauges`."""
    port: int = 0
    """Where a part of a plain job starts tasks for the first."""


@dataclass
class Preparing:
    """The attempt waits for the software that it runs in."""

    attempt: int
    what: str


@dataclass
class Started:
    attempt: int
    time: float


@dataclass
class Returned:
    """The attempt was not started, and will not be."""

    attempt: int


@dataclass
class Frozen:
    """A `Freeze` has been carried out."""

    attempt: int
    frozen: bool


@dataclass
class Output:
    """A manifest entry, as is `Input`."""

    name: str
    """Empty for a stream that is not sent as a file of the sandbox."""
    index: int
    size: int
    sha256: str
    executable: bool = False
    content: str | None = None
    """A small file in base64, in place of an upload."""
    mode: int | None = None
    mtime: int | None = None
    link: str = ""
    role: str = ""
    """As in the JSS's `OutputFile`."""


class Cause:
    """Why a part ended. The order matters: when a job's parts disagree, the earliest here is the likeliest root."""

    EXPIRED = "expired"  # The pilot's own time ran out.
    FAULT = "fault"  # The site or the pilot failed, not the job.
    CREDENTIAL = "credential"
    SOFTWARE = "software"  # What the job runs in cannot be had at this site.
    DATA = "data"  # No replica of a logical file could be fetched.
    PROLOGUE = "prologue"
    ENDPOINT = "endpoint"  # The scheduler to which the job was passed on refused or ended it.
    WRONG_MPI = "wrong_mpi"  # The job was not started, as its ranks would not have been one world.
    WALL_TIME = "wall_time"
    MEMORY = "memory"
    OUTPUT_SIZE = "output_size"
    CHECKPOINT = "checkpoint"  # The program was asked to save its state and end, or did so unasked.
    LAUNCHER = "launcher"  # mpiexec or a proxy was killed.
    SIGNAL = "signal"
    RANK = "rank"
    DESERTED = "deserted"  # A rank exited without MPI_Finalize.
    MPIEXEC = "mpiexec"
    EXIT = "exit"
    PROXY = "proxy"  # A proxy gave up, as it does when the world fails elsewhere.
    STOPPED = "stopped"
    UNHEARD = "unheard"  # Set by the JSS, for a part that it gave up on.

    BY_WEIGHT: tuple[str, ...] = tuple(value for name, value in vars().items() if name.isupper())


@dataclass
class Finished:
    attempt: int
    cause: str
    exit_code: int | None = None
    detail: str = ""
    started: bool = True
    time: float = 0
    runtime: float = 0
    outputs: list[Output] = field(default_factory=list, metadata={"of": Output})
    missing: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Outputs that exist but could not be sent, each with the cause."""
    node_at_fault: bool = False
    """The pilot's own folder or processes failed, as they would for any job."""
    job_at_fault: bool = False
    """What failed says nothing of other jobs: one of the job's own paths, or its container."""
    wall_time: float | None = None
    """From the prologue to the epilogue, less the time that the job was frozen."""
    cpu_time: float | None = None
    peak_memory: float | None = None
    stale: list[str] = field(default_factory=list)
    """The entries of `missing` that were there, but that the job did not write."""
    in_scratch: bool = False
    """The job was to run in place, and could not."""
    has_changed_input: bool = False
    """An input changed while the job ran in place, which may have been the user's doing."""
    replaced_input: str = ""
    beside: str = ""
    """Which output could not have its own name."""
    notes: list[str] = field(default_factory=list)
    """Anything else that the user should know."""
    last_line: str = ""
    """Of its standard error, if it did not succeed."""
    has_checkpoint: bool = False
    """The program was not cut off while it wrote its checkpoint, which is among `outputs`."""


def too_much_output(size: int, limit: int) -> str:
    return f"its output came to {size:,} bytes, over its limit of {limit:,}"


@dataclass
class Ping:
    """Sent by the pilot and echoed by the JSS."""

    sent: float = 0
    """On the pilot's steady clock."""


# From the JSS.


@dataclass
class Welcome:
    pass


@dataclass
class Rejected:
    reason: str


@dataclass
class Input:
    name: str
    sha256: str
    size: int
    executable: bool
    mode: int | None = None
    mtime: int | None = None
    link: str = ""
    fetched: bool = False
    source: str | None = None
    ignore: list[list[Any]] = field(default_factory=list)
    """`fetched`, `source` and `ignore` are as in the JSS's `InputFile`."""


@dataclass
class Source:
    """One way to one replica."""

    number: int
    url: str
    size: int | None
    sha256: str
    by_jss: bool


@dataclass
class LogicalFile:
    lfn: str
    name: str
    sources: list[Source] = field(metadata={"of": Source})
    """To be tried in this order."""
    executable: bool = False


@dataclass
class Image:
    """The container that a job runs in."""

    AT_SITE, FILE, FOLDER, REFERENCE = "at_site", "file", "folder", "reference"

    kind: str
    name: str
    """As the user knows it. For one `AT_SITE`, its path."""
    version: str = ""
    """What tells it from any other in the site's cache. For a `FILE`, or a `FOLDER`'s archive, the digest to `Get`."""
    size: int = 0
    reference: str = ""
    has_tls: bool = True
    by_jss: bool = False
    """The JSS would pull the `reference` for a site that cannot."""
    folder: str = ""
    """Another path for the job's folder inside, at which the job starts."""
    entry_point: str = ""
    """A program of the image's that is given the job's command."""


@dataclass
class Python:
    """As the JSS's `PythonEnvironment`."""

    MISLEADING = ("PYTHONHOME", "PYTHONPATH")
    """A shell's are for another Python, so a job in an environment has them only if it sets them itself."""

    key: str
    versions: list[list[int]]
    label: str = ""
    interpreter: str = ""
    interpreter_id: list[int] = field(default_factory=list)
    runs_program: bool = False

    @property
    def name(self) -> str:
        return f"{self.key} {self.versions} {self.interpreter_id}"


@dataclass
class Run:
    """The wrapper: stage in, run, stage out."""

    attempt: int
    cpus: int
    argv: list[str]
    script: str = ""
    """Shell text to run instead, with `argv` as its arguments."""
    program: str = ""
    """The text of the program, to be run from a private file in the place of `argv[0]`."""
    prologue: str = ""
    epilogue: str = ""
    """`prologue` and `epilogue` are shell text."""
    image: Image | None = field(default=None, metadata={"is": Image})
    credentials: list[str] = field(default_factory=list)
    """The variables that are to name a file with a credential, which the JSS supplies."""
    environment: dict[str, str] = field(default_factory=dict)
    """`string.Template` text, expanded against the site's variables."""
    folder: str = ""
    """Run here, and not in a scratch folder. Template text, like `environment`."""
    in_place: bool = False
    """`folder` is where the job was submitted, so it lacks only the inputs that were `fetched`."""
    folder_id: list[int] = field(default_factory=list)
    """At a site that may not have the submitter's `folder`: its inode and ctime there, by which to tell."""
    fallback: dict[str, Any] = field(default_factory=dict)
    """The fields that change if the job cannot run in place after all."""
    not_before: float = 0
    """When to decide whether the job can run in place, on the wall clock."""
    replaceable: Replaceable | None = field(default=None, metadata={"is": Replaceable})
    label: str = ""
    """The job's id, as the user knows it."""
    path: str = ""
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    inputs: list[Input] = field(default_factory=list, metadata={"of": Input})
    data: list[LogicalFile] = field(default_factory=list, metadata={"of": LogicalFile})
    scratch_files: dict[str, str] = field(default_factory=dict)
    """The text of files that the scratch folder starts with. They are not outputs."""
    broker_info: str = ""
    outputs: list[str] = field(default_factory=list)
    collects: str = ""
    """Which new or changed files come back undeclared: none, those at the `top` of the job's folder, or `all`."""
    outputs_on_success: bool = False
    """If the job fails, only its streams are gathered."""
    renames: dict[str, str] = field(default_factory=dict)
    """Final names that the outputs are to have in `folder` too. They are reported under their own all the same."""
    wall_time: float | None = None
    warning_time: float | None = None
    warning_signal: str = ""
    """By name, as numbers differ between processors."""
    checkpoint: list[str] = field(default_factory=list)
    checkpoint_exit_code: int | None = None
    checkpoint_in: float | None = None
    """After so many seconds the program gets `checkpoint_signal`, and then has `checkpoint_grace` to end."""
    checkpoint_signal: str = ""
    checkpoint_grace: float = 0
    restored: list[Input] = field(default_factory=list, metadata={"of": Input})
    restored_streams: list[Input] = field(default_factory=list, metadata={"of": Input})
    """These two are the last checkpoint. A stream's name is its index."""
    time_used: float = 0
    """How much of `wall_time` earlier attempts have used."""
    keeps_files: bool = False
    """If the job fails in a scratch folder, what it has left there is sent too."""
    memory: int | None = None
    """Megabytes for each rank, or for all that any other program starts."""
    memory_share: int = 0
    """The megabytes of the pilot's memory that this part is counted for, whether or not the job has a limit."""
    output_limit: int | None = None
    gpus: int = 0
    gpu_pool: int = 0
    """How many devices the job's GPUs are chosen from."""
    gpu_sharers: str = ""
    """The site's name, if no batch system divides a host's devices among that site's pilots."""
    interactive: bool = False
    terminal: str = ""
    """The `TERM` of the terminal that the program is to have."""
    ahead: bool = False
    """Sent before its slot is free; to be returned unless it can start soon."""
    after: int = 0
    """The attempt on this pilot that must succeed first. If it does not, this one is returned."""
    world: list[int] = field(default_factory=list)
    """For a parallel job, the number of ranks in each part."""
    part: int = 0
    shares: list[Share] = field(default_factory=list, metadata={"of": Share})
    """For the first part of a plain parallel job, the slots of every part."""
    spans_sites: bool = False
    flavour: str = ""
    mpi_folder: str = ""
    """Goes first on the job's `PATH`."""
    mpis: dict[str, str] = field(default_factory=dict)
    """The builds that the job may use, each with its `mpi_folder`. It gets the first, unless it needs another."""
    delegation: str = ""
    """The orders for a program that is the job's proxy. It gets them as a file, and writes its result next to that."""
    umask: int | None = None
    limits: dict[str, int] = field(default_factory=dict)
    """Soft limits, by their names in `resource`; -1 is none. Those that are not named stay as the site set them."""
    home: str = ""
    """The job's `HOME`, in place of the one that the pilot has from the daemons."""
    group: str = ""
    """The id of the job's group, whose members are much alike."""
    python: Python | None = field(default=None, metadata={"is": Python})
    call: str = ""
    """For a call of an executor: its payload, which only the job reads."""
    call_files: list[Input] = field(default_factory=list, metadata={"of": Input})
    interpreter: str = ""
    """Calls with the same name here may be made by one process."""
    marks: list[str] = field(default_factory=list)
    members: list[list[str]] = field(default_factory=list)
    """If there are any, the order stands for one `Run` for each of these rows, with attempts that count up from its
    own. A row has the text that takes the place of each mark.
    """


@dataclass
class Variant:
    """A `Run`, as its differences from the last whole one of its group on this connection."""

    group: str
    fields: dict[str, Any]
    entries: dict[str, Any]
    """For a list or a table that keeps its shape, pairs of an index or a key and a new value."""


@dataclass
class Peer:
    addresses: list[str]
    port: int
    secret: str


@dataclass
class Survey:
    """Try to reach these other parts."""

    attempt: int
    peers: list[Peer] = field(metadata={"of": Peer})


@dataclass
class Gauge:
    """A part at another site, to measure the bandwidth from."""

    site: str
    address: str
    port: int
    secret: str
    password: str


@dataclass
class Prepare:
    """Each part's host, and the address at which the others can reach it."""

    attempt: int
    addresses: list[str]
    hosts: list[str]
    gauges: list[Gauge] = field(default_factory=list, metadata={"of": Gauge})
    gauged: bool = False
    """Another part is to measure this one."""


@dataclass
class Renewed:
    """Fetch the attempt's credentials again."""

    attempt: int


@dataclass
class Launch:
    """Every part is ready: start this part's proxy. A plain job has none, and gets the arguments for its steps."""

    attempt: int
    proxy: list[str]


@dataclass
class Conclude:
    """There is no other part left to wait for."""

    attempt: int


@dataclass
class Recall:
    """Return the attempt if its program has not started."""

    attempt: int
    only_in_line: bool = False
    """Return the attempt only if it has no slot yet."""


@dataclass
class Kill:
    attempt: int
    delay: float = 0
    stage_out: bool = False


@dataclass
class Freeze:
    """Whether the attempt is to be frozen from now on. This may be repeated, and is at each connection."""

    attempt: int
    frozen: bool
    yields: bool = False
    """Another job may use its CPUs meanwhile."""
    paused: bool = False
    """The user has suspended the job, so it stays frozen even when those CPUs are free again."""


@dataclass
class Signal:
    attempt: int
    number: int


@dataclass
class Extend:
    """Change the attempt's wall time."""

    attempt: int
    wall_time: float | None


@dataclass
class Forget:
    """The JSS has the result, or wants none: end the attempt and remove its files."""

    attempt: int


@dataclass
class Summon:
    """Open the console connection."""


@dataclass
class Exit:
    pass


@dataclass
class Closing:
    """The JSS stops on purpose: finish what runs, and then leave without waiting for it."""


# On the connection for files, each of these is answered with a `Receipt`.


@dataclass
class Get:
    attempt: int
    sha256: str
    offset: int


@dataclass
class GetAll:
    """Small inputs, whole and one after another. The answer ends at any that cannot be had, or at `CHUNK` bytes."""

    attempt: int
    digests: list[str]
    wanted_by: list[int]
    """For each, an attempt that has it. That may be another, which waits for a slot."""


@dataclass
class GetCredential:
    attempt: int
    variable: str


@dataclass
class Procure:
    """Have the JSS fetch a `Source`. Ask until the receipt has an error, or a digest to `Get` the file by."""

    attempt: int
    number: int
    machine: str = ""
    """If this is given, what is wanted is the job's image, for that kind of processor."""


@dataclass
class Provide:
    """As `Procure`, for an archive: of the attempt's packages for that `python`, or of a Python to lie at `prefix`."""

    attempt: int
    architecture: str
    glibc: str
    python: str = ""
    prefix: str = ""


@dataclass
class Put:
    attempt: int
    index: int
    offset: int
    crc32: int


@dataclass
class Seal:
    attempt: int
    index: int
    size: int
    sha256: str


@dataclass
class Receipt:
    size: int = 0
    """How much of the upload the JSS holds."""
    crc32: int = 0
    error: str = ""
    sha256: str = ""
    is_final: bool = False
    """The error is that the job's software cannot be had."""
    wait: str = ""
    """What the user is to be told, if the file that was asked for is held up."""


def by_name(*kinds: type) -> dict[str, type]:
    return {kind.__name__: kind for kind in kinds}


Report = Union[Preparing, Staged, Surveyed, Ready, Started, Frozen, Returned, Finished]

FROM_PILOT = by_name(
    Hello,
    Preparing,
    Staged,
    Surveyed,
    GetCredential,
    Ready,
    Started,
    Frozen,
    Returned,
    Finished,
    Ping,
    Get,
    GetAll,
    Procure,
    Provide,
    Put,
    Seal,
)
FROM_JSS = by_name(
    Welcome,
    Rejected,
    Run,
    Variant,
    Survey,
    Prepare,
    Renewed,
    Launch,
    Conclude,
    Recall,
    Kill,
    Freeze,
    Signal,
    Extend,
    Forget,
    Summon,
    Exit,
    Closing,
    Ping,
    Receipt,
)
