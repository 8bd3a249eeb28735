"""Making the calls of one job.

Its payload is a pickle of a `Batch`'s fields in base64, or `FILE` and the name of a file with that pickle.
"""

import base64
import io
import os
import pickle
import shutil
import sys
import tempfile
import time
import traceback
import types
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from muster_worker import values
from muster_worker.values import Record

FILE = "_"
PROJECT = "project"
"""The name of the archive of the user's own modules."""
_SMALL_VALUE, _LONGEST_COMPLAINT = 8000, 200
_PID = os.getpid()

Part = bytes | str
"""A pickle, or the name of a file with one."""
Pickles = tuple[list[Part], list[str]]
"""Parts that one unpickler reads in turn, so that what they shared stays shared; and the files of their buffers."""


class Batch(NamedTuple):
    function: Pickles
    calls: list[tuple[Pickles, bool]]
    """Each one's arguments, and whether they go on from the function's pickle.

    The last part has the keywords, and the place of each argument before it. Those with keywords come last.
    """
    seconds: float
    """No further call is begun after so long."""
    watches_folder: bool
    """Nor after one that has left a file in the folder."""


class Job:
    def __init__(self, payload: str) -> None:
        self.complaint = ""
        """Tells of the first call that raised."""
        if PROJECT in values.files:
            _add_project(values.files[PROJECT])
        packed = _read(payload[1:]) if payload[0] == FILE else base64.urlsafe_b64decode(f"{payload}==")
        self._batch = Batch(*pickle.loads(packed))
        self._plain_function: Any = None
        self._folder = os.getcwd()
        self._names = self._listing()

    def run(self, path: str) -> bytes:
        """Returns its value, unless that has been written to `path`."""
        made: Iterable[Record] = self._records()
        if len(self._batch.calls) == 1:
            made = list(made)
            if len(made[0].content) <= _SMALL_VALUE:
                return made[0].packed()
        with open(path, "wb") as file:
            for record in made:
                file.write(record.packed())
                file.flush()  # The next call may crash.
        return b""

    def _records(self) -> Iterator[Record]:
        deadline, has_files = time.monotonic() + self._batch.seconds, False
        for place, (arguments, goes_on) in enumerate(self._batch.calls):
            if place and (has_files or time.monotonic() > deadline):
                yield values.PAUSE
                return
            if place:
                os.chdir(self._folder)
            began = time.monotonic()
            has_returned, content = self._call(arguments, goes_on)
            has_files = self._listing() != self._names
            yield Record(has_returned, has_files, time.monotonic() - began, content)

    def _listing(self) -> list[str]:
        return os.listdir(self._folder) if self._batch.watches_folder else []

    def _call(self, pickles: Pickles, goes_on: bool) -> tuple[bool, bytes]:
        try:
            function, *given, (keywords, places) = (
                _load(self._batch.function, pickles) if goes_on else [self._load_function(), *_load(pickles)]
            )
            arguments = [each for _, each in sorted(zip(places, given, strict=True))]
            split = len(arguments) - len(keywords)
            _stand_in_for_script(function)
            result = function(*arguments[:split], **dict(zip(keywords, arguments[split:], strict=True)))
            _end_if_forked(0)
            return True, _pickled(result, function)
        except BaseException as error:
            _end_if_forked(error.code if isinstance(error, SystemExit) else 1)
            summary = traceback.format_exception_only(error)[0].strip().partition("\n")[0][:_LONGEST_COMPLAINT]
            self.complaint = self.complaint or f"its function raised {summary}".encode(errors="replace").decode()
            _advise(error)
            content, text = values.failure(error)
            with suppress(OSError):
                os.write(2, text.encode(errors="backslashreplace"))
            return False, content

    def _load_function(self) -> Any:
        """A script's globals may be large, and no pool makes them afresh for a call. Bound data it does."""
        function = self._plain_function or _load(self._batch.function)[0]
        if isinstance(function, types.FunctionType) and not function.__closure__:
            self._plain_function = function
        return function


def _load(*all_pickles: Pickles) -> list[Any]:
    pickles = [_read(part) if isinstance(part, str) else part for parts, _ in all_pickles for part in parts]
    buffers = (_read_writable(name) for _, names in all_pickles for name in names)
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(pickles)), buffers=buffers)
    return [unpickler.load() for _ in pickles]


def _read(name: str) -> bytes:
    with open(values.files[name], "rb") as file:
        return file.read()


def _read_writable(name: str) -> bytearray:
    with open(values.files[name], "rb") as file:
        file.readinto(content := bytearray(os.fstat(file.fileno()).st_size))
    return content


def _pickled(result: object, function: object) -> bytes:
    try:
        return values.dumps(result)
    except Exception as error:
        what = f"what {getattr(function, '__qualname__', 'the function')} returned"
        raise pickle.PicklingError(f"{what} cannot be sent home: {error}; return plain data") from None


def _stand_in_for_script(function: object) -> None:
    """`multiprocessing` pickles a script's functions by their names in `__main__`."""
    names = getattr(getattr(function, "func", function), "__globals__", {})

    def find(name: str) -> object:
        if names.get("__name__") != "__main__" or name.startswith("__") or name not in names:
            raise AttributeError(f"a call has no {name} of its script; put it in a module of your own")
        return names[name]

    vars(sys.modules["__main__"])["__getattr__"] = find


def _end_if_forked(code: object) -> None:
    """A fork may run on past the function's end."""
    if os.getpid() != _PID:
        os._exit(code if isinstance(code, int) else int(code is not None))


def _advise(error: BaseException) -> None:
    where = f"at site {os.environ.get('MUSTER_SITE')}"
    if isinstance(error, ModuleNotFoundError) and "." not in (error.name or ""):
        error.add_note(f"Python {where} lacks it; add its package to the executor's `requirements`")
    elif isinstance(error, FileNotFoundError) and isinstance(error.filename, str) and error.filename[:1] != "/":
        error.add_note(f"the call ran in a folder of its own {where}; send files with Executor(inputs=[...])")


@cache
def _add_project(archive: str) -> None:
    """Unpacked, since modules may have data files and extensions. A pilot's interpreters share the folder."""
    if not os.path.isdir(folder := f"{archive}.modules"):
        draft = tempfile.mkdtemp(dir=os.path.dirname(archive))
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(draft)
        try:
            os.rename(draft, folder)
        except OSError:  # Another was quicker.
            shutil.rmtree(draft)
    sys.path.insert(1, folder)
