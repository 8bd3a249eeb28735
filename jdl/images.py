"""The forms of `ContainerImage`: a reference to a registry's image, the URL of a file, or a path."""

import re
from typing import Final, NamedTuple

from jdl import urls

ENTRY_POINT: Final = "/.singularity.d/runscript"
"""Where an image has its own command, which for Docker's is made of ENTRYPOINT and CMD."""

_REGISTRY_SCHEMES = ("docker", "oras")
_OTHER_KINDS = re.compile(r"(library|shub|instance)://|(docker|oci)-(archive|daemon):", re.IGNORECASE)
_REFERENCE = re.compile(
    r"(?P<scheme>docker|oras)://"
    r"(?:(?P<registry>localhost|[A-Za-z0-9.-]+:[0-9]{1,5}|[A-Za-z0-9-]+\.[A-Za-z0-9.-]+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?")
_LONGEST_REFERENCE = 1000


class Reference(NamedTuple):
    scheme: str
    registry: str
    """Empty for Docker Hub."""
    repository: str
    tag: str
    digest: str

    def __str__(self) -> str:
        name = "/".join(filter(None, (self.registry, self.repository)))
        return f"{self.scheme}://{name}{self.tag and ':'}{self.tag}{self.digest and '@'}{self.digest}"

    @property
    def is_on_loopback(self) -> bool:
        """As for Docker, such a registry is spoken to without TLS."""
        return bool(_LOOPBACK.fullmatch(self.registry))

    @property
    def exact(self) -> "Reference":
        """Without the tag if there is a digest. Older runtimes refuse to be given both."""
        return self._replace(tag="") if self.digest else self


def reference(image: str) -> Reference | None:
    found = _REFERENCE.fullmatch(image) if len(image) <= _LONGEST_REFERENCE else None
    return found and Reference(**found.groupdict(""))


def is_download(image: str) -> bool:
    return urls.is_url(image) and urls.scheme(image) not in _REGISTRY_SCHEMES


def fault(image: str) -> str:
    """Why no job could run in that; empty if one might."""
    if _OTHER_KINDS.match(image):
        return "Muster cannot fetch an image of that kind; make a SIF file of it with `apptainer build`, and name that"
    if urls.scheme(image) in _REGISTRY_SCHEMES and ":" in image:
        form = "a reference is docker://[REGISTRY/]NAME[:TAG][@sha256:DIGEST], with its name in lower case"
        return "" if reference(image) else form
    return urls.source_fault(image) if urls.is_url(image) else ""
