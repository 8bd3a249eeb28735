"""Reads where a job's files lie: its file systems, its working directory, and what is staged in and out."""

import posixpath
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

from jdl import urls
from jdl.errors import quoted
from jdl.jsdl.draft import Draft
from jdl.jsdl.names import SCHEME
from jdl.jsdl.tree import Node

_HOME = "\0"
"""Stands first in a path that starts at the home folder, which only the site knows. XML cannot hold it."""
_WELL_KNOWN = {"ROOT": "/", "HOME": _HOME, "TMP": "", "SCRATCH": ""}
_THIS_MACHINE = re.compile(r"file:(?://(?:localhost)?(?=/)|(?!//))", re.IGNORECASE)


class FileSystems:
    """Turns paths on named file systems into paths that hold in the job's folder."""

    def __init__(self, draft: Draft, resources: Node, application: Node) -> None:
        self._draft = draft
        self._mounts = dict(_WELL_KNOWN)
        """The mount point of each file system; empty if the job's folder is used in its place."""
        self._staged: dict[str, str] = {}
        self._folder = ""
        for system in resources.all("FileSystem"):
            self._declare(system)
        if (folder := application.one("WorkingDirectory")) and (path := self._absolute(folder)):
            named = folder.attribute("filesystemName")
            if named and not path.startswith(("/", _HOME)):
                draft.warn(folder, f"{quoted(named.text)} has no MountPoint, so the job runs in a scratch folder")
            elif path != ".":
                self._folder = path
                draft.fill("working_directory", _template(path), folder)

    def path(self, node: Node, text: str) -> str:
        """The text of an element that may have a `filesystemName`."""
        path = self._resolved(node, text)
        if path.startswith(_HOME):
            raise node.refusal(f"{node.name} on the file system HOME", "give HOME a MountPoint, or work in that folder")
        return path

    def template(self, node: Node, text: str) -> str:
        """Like `path`, for a value in which the site expands variables."""
        return _template(self._resolved(node, text))

    def stage(self, name: Node, system: Node | None) -> str:
        """Where a staged file lies in the job's folder. Later paths to it on its file system resolve there."""
        path = self._joined(system, name.text)
        inner = self._within_folder(path) or path
        if inner.startswith(("/", _HOME)) and system and not name.text.startswith("/"):
            self._draft.warn(system, f"{quoted(name.text)} is staged in the job's folder, not on {quoted(system.text)}")
            inner = self._staged[posixpath.normpath(path)] = name.text
        if inner.startswith(("/", _HOME)) or ".." in inner.split("/"):
            advice = 'give a relative path without ".."'
            raise name.error(f"FileName is {quoted(name.text)}, which is outside the job's folder; {advice}")
        return inner

    def _declare(self, system: Node) -> None:
        name = system.needed_attribute("name").text.upper()
        system.all("Description", "FileSystemType")
        if source := system.stated("MountSource"):
            raise source.refusal("MountSource", "remove it if the sites have that file system at its MountPoint")
        mount = system.stated("MountPoint")
        if mount and mount.text.startswith("/"):
            self._mounts[name] = mount.text
        elif mount or not self._mounts.get(name):
            self._mounts[name] = self._mounts.get(name, "")
            stand_in = "the site's own" if self._mounts[name] else "the job's folder"
            self._draft.warn(system, f"the file system {quoted(name)} has no absolute MountPoint; {stand_in} is used")

    def _absolute(self, node: Node) -> str:
        return self._joined(node.attribute("filesystemName"), node.text)

    def _resolved(self, node: Node, text: str) -> str:
        if not (system := node.attribute("filesystemName")):
            return text
        path = self._joined(system, text)
        if staged := self._staged.get(posixpath.normpath(path)):
            return staged
        return (path.startswith(_HOME) and self._within_folder(path)) or path or "."

    def _joined(self, system: Node | None, path: str) -> str:
        if not system:
            return path
        if (mount := self._mounts.get(system.text.upper())) is None:
            raise system.error(f"there is no file system {quoted(system.text)}; declare it in Resources")
        return posixpath.join(mount, path.lstrip("/")) if path else mount

    def _within_folder(self, path: str) -> str:
        folder, path = posixpath.normpath(self._folder).rstrip("/") + "/", posixpath.normpath(path) + "/"
        inside = self._folder.startswith(("/", _HOME)) and path.startswith(folder)
        return posixpath.normpath(path.removeprefix(folder)) if inside else ""


