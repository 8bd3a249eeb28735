"""How the outcomes of calls are pickled. A job's *value* is a file with a record for each of its calls that ended."""

import io
import pickle
import struct
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import cloudpickle

_HEADER = struct.Struct("!??dQ")

files: dict[str, str] = {}
"""The paths of the present job's files, by name. Empty in the client."""


class Record(NamedTuple):
    has_returned: bool
    has_files: bool
    """It left some in its folder, so its like are not to share one."""
    seconds: float
    content: bytes | memoryview
    """A pickle of what it returned. Else one of a pair: the exception's own pickle, and its traceback as text."""

    def packed(self) -> bytes:
        return _HEADER.pack(self.has_returned, self.has_files, self.seconds, len(self.content)) + self.content


PAUSE = Record(False, False, 0, b"")
"""Ends the value of a batch that gives back its other calls. Without it, the next call was cut short."""


def records(value: bytes | bytearray) -> Iterator[Record]:
    """Those that are whole."""
    view, end = memoryview(value), 0
    while (start := end + _HEADER.size) <= len(view):
        has_returned, has_files, seconds, size = _HEADER.unpack_from(view, end)
        if (end := start + size) <= len(view):
            yield Record(has_returned, has_files, seconds, view[start:end])


def dumps(thing: object) -> bytes:
    if thing is None or type(thing) in (int, float, str, bytes, bool):
        return pickle.dumps(thing, 5)
    _Pickler(file := io.BytesIO(), 5).dump(thing)
    return file.getvalue()


def failure(error: BaseException) -> tuple[bytes, str]:
    """A `Record.content`, and the traceback in it. An exception that cannot be pickled has only that."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    text, pickled = "".join(traceback.format_exception(type(error), error, frames)), b""
    with suppress(Exception):
        pickled = dumps(error)
    return pickle.dumps((pickled, text), 5), text


def is_of_script(kind: type) -> bool:
    return kind.__module__ == "__main__" and "<" not in kind.__qualname__


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type) and is_of_script(thing):
            return class_of_script, (thing.__qualname__, _by_value(thing))
        if isinstance(thing, BaseException) and _has_own_arguments(type(thing)):
            reduced = thing.__reduce__()
            return exception, (type(thing), reduced[1]), *reduced[2:]
        return super().reducer_override(thing)


@lru_cache(maxsize=256)
def _by_value(kind: type) -> bytes:
    return bytes(cloudpickle.dumps(kind))


def _has_own_arguments(kind: type[BaseException]) -> bool:
    """Pickle would call its `__init__` with its `args`, which fails, or garbles the message."""
    is_own = [isinstance(getattr(kind, name), types.FunctionType) for name in ("__reduce__", "__reduce_ex__")]
    return isinstance(kind.__init__, types.FunctionType) and not any(is_own)


# What pickles call.


def value_of(job: str) -> object:
    """Stands for a future among a call's arguments."""
    with open(files[job], "rb") as file:
        file.seek(_HEADER.size)
        return pickle.load(file)


def class_of_script(name: str, by_value: bytes) -> object:
    """The client gets its script's own class, also in a later run, so that `except` and `isinstance` work."""
    found: object = None if files else sys.modules["__main__"]
    for step in name.split("."):
        found = getattr(found, step, None)
    return found if isinstance(found, type) else pickle.loads(by_value)


def cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def exception(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    next(each for each in kind.__mro__ if each.__module__ == "builtins").__init__(error, *arguments)  # type: ignore[misc]
    return error
