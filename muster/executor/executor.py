"""`Executor`: a `concurrent.futures.Executor` whose calls are jobs."""

import concurrent.futures
import hashlib
import math
import os
import threading
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NoReturn, ParamSpec, Self, TypeVar

from msgspec.structs import replace

from muster.client.client import Folder
from muster.errors import InvalidJob
from muster.executor.dispatcher import Dispatcher
from muster.executor.fingerprint import fingerprint
from muster.executor.future import Future, Job
from muster.executor.lifetime import Lifetime
from muster.executor.mapping import Mapping
from muster.executor.outcomes import outcomes_of
from muster.executor.pickling import CallPickler, PickledCall, name_of, payload_of
from muster.executor.project import Project, worker_archive
from muster.executor.templates import Template
from muster.files.manifest import encode
from muster.home import Home
from muster.messages.calls import End
from muster.messages.work import Call, InputFile, Work
from muster_worker.calls import PROJECT

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_BATCH = 1.0
"""Seconds after which a batch gives back the calls that it has not begun."""


class _Shared:
    """What an executor and those made by its `options` have in common."""

    def __init__(self, home: Folder | None, max_running: int | None, is_named: bool) -> None:
        self.dispatcher = Dispatcher(Home(home), max_running)
        self.lifetime = Lifetime(self.dispatcher, is_named)
        self.max_running = max_running
        self.lock = threading.RLock()
        self.token = os.urandom(8).hex()
        self.project = Project(_warn)
        self.code: dict[str, tuple[bytes, InputFile]] = {}
        self.repeats: Counter[bytes] = Counter()
        """How often each of a named executor's calls has been made."""
        self.templates: dict[bytes, Template] = {}
        weakref.finalize(self, self.dispatcher.close).atexit = False


