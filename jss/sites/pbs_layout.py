"""Reading how a PBS is set up: which nodes a job reaches through a queue, and within which limits."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jss.sites.adaptor import NodeType
from jss.sites.inventory import Node, tightest
from jss.sites.shell import number

Attributes = defaultdict[str, str]
AMOUNTS = ("ncpus", "mem", "ngpus", "walltime")
UNWRAP = r"sed -e :a -e '$!N;s/\n\t//;ta' -e 'P;D'"
"""PBS breaks a long value anywhere, and goes on after a tab."""


class Route(NamedTuple):
    """A way to a node, through queues that take no job under `least`."""

    node: Node
    least: dict[str, int]


def records(lines: Iterable[str]) -> dict[str, Attributes]:
    """A full listing, in which a line such as `Queue: NAME`, or a node's name, comes before `key = value` lines."""
    found: dict[str, Attributes] = {}
    current: Attributes = defaultdict(str)
    for line in filter(None, map(str.strip, lines)):
        key, equals, value = f"{line} ".partition(" = ")
        if equals:
            current[key] = value.strip()
        else:
            current = found[line.split()[-1]] = defaultdict(str)
    return found


def amount(resource: str, text: str) -> int:
    """MB for `mem` and seconds for `walltime`; 0 if the text is no amount."""
    if resource == "mem":
        found = re.fullmatch(r"([0-9]{1,20})([kmgtp]?)([bw]?)", text.lower())
        return (int(found[1]) << 10 * " kmgtp".index(found[2] or " ") + 3 * (found[3] == "w")) >> 20 if found else 0
    if resource == "walltime" and re.fullmatch(r"([0-9]{1,9}:){0,2}[0-9]{1,9}(\.[0-9]*)?", text):
        return sum(number(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "y", "1")


def _prefixed(attributes: Attributes, prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix) and value}


class Server(NamedTuple):
    attributes: Attributes
    queues: dict[str, Attributes]
    vnodes: dict[str, Attributes]
    identity: dict[str, list[str]]
    """The caller's `user` and `group` names."""

    def chains(self, name: str, before: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
        """Each way from a queue to an execution queue, in the order in which PBS tries them."""
        queue = self.queues.get(name)
        if queue is None or name in before or (before and not self._admits(queue)):
            return
        if queue["queue_type"].lower().startswith("r"):
            for destination in queue["route_destinations"].split(","):
                yield from self.chains(destination.strip().partition("@")[0], (*before, name))
        else:
            yield (*before, name)

    def _admits(self, queue: Attributes) -> bool:
        for kind, names in self.identity.items():
            listed = [entry.strip().lstrip("+").partition("@")[0] for entry in queue[f"acl_{kind}s"].split(",")]
            if _is_true(queue[f"acl_{kind}_enable"]) and not {"*", "", *names} & set(listed):
                return False
        return _is_true(queue["enabled"])

    def routes(self, chain: tuple[str, ...], label: str, chunk: dict[str, str], place: str) -> list[Route]:
        """`chunk` and `place` are what the directives ask for. A pilot has one node, so a queue for more has none."""
        queues = [self.queues[name] for name in chain]

        def limits(bound: str, resource: str) -> list[int]:
            key = f"resources_{bound}.{resource}"
            return [amount(resource, queue[key] or self.attributes[key]) for queue in queues]

        most = {resource: tightest(*limits("max", resource)) for resource in AMOUNTS}
        least = {resource: max(limits("min", resource)) for resource in AMOUNTS}
        if max(limits("min", "nodect")) > 1:
            return []
        has_gpus = all(queue["resources_max.ngpus"] != "0" for queue in queues)
        place = place or queues[-1]["resources_default.place"] or self.attributes["resources_default.place"]
        wanted = _prefixed(self.attributes, "default_chunk.") | _prefixed(queues[-1], "default_chunk.") | chunk
        routes = []
        for host, vnodes in self._hosts(chain[-1], wanted).items():
            has = {resource: _sum(vnodes, "available", resource) for resource in ("ncpus", "mem", "ngpus")}
            if has["ncpus"] < max(least["ncpus"], 1) or has["ngpus"] < least["ngpus"]:
                continue
            size = NodeType(
                queue=label,
                cpus=tightest(has["ncpus"], most["ncpus"]),
                memory=tightest(has["mem"], most["mem"]),
                gpus=int(min(has["ngpus"], most["ngpus"] or math.inf)) if has_gpus else 0,
                longest=most["walltime"],
                exclusive=any(_is_exclusive(vnode["sharing"], place) for vnode in vnodes),
            )
            up = [vnode for vnode in vnodes if vnode["state"] == "free"]
            free = _sum(up, "available", "ncpus") - _sum(up, "assigned", "ncpus")
            routes.append(Route(Node(host, size, has["ncpus"], free), least))
        if not routes and not self.vnodes and most["ncpus"]:  # The nodes are hidden, or are made on demand.
            size = NodeType(label, most["ncpus"], most["mem"], most["ngpus"], longest=most["walltime"])
            return [Route(Node("", size, 0, 0), least)]
        return routes

    def _hosts(self, queue: str, wanted: dict[str, str]) -> dict[str, list[Attributes]]:
        """A node is tied to a queue by its `queue`, or by a resource that the queue's jobs ask for, such as `Qlist`.

        One chunk may span the vnodes of a host.
        """
        own = [name for name, vnode in self.vnodes.items() if vnode["queue"] == queue]
        offered = {key for vnode in self.vnodes.values() for key in _prefixed(vnode, "resources_available.")}
        features = {key: value for key, value in wanted.items() if key in offered and not value[:1].isdigit()}
        hosts = defaultdict(list)
        for name in own or [name for name, vnode in self.vnodes.items() if not vnode["queue"]]:
            vnode = self.vnodes[name]
            has = {key: vnode[f"resources_available.{key}"].lower() or "false" for key in features}
            if all(value.lower() in has[key].split(",") for key, value in features.items()):
                hosts[vnode["resources_available.host"] or name].append(vnode)
        return hosts


def _sum(vnodes: list[Attributes], which: str, resource: str) -> int:
    return sum(amount(resource, vnode[f"resources_{which}.{resource}"]) for vnode in vnodes)


def _is_exclusive(sharing: str, place: str) -> bool:
    if sharing.startswith(("force_excl", "ignore_excl")):
        return sharing.startswith("force")
    return "excl" in place or ("excl" in sharing and "shared" not in place)
