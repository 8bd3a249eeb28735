"""Where the submitter's packages come from: uv's own settings, and pip's where uv has none."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jdl.text import decode

Table = dict[str, Any]

_PASSED_ON = re.compile(
    r"UV_(INDEX(_\w+)?|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|(NO_)?CACHE(_DIR)?|CONFIG_FILE|NO_CONFIG|OFFLINE"
    r"|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR|HTTP_\w+|EXCLUDE_NEWER|PRERELEASE"
    r"|RESOLUTION|TORCH_BACKEND)|XDG_(CONFIG|CACHE|DATA)_(HOME|DIRS)|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|HOME|PATH|NETRC|TMPDIR|GIT_SSL_CAINFO|CONDA_CHANNEL_ALIAS"
)
CHOOSING = re.compile(r"UV_(\w*INDEX(_URL)?|FIND_LINKS|EXCLUDE_NEWER|PRERELEASE|RESOLUTION|TORCH_BACKEND)")
"""The variables that bear on which packages are chosen."""
_INDEX_VARIABLES = ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL")
_INDEX_KEYS = ("index", "index-url", "extra-index-url", "no-index")
_KEYS = (
    *_INDEX_KEYS,
    *("find-links", "index-strategy", "keyring-provider", "allow-insecure-host", "native-tls", "system-certs"),
    *("exclude-newer", "exclude-newer-package", "prerelease", "resolution", "dependency-metadata", "torch-backend"),
    *("constraint-dependencies", "override-dependencies", "exclude-dependencies", "build-constraint-dependencies"),
    *("config-settings", "extra-build-dependencies", "extra-build-variables"),
)


def located(place: str, folder: Path) -> str:
    """An index or a folder of wheels, as it is named from anywhere."""
    return place if "://" in place else Path(os.path.abspath(folder / os.path.expanduser(place))).as_uri()


def portable(settings: Table, folder: Path) -> Table:
    """What bears on resolving, of a table of uv's settings that lies in that folder."""
    kept = {key: value for key, value in (settings | settings.get("pip", {})).items() if key in _KEYS}
    for key in kept.keys() & {"find-links", "extra-index-url"}:
        kept[key] = [located(each, folder) for each in kept[key]]
    if "index-url" in kept:
        kept["index-url"] = located(kept["index-url"], folder)
    if "index" in kept:
        kept["index"] = [each | {"url": located(each["url"], folder)} for each in kept["index"]]
    return kept


def project_settings(folder: Path) -> Table:
    """Those that uv would find from that folder, apart from the user's own, which it finds from anywhere."""
    for each in (folder, *folder.parents):
        for found in (_toml(each / "uv.toml"), _toml(each / "pyproject.toml").get("tool", {}).get("uv")):
            if found:
                return portable(found, each)
    return {}


def variables(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if _PASSED_ON.fullmatch(name) and value.isprintable()}
    if links := kept.get("UV_FIND_LINKS"):
        kept["UV_FIND_LINKS"] = ",".join(located(each, folder) for each in links.split(","))
    for name in kept.keys() & {"UV_CONFIG_FILE", "UV_CACHE_DIR"}:
        kept[name] = kept[name] and os.path.abspath(folder / kept[name])
    return kept


def from_pip(environment: Mapping[str, str], settings: Table, folder: Path) -> Table:
    """pip's indexes as settings of uv's, unless uv has been told of some itself."""
    own = (_toml(each / "uv" / "uv.toml") for each in _config_folders(environment))
    tables = (settings, _toml(Path(environment.get("UV_CONFIG_FILE", ""))), *own)
    if any(map(environment.get, _INDEX_VARIABLES)) or any(portable(t, folder).keys() & _INDEX_KEYS for t in tables):
        return {}
    pip, found = _pip_settings(environment), Table()
    if index := pip.get("index-url"):
        found["index-url"] = index
    if others := list(_existing(pip.get("extra-index-url", ""), folder)):
        found |= {"extra-index-url": others, "index-strategy": "unsafe-first-match"}  # pip too looks in them all.
    if links := list(_existing(pip.get("find-links", ""), folder)):
        found["find-links"] = links
    if hosts := pip.get("trusted-host", "").split():
        found["allow-insecure-host"] = hosts
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        found["no-index"] = True
    return portable(found, folder)


def _existing(places: str, folder: Path) -> Iterator[str]:
    """pip passes over a folder that is not there."""
    for place in places.split():
        path = place.removeprefix("file://")
        if "://" in path or os.path.exists(folder / os.path.expanduser(path)):
            yield place


def _pip_settings(environment: Mapping[str, str]) -> dict[str, str]:
    system, *others = _config_folders(environment)
    paths = [system / "pip.conf", Path(environment.get("HOME", "/"), ".pip", "pip.conf")]
    paths += [each / "pip" / "pip.conf" for each in others]
    named = environment.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser(strict=False)
    for path in () if named == os.devnull else (*paths, Path(named)):
        with suppress(OSError, configparser.Error):
            parser.read_string(decode(path.read_bytes()))
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in environment.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _config_folders(environment: Mapping[str, str]) -> list[Path]:
    """The one that counts most is last."""
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    return [Path("/etc"), *map(Path, (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")), Path(own)]


def _toml(path: Path) -> Table:
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except (OSError, tomllib.TOMLDecodeError):
        return {}
