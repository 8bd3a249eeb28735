"""Browsers that are logged in, and the one-time link. Both are kept as digests, and end with the process."""

import secrets
from dataclasses import dataclass

from muster_portal.access.accounts import Account, Accounts, digest

LIFETIME = 12 * 3600
LINK_LIFETIME = 300
_MOST_EACH = 50


@dataclass(frozen=True)
class Session:
    account: Account
    csrf: str
    ends: float


class Sessions:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._open: dict[str, Session] = {}
        self._links: dict[str, tuple[Account, float]] = {}

    def open(self, account: Account, now: float) -> str:
        """The secret for the browser's cookie. An account with too many sessions loses its oldest."""
        oldest = [key for key, each in self._open.items() if each.account.id == account.id][: 1 - _MOST_EACH]
        self._open = {key: each for key, each in self._open.items() if now < each.ends and key not in oldest}
        secret = secrets.token_urlsafe(32)
        self._open[digest(secret)] = Session(account, secrets.token_urlsafe(32), now + LIFETIME)
        return secret

    def find(self, secret: str, now: float) -> Session | None:
        """A session ends when its account is removed, or gets another password."""
        session = self._open.get(digest(secret))
        if not session or now >= session.ends:
            return None
        then, account = session.account, self._accounts.find(session.account.name)
        if not account or (account.id, account.password_hash) != (then.id, then.password_hash):
            return None
        return Session(account, session.csrf, session.ends)

    def close(self, secret: str) -> None:
        self._open.pop(digest(secret), None)

    def create_link_code(self, account: Account, now: float) -> str:
        """The code of a one-time link."""
        code = secrets.token_urlsafe(32)
        self._links[digest(code)] = account, now + LINK_LIFETIME
        return code

    def redeem(self, code: str, now: float) -> Account | None:
        account, ends = self._links.pop(digest(code), (None, now))
        return account if now < ends else None
