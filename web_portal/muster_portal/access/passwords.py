"""Hashing passwords, and checking them under a rate limit."""

import asyncio
import hmac
import ipaddress
import logging
import math
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from functools import cache

import argon2

from muster.errors import Refused
from muster_portal.access.accounts import Account, Accounts, digest
from muster_portal.errors import NotLoggedIn, TooManyLogins

log = logging.getLogger("portal")

WINDOW = 300.0
FAILURES_BY_ACCOUNT = 10
FAILURES_BY_ADDRESS = 50
_SHORTEST, _LONGEST = 6, 1024

_hasher = argon2.PasswordHasher()


def hashed(password: str) -> str:
    if not _SHORTEST <= len(password) <= _LONGEST:
        raise Refused(f"a password has {_SHORTEST} to {_LONGEST} characters")
    return _hasher.hash(password.encode(errors="replace"))


@cache
def _decoy() -> str:
    return hashed(secrets.token_hex())


def _verify(password_hash: str, password: bytes) -> bool:
    """An unknown name takes as long as a known one."""
    try:
        return _hasher.verify(password_hash or _decoy(), password)
    except (argon2.exceptions.VerificationError, argon2.exceptions.InvalidHashError):
        return False


class FailureLimit:
    """Allows `most` failures for each key in any `WINDOW`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._failures: OrderedDict[str, list[float]] = OrderedDict()

    def wait(self, key: str, now: float) -> float:
        times = self._failures.get(key, [])
        return max(times[0] + WINDOW - now, 0) if len(times) >= self._most else 0

    def fail(self, key: str, now: float) -> None:
        self._failures[key] = [*self._failures.pop(key, []), now][-self._most :]
        while next(iter(self._failures.values()))[-1] + WINDOW <= now:
            self._failures.popitem(last=False)


class Logins:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._by_account, self._by_address = FailureLimit(FAILURES_BY_ACCOUNT), FailureLimit(FAILURES_BY_ADDRESS)
        self._lock = asyncio.Lock()
        self._salt = secrets.token_bytes()
        self._verified: dict[str, bytes] = {}
        """A keyed digest of each name's last good password: a SOAP client sends it with every request."""

    async def check(self, name: str, password: str, address: str) -> Account:
        limits = ((self._by_account, digest(name)), (self._by_address, _network(address)))

        def check_limits() -> None:
            if wait := max(limit.wait(key, time.monotonic()) for limit, key in limits):
                raise TooManyLogins(f"too many failed logins; try again in {math.ceil(wait)} s")

        # One at a time: guesses sent together are all counted, and argon2's memory is needed only once.
        check_limits()
        async with self._lock:
            check_limits()
            account, given = self._accounts.find(name), password.encode(errors="replace")
            password_hash = account.password_hash if account else ""
            proof = hmac.digest(self._salt, password_hash.encode() + b"\0" + given, "sha256")
            verified = hmac.compare_digest(proof, self._verified.get(name, b""))
            if (verified or await asyncio.to_thread(_verify, password_hash, given)) and account:
                self._verified[name] = proof
                return account
            for limit, key in limits:
                limit.fail(key, time.monotonic())
        # A name that is not known may be a password, typed in the wrong box.
        log.warning("a failed login as %s from %s", account.name if account else "an unknown user", address)
        raise NotLoggedIn("the name or the password is wrong")


def _network(address: str) -> str:
    """One IPv6 host commonly has a whole /64."""
    with suppress(ValueError):
        parsed = ipaddress.IPv6Address(address)
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return address
