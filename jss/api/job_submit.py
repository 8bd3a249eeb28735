"""`job_submit`: JDL text and two folders, turned into the orders that an agent would have given."""

import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

import jdl
from jdl.description import ATTRS
from jdl.templates import OWN_ID, filled
from jss.model import Site
from jss.pilot.files.names import Renaming
from jss.resources import Resources
from jss.staging.sandboxes import Sandboxes
from muster.config.settings import SiteConfig
from muster.errors import InvalidJob, describe
from muster.files import manifest
from muster.messages import jss as m
from muster.messages.broker import Layout, Member, ResourceSet
from muster.messages.direct import DEFAULT_DISK, Turn
from muster.messages.work import InputFile, Work
from muster.mpi import builds_for, can_span_sites
from muster.rank_layout import Nodes, Spread
from muster.submission.inputs import Digests, Sandbox


def read_job(text: str, folder: Path, uri: str) -> jdl.JobDescription:
    document = jdl.read(text, "JDL", jdl.Setting(folder))
    if not isinstance(document.body, jdl.Reading):
        raise InvalidJob(f"job_submit takes a single job, and this is of type {document.type}; use `muster submit`")
    job = document.body.description
    for field in ("notify", "start_time", "container_image", "python_requirements"):
        if getattr(job, field):
            raise InvalidJob(f"job_submit cannot honour {ATTRS[field].name}, which needs an agent; use `muster submit`")
    return filled(job, {OWN_ID: str(zlib.crc32(uri.encode()))}) if job.numbered else job  # No agent numbers it.


def import_inputs(
    job: jdl.JobDescription, folder: Path, sandboxes: Sandboxes, fetch: Callable[[str], InputFile]
) -> tuple[InputFile, ...]:
    """Take in all that the folder holds, which must include all the files that the job lists."""
    for entry, name in job.input_names.items():
        if not manifest.stays_inside(name):
            raise InvalidJob(f'the input {entry} would arrive as "{name}", outside the job\'s folder')
    try:
        sandbox = Sandbox()
        if folder.exists():
            sandbox.add(".", folder.resolve(), lambda: str(folder))
            sandbox.close()
        listed = {file.name: file for file in Digests().describe(sandbox) if file.name != "./"}
        for file in (each for each in listed.values() if manifest.is_file(each) and sandboxes.missing([each.sha256])):
            stored = sandboxes.import_input(file.name, partial(shutil.copyfile, sandbox.paths[file.name]))
            if stored.sha256 != file.sha256:
                raise InvalidJob(f"{sandbox.paths[file.name]} changed while it was being taken in; submit again")
        arrivals = [(name, listed[own]) for name, own in _arrivals(job, folder, listed).items()]
        files = [replace(file, name=name) for name, file in manifest.Tree(listed.values()).moved(arrivals)]
        for url in filter(jdl.is_url, job.input_sandbox):
            file = fetch(url)
            files.append(replace(file, name=Renaming({file.name: job.input_names.get(url, file.name)})(file.name)))
    except OSError as error:
        raise InvalidJob(f"cannot take in the input sandbox: {describe(error)}") from None
    return tuple(files)


def _arrivals(job: jdl.JobDescription, folder: Path, listed: Iterable[str]) -> dict[str, str]:
    """The folder's files, by the names under which they arrive. A renamed one displaces one that had its name."""
    spellings: dict[str, str] = {}
    for entry in (entry for entry in job.input_sandbox if not jdl.is_url(entry)):
        as_written = entry in job.input_names and manifest.stays_inside(entry) and (folder / entry).exists()
        name = entry if as_written else Path(entry).name
        if not (folder / name).exists() and not (name and any(folder.glob(name))):
            raise InvalidJob(f"the input file {name} is not in {folder}")
        while spellings.setdefault(name, entry) != entry:  # One file may arrive under several names.
            name = f"./{name}"
    names = {name: job.input_names[entry] for name, entry in spellings.items() if entry in job.input_names}
    renaming = Renaming(names, spellings)
    kept: dict[str, str] = {}
    renamed: dict[str, str] = {}
    for own in listed:
        for name in renaming.every(own):
            if name == own:
                kept[own] = own
            elif renamed.setdefault(name, own) != own and not name.endswith("/"):
                raise InvalidJob(f'{folder / renamed[name]} and {folder / own} would both arrive as "{name}"')
    return kept | renamed


