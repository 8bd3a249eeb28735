"""Who may log in, and their tokens.

They are small private files, read at each use, so that a command can change them while the portal serves.
"""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from muster.config import parsing
from muster.errors import ConfigError, Refused
from muster.files.atomic import replacing
from muster.security.keys import KeyPair, key_pair

S = TypeVar("S", bound=Struct)

MOST_TOKENS = 100
_LONGEST_NAME = 64


class Account(Struct, frozen=True):
    name: str
    admin: bool = False
    password_hash: str = ""
    address: str = ""
    """The address of the account's agent, whose public key is `key`."""
    key: str = ""
    subjects: tuple[str, ...] = ()
    """The X.509 subjects that stand for it, as RFC 4514 writes them."""
    fingerprints: tuple[str, ...] = ()
    """The SHA-256 of each single certificate that stands for the account."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    """Distinguishes this account from an earlier one of the same name."""

    def __repr__(self) -> str:
        return f"Account({self.name!r})"


class Token(Struct, frozen=True):
    id: str
    name: str
    created_at: str


def digest(secret: str) -> str:
    """What is kept of a random secret. Unlike a password it cannot be guessed, so a quick hash will do."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Accounts:
    """Each account has a folder, with `account.json`, the portal's key for it, and `tokens/`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "users"
        for each in (folder, self._folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)

    def __iter__(self) -> Iterator[Account]:
        return filter(None, (self.find(path.name) for path in sorted(self._folder.iterdir())))

    def find(self, name: str) -> Account | None:
        account = _read(self._folder / name / "account.json", Account) if _is_name(name) else None
        return account if account and account.name == name else None

    def get(self, name: str) -> Account:
        if account := self.find(name):
            return account
        raise Refused(f"there is no user {name}; `muster portal user list` names them")

    def check_free(self, name: str) -> None:
        if not _is_name(name):
            raise Refused(f'"{name}": a name has up to {_LONGEST_NAME} letters, digits, dots, dashes and underscores')
        if self.find(name):
            raise Refused(f"there is already a user {name}; `muster portal user password` and `tie` change one")

    def save(self, account: Account) -> None:
        _write(self._own_folder(account) / "account.json", account)

    def remove(self, account: Account) -> None:
        shutil.rmtree(self._folder / account.name)

    def identity(self, account: Account) -> KeyPair:
        """The key by which this account's agent knows the portal."""
        return key_pair(self._own_folder(account) / "identity.key")

    def _own_folder(self, account: Account) -> Path:
        folder = self._folder / account.name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    # Tokens. A secret begins with its account's name, and its file is named by its digest.

    def create_token(self, account: Account, name: str, request_id: str | None = None) -> str:
        """Return the secret, which cannot be shown again. A repeat with the same `request_id` replaces the token."""
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise Refused(f"give the token a name of 1 to {_LONGEST_NAME} printable characters")
        id = digest(ascii((request_id, name)))[:16] if request_id else secrets.token_hex(4)
        known = self._tokens(account)
        replaced = [path for path, token in known.items() if token.id == id]
        if len(known) - len(replaced) >= MOST_TOKENS:
            raise Refused(f"a user may have {MOST_TOKENS} tokens; revoke one")
        secret = f"muster.{account.name}.{secrets.token_urlsafe(32)}"
        folder = self._folder / account.name / "tokens"
        folder.mkdir(mode=0o700, exist_ok=True)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        _write(folder / f"{digest(secret)}.json", Token(id, name, now))
        for path in replaced:
            path.unlink(missing_ok=True)
        return secret

    def tokens(self, account: Account) -> list[Token]:
        return sorted(self._tokens(account).values(), key=lambda token: (token.created_at, token.name))

    def token(self, account: Account, secret: str) -> Token | None:
        return _read(self._folder / account.name / "tokens" / f"{digest(secret)}.json", Token)

    def revoke_token(self, account: Account, id: str) -> None:
        paths = [path for path, token in self._tokens(account).items() if token.id == id]
        if not paths:
            raise Refused(f"{account.name} has no token {id}")
        for path in paths:
            path.unlink(missing_ok=True)

    def of_token(self, secret: str) -> Account | None:
        account = self.find(secret.removeprefix("muster.").rpartition(".")[0])
        return account if account and self.token(account, secret) else None

    def _tokens(self, account: Account) -> dict[Path, Token]:
        paths = (self._folder / account.name / "tokens").glob("*.json")
        return {path: token for path in paths if (token := _read(path, Token))}


def _is_name(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(parsing.NAME.fullmatch(name)) and not name.startswith(".")


def _read(path: Path, kind: type[S]) -> S | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise ConfigError(f"the portal's {path.parent.name}/{path.name} is damaged ({error}); remove it") from None


def _write(path: Path, record: Struct) -> None:
    with replacing(path, 0o600) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