class Executor(concurrent.futures.Executor):
    """Makes each call in a job. `options` are those of `muster.Command`.

    With a `name`, its work outlives this process, and the same calls made again find their jobs.
    """

    def __init__(self, max_running: int | None = None, *, home: Folder | None = None, **options: Any) -> None:
        options["max_running"] = max_running
        self._options, self._template = options, Template(options)
        self._works: dict[tuple[object, ...], Work] = {}
        self._is_named = bool(self._template.command.name)
        self._shared = _Shared(home, self._template.command.max_running, self._is_named)

    def __repr__(self) -> str:
        name, dispatcher = self._template.command.name, self._shared.dispatcher
        found = f", {dispatcher.found} found from earlier" if name else ""
        return f"<muster.Executor{f' {name!r}' if name else ''}: {dispatcher.submitted} jobs submitted{found}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("it has an executor; make the calls that it needs first, and pass their futures")

    def options(self, **options: Any) -> Self:
        """This executor, with other options for the calls that are made through the result."""
        if fixed := options.keys() & {"home", "name", "max_running"}:
            raise InvalidJob(f"`{fixed.pop()}` holds for a whole executor; give it to `Executor`")
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._options = self._options | options
        template = Template(other._options)
        other._template = self._shared.templates.setdefault(fingerprint((other._options, template.base)), template)
        return other

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """A future among the arguments, at any depth, stands for its value."""
        with self._shared.lock:
            self._refuse_if_shut_down()
            call = CallPickler(fn, self._shared.dispatcher, self._is_named).pickle(args, kwargs)
            work, code, identity = self._prepare(fn, [call])
            key = self._key(identity, fingerprint(fn) + fingerprint((args, kwargs))) if self._is_named else ""

            def on_end(job: Job, end: End | BaseException, value: bytes) -> None:
                future.settle(*outcomes_of(job, end, value, 1)[0][:2])

            payload, files = payload_of([call], math.inf, False, self._shared.dispatcher.files)
            job = Job(work, payload, [*code, *files], call.parents, key, self._template.folder, on_end)
            future: Future[T] = Future(self._shared.dispatcher, job)
            self._shared.lifetime.unfinished.add(future)
            self._shared.dispatcher.add([job])
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Short calls share a job, unless a `chunksize` says how many do."""
        if min(each for each in (chunksize, buffersize, 1) if each is not None) < 1:
            raise ValueError("chunksize and buffersize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        if buffersize:
            return self._map_lazily(fn, zip(*iterables, strict=False), buffersize, deadline)
        dispatcher, command = self._shared.dispatcher, self._template.command
        pickler, calls, prints = CallPickler(fn, dispatcher, self._is_named), [], []
        own = fingerprint(fn) if self._is_named else b""
        for arguments in zip(*iterables, strict=False):
            calls.append(pickler.pickle(arguments, {}))
            prints += [fingerprint((arguments, {}))] if own else []
        with self._shared.lock:
            self._refuse_if_shut_down()
            work, code, identity = self._prepare(fn, calls)
            job, folder = work.description, self._template.folder
            seconds = math.inf if chunksize else min(_LONGEST_BATCH, (job.wall_time or math.inf) / 100)

            watches = not (chunksize or job.working_directory)

            def make_job(places: Sequence[int], on_end: Callable[[Job, End | BaseException, bytes], None]) -> Job:
                payload, files = payload_of([calls[each] for each in places], seconds, watches, dispatcher.files)
                key = self._key(identity, b"".join([own, *(prints[each] for each in places)])) if own else ""
                return Job(work, payload, [*code, *files], calls[places[0]].parents, key, folder, on_end)

            # A named executor's work cannot wait for its client to time it, and these others hold for a whole job.
            is_single = self._is_named or job.failure_retries or job.output_sandbox or command.checkpoint
            mapping = Mapping(dispatcher, calls, make_job, chunksize or (1 if is_single else None))
            self._shared.lifetime.unfinished.add(mapping)
            mapping.start()
        return mapping.results(deadline, cancels=not self._is_named)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` also ends the calls that are running."""
        self._refuse_further_calls()
        self._shared.lifetime.shut_down(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._refuse_further_calls()
        self._shared.lifetime.leave(is_interrupted=kind is KeyboardInterrupt)

    def _refuse_further_calls(self) -> None:
        with self._shared.lock:
            self._shared.lifetime.is_shut_down = True

    def joblib_backend(self) -> Any:
        """For `joblib.parallel_config(backend=...)`."""
        from muster.executor.joblib_backend import Backend

        return Backend(self)

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many tasks under way."""
        return self._shared.max_running or self.slots()

    def slots(self) -> int:
        """How many of its calls could run at once, if it had all of its sites' CPUs."""
        command, ads = self._template.command, self._shared.dispatcher.client.resources()
        totals = (ad.evaluate("TotalCPUs") for name, ad in ads.items() if name in (command.sites or ads))
        return max(sum(each for each in totals if isinstance(each, int)) // command.cpus, 1)

    def _refuse_if_shut_down(self) -> None:
        if self._shared.lifetime.is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _map_lazily(
        self, fn: Callable[..., T], rows: Iterator[tuple[Any, ...]], size: int, deadline: float | None
    ) -> Iterator[T]:
        futures = deque(self.submit(fn, *row) for row in islice(rows, size))

        def results() -> Iterator[T]:
            try:
                while futures:
                    value = futures[0].result(None if deadline is None else deadline - time.monotonic())
                    futures.popleft()
                    futures.extend(self.submit(fn, *row) for row in islice(rows, 1))
                    yield value
            finally:
                for each in () if self._is_named else futures:
                    each.cancel()

        return results()

    def _prepare(self, fn: Callable[..., object], calls: list[PickledCall]) -> tuple[Work, list[InputFile], bytes]:
        """What these calls share: their `Work`, the files of their code, and a digest of both."""
        shared, template = self._shared, self._template
        work = template.work(shared.dispatcher.client, _warn)
        modules = shared.project.include(frozenset[str]().union(*(each.modules for each in calls)))
        archives = {"worker": worker_archive(), PROJECT: shared.project.archive}
        code = [self._code_file(name, content) for name, content in archives.items() if content]
        name = ": ".join(filter(None, (template.command.name, name_of(fn))))
        if (key := (template, template.version, name, code[-1].sha256)) not in self._works:
            interpreter = f"{shared.token}-{id(template):x}-{template.version}-{code[-1].sha256[:16]}"
            description = replace(work.description, name=encode(name))
            self._works[key] = replace(work, description=description, call=Call(interpreter, ""))
        return self._works[key], code, template.identity + modules.encode()

    def _code_file(self, name: str, content: bytes) -> InputFile:
        known, files = self._shared.code, self._shared.dispatcher.files
        if name in known and known[name][0] is content:
            files.keep(known[name][1], content)
        else:
            known[name] = content, files.add(content, name)
        return known[name][1]

    def _key(self, identity: bytes, call: bytes) -> str:
        """The same call made twice in one run is two calls, as its function may draw random numbers."""
        digest = hashlib.sha256(fingerprint(self._template.command.name) + identity + call).digest()
        self._shared.repeats[digest] += 1
        return f"{digest.hex()[:40]}-{self._shared.repeats[digest]}"


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)
