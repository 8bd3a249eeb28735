"""Which proxy an HTTP request goes through.

By itself, httpx would take `all_proxy` too, and fail at a SOCKS proxy or `no_proxy` entry that the URL does not use.
"""

import re
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


def proxy_for(url: str) -> str | None:
    """Raises a `ValueError` that does not quote the proxy's URL, which may hold a password."""
    parts = urlsplit(url)
    if not (proxy := getproxies().get(parts.scheme)) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    if not re.fullmatch(r"(?i)(https?://)?([^/?#]*@)?[^/?#@]+/?", proxy):
        raise ValueError(f"{parts.scheme}_proxy is not the URL of an http or https proxy")
    return proxy if "://" in proxy else f"http://{proxy}"
