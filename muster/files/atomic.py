"""Writing files so that a crash leaves the old content or the new, never half."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

CHUNK = 1 << 20


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, mode: int = 0o666, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once the block has succeeded.

    Without `overwrite` the first writer wins, and the others get `FileExistsError`.
    """
    draft = path.with_name(f".muster-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.replace if overwrite else os.link)(draft, path)
        sync(path.parent)
    except OSError as error:
        if error.filename in (None, draft, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_once(path: Path, content: bytes) -> bytes:
    """Store a secret unless another process has; returns the one that stands."""
    try:
        with replacing(path, 0o600, overwrite=False) as file:
            file.write(content)
    except FileExistsError:
        return path.read_bytes()
    return content


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
