"""The conditions that a job sets each resource by itself."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

import jdl
from jdl.classad.values import truth
from muster.messages.broker import Demand
from muster.mpi import TITLES, builds_for
from muster.rank_layout import Nodes, Spread
from muster_broker.information.announcements import Resource
from muster_broker.matching.ad_values import CachedExpression, count, strings_in, value
from muster_broker.matching.data_distance import DataDistance
from muster_broker.matching.diagnosis import suggestions

_UNBOUNDED = 2**63 - 1
_BUILDS = ("MPIBuilds", "MPI")


class Variant(NamedTuple):
    """A resource, as one of its ads describes it."""

    resource: Resource
    ad: jdl.ClassAd
    nodes: Nodes
    """Counts only the CPUs that have the job's GPUs and memory to go with them, if there are enough for a rank."""
    width: int
    """All the CPUs of a node."""

    def room(self, cpus_each: int) -> int:
        """How many processes fit, given that none can straddle two nodes."""
        return self.nodes.number * (self.nodes.cpus // cpus_each)

    def build(self, flavour: str) -> str:
        """Its first MPI of that flavour, or else one that can stand in."""
        return _build(flavour, *(value(self.ad, name) for name in _BUILDS))


def _build(flavour: str, builds: jdl.Value, flavours: jdl.Value) -> str:
    return next(iter(builds_for(flavour, strings_in(builds) or strings_in(flavours))), "")


def variant(resource: Resource, ad: jdl.ClassAd, demand: Demand) -> Variant:
    total = count(ad, "TotalCPUs")
    node = min(count(ad, "CPUsPerNode", total), total)
    usable = min([node, *(count(ad, name) // each * demand.cpus_each or node for name, each in per_rank(demand))])
    return Variant(resource, ad, Nodes(resource.name, total // node if node else 0, usable), node)


def per_rank(demand: Demand) -> list[tuple[str, int]]:
    """The attributes of a node, beside its CPUs, that its ranks add up to, with what one rank needs."""
    amounts = ("GPUs", demand.gpus_each), ("Memory", demand.memory if demand.mpi else 0)
    return [(name, each) for name, each in amounts if each]


def spread_of(demand: Demand) -> Spread:
    """The job's layout over `Variant.nodes`. A whole node gives it all its CPUs, however few ranks it has room for."""
    assert demand.layout
    narrowed = per_rank(demand) and demand.layout.whole_nodes
    return Spread(replace(demand.layout, cpus_per_host=None) if narrowed else demand.layout, demand.cpus_each)


Measure = Literal["cpus", "width", "nodes"]
"""A variant's CPUs of a node that the job can use, all its CPUs of a node, or its number of nodes."""
Amount = Measure | tuple[str, int]
"""A measure; or an attribute, with the value that counts if it is not a whole number."""


class Admitted:
    """The access rules do not bar the member."""


class AcceptsJob:
    """The resource's own Requirements accept the job."""


class Satisfies(NamedTuple):
    clause: jdl.Expression


class Passes(NamedTuple):
    """`test` is true of the values of these attributes."""

    names: tuple[str, ...]
    test: Callable[..., bool]

    def holds(self, variant: Variant) -> bool:
        return self.test(*(value(variant.ad, name) for name in self.names))


class AtLeast(NamedTuple):
    wanted: float
    amount: Amount

    def of(self, variant: Variant) -> int:
        if isinstance(self.amount, tuple):
            return count(variant.ad, *self.amount)
        return {"cpus": variant.nodes.cpus, "width": variant.width, "nodes": variant.nodes.number}[self.amount]


class Condition(NamedTuple):
    text: str
    holds: Callable[[Variant], bool]
    objection: str | Callable[[Resource], str]
    suggest: Callable[[Sequence[Variant]], str] = lambda _: ""
    """Advice for when the condition holds for none of these."""
    form: Admitted | AcceptsJob | Satisfies | Passes | AtLeast | None = None
    """`holds` in a form that can be tested on many ads at once, if it has one."""
    worded: Callable[[float], str] | None = None
    """For a size that a node must have: any amount of it, in words."""


def of_access() -> Condition:
    return Condition(
        "the access rules",
        lambda each: not each.resource.barred,
        lambda resource: resource.barred,
        lambda every: f"at {every[0].resource.name}, {every[0].resource.barred}",
        Admitted(),
    )


def of_requirements(job: jdl.ClassAd, pace: Callable[[], None]) -> Iterator[Condition]:
    def accepts(variant: Variant) -> bool:
        pace()
        return variant.ad.accepts(job)

    if "Requirements" in job:
        yield from (_clause(job, clause, pace) for clause in jdl.clauses(job["Requirements"]))
    yield Condition("the site's own Requirements", accepts, "its own Requirements refuse the job", form=AcceptsJob())


def _clause(job: jdl.ClassAd, clause: jdl.Expression, pace: Callable[[], None]) -> Condition:
    def suggest(every: Sequence[Variant]) -> str:
        ads = [each.ad for each in every]
        return suggestions.nearest_name(clause, job, ads) or suggestions.nearest_value(
            clause, job, lambda expression: map(CachedExpression(job, expression, pace), ads)
        )

    text, ask = str(clause), CachedExpression(job, clause, pace)
    return Condition(text, lambda each: truth(ask(each.ad)) is True, f"it fails {text}", suggest, Satisfies(clause))


def is_endpoint(kind: jdl.Value) -> bool:
    return kind == "bes"


def of_endpoints(demand: Demand) -> Iterator[Condition]:
    """A BES endpoint is given whole jobs, and nothing but their files."""
    shared_out = demand.ranks > 1 and demand.flavour == "plain" and not demand.same_site
    needs = (
        (demand.interactive, "a console", "has no console for an interactive job"),
        (demand.credentials, "a credential", "cannot be given the job's proxy or token"),
        (demand.checkpoints, "checkpoints", "cannot be asked for a checkpoint"),
        (demand.container, "an image", "cannot be asked to run a job in a container"),
        (demand.python, "a Python environment", "cannot be given a Python environment"),
        (shared_out, "sharing the job among sites", "takes only whole jobs; set SameSite = true"),
    )
    for need, lack in ((need, lack) for wanted, need, lack in needs if wanted):
        yield _not_an_endpoint(f"the need for {need}", f"a BES endpoint {lack}")


def _not_an_endpoint(text: str, why: str) -> Condition:
    form = Passes(("Kind",), lambda kind: not is_endpoint(kind))
    return Condition(text, form.holds, why, lambda _: why, form)


def of_size(demand: Demand) -> Iterator[Condition]:
    if (cpus := demand.cpus_each) > 1:
        yield _at_least(cpus, f"{cpus} CPUs on one node", "it lacks {}", "cpus", partial(_counted, "CPU"))
    if gpus := demand.gpus_each:
        text = f"{_counted('GPU', gpus)} on one node"
        yield _at_least(gpus, text, "it lacks {}", ("GPUs", 0), partial(_counted, "GPU"))
    if demand.layout:
        yield from _of_layout(demand, Spread(demand.layout, cpus))
    if memory := demand.memory:
        worded = "{} MB of memory".format
        yield _at_least(memory, worded(memory), "it lacks {}", ("Memory", _UNBOUNDED), worded, " MB")
    if seconds := demand.wall_time:
        text, objection = f"a WallTime of {seconds:g} s", "its pilots do not last for {}"
        yield _at_least(seconds, text, objection, ("MaxWallTime", _UNBOUNDED), "{:.10g} s of wall time".format, " s")


def _counted(noun: str, number: float) -> str:
    return f"{number or 'no'} {noun}{'s' * (number > 1)}"


def _of_layout(demand: Demand, spread: Spread) -> Iterator[Condition]:
    """If the job may span sites, one with few nodes can still take a share."""
    hosts, width = spread.layout.hosts, spread.narrowest
    alone = demand.same_site or hosts == 1
    if hosts and alone:
        width = max(width, -(-demand.ranks // hosts) * demand.cpus_each)
    if width > demand.cpus_each:
        objection = f"its nodes have fewer than {width} CPUs"
        yield _at_least(width, f"nodes of {width} CPUs", objection, "width", partial(_counted, "CPU"))
    if hosts and hosts > 1 and alone:
        objection = f"it has fewer than {hosts} nodes"
        yield _at_least(hosts, f"{hosts} nodes at one site", objection, "nodes")


def _at_least(
    wanted: float,
    text: str,
    objection: str,
    amount: Amount,
    worded: Callable[[float], str] | None = None,
    unit: str = "",
) -> Condition:
    form = AtLeast(wanted, amount)
    return Condition(
        text,
        lambda each: form.of(each) >= wanted,
        objection.format(text),
        lambda every: f"the most that any has is {max(map(form.of, every))}{unit}",
        form,
        worded,
    )


def of_mpi(flavour: str) -> Condition:
    title, form = TITLES.get(flavour, "MPI"), Passes(_BUILDS, lambda *values: bool(_build(flavour, *values)))
    return Condition(
        f"the need for {title}",
        form.holds,
        f"it has no {title}",
        lambda _: "set a site's `mpi`, or for a local one install Muster's `mpi` extra",
        form,
    )


def of_container() -> Condition:
    form = Passes(("HasContainer",), lambda has: has is True)
    return Condition(
        "the need for a container runtime",
        form.holds,
        "it has no Apptainer or Singularity that works",
        lambda _: "have a site's `setup` load Apptainer or Singularity; `muster site check` says what it finds",
        form,
    )


def of_data(distance: DataDistance) -> Iterator[Condition]:
    if distance.missing:
        files = _some(distance.missing)
        yield Condition(
            f"the need for a replica of {files}",
            lambda _: False,
            f"there is no replica of {files}",
            lambda _: "the catalogue has none that the job can use; `muster replica add` registers one",
        )
    yield Condition(
        "the need to reach its input data",
        lambda each: distance.transfer(each.resource.name) < math.inf,
        lambda resource: f"it can reach no replica of {_some(distance.out_of_reach(resource.name))}",
        lambda every: f"the links to {_some(distance.out_of_reach(every[0].resource.name))} have bandwidth 0",
    )


def _some(files: list[str]) -> str:
    named = ", ".join(jdl.literal(name) for name in files[:3])
    return named + (f" and {len(files) - 3} more" if len(files) > 3 else "")
