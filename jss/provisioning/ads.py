"""The ad that describes a site to a broker."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import jdl
from jss.model import PilotState, Site, SiteTraits
from jss.resources import UNLIMITED, NodeType
from jss.scheduling.pilots import PilotPool
from jss.sites.adaptor import Facts
from jss.sizing import Offer, objection
from muster.clock import Now
from muster.config.settings import SiteConfig
from muster.errors import ConfigError
from muster.messages.broker import GLUE_NAMES
from muster.mpi import flavours_served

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
    largest = NodeType("", facts.node_cpus, facts.node_memory, count=facts.nodes, longest=facts.longest)
    objections = [objection(site, each) for each in facts.node_types or [largest]]
    return objection(site, largest) or objections[0] if traits.queues and all(objections) else ""


def pilot_memory(site: SiteConfig, facts: Facts, traits: SiteTraits) -> int:
    """At a site with one size of pilot. With no batch system, its pilots share one machine."""
    given = next((value for name, value in site.attributes.items() if name.lower() == "memory"), None)
    return given if isinstance(given, int) else facts.node_memory // (1 if traits.queues else site.nodes or 1)


def condition(pool: PilotPool, site: Site, facts: Facts, unanswered: str, now: Now) -> Condition:
    pilots = [pilot for pilot in pool.pilots.values() if pilot.record.site == site.name]
    held = sum(pilot.cpus for pilot in pilots if pilot.record.state is PilotState.RUNNING)
    total = _total_cpus(site, facts)
    free = total if facts.free_cpus is None else min(total, held + facts.free_cpus)
    free -= sum(min(pilot.used.cpus, pilot.cpus) for pilot in pilots)
    problem = site.trouble or unanswered or site.plan.veto or site.record.problem
    if site.record.failures >= 3 and problem == site.record.problem:
        problem += f"; the site is paused until {datetime.fromtimestamp(site.record.paused_until):%H:%M:%S}"
    for pilot in () if problem else pilots:
        if pilot.dispatches and not pilot.connected and now.steady - pilot.lost_at > _SILENT_AFTER:
            problem = f"the pilot on {pilot.record.host} is out of touch; {pilot.note or 'its jobs go on, if it lives'}"
        problem = problem or pilot.trouble
    ready = sum(max(pilot.cpus - pilot.pinned, 0) for pilot in pilots if pilot.connected and pool.current(pilot))
    return Condition(total, max(free, 0), facts.waiting_jobs, problem, ready)


def _total_cpus(site: Site, facts: Facts) -> int:
    """The most that its pilots can have at once."""
    total, places = 0, site.nodes
    for offer in sorted(site.offers, key=lambda each: -each.most.cpus):
        pilots = min(offer.most_pilots, places)
        total, places = total + pilots * offer.most.cpus, places - pilots
    if site.offers[0].is_fixed and facts.cpus:
        return min(total, max(facts.cpus // site.cpus, 1) * site.cpus)
    return min(total, facts.cpus or total)


def _limits(offer: Offer) -> Iterator[dict[str, Any]]:
    """Those of pilots on such nodes, against which the broker matches a job by themselves.

    If a node holds several pilots, they are either few and have all of its memory and GPUs, or many and share them.
    """
    nodes, (cpus, memory, gpus) = offer.nodes, offer.most
    for sharers in sorted({1, -(-offer.most_pilots // (nodes.count or UNLIMITED))}):
        pilots = min(offer.most_pilots, sharers * nodes.count or UNLIMITED)
        megabytes = min(memory, nodes.memory // sharers or UNLIMITED)
        values: dict[str, Any] = {
            "TotalCPUs": pilots * cpus,
            "CPUsPerNode": cpus,
            "GPUs": min(gpus, nodes.gpus // sharers),
        }
        values |= {"Partition": nodes.queue} if nodes.queue else {}
        yield values | {"Memory": megabytes if megabytes < UNLIMITED else 0, "MaxWallTime": offer.longest_job}


def _subcluster(limits: dict[str, Any], given: dict[str, Any]) -> jdl.ClassAd:
    overridden = {name.lower() for name in given}
    values = {name: value if value or name == "GPUs" else jdl.UNDEFINED for name, value in limits.items()}
    return jdl.ClassAd.from_values({name: value for name, value in values.items() if name.lower() not in overridden})


def ad(site: Site, facts: Facts, state: Condition, given: dict[str, Any]) -> jdl.ClassAd:
    config, limits = site.config, [each for offer in site.offers for each in _limits(offer)]
    longest = max(each["MaxWallTime"] for each in limits) if all(each["MaxWallTime"] for each in limits) else 0
    flavours = flavours_served(facts.builds)
    values: dict[str, Any] = {"Name": site.name, "Kind": config.kind, "TotalCPUs": state.total, "FreeCPUs": state.free}
    values |= {
        "CPUsPerNode": site.cpus,
        "WaitingJobs": state.waiting_jobs,
        "GPUs": max(each["GPUs"] for each in limits),
    }
    values["ReadyCPUs"] = state.ready
    values |= {"MPI": flavours, "MPIBuilds": list(facts.builds), "CloseStorage": list(config.storage)}
    known: dict[str, Any] = {
        "CE": config.ce,
        "OpSys": facts.system,
        "Arch": facts.architecture,
        "Memory": max(each["Memory"] for each in limits),
        "Partition": ",".join(config.queues),
        "Account": config.account,
        "ContainerRuntime": facts.runtime,
    }
    known |= dict.fromkeys(("HasContainer", "HasApptainer", "HasSingularity"), bool(facts.runtime))
    known |= facts.attributes
    known["MaxWallTime"] = longest
    known["SubClusters"] = [_subcluster(each, given) for each in limits] if limits[1:] else []
    basic = jdl.ClassAd.from_values(values | {name: value for name, value in known.items() if value}).with_values(given)
    glue: dict[str, Any] = {glue: basic[ours] for glue, ours in GLUE_NAMES.items() if ours in basic}
    glue |= {
        "GlueCEStateStatus": "Production",
        "GlueCEStateEstimatedResponseTime": 0 if state.free else 60 * state.waiting_jobs,
    }
    glue["GlueHostApplicationSoftwareRunTimeEnvironment"] = [flavour.upper() for flavour in flavours]
    if longest:
        glue["GlueCEPolicyMaxWallClockTime"] = longest // 60
    if config.ce and given:
        # The broker lets these, but no other GLUE values of ours, override what the CE publishes.
        glue["GivenAttributes"] = list(given)
    return basic.with_values(glue).with_values(given)
