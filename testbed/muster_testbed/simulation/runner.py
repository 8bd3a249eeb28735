"""Running trials side by side, each in a process of its own: none leaves anything behind for the next."""

import gc
import os
import shutil
import signal
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from muster_testbed.simulation.home import Crash
from muster_testbed.simulation.trial import Outcome, Trial

_MEMORY = "/dev/shm"
_CPU_SECONDS = 120


class Runner:
    """Use it as a context, in a process that has no threads."""

    def __init__(self, workers: int, with_stories: bool = False) -> None:
        self._workers = workers
        self._with_stories = with_stories
        self._folder = Path(tempfile.mkdtemp(prefix="muster-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None))
        self._children: dict[int, tuple[int, Crash | None, Path]] = {}

    def __enter__(self) -> "Runner":
        # One trial here loads and compiles for all the others. Its dead processes must never be collected.
        gc.disable()
        self._warm_up = Trial(0, self._folder, gentle=True)
        self._warm_up.run()
        gc.freeze()
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        shutil.rmtree(self._folder, ignore_errors=True)

    def run(self, trials: Iterable[tuple[int, Crash | None]], gentle: bool = False) -> Iterator[Outcome]:
        for seed, crash in trials:
            if len(self._children) >= self._workers:
                yield self._reap()
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            if not (pid := os.fork()):
                self._be_child(seed, crash, gentle, folder)
            self._children[pid] = seed, crash, folder
        while self._children:
            yield self._reap()

    def _be_child(self, seed: int, crash: Crash | None, gentle: bool, folder: Path) -> None:
        try:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
            trial = Trial(seed, folder, crash, gentle)
            outcome = trial.run()
            if not self._with_stories:
                outcome.story = []
            (folder / "outcome").write_bytes(msgspec.json.encode(outcome))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _reap(self) -> Outcome:
        pid, status = os.wait()
        seed, crash, folder = self._children.pop(pid)
        try:
            return msgspec.json.decode((folder / "outcome").read_bytes(), type=Outcome)
        except FileNotFoundError:
            return Outcome(seed, crash, [f"the trial hung or crashed (wait status {status})"])
        finally:
            shutil.rmtree(folder, ignore_errors=True)
