"""`Url`: a URL whose parts can be read and set."""

from urllib.parse import quote, unquote, urlsplit, urlunsplit

from muster.saga.exceptions import IncorrectURL


class Url:
    def __init__(self, url: "str | Url | None" = None) -> None:
        try:
            parts = urlsplit(str(url or ""))
            self.port = parts.port
        except ValueError:
            raise IncorrectURL("this is no URL: its host or port is malformed") from None
        self.scheme, self.path, self.query, self.fragment = parts.scheme, parts.path, parts.query, parts.fragment
        self.host = parts.hostname
        self.username = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)

    @property
    def schema(self) -> str:
        return self.scheme

    @schema.setter
    def schema(self, scheme: str) -> None:
        self.scheme = scheme

    def __str__(self) -> str:
        place = f"[{self.host}]" if self.host and ":" in self.host else self.host or ""
        if self.port:
            place += f":{self.port}"
        if self.username:
            login = ":".join(quote(part, safe="") for part in (self.username, self.password) if part)
            place = f"{login}@{place}"
        start = f"{self.scheme}://{place}" if self.scheme or place else ""
        slash = "/" if place and self.path and not self.path.startswith("/") else ""
        return start + slash + self.path + urlunsplit(("", "", "", self.query, self.fragment))

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url | str) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))
