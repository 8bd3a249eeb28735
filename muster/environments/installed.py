"""The packages of this very process. What it pickles may load wrongly under other versions of them."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata

import tomlkit
from packaging.utils import canonicalize_name
from packaging.version import Version

from muster.environments.recipe import LOCK, Recipe

_SHORTEST_DIGEST = 40


def versions() -> dict[str, Version]:
    """Of a package that is installed twice, the one that an import finds."""
    found: dict[str, Version] = {}
    for each in metadata.distributions():
        with suppress(KeyError, OSError, TypeError, ValueError):  # Its metadata is broken.
            facts = each.metadata
            found.setdefault(canonicalize_name(facts["Name"] or "", validate=True), Version(facts["Version"]))
    return found


def as_lock(installed: Mapping[str, Version]) -> str:
    """uv prefers the versions that its output file has already. An index may have 2.1 but not 2.1+cpu."""
    packages = [
        {"name": name, "version": text}
        for name, version in sorted(installed.items())
        for text in dict.fromkeys((str(version), version.public))
    ]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "muster", "packages": packages})


def differences(installed: Mapping[str, Version], recipe: Recipe) -> Iterator[str]:
    """A warning for each package of which the recipe gives another version."""
    # What comes from a URL has a digest in the place of its version, and a lock may have several for its platforms.
    given = {name: [Version(text)] for name, text in recipe.versions.items() if 0 < len(text) < _SHORTEST_DIGEST}
    for package in tomllib.loads(recipe.files.get(LOCK, "")).get("packages", ()):
        with suppress(KeyError, TypeError, ValueError):
            version = Version(package["version"])
            given.setdefault(package["name"], []).append(version)
    for name, theirs in given.items():
        if name in installed and installed[name] not in theirs:
            yield (
                f"{name} is {installed[name]} here, but the calls get {' or '.join(map(str, theirs))}, so its pickled "
                "objects may not load; install that version here, or change the requirements"
            )
