"""Telling from its status whether a file has changed."""

from __future__ import annotations

import os

TICK = 0.012
"""Two changes of a file within this time may be given one date."""

Stamp = tuple[int, ...]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