def _template(path: str) -> str:
    return path.replace("$", "$$").replace(_HOME, "${HOME}")


class Staging:
    """The sandboxes, as the `DataStaging` elements fill them."""

    def __init__(self, draft: Draft, file_systems: FileSystems, stagings: list[Node]) -> None:
        self._draft = draft
        self._file_systems = file_systems
        self._has_working_directory = "working_directory" in draft.fields
        self._arrivals: dict[str, str] = {}
        """The entry of the input sandbox that arrives under each name."""
        self._uses: Counter[tuple[str, str]] = Counter()
        self._senders: dict[str, str] = {}
        self._mentioned: set[str] = set()
        for staging in stagings:
            self._read(staging)

    def brings(self, path: str) -> bool:
        return posixpath.normpath(path) in self._arrivals

    def keep_stream(self, path: str, origin: Node) -> None:
        """A stream that no `DataStaging` mentions comes back, since it would go with the scratch folder."""
        name = posixpath.normpath(path)
        if not (
            self._has_working_directory or name in self._mentioned or name.startswith("/") or ".." in path.split("/")
        ):
            self._mentioned.add(name)
            self._list("output_sandbox", path, origin)

    def finish(self) -> None:
        for field in self._draft.fields.keys() & {"input_sandbox", "output_sandbox"}:
            self._draft.fields[field] = tuple(self._draft.fields[field])

    def _read(self, staging: Node) -> None:
        if not (file_name := staging.stated("FileName")):
            raise staging.error("DataStaging has no FileName; say what the file is called in the job's folder")
        name = self._file_systems.stage(file_name, staging.stated("FilesystemName"))
        self._mentioned.add(posixpath.normpath(name))
        staging.attribute("name")
        staging.all("AlwaysStageOut")  # Genesis II's. Outputs are sent however the program ends.
        if (archive := staging.one("HandleAsArchive")) and archive.boolean():
            raise archive.refusal("HandleAsArchive", "let the job pack and unpack the archive itself")
        flag, deletion = staging.stated("CreationFlag"), staging.stated("DeleteOnTermination")
        keep_flag = flag if flag and flag.choice("overwrite", "dontOverwrite", "append") != "overwrite" else None
        deleted = deletion is not None and deletion.boolean()
        source, targets = staging.one("Source"), staging.all("Target")
        if source:
            if keep_flag and self._has_working_directory:
                raise keep_flag.refusal(f"CreationFlag {keep_flag.text} in a WorkingDirectory", "use overwrite")
            self._stage_in(name, source)
        for target in targets:
            self._stage_out(name, target, keep_flag)
        if not source and not targets and not deleted:
            self._stage_out(name, staging, keep_flag)
        if deletion and deleted and self._has_working_directory:
            self._draft.warn(deletion, "DeleteOnTermination has no effect: a WorkingDirectory is never cleaned")
        elif deletion and not deleted and source and not targets and not self._has_working_directory:
            self._draft.warn(deletion, f"{quoted(name)} is deleted all the same, with the job's scratch folder")

    def _stage_in(self, name: str, source: Node) -> None:
        uri = source.stated("URI")
        entry = (self._local(uri) or self._url(uri, is_source=True)) if uri else name
        arrival = posixpath.normpath(name)
        if arrival in self._arrivals:
            if self._arrivals[arrival] != entry:
                raise source.error(f"two inputs would both arrive as {quoted(name)}; rename one")
            return
        self._arrivals[arrival] = entry
        entry = _respelt(entry, self._earlier_uses("in", entry, source))
        self._list("input_sandbox", entry, uri or source)
        if arrival != urls.file_name(entry):
            self._map("input_names", entry, arrival, source)

    def _stage_out(self, name: str, target: Node, keep_flag: Node | None) -> None:
        uri = target.stated("URI")
        entry = "./" * self._earlier_uses("out", name, target) + name
        self._list("output_sandbox", entry, target)
        if not uri:
            return
        path = self._local(uri)
        if path and not path.startswith("/"):
            if ".." in path.split("/"):
                raise uri.error(f'the Target {quoted(path)} has ".."; for another folder write file:///path')
            if keep_flag:
                raise keep_flag.refusal(f"CreationFlag {keep_flag.text} with a Target", "use overwrite, and a new name")
            if path.count("\ufffd") > unquote(uri.text, errors="ignore").count("\ufffd"):
                raise uri.error(f"the Target {quoted(uri.text)} is not UTF-8; choose another name, or a file:/// URL")
            if path.endswith("/"):
                path += posixpath.basename(name)
            if path != entry:
                self._map("output_names", entry, path, uri)
            return
        url = self._url(uri)
        if keep_flag and not urls.fault(url):
            raise keep_flag.refusal(f"CreationFlag {keep_flag.text} with a Target", "use overwrite, and a new name")
        if not url.endswith("/") and (other := self._senders.setdefault(url, name)) != name:
            self._draft.warn(uri, f'{quoted(other)} is sent there too; if this is a folder, end it with "/"')
        self._map("output_destinations", entry, url, uri)

    def _earlier_uses(self, direction: str, entry: str, origin: Node) -> int:
        """An entry has one name and one destination, so each further use of a file needs another spelling."""
        self._uses[direction, entry] += 1
        if self._uses[direction, entry] > 100:
            raise origin.error("one file may be staged at most 100 times; let the job copy it")
        return self._uses[direction, entry] - 1

    @staticmethod
    def _local(uri: Node) -> str:
        """The path, if the URI is a file of the submitter's."""
        start = _THIS_MACHINE.match(uri.text)
        if SCHEME.match(uri.text) and not (start and urls.is_local(uri.text)):
            return ""
        path = unquote(uri.text[start.end() if start else 0 :])
        if not path or "\0" in path:
            raise uri.error(f"{quoted(uri.text)} names no file; give its path")
        return f"./{path}" if urls.is_url(path) else path

    def _url(self, uri: Node, is_source: bool = False) -> str:
        url = uri.text if SCHEME.match(uri.text) else f"file://{uri.text}"
        try:
            urlsplit(url)
        except ValueError:
            raise uri.error(f"URI names {quoted(urls.redacted(url))}, but its host is malformed") from None
        if (fault := (urls.source_fault if is_source else urls.fault)(url)) and urls.scheme(url) in urls.SCHEMES:
            raise uri.error(f"URI names {quoted(urls.redacted(url))}, but {fault}")
        if fault:
            self._draft.warn(uri, f"the job cannot run with {quoted(urls.redacted(url))}: {fault}")
        if urls.has_password(url):
            self._draft.warn(uri, "URI has a password, which is stored with the job")
        return url

    def _list(self, field: str, entry: str, origin: Node) -> None:
        self._map(field, entry, "", origin)

    def _map(self, field: str, entry: str, value: str, origin: Node) -> None:
        if field not in self._draft.fields:
            self._draft.fill(field, {}, origin)
        self._draft.fields[field][entry] = value


def _respelt(entry: str, uses: int) -> str:
    if uses and urls.scheme(entry) in ("http", "https"):
        return f"{entry}#{uses}"
    folder, slash, name = entry.rpartition("/")
    return folder + slash + "./" * uses + name
