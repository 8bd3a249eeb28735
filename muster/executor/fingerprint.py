"""Telling that a call is the same as one of an earlier run.

A pickle will not do. It changes with the order of sets, the name of a notebook's cell, and which objects are shared.
"""

import enum
import hashlib
import io
import pickle
import types
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle

from muster.errors import InvalidJob
from muster.executor.future import Future

_PLAIN = (type(None), bool, int, float, complex, type(...), type(NotImplemented))
_CODE = ("name", "code", "names", "varnames", "freevars", "cellvars", "consts", "exceptiontable", "flags")
_COUNTS = ("argcount", "posonlyargcount", "kwonlyargcount")
_HEAP_TYPE = 1 << 9
_NUMBERS = {int, float}
_INCIDENTAL = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def fingerprint(thing: object) -> bytes:
    """For anything that cloudpickle takes."""
    try:
        return _Walk().digest(thing)
    except (RecursionError, TypeError, BufferError) as error:
        raise InvalidJob(f"a named executor cannot recognise this call again: {error}; pass plainer data") from None


class _Walk:
    def __init__(self, is_in_a_class: bool = False) -> None:
        self._is_in_a_class = is_in_a_class
        self._pickler = cloudpickle.Pickler(io.BytesIO(), 5)
        self._depth = 0
        self._seen: dict[int, tuple[object, bytes]] = {}
        """Each object is held, so that its id is not used again."""

    def digest(self, thing: Any) -> bytes:
        kind = type(thing)
        if kind in _PLAIN:
            return _hash(kind, hex(thing).encode() if kind is int else repr(thing).encode())
        if kind in (str, bytes, bytearray):
            return _hash(kind, thing.encode(errors="surrogatepass") if kind is str else thing)
        if kind is pickle.PickleBuffer:
            return _hash(kind, thing.raw())
        if isinstance(thing, type) and not (self._is_in_a_class or id(thing) in self._seen):
            # Classes have cycles, and where one of those is entered may depend on the order of a set.
            self._seen[id(thing)] = thing, _Walk(is_in_a_class=True).digest(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, _hash(kind, b"%d" % self._depth)  # For a cycle.
            self._depth += 1
            self._seen[id(thing)] = thing, _hash(kind, b"".join(self._digests(thing)))
            self._depth -= 1
        return self._seen[id(thing)][1]

    def _digests(self, thing: Any) -> Iterable[bytes]:
        if type(thing) in (list, tuple):
            return [pickle.dumps(thing, 5)] if set(map(type, thing)) <= _NUMBERS else map(self.digest, thing)
        if isinstance(thing, set | frozenset):
            return [*sorted(map(self.digest, thing)), self.digest(getattr(thing, "__dict__", None))]
        if type(thing) is dict:
            return (self.digest(each) for pair in thing.items() for each in pair)
        return map(self.digest, self._parts(thing))

    def _parts(self, thing: Any) -> Iterable[object]:
        if isinstance(thing, Future):
            return [thing.key or thing.job_id]
        if isinstance(thing, types.CodeType):
            return [getattr(thing, f"co_{name}") for name in (*_CODE, *_COUNTS)]
        if isinstance(thing, types.ModuleType):
            return [thing.__name__]
        reduced = self._pickler.reducer_override(thing)
        is_builtin = isinstance(thing, type) and not thing.__flags__ & _HEAP_TYPE
        if is_builtin or (isinstance(thing, type | types.FunctionType) and reduced is NotImplemented):
            return [thing.__module__, thing.__qualname__]
        if isinstance(thing, type):
            return [thing.__qualname__, thing.__bases__, *_members(thing)]
        if isinstance(thing, types.FunctionType):
            state, slots = reduced[2]
            used = [slots[name] for name in ("__defaults__", "__kwdefaults__", "__closure__")]
            return [thing.__code__, state, *used, sorted(slots["__globals__"].items())]
        if isinstance(thing, TypeVar):
            return [thing.__name__, thing.__bound__, thing.__constraints__]
        if isinstance(thing, enum.Enum):
            return [type(thing), thing.name, thing.value]
        reduce = self._pickler.dispatch_table.get(type(thing))
        reduced = reduce(thing) if reduce else thing.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [getattr(thing, "__module__", ""), reduced, getattr(thing, "__wrapped__", None)]
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]


def _members(kind: type) -> Iterator[object]:
    """Less what Python has added, and what does not bear on a result."""
    for name, member in sorted(vars(kind).items()):
        is_derived = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
        is_derived |= name == "__doc__" and str(member).startswith(f"{kind.__name__}(")  # By `dataclass`.
        if not (name in _INCIDENTAL or is_derived):
            yield name, member


def _hash(kind: type, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(f"{kind.__qualname__}\0".encode())
    digest.update(content)
    return digest.digest()
