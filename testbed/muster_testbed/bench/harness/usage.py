"""What processes use together, as the kernel counts it. Memory is in MB."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def resident(pids: Iterable[int]) -> float:
    return sum(_field(Path(f"/proc/{pid}/smaps_rollup").read_text(), "Rss") for pid in pids) / 1024


def proportional(pids: Iterable[int]) -> float:
    """A page that several processes share is divided among them."""
    return sum(_field(Path(f"/proc/{pid}/smaps_rollup").read_text(), "Pss") for pid in pids) / 1024


def peak(pids: Iterable[int]) -> float:
    return sum(_field(Path(f"/proc/{pid}/status").read_text(), "VmHWM") for pid in pids) / 1024


def forget_peak(pids: Iterable[int]) -> None:
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of the threads that are alive. The scheduler's own count is finer than the ticks of `stat`."""
    return sum(int(text.split()[0]) for text in _of_threads(pids, "schedstat")) / 1e9


def wake_ups(pids: Iterable[int]) -> int:
    return sum(_field(text, "voluntary_ctxt_switches") for text in _of_threads(pids, "status"))


def _of_threads(pids: Iterable[int], name: str) -> Iterator[str]:
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                yield (thread / name).read_text()


def _field(text: str, name: str) -> int:
    return int(text.partition(f"\n{name}:")[2].split()[0])
