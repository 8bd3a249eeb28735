"""From the nodes that a batch system lists to the facts about its site."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from jss.pilot.messages import Ticket
from jss.sites.adaptor import Facts, NodeType

Number = TypeVar("Number", int, float)
FREE_WHEN_IDLE = 0.9
"""The share of a node's memory that a job can count on, where the batch system goes by what is free."""


class Node(NamedTuple):
    """A node as one queue offers it."""

    name: str
    size: NodeType
    cpus: int
    free_cpus: int


def tightest(*limits: Number) -> Number:
    """The lowest of the limits, where 0 is none."""
    return min(filter(None, limits), default=limits[0])


def holds(size: NodeType, ticket: Ticket) -> bool:
    needs = ((ticket.cpus, size.cpus), (ticket.memory, size.memory), (ticket.walltime, size.longest))
    if ticket.queue and size.queue not in (ticket.queue, *ticket.queue.split(",")):
        return False
    return ticket.gpus <= size.gpus and all((need or 0) <= most for need, most in needs if most)


def node_types(nodes: Iterable[Node]) -> list[NodeType]:
    """Nodes of one model report slightly different memories. They count as one type, with the least."""
    groups: defaultdict[NodeType, dict[str, int]] = defaultdict(dict)
    for node in nodes:
        groups[replace(node.size, memory=round(node.size.memory / 1024))][node.name] = node.size.memory
    return [replace(size, memory=min(each.values()), count=len(each.keys() - {""})) for size, each in groups.items()]


def with_nodes(facts: Facts, nodes: list[Node], waiting_jobs: int) -> Facts:
    """Replaces the login host's size. A node in several queues counts once, and one without a name not at all."""
    types, nodes = node_types(nodes), [node for node in nodes if node.name]
    cpus = {node.name: node.cpus for node in sorted(nodes, key=lambda node: node.cpus)}
    free = {node.name: node.free_cpus for node in sorted(nodes, key=lambda node: node.free_cpus)}

    def loosest(limits: list[Number]) -> Number | int:
        return max(limits) if limits and all(limits) else 0

    return replace(
        facts,
        node_types=types,
        node_cpus=loosest([each.cpus for each in types]),
        node_memory=int(loosest([each.memory for each in types])),
        longest=loosest([each.longest for each in types]),
        nodes=len(cpus),
        cpus=sum(cpus.values()),
        free_cpus=sum(max(each, 0) for each in free.values()) if nodes else None,
        waiting_jobs=waiting_jobs,
    )
