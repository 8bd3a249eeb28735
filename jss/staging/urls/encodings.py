"""Undoing a `Content-Encoding`, which some servers apply although none was asked for.

httpx's decoders would not do: they accept a truncated body, inflate without bound in memory, and cannot resume.
"""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from jss.staging.urls.faults import PermanentError
from jss.staging.urls.remote import draft_name
from muster.files.atomic import CHUNK

_SUFFIXES = {
    "gzip": (".gz", ".tgz", ".bgz", ".svgz"),
    "deflate": (),
    "br": (".br",),
    "zstd": (".zst", ".tzst"),
    "compress": (".z",),
}
"""A server that gives one of these files that encoding describes the file itself."""
_GZIP_MAGIC = b"\x1f\x8b"


def decode(body: Path, header: str, name: str) -> None:
    """Replace a whole body by the file that it stands for. Words that name no compression, as `UTF-8`, are skipped."""
    words = (word.strip().removeprefix("x-") for word in header.lower().split(","))
    for encoding in reversed([word for word in words if word in _SUFFIXES]):
        try:
            if not (name.lower().endswith(_SUFFIXES[encoding]) and not _is_gzipped_twice(body)):
                _undo(body, encoding)
        except (gzip.BadGzipFile, zlib.error, EOFError):
            raise PermanentError(
                f"the server says that it is encoded with {encoding}, but it cannot be decoded"
            ) from None


def _is_gzipped_twice(body: Path) -> bool:
    with body.open("rb") as file:
        if file.read(2) != _GZIP_MAGIC:
            return False
    with gzip.open(body) as file:
        return file.read(2) == _GZIP_MAGIC


def _undo(body: Path, encoding: str) -> None:
    if encoding not in ("gzip", "deflate"):
        raise PermanentError(f"the server encodes it with {encoding}, which was not asked for; let the job fetch it")
    plain = body.with_name(draft_name())
    try:
        with plain.open("xb") as file:
            file.writelines(_gunzipped(body) if encoding == "gzip" else _inflated(body))
        os.replace(plain, body)
    finally:
        plain.unlink(missing_ok=True)


def _gunzipped(body: Path) -> Iterator[bytes]:
    with gzip.open(body) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _inflated(body: Path) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    with body.open("rb") as file:
        while not stream.eof:
            if not (data := stream.unconsumed_tail or file.read(CHUNK)):
                raise EOFError
            yield stream.decompress(data, CHUNK)
