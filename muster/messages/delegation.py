"""A `bes` site's own settings, and what the JSS tells the proxy that stands in for a job there."""

import hashlib
import posixpath
from pathlib import Path

from msgspec import Struct

from jdl import JobDescription
from muster.config.parsing import Line, Word
from muster.home import Home


class BESSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    url: Word = ""
    username: Line = ""
    password: Line = ""
    password_file: Line = ""
    certificate: Line = ""
    key: Line = ""
    ca: Line = ""
    staging_address: Word = ""
    staging_certificate: Line = ""
    staging_key: Line = ""


class ProxySettings(BESSettings, frozen=True):
    poll_interval: float | None = None


class Delegation(Struct, frozen=True):
    site: ProxySettings
    job: JobDescription
    """The job, with its program, input and outputs named as they are in its folder."""
    inputs: list[str]


def records_folder(site: BESSettings, home: Home) -> Path:
    """Where the activity records of one identity at one endpoint are kept."""
    identity = repr((site.url, site.username, site.certificate))
    return home.path / "bes" / hashlib.sha256(identity.encode()).hexdigest()[:16]


def in_folder(path: str) -> bool:
    """Only a file in the job's folder can be staged."""
    return not posixpath.isabs(path) and ".." not in path.split("/")
