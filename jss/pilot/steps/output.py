"""Where `srun` puts what its tasks print."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from jss.pilot.job.streams import write_all
from jss.pilot.steps.job import Refusal
from jss.pilot.steps.messages import STDERR, STDOUT
from jss.pilot.steps.options import Options

_PATTERN = re.compile(r"%%|%([0-9]{0,2})([AaJjNnstux])")
_LONGEST_LINE = 1 << 16


def file_name(pattern: str, variables: dict[str, str]) -> str:
    """`variables` are those of the task whose file it is."""
    if "\\" in pattern:  # A backslash turns all patterns off.
        return re.sub(r"\\(.?)", r"\1", pattern)
    job, step, get = variables["SLURM_JOB_ID"], variables["SLURM_STEP_ID"], variables.get
    numbers = {"A": get("SLURM_ARRAY_JOB_ID", job), "a": get("SLURM_ARRAY_TASK_ID", "4294967294"), "j": job, "s": step}
    numbers |= {"n": variables["SLURM_NODEID"], "t": variables["SLURM_PROCID"]}
    texts = {"N": variables["SLURMD_NODENAME"].partition(".")[0], "u": get("USER", ""), "x": get("SLURM_JOB_NAME", "")}

    def filled(found: re.Match[str]) -> str:
        width = min(int(found[1] or 0), 10)
        if found[2] == "J":
            return f"{job.zfill(width)}.{step}"
        return numbers[found[2]].zfill(width) if found[2] in numbers else texts.get(found[2], "%")

    return _PATTERN.sub(filled, pattern)


class Output:
    """Writes whole lines, so that those of two tasks never mix. All files are opened before any task starts."""

    def __init__(self, options: Options, size: int, folder: str, variables: Callable[[int], dict[str, str]]) -> None:
        mode = options.get("open-mode", "truncate")
        if not mode or not ("append".startswith(mode) or "truncate".startswith(mode)):
            raise Refusal(f'--open-mode cannot be "{mode}"; write append or truncate')
        self._flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if mode[0] == "t" else 0)
        self._width = len(str(size - 1)) if "label" in options else 0
        self._by_line = bool(self._width) or (size > 1 and "unbuffered" not in options)
        self._files: dict[str, int] = {}
        self._pending: dict[tuple[int, int], bytes] = {}
        self._targets: dict[tuple[int, int], int] = {}
        patterns = {STDOUT: options.get("output", "all"), STDERR: options.get("error", options.get("output", "all"))}
        for stream, pattern in patterns.items():
            for rank in range(size):
                if pattern in ("all", str(rank)):
                    self._targets[rank, stream] = stream
                elif pattern != "none" and not (pattern.isdecimal() and int(pattern) < size):
                    self._targets[rank, stream] = self._open(os.path.join(folder, file_name(pattern, variables(rank))))

    def _open(self, path: str) -> int:
        if path not in self._files:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._files[path] = os.open(path, self._flags, 0o666)
        return self._files[path]

    def write(self, rank: int, stream: int, data: bytes) -> None:
        """No `data` is the stream's end."""
        if (rank, stream) not in self._targets:
            return
        text = self._pending.pop((rank, stream), b"") + data
        if self._by_line and data and len(text) - (end := text.rfind(b"\n") + 1) < _LONGEST_LINE:
            text, self._pending[rank, stream] = text[:end], text[end:]
        if self._width and text:
            lines = text.removesuffix(b"\n").split(b"\n")
            text = b"".join(b"%*d: %s\n" % (self._width, rank, line) for line in lines)
        write_all(self._targets[rank, stream], text)
