"""Joining GLUE 1.3: a computing element with its cluster's subclusters, its VO views and its close storage."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jdl.errors import quoted
from muster.glue_export.names import RULES
from muster_broker.information.glue.elements import Element
from muster_broker.information.glue.records import Flaws, Record, Values, number, without

_CE, _CLUSTER, _SUBCLUSTER = "GlueCEUniqueID", "GlueClusterUniqueID", "GlueSubClusterUniqueID"
_VIEW, _SE, _AREA = "GlueVOViewLocalID", "GlueSEUniqueID", "GlueSALocalID"
_BIND, _BINDS = "GlueCESEBindSEUniqueID", "GlueCESEBindGroupCEUniqueID"
_BOUND = "GlueCESEBindGroupSEUniqueID"
_KEYS = {key.lower(): key for key in (_CE, _CLUSTER, _SUBCLUSTER, _VIEW, _SE, _AREA, _BIND, _BINDS)}
_BOOKKEEPING = ("GlueChunkKey", "GlueForeignKey", "GlueSchemaVersion", "GlueInformationServiceURL")
_CORES = re.compile(r"\bCores=([^,]*)", re.IGNORECASE)


class _Part(NamedTuple):
    name: str
    record: Record
    values: Values


_Parts = dict[str, dict[str, _Part]]
"""By the name of their owner and then by their own, in lower case as LDAP compares them."""


def join(records: Iterable[Record], flaws: Flaws) -> Iterator[Element]:
    parts = _sort(records, flaws)
    clusters, elements = set(), parts[_CE][""]
    listing = {ce.lower(): name for name, each in parts[_CLUSTER][""].items() for ce in _keys(each.record, _CE)}
    for key, (name, record, values) in elements.items():
        named = [*_keys(record, _CLUSTER), listing.get(key, ""), record.one("GlueCEHostingCluster")]
        cluster = next(filter(None, named), record.one("GlueCEInfoHostName")).lower()
        clusters.add(cluster)
        if found := parts[_CLUSTER][""].get(cluster):
            values = found.values | values
            for site in _keys(found.record, "GlueSiteUniqueID"):
                values.setdefault("GlueSiteUniqueID", site)
        subclusters = [each.values for each in _within(parts[_SUBCLUSTER], cluster)]
        views = [each.values for each in _within(parts[_VIEW], key)]
        yield Element(name, record.where, values, subclusters, views, _close_storage(parts, key))
    for kind, owners, text in (
        (_SUBCLUSTER, clusters, "no computing element belongs to its cluster {}"),
        (_VIEW, elements.keys(), "its computing element {} is missing"),
        (_BIND, elements.keys(), "its computing element {} is missing"),
    ):
        for owner in sorted(parts[kind].keys() - owners):
            for part in parts[kind][owner].values():
                flaws.skip(part.record.where, text.format(quoted(owner)))


def _sort(records: Iterable[Record], flaws: Flaws) -> dict[str, _Parts]:
    parts: dict[str, _Parts] = {kind: defaultdict(dict) for kind in _KEYS.values()}
    for record in records:
        if not (kind := _kind(record)):
            continue
        # Some providers give a subcluster one name in its DN and another within.
        if not (name := record.one(kind)) and record.path[0][0] == kind.lower():
            record.add(kind, name := record.path[0][1])
        if not name:
            flaws.skip(record.where, f"it has no {kind}")
        elif kind == _VIEW and not record.all(RULES):
            flaws.skip(record.where, f"it has no {RULES}, so it is nobody's view")
        elif (values := flaws.typed(record)) is not None:
            _note_flaws(kind, record, flaws)
            part = _Part(name, record, without(values, _BOOKKEEPING))
            first = parts[kind][_owner(kind, record).lower()].setdefault(name.lower(), part)
            if kind == _BINDS and first is not part:
                # Some providers repeat the group for each of its storage elements.
                for storage in record.all(_BOUND):
                    first.record.add(_BOUND, storage)
            elif first.values != part.values:
                flaws.skip(record.where, f"it has the same {kind} as {first.record.where}")
    return parts


def _kind(record: Record) -> str:
    if kind := _KEYS.get(record.path[0][0]):
        return kind
    classes = {name.lower() for name in record.all("objectClass")}
    return _CE if "gluece" in classes else _SUBCLUSTER if "gluesubcluster" in classes else ""


def _note_flaws(kind: str, record: Record, flaws: Flaws) -> None:
    for key, texts in record.texts.items() if kind in (_CE, _SUBCLUSTER, _VIEW) else ():
        if not any(texts):
            flaws.note(record.where, f"{record.spellings[key]} has no value")
    if (cores := _CORES.search(record.one("GlueHostProcessorOtherDescription"))) and number(cores[1].strip()) is None:
        flaws.note(record.where, f"GlueHostProcessorOtherDescription gives {quoted(cores[1])} as the number of cores")


def _owner(kind: str, record: Record) -> str:
    if kind == _BIND:
        return record.above(_BINDS) or record.one("GlueCESEBindCEUniqueID") or record.above(_CE)
    owner = {_SUBCLUSTER: _CLUSTER, _VIEW: _CE, _AREA: _SE}.get(kind)
    return (record.above(owner) or next(iter(_keys(record, owner)), "")) if owner else ""


def _keys(record: Record, kind: str) -> list[str]:
    pairs = (text.partition("=") for text in (*record.all("GlueForeignKey"), *record.all("GlueChunkKey")))
    return [value.strip() for name, _, value in pairs if name.strip().lower() == kind.lower()]


def _within(parts: _Parts, owner: str) -> list[_Part]:
    return [part for _, part in sorted(parts.get(owner, {}).items())]


def _close_storage(parts: dict[str, _Parts], ce: str) -> list[Values]:
    group = parts[_BINDS][""].get(ce)
    names = group.record.all(_BOUND) if group else []
    close: dict[str, Values] = {name.lower(): {"name": name} for name in names}
    for name, record, _ in _within(parts[_BIND], ce):
        mount = record.one("GlueCESEBindCEAccesspoint")
        close[name.lower()] = {"name": name} | ({"mount": mount} if mount else {})
    for key, values in close.items():
        values |= found.values if (found := parts[_SE][""].get(key)) else {_SE: values["name"]}
        spaces = [area.record.one("GlueSAStateAvailableSpace") for area in _within(parts[_AREA], key)]
        if sizes := [size for size in map(number, spaces) if size is not None]:
            values["GlueSAStateAvailableSpace"] = max(sizes)
    return [values for _, values in sorted(close.items())]
