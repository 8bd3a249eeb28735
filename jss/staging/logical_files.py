"""What a job's data plan means at one site: where to fetch from, what to tell the job, and where its results go."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, urlsplit

from jdl import literal, urls
from jdl.description import OutputData, arrival
from jss.model import Dispatch, Site
from jss.pilot.files.names import belongs
from jss.pilot.messages import LogicalFile, Source
from jss.staging import outputs
from muster.config.settings import SiteConfig
from muster.files import manifest
from muster.messages.data import DataPlan, Replica
from muster.messages.jss import Outcome, Submit
from muster.messages.work import OutputFile

Sites = Mapping[str, SiteConfig]


def close_storage(name: str, site: SiteConfig) -> tuple[str, ...]:
    """A site is a storage element too, under either of its names."""
    return tuple(filter(None, (*site.storage, name, site.ce)))


def from_home(url: str, storage: str, sites: Sites) -> str:
    """The URL by which the JSS reaches a file. A path at another site is reached through the login there."""
    logins = [site.login for name, site in sites.items() if storage in close_storage(name, site)]
    return f"sftp://{logins[0]}{urlsplit(url).path}" if urls.scheme(url) == "file" and logins and all(logins) else url


# Input.


def _ranked(order: Submit, site: Site) -> dict[str, list[tuple[int, Replica]]]:
    """Each logical file's replicas with their places in the plan, the best first."""
    plan, close = order.data or DataPlan(), close_storage(site.name, site.config)
    # A job that was sent on to another site after it was matched has no order for that site.
    ranks = {place: rank for rank, place in enumerate(plan.order.get(site.name, ()))}
    ranked: dict[str, list[tuple[int, Replica]]] = {name: [] for name in order.work.description.input_data}
    for place, replica in sorted(
        enumerate(plan.replicas), key=lambda pair: (ranks.get(pair[0], len(ranks)), pair[1].storage not in close)
    ):
        ranked.get(replica.lfn, []).append((place, replica))
    return ranked


def may_fetch_for(dispatch: Dispatch) -> bool:
    """Whether the JSS may read replicas for a job. One that came by `job_submit` may be another person's."""
    return not dispatch.output_dir


def logical_files(dispatch: Dispatch, site: Site) -> list[LogicalFile]:
    """The JSS fetches what takes its user's credentials, and as a last resort what the pilot has failed to."""
    renames, files = dispatch.order.work.description.input_names, []
    for lfn, replicas in _ranked(dispatch.order, site).items():
        routes = [(place, each, _is_for_jss(each)) for place, each in replicas]
        routes += [(place, each, True) for place, each, by_jss in routes if not by_jss]
        sources = [
            Source(place, urls.redacted(each.url), each.size, each.sha256, by_jss) for place, each, by_jss in routes
        ]
        files.append(LogicalFile(lfn, arrival(lfn, renames), sources))
    return files


def _is_for_jss(replica: Replica) -> bool:
    """No pilot is told a URL's secrets, or opens a URL whose address must be checked."""
    return replica.public_only or urls.scheme(replica.url) == "sftp" or urls.redacted(replica.url) != replica.url


def broker_info(order: Submit, site: Site) -> str:
    """The text of `.BrokerInfo`, under gLite's names. Only a job with data has one."""
    job = order.work.description
    if not (job.input_data or job.output_data):
        return ""
    files = {lfn: [each for _, each in replicas] for lfn, replicas in _ranked(order, site).items()}
    protocols: dict[str, set[str]] = {}
    for replica in (each for replicas in files.values() for each in replicas if each.storage):
        protocols.setdefault(replica.storage, set()).add(urls.scheme(replica.url))

    def named(names: Iterable[str]) -> list[dict[str, str]]:
        return [{"name": name} for name in names]

    sections = {
        "ComputingElement": {"name": site.config.ce or site.name, "CloseStorageElements": named(site.config.storage)},
        "InputFNs": [
            {
                "name": f"lfn:{lfn}",
                "SFNs": [urls.redacted(each.url) for each in replicas],
                "SEs": list(dict.fromkeys(each.storage for each in replicas if each.storage)),
            }
            for lfn, replicas in files.items()
        ],
        "StorageElements": [{"name": name, "protocols": named(sorted(each))} for name, each in protocols.items()],
        "DataAccessProtocol": job.data_protocols,
        "VirtualOrganisation": job.vo,
    }
    return "[\n" + "".join(f"  {name} = {literal(value)};\n" for name, value in sections.items()) + "]\n"


# Output.


def has_results(dispatch: Dispatch) -> bool:
    """Whether the job has `OutputData` to store. What a job that failed has left stays among its outputs."""
    ending = dispatch.ending
    return bool(dispatch.order.work.description.output_data and ending and ending.outcome is Outcome.DONE)


def results(dispatch: Dispatch) -> Iterator[tuple[OutputFile, OutputData]]:
    """The files of a job's `OutputData`, each with its own logical name and the storage element it asks for."""
    files = [each for each in outputs.as_written(dispatch) if not each.name.endswith("/")]
    for entry in dispatch.order.work.description.output_data:
        for file in (each for each in files if belongs(each.name, entry.file)):
            if not entry.lfn:
                lfn = f"/jobs/{posixpath.basename(dispatch.order.uri)}/{file.name}"
            elif entry.lfn.endswith("/"):
                lfn = entry.lfn + file.name
            else:  # The logical name is of one file, or a folder.
                top = posixpath.normpath(entry.file)
                lfn = entry.lfn + (f"/{file.name}" if top == "." else file.name.removeprefix(top))
            yield file, OutputData(file.name, lfn, entry.storage)


def choose_store(dispatch: Dispatch, wanted: str, sites: Sites) -> tuple[str, str] | None:
    """A storage element and its folder's URL: the one that is wanted, else one close to the job, else any."""
    stores = dispatch.order.data.stores if dispatch.order.data else {}
    close = (each for name in dispatch.sites if name in sites for each in close_storage(name, sites[name]))
    return next(((name, stores[name]) for name in (wanted, *close, *stores) if name in stores), None)


def stored_name(order: Submit, name: str) -> str:
    """A file's path within a store, quoted. No other job or dispatch has it, and a repeat of this one does."""
    path = quote(os.fsencode(manifest.decode(name)))
    return f"{hashlib.sha256(order.uri.encode()).hexdigest()[:20]}.{order.dispatch_number}/{path}"


def without_results(dispatch: Dispatch) -> list[OutputFile]:
    """The job's outputs, less those that came home only to be stored."""
    job = dispatch.order.work.description
    stored = {file.key for file, _ in results(dispatch) if not any(belongs(file.name, e) for e in job.output_sandbox)}
    kept = [each for each in dispatch.outputs if not each.name or each.key not in stored]
    needed = {parent for each in kept for parent in manifest.parents(each.name) if not manifest.is_folder(each)}
    emptied = {parent for each in dispatch.outputs if each.key in stored for parent in manifest.parents(each.name)}
    return [each for each in kept if each.name in needed or each.name not in emptied]
