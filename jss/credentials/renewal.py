"""A job's credential: when it runs out, and the two ways to get a fresh one."""

import asyncio
import base64
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from jss.pilot.deadline import within
from muster.errors import MusterError, describe
from muster.files.atomic import replacing

TIME_LIMIT = 120.0

_LARGEST = 1 << 20
_LATEST = 253_402_300_799  # The end of the year 9999, beyond which a date cannot be shown.
_JWT = re.compile(rb"[\w-]+\.([\w-]+)=*\.[\w=-]*")
_PRIVATE_KEY = re.compile(rb"-----BEGIN (RSA |EC )?PRIVATE KEY-----")
_SECRET_LOOKING = re.compile(r"-----BEGIN.*?(-----END[^\n]*|\Z)|eyJ[\w.=-]{10,}|[A-Za-z0-9+/=]{60,}", re.DOTALL)


def expiry(kind: Literal["proxy", "token"], content: bytes) -> tuple[float, float] | None:
    """From when and until when a credential is valid, in epoch seconds; None if it does not say."""
    if not content.strip():
        raise MusterError(f"the {kind} file is empty")
    return _proxy_validity(content) if kind == "proxy" else _token_validity(content)


def _proxy_validity(content: bytes) -> tuple[float, float]:
    from cryptography import x509

    try:
        chain = x509.load_pem_x509_certificates(content)
        start = max(certificate.not_valid_before_utc for certificate in chain)
        end = min(certificate.not_valid_after_utc for certificate in chain)
    except (ValueError, x509.InvalidVersion):
        raise MusterError("this is not an X.509 proxy: it holds no readable PEM certificate") from None
    if not _PRIVATE_KEY.search(content):
        raise MusterError("this is not an X.509 proxy: it holds no unencrypted private key")
    return start.timestamp(), end.timestamp()


def token_claims(content: bytes) -> dict[str, Any]:
    """Empty unless it is a JWT. The signature is not checked: that is for the service that takes the token."""
    token = _JWT.fullmatch(content.strip())
    try:
        claims = json.loads(base64.urlsafe_b64decode(token[1] + b"==")) if token else None
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _token_validity(content: bytes) -> tuple[float, float] | None:
    claims = token_claims(content)
    times = {name: float(at) for name, at in claims.items() if type(at) in (int, float) and 0 <= at <= _LATEST}
    return (max(times.get("iat", 0.0), times.get("nbf", 0.0)), times["exp"]) if "exp" in times else None


async def renew_with_command(command: str, path: Path) -> None:
    """Run the user's shell text, which either rewrites `$MUSTER_CREDENTIAL` or prints its new content."""
    old, stamp = _read(path), _stamp(path)
    variables = {"MUSTER_CREDENTIAL": str(path.absolute())}
    try:
        printed = await _run("the renewal command", ["/bin/sh", "-c", command], variables, path)
    finally:
        # `tool > "$MUSTER_CREDENTIAL"` empties the file even if the tool fails, and the old one may have time left.
        if emptied := bool(old.strip()) and not _read(path).strip():
            _write(path, old)
    if emptied:
        raise MusterError("the renewal command left the credential empty")
    if printed.strip() and (_read(path), _stamp(path)) == (old, stamp):
        if not _could_replace(old, printed):
            raise MusterError("the renewal command did not change the file, and what it printed is no credential")
        _write(path, printed)


async def renew_with_myproxy(server: str, user: str, path: Path) -> None:
    """Trade a proxy that is still valid for a fresh one. With no `user`, the account is named by the proxy's DN."""
    if _proxy_validity(_read(path))[1] <= time.time():
        # The client would go on anonymously, and the server's refusal would not say why.
        raise MusterError("the proxy has expired, and MyProxy renews only a valid one; make a new proxy")
    proxy = str(path.absolute())
    account = ["--username", user] if user else ["--dn_as_username"]
    command = ["myproxy-logon", "--pshost", server, *account, "--authorization", proxy, "--quiet", "--out", "-"]
    # A renewer proves who it is, and then that it holds the proxy. Here the proxy serves for both.
    fresh = await _run("myproxy-logon", command, {"X509_USER_PROXY": proxy}, path)
    if not _is_proxy(fresh):
        raise MusterError(f"myproxy-logon gave no proxy from {server}")
    _write(path, fresh)


def _is_proxy(content: bytes) -> bool:
    try:
        _proxy_validity(content)
    except MusterError:
        return False
    return True


def _could_replace(old: bytes, new: bytes) -> bool:
    """A remark such as "nothing to do" must not take the place of a working credential."""
    if _is_proxy(old):
        return _is_proxy(new)
    if _token_validity(old):
        return _JWT.fullmatch(new.strip()) is not None
    return len(old.split()) != 1 or len(new.split()) == 1


async def _run(tool: str, command: list[str], variables: dict[str, str], credential: Path) -> bytes:
    """Run a tool and return its output. Whatever it started ends with it."""
    old = _read(credential)
    # Files, because a child left in the background would hold pipes open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | variables,
                start_new_session=True,
            )
        except OSError as error:
            raise MusterError(f"cannot run {tool}: {error.strerror}; is it installed, and on the PATH?") from None
        try:
            status = await within(TIME_LIMIT, process.wait())
            failure = f"failed with status {status}" if status else ""
        except TimeoutError:
            failure = f"did not end in {TIME_LIMIT:g} s"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        out.seek(0)
        printed = out.read(_LARGEST + 1)
        if failure:
            err.seek(max(0, err.seek(0, os.SEEK_END) - _LARGEST))
            words = _error_tail(err.read(), [old, _read(credential), printed])
            raise MusterError(f"{tool} {failure}: {words}" if words else f"{tool} {failure}")
    if len(printed) > _LARGEST:
        raise MusterError(f"{tool} printed too much for a credential")
    return printed


def _error_tail(stderr: bytes, secrets: list[bytes]) -> str:
    """The end of a tool's error output, less any credential that a trace put there."""
    text = _SECRET_LOOKING.sub("***", stderr.decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    words = "; ".join(lines[-4:])
    for secret in secrets:
        for line in secret.decode(errors="replace").splitlines():
            # A few letters would be found everywhere, unless they are all that there is.
            if line.strip() and (len(line) >= 8 or len(secret.split()) == 1):
                words = words.replace(line.strip(), "***")
    return "".join(c if c.isprintable() else " " for c in words[-500:])


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise MusterError(f"cannot read the credential: {describe(error)}") from None


def _stamp(path: Path) -> tuple[int, int] | None:
    """Tells a file that was written again with the same content from one that was left alone."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _write(path: Path, content: bytes) -> None:
    try:
        with replacing(path.resolve(), 0o600) as file:
            file.write(content)
    except OSError as error:
        raise MusterError(f"cannot store the credential: {describe(error)}") from None
