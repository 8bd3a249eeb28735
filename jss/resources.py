"""The resource model: what a job needs, what a pilot has, and what a batch system has to give. Memory is in MB."""

from typing import NamedTuple

from msgspec import Struct

from jdl import JobDescription
from jss.pilot.capacity.measurement import usable_time
from muster.messages.jss import INTERACTIVE, Claim

UNLIMITED = 1 << 50
"""Stands for an amount of memory that is not known."""
_DEFAULT_SHARE = 500
"""The most memory for each CPU that a job is counted for if it states none."""
_USABLE = 0.9
"""The share of a pilot's lifetime that one job may ask for: the rest is for starting up."""
_STARTING = 300.0


class Capacity(NamedTuple):
    """The resources that add up."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0

    def plus(self, other: "Capacity", times: int = 1) -> "Capacity":
        return Capacity(
            self.cpus + times * other.cpus, self.memory + times * other.memory, self.gpus + times * other.gpus
        )

    def less(self, other: "Capacity", times: int = 1) -> "Capacity":
        """What is left, which is never negative."""
        return Capacity(*[max(mine - times * theirs, 0) for mine, theirs in zip(self, other, strict=True)])

    def times(self, count: int) -> "Capacity":
        return self if count == 1 else NOTHING.plus(self, count)

    def holds(self, share: "Capacity") -> int:
        """How many such shares fit."""
        return min([mine // theirs for mine, theirs in zip(self, share, strict=True) if theirs], default=0)

    def __str__(self) -> str:
        memory = f"{self.memory} MB" if 0 < self.memory < UNLIMITED else ""
        gpus = f"{self.gpus} GPU{'s' * (self.gpus > 1)}" if self.gpus else ""
        *first, last = filter(None, (f"{self.cpus} CPU{'s' * (self.cpus > 1)}", memory, gpus))
        return f"{', '.join(first)} and {last}" if first else last


NOTHING = Capacity()


class Resources(NamedTuple):
    """What one process of a job needs of a pilot: a rank, or the whole of a sequential job."""

    cpus: int = 1
    memory: int | None = None
    gpus: int = 0
    seconds: float | None = None
    whole: bool = False
    """The job wants the pilot to itself."""
    node_cpus: int = 0
    """The fewest CPUs that its pilot may have."""
    checkpoints: bool = False
    queues: tuple[str, ...] = ()
    """The partitions that the job has named, in lower case."""
    ranks: int = 0
    """For a parallel job, the most at one site; UNLIMITED if that does not tell which nodes can hold them."""
    may_be_cut_off: bool = True
    """If its time is not known, it may try a short queue where the long ones cost more."""

    @classmethod
    def of_job(cls, job: JobDescription) -> "Resources":
        memory, whole = _stated(job.memory, job.interactive), job.whole_nodes
        cpus, node_cpus = job.cpus_per_rank if job.mpi else job.cpus, (job.cpus_per_host or 0) if whole else 0
        checkpoints, queues = bool(job.checkpoint_files), _queues(job.partitions)
        return cls(cpus, memory, job.gpus, job.time_in_one_piece, whole, node_cpus, checkpoints, queues)

    @classmethod
    def of_claim(cls, claim: Claim) -> "Resources":
        whole = bool(claim.layout and claim.layout.whole_nodes)
        node_cpus = (claim.layout.cpus_per_host or 0) if claim.layout and whole else 0
        memory = _stated(claim.memory_each, claim.precedence[0] == INTERACTIVE)
        cpus = max((member.cpus for each in claim.sets for member in each.members), default=0)
        need = cls(claim.cpus_each, memory, claim.gpus_each, claim.wall_time, whole, node_cpus, claim.checkpoints)
        ranks = UNLIMITED if claim.layout else cpus // claim.cpus_each
        return need._replace(queues=_queues(claim.partitions), ranks=ranks, may_be_cut_off=False)

    @property
    def stated(self) -> Capacity:
        return Capacity(self.cpus, self.memory or 0, self.gpus)

    def share_of(self, pilot: Capacity) -> Capacity:
        """What the process is counted for on such a pilot."""
        if self.memory is not None:
            return Capacity(self.cpus, self.memory, self.gpus)
        return Capacity(self.cpus, self.cpus * min(pilot.memory // pilot.cpus, _DEFAULT_SHARE), self.gpus)

    def fit_in(self, pilot: Capacity) -> int:
        """How many such processes an empty pilot could run."""
        return pilot.holds(self.stated) if pilot.cpus >= self.node_cpus else 0

    def together(self, count: int) -> "Resources":
        """So many processes on one host, as one."""
        return self._replace(cpus=self.cpus * count, memory=self.memory and self.memory * count, gpus=self.gpus * count)


def _stated(memory: int | None, interactive: bool) -> int | None:
    """An interactive job has no default share, as the jobs that are suspended for it keep theirs."""
    return memory or (0 if interactive else None)


def _queues(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(",".join(names).lower().split(",")) if names else ()


class NodeType(Struct, frozen=True, omit_defaults=True):
    """The nodes of one size in one queue of a batch system. Zero means not known, or no limit."""

    queue: str = ""
    """Empty if the batch system is to choose."""
    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    """These three are the most that one pilot can have on such a node."""
    count: int = 0
    longest: float = 0
    """The wall-time limit."""
    exclusive: bool = False
    """A batch job is given whole nodes, whatever it asks for."""
    most_nodes: int = 1
    """The most nodes in one batch job that the adaptor can ask for."""
    memory_per_cpu: int = 0
    """What a batch job is given if it asks for no memory."""
    most_memory_per_cpu: int = 0
    """A batch job that asks for more is given, and charged for, more CPUs."""
    least_gpus: int = 0
    """Every pilot is given so many, whatever it asks for."""
    allocates_memory: bool = True
    """Otherwise a pilot asks for none, and shares the node's with whoever else is there."""

    @property
    def name(self) -> str:
        return f"{self.queue}/{self.cpus}/{self.memory}/{self.gpus}"


class Size(Struct, frozen=True, omit_defaults=True):
    """What a site is asked for, for one pilot."""

    cpus: int = 0
    memory: int | None = None
    gpus: int = 0
    walltime: float | None = None
    queue: str = ""
    exclusive: bool = False
    node_type: str = ""
    """Empty at a site whose pilots all have one size."""

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.cpus, self.memory or UNLIMITED, self.gpus)

    @property
    def is_for_gpu_jobs(self) -> bool:
        return bool(self.gpus and self.node_type)

    def is_like(self, refused: "Size") -> bool:
        """Whether a site is likely to refuse this too: on the same nodes, it is over half as large in every way."""
        pairs = zip((*self.capacity, self.walltime or 1), (*refused.capacity, refused.walltime or 1), strict=True)
        return self.node_type == refused.node_type and all(2 * mine > other or not other for mine, other in pairs)


def lifetime(walltime: float | None) -> float | None:
    return walltime and usable_time(walltime)


def longest_job(walltime: float | None) -> int:
    """The most time that a job may ask of a pilot with this wall time; 0 for no limit."""
    return int(_USABLE * (lifetime(walltime) or 0))


def nearly_all(walltime: float) -> float:
    """The time that a pilot must have left for a job that asks for all that its queue allows."""
    whole = usable_time(walltime)
    return whole - min((1 - _USABLE) * whole, _STARTING)


def walltime_for(seconds: float) -> float:
    """A wall time whose `longest_job` is at least so long."""
    return seconds / _USABLE + 62
