"""The outputs that come from an endpoint, as a manifest: those that it keeps, and those that it has sent."""

import hashlib
import os
import posixpath
import tarfile
from decimal import Decimal
from pathlib import Path

from muster.bes.activities import Activity
from muster.bes.client import MOST_PIECES, BESClient
from muster.files import manifest
from muster.files.delivery import Outputs
from muster.files.landing import DRAFT, in_order
from muster.files.manifest import CHUNK, EMPTY, encode
from muster.messages.work import OutputFile


def kept_at(client: BESClient, activity: Activity) -> Outputs:
    """The outputs that an endpoint keeps. Each request also brings the chunks that are likely to be read next."""
    entries = client.outputs(activity)
    stored = {each.key: each.size for each in in_order(entries) if each.content is None}
    places = [(key, offset) for key, size in stored.items() for offset in range(0, size, CHUNK)]
    numbers = {place: number for number, place in enumerate(places)}
    ahead: dict[tuple[str, int], bytes] = {}

    def read(key: str, offset: int) -> bytes:
        if (key, offset) not in ahead:
            wanted = [(key, offset), *places[numbers.get((key, offset), len(places)) + 1 :][: MOST_PIECES - 1]]
            ahead.clear()
            ahead.update(zip(wanted, client.read_outputs(activity, wanted), strict=False))
        return ahead.pop((key, offset), b"")

    return Outputs(entries, read)


class Received:
    """Builds the manifest of the files that an endpoint has sent to this machine."""

    def __init__(self) -> None:
        self._entries: dict[str, OutputFile] = {}
        self._places: dict[str, tuple[Path, int, int]] = {}
        """The file that holds each content, where that starts, and its size."""

    def outputs(self) -> Outputs:
        return Outputs(list(self._entries.values()), self._read)

    def add(self, name: str, path: Path) -> None:
        """A file that was sent, or a folder of those. They have no modes or times."""
        if path.is_dir():
            for each in path.iterdir():
                if not each.name.startswith(DRAFT):
                    self.add(f"{name}/{encode(each.name)}", each)
        elif path.exists():
            self._add_file(name, path, 0, path.stat().st_size, None, None)

    def add_archive(self, path: Path) -> None:
        """Raises `TarError`, having added what comes before the damage."""
        with tarfile.open(path, "r:", errors="surrogateescape") as archive:
            files: dict[str, tarfile.TarInfo] = {}
            for member in archive:
                name, mode, mtime = encode(posixpath.normpath(member.name)), member.mode & 0o7777, _time(member)
                if content := member if member.isreg() else files.get(member.linkname) if member.islnk() else None:
                    files[member.name] = content
                    if content.offset_data + content.size > path.stat().st_size:
                        raise tarfile.ReadError("it is cut short")
                    self._add_file(name, path, content.offset_data, content.size, mode, mtime)
                elif member.isdir():
                    self._entries[f"{name}/"] = OutputFile(f"{name}/", EMPTY, 0, False, "", mode=mode, mtime=mtime)
                elif member.issym():
                    self._entries[name] = OutputFile(
                        name, EMPTY, 0, False, "", link=encode(member.linkname), mtime=mtime
                    )

    def _add_file(self, name: str, path: Path, start: int, size: int, mode: int | None, mtime: int | None) -> None:
        self._places[name], digest = (path, start, size), hashlib.sha256()
        for offset in range(0, size, manifest.CHUNK):
            digest.update(self._read(name, offset))
        executable = bool((mode or 0) & 0o100)
        self._entries[name] = OutputFile(name, digest.hexdigest(), size, executable, name, mode=mode, mtime=mtime)

    def _read(self, key: str, offset: int) -> bytes:
        path, start, size = self._places[key]
        with path.open("rb") as file:
            return os.pread(file.fileno(), min(CHUNK, size - offset), start + offset)


def _time(member: tarfile.TarInfo) -> int | None:
    """In nanoseconds, for which a float has too few digits."""
    try:
        nanoseconds = int(Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
    except (ArithmeticError, ValueError):
        return None
    return nanoseconds if abs(nanoseconds) < 1 << 63 else None
