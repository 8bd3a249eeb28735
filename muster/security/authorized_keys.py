"""The public keys that a listener admits: a shared broker's members, or those of a user's other machines.

They are plain files, like OpenSSH's authorized keys, so that they can be changed whether or not the
daemon runs.
"""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster.config import parsing
from muster.errors import ConfigError, Refused
from muster.files.atomic import replacing
from muster.home import AGENT, Home

log = logging.getLogger("keys")


class Entry(Struct, frozen=True, omit_defaults=True):
    key: str


class ClientEntry(Entry, frozen=True, omit_defaults=True):
    portal: bool = False
    """The key is a web portal's, whose requests may not act on the agent's machine unless it is `trusted`."""
    trusted: bool = False


E = TypeVar("E", bound=Entry)
Stamps = dict[str, tuple[int, int] | None]


class KeyFolder(Generic[E]):
    """One `NAME.toml` for each key. Errors call its holder a `noun`, and point to the `listing` command."""

    def __init__(self, path: Path, kind: type[E], noun: str, listing: str) -> None:
        self.path = path
        self._kind = kind
        self._noun = noun
        self._listing = listing

    def file(self, name: str) -> Path:
        return self.path / f"{name}.toml"

    def entries(self, problems: list[str] | None = None) -> dict[str, E]:
        """The entries by name. An invalid file admits nobody, and is described in `problems`."""
        found = {}
        for path in sorted(self.path.glob("*.toml")):
            try:
                entry = parsing.section(parsing.read_toml(path), self._kind, str(path))
                found[path.stem] = replace(entry, key=parsing.parse_key(entry.key, str(path)))
            except ConfigError as error:
                if problems is not None:
                    problems.append(str(error))
        return found

    def read(self, problems: list[str] | None = None) -> dict[str, str]:
        """Keys by name."""
        return {name: entry.key for name, entry in self.entries(problems).items()}

    def add(self, name: str, key: str, **details: Sequence[str] | bool) -> None:
        noun = self._noun
        if not parsing.NAME.fullmatch(name):
            raise ConfigError(f'"{name}": a {noun}\'s name has only letters, digits, dots, dashes and underscores')
        key = parsing.parse_key(key, f"the key of {name}")
        for other, other_key in self.read().items():
            if other == name and other_key != key:
                raise Refused(f"{name} is a {noun} with another key; remove that first, or choose another name")
            if other != name and other_key == key:
                raise Refused(f"that key already belongs to the {noun} {other}")
        self.path.mkdir(exist_ok=True)
        with replacing(self.file(name), 0o600) as file:
            for setting, value in {"key": key, **details}.items():
                if value:
                    file.write(f"{setting} = {json.dumps(value, ensure_ascii=False)}\n".encode())

    def remove(self, name: str) -> None:
        if not parsing.NAME.fullmatch(name) or not self.file(name).exists():
            raise Refused(f"there is no {self._noun} {name}; `{self._listing}` names them")
        self.file(name).unlink()


def agent_clients(home: Home) -> KeyFolder[ClientEntry]:
    return KeyFolder(home.path / AGENT / "clients", ClientEntry, "client", "muster agent list")


class AdmittedKeys(Generic[E]):
    """A daemon's view of a key folder. A change to the files counts from the next request."""

    def __init__(self, folder: KeyFolder[E]) -> None:
        self.entries: dict[str, E] = {}
        """By name. The dictionary is replaced, never changed in place."""
        self._folder = folder
        self._names: dict[str, str] = {}
        self._stamps: Stamps = {}

    def name(self, key: str, search: bool = True) -> str | None:
        """The name that has this key. A known key costs one `stat`; an unknown one is looked for only with `search`."""
        name = self._names.get(key)
        may_be_stale = search if name is None else self._stamp(name) != self._stamps[name]
        if may_be_stale:
            self.refresh()
        return self._names.get(key)

    def stale(self) -> bool:
        """Whether any file has changed. This only reads, so another thread may call it."""
        return self._scan() != self._stamps

    def refresh(self) -> None:
        if (stamps := self._scan()) != self._stamps:
            problems: list[str] = []
            self.entries = {name: entry for name, entry in self._folder.entries(problems).items() if name in stamps}
            self._stamps, self._names = stamps, {entry.key: name for name, entry in self.entries.items()}
            for problem in problems:
                log.warning("%s", problem)

    def admits(self, key: str) -> bool:
        if self.name(key) is None:
            log.warning("refused the unknown key %s", key)
            return False
        return True

    def _scan(self) -> Stamps:
        return {path.stem: self._stamp(path.stem) for path in self._folder.path.glob("*.toml")}

    def _stamp(self, name: str) -> tuple[int, int] | None:
        try:
            status = os.stat(self._folder.file(name))
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns
