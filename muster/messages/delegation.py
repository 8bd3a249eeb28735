"""What the JSS tells the proxy that stands in for a job at a `bes` site."""

import hashlib
import posixpath
from pathlib import Path

from msgspec import Struct

from jdl import JobDescription
from muster.config.settings import SiteConfig
from muster.home import Home


class Delegation(Struct, frozen=True):
    site: SiteConfig
    job: JobDescription
    """Its program, its input and its outputs are named as they are in its folder."""
    inputs: list[str]


def desk_of(site: SiteConfig, home: Home) -> Path:
    """Where the errands of one identity at one endpoint are kept."""
    identity = repr((site.url, site.username, site.certificate))
    return home.path / "bes" / hashlib.sha256(identity.encode()).hexdigest()[:16]


def in_folder(path: str) -> bool:
    """Only a file in the job's folder can be staged."""
    return not posixpath.isabs(path) and ".." not in path.split("/")
