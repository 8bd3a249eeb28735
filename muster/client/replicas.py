"""`ReplicaCatalogue`: the broker's catalogue of logical files and their copies, from Python."""

import os
from pathlib import Path

from jdl import urls
from muster.client.connection import Requester
from muster.errors import Refused, describe
from muster.files import atomic
from muster.messages import data as m

Place = str | os.PathLike[str]


class ReplicaCatalogue:
    """A logical name may begin with `lfn:`. `vo` is for members of several; the default is the broker's own."""

    def __init__(self, client: Requester) -> None:
        self._ask = client.ask

    def add(
        self, lfn: str, url: Place, *, storage: str = "", size: int | None = None, sha256: str = "", vo: str = ""
    ) -> None:
        """Say that a copy of a file is at a URL or a path. The storage element is by default the URL's host.

        A file of this machine gets its digest, so that no site mistakes another file at that path for it. In a private
        catalogue, a file at a `storage` element gets none.
        """
        if not urls.is_url(name := os.fspath(url)):
            if os.path.isfile(name):
                size = os.path.getsize(name) if size is None else size
                if not sha256 and (not storage or self._ask(m.ListReplicas(lfn, vo=vo)).shared):
                    sha256 = _digest(name)
            elif os.path.exists(name):
                raise Refused(f"{name} is not a file; add each file by itself, or pack them in an archive")
            elif not (storage and os.path.isabs(name)):
                raise Refused(
                    f"there is no file {name}; for one at a site, give its whole path and its storage element"
                )
        self._ask(m.AddReplicas([m.Replica(lfn, _url(url), storage, size, sha256)], vo))

    def list(self, pattern: str = "", *, vo: str = "") -> list[m.ListedReplica]:
        """The replicas of a logical file, of the files in a logical folder, or of those that a glob matches."""
        pages = [self._ask(m.ListReplicas(pattern, ("", ""), vo))]
        while after := pages[-1].next:
            pages.append(self._ask(m.ListReplicas(pattern, after, vo)))
        return [replica for page in pages for replica in page.replicas]

    def remove(self, lfn: str, url: Place = "", *, storage: str = "", vo: str = "") -> tuple[m.Replica, ...]:
        """Forget and return your replicas of a file, or those at a URL or a storage element. No file is deleted."""
        return tuple(self._ask(m.RemoveReplicas(lfn, _url(url) if url else "", storage, vo)))


def _digest(path: str) -> str:
    try:
        return atomic.sha256(Path(path))
    except OSError as error:
        raise Refused(f"cannot read {describe(error)}; make it readable, or give its SHA-256") from None


def _url(place: Place) -> str:
    name = os.fspath(place)
    return name if urls.is_url(name) else Path(os.path.abspath(name)).as_uri()
