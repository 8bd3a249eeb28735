"""What may enter the replica catalogue, which of two entries stands, whose a name is, and which replicas a job gets."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from jdl import urls
from jdl.errors import quoted
from jdl.glite import data
from muster.errors import Refused
from muster.messages.data import CatalogueEntry, NameOwner, Replica
from muster.messages.federation import Identity

_LONGEST_URL = 4096
_MOST_OFFERED = 32


def checked(replica: Replica, public: bool) -> Replica:
    """The replica as it is to be entered. `public` says that others will read it."""
    lfn, url = data.bare(replica.lfn), replica.url
    if fault := data.name_fault(lfn):
        raise Refused(f"{quoted(replica.lfn)} cannot be a logical name: {fault}")
    if fault := _url_fault(url, public):
        raise Refused(f"{quoted(urls.redacted(url))} cannot be a replica: {fault}")
    if not 0 <= (replica.size or 0) < 1 << 63:
        raise Refused(f"{replica.size} cannot be the size of {lfn}; give it in bytes")
    if not re.fullmatch(r"([0-9a-fA-F]{64})?", replica.sha256):
        raise Refused(f"{quoted(replica.sha256)} is no SHA-256 digest, which has 64 hexadecimal digits")
    if len(replica.storage) > 255 or not replica.storage.isprintable():
        raise Refused(f"{quoted(replica.storage)} cannot name a storage element")
    host = "" if urls.scheme(url) == "file" else urlsplit(url).hostname or ""
    return Replica(lfn, url, replica.storage or host, replica.size, replica.sha256.lower(), replica.public_only)


def _url_fault(url: str, public: bool) -> str:
    if not urls.is_url(url):
        return "it is not a URL; for a path at a site write file:///path"
    if len(url) > _LONGEST_URL:
        return f"a URL may have {_LONGEST_URL:,} characters"
    if fault := urls.fault(url):
        return fault
    if not urls.file_name(url):
        return "it must end in a file name"
    return "every member could read its password; leave that out" if public and urls.has_password(url) else ""


def added(
    replica: Replica, known: CatalogueEntry | None, owner: NameOwner | None, member: Identity, now: float
) -> CatalogueEntry | None:
    """The entry to write, unless the catalogue says this already. A name's owner may take over another's URL."""
    owner = owner or NameOwner(now, member.key, member.name)
    takes_over = known and member.key == owner.key != known.owner_key
    if known and not known.removed and not takes_over:
        if known.replica == replica:
            return None
        _require_owner(known, member)
    return CatalogueEntry(replica, _after(known, now), member.key, member.name, name_owner=owner)


def removed(
    entries: Sequence[CatalogueEntry], owner: NameOwner | None, member: Identity, now: float
) -> list[CatalogueEntry]:
    """Entries that remove the member's own replicas, in the same order in time. Refused if all are others'."""
    own = sorted((each for each in entries if each.owner_key == member.key), key=lambda each: each.time)
    if entries and not own:
        _require_owner(entries[0], member)
    removals: list[CatalogueEntry] = []
    for each in own:
        time = _after(each, _after(removals[-1] if removals else None, now))
        removals.append(replace(each, time=time, removed=True, name_owner=owner))
    return removals


def _require_owner(entry: CatalogueEntry, member: Identity) -> None:
    if entry.owner_key != member.key:
        raise Refused(f"{urls.redacted(entry.replica.url)} was entered by {entry.owner}, who alone can change it")


def _after(known: CatalogueEntry | None, now: float) -> float:
    """A change must outdate what it changes, even if another broker's clock is ahead."""
    return max(now, math.nextafter(known.time, math.inf)) if known else now


def outdates(entry: CatalogueEntry, known: CatalogueEntry | None) -> bool:
    """Ties are broken the same way at every broker."""
    return known is None or (entry.time, repr(entry)) > (known.time, repr(known))


def name_owner(entries: Iterable[CatalogueEntry]) -> NameOwner | None:
    """Who owns a name, given all its entries, removals included. Brokers with the same entries agree on it."""
    return min((each.name_owner or NameOwner(each.time, each.owner_key, each.owner) for each in entries), default=None)


def _content(entries: Sequence[CatalogueEntry], reader: str | None) -> tuple[str, str]:
    """Who says what a file is for a reader, and its digest, if they have given one.

    That is the name's owner or the reader, whichever entered a replica last. Nobody else has a say.
    """
    owner = name_owner(entries)
    trusted = sorted(
        (each for each in entries if owner and each.owner_key in (owner.key, reader)),
        key=lambda each: (each.time, each.replica.url),
    )
    # Once the owner has removed theirs, others' copies of the same content still serve.
    said = [each for each in trusted if not each.removed] or [e for e in trusted if owner and e.owner_key == owner.key]
    if not said:
        return owner.key if owner else "", ""
    author = said[-1].owner_key
    return author, next((e.replica.sha256 for e in reversed(said) if e.owner_key == author and e.replica.sha256), "")


def usable(entries: Sequence[CatalogueEntry], reader: str, protocols: Collection[str]) -> list[Replica]:
    """Of all the entries of a name, the replicas that a member's job gets: if possible, those of its protocols.

    The protocols give way since the job is handed a plain file in any case, and old descriptions name only gsiftp.
    """
    author, digest = _content(entries, reader)
    current = []
    stated = max((e.time for e in entries if e.owner_key == author and e.replica.sha256 and not e.removed), default=0)
    for entry in sorted(entries, key=lambda each: (each.owner_key != author, each.time)):
        replica = entry.replica
        if entry.removed or not _has_content(entry, author, digest):
            continue
        if entry.owner_key != reader:  # Without a digest, it could be any file that the reader has access to.
            replica = replace(replica, sha256=digest, public_only=replica.public_only or not digest)
        elif entry.time < stated:  # The replica may be a copy of what the file was before.
            replica = replace(replica, sha256=digest)
        current.append(replica)
    # An unreadable replica is offered only if there is no other, so that its job can say what is wrong.
    current = [each for each in current if not (each.public_only and _needs_access(each.url))] or current
    return ([each for each in current if urls.scheme(each.url) in protocols] or current)[:_MOST_OFFERED]


def _has_content(entry: CatalogueEntry, author: str, digest: str) -> bool:
    if entry.owner_key == author:
        return entry.replica.sha256 in ("", digest)
    return bool(digest) and entry.replica.sha256 == digest


def _needs_access(url: str) -> bool:
    return urls.scheme(url) in ("file", "sftp")


def notes(entries: Sequence[CatalogueEntry]) -> dict[str, str]:
    """By URL, why only its own member's jobs get a replica."""
    (author, digest), owner = _content(entries, None), name_owner(entries)
    found = {}
    for entry in (each for each in entries if not each.removed):
        if owner and entry.owner_key != author and not _has_content(entry, author, digest):
            why = f"the name belongs to {owner.name}, whose SHA-256 it lacks"
        elif not digest and _needs_access(entry.replica.url):
            why = "it has no SHA-256"
        else:
            continue
        found[entry.replica.url] = f"only the jobs of {entry.owner} get it, as {why}"
    return found
