"""The size of a pilot for some work: what the site's settings leave open, within the limits of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from jss.resources import UNLIMITED, Capacity, NodeType, Resources, Size, longest_job, walltime_for
from muster.config.settings import SiteConfig

_MOST_PER_CPU, _USUAL_PER_CPU = 4096, 1024
"""For a job that states no memory a pilot asks for its CPUs' part of the node's, up to so much for each.

It asks for the usual amount if the node's is not known.
"""
_OWN_MEMORY, _KEEPER_MEMORY = 96, 12
_SHORTEST, _JOBS_IN_A_ROW = 3600.0, 8
"""For jobs that state their time a pilot asks for less than usual, which a batch system fits in sooner."""


@dataclass(frozen=True, eq=False)
class Offer:
    """The pilots that a site's settings allow on one type of node."""

    nodes: NodeType
    settings: SiteConfig
    usual_walltime: float | None = None
    is_fixed: bool = False
    """The site has not told of its nodes, so `nodes` is only its one size of pilot."""
    is_reduced: bool = False
    """The nodes cannot give what the site's settings fix, so `settings` has less."""

    @cached_property
    def most(self) -> Capacity:
        nodes, settings = self.nodes, self.settings
        if nodes.exclusive:
            return Capacity(nodes.cpus, settings.memory or nodes.memory or UNLIMITED, nodes.gpus)
        cpus = settings.cpus or nodes.cpus
        memory = min(nodes.memory or UNLIMITED, cpus * nodes.most_memory_per_cpu or UNLIMITED)
        return Capacity(cpus, settings.memory or memory, min(settings.gpus or nodes.gpus, nodes.gpus))

    @property
    def longest(self) -> float | None:
        return self.settings.walltime or self.nodes.longest or None

    @property
    def most_pilots(self) -> int:
        """How many of its largest pilots the site may have at once."""
        allowed = self.settings.nodes or 1
        allowed -= allowed % self.settings.nodes_per_job
        return min(allowed, self.nodes.count * (self.nodes.cpus // self.most.cpus) or allowed)

    def most_units(self, need: Resources, apart: bool = False) -> int:
        """How many such processes its pilots can run at once. Several pilots on one node share its memory and GPUs."""
        node = Capacity(self.nodes.cpus, self.nodes.memory or UNLIMITED, self.nodes.gpus)
        on_nodes = (self.nodes.count or UNLIMITED) * need.fit_in(node)
        return min(self.most_pilots * min(need.fit_in(self.most), 1 if apart else UNLIMITED), on_nodes)

    @property
    def most_nodes(self) -> int:
        """The most pilots in one allocation."""
        fixed = self.settings.nodes_per_job
        return fixed if fixed > 1 else min(self.nodes.most_nodes, self.nodes.count or UNLIMITED, self.most_pilots)

    @property
    def has_fixed_cpus(self) -> bool:
        return bool(self.settings.cpus or self.nodes.exclusive or self.is_fixed)

    def room_for(self, need: Resources, room: Capacity) -> int:
        """How many such processes the pilots could hold that fit in so much of these nodes."""
        if self.has_fixed_cpus or need.whole:
            return min(room.cpus // self.most.cpus * need.fit_in(self.most), room.holds(need.stated))
        return room.holds(need.stated)

    @property
    def longest_job(self) -> int:
        """The most time that a job may ask for; 0 for no limit. As with `sbatch`, that is all that a queue allows."""
        return longest_job(self.longest) if self.settings.walltime or self.is_fixed else int(self.longest or 0)

    def lasts(self, need: Resources) -> bool:
        return not (need.seconds and self.longest) or need.seconds <= longest_job(self.longest)

    def walltime(self, need: Resources) -> float | None:
        usual = self.usual_walltime
        if self.settings.walltime or self.is_fixed or not usual:
            return self.longest
        if need.seconds:
            usual = max(walltime_for(need.seconds), min(usual, max(_SHORTEST, _JOBS_IN_A_ROW * need.seconds)))
        return min(usual, self.longest or usual)

    def share(self, need: Resources) -> Capacity:
        """What a pilot asks for, for one such process."""
        return Capacity(need.cpus, need.memory or need.cpus * self._memory_per_cpu, need.gpus)

    @property
    def _memory_per_cpu(self) -> int:
        usual = max(_MOST_PER_CPU if self.nodes.memory else _USUAL_PER_CPU, self.nodes.memory_per_cpu)
        return min(self.most.memory // self.most.cpus, (self.nodes.memory or UNLIMITED) // self.nodes.cpus, usual)

    def size(self, load: Capacity, walltime: float | None, whole: bool = False) -> Size:
        """The smallest pilot that holds `load`."""
        nodes, settings, most = self.nodes, self.settings, self.most
        if self.is_fixed:
            return Size(most.cpus, nodes.memory or None, most.gpus, walltime, nodes.queue)
        if 0 < load.gpus < nodes.least_gpus:  # So that all of them can be used.
            load = Capacity(*map(min, load.times(-(-nodes.least_gpus // load.gpus)), most))
        if nodes.exclusive or (whole and not settings.cpus):
            memory = settings.memory or (nodes.memory if nodes.allocates_memory else 0)
            gpus = most.gpus if load.gpus else 0
            return Size(most.cpus, memory or None, gpus, walltime, nodes.queue, True, nodes.name)
        cpus = settings.cpus or load.cpus
        memory = settings.memory or (self._memory(load, cpus) if nodes.allocates_memory else 0)
        if nodes.most_memory_per_cpu and not settings.cpus:
            cpus = max(cpus, -(-min(memory, settings.memory or load.memory) // nodes.most_memory_per_cpu))
            memory = min(memory, cpus * nodes.most_memory_per_cpu)
        return Size(cpus, memory or None, load.gpus, walltime, nodes.queue, False, nodes.name)

    def _memory(self, load: Capacity, cpus: int) -> int:
        """With the pilot's own on top, unless its CPUs' part of the node has room enough for that."""
        if cpus == self.nodes.cpus and self.nodes.memory and self.nodes.count:  # Nobody else could use the rest.
            return self.most.memory
        own, part = _OWN_MEMORY + cpus * _KEEPER_MEMORY, cpus * self._memory_per_cpu
        jobs = load.memory + (cpus - load.cpus) * self._memory_per_cpu
        return min(jobs if jobs == part and part > 4 * own else jobs + own, self.most.memory)


def offers(settings: SiteConfig, types: Sequence[NodeType], memory: int, usual_walltime: float | None) -> list[Offer]:
    """In order of preference. `memory` is that of a pilot where the site has told of no node types."""
    if not (types := [each for each in types if each.cpus > 0]):
        only = NodeType(",".join(settings.queues), settings.cpus or 1, settings.memory or memory, settings.gpus)
        return [Offer(only, settings, is_fixed=True)]
    if settings.gpus and not any(each.gpus for each in types):  # The user knows better.
        types = [replace(each, gpus=settings.gpus) for each in types]
    possible = [each for each in types if each.count >= settings.nodes_per_job or not each.count] or types
    return [
        Offer(each, _within(settings, each), usual_walltime, False, bool(objection(settings, each)))
        for each in possible
    ]


def _within(settings: SiteConfig, nodes: NodeType) -> SiteConfig:
    limits = {"cpus": nodes.cpus, "memory": nodes.memory, "walltime": nodes.longest}
    over = {name: most for name, most in limits.items() if most and (getattr(settings, name) or 0) > most}
    return replace(settings, **over)


def objection(settings: SiteConfig, nodes: NodeType) -> str:
    """Why a batch system could never start a pilot with these settings on such nodes. It might accept one."""
    limits = (
        ("cpus", settings.cpus, nodes.cpus, "its largest node has {} CPUs"),
        ("memory", settings.memory, nodes.memory, "its largest node has {} MB"),
        ("nodes_per_job", settings.nodes_per_job, nodes.count, "the queue has {} nodes"),
        ("walltime", settings.walltime, nodes.longest, "the queue allows {} s"),
    )
    for setting, wanted, most, text in limits:
        if wanted and most and wanted > most:
            return f"`{setting}` is {wanted:g}, but {text.format(int(most))}"
    return ""


def suitable(offers: list[Offer], need: Resources, world: int = 0, apart: bool = False) -> list[Offer]:
    """The offers for such work, in order. A parallel job has a `world` of so many processes, perhaps each `apart`.

    CPU work goes to nodes with GPUs only if no others will do. Work of unknown length avoids the short queues.
    """
    fitting = [each for each in offers if need.fit_in(each.most)]
    fitting = [each for each in fitting if each.nodes.queue.lower() in need.queues] or fitting
    large = [each for each in fitting if each.most_units(need, apart) >= world]
    fitting = large or fitting
    fitting = [each for each in fitting if each.lasts(need)] or _the_longest(fitting)
    fitting = [each for each in fitting if not each.is_reduced] or fitting
    is_open_ended = not (need.seconds or need.checkpoints)
    if is_open_ended and not need.may_be_cut_off:
        fitting = _as_long_as(fitting, fitting, need)
    if not need.gpus:
        fitting = [each for each in fitting if not each.nodes.gpus] or fitting
    shared = [each for each in fitting if not each.nodes.exclusive]
    return _as_long_as(shared or fitting, fitting, need) if is_open_ended else fitting


def _as_long_as(best: list[Offer], offers: list[Offer], need: Resources) -> list[Offer]:
    longest = max((each.walltime(need) or UNLIMITED for each in best), default=0)
    return [each for each in offers if (each.walltime(need) or UNLIMITED) >= longest]


def is_meant_for(size: Size, need: Resources, offers: list[Offer], is_running: bool = False) -> bool:
    """Whether such work may go to a pilot that is large enough. `offers` are those that are `suitable` for it."""
    if size.is_for_gpu_jobs and not need.gpus:
        return False
    if need.whole and not (size.exclusive or all(each.has_fixed_cpus for each in offers)):
        return False
    if (
        need.queues
        and size.queue.lower() not in need.queues
        and any(o.nodes.queue.lower() in need.queues for o in offers)
    ):
        return False
    if not size.walltime or need.checkpoints or (is_running and need.seconds):
        return True
    if need.seconds:
        return need.seconds <= longest_job(size.walltime) or is_the_longest(size, need, offers)
    own = [each for each in offers if each.nodes.name == size.node_type]
    if not own and all(each.most_units(need) < need.ranks for each in offers):  # Only that queue has enough nodes.
        return True
    return size.walltime >= min((each.walltime(need) or UNLIMITED for each in own or offers), default=0)


def is_the_longest(size: Size, need: Resources, offers: list[Offer]) -> bool:
    """Whether no pilot lasts long enough for such work with time to spare, and none lasts longer than this one."""
    return not any(each.lasts(need) or (each.longest or 0) > (size.walltime or 0) for each in offers)


def _the_longest(offers: list[Offer]) -> list[Offer]:
    return [each for each in offers if each.longest == max(other.longest or 0 for other in offers)]
