"""Reads what a job runs on: which sites, how many CPUs and hosts, how much memory, and for how long."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from jdl.errors import quoted, suggestion
from jdl.jsdl import names
from jdl.jsdl.draft import Draft
from jdl.jsdl.tree import Node

_ENDLESS = Decimal("Infinity")
_ANY = ("other", "unknown", "not_applicable")
_FLAVOURS = {"mpi": "", "openmpi": "openmpi", "mpich": "mpich", "mpich1": "mpich", "mpich2": "mpich"}
_FLAVOURS |= {"intelmpi": "intelmpi", "mvapich": "mvapich", "mvapich2": "mvapich"}


class Amounts(NamedTuple):
    """The whole numbers that a JSDL range admits, as intervals that hold both their ends."""

    node: Node
    intervals: list[tuple[Decimal, Decimal]]

    @property
    def least(self) -> int:
        """The lower bound; 0 if there is none."""
        return int(min(low for low, _ in self.intervals))

    @property
    def most(self) -> Decimal:
        return max(high for _, high in self.intervals)

    def admits(self, number: int) -> bool:
        return any(low <= number <= high for low, high in self.intervals)


def read_resources(draft: Draft, resources: Node, application: Node) -> None:
    _read_sites(draft, resources)
    if (exclusive := resources.stated("ExclusiveExecution")) and exclusive.boolean():
        draft.fill("whole_nodes", True, exclusive)
    total, each, hosts = (_amounts(resources, f"{n}Count") for n in ("TotalCPU", "IndividualCPU", "TotalResource"))
    if application.name.lower() in ("spmdapplication", "mpiapplication"):
        _read_parallel(draft, application, total, each, hosts)
    else:
        _read_sequential(draft, application, total, each, hosts)
    cpus = draft.fields["cpu_number"] * draft.fields.get("cpus_per_rank", 1)
    if total and not total.admits(cpus):
        draft.warn(total.node, f"TotalCPUCount disagrees with the rest of the job, which takes {cpus} CPUs")
    _read_memory(draft, resources, application)
    _read_time(draft, resources, application)


def _read_sites(draft: Draft, resources: Node) -> None:
    lists = resources.all("CandidateHosts", "CandidateHost")
    if hosts := [host.text for each in lists for host in each.all("HostName") if host.text]:
        draft.conditions.append(names.on_hosts(hosts))
    system = resources.part("OperatingSystem")
    system.all("Description")
    if name := system.part("OperatingSystemType").stated("OperatingSystemName") or system.stated("OperatingSystemName"):
        _require(draft, name, "OpSys", names.SYSTEMS)
    if name := resources.part("CPUArchitecture").stated("CPUArchitectureName"):
        _require(draft, name, "Arch", names.ARCHITECTURES)


def _require(draft: Draft, node: Node, attribute: str, known: Mapping[str, tuple[str, ...]]) -> None:
    if node.text.lower() in _ANY:
        draft.warn(node, f"{node.name} is {quoted(node.text)}, which any site satisfies")
        return
    spellings = next((each for name, each in known.items() if name.lower() == node.text.lower()), None)
    if not spellings:
        advice = suggestion(node.text, known)
        draft.warn(node, f"only a site whose {attribute} is {quoted(node.text)} will match{advice}")
    draft.conditions.append(names.one_of(attribute, spellings or [node.text]))


def _read_sequential(
    draft: Draft, application: Node, total: Amounts | None, each: Amounts | None, hosts: Amounts | None
) -> None:
    """A job whose program starts once. If its CPUs lie on several hosts, it is given their names."""
    width, count = _least(each), _least(hosts)
    cpus = max(_least(total), width * count)
    if each and cpus > each.most * count > 0 and (not hosts or hosts.most > count):
        width, count = int(each.most), math.ceil(cpus / each.most)
    origin = next((amounts.node for amounts in (total, each, hosts) if amounts), application)
    draft.fill_number("cpu_number", cpus, origin)
    if count > 1:
        for field, value in (("mpi", True), ("flavour", "plain"), ("same_site", True)):
            draft.fill(field, value, origin)
        draft.fill_number("hosts", count, origin)
        if each:
            draft.fill_number("cpus_per_host", width, each.node)


def _read_parallel(
    draft: Draft, application: Node, total: Amounts | None, each: Amounts | None, hosts: Amounts | None
) -> None:
    draft.fill("mpi", True, application)
    if variation := application.stated("SPMDVariation"):
        _read_variation(draft, variation)
    processes = application.part("NumberOfProcesses", "ProcessorCount")
    threads, packing = application.part("ThreadsPerProcess"), application.part("ProcessesPerHost")
    processes.flag("actualTotalCPUCount")  # It asks for what an empty element gets anyway.
    width = _count(threads) or (_least(each) if threads.flag("actualIndividualCPUCount") else 1)
    per_host = _count(packing) or (max(each.least // width, 1) if each and each.least else 0)
    ranks = _count(processes) or max(_least(total) // width, (per_host or 1) * _least(hosts))
    draft.fill_number("cpu_number", ranks, processes)
    draft.fill_number("cpus_per_rank", width, threads)
    if per_host:
        draft.fill_number("cpus_per_host", min(per_host, ranks) * width, packing)
    if _count(packing):
        draft.fill_number("hosts", -(-ranks // per_host), packing)
    elif hosts and (hosts.least > 1 or hosts.most < ranks):
        count = min(_least(hosts), ranks)
        draft.fill_number("hosts", count, hosts.node)
        if per_host * (count - 1) >= ranks:  # The hosts are larger than their share of the processes.
            draft.fill_number("cpus_per_host", ranks // count * width, hosts.node)
    if hosts and "hosts" in draft.fields and not hosts.admits(count := draft.fields["hosts"]):
        draft.warn(hosts.node, f"TotalResourceCount disagrees with the processes, which take {count} hosts")


def _read_variation(draft: Draft, variation: Node) -> None:
    written = variation.text.rstrip("/").rpartition("/")[2]
    name = written.lower()
    if name in ("pvm", "openmp"):
        raise variation.refusal(f"SPMDVariation {written}", "use MPI, or a POSIXApplication and TotalCPUCount")
    if name not in _FLAVOURS:
        known = "MPI, MPICH2, IntelMPI, MVAPICH2 and OpenMPI"
        draft.warn(variation, f"SPMDVariation {quoted(written)} is not one of {known}; any MPI is used")
    draft.fill("flavour", _FLAVOURS.get(name, ""), variation)


def _read_memory(draft: Draft, resources: Node, application: Node) -> None:
    """JSDL counts memory for a host or for the job, and the description for each process."""
    fields = draft.fields
    ranks = fields["cpu_number"] if fields.get("mpi") else 1
    hosts = fields.get("hosts") or 1
    if fields.get("flavour") == "plain":
        ranks = hosts
    packed = fields.get("cpus_per_host", 1) // fields.get("cpus_per_rank", 1)
    per_host = math.ceil(ranks / hosts) if "hosts" in fields else packed
    needs = []
    for name, sharers in (("IndividualPhysicalMemory", per_host), ("TotalPhysicalMemory", ranks)):
        if (amounts := _amounts(resources, name)) and amounts.least:
            needs.append((amounts.least / max(sharers, 1), amounts.node))
        elif amounts:
            draft.warn(amounts.node, f"{name} has no effect without a lower bound")
    if limit := _limit(draft, application, "MemoryLimit"):
        needs.append((limit.integer(), limit))
    if needs:
        size, origin = max(needs, key=lambda need: need[0])
        draft.fill_number("memory", math.ceil(size / names.MEGABYTE), origin)


def _read_time(draft: Draft, resources: Node, application: Node) -> None:
    if limit := _limit(draft, application, "WallTimeLimit"):
        draft.fill_number("wall_time", float(limit.number()), limit)
    elif span := _amounts(resources, "WallclockTime", "TotalWallTime"):  # Genesis II's name, and ARC's.
        draft.fill_number("wall_time", float(span.most if span.most.is_finite() else span.least), span.node)


def _limit(draft: Draft, application: Node, name: str) -> Node | None:
    if (limit := application.stated(name)) and limit.number() == 0:
        draft.warn(limit, f"a {name} of 0 is taken as no limit")
        return None
    return limit


def _count(node: Node) -> int:
    """An element's count; 0 if the element is absent or nil."""
    if node.flag("nil") or not node.text:
        return 0
    if node.integer() < 1:
        raise node.error(f"{node.name} must be at least 1, not {quoted(node.text)}")
    return node.integer()


