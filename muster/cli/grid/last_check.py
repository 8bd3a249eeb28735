"""How each site's last `muster site check` ended, for `muster doctor`. It counts while the settings stay the same."""

import hashlib
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, json

from muster.config.settings import load_config
from muster.files.atomic import replacing
from muster.home import Home
from muster.messages.jss import Finding


def save(home: Home, name: str, outcome: Finding) -> None:
    with suppress(OSError), replacing(_file(home, name), 0o600) as file:
        file.write(json.encode([_settings(home, name), outcome]))


def load(home: Home, name: str) -> Finding | None:
    with suppress(OSError, DecodeError):
        settings, outcome = json.decode(_file(home, name).read_bytes(), type=tuple[str, Finding])
        if settings == _settings(home, name):
            return outcome
    return None


def _file(home: Home, name: str) -> Path:
    return home.folder("checks") / f"{name}.json"


def _settings(home: Home, name: str) -> str:
    site = load_config(home.config_file).sites.get(name)
    return hashlib.sha256(json.encode(site and site.for_pilots().as_table())).hexdigest()
