"""Pickling a call in the parts that `muster_worker.calls` reads, and noting what else it needs."""

import base64
import dis
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cloudpickle

from muster.errors import InvalidJob, NoRoom
from muster.executor.dispatcher import Dispatcher
from muster.executor.files import Files
from muster.executor.fingerprint import fingerprint
from muster.executor.future import Future
from muster.files.manifest import CALL_FOLDER
from muster.messages.work import InputFile
from muster_worker import values
from muster_worker.calls import FILE, Part, Pickles

_NO_IDENTITY = (str, bytes, tuple, frozenset, type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_CACHED = type(lru_cache(abs))
_NO_FILE = "<dynamic-code>"
_LARGEST_PART, _LARGEST_PAYLOAD, _LARGEST_BUFFER = 4 << 10, 12 << 10, 256 << 10
"""Anything larger travels as a file, and so only once."""


@dataclass(slots=True)
class PickledCall:
    files: list[InputFile] = field(default_factory=list)
    parents: list[Future[Any]] = field(default_factory=list)
    """The futures among its arguments. It knows each one's value by its place here."""
    modules: set[str] = field(default_factory=set)
    """The top-level names of those that it refers to."""
    function: Pickles = ([], [])
    parts: list[Part] = field(default_factory=list)
    buffers: list[str] = field(default_factory=list)
    goes_on: bool = True
    """Its `parts` may refer to objects in the function's pickle."""

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


def name_of(function: Callable[..., object]) -> str:
    inner = getattr(function, "func", function)
    if type(inner).__name__ == "BatchedCalls":  # Of joblib.
        return name_of(inner.items[0][0])  # type: ignore[union-attr]
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")


class CallPickler:
    """For calls of one function, which is pickled once."""

    def __init__(self, function: Callable[..., object], dispatcher: Dispatcher, is_named: bool) -> None:
        if not callable(function):
            raise TypeError(f"a call needs a function, and {function!r:.80} is none")
        self._name, self._files = name_of(function), dispatcher.files
        self._new_pickler = partial(_Pickler, dispatcher.home.path, is_named, dispatcher.files)
        self._pickler = self._new_pickler()
        self._shared = shared = PickledCall()
        shared.function = [self._part(self._pickler, function, shared, "")], shared.buffers
        self._memo = self._pickler.memo.copy()

    def pickle(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> PickledCall:
        """A large function is slow to go on from, and to load. So only arguments that share its objects do."""
        if self._shared.files:
            call = self._pickle(pickler := self._new_pickler(), arguments, keywords)
            common = (thing for key, (_, thing) in pickler.memo.copy().items() if key in self._memo)
            if all(isinstance(each, _NO_IDENTITY) for each in common):
                call.goes_on = False
                return call
        self._pickler.memo = self._memo
        return self._pickle(self._pickler, arguments, keywords)

    def _pickle(self, pickler: "_Pickler", arguments: Sequence[object], keywords: Mapping[str, object]) -> PickledCall:
        shared, given = self._shared, [*arguments, *keywords.values()]
        call = PickledCall([*shared.files], [*shared.parents], {*shared.modules}, shared.function)
        # What an argument pickles to depends on those before it, so the large ones go first and stay the same.
        places = sorted(range(len(given)), key=lambda place: -_bulk(given[place])) if given[1:] else range(len(given))
        for place in places:
            keyword = place >= len(arguments) and [*keywords][place - len(arguments)]
            call.parts.append(self._part(pickler, given[place], call, keyword or place + 1))
        call.parts.append(self._part(pickler, ([*keywords], [*places]), call, ""))
        return call

    def _part(self, pickler: "_Pickler", thing: object, call: PickledCall, label: str | int) -> Part:
        try:
            content = pickler.dump_for(thing, call)
        except NoRoom:
            raise
        except Exception as error:
            what = f"argument {label!r} of {self._name}" if label else f"the function {self._name}, or what it uses,"
            advice = "make any file, lock or connection inside the function, and pass it plain data"
            raise InvalidJob(f"{what} cannot be sent to a job: {error}; {advice}") from None
        if len(content) <= _LARGEST_PART:
            return content
        call.files.append(file := self._files.add(content))
        return file.name.removeprefix(CALL_FOLDER)


def payload_of(
    calls: Sequence[PickledCall], seconds: float, watches: bool, files: Files
) -> tuple[str, list[InputFile]]:
    """For a job that makes these calls of one function, with the files that it needs. See `Batch`."""
    arguments = [((each.parts, each.buffers), each.goes_on) for each in calls]
    content = pickle.dumps((calls[0].function, arguments, seconds, watches), 5)
    needed = list({file.name: file for each in calls for file in each.files}.values())
    if len(content) <= _LARGEST_PAYLOAD:
        return base64.urlsafe_b64encode(content).decode().rstrip("="), needed
    file = files.add(content)
    return FILE + file.sha256, [*needed, file]


def _bulk(thing: object) -> int:
    """Only large differences count, so that small arguments keep their order."""
    try:
        size = len(thing) * 8 if isinstance(thing, list | dict | set | tuple) else getattr(thing, "nbytes", 0)
        return max(int(size), sys.getsizeof(thing, 0)) // _LARGEST_PART
    except Exception:  # These run the user's code.
        return 0


class _Buffers:
    """Makes a file of each large array's data, at any depth. It is the same file in any call that has that array."""

    call: PickledCall

    def __init__(self, files: Files) -> None:
        self._files = files

    def take(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns whether it is to stay in the pickle."""
        if len(content := buffer.raw()) <= _LARGEST_BUFFER:
            return True
        self.call.files.append(file := self._files.add(content))
        self.call.buffers.append(file.sha256)
        return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, home: Path, is_named: bool, files: Files) -> None:
        self._home, self._is_named = home, is_named
        self._buffers = _Buffers(files)
        self._file = io.BytesIO()
        super().__init__(self._file, 5, buffer_callback=self._buffers.take)

    def dump_for(self, thing: object, call: PickledCall) -> bytes:
        self._call = self._buffers.call = call
        self._file.seek(0)
        self._file.truncate()
        self.dump(thing)
        return self._file.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        call = self._call
        if isinstance(thing, Future):
            if thing.home != self._home:
                raise pickle.PicklingError("it has a future from another home; pass its result()")
            call.parents.append(thing)
            return values.value_of, (str(len(call.parents) - 1),)
        if isinstance(thing, types.CodeType):  # cloudpickle drops the name of its file, which a traceback needs.
            make, arguments = self.dispatch_table[types.CodeType](thing)
            return make, tuple(thing.co_filename if each == _NO_FILE else each for each in arguments)
        if isinstance(thing, _CACHED) and thing.__module__ == "__main__":  # Pickle would look for it by its name.
            return values.cached, (thing.__wrapped__, thing.cache_parameters())
        reduced = super().reducer_override(thing)
        if self._is_named and isinstance(thing, type) and reduced is not NotImplemented and values.is_of_script(thing):
            make, (*shape, _, extra), *rest = reduced
            return make, (*shape, _lasting_id(thing), extra), *rest
        if isinstance(thing, types.ModuleType):
            call.modules.add(thing.__name__.partition(".")[0])
        elif reduced is NotImplemented and callable(thing):
            call.modules.add(str(getattr(thing, "__module__", "")).partition(".")[0])
        elif isinstance(thing, types.FunctionType):
            own = str(thing.__globals__.get("__package__")).partition(".")[0]
            call.modules.update(name or own for name in _imports(thing.__code__))
        return reduced


_lasting_ids: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def _lasting_id(kind: type) -> str:
    """In place of cloudpickle's random one, so that a value of an earlier run has the class that a new call has."""
    if kind not in _lasting_ids:
        _lasting_ids[kind] = fingerprint(kind).hex()
    return _lasting_ids[kind]


@lru_cache(maxsize=1024)
def _imports(code: types.CodeType) -> frozenset[str]:
    """What it imports as it runs. A relative import gives an empty name."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found = {
        "" if level.argval else step.argval.partition(".")[0]
        for level, step in zip(steps, steps[2:], strict=False)
        if step.opname == "IMPORT_NAME"
    }
    return frozenset(found.union(*(_imports(each) for each in code.co_consts if isinstance(each, types.CodeType))))