def _least(amounts: Amounts | None) -> int:
    """The least amount above 0 that the range admits."""
    return int(min((max(low, Decimal(1)) for low, high in amounts.intervals if high >= 1), default=1)) if amounts else 1


def _amounts(resources: Node, *spellings: str) -> Amounts | None:
    if not (node := resources.one(*spellings)) or not (intervals := list(_intervals(node))):
        return None
    if not (intervals := [(max(low, Decimal(0)), high) for low, high in intervals if max(low, Decimal(0)) <= high]):
        raise node.error(f"no amount lies within the bounds of {node.name}; correct them")
    return Amounts(node, intervals)


def _intervals(node: Node) -> Iterator[tuple[Decimal, Decimal]]:
    bare = [node] if node.text and not node.children else []
    for exact in node.all("Exact") or bare:
        exact.attribute("epsilon")  # The value itself is always within it.
        yield (amount := Decimal(math.ceil(exact.number()))), amount
    # JSDL joins a lower and an upper bound with "or", which admits everything. Authors mean "and".
    pairs = [(node.stated("LowerBoundedRange"), node.stated("UpperBoundedRange"))]
    pairs += [(each.stated("LowerBound"), each.stated("UpperBound")) for each in node.all("Range")]
    for lower, upper in pairs:
        if lower or upper:
            yield _bound(lower, 1) if lower else Decimal(0), _bound(upper, -1) if upper else _ENDLESS


def _bound(node: Node, inward: int) -> Decimal:
    """The first whole number within a bound."""
    exclusive = node.flag("exclusiveBound")
    if node.text.upper().lstrip("+") == "INF" and inward < 0:
        return _ENDLESS
    if node.text.upper() == "-INF" and inward > 0:
        return Decimal(0)
    value = node.number() * inward
    return Decimal((math.floor(value) + 1 if exclusive else math.ceil(value)) * inward)
