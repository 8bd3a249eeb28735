"""Reading an image from an OCI registry: the digest that a tag stands for, and all of it as one file."""

import hashlib
import io
import re
import tarfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import httpx
import msgspec
from msgspec import Struct
from oras.defaults import registry as docker_hub

from jdl.images import Reference
from jss.staging.urls.faults import PermanentError
from jss.staging.urls.web import WebFile, refusal, short_body, standard_errors
from muster.files import atomic

_DOCKER_HUB = (docker_hub.default_v2_registry["host"], docker_hub.index_name, docker_hub.index_hostname)
"""The host that serves it, and then the other names by which it goes."""
_LOGINS = (".apptainer/docker-config.json", ".singularity/docker-config.json", ".docker/config.json")
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DIGEST = re.compile("sha256:[0-9a-f]{64}")


class _Platform(Struct):
    os: str = ""
    architecture: str = ""


class _Descriptor(Struct, rename="camel", omit_defaults=True):
    digest: str
    size: int
    media_type: str = ""
    platform: _Platform | None = None


class _Manifest(Struct, rename="camel"):
    """Or an index, which lists one manifest for each platform."""

    media_type: str = _MANIFESTS[2]
    manifests: list[_Descriptor] = []
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []


class _Token(Struct):
    token: str = ""
    access_token: str = ""


class _Login(Struct):
    auth: str = ""


class _Logins(Struct):
    auths: dict[str, _Login] = {}


class Registry:
    """With `public_only` it uses no login of the user's, and no private address."""

    def __init__(self, reference: Reference, public_only: bool) -> None:
        self._reference = reference
        self._public_only = public_only
        self._names = _DOCKER_HUB if reference.registry in ("", *_DOCKER_HUB) else (reference.registry,)
        is_official = self._names is _DOCKER_HUB and "/" not in reference.repository
        self._repository = f"library/{reference.repository}" if is_official else reference.repository
        self._scheme = "http" if reference.is_on_loopback else "https"
        self._authorization = ""

    def digest(self) -> str:
        """A HEAD request does not count against a registry's limit on pulls."""
        wanted = self._reference.digest or self._reference.tag or "latest"
        with closing(self._ask("HEAD", f"manifests/{wanted}")) as response:
            stated: str = self._reference.digest or response.headers.get("Docker-Content-Digest", "")
        return stated if _DIGEST.fullmatch(stated) else _digest_of(short_body(self._ask("GET", f"manifests/{wanted}")))

    def save(self, machine: str, target: Path) -> None:
        """Write an `oras` reference's SIF file, or else an OCI archive. `machine` is as in `uname`."""
        content, manifest = self._manifest(self._reference.digest)
        if manifest.manifests:
            wanted = _Platform("linux", _ARCHITECTURES.get(machine, machine))
            if not (chosen := next((each for each in manifest.manifests if each.platform == wanted), None)):
                raise PermanentError(f"it has no version for {machine}")
            content, manifest = self._manifest(chosen.digest)
        if self._reference.scheme == "oras":
            if not (file := next((each for each in manifest.layers if "sif" in each.media_type), None)):
                raise PermanentError("it holds no SIF file; write docker:// for an ordinary image")
            self._blob(file, target)
        else:
            self._archive(content, manifest, target)

    def _archive(self, content: bytes, manifest: _Manifest, target: Path) -> None:
        top, draft = _Descriptor(_digest_of(content), len(content), manifest.media_type), target.with_suffix(".blob")
        texts = {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": msgspec.json.encode({"schemaVersion": 2, "manifests": [top]}),
            _place(top): content,
        }
        with tarfile.open(target, "w") as archive:
            for name in ("blobs", "blobs/sha256"):
                folder = tarfile.TarInfo(name)
                folder.type, folder.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(folder)
            for name, text in texts.items():
                archive.addfile(_entry(name, len(text)), io.BytesIO(text))
            try:
                for blob in {each.digest: each for each in (manifest.config, *manifest.layers) if each}.values():
                    self._blob(blob, draft)
                    with draft.open("rb") as file:
                        archive.addfile(_entry(_place(blob), draft.stat().st_size), file)
            finally:
                draft.unlink(missing_ok=True)

    def _manifest(self, digest: str) -> tuple[bytes, _Manifest]:
        content = short_body(self._ask("GET", f"manifests/{_checked(digest)}"))
        if _digest_of(content) != digest:
            raise PermanentError("the registry's manifest does not have its digest")
        return content, msgspec.json.decode(content, type=_Manifest)

    def _blob(self, blob: _Descriptor, path: Path) -> None:
        response = self._ask("GET", f"blobs/{_checked(blob.digest)}")
        with closing(response), standard_errors(), path.open("wb") as file:
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > blob.size:
                    break
        if f"sha256:{atomic.sha256(path)}" != blob.digest:
            raise PermanentError("a layer from the registry does not have its digest")

    def _ask(self, method: str, path: str) -> httpx.Response:
        """The unread response, which is a success."""
        url = f"{self._scheme}://{self._names[0]}/v2/{self._repository}/{path}"
        response = self._request(method, url, self._authorization)
        if response.status_code == 401:  # Also when a token has run out.
            response.close()
            self._authorization = self._authorize(response.headers.get("WWW-Authenticate", ""))
            response = self._request(method, url, self._authorization)
        return self._successful(response)

    def _request(self, method: str, url: str, authorization: str) -> httpx.Response:
        server = WebFile(urlsplit(url), self._public_only, authorization)
        return server.ask(method, {"Accept": ", ".join((*_MANIFESTS, "*/*"))})

    def _successful(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        response.close()
        if response.status_code == 404:
            raise PermanentError("the registry has no such image; check its name and its tag")
        if response.status_code in (401, 403):
            advice = "check its name, or log in on this machine with `apptainer registry login`"
            raise PermanentError(f"the registry has no such image, or it is private; {advice}")
        raise refusal(response)

    def _authorize(self, challenge: str) -> str:
        """The `Authorization` that answers a challenge. Even a public image may need a token."""
        login, terms = self._login(), dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            return login
        if not (realm := terms.get("realm", "")).startswith(("https://", f"{self._scheme}://")):
            raise PermanentError("the registry gives out its tokens at an address that is not safe")
        query = {"service": terms.get("service", ""), "scope": f"repository:{self._repository}:pull"}
        response = self._request("GET", f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}", login)
        answer = msgspec.json.decode(short_body(self._successful(response)), type=_Token)
        return f"Bearer {answer.token or answer.access_token}"

    def _login(self) -> str:
        """The one that Apptainer, Singularity or Docker has stored for the registry, if any."""
        for name in () if self._public_only else _LOGINS:
            with suppress(OSError, msgspec.DecodeError):
                for server, login in msgspec.json.decode((Path.home() / name).read_bytes(), type=_Logins).auths.items():
                    if login.auth and server.rpartition("://")[2].partition("/")[0] in self._names:
                        return f"Basic {login.auth}"
        return ""


def _digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _checked(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise PermanentError("the registry names a part of it by something other than a SHA-256")
    return digest


def _place(blob: _Descriptor) -> str:
    return f"blobs/{blob.digest.replace(':', '/')}"


def _entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry
