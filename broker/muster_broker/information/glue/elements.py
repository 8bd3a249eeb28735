"""The ad of a computing element, put together from parts that have GLUE 1.3 names, with Muster's own names added."""

import re
from dataclasses import dataclass, field
from typing import Final

from muster.glue_export.names import SOFTWARE
from muster_broker.information.glue.records import Values, in_order, lowered

UNLIMITED: Final = 999_999_999
"""The value of a limit that is not set, so that `other.GlueCEPolicyMaxCPUTime > 600` holds."""

_NINES = re.compile(r"9{5,}")
_LINUX = re.compile(
    r"linux|cent ?os|scientific|red ?hat|rhel|debian|ubuntu|suse|sles|fedora|rocky|alma|gentoo|^slc?\d*$", re.IGNORECASE
)
_ARCHITECTURES = {"amd64": "x86_64", "x86-64": "x86_64", "em64t": "x86_64", "arm64": "aarch64"}
_MPI = re.compile(r"(?:mpi[-_])?(mpich|mvapich|intel-?mpi|open-?mpi)(?:[-_]?[0-9].*)?", re.IGNORECASE)


@dataclass(slots=True)
class Element:
    name: str
    where: str
    values: Values
    subclusters: list[Values] = field(default_factory=list)
    views: list[Values] = field(default_factory=list)
    storage: list[Values] = field(default_factory=list)
    """Each has `name`, and may have `mount`."""

    def ad(self) -> Values:
        subclusters = sorted(self.subclusters, key=lambda each: -_count(lowered(each), "GlueSubClusterLogicalCPUs"))
        in_subclusters = sum(_count(lowered(each), "GlueSubClusterLogicalCPUs") for each in subclusters)
        values = _with_limits(self.values)
        ours = {"TotalCPUs": in_subclusters, "FreeCPUs": 0} | queue_names(values)
        ours["TotalCPUs"] = ours["TotalCPUs"] or ours["FreeCPUs"]
        hosts = [host_names(each) | in_order(each) for each in subclusters]
        ad = ours | in_order(values) | (hosts[0] if hosts else {})
        ad["CloseStorage"] = [each["name"] for each in self.storage]
        ad["CloseStorageElements"] = [{key: e[key] for key in ("name", "mount") if key in e} for e in self.storage]
        ad["storage"] = {"CloseSEs": [in_order(each) for each in self.storage]}
        if len(hosts) > 1:
            ad["SubClusters"] = hosts
        if self.views:
            ad["VOViews"] = [self._view(each, ours) for each in self.views]
        return ad

    def _view(self, values: Values, ours: Values) -> Values:
        values = _with_limits(values)
        seen, names = lowered(values), queue_names(values)
        if "FreeCPUs" in names and "gluecestatefreecpus" not in seen:
            # A view publishes only free slots, while jobs mostly ask for free CPUs.
            values["GlueCEStateFreeCPUs"] = names["FreeCPUs"]
        if "MaxWallTime" in ours and seen.get("gluecepolicymaxwallclocktime") == UNLIMITED:
            names["MaxWallTime"] = UNLIMITED * 60
        return names | in_order(values)


def queue_names(values: Values) -> Values:
    """Muster's names for what GLUE 1.3 says of a queue."""
    seen, ours = lowered(values), Values()
    if isinstance(kind := seen.get("glueceinfolrmstype"), str):
        ours["Kind"] = kind.lower()
    if total := _count(seen, "GlueCEInfoTotalCPUs") or _count(seen, "GlueCEPolicyAssignedJobSlots"):
        ours["TotalCPUs"] = total
    if free := [name for name in ("gluecestatefreejobslots", "gluecestatefreecpus") if name in seen]:
        ours["FreeCPUs"] = _count(seen, free[0])
    if "gluecestatewaitingjobs" in seen:
        ours["WaitingJobs"] = _count(seen, "GlueCEStateWaitingJobs")
    seconds = _count(seen, "GLUE2ComputingShareMaxWallTime") or 60 * _count(seen, "GlueCEPolicyMaxWallClockTime")
    if seconds:
        ours["MaxWallTime"] = min(seconds, UNLIMITED * 60)
    return ours


def host_names(values: Values) -> Values:
    """Muster's names for what GLUE 1.3 says of a subcluster."""
    seen = lowered(values)
    ours: Values = {"CPUsPerNode": _count(seen, "GlueHostArchitectureSMPSize")}
    ours["Memory"] = _count(seen, "GlueHostMainMemoryRAMSize")
    system = seen.get("glue2executionenvironmentosfamily") or seen.get("gluehostoperatingsystemname")
    if isinstance(system, str):
        ours["OpSys"] = "Linux" if _LINUX.search(system) else system
    if isinstance(platform := seen.get("gluehostarchitectureplatformtype"), str):
        ours["Arch"] = _ARCHITECTURES.get(platform.lower(), platform)
    tags = seen.get(SOFTWARE.lower())
    found = (_MPI.fullmatch(tag) for tag in tags if isinstance(tag, str)) if isinstance(tags, list) else ()
    ours["MPI"] = sorted({each[1].lower().replace("-", "") for each in found if each})
    return {name: value for name, value in ours.items() if value}


def is_unlimited(limit: object) -> bool:
    return isinstance(limit, int | float) and (limit <= 0 or limit >= UNLIMITED or bool(_NINES.fullmatch(str(limit))))


def _count(seen: Values, name: str) -> int:
    """0 for what is unknown, which GLUE writes as a run of nines."""
    value = seen.get(name.lower())
    return int(value) if isinstance(value, int | float) and value > 0 and not is_unlimited(value) else 0


def _with_limits(values: Values) -> Values:
    return {
        name: UNLIMITED if name.lower().startswith("gluecepolicymax") and is_unlimited(value) else value
        for name, value in values.items()
    }
