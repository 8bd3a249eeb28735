"""A real Grid Engine. Its daemons listen on every interface, so it runs only on an isolated host."""

import re
from collections.abc import Mapping
from contextlib import suppress

from muster_testbed.cluster import cache
from muster_testbed.cluster.host import Host
from muster_testbed.cluster.tools import PATH, ClusterError, call

_SHARE = cache.GRIDENGINE / "usr/share/gridengine"
_PROGRAMS = "/usr/lib/gridengine"
# Each is the difference from Grid Engine's own defaults.
_SCHEDULER = {
    "schedule_interval": "0:0:1",
    "flush_submit_sec": "1",
    "flush_finish_sec": "1",
    "job_load_adjustments": "NONE",
}
_QUEUE = {
    "qname": "all.q",
    "slots": "4",
    "h_rt": "1:00:00",
    "pe_list": "smp",
    "load_thresholds": "NONE",
    "shell": str(cache.GRIDENGINE / "bin/tcsh"),
}
_CONSUMABLES = {
    "h_vmem": {"consumable": "YES", "default": "1G"},
    "gpu": {"name": "gpu", "shortcut": "gpu", "type": "INT", "consumable": "JOB"},
}
_CAPACITY = "slots=4,h_vmem=8G,gpu=2"


def environment(host: Host) -> dict[str, str]:
    root = str(host.folder / "gridengine")
    return {"SGE_ROOT": root, "SGE_CELL": "default", "SGE_QMASTER_PORT": "6444", "SGE_EXECD_PORT": "6445"}


def start(host: Host) -> None:
    _spool(host)
    # With SGE_ND, a daemon stays in the foreground.
    variables = {"SGE_ND": "1", **environment(host)}
    host.serve("sge_qmaster", "sge_qmaster", env=variables)
    host.await_server("sge_qmaster", lambda: _answers(host, "qconf", "-sm"))
    _configure(host)
    host.serve("sge_execd", "sge_execd", env=variables)


def _spool(host: Host) -> None:
    """What Debian's package does when it is installed."""
    root = host.folder / "gridengine"
    common, complexes = root / "default/common", root / "complexes"
    for folder in (common, complexes, *(root / "spool" / name for name in ("database", "qmaster", "execd"))):
        folder.mkdir(parents=True)
    for name in ("bin", "lib", "util", "utilbin"):
        (root / name).symlink_to(cache.GRIDENGINE / "var/lib/gridengine" / name)
    (common / "act_qmaster").write_text(f"{host.name}\n")
    spools = {"spooling_params": f"{root}/spool/database", "qmaster_spool_dir": f"{root}/spool/qmaster"}
    (common / "bootstrap").write_text(
        _edit((_SHARE / "default-bootstrap").read_text(), {"admin_user": "none", **spools})
    )
    settings = {"execd_spool_dir": f"{root}/spool/execd", "mailer": "/bin/true", "load_report_time": "00:00:02"}
    (root / "configuration").write_text(_edit((_SHARE / "default-configuration").read_text(), settings))
    texts = {file.name: file.read_text() for file in (_SHARE / "util/resources/centry").iterdir()}
    texts |= {name: _edit(texts["h_vmem"], changes) for name, changes in _CONSUMABLES.items()}
    for name, text in texts.items():
        (complexes / name).write_text(text)
    command(host, f"{_PROGRAMS}/spoolinit", "berkeleydb", "libspoolb", root / "spool/database", "init")
    sources = {"configuration": root / "configuration", "complexes": complexes, "managers": "root"}
    for kind, source in {**sources, "usersets": _SHARE / "util/resources/usersets"}.items():
        command(host, f"{_PROGRAMS}/spooldefaults", kind, source)


def _configure(host: Host) -> None:
    def load(option: str, text: str) -> None:
        (file := host.folder / "gridengine/request").write_text(text)
        command(host, "qconf", option, file)

    command(host, "qconf", "-as", host.name)
    command(host, "qconf", "-Ap", _SHARE / "util/resources/pe/smp")
    load("-Msconf", _edit(command(host, "qconf", "-ssconf"), _SCHEDULER))
    load("-Aq", _edit(command(host, "qconf", "-sq"), {"hostlist": host.name, **_QUEUE}))
    command(host, "qconf", "-mattr", "exechost", "complex_values", _CAPACITY, host.name)


def _edit(settings: str, changes: Mapping[str, str]) -> str:
    for name, value in changes.items():
        settings = re.sub(rf"(?m)^{name}\s.*", f"{name} {value}", settings)
    return settings


def command(host: Host, *words: object, timeout: float = 60) -> str:
    """The output of one of Grid Engine's commands, run as its manager."""
    return call(*host.inside(*words), env={"PATH": PATH, **environment(host)}, timeout=timeout)


def _answers(host: Host, *words: str) -> bool:
    with suppress(ClusterError):
        return bool(command(host, *words, timeout=5))
    return False


def ready(host: Host) -> bool:
    """A queue's host is known by its load reports."""
    return _answers(host, "qselect", "-l", "mem_total=1")


def jobs(host: Host) -> list[str]:
    rows = map(str.split, command(host, "qstat", "-u", "*").splitlines()[2:])
    return [f"Grid Engine job {row[0]} ({row[2]}) is in state {row[4]}" for row in rows]
