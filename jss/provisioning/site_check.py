"""Looking a site over step by step, for `muster site check` and `muster doctor`."""

from datetime import timedelta

from jss.model import Site
from jss.provisioning.site_registry import SiteEntry
from jss.sites import preflight
from jss.sites.adaptor import Facts, NodeType
from jss.sites.shell import ShellSite
from muster.messages.jss import Finding


async def findings(entry: SiteEntry, site: Site) -> list[Finding]:
    """What the last discovery found, and then some tries at the site. The list ends at the first step that failed."""
    config, facts = site.config, entry.facts or Facts()
    if entry.problem:
        return [Finding("discover" if entry.reached else "connect", False, entry.problem)]
    if site.traits.delegates:
        about = ", ".join(filter(None, (facts.system, facts.architecture, f"{facts.cpus} CPUs" if facts.cpus else "")))
        size = f"jobs with up to {_count(config.cpus or 1, 'CPU')} in all are there at once"
        return [
            Finding("connect", True, f"{config.kind_settings.get('url', site.name)}: {about or 'it answers'}"),
            Finding("size", True, size),
        ]
    found = [Finding("connect", True, f"{config.login or 'this machine'}: {facts.system} on {facts.architecture}")]
    if not facts.python:
        advice = "no Python 3.9 or later was found; set the site's `python` or `setup`"
        advice += ", which fails or is slow on the login host" if facts.partial else ""
        return [*found, Finding("python", False, advice)]
    found.append(Finding("python", True, facts.python))
    mpis = ", ".join(facts.builds) or "none found; set `mpi` or `setup` to run MPI jobs here"
    found.append(Finding("mpi", True, mpis))
    found.append(Finding("containers", True, _runtime(site, facts)))
    if site.traits.queues:
        load = {"CPUs": facts.cpus or None, "free": facts.free_cpus, "jobs waiting": facts.waiting_jobs}
        shown = ", ".join(f"{count} {what}" for what, count in load.items() if count is not None)
        found.append(Finding("queue", True, shown if facts.free_cpus is not None else "its status command works"))
    if isinstance(entry.adaptor, ShellSite) and not site.plan.veto:
        for finding in await preflight.findings(entry.adaptor, facts.workdir):
            found.append(finding)
            if not finding.ok:
                return found
    return [*found, Finding("size", not site.plan.veto, site.plan.veto or _size(site, facts))]


def past_failures(site: Site) -> list[Finding]:
    """What real pilots have met, which no look at the login host may show."""
    problem = site.record.problem or site.trouble
    # A good pilot clears the site's problem, while those of another size may go on failing.
    for refusal in site.record.refused:
        if refusal.count >= 3 and not problem:
            where = f" in {refusal.size.queue}" if refusal.size.queue else ""
            problem = f"pilots of {refusal.size.capacity}{where} have failed {refusal.count} times in a row"
    advice = f"once that is mended, run `muster site check {site.name}`"
    return [Finding("pilots", False, f"{problem}; {advice}")] if problem else []


def _runtime(site: Site, facts: Facts) -> str:
    if facts.runtime:
        return facts.runtime
    if site.ad.evaluate("HasContainer") is True:
        return "none works on the login host, but its `attributes` say that the nodes have a runtime"
    advice = "to run them here, have `setup` load an Apptainer that works"
    advice += ", or if only the nodes have it, add HasContainer = true to `attributes`" if site.traits.queues else ""
    return f"{facts.runtime_problem or 'no runtime found'}; {advice}"


def _size(site: Site, facts: Facts) -> str:
    config = site.config
    size = f"up to {_count(site.nodes, 'pilot')}"
    size += f" of {_count(config.cpus, 'CPU')}" if config.cpus else ""
    size += f", for {_time(config.walltime)}" if config.walltime else ""
    return f"{size}, on {'; '.join(map(_node_type, facts.node_types))}" if facts.node_types else size


def _node_type(nodes: NodeType) -> str:
    parts = (
        _count(nodes.cpus, "CPU"),
        f"{nodes.memory} MB" if nodes.memory else "",
        _count(nodes.gpus, "GPU") if nodes.gpus else "",
        f"at most {_time(nodes.longest)}" if nodes.longest else "",
        "whole nodes" if nodes.exclusive else "",
    )
    return f"{nodes.queue or 'nodes'} ({', '.join(filter(None, parts))})"


def _time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).replace(", 0:00:00", "").replace(",", "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"
