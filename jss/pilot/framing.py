"""How the messages between a pilot and the JSS are encoded.

A frame is two 32-bit lengths, a JSON list of `[type, fields]` pairs, and a payload of raw bytes.
"""

from __future__ import annotations

import asyncio
import functools
import json
import struct
from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from jss.pilot.messages import CHUNK

MAX_FRAME = 32 << 20
_LENGTHS = struct.Struct("!II")
M = TypeVar("M")


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    made = {each.name: each.default_factory() for each in fields(kind) if each.default_factory is not MISSING}
    return {each.name: each.default for each in fields(kind)} | made


def _set_fields(message: object) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = _defaults(type(message))  # type: ignore[arg-type]
    return {name: value for name, value in vars(message).items() if value != defaults[name]}


_encoder = functools.partial(json.JSONEncoder, default=_set_fields, separators=(",", ":"), check_circular=False)
to_json = _encoder().encode
_to_text = _encoder(ensure_ascii=False).encode


@functools.cache
def nested_kinds(kind: Any) -> dict[str, Any]:
    return {each.name: each.metadata for each in fields(kind) if each.metadata}


def build(kind: type[M], values: dict[str, Any]) -> M:
    """A message from its decoded fields."""
    defaults = _defaults(kind)  # type: ignore[arg-type]
    known = {name: value for name, value in values.items() if name in defaults}
    for name, item in nested_kinds(kind).items():  # type: ignore[arg-type]
        if name in known and "of" in item:
            known[name] = [build(item["of"], each) for each in known[name]]
        elif known.get(name) is not None:
            known[name] = build(item["is"], known[name])
    return kind(**known)


def frame(messages: Iterable[object], payload: bytes = b"") -> bytes:
    """An error may quote a name that is not UTF-8, and the JSS takes only text."""
    text = _to_text([[type(message).__name__, message] for message in messages]).encode(errors="replace")
    return _LENGTHS.pack(len(text), len(payload)) + text + payload


def frames(batch: list[Any]) -> bytes:
    """As few frames as will hold the messages within the limit."""
    whole = frame(batch)
    if len(whole) <= CHUNK or len(batch) == 1:
        return whole
    return frames(batch[: len(batch) // 2]) + frames(batch[len(batch) // 2 :])


async def read_frame(reader: asyncio.StreamReader, limit: int = MAX_FRAME) -> tuple[Any, bytes]:
    text_length, payload_length = _LENGTHS.unpack(await reader.readexactly(_LENGTHS.size))
    if text_length + payload_length > limit:
        raise ValueError(f"a frame of {text_length + payload_length} bytes is over the limit")
    return json.loads(await reader.readexactly(text_length)), await reader.readexactly(payload_length)
