"""Looking a site over step by step, for `muster site check` and `muster doctor`."""

from datetime import timedelta

from jss.model import Site
from jss.provisioning.site_registry import SiteEntry
from jss.sites.adaptor import Facts
from muster.messages.jss import Finding


def findings(entry: SiteEntry, site: Site) -> list[Finding]:
    """What the last discovery found. The list ends at the first step that failed."""
    config, facts = site.config, entry.facts or Facts()
    if entry.problem:
        return [Finding("discover" if entry.reached else "connect", False, entry.problem)]
    if site.traits.delegates:
        about = ", ".join(filter(None, (facts.system, facts.architecture, f"{facts.cpus} CPUs" if facts.cpus else "")))
        size = f"jobs with up to {_count(site.cpus, 'CPU')} in all are there at once"
        return [
            Finding("connect", True, f"{config.kind_settings.get('url', site.name)}: {about or 'it answers'}"),
            Finding("size", True, size),
        ]
    found = [Finding("connect", True, f"{config.login or 'this machine'}: {facts.system} on {facts.architecture}")]
    if not facts.python:
        advice = "no Python 3.9 or later was found; set the site's `python` or `setup`"
        return [*found, Finding("python", False, advice)]
    found.append(Finding("python", True, facts.python))
    if facts.partial:
        found.append(Finding("setup", True, "warning: on the login host it fails, or takes over 15 s"))
    mpis = ", ".join(facts.builds) or "none found; set `mpi` or `setup` to run MPI jobs here"
    found.append(Finding("mpi", True, mpis))
    if site.traits.queues:
        load = {"CPUs": facts.cpus or None, "free": facts.free_cpus, "jobs waiting": facts.waiting_jobs}
        shown = ", ".join(f"{count} {what}" for what, count in load.items() if count is not None)
        found.append(Finding("queue", True, shown if facts.free_cpus is not None else "its status command works"))
    walltime = f", for {timedelta(seconds=round(config.walltime))}" if config.walltime else ""
    size = f"up to {_count(site.nodes, 'pilot')} of {_count(site.cpus, 'CPU')}{walltime}"
    return [*found, Finding("size", not site.plan.veto, site.plan.veto or size)]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"
