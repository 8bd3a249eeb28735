"""Why resources are too few or too small for a job, whatever else it asks of them."""

from collections.abc import Iterable

from muster.messages.broker import Demand
from muster.rank_layout import Nodes, Spread
from muster_broker.matching.conditions import Variant, spread_of


def size_obstacle(variants: Iterable[Variant], demand: Demand, which: str) -> str:
    """Why these are too few or too small, or else empty. `which` is the adjective for them in the message."""
    every = list(variants)
    obstacle = _obstacle(every, demand, which)
    if obstacle and any(each.nodes.cpus < each.width for each in every):
        gpus = f"{demand.gpus_each} GPU{'s' * (demand.gpus_each > 1)}"
        return f"{obstacle}, counting only CPUs that have {gpus} for each rank to go with them"
    return obstacle


def _obstacle(every: list[Variant], demand: Demand, which: str) -> str:
    size = demand.cpus_each
    if not every:
        return "no site is left to try"
    rooms = {each.resource.name: each.room(size) for each in sorted(every, key=lambda each: each.room(size))}.values()
    if not any(rooms):
        advice = "" if demand.mpi else " (only an MPI job can span nodes)"
        widest = max(each.nodes.cpus for each in every)
        return f"it needs {size} CPUs on one node, and the largest {which} node has {widest}{advice}"
    needs = f"it needs {demand.ranks * size} CPUs"
    if demand.same_site and max(rooms) < demand.ranks:
        return f"{needs} at one site, and the largest {which} site has {max(rooms) * size}"
    if sum(rooms) < demand.ranks:
        return f"{needs}, and the {which} sites have {sum(rooms) * size} in all"
    if not demand.layout:
        return ""
    return _layout_obstacle([each.nodes for each in every], demand, spread_of(demand), which)


def _layout_obstacle(offers: list[Nodes], demand: Demand, spread: Spread, which: str) -> str:
    """Why the layout cannot be had on these nodes, even when they are idle; empty if it can."""
    hosts, cpus, ranks = spread.layout.hosts, demand.ranks * demand.cpus_each, demand.ranks
    if hosts and hosts > spread.most_hosts(ranks):
        each = spread.least * demand.cpus_each
        return f"its {cpus} CPUs are too few for {hosts} hosts with at least {each} on each; raise CPUNumber"
    if not (wide := [nodes for nodes in offers if nodes.cpus >= spread.narrowest]):
        widest = max(nodes.cpus for nodes in offers)
        return f"it needs nodes of {spread.narrowest} CPUs, and the largest {which} node has {widest}"
    groups = [[nodes] for nodes in wide] if demand.same_site else [wide]
    if any(spread.over(group, ranks) for group in groups):
        return ""
    size = f" of {spread.narrowest} CPUs or more" if spread.narrowest > 1 else ""
    where, have = (" at one site", f"no {which} site has") if demand.same_site else ("", f"the {which} sites have no")
    if not hosts:
        return f"it needs {cpus} CPUs on nodes{size}{where}, and {have} more than {_most_cpus(groups, demand)} on those"
    if (most := max(sum(nodes.number for nodes in group) for group in groups)) < hosts:
        return f"it needs {hosts} hosts{size}{where}, and {have} more than {most}"
    on_hosts = f"{hosts} host{'s' * (hosts > 1)}"
    return f"it needs {cpus} CPUs on {on_hosts}{where}, and the {which} nodes are too small for that"


def _most_cpus(groups: list[list[Nodes]], demand: Demand) -> int:
    return max(sum(nodes.number * (nodes.cpus - nodes.cpus % demand.cpus_each) for nodes in group) for group in groups)
