"""Telling a write-ahead log that a crash tore from one that the disk damaged.

SQLite stops at the first frame whose checksum fails, and says nothing. That is right for the last transaction, which
was never acknowledged. But a transaction begins only once the one before it is on disk, so two commits beyond that
frame prove that an acknowledged one would be dropped. The layout is that of https://www.sqlite.org/fileformat2.html.
"""

import struct
from pathlib import Path

_HEADER = struct.Struct(">I4xI4x8sII")
"""Magic number, page size, salt and checksum."""
_FRAME = struct.Struct(">4xI8sII")
"""The database's size if the frame commits, salt and checksum."""
_BYTE_ORDERS = {0x377F0682: "<II", 0x377F0683: ">II"}
_USUAL_PAGE = 4096


def beside(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def hides_commits(log: Path) -> bool:
    """Whether SQLite would silently drop an acknowledged commit from this log."""
    with log.open("rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        magic, page, salt, *stated = _HEADER.unpack(header)
        words = _BYTE_ORDERS.get(magic, "<II")
        total = _checksum([0, 0], header[:-8], words)
        sound = header_ok = magic in _BYTE_ORDERS and total == stated
        size, lost = _FRAME.size + (page if header_ok else _USUAL_PAGE), 0
        while len(frame := file.read(size)) == size:
            commits, its_salt, *stated = _FRAME.unpack_from(frame)
            if sound:
                total = _checksum(total, frame[:8] + frame[_FRAME.size :], words)
                sound = its_salt == salt and total == stated
            # Frames with another salt are left from before the last checkpoint.
            if not sound and commits and (its_salt == salt or not header_ok):
                lost += 1
    return lost > 1


def _checksum(start: list[int], content: bytes, words: str) -> list[int]:
    first, second = start
    for even, odd in struct.iter_unpack(words, content):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return [first, second]
