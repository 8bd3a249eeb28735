"""The work that several benchmarks give to Muster, and the check that it was really done."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from muster import Client, State
from muster.errors import MusterError
from muster.messages.agent import JobStatus
from muster_testbed.bench.harness.figures import PATIENCE, REST, STAMP, SWEEP, Setting
from muster_testbed.grid import Grid, temporary_grid

TRUE = 'Executable = "/bin/true";'


@contextmanager
def warm_grid(setting: Setting) -> Iterator[Grid]:
    """A new home with default settings, whose daemons and pilot are up."""
    with temporary_grid({"bench": {"cpus": setting.slots}}, setting.parent) as grid:
        run(grid.client, [TRUE] * setting.slots)
        yield grid


@contextmanager
def empty_folder(setting: Setting) -> Iterator[Path]:
    """To submit from. It is on the disk of the homes, and outside them."""
    with tempfile.TemporaryDirectory(prefix="muster-", dir=setting.parent) as folder:
        yield Path(folder)


def run(client: Client, descriptions: Iterable[str]) -> list[JobStatus]:
    return finish(client, client.submit_many(descriptions))


def finish(client: Client, ids: list[str]) -> list[JobStatus]:
    """Wait for jobs or groups, which must be done, and at their first attempt."""
    statuses = client.wait(ids, timeout=PATIENCE)
    if wrong := [status for status in statuses if status.state is not State.DONE or status.attempts > 1]:
        raise MusterError(f"{len(wrong)} jobs were not done at their first attempt: {wrong[0]}")
    return statuses


def group_seconds(client: Client, size: int, submit: Callable[[], str]) -> float:
    """From the call of `submit` until the group that it names is done. Each member is checked afterwards."""
    began = time.perf_counter()
    (group,) = finish(client, [submit()])
    seconds = time.perf_counter() - began
    done = sum(member.state is State.DONE and member.attempts == 1 for member in client.members(group.id))
    if done != size:
        raise MusterError(f"{done} of {size} members were done at their first attempt: {group}")
    return seconds


def sweep_rate(client: Client, size: int) -> float:
    return size / group_seconds(client, size, lambda: client.submit(SWEEP.format(size=size)))


def array_rate(grid: Grid, folder: Path, size: int, *words: str) -> float:
    """From the start of `muster submit --array` in `folder`. `words` are its other options and its command."""

    def submit() -> str:
        command = grid.command("submit", "--array", f"1-{size}", *words)
        done = subprocess.run(command, env=grid.environment, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise MusterError(f"muster submit failed: {done.stderr.strip()}")
        return done.stdout.strip()

    return size / group_seconds(grid.client, size, submit)


def xargs_rate(setting: Setting, *command: str, folder: Path | None = None) -> float:
    """The floor. Each job's number, from 1, is its command's last word."""
    numbers = "".join(f"{number}\n" for number in range(1, setting.jobs + 1))
    began = time.perf_counter()
    subprocess.run(["xargs", f"-P{setting.slots}", "-n1", *command], input=numbers, text=True, cwd=folder, check=True)
    return setting.jobs / (time.perf_counter() - began)


def rate(client: Client, jobs: int, first: int = 0, attributes: str = "") -> float:
    """Jobs a second, from the submission to the last status."""
    # No two descriptions are the same, so that each is read, as those of real jobs are.
    descriptions = [f'{TRUE} Arguments = "{number}";{attributes}' for number in range(first, first + jobs)]
    began = time.perf_counter()
    run(client, descriptions)
    return jobs / (time.perf_counter() - began)


def latencies(client: Client, samples: int) -> list[float]:
    """Seconds from the call that submits a job to the time that its process prints."""
    description = f'Executable = "{STAMP[0]}"; Arguments = {{"{STAMP[1]}"}};'

    def sample() -> float:
        time.sleep(REST)
        began = time.time()
        job = client.submit(description)
        finish(client, [job])
        return float(client.logs(job)) - began

    return [sample() for _ in range(samples + 1)][1:]
