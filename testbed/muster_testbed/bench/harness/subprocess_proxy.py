"""Running an object in a process of its own, and calling its methods by lines of JSON.

That process may have another Python or another release of Muster, so this imports nothing of the product.
"""

import json
import os
import select
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import muster_testbed
from muster_testbed.bench.harness.figures import PATIENCE

_EXIT_PATIENCE = 20


class NoAnswer(Exception):
    """The process died or hung. The text has the end of what it printed."""


@contextmanager
def apart(
    module: str,
    *arguments: object,
    parent: Path | None,
    python: Sequence[str] = (sys.executable,),
    imports_from: Sequence[Path] = (),
) -> Iterator[Callable[..., Any]]:
    """Start a module that calls `serve`, in a new folder. Gives a function of a method's name and its arguments."""
    command = [*python, "-P", "-m", module, *map(str, arguments)]
    paths = [*imports_from, Path(muster_testbed.__path__[0]).parent, os.environ.get("PYTHONPATH")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', os.defpath)}",  # Parsl's own programs.
        "SPT_NOENV": "1",  # Or setproctitle writes over the environment by which descendants are known.
    }
    with tempfile.TemporaryDirectory(prefix="muster-", dir=parent) as folder, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,
            env={**environment, "TMPDIR": os.path.abspath(folder)},
            start_new_session=True,  # Ctrl-C is ours to deal with: it leaves in good order when its input ends.
        )

        def call(method: str, *values: object) -> Any:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), f"{json.dumps([method, values])}\n".encode())
            if select.select([process.stdout], [], [], PATIENCE)[0] and (line := process.stdout.readline()):
                return json.loads(line)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_PATIENCE)  # It may not have said why yet.
            log.seek(0)
            raise NoAnswer(f"{module} gave no answer to `{method}`: {_ends(log.read().decode(errors='replace'))}")

        try:
            yield call
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_EXIT_PATIENCE)
            process.kill()
            process.wait()
            deadline = time.monotonic() + _EXIT_PATIENCE
            while _kill_descendants(os.fsencode(f"TMPDIR={os.path.abspath(folder)}")) and time.monotonic() < deadline:
                time.sleep(0.02)


def _ends(log: str) -> str:
    """Python gives the cause of a failure last, and Rust first."""
    return log if len(log) < 1200 else f"{log[:500]}\n...\n{log[-700:]}"


def _kill_descendants(mark: bytes) -> bool:
    """A peer's helpers leave its session and outlive their parents, but they keep its environment."""
    found = False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if mark in Path("/proc", pid, "environ").read_bytes().split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)
                found = True
    return found


def serve(start: Callable[[], AbstractContextManager[object]]) -> None:
    """Answer calls until the input ends."""
    with open(os.dup(0)) as calls, open(os.dup(1), "w") as answers:
        # What the object and its children print or read must not mix with these.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        with start() as served:
            for line in calls:
                method, values = json.loads(line)
                print(json.dumps(getattr(served, method)(*values)), file=answers, flush=True)
