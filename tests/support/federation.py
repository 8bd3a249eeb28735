"""A Pelican federation on loopback: a host for discovery, a director and three caches, all with TLS."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tests.support import servers

ISSUER = "https://issuer.example.org"


@dataclass
class Federation:
    discovery: servers.Web
    director: servers.Web
    caches: list[servers.Web]
    authority: Path

    @property
    def host(self):
        return self.discovery.base.removeprefix("https://")

    @property
    def variables(self):
        """With these, `osdf:` URLs mean this federation too."""
        return {"SSL_CERT_FILE": str(self.authority), "PELICAN_FEDERATION_DISCOVERYURL": self.host, "no_proxy": "*"}

    def publish(self, name, content, protected=False, caches=None):
        """Put an object in every cache, and have the director refer its next few callers there."""
        for cache in self.caches:
            (cache.root / name).parent.mkdir(parents=True, exist_ok=True)
            (cache.root / name).write_bytes(content)
        urls = [f"{base}/{quote(name)}" for base in caches or [cache.base for cache in self.caches]]
        links = [f'<{url}>; rel="duplicate"; pri={rank}; depth=1' for rank, url in enumerate(urls, 1)]
        headers = {
            "Location": urls[0],
            "Link": ", ".join(reversed(links)),
            "X-Pelican-Namespace": f"namespace=/{name.partition('/')[0]}, require-token={str(protected).lower()}",
            **({"X-Pelican-Authorization": f"issuer=https://other.example.org, issuer={ISSUER}"} if protected else {}),
        }
        self.director.answers[:] = [(307, headers)] * 8

    def forget(self):
        for server in (self.discovery, self.director, *self.caches):
            for notes in (server.answers, server.requests, server.paths, server.cuts, server.offsets):
                notes.clear()


@contextmanager
def federation(folder):
    authority = servers.certify("authority")
    identity = servers.certify("localhost", authority)
    with ExitStack() as stack:
        names = ("discovery", "director", "near", "middle", "far")
        discovery, director, *caches = (
            stack.enter_context(servers.http_server(folder / name, tls=True, host=identity)) for name in names
        )
        (discovery.root / ".well-known").mkdir()
        (discovery.root / ".well-known/pelican-configuration").write_text(
            json.dumps({"director_endpoint": director.base, "jwks_uri": f"{director.base}/keys"})
        )
        yield Federation(discovery, director, caches, authority.write(folder / "authority.pem"))
