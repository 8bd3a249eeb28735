"""Joining GLUE 2. The shares of one queue are one computing element, which also gets GLUE 1.3's names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from muster.glue_export.names import HOST, MANAGER, MINUTES, RULES, SHARE, SOFTWARE
from muster_broker.information.glue.elements import UNLIMITED, Element, is_unlimited
from muster_broker.information.glue.entities import Entity, Graph, ldap_name
from muster_broker.information.glue.records import Flaws, Record, Values, lowered

_ADDRESS = re.compile(r"(?:[\w+.-]+://)?(?:[^/@]*@)?((\[[^\]]*\]|[^/:]*)[^/]*)")
_CE_ID = re.compile(r"(?:CREAM)?CEId=(.+)", re.IGNORECASE)
_SE_ID = re.compile(r"SEId=(.+)", re.IGNORECASE)
_BENCHMARKS = {"specint2000": "GlueHostBenchmarkSI00", "specfp2000": "GlueHostBenchmarkSF00"}


def join(entities: Iterable[Entity], flaws: Flaws) -> Iterator[Element]:
    graph = Graph(entities, flaws)
    for service in graph.all("ComputingService"):
        shares = graph.near([service], "ComputingShare")
        if not graph.has(service, "ComputingShare"):
            if not graph.near([service], "ComputingEndpoint"):
                flaws.skip(service.record.where, "it has neither a share nor an endpoint")
                continue
            shares = [Entity("ComputingShare", service.id, Record(service.record.where))]
        queues = defaultdict(list)
        for share in shares:
            queues[_name(graph, service, share)].append(share)
        for name, alike in queues.items():
            yield _element(graph, name, service, alike)
    for kind in ("ComputingShare", "ComputingEndpoint", "ComputingManager", "ToStorageService"):
        for entity in graph.all(kind):
            if not graph.near([entity], "ComputingService"):
                flaws.skip(entity.record.where, "its ComputingService is missing")
    for entity in graph.all("ExecutionEnvironment"):
        if not any(graph.has(entity, kind) for kind in ("ComputingManager", "ComputingShare", "ComputingService")):
            flaws.skip(entity.record.where, "its ComputingManager is missing")


def _endpoints(graph: Graph, service: Entity, shares: list[Entity]) -> list[Entity]:
    return graph.near(shares, "ComputingEndpoint") or graph.near([service], "ComputingEndpoint")


def _stated(entity: Entity, pattern: re.Pattern[str]) -> str:
    return next((found[1].strip() for found in map(pattern.fullmatch, entity.all("OtherInfo")) if found), "")


def _name(graph: Graph, service: Entity, share: Entity) -> str:
    if stated := _stated(share, _CE_ID):
        return stated
    addresses = (_ADDRESS.match(each.one("URL")) for each in _endpoints(graph, service, [share]))
    address = next((each[1] for each in addresses if each and each[1]), "")
    queue = share.one("MappingQueue")
    return f"{address}/{queue}" if address and queue else share.id


def _element(graph: Graph, name: str, service: Entity, shares: list[Entity]) -> Element:
    endpoints, managers = _endpoints(graph, service, shares), graph.near([service], "ComputingManager")
    endpoint = min(endpoints, key=lambda each: _status(each.one("ServingState"), each) != "Production", default=None)
    values = {"GlueCEUniqueID": name, **service.values}
    if endpoint:
        values |= endpoint.values | {"GlueCEInfoContactString": endpoint.one("URL")}
        if found := _ADDRESS.match(endpoint.one("URL")):
            values["GlueCEInfoHostName"] = found[2]
    for manager in managers[:1]:
        values |= manager.values | _renamed(manager, MANAGER)
        if (slots := _get(manager, "TotalSlots")) and not values.get("GlueCEInfoTotalCPUs"):
            values["GlueCEInfoTotalCPUs"] = slots
    admitted = _rules(graph, endpoints, "AccessPolicy")
    mapped = [_rules(graph, [share], "MappingPolicy") for share in shares]
    queues = [_queue(share, endpoint, managers) for share in shares]
    # A share with no policy is for all whom the endpoints admit, so it stands for the queue best.
    values |= queues[mapped.index([]) if [] in mapped else 0]
    views = []
    if len(shares) > 1:
        views = [{"GlueVOViewLocalID": s.id, RULES: r} | q for s, r, q in zip(shares, mapped, queues, strict=True) if r]
    if all(mapped):
        # One share's denial only sends a member to another share.
        rules = {rule for each in mapped for rule in each if not (views and rule.lower().startswith("deny:"))}
        values |= {RULES: sorted(rules)} | ({"EndpointAccessRules": admitted} if admitted else {})
    elif admitted:
        values[RULES] = admitted
    kind = "ExecutionEnvironment"
    environments = graph.near(shares, kind) or graph.near([service, *managers], kind)
    subclusters = [_subcluster(graph, each, managers) for each in environments]
    return Element(name, shares[0].record.where, values, subclusters, views, _close_storage(graph, service))


def _queue(share: Entity, endpoint: Entity | None, managers: list[Entity]) -> Values:
    limits = [*MINUTES, "GlueCEPolicyMaxTotalJobs", "GlueCEPolicyMaxRunningJobs"]
    values = share.values | dict.fromkeys(limits, UNLIMITED) | _renamed(share, SHARE)
    for name, seconds in _renamed(share, MINUTES).items():
        values[name] = UNLIMITED if is_unlimited(seconds) else max(int(seconds) // 60, 1)
    if managers and "GlueCEStateFreeJobSlots" not in values:
        used = [_get(managers[0], f"SlotsUsedBy{whose}Jobs") for whose in ("Local", "Grid")]
        if (total := _get(managers[0], "TotalSlots")) and used != [None, None]:
            free = max(total - sum(each or 0 for each in used), 0)
            values |= {"GlueCEStateFreeJobSlots": free, "GlueCEStateFreeCPUs": free}
    return values | {"GlueCEStateStatus": _status(share.one("ServingState"), endpoint)}


def _status(serving: str, endpoint: Entity | None) -> str:
    if endpoint and endpoint.one("HealthState").lower() == "critical":
        return "Closed"
    states = (serving, endpoint.one("ServingState") if endpoint else "")
    return next((state.capitalize() for state in states if state.lower() not in ("", "production")), "Production")


def _rules(graph: Graph, owners: list[Entity], kind: str) -> list[str]:
    return sorted({rule for policy in graph.near(owners, kind) for rule in policy.all("Rule")})


def _subcluster(graph: Graph, environment: Entity, managers: list[Entity]) -> Values:
    values = environment.values | _renamed(environment, HOST) | {"GlueSubClusterUniqueID": environment.id}
    for name in ("Logical", "Physical"):
        if (each := _get(environment, f"{name}CPUs")) and (nodes := _get(environment, "TotalInstances")):
            values[f"GlueSubCluster{name}CPUs"] = min(each * nodes, UNLIMITED)

    def linked(kind: str) -> list[Entity]:
        """An entity that names no environment applies to all of its manager's."""
        common = [each for each in graph.near(managers, kind) if not graph.has(each, "ExecutionEnvironment")]
        return common + graph.near([environment], kind)

    for benchmark in linked("Benchmark"):
        if (name := _BENCHMARKS.get(benchmark.one("Type").lower(), "")) and (value := _get(benchmark, "Value")):
            values[name] = value
    applications = [(each.one("AppName"), each.one("AppVersion")) for each in linked("ApplicationEnvironment")]
    tags = {tag for name, version in applications if name for tag in (name, f"{name}-{version}" if version else name)}
    names = sorted({name for name, _ in applications if name})
    return values | {SOFTWARE: sorted(tags), "GLUE2ApplicationEnvironmentAppName": names}


def _close_storage(graph: Graph, service: Entity) -> list[Values]:
    close: dict[str, Values] = {}
    for each in graph.near([service], "ToStorageService"):
        # Flat XML calls both of its ends ServiceID.
        others = (name for kind, name in each.links if kind == service.kind and name.lower() != service.id.lower())
        named = _stated(each, _SE_ID) or each.one("StorageServiceID") or each.one("StorageServiceForeignKey")
        if name := named or next(others, ""):
            mount = each.one("LocalPath")
            close[name] = {"name": name, "GlueSEUniqueID": name} | ({"mount": mount} if mount else {})
    return [values for _, values in sorted(close.items())]


def _renamed(entity: Entity, names: dict[str, str]) -> Values:
    seen = lowered(entity.values)
    return {old: seen[key] for old, new in names.items() if (key := ldap_name(entity.kind, new).lower()) in seen}


def _get(entity: Entity, name: str) -> int | float | None:
    value: int | float | None = _renamed(entity, {name: name}).get(name)
    return value
