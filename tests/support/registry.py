"""An OCI registry on loopback. Like the public ones it wants a token, and redirects to where its layers are."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import os
import tarfile
from contextlib import contextmanager

from tests.support.servers import _serving

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry:
    def __init__(self):
        self.address = ""
        self.blobs, self.tags = {}, {}
        self.requests = []
        """The method, the path and the client's name."""
        self.login = ""
        """`user:password`, if its images are private."""
        self.states_digests = True

    def push(self, name, folder, architecture=ARCHITECTURE, **settings):
        """Make an image of a folder, with settings such as `Env`. Returns its reference and the digest of its index."""
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as layer:
            for path in sorted(folder.iterdir()):
                layer.add(path, path.name)
        platform = {"os": "linux", "architecture": architecture}
        files = {"type": "layers", "diff_ids": [digest_of(archive.getvalue())]}
        config = self._store(
            {**platform, "config": settings, "rootfs": files}, "application/vnd.oci.image.config.v1+json"
        )
        packed = self._store(
            gzip.compress(archive.getvalue(), 1, mtime=0), "application/vnd.oci.image.layer.v1.tar+gzip"
        )
        manifest = self._manifest(MANIFEST, config=config, layers=[packed])
        index = self._manifest(INDEX, manifests=[manifest | {"platform": platform}])
        self.tags[name] = index["digest"]
        return f"docker://{self.address}/{name}", index["digest"]

    def push_file(self, name, sif):
        layer = self._store(sif.read_bytes(), "application/vnd.sylabs.sif.layer.v1.sif")
        layer["annotations"] = {"org.opencontainers.image.title": sif.name}
        config = self._store({}, "application/vnd.sylabs.sif.config.v1+json")
        self.tags[name] = self._manifest(MANIFEST, config=config, layers=[layer])["digest"]
        return f"oras://{self.address}/{name}"

    def downloads(self):
        """For each time that a layer was sent, whether Muster asked for it and not Apptainer."""
        layers = {f"/store/{digest}" for digest, (_, kind) in self.blobs.items() if ".layer." in kind}
        return [client == "Muster" for method, path, client in self.requests if method == "GET" and path in layers]

    def _manifest(self, kind, **fields):
        return self._store({"schemaVersion": 2, "mediaType": kind, **fields}, kind)

    def _store(self, content, kind):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest_of(content)] = content, kind
        return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}


class _Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        registry, path, given = self.server.registry, self.path.partition("?")[0], self.headers["Authorization"]
        registry.requests.append((self.command, path, self.headers["User-Agent"]))
        *name, what, wanted = path.split("/")[1:] if path.count("/") > 1 else ("", path)
        if path == "/token":
            is_allowed = not registry.login or given == f"Basic {base64.b64encode(registry.login.encode()).decode()}"
            self.answer(200 if is_allowed else 401, b'{"token": "granted"}')
        elif what != "store" and given != "Bearer granted":
            self.answer(401, WWW_Authenticate=f'Bearer realm="http://{registry.address}/token",service="test"')
        elif what == "blobs":
            self.answer(307, Location=f"/store/{wanted}")
        elif (digest := registry.tags.get(f"{'/'.join(name[1:])}:{wanted}", wanted)) in registry.blobs:
            content, kind = registry.blobs[digest]
            self.answer(200, content, Content_Type=kind, Docker_Content_Digest=registry.states_digests and digest)
        else:
            self.answer(200 if path == "/v2/" else 404, b"{}")

    do_GET = do_HEAD = serve

    def answer(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": str(len(content))}).items():
            if value:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@contextmanager
def registry_server():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.registry = Registry()
    server.registry.address = f"127.0.0.1:{server.server_port}"
    with _serving(server):
        yield server.registry
