"""Making the calls of one job.

Its payload is a pickle of `(function, calls, seconds)` in base64, or `FILE` and the name of a file with that pickle.
The function is a *part*, and each call a list of them: a pickle, or the name of a file with one. One unpickler reads
a call's parts in turn, so what they shared stays shared. A call that begins with `APART` shares nothing with the
function, which is then loaded once for the job. No further call of a batch is begun after `seconds`.
"""

import base64
import io
import os
import pickle
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from muster_worker import values
from muster_worker.values import Record

FILE = "_"
APART = b""
PROJECT = "project"
"""The name of the archive of the user's own modules."""
_SMALL_VALUE = 8000
_PID = os.getpid()

Part = bytes | str


def make_calls(payload: str, path: str) -> tuple[int, bytes]:
    """Returns the job's exit code, and its value unless that has been written to `path`."""
    try:
        return _make_calls(payload, path)
    finally:
        _function.cache_clear()


def _make_calls(payload: str, path: str) -> tuple[int, bytes]:
    if PROJECT in values.files:
        _add_project(values.files[PROJECT])
    packed = _read(payload[1:]) if payload[0] == FILE else base64.urlsafe_b64decode(f"{payload}==")
    function, calls, seconds = pickle.loads(packed)
    if len(calls) == 1:
        record = _call((function, *calls[0]))
        if len(record.content) <= _SMALL_VALUE:
            return int(not record.has_returned), record.packed()
        made: Iterable[Record] = [record]
    else:
        made = _batch(function, calls, seconds)
    code = 0
    with open(path, "wb") as file:
        for record in made:
            file.write(record.packed())
            file.flush()  # The next call may crash.
            code |= not (record.has_returned or record is values.PAUSE)
    return code, b""


def _batch(function: Part, calls: list[list[Part]], seconds: float) -> Iterator[Record]:
    deadline = time.monotonic() + seconds
    for place, parts in enumerate(calls):
        if place and time.monotonic() > deadline:
            yield values.PAUSE
            return
        yield _call((function, *parts))


def _call(parts: Sequence[Part]) -> Record:
    began = time.monotonic()
    try:
        function, arguments, keywords = _load(parts)
        result = function(*arguments, **keywords)
        _end_if_forked(0)
        try:
            content = values.dumps(result)
        except Exception as error:
            what = f"what {getattr(function, '__qualname__', 'the function')} returned"
            raise pickle.PicklingError(f"{what} cannot be sent home: {error}; return plain data") from None
    except BaseException as error:
        _end_if_forked(error.code if isinstance(error, SystemExit) else 1)
        _advise(error)
        content, text = values.failure(error)
        with suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))
        return Record(False, time.monotonic() - began, content)
    return Record(True, time.monotonic() - began, content)


def _end_if_forked(code: object) -> None:
    """A fork may run on past the function's end."""
    if os.getpid() != _PID:
        os._exit(code if isinstance(code, int) else int(code is not None))


@cache
def _function(name: str) -> Any:
    return pickle.loads(_read(name))


def _load(parts: Sequence[Part]) -> tuple[Any, list[Any], dict[str, Any]]:
    """The last part has the keywords, and the place of each argument before it. Those with keywords come last."""
    first, parts = ([_function(parts[0])], parts[2:]) if parts[1] == APART else ([], parts)
    pickles = [_read(part) if isinstance(part, str) else part for part in parts]
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(pickles)))
    function, *given, (keywords, places) = first + [unpickler.load() for _ in pickles]
    arguments = [each for _, each in sorted(zip(places, given, strict=True))]
    split = len(arguments) - len(keywords)
    return function, arguments[:split], dict(zip(keywords, arguments[split:], strict=True))


def _read(name: str) -> bytes:
    with open(values.files[name], "rb") as file:
        return file.read()


def _advise(error: BaseException) -> None:
    where = f"at site {os.environ.get('MUSTER_SITE')}"
    if isinstance(error, ModuleNotFoundError):
        error.add_note(f"Python {where} lacks it; list its package in a file, and give Executor(requirements=FILE)")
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
