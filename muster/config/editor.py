"""Changing `muster.toml` from a command, and leaving the rest of it as its author wrote it."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import tomlkit
import tomlkit.exceptions

from muster.config import parsing
from muster.config.settings import parse_config
from muster.errors import ConfigError
from muster.files.atomic import replacing
from muster.home import Home


@contextmanager
def editing(home: Home) -> Iterator[tomlkit.TOMLDocument]:
    """Yields the document, and writes the file when the block ends, if it is then valid."""
    home.create()
    path = home.config_file
    try:
        document = tomlkit.parse(parsing.read_text(path))
    except tomlkit.exceptions.TOMLKitError as error:
        raise ConfigError(f"{path}: this is not valid TOML: {error}") from None
    yield document
    parse_config(document.unwrap(), path)
    with replacing(path.resolve(), 0o600) as file:
        file.write(tomlkit.dumps(document).encode())


def table(document: tomlkit.TOMLDocument, name: str) -> MutableMapping[str, Any]:
    """A top-level table, made if need be."""
    if not isinstance(document.get(name), dict):
        document[name] = tomlkit.table()
    found: Any = document[name]
    return found  # type: ignore[no-any-return]
