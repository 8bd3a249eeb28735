"""Sites as GLUE 1.3 in LDIF, under the base that a resource BDII expects of its providers."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

from muster.glue_export.sites import Published

_BASE = "Mds-Vo-name=resource,o=grid"
_CE = "GlueCETop GlueCE GlueCEAccessControlBase GlueCEInfo GlueCEPolicy GlueCEState"
_SUBCLUSTER = (
    "GlueClusterTop GlueSubCluster GlueHostApplicationSoftware GlueHostArchitecture GlueHostBenchmark"
    " GlueHostMainMemory GlueHostNetworkAdapter GlueHostOperatingSystem GlueHostProcessor"
)
_SPECIAL = re.compile(r'[,+"\\<>;=\x00-\x1f]|^[ #]| $')
_SAFE = re.compile(r"(?![ :<])[ -~]*(?<! )")


def write(sites: Iterable[Published]) -> str:
    return "\n".join(entry for site in sites for entry in _entries(site))


def _entries(site: Published) -> Iterator[str]:
    name, cluster = site.name, ("GlueClusterUniqueID", site.name)
    queue = {key: value for key, value in site.values.items() if key.startswith("GlueCE")}
    host = {key: value for key, value in site.values.items() if key.startswith("GlueHost")}
    host |= {"GlueSubClusterLogicalCPUs": site.values.get("GlueCEInfoTotalCPUs", 0), "GlueChunkKey": "=".join(cluster)}
    yield _entry([("GlueCEUniqueID", name)], _CE, queue | {"GlueForeignKey": "=".join(cluster)})
    yield _entry([cluster], "GlueClusterTop GlueCluster", {"GlueForeignKey": f"GlueCEUniqueID={name}"})
    yield _entry([("GlueSubClusterUniqueID", name), cluster], _SUBCLUSTER, host)
    if site.storage:
        group = "GlueCESEBindGroupCEUniqueID", name
        yield _entry([group], "GlueGeneralTop GlueCESEBindGroup", {"GlueCESEBindGroupSEUniqueID": site.storage})
        for storage in site.storage:
            path = [("GlueCESEBindSEUniqueID", storage), group]
            yield _entry(path, "GlueGeneralTop GlueCESEBind", {"GlueCESEBindCEUniqueID": name})


def _entry(path: list[tuple[str, str]], classes: str, values: dict[str, Any]) -> str:
    parts = (f"{key}={_SPECIAL.sub(_escape, value)}" for key, value in path)
    whole: dict[str, Any] = {
        "dn": ",".join([*parts, _BASE]),
        "objectClass": [*classes.split(), "GlueKey", "GlueSchemaVersion"],
    }
    whole |= dict(path[:1]) | values | {"GlueSchemaVersionMajor": 1, "GlueSchemaVersionMinor": 3}
    return "".join(_line(key, each) for key, v in whole.items() for each in (v if isinstance(v, list) else [v]))


def _escape(found: re.Match[str]) -> str:
    return f"\\{ord(found[0]):02X}"


def _line(name: str, value: object) -> str:
    text = str(value).upper() if isinstance(value, bool) else str(value)
    return f"{name}: {text}\n" if _SAFE.fullmatch(text) else f"{name}:: {base64.b64encode(text.encode()).decode()}\n"
