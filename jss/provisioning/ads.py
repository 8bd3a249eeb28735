"""The ad that describes a site to a broker."""

from datetime import datetime
from typing import Any, NamedTuple

import jdl
from jss.model import PilotState, Site, SiteTraits, lifetime
from jss.scheduling.pilots import PilotPool
from jss.sites.adaptor import Facts
from muster.clock import Now
from muster.config.settings import SiteConfig
from muster.errors import ConfigError
from muster.messages.broker import GLUE_NAMES

_USABLE = 0.9
"""The share of a pilot's lifetime that one job may ask for: the rest is for starting up."""
_SILENT_AFTER = 5.0


class Condition(NamedTuple):
    """What changes about a site from moment to moment."""

    total: int
    free: int
    waiting_jobs: int
    problem: str
    ready: int = 0
    """The CPUs of the site's pilots that an interactive job could have at once."""


def given_attributes(site: SiteConfig, where: str) -> dict[str, Any]:
    """The site's own attributes. `Requirements` is an expression; the others are values."""
    values: dict[str, Any] = dict(site.attributes)
    try:
        for name, value in site.attributes.items():
            if name.lower() == "requirements" and isinstance(value, str):
                values[name] = jdl.parse_expression(value)
            if name.lower() in ("totalcpus", "freecpus", "cpuspernode", "memory") and type(value) is not int:
                raise ConfigError(f"{where}: {name} must be a whole number")
        jdl.parse(str(jdl.ClassAd.from_values(values)))
    except jdl.JDLError as error:
        raise ConfigError(f"{where}: {error.message}") from None
    return values


def mismatch(site: SiteConfig, facts: Facts, traits: SiteTraits) -> str:
    """Why a batch system could never start such a pilot. It might accept one all the same."""
    limits = (
        ("cpus", site.cpus, facts.node_cpus, "its largest node has {} CPUs"),
        ("memory", site.memory, facts.node_memory, "its largest node has {} MB"),
        ("nodes_per_job", site.nodes_per_job, facts.nodes, "the queue has {} nodes"),
        ("walltime", site.walltime, facts.longest, "the queue allows {} s"),
    )
    for setting, wanted, most, text in limits if traits.queues else ():
        if wanted and most and wanted > most:
            return f"`{setting}` is {wanted:g}, but {text.format(int(most))}"
    return ""


def condition(pool: PilotPool, site: Site, facts: Facts, unanswered: str, now: Now) -> Condition:
    nodes = site.nodes - site.nodes % site.config.nodes_per_job
    total = min(nodes, max(facts.cpus // site.cpus, 1) if facts.cpus else nodes) * site.cpus
    pilots = [pilot for pilot in pool.pilots.values() if pilot.record.site == site.name]
    held = sum(pilot.cpus for pilot in pilots if pilot.record.state is PilotState.RUNNING)
    free = total if facts.free_cpus is None else min(total, held + facts.free_cpus)
    free -= sum(min(pilot.used, pilot.cpus) for pilot in pilots)
    problem = site.trouble or unanswered or site.plan.veto or site.record.problem
    if site.record.failures >= 3 and problem == site.record.problem:
        problem += f"; the site is paused until {datetime.fromtimestamp(site.record.paused_until):%H:%M:%S}"
    for pilot in () if problem else pilots:
        if pilot.dispatches and not pilot.connected and now.steady - pilot.lost_at > _SILENT_AFTER:
            problem = f"the pilot on {pilot.record.host} is out of touch; {pilot.note or 'its jobs go on, if it lives'}"
        problem = problem or pilot.trouble
    ready = sum(max(pilot.cpus - pilot.pinned, 0) for pilot in pilots if pilot.connected and pool.current(pilot))
    return Condition(total, max(free, 0), facts.waiting_jobs, problem, ready)


def ad(site: Site, facts: Facts, state: Condition, given: dict[str, Any]) -> jdl.ClassAd:
    config, longest = site.config, lifetime(site.config)
    flavours = list(dict.fromkeys(build.split()[0] for build in facts.builds))
    values: dict[str, Any] = {"Name": site.name, "Kind": config.kind, "TotalCPUs": state.total, "FreeCPUs": state.free}
    values |= {"CPUsPerNode": site.cpus, "WaitingJobs": state.waiting_jobs, "GPUs": config.gpus}
    values["ReadyCPUs"] = state.ready
    values |= {"MPI": flavours, "MPIBuilds": list(facts.builds), "CloseStorage": list(config.storage)}
    known: dict[str, Any] = {
        "CE": config.ce,
        "OpSys": facts.system,
        "Arch": facts.architecture,
        "Memory": config.memory or facts.node_memory,
        "Partition": ",".join(config.queues),
        "Account": config.account,
    }
    known |= facts.attributes
    known["MaxWallTime"] = int(_USABLE * longest) if longest else 0
    basic = jdl.ClassAd.from_values(values | {name: value for name, value in known.items() if value}).with_values(given)
    glue: dict[str, Any] = {glue: basic[ours] for glue, ours in GLUE_NAMES.items() if ours in basic}
    glue |= {
        "GlueCEStateStatus": "Production",
        "GlueCEStateEstimatedResponseTime": 0 if state.free else 60 * state.waiting_jobs,
    }
    glue["GlueHostApplicationSoftwareRunTimeEnvironment"] = [flavour.upper() for flavour in flavours]
    if longest:
        glue["GlueCEPolicyMaxWallClockTime"] = int(_USABLE * longest) // 60
    if config.ce and given:
        # The broker lets these, but no other GLUE values of ours, override what the CE publishes.
        glue["GivenAttributes"] = list(given)
    return basic.with_values(glue).with_values(given)
