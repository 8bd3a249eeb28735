"""The JSS's own part in moving logical files: fetching those that a pilot cannot, and storing those that jobs make."""

import asyncio
import os
from collections.abc import Container
from pathlib import Path
from urllib.parse import unquote

from jdl.glite.data import name_fault
from jss.model import Dispatch
from jss.pilot.messages import Receipt
from jss.provisioning.site_registry import SiteRegistry
from jss.staging import logical_files, urls
from jss.staging.exports import send
from jss.staging.sandboxes import Sandboxes
from muster.errors import MusterError, NotAllowed, describe
from muster.files import atomic
from muster.files.manifest import stays_inside
from muster.messages.data import Replica
from muster.messages.work import OutputFile
from muster.runtime.threads import in_background

_WAIT = 0.2
"""A pilot has one connection for all its jobs' files, so it is soon told to ask again."""


class ReplicaTransfer:
    def __init__(self, folder: Path, sandboxes: Sandboxes, sites: SiteRegistry, queued: Container[int]) -> None:
        self._folder = folder
        self._sandboxes = sandboxes
        self._sites = sites
        self._queued = queued
        self._fetches: dict[int, dict[int, asyncio.Future[Receipt]]] = {}
        """By dispatch, and by place in its plan."""

    async def procure(self, dispatch: Dispatch, place: int) -> Receipt:
        """Start fetching a replica, and say how that stands."""
        replicas = dispatch.order.data.replicas if dispatch.order.data else ()
        if not 0 <= place < len(replicas) or not logical_files.may_fetch_for(dispatch):
            return Receipt(error="the JSS does not fetch it for this job")
        self._fetches = {number: each for number, each in self._fetches.items() if number in self._queued}
        fetches = self._fetches.setdefault(dispatch.id, {})
        if place not in fetches:
            fetches[place] = in_background(self._fetch, replicas[place])
        await asyncio.wait([fetches[place]], timeout=_WAIT)
        return fetches[place].result() if fetches[place].done() else Receipt()

    def has_procured(self, dispatch: Dispatch, digest: str) -> bool:
        fetches = self._fetches.get(dispatch.id, {}).values()
        return bool(digest) and any(each.done() and each.result().sha256 == digest for each in fetches)

    def _fetch(self, replica: Replica) -> Receipt:
        url = logical_files.from_home(replica.url, replica.storage, self._sites.settings.sites)

        def fetch(path: Path) -> None:
            # One try is enough: there may be other replicas, and the job has retries of its own.
            urls.download(url, path, self._sites.ssh_options, persist=False, public_only=replica.public_only)
            # Checked here too: any other file must not enter the store, nor a pilot learn its size or its digest.
            if replica.sha256 and atomic.sha256(path) != replica.sha256:
                raise MusterError("its SHA-256 is not the catalogue's")

        try:
            file = self._sandboxes.import_input(replica.lfn, fetch)
        except OSError as error:
            return Receipt(error=describe(error))
        except MusterError as error:
            cause = str(error).removeprefix(f"cannot fetch {urls.redacted(replica.url)}: ")
            advice = "; its owner can enter it with --sha256" if isinstance(error, NotAllowed) else ""
            return Receipt(error=cause + advice)
        return Receipt(file.size, sha256=file.sha256)

    def store(self, dispatch: Dispatch) -> tuple[tuple[Replica, ...], str]:
        """Store a job's `OutputData`. Returns the replicas, and what its user should know.

        It blocks, and may be repeated after a crash.
        """
        sites, replicas, notes = self._sites.settings.sites, [], set()
        for file, wanted in logical_files.results(dispatch):
            if fault := name_fault(wanted.lfn) or ("" if stays_inside(file.name) else "it is outside the job's folder"):
                raise MusterError(f"{file.name!r} cannot be registered: {fault}")
            if file.link:
                raise MusterError(f"{file.name!r} cannot be registered: it is a link to no file of the job's")
            name = logical_files.stored_name(dispatch.order, file.name)
            if store := logical_files.choose_store(dispatch, wanted.storage, sites):
                storage, url = store[0], f"{store[1].rstrip('/')}/{name}"
                send(file, logical_files.from_home(url, storage, sites), self._sandboxes, self._sites.ssh_options)
            else:
                storage, url = self._own_name(dispatch), self._keep(file, unquote(name, errors="surrogateescape"))
            if wanted.storage not in ("", storage):
                notes.add(f"the broker knows no folder of {wanted.storage}, so its data went to {storage}")
            replicas.append(Replica(wanted.lfn, url, storage, file.size, file.sha256))
        return tuple(dict.fromkeys(replicas)), "; ".join(sorted(notes))

    def _keep(self, file: OutputFile, name: str) -> str:
        self._sandboxes.copy_output(file, self._folder / name)
        return (self._folder / name).absolute().as_uri()

    def _own_name(self, dispatch: Dispatch) -> str:
        """This machine's name as a storage element: that of a site on it, if any, so that jobs are drawn there."""
        here = [name for name, site in self._sites.settings.sites.items() if site.kind == "local"]
        return next((name for name in (*dispatch.sites, *here) if name in here), os.uname().nodename)
