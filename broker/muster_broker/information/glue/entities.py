"""GLUE 2's entities and the links between them, the same whether they came from LDAP or from XML."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Final

from muster_broker.information.glue.records import Flaws, Record, Values

CLASSES: Final = {
    "ComputingService": ("Service", "id type capability qualitylevel statusinfo complexity"),
    "ComputingEndpoint": ("Endpoint", ""),
    "ComputingShare": ("Share", "id description"),
    "ComputingManager": ("Manager", "id productname productversion"),
    "ExecutionEnvironment": ("Resource", "id"),
    "AccessPolicy": ("Policy", "id scheme rule"),
    "MappingPolicy": ("Policy", "id scheme rule"),
    "ApplicationEnvironment": ("", ""),
    "Benchmark": ("", ""),
    "ToStorageService": ("", ""),
}
"""The classes that bear on an ad, each with its base class and the attributes that LDAP names after that."""

_KINDS = {name.lower(): name for name in CLASSES} | {"computingresource": "ComputingManager"}
_TARGETS = _KINDS | {base.lower(): name for name, (base, _) in CLASSES.items() if base not in ("", "Policy")}
_PREFIXES = sorted({*CLASSES, *(base for base, _ in CLASSES.values() if base), "Entity"}, key=len, reverse=True)
_LDAP_NAME = re.compile(f"GLUE2(?:{'|'.join(_PREFIXES)})(.+)", re.IGNORECASE)
_LINK = re.compile(r"(.+?)(?:foreignkey|localid|id)?")
_ENDPOINTS_OWN = re.compile(r"staging|jobdescription|.*jobs")
_FORMER_NAMES = {
    "ComputingManager": {"lrmstype": "ProductName", "type": "ProductName"}
    | {"lrmsversion": "ProductVersion", "version": "ProductVersion"},
    "ExecutionEnvironment": {"platformtype": "Platform"},
    "ApplicationEnvironment": {"name": "AppName", "version": "AppVersion"},
}
"""The names that drafts of the standard used."""


@dataclass(slots=True, eq=False)
class Entity:
    kind: str
    id: str
    record: Record
    """Its attributes, under their names in LDAP."""
    links: list[tuple[str, str]] = field(default_factory=list)
    """The kinds and ids of the entities that it names or lies within."""
    values: Values = field(default_factory=dict)

    def add(self, name: str, text: str, scope: str = "") -> None:
        """Take an attribute or a link by its name in XML. A local id is unique only within `scope`."""
        if target := _target(name):
            self.links.append((target, scope + text.strip() if name.endswith("LocalID") else text.strip()))
        else:
            self.record.add(ldap_name(self.kind, name), text)

    def all(self, name: str) -> list[str]:
        return self.record.all(ldap_name(self.kind, name))

    def one(self, name: str) -> str:
        return self.record.one(ldap_name(self.kind, name))


class Graph:
    """A link counts whichever of its two ends states it."""

    def __init__(self, entities: Iterable[Entity], flaws: Flaws) -> None:
        self._entities: dict[tuple[str, str], Entity] = {}
        self._near: defaultdict[tuple[Entity, str], dict[str, Entity]] = defaultdict(dict)
        self.invalid: set[Entity] = set()
        for entity in entities:
            if not entity.id:
                flaws.skip(entity.record.where, "it has no ID")
            elif (first := self._entities.setdefault((entity.kind, entity.id.lower()), entity)) is not entity:
                if first.record.texts != entity.record.texts:
                    flaws.skip(entity.record.where, f"it has the same ID as {first.record.where}")
                else:
                    first.links += entity.links
            elif (values := flaws.typed(entity.record)) is None:
                self.invalid.add(entity)
            else:
                entity.values = values
        for entity in self._entities.values():
            for kind, name in entity.links:
                if other := self._entities.get((kind, name.lower())):
                    self._near[entity, other.kind][other.id] = other
                    self._near[other, entity.kind][entity.id] = entity

    def all(self, kind: str) -> list[Entity]:
        return [each for each in self._entities.values() if each.kind == kind and each not in self.invalid]

    def has(self, entity: Entity, kind: str) -> bool:
        """Whether the entity is linked to any of that kind, valid or not."""
        return (entity, kind) in self._near

    def near(self, entities: Iterable[Entity], kind: str) -> list[Entity]:
        found = {name: each for entity in entities for name, each in self._near.get((entity, kind), {}).items()}
        return [each for _, each in sorted(found.items()) if each not in self.invalid]


def kind_of(name: str) -> str:
    return _KINDS.get(name.lower(), "")


@lru_cache(maxsize=4096)
def ldap_name(kind: str, name: str) -> str:
    """An attribute's name in LDAP. Name and OtherInfo get their class's prefix, as one ad has those of several."""
    name = _FORMER_NAMES.get(kind, {}).get(name.lower(), "ID" if name.lower() in ("id", "localid") else name)
    base, inherited = CLASSES[kind]
    if kind == "ComputingEndpoint":
        return f"GLUE2{kind if _ENDPOINTS_OWN.fullmatch(name.lower()) else base}{name}"
    return f"GLUE2{base if name.lower() in inherited.split() else kind}{name}"


def from_ldap(records: Iterable[Record]) -> Iterator[Entity]:
    for record in records:
        kinds = (kind_of(name.lower().removeprefix("glue2")) for name in record.all("objectClass"))
        if not (kind := next(filter(None, kinds), "")):
            continue
        entity = Entity(kind, "", Record(record.where))
        for key, texts in record.texts.items():
            if found := _LDAP_NAME.fullmatch(record.spellings[key]):
                for text in texts:
                    entity.add(found[1], text)
        entity.id = entity.one("ID") or record.path[0][1]
        above = ((_target(name.removeprefix("glue2")), value) for name, value in record.path[1:])
        entity.links += [(target, value) for target, value in above if target][:1]
        yield entity


@lru_cache(maxsize=4096)
def _target(name: str) -> str:
    found = _LINK.fullmatch(name.lower())
    return _TARGETS.get(found[1], "") if found else ""
