"""Reading process trees from /proc, and signalling and freezing them."""

from __future__ import annotations

import os
import signal
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import NamedTuple

_STOP_TIMEOUT = 1.0
_STILL = ("T", "t", "Z", "X", "D")
"""A process in uninterruptible sleep, such as the parent of a vfork, stops before it runs again."""
_PR_SET_CHILD_SUBREAPER = 36
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE") / (1 << 20)


class Entry(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float
    """Seconds after the machine's start."""
    state: str
    threads: int
    resident: float
    """In megabytes."""
    faults: int

    @property
    def zombie(self) -> bool:
        return self.state == "Z"


def adopt_orphans() -> None:
    """Have descendants whose parents die become our children, and not those of init."""
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def shed_memory() -> None:
    """Give back what compiling the zipapp's sources has left free. Only glibc can."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def read(path: str) -> str:
    """The text of a file that need not be there, such as one of a process that may have gone."""
    return os.fsdecode(_read_bytes(path))


def _read_bytes(path: str) -> bytes:
    """A file object would double the cost of a small file."""
    content = b""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while more := os.read(descriptor, 1 << 14):
                content += more
        finally:
            os.close(descriptor)
    except OSError:
        return b""
    return content


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def entry(pid: int) -> Entry | None:
    fields = _read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 22)
    if len(fields) < 22:
        return None
    state, started, faults = fields[0].decode(), int(fields[19]) / _TICKS, int(fields[7]) + int(fields[9])
    return Entry(pid, int(fields[1]), int(fields[3]), started, state, int(fields[17]), int(fields[21]) * _PAGE, faults)


def processes() -> Iterator[Entry]:
    return filter(None, (entry(int(name)) for name in os.listdir("/proc") if name.isdigit()))


def tree(spare: Container[int] = (), of: list[int] | None = None) -> list[Entry]:
    """Our descendants, or those of other processes, parents first; less those in `spare` and theirs."""
    return _below(of or [os.getpid()], _families(spare))


def _families(spare: Container[int] = ()) -> dict[int, list[Entry]]:
    children: dict[int, list[Entry]] = {}
    for each in processes():
        if each.pid not in spare:
            children.setdefault(each.parent, []).append(each)
    return children


def _below(roots: list[int], children: dict[int, list[Entry]]) -> list[Entry]:
    found = [child for root in roots for child in children.pop(root, ())]
    for each in found:
        found.extend(children.pop(each.pid, ()))
    return found


def walker() -> Callable[[int], list[Entry]]:
    """A function that gives a keeper's descendants, parents first, for one round of measuring.

    Where the kernel lists each thread's children, the cost does not grow with the rest of the node. Those lists may
    skip a process whose sibling is just ending, so they are not used for signalling.
    """
    if os.path.exists("/proc/thread-self/children"):
        return _walk
    children = _families()
    return lambda keeper: _below([keeper], children)


def _walk(keeper: int) -> list[Entry]:
    found, seen = [], set()
    threads = [(keeper, keeper)]
    for pid, thread in threads:
        for child in map(int, _read_bytes(f"/proc/{pid}/task/{thread}/children").split()):
            if child not in seen and (each := entry(child)):  # It may pass to another parent meanwhile.
                seen.add(child)
                found.append(each)
                threads += [(child, one) for one in _threads(child)] if each.threads > 1 else [(child, child)]
    return found


def descendants(spare: Container[int] = (), of: list[int] | None = None) -> list[int]:
    return [each.pid for each in tree(spare, of)]


def strings(pid: int, name: str) -> list[str]:
    """A process's `cmdline` or `environ`; nothing once it has gone."""
    text = read(f"/proc/{pid}/{name}")
    return text.split("\0") if text else []


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


class Profile(NamedTuple):
    """What a keeper is told about the program that it runs."""

    memory: float = 0
    """The limit in megabytes, for each rank or else for the whole tree; 0 for none."""
    rank_variable: str = ""
    """For an MPI proxy, the variable in which it gives each rank its number."""
    wrappers: tuple[str, ...] = ()
    """A process with one of these among its arguments is a shell of ours."""
    program: str = ""
    as_shell: bool = False
    """Its command was shell text, which needed no shell."""
    umask: int | None = None
    limits: tuple[tuple[str, int], ...] = ()
    """Soft limits, by names such as "RLIMIT_NOFILE"."""
    cpus: tuple[int, ...] = ()
    """Those to bind it to, if any."""
    container: str = ""
    """If it runs in one: the file in which the first process inside notes its id."""
    share: tuple[int, int] = (0, 0)
    """The CPUs and the megabytes that it is counted for."""
    call: tuple[str, tuple[object, ...]] | None = None
    """For a call of an executor: the name of the interpreters that may make it, and what one is to be sent.

    With no name, its interpreter makes no other.
    """


def freeze() -> list[int]:
    """Stop every descendant. Returns those to continue later, which leaves out any that the job itself had stopped.

    A process may fork until it has really stopped, so this ends only with a look at the tree that
    finds nobody new, after one that found everybody still.
    """
    entries = tree()
    seen = {each.pid for each in entries if each.state == "T"}
    stopped: list[int] = []
    deadline, settled = time.monotonic() + _STOP_TIMEOUT, False
    while (new := [each.pid for each in entries if each.pid not in seen]) or not settled:
        signal_all(new, signal.SIGSTOP)
        seen.update(new)
        stopped += new
        if time.monotonic() > deadline:  # A process that belongs to another user cannot be stopped.
            break
        settled = not new and all(each.state in _STILL for each in entries)
        if not new and not settled:
            time.sleep(0.001)
        entries = tree()
    return stopped


def thaw(stopped: list[int]) -> None:
    """Children go first, so that no shell sees a child of its own stopped."""
    ours = set(stopped)
    signal_all([pid for pid in reversed(descendants()) if pid in ours], signal.SIGCONT)


def move(old: tuple[int, ...], new: tuple[int, ...]) -> None:
    """Bind every thread of our descendants to other CPUs. One that had only some of the old gets as many."""
    places = dict(zip(old, new))
    for thread in (thread for pid in descendants() for thread in _threads(pid)):
        with suppress(OSError):
            os.sched_setaffinity(thread, [places[cpu] for cpu in os.sched_getaffinity(thread) if cpu in places] or new)


def _threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def filters(stdin: int) -> set[int]:
    """The descendants whose standard input is a pipe, other than the job's own input."""
    found = set()
    for pid in descendants():
        with suppress(OSError):
            status = os.stat(f"/proc/{pid}/fd/0")
            if stat.S_ISFIFO(status.st_mode) and not os.path.samestat(status, os.fstat(stdin)):
                found.add(pid)
    return found


def programs(root: int, profile: Profile, others: Container[int] = ()) -> list[int]:
    """The job's program, or each rank's: what our shells have started, or have turned into."""
    entries = [each for each in tree() if each.pid not in others]
    arguments = {each.pid: strings(each.pid, "cmdline") for each in entries}
    shells = {pid for pid, words in arguments.items() if any(word in profile.wrappers for word in words)}
    if root not in shells and not profile.rank_variable:
        return [root] if any(arguments.get(root, ())) else []  # It has no arguments while it is being loaded.
    started: dict[int, list[int]] = {}
    for each in entries:
        if each.parent in shells and each.pid not in shells:
            started.setdefault(each.parent, []).append(each.pid)
    # A shell may also run what the job's setup left behind, and the rest of a pipeline.
    name = os.path.basename(profile.program)
    named = {pid for pid, words in arguments.items() if name in map(os.path.basename, words)}
    found = []
    for children in started.values():
        found += [pid for pid in children if pid in named] or children
    return found
