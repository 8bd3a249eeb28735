"""GLUE as XML, flat or nested. Elements are known by their local names, since each draft has its own namespace."""

from collections.abc import Iterator
from itertools import count

from lxml import etree

from jdl import JDLError
from jdl.errors import quoted
from muster.glue_export.names import RULES, SOFTWARE
from muster_broker.information.glue.entities import Entity, kind_of
from muster_broker.information.glue.records import Record

_ROOTS = {"glue2", "domains", "grid", "entities", "admindomain", "site", "services", "storageservice"}
_QUEUE = {
    "GlueCE": "UniqueID Name ImplementationName ImplementationVersion Capability HostingCluster",
    "GlueCEInfo": "LRMSType LRMSVersion GRAMVersion HostName GatekeeperPort JobManager ContactString TotalCPUs"
    " ApplicationDir DataDir DefaultSE",
    "GlueCEState": "Status RunningJobs WaitingJobs TotalJobs EstimatedResponseTime WorstResponseTime FreeJobSlots"
    " FreeCPUs",
    "GlueCEPolicy": "MaxWallClockTime MaxObtainableWallClockTime MaxCPUTime MaxObtainableCPUTime MaxTotalJobs"
    " MaxRunningJobs MaxWaitingJobs MaxSlotsPerJob AssignedJobSlots Priority Preemption",
    "GlueCEAccessControlBase": "Rule",
    "GlueVOView": "LocalID",
}
_QUEUE_NAMES = {name: prefix + name for prefix, names in _QUEUE.items() for name in names.split()}
_QUEUE_NAMES["AccessControlBaseRule"] = RULES
_HOST_PARTS = ("OperatingSystem", "Processor", "MainMemory", "NetworkAdapter", "Architecture", "Benchmark")
_KEYS = {
    "Cluster": "GlueClusterUniqueID",
    "SubCluster": "GlueSubClusterUniqueID",
    "ComputingElement": "GlueCEUniqueID",
    "VOView": "GlueVOViewLocalID",
}


def read(data: bytes, source: str) -> tuple[list[Record], list[Entity]]:
    """A document's GLUE 1.3 records, and its GLUE 2 entities."""
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        fault = str(error.msg).partition(", line ")[0][:200]
        raise JDLError(f"this is not well-formed XML: {fault}", source, *error.position) from None
    if _name(root).lower() != "html" and getattr(root.getroottree().docinfo, "doctype", False):
        raise JDLError("a DOCTYPE is not allowed; remove it, and write out its entities", source)
    records, entities = list(_records(root, [])), list(_entities(root, None, "", count()))
    if not (records or entities or _name(root).lower() in _ROOTS):
        raise JDLError(f"this is XML, but not GLUE: its root is {quoted(_name(root))}", source)
    return records, entities


def _name(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _where(element: etree._Element, name: str) -> str:
    return f"line {element.sourceline}, {_name(element)} {name[:300]}".rstrip()


def _entities(element: etree._Element, parent: Entity | None, scope: str, numbers: Iterator[int]) -> Iterator[Entity]:
    """`scope` goes before the local ids within a service. libxml2 limits the depth to 256."""
    name = _name(element)
    if not len(element) or name == "Extensions" or "Activit" in name or name in ("StorageService", "Service"):
        return
    if kind := kind_of(name):
        fields = [each for child in element for each in (child if _name(child) == "Associations" else [child])]
        texts = [(_name(each), (each.text or "").strip()) for each in fields if not len(each)]
        local, given = dict(texts).get("LocalID"), dict(texts).get("ID", "")
        scope = f"{given}/" if kind == "ComputingService" else scope
        entity = Entity(kind, given or (scope + local if local else ""), Record(_where(element, given or local or "")))
        if parent and (not entity.id or (local and kind not in ("ComputingShare", "ExecutionEnvironment"))):
            entity.id = f"{parent.id}/{local or next(numbers)}"
        for key, text in texts:
            if text and key != "Extension":
                entity.add(key, text, scope)
        if parent:
            entity.links.append((parent.kind, parent.id))
        yield entity
        parent = entity
    for child in element:
        yield from _entities(child, parent, scope, numbers)


def _records(element: etree._Element, path: list[tuple[str, str]]) -> Iterator[Record]:
    """GLUE 1's XML, as the entries that LDAP would hold."""
    if key := _KEYS.get(kind := _name(element)):
        record = Record("")
        for group, name, text in _leaves(element):
            if known := _glue1_name(kind, group, name):
                record.add(known, text)
        if path and kind == "ComputingElement":
            record.add("GlueForeignKey", "=".join(path[0]))
        record.where = _where(element, record.one(key))
        record.path = path = [(key.lower(), record.one(key)), *path]
        yield record
    for child in element:
        if len(child) or _name(child) in _KEYS:
            yield from _records(child, path)


def _leaves(element: etree._Element) -> Iterator[tuple[str, str, str]]:
    """Each value, in an attribute or in an element, with the name of what holds it."""
    yield from ((_name(element), str(name).rpartition("}")[2], str(text)) for name, text in element.items())
    for child in element:
        if _name(child) not in _KEYS:
            if not len(child) and (child.text or "").strip():
                yield _name(element), _name(child), child.text or ""
            yield from _leaves(child)


def _glue1_name(kind: str, group: str, name: str) -> str:
    if kind in ("ComputingElement", "VOView"):
        return _QUEUE_NAMES.get(name, "")
    if "RunTimeEnv" in group + name:
        return SOFTWARE
    return f"GlueHost{group}{name}" if group in _HOST_PARTS else f"Glue{kind}{name}" if group == kind else ""
