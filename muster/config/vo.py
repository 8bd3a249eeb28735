"""A shared broker's folder: its address, its key, its members, and what it remembers of other brokers."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from muster.config import parsing
from muster.config.broker import BrokerConfig
from muster.errors import ConfigError, Refused
from muster.files.atomic import replacing
from muster.home import SHARED_BROKER, Home
from muster.messages.federation import BrokerRecord, Identity, KnownBroker, Name
from muster.rpc import addresses
from muster.security.authorized_keys import Entry, KeyFolder
from muster.security.keys import KeyPair, key_pair

_GROUP = rf"(/{parsing.NAME.pattern})+(/Role={parsing.NAME.pattern})?(/Capability=NULL)?"


class Settings(Struct):
    listen: str


class Member(Entry, frozen=True):
    vos: tuple[Name, ...] = ()
    """If empty, the broker's own VO, whatever that is at the time."""
    groups: tuple[Annotated[str, Meta(pattern=rf"\A{_GROUP}\Z")], ...] = ()

    def identity(self, name: str, default_vo: str) -> Identity:
        """A member of a group is also a member of the group's VO."""
        vos = (*(self.vos or [default_vo]), *(group.split("/")[1] for group in self.groups))
        return Identity(self.key, name, tuple(dict.fromkeys(filter(None, vos))), self.groups)


def known_brokers(settings: BrokerConfig, broker_records: Iterable[BrokerRecord]) -> list[KnownBroker]:
    """A broker's peers, and the brokers that it has heard of through them."""
    known = {
        each.name: KnownBroker(
            each.name, each.vo, each.address, False, offers=tuple(each.resources), members=len(each.members)
        )
        for each in broker_records
        if not each.dismissed
    }
    for name, peer in settings.peers.items():
        each = known.setdefault(name, KnownBroker(name, "", "", True))
        each.vo, each.address, each.peer = peer.vo or settings.vo, peer.address, True
    return [known[name] for name in sorted(known)]


def check_name(name: str, of: str) -> None:
    if not parsing.NAME.fullmatch(name):
        raise ConfigError(f'"{name}": the name of {of} has only letters, digits, dots, dashes and underscores')


class SharedBroker:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.path / SHARED_BROKER
        self._settings = self._folder / "broker.toml"
        self.member_keys = KeyFolder(self._folder / "members", Member, "member", "muster broker member list")
        self.records_file = self._folder / "brokers.json"
        self._dismissals = self._folder / "dismissed"

    @property
    def exists(self) -> bool:
        return self._settings.exists()

    def create(self, listen: str) -> None:
        """Set the broker up, or move it. Its key and its members stay as they are."""
        address = parsing.parse_address(listen, "--listen")
        self._home.folder(SHARED_BROKER)
        self.member_keys.path.mkdir(exist_ok=True)
        key_pair(self._folder / "broker.key")
        with replacing(self._settings, 0o600) as file:
            file.write(f'listen = "{address}"\n'.encode())

    def listen_address(self) -> str:
        self._require()
        settings = parsing.section(parsing.read_toml(self._settings), Settings, str(self._settings))
        return parsing.parse_address(settings.listen, f"{self._settings}: listen")

    def public_address(self) -> str:
        """The address that members connect to."""
        return addresses.public(self.listen_address())

    def identity(self) -> KeyPair:
        self._require()
        return key_pair(self._folder / "broker.key")

    def name(self, settings: BrokerConfig) -> str:
        """The default name comes from the key, so it is unique, and outlasts a move to another host."""
        return settings.name or f"broker-{self.identity().public[:8]}"

    def members(self, problems: list[str] | None = None) -> dict[str, Member]:
        self._require()
        return self.member_keys.entries(problems)

    def add_member(self, name: str, key: str, vos: Sequence[str] = (), groups: Sequence[str] = ()) -> Member:
        self._require()
        for vo in vos:
            check_name(vo, "a VO")
        for group in groups:
            if not re.fullmatch(_GROUP, group):
                raise ConfigError(f'"{group}" is not a group; write it as /VO/GROUP or /VO/GROUP/Role=ROLE')
        self.member_keys.add(name, key, vos=vos, groups=groups)
        return Member(key, tuple(vos), tuple(groups))

    def remove_member(self, name: str) -> None:
        self._require()
        self.member_keys.remove(name)

    def broker_records(self) -> list[BrokerRecord]:
        """What the daemon has heard from other brokers."""
        try:
            return msgspec.json.decode(self.records_file.read_bytes(), type=list[BrokerRecord])
        except FileNotFoundError:
            return []
        except msgspec.DecodeError as error:
            raise ConfigError(f"{self.records_file}: {error}; delete it, and the peers will tell it again") from None

    def remember(self, broker_records: list[BrokerRecord]) -> None:
        with replacing(self.records_file, 0o600) as file:
            file.write(msgspec.json.encode(broker_records))

    def dismiss(self, name: str) -> None:
        """Leave a file that tells the daemon, which need not be running, to forget a broker."""
        self._dismissals.mkdir(exist_ok=True)
        (self._dismissals / name).touch()

    def dismissals(self) -> list[Path]:
        return list(self._dismissals.glob("*"))

    def _require(self) -> None:
        if not self.exists:
            raise Refused(f"there is no shared broker in {self._home.path}; run `muster broker init` first")
