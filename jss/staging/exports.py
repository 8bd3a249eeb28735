"""Sending an ended job's outputs on: to its client's folder, and to the URLs that it named."""

import hashlib
import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from msgspec.structs import replace

from jdl.urls import scheme
from jss.model import Copy, Delivery, Dispatch
from jss.pilot.files.names import belongs
from jss.staging import outputs, urls
from jss.staging.sandboxes import Sandboxes
from muster.errors import MusterError, NoRoom, describe
from muster.files import manifest
from muster.files.fetch import land_outputs, write_output
from muster.files.landing import JournalError, Landed, Lander, Replaceable, beside, beside_note
from muster.files.manifest import decode, encode
from muster.messages.work import OutputFile, Work

SshOptions = Callable[[str], list[str]]


@dataclass
class Routes:
    """Where a dispatch's outputs are to go."""

    folders: dict[str, list[OutputFile]] = field(default_factory=lambda: defaultdict(list))
    """Folders on this machine, each with its files under the names that they get there."""
    remote: list[tuple[str, OutputFile]] = field(default_factory=list)
    """Files, each with its URL."""
    faults: list[str] = field(default_factory=list)

    def paths(self, label: str) -> Iterator[str]:
        """The paths on this machine that may be written."""
        for folder, files in self.folders.items():
            for path in (os.path.normpath(os.path.join(folder, decode(each.name))) for each in files):
                yield from (encode(path), encode(beside(path, label)))


def routes(dispatch: Dispatch) -> Routes:
    work, found = dispatch.order.work, Routes()
    bound: set[tuple[str, str]] = set()
    files = [each for each in outputs.versions(dispatch) if each.name] if work.description.output_destinations else []
    for entry, url in work.description.output_destinations.items():
        chosen = [(name, file) for file in files if (name := _name_at(file.name, entry, url))]
        bound.update((file.key, file.name) for _, file in chosen)
        _route(dispatch, url, chosen, files, found)
    named = [each for each in dispatch.outputs if each.name]
    if dispatch.output_dir:
        found.folders[dispatch.output_dir] += named
    # As in HTCondor, a file that is bound for a URL is not left in the submitter's folder as well.
    if due := [each for each in _due(dispatch, named) if (each.key, each.name) not in bound] if work.deliver_to else []:
        found.folders[decode(work.deliver_to)] += due
    return found


def _due(dispatch: Dispatch, files: list[OutputFile]) -> list[OutputFile]:
    """The folder of the submission is not given what was written in it, nor the inputs that came from it unchanged."""
    work = dispatch.order.work
    if not work.origin or posixpath.normpath(work.origin.folder) != posixpath.normpath(work.deliver_to):
        return files
    return [each for each in files if not (outputs.part_of(dispatch, each).ran_in_place or _is_own_input(work, each))]


def _is_own_input(work: Work, file: OutputFile) -> bool:
    sent = manifest.by_name(work.inputs).get(file.name)
    if not sent or sent.source is not None or sent.fetched:
        return False
    is_program, mode = file.name == posixpath.normpath(work.description.executable), sent.mode or 0
    is_same = (manifest.identity(file), file.mtime) == (manifest.identity(sent), sent.mtime)
    return is_same and (file.mode or 0) in (mode, mode | 0o100 if is_program else mode)


def _name_at(name: str, entry: str, url: str) -> str:
    """A file's name under a destination, if it is one of that entry's. One that is no folder stands as `_`."""
    entry = posixpath.normpath(entry)
    if url.endswith("/"):
        return name if belongs(name, entry) else ""
    return "_" + name[len(entry) :] if name == entry or name.startswith(f"{entry}/") else ""


def _route(
    dispatch: Dispatch, url: str, chosen: list[tuple[str, OutputFile]], files: list[OutputFile], found: Routes
) -> None:
    if scheme(url) == "file":
        folder, last = posixpath.split(unquote(urlsplit(url).path, errors="surrogateescape"))
        path = os.path.join(folder, last)
        if any(name == "_" for name, _ in chosen) and os.path.exists(path) and not os.path.isfile(path):
            found.faults.append(f"cannot send to {url}: it is not a regular file")
            return
        chosen = [(encode(last) + name[1:] if last else name, file) for name, file in chosen]
        if chosen:
            found.folders[folder] += outputs.distinct(dispatch, outputs.moved(files, chosen))
        return
    tree = manifest.Tree(files)
    copies = [copy for name, file in chosen for copy in tree.contents(file, name) or [(name, file)]]
    for file in manifest.leaves(outputs.distinct(dispatch, (replace(each, name=name) for name, each in copies))):
        name = file.name if url.endswith("/") else file.name[1:]
        if manifest.is_file(file) and manifest.stays_inside(file.name):
            found.remote.append((_extended(url, name), file))
        else:
            what = "a link to no file of the job's" if file.link else "an empty folder"
            what = what if manifest.stays_inside(file.name) else "outside its folder"
            found.faults.append(f"cannot send to {urls.redacted(_extended(url, name))}: it is {what}")


def _extended(url: str, more: str) -> str:
    path, mark, query = url.partition("?")
    return path + quote(os.fsencode(decode(more))) + mark + query


def url_key(url: str) -> str:
    """Stands for a URL in the record of copies, which is to hold no secret."""
    return hashlib.sha256(url.encode()).hexdigest()


def beside_url(url: str, label: str, number: int) -> str:
    return _extended(url, beside("", label, number))


