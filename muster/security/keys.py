"""CURVE key pairs. Keys are written in hexadecimal, which is safe in a shell and in TOML."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from muster.config.parsing import parse_key
from muster.files.atomic import write_once


class KeyPair(NamedTuple):
    public: str
    secret: str


def key_pair(path: Path) -> KeyPair:
    """The pair whose secret half is kept in `path`, made on first use."""
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        stored = write_once(path, z85.decode(zmq.curve_keypair()[1]).hex().encode() + b"\n")
    secret = parse_key(stored.decode("latin-1"), str(path))
    public = z85.decode(zmq.curve_public(z85.encode(bytes.fromhex(secret))))
    return KeyPair(public.hex(), secret)


def scheduler_id(key_file: Path) -> str:
    """The name of the home that has this key, as other schedulers see it in a job's `via`."""
    return "muster-" + hashlib.sha256(key_pair(key_file).public.encode()).hexdigest()[:16]