def choose_sites(
    job: jdl.JobDescription, sites: dict[str, Site], ads: dict[str, jdl.ClassAd], given: dict[str, SiteConfig]
) -> list[Site]:
    """The sites that `GlobusResourceContactString` names; without it, those that match the job both ways.

    Each must have the job's `QueueName` and `LocalDiskPathname`, as `given` in its settings or as found there.
    """
    if unknown := [name for name in job.resources if name not in sites]:
        raise InvalidJob(f"there is no site {unknown[0]}")
    ad = jdl.ClassAd.from_values({name: jdl.parse_expression(text) for name, text in job.attributes.items()})
    names = job.resources or [name for name in sites if ad.accepts(ads[name]) and ads[name].accepts(ad)]
    if not names:
        raise InvalidJob("no site meets its Requirements")
    faults = {name: fault for name in names if (fault := _mismatch(job, sites[name], given[name]))}
    if faults and (job.resources or len(faults) == len(names)):
        raise InvalidJob("; ".join(faults.values()))
    return [sites[name] for name in dict.fromkeys(names) if name not in faults]


def _mismatch(job: jdl.JobDescription, site: Site, given: SiteConfig) -> str:
    queues = ",".join(given.queues)
    if job.queue_name and job.queue_name != queues:
        return f'QueueName is "{job.queue_name}", but the pilots of {site.name} go to {queues or "no named queue"}'
    usual = "work" if site.traits.runs_in_place else DEFAULT_DISK
    disks = [each.rstrip("/") for each in (given.workdir or usual, site.config.workdir) if each]
    if job.local_disk and job.local_disk.rstrip("/") not in disks:
        return f'LocalDiskPathname is "{job.local_disk}", but the `workdir` of {site.name} is {disks[0]}'
    return ""


def orders(uri: str, turn: Turn, work: Work, sites: list[Site], time: float) -> list[m.Order]:
    job = work.description
    precedence, layout = m.precedence(job.interactive, job.priority, time), Layout.of(job)
    if layout:
        width = Spread(layout, job.cpus_per_rank if job.mpi else job.cpus).narrowest
        if not (sites := [site for site in sites if site.cpus >= width]):
            raise InvalidJob(f"no node of its sites has {width} CPUs")
    timeout = job.submission_timeout or max(site.traits.submission_timeout for site in sites)
    names = tuple(site.name for site in sites)
    submit = m.Submit(
        uri, turn.dispatch_number, turn.label, turn.attempt, work, precedence, names, timeout, start_by=turn.start_by
    )
    if not job.mpi:
        if all(site.cpus < job.cpus for site in sites):
            raise InvalidJob(f"no node of its sites has {job.cpus} CPUs")
        return [submit]
    sets = (turn.chosen or _first_set(job, sites),)
    limits = job.coallocation_timeout, job.wall_time, timeout
    claim = m.Claim(
        uri, turn.dispatch_number, sets, job.cpus_per_rank, precedence, *limits, layout, turn.start_by, job.gpus
    )
    claim.memory_each, claim.one_allocation, claim.partitions = job.memory, bool(job.slurm), job.partitions
    return [claim, submit]


def _first_set(job: jdl.JobDescription, sites: list[Site]) -> ResourceSet:
    families = defaultdict(list)
    for site in sites:
        build = next(iter(builds_for(job.flavour, site.plan.builds)), "")
        if build or job.flavour == "plain":
            families[build, site.name if job.same_site or not can_span_sites(build) else ""].append(site)
    for (build, _), group in families.items():
        if found := _fill(job, group, build):
            return found
    how = " on the hosts that it asks for" if Layout.of(job) else ""
    raise InvalidJob(f"its sites have no room for {job.cpu_number} ranks with one MPI{how}")


def _fill(job: jdl.JobDescription, sites: list[Site], build: str) -> ResourceSet | None:
    offers = [_nodes(site, Resources.of_job(job)) for site in sites]
    if layout := Layout.of(job):
        shares = Spread(layout, job.cpus_per_rank).over(offers, job.cpu_number)
        return ResourceSet(0, shares, build) if shares else None
    members, left = [], job.cpu_number
    for nodes in offers:
        if ranks := min(left, nodes.number * (nodes.cpus // job.cpus_per_rank)):
            members.append(Member(nodes.site, ranks * job.cpus_per_rank))
            left -= ranks
    return None if left else ResourceSet(0, tuple(members), build)


def _nodes(site: Site, need: Resources) -> Nodes:
    """The site's nodes of the type that holds the most such ranks, with the CPUs of each that those can use."""
    every = (Nodes(site.name, each.most_pilots, need.fit_in(each.most) * need.cpus) for each in site.offers)
    return max(every, key=lambda nodes: nodes.number * nodes.cpus)
