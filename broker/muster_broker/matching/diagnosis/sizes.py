"""Why resources are too few or too small for a job, whatever else it asks of them."""

from collections.abc import Iterable

from muster.messages.broker import Demand
from muster_broker.matching.conditions import Variant, spread_of
from muster_broker.matching.sets import packing

MEMBERSHIP = frozenset({"member", "ismember", "identicalmember"})
GANG_MATCHES = frozenset({"anymatch", "allmatch", "whichmatch"})


def size_obstacle(variants: Iterable[Variant], demand: Demand, which: str) -> str:
    """Empty if there is none. `which` is the word for these resources."""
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
    return packing.obstacle([each.nodes for each in every], demand, spread_of(demand), which)
