"""Sites as GLUE 2 in flat XML. The schema fixes the order of entities, and of the elements within each."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

from muster.glue_export.names import HOST, MANAGER, RULES, SHARE, SOFTWARE
from muster.glue_export.sites import Published

_NAMESPACE = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1"
_BASE_TYPES = {
    "UserDomain": "Domain",
    "ComputingService": "Service",
    "ComputingShare": "Share",
    "ComputingManager": "Manager",
    "ExecutionEnvironment": "Resource",
    "MappingPolicy": "Policy",
    "ApplicationEnvironment": "",
    "ToStorageService": "",
}
_STATES = ("production", "draining", "queueing")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_Entity = tuple[str, dict[str, Any]]


def write(sites: Iterable[Published]) -> str:
    root = etree.Element(f"{{{_NAMESPACE}}}GLUE2", nsmap={None: _NAMESPACE})  # type: ignore[dict-item]
    entities = [entity for site in sites for entity in _entities(site)]
    for kind, base in _BASE_TYPES.items():
        for values in (values for each, values in entities if each == kind):
            _add(root, kind, values)
            if base:
                root[-1].set("BaseType", base)
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True).decode()


def _add(parent: etree._Element, name: str, value: object) -> None:
    for each in value if isinstance(value, list) else [] if value is None else [value]:
        element = etree.SubElement(parent, f"{{{_NAMESPACE}}}{name}")
        if isinstance(each, dict):
            for key, inner in each.items():
                _add(element, key, inner)
        else:
            element.text = str(each).lower() if isinstance(each, bool) else _NOT_IN_XML.sub("\ufffd", str(each))


def _entities(site: Published) -> Iterator[_Entity]:
    def urn(*parts: str) -> str:
        return "urn:muster:" + ":".join(_identifier(part) for part in (site.name, *parts))

    def counts(*names: str) -> dict[str, int]:
        return {name: max(int(n), 0) for name in names if isinstance(n := new.get(name), int | float)}

    new = {name: site.values[old] for old, name in (SHARE | MANAGER | HOST).items() if old in site.values}
    service, share, manager, nodes = map(urn, ("service", "share", "manager", "nodes"))
    state = str(site.values.get("GlueCEStateStatus", "production")).lower()
    whole = {"ID": service, "Name": site.name, "Type": "org.muster.site", "QualityLevel": "production"}
    yield "ComputingService", whole | {"Associations": {"ShareID": share, "ManagerID": manager}}
    yield (
        "ComputingShare",
        {"ID": share, "OtherInfo": f"CEId={site.name}", "MappingQueue": new.get("MappingQueue")}
        | {"MaxWallTime": site.seconds, "ServingState": state if state in _STATES else "closed"}
        | counts("TotalJobs", "RunningJobs", "WaitingJobs", "EstimatedAverageWaitingTime", "FreeSlots")
        | {"Associations": {"ResourceID": nodes, "ServiceID": service}},
    )
    yield (
        "ComputingManager",
        {"ID": manager, "ProductName": new.get("ProductName", "unknown"), **counts("TotalLogicalCPUs")}
        | {"Associations": {"ServiceID": service, "ResourceID": nodes}},
    )
    system, platform = str(new.get("OSName", "")), new.get("Platform", "")
    yield (
        "ExecutionEnvironment",
        {"ID": nodes, "Platform": "amd64" if platform == "x86_64" else platform, **counts("LogicalCPUs")}
        | {"MainMemorySize": 0, **counts("MainMemorySize"), "OSFamily": system.lower(), "OSName": system or None}
        | {name: _connectivity(new.get(name)) for name in ("ConnectivityIn", "ConnectivityOut")}
        | {"Associations": {"ManagerID": manager, "ShareID": share}},
    )
    if rules := site.values[RULES]:
        policy = {"ID": urn("policy"), "Scheme": "org.glite.standard", "Rule": rules}
        yield "UserDomain", {"ID": urn("users"), "Associations": {"PolicyID": urn("policy")}}
        yield "MappingPolicy", policy | {"Associations": {"ShareID": share, "DomainID": urn("users")}}
    for tag in site.values[SOFTWARE]:
        links = {"ResourceID": nodes, "ManagerID": manager}
        yield "ApplicationEnvironment", {"ID": urn("software", tag), "AppName": tag, "Associations": links}
    for storage in site.storage:
        paths = {"ID": urn("storage", storage), "OtherInfo": f"SEId={storage}", "LocalPath": "", "RemotePath": ""}
        yield "ToStorageService", paths | {"Associations": {"ServiceID": [service, _identifier(storage)]}}


def _identifier(name: str) -> str:
    """The schema allows few characters in a link. The true name goes in `OtherInfo`."""
    escaped = re.sub(r"[^A-Za-z0-9.-]", lambda found: f"_{ord(found[0]):x}_", name)
    return escaped if escaped[:1].isalpha() else f"id:{escaped}"


def _connectivity(value: object) -> object:
    return value if isinstance(value, bool) else "undefined"
