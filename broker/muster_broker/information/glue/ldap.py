"""Searching a BDII or another LDAP server, anonymously. Only this module knows ldap3."""

import ssl
import time
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from jdl import JDLError
from muster_broker.information.glue import ldif
from muster_broker.information.glue.entities import CLASSES
from muster_broker.information.glue.reading import Reading, read_records
from muster_broker.information.glue.records import Flaws, Record

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It uses pyasn1's former names.
    import ldap3
    from ldap3.core.exceptions import LDAPException

_BDII_PORT = 2170
_BASES = ("o=grid", "o=glue")
"""Where a BDII keeps GLUE 1.3, and GLUE 2."""
_CLASSES = ("CE", "Cluster", "SubCluster", "VOView", "SE", "SA", "CESEBind", "CESEBindGroup")
_FILTER = "(|{}{})".format(
    "".join(f"(objectClass=Glue{name})" for name in _CLASSES), "".join(f"(objectClass=GLUE2{name})" for name in CLASSES)
)
_SCOPES: dict[str, Any] = {"": ldap3.SUBTREE, "sub": ldap3.SUBTREE, "one": ldap3.LEVEL, "base": ldap3.BASE}
_PAGING = "1.2.840.113556.1.4.319"
_NO_SUCH_OBJECT = 32


def read(url: str, timeout: float, most_bytes: int) -> Reading:
    """The URL is that of RFC 4516, `ldap://host:port/base?attributes?scope?filter`; all but the host is optional."""
    parts = urlsplit(url)
    _, scope, wanted, *_ = map(unquote, [*parts.query.split("?"), "", ""])
    if not parts.hostname or parts.username or scope.lower() not in _SCOPES:
        raise JDLError("write it as ldap://host:port/base??sub?(filter), where all but the host is optional", url)
    secure, base = parts.scheme == "ldaps", unquote(parts.path[1:])
    server = ldap3.Server(
        parts.hostname,
        parts.port or (636 if secure else _BDII_PORT),
        use_ssl=secure,
        tls=ldap3.Tls(validate=ssl.CERT_REQUIRED) if secure else None,
        get_info=ldap3.NONE,
        connect_timeout=timeout,
    )
    connection = ldap3.Connection(
        server, auto_referrals=False, read_only=True, check_names=False, receive_timeout=int(timeout) + 1
    )
    search = _Search(connection, url, timeout, most_bytes)
    wanted = _FILTER if not wanted else wanted if wanted.startswith("(") else f"({wanted})"
    try:
        connection.open()
        connection.socket = _Metered(connection.socket, search)
        found = [search.run(each, _SCOPES[scope.lower()], wanted) for each in ([base] if base else _BASES)]
    except LDAPException as error:
        raise JDLError(search.exceeded() or str(error), url) from None
    except (LookupError, TypeError, AttributeError):  # How ldap3 fails to decode what is not LDAP.
        raise JDLError("the answer is not LDAP", url) from None
    finally:
        with suppress(LDAPException, OSError):
            connection.unbind()
    if not any(found):
        raise JDLError(f"the server has no {base or ' or '.join(_BASES)}; give the base in the URL", url)
    return read_records(search.records, url, search.flaws)


class _Search:
    def __init__(self, connection: ldap3.Connection, url: str, timeout: float, most_bytes: int) -> None:
        self._connection = connection
        self._url = url
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._most_bytes = most_bytes
        self.received = 0
        self.records: list[Record] = []
        self.flaws = Flaws()

    def exceeded(self) -> str:
        if self.received > self._most_bytes:
            return f"its answer is larger than {self._most_bytes >> 20} MB; narrow the search"
        return f"no whole answer within {self._timeout:g} s" if time.monotonic() > self._deadline else ""

    def run(self, base: str, scope: Any, wanted: str) -> bool:
        """Whether the base exists."""
        connection, cookie = self._connection, None
        while True:
            connection.search(base, wanted, scope, attributes=["*"], paged_size=500, paged_cookie=cookie)
            result = connection.result
            if result["result"] == _NO_SUCH_OBJECT:
                return False
            if result["result"]:
                # Part of an answer could lack the very policy that keeps someone out.
                raise JDLError(f"the search of {base} failed: {result['description']}", self._url)
            for entry in connection.response or ():
                self._take(entry)
            if not (cookie := (result.get("controls") or {}).get(_PAGING, {}).get("value", {}).get("cookie")):
                return True

    def _take(self, entry: dict[str, Any]) -> None:
        if entry["type"] != "searchResEntry":
            self.flaws.skip(", ".join(entry.get("uri") or ())[:300], "it refers to another server; make that a source")
            return
        record = Record(entry["dn"][:300], ldif.path(entry["dn"]) or [("", "")])
        for name, values in entry["raw_attributes"].items():
            for value in values or ():
                record.add(name.partition(";")[0], value.decode(errors="replace"))
        self.records.append(record)


class _Metered:
    """A socket that ends a search at its bounds. ldap3 by itself reads for as long as the server sends."""

    def __init__(self, socket: Any, search: _Search) -> None:
        self._socket = socket
        self._search = search

    def recv(self, size: int) -> bytes:
        if why := self._search.exceeded():
            raise OSError(why)
        data: bytes = self._socket.recv(size)
        self._search.received += len(data)
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)
