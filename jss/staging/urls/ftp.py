"""`ftp` URLs, whose paths start at the login folder."""

import ftplib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, unquote

from jss.staging.urls import faults, remote
from muster.files.atomic import CHUNK


class FtpFile:
    def __init__(self, url: SplitResult, public_only: bool) -> None:
        self._url = url
        self._public_only = public_only
        self._path = PurePosixPath(unquote(url.path.removeprefix("/")))
        self._draft = self._path.parent / remote.draft_name()
        self._version: tuple[int | None, str | None] | None = None
        """The size and date of the content that has partly arrived."""

    def fetch(self, draft: Path) -> None:
        with self._session() as ftp:
            size, date = _size(ftp, self._path), _try_command(ftp, f"MDTM {self._path}")
            offset = draft.stat().st_size if date and (size, date) == self._version else 0
            if offset and not _try_command(ftp, "REST 0"):
                offset = 0
            self._version = size, date
            with ftp.transfercmd(f"RETR {self._path}", offset or None) as data:
                remote.receive(iter(lambda: data.recv(CHUNK), b""), draft, offset)
            ftp.voidresp()
            remote.check_size(draft.stat().st_size, size)

    def store(self, source: Path) -> None:
        with self._session() as ftp:
            for folder in reversed(self._path.parents[:-1]):
                _try_command(ftp, f"MKD {folder}")
            try:
                _put(ftp, source, self._draft)
                ftp.rename(str(self._draft), str(self._path))
            except ftplib.error_perm:
                # Drop boxes often forbid renaming, or names that start with a dot.
                _try_command(ftp, f"DELE {self._draft}")
                _put(ftp, source, self._path)
            except faults.ALL:
                with suppress(*faults.ALL), self._session() as fresh:
                    fresh.delete(str(self._draft))
                raise

    @contextmanager
    def _session(self) -> Iterator[ftplib.FTP]:
        with closing(ftplib.FTP(timeout=remote.TIMEOUT)) as ftp:
            # Data goes to the same address: ftplib takes only the port from the server's answer to PASV.
            host, port = self._url.hostname or "", self._url.port or ftplib.FTP_PORT
            if self._public_only:
                remote.connect_publicly(host, lambda address: ftp.connect(address, port))
            else:
                ftp.connect(host, port)
            ftp.login(unquote(self._url.username or ""), unquote(self._url.password or ""))
            ftp.voidcmd("TYPE I")
            yield ftp


def _put(ftp: ftplib.FTP, source: Path, path: PurePosixPath) -> None:
    with source.open("rb") as file:
        ftp.storbinary(f"STOR {path}", file, 1 << 16)
        # To a server, a cut looks like the end of the file.
        if (stored := _size(ftp, path)) is not None:
            remote.check_size(stored, file.tell())


def _try_command(ftp: ftplib.FTP, command: str) -> str | None:
    """The reply to a command that the server is free to refuse."""
    try:
        return ftp.sendcmd(command)[4:].strip() or "done"
    except ftplib.error_perm:
        return None


def _size(ftp: ftplib.FTP, path: PurePosixPath) -> int | None:
    reply = _try_command(ftp, f"SIZE {path}")
    return int(reply) if reply and reply.isdecimal() else None
