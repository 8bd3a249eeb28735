"""The Grid ASCII Helper Protocol: a command on a line is answered at once, and its result is fetched later."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

from muster.errors import MusterError, describe

VERSION = r"$GahpVersion: 1.0.0 Dec 25 2026 Muster\ JSDL\ GAHP $"
LONGEST_LINE = 4 << 20
_WORKERS = 8
_WORD = re.compile(r"(?:\\.|[^ \\])+", re.DOTALL)
_BUILT_IN = ("ASYNC_MODE_OFF", "ASYNC_MODE_ON", "COMMANDS", "QUIT", "RESULTS", "VERSION")


class Command(NamedTuple):
    """`run` takes a request id and one argument, and may block."""

    run: Callable[[str, str], str | None]
    has_value: bool = True


def split(line: str) -> list[str]:
    return [re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL) for word in _WORD.findall(line)]


def join(words: Iterable[str]) -> str:
    return " ".join(re.sub(r"([ \\])", r"\\\1", re.sub(r"[\r\n]+", " ", word)) or "NULL" for word in words)


def _lines(source: BinaryIO) -> Iterator[str]:
    """A line that is too long comes out empty. An escaped line break does not end a line."""
    line, excess = b"", False
    while piece := source.readline(LONGEST_LINE):
        line += piece
        body = line.removesuffix(b"\n")
        if body != line and not (len(body) - len(body.rstrip(b"\\"))) % 2:
            yield "" if excess else body.removesuffix(b"\r").decode(errors="replace")
            line, excess = b"", False
        elif len(line) >= LONGEST_LINE:
            line, excess = b"", True


class Session:
    def __init__(self, commands: Mapping[str, Command], output: BinaryIO) -> None:
        self._commands = commands
        self._output = output
        self._lock = threading.Lock()
        """Held from a command to the end of its answer, so that no `R` comes between."""
        self._results: list[str] = []
        self._notifies = self._notified = False

    def serve(self, source: BinaryIO) -> None:
        """Until `QUIT` or the end of the input. Requests that were accepted are carried out first."""
        self._write(VERSION)
        with ThreadPoolExecutor(_WORKERS) as workers:
            for line in _lines(source):
                name, *arguments = split(line) or [""]
                name = name.upper()
                with self._lock:
                    if name in self._commands and len(arguments) == 2 and arguments[0] != "0":
                        workers.submit(self._run, self._commands[name], *arguments)
                        self._write("S")
                    else:
                        self._write(*(self._answer(name) if name in _BUILT_IN and not arguments else ["E"]))
                        self._notify()
                if name == "QUIT" and not arguments:
                    break
            with self._lock:
                self._notifies = False

    def _answer(self, name: str) -> list[str]:
        if name == "COMMANDS":
            return [join(["S", *sorted((*_BUILT_IN, *self._commands))])]
        if name == "VERSION":
            return [f"S {VERSION}"]
        if name == "RESULTS":
            results, self._results, self._notified = self._results, [], False
            return [f"S {len(results)}", *results]
        self._notifies = name == "ASYNC_MODE_ON"
        return ["S"]

    def _run(self, command: Command, request: str, argument: str) -> None:
        try:
            value = command.run(request, argument)
            words = ["S", value or ""] if command.has_value else ["S"]
        except Exception as error:  # Whatever it is, the caller waits for a result.
            text = describe(error) if isinstance(error, OSError) else str(error)
            text = text if isinstance(error, MusterError | OSError) else repr(error)
            words = ["F", "", text] if command.has_value else ["F", text]
        with self._lock:
            self._results.append(join([request, *words]))
            self._notify()

    def _notify(self) -> None:
        if self._notifies and self._results and not self._notified:
            self._notified = True
            self._write("R")

    def _write(self, *lines: str) -> None:
        self._output.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
        self._output.flush()