def copies(landed: list[Landed]) -> list[Copy]:
    return [Copy(encode(each.path), each.identity, each.is_copy) for each in landed if each.identity]


class Terms(NamedTuple):
    """What a delivery may do to the files that it meets."""

    replaceable: Replaceable
    held: dict[str, str]
    """The files of which the JSS has another copy."""
    borrowed: set[str]
    """The paths whose files may have to be put back."""
    linked: list[str]


class Export:
    """`run` blocks until all outputs have arrived, and may be repeated after a crash, or after `NoRoom` in the home."""

    def __init__(
        self, dispatch: Dispatch, sandboxes: Sandboxes, ssh_options: SshOptions, delivery: Delivery, terms: Terms
    ) -> None:
        self.linked = terms.linked
        self._terms = terms
        self._delivery = delivery
        self._attempt = dispatch
        self._sandboxes = sandboxes
        self._ssh_options = ssh_options
        self._beside: list[Landed] = []
        self._replaced: dict[str, Path] = {}

    def run(self, routes: Routes, taken: set[str]) -> None:
        """`taken` are the URLs that hold other members' results."""
        delivery = self._delivery
        delivery.errors += routes.faults
        for folder, files in routes.folders.items():
            self._land(folder, files)
        sent = dict.fromkeys(taken, "")
        for wanted, file in routes.remote:
            choices = chain([wanted], (beside_url(wanted, self._attempt.order.label, number) for number in count(1)))
            url = next(each for each in choices if sent.setdefault(each, file.sha256) == file.sha256)
            try:
                send(file, url, self._sandboxes, self._ssh_options, self._attempt.order.work.public_only)
            except MusterError as error:
                delivery.errors.append(str(error))
                break  # The others would each take as long to fail.
            delivery.copies.append(Copy(url_key(url), file.sha256, held=False))
            if url != wanted:
                self._beside.append(Landed(urls.redacted(url), urls.redacted(wanted), file.sha256))
        delivery.beside = beside_note(self._beside) if self._beside else ""
        if self._replaced:
            (path, kept), others = next(iter(self._replaced.items())), len(self._replaced) - 1
            delivery.note = f"it replaced {manifest.shown(path)}, whose old content is in {kept}"
            delivery.note += f" (likewise {others:,} more)" if others else ""

    def lander(self, folder: str, label: str) -> Lander:
        return Lander(
            folder,
            label,
            self._terms.replaceable,
            umask=self._attempt.order.work.umask,
            linked=self.linked,
            on_replace=self._keep,
            on_cover=self._keep_borrowed if self._terms.borrowed else None,
            journal=self._sandboxes.journal(self._attempt.id),
        )

    def report(self, landed: list[Landed]) -> None:
        """Have the reason name the files that went beside others, and those that were replaced, before a crash too."""
        self._beside += [each for each in landed if each.is_beside]
        if (store := self._sandboxes.replaced(self._attempt.id)).exists():
            names = ((each.wanted, self._submitted_name(each.wanted)) for each in landed if each.identity)
            copies = {path: store / name for path, name in names if name and os.path.lexists(store / name)}
            self._replaced = copies | self._replaced

    def _submitted_name(self, path: str) -> str:
        """A file's name in the folder of the submission, if it lies there."""
        folder = decode(self._attempt.order.work.deliver_to)
        return os.path.relpath(path, folder) if folder and Path(path).is_relative_to(folder) else ""

    def _land(self, folder: str, files: list[OutputFile]) -> None:
        delivery, lander = self._delivery, self.lander(folder, self._attempt.order.label)
        try:
            landed, errors = land_outputs(files, lander, self._sandboxes.read_output)
        except JournalError as error:
            raise NoRoom(str(error)) from None
        except NoRoom:
            raise
        except MusterError as error:
            delivery.errors.append(str(error))
            return
        delivery.errors += map(describe, errors[:1])
        delivery.copies += copies(landed)
        self.report(landed)

    def _keep(self, path: str, name: str) -> None:
        """Keep a replaced file: the job may have meant to add to it, or it looks old because a clock was set back."""
        held, store = self._terms.held, self._sandboxes.replaced(self._attempt.id)
        if encode(path) not in held or held[encode(path)] != manifest.identity_at(path, os.lstat(path)):
            self._replaced[path] = self._sandboxes.keep_file(store, encode(self._submitted_name(path)) or name, path)

    def _keep_borrowed(self, path: str, name: str) -> None:
        if encode(path) in self._terms.borrowed and path not in self._replaced:
            self._sandboxes.keep_file(self._sandboxes.covered(self._attempt.id), name, path)


def send(
    output: OutputFile, url: str, sandboxes: Sandboxes, ssh_options: SshOptions, public_only: bool = False
) -> None:
    """Send an output to a URL that the job may replace."""
    if not manifest.is_file(output):
        raise MusterError(f"cannot send to {urls.redacted(url)}: {output.name} is a link to no file of the job's")
    if scheme(url) == "file":
        folder, name = posixpath.split(unquote(urlsplit(url).path, errors="surrogateescape"))
        lander = Lander(folder, "copy", Replaceable(everything=True))
        lander.land(
            replace(output, name=encode(name)), lambda draft: write_output(output, draft, sandboxes.read_output)
        )
        lander.finish()
    elif output.content is None:
        urls.upload(sandboxes.output_path(output.key), url, ssh_options, public_only)
    else:
        with tempfile.NamedTemporaryFile() as small:
            small.write(output.content)
            small.flush()
            urls.upload(Path(small.name), url, ssh_options, public_only)
