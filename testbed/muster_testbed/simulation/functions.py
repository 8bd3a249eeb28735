"""A named executor that dies now and then and is run again, in the requests that a real one makes, and its promises.

A call's payload is its name. Its value names it, its run, and the values of the calls that it was given.
"""

import asyncio
import hashlib
import random
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jdl import JobDescription
from jdl.groups import Column, Dependency, Sweep
from jdl.groups import Run as Members
from jdl.templates import mark
from muster.errors import Refused
from muster.files.manifest import CALL_FOLDER
from muster.messages import agent as m
from muster.messages import jss
from muster.messages.calls import CollectEnds, End, FindCalls, FollowJobs
from muster.messages.work import Call, InputFile, Work
from muster.states import State
from muster_testbed.simulation.programs import Run
from muster_testbed.simulation.user import User

_WORKER = b"a worker"
_RETRIES = 1000
"""So that no storm ends a call."""


def begin(run: Run, request: tuple[Any, ...]) -> None:
    """What a worker does with its keeper's request."""
    name, files, run.value_path, _ = request
    given = [Path(path).read_text().strip() for key, path in sorted(files.items()) if key.isdecimal()]
    run.value = f"{name}#{run.number}({','.join(given)})".encode().ljust(run.size)


class Script:
    """It maps a function, and then makes a few calls that each take an earlier one's value."""

    def __init__(self, user: User, chance: random.Random, broken: Callable[[str], None]) -> None:
        self._user, self._chance, self._broken = user, chance, broken
        self._parents: dict[str, str] = {f"m{number}": "" for number in range(chance.choice([3, 12, 50]))}
        for number in range(chance.randint(0, 3)):
            self._parents[f"c{number}"] = chance.choice(list(self._parents)[-3:])
        seconds, size = chance.choice(["0.02", "0.02", "1.5"]), chance.choice(["100", "100", "9000"])
        job = JobDescription(
            executable="work", argv=(seconds, "0", size), retry_count=_RETRIES, shallow_retry_count=_RETRIES
        )
        self._file = InputFile(f"{CALL_FOLDER}worker", hashlib.sha256(_WORKER).hexdigest(), len(_WORKER))
        self._work = Work(job, (self._file,))
        self.ids: dict[str, str] = {}
        self.values: dict[str, str] = {}
        self.effects: Counter[str] = Counter()

    async def run(self, delay: float) -> None:
        await asyncio.sleep(delay)
        for _ in range(self._chance.randint(0, 2)):
            try:
                async with asyncio.timeout(self._chance.choice([0.02, 0.3, 5]) * self._chance.random()):
                    await self._run_once()
            except TimeoutError:
                self._user.note("the executor's script is killed")
                self.effects["executor run again"] += 1
        await self._run_once()

    async def _run_once(self) -> None:
        call, follower, had = self._user.call, self._chance.randbytes(8).hex(), 0
        await call(FollowJobs(follower, [], is_first=True))
        while await call(jss.MissingInputs([self._file.sha256])):
            await call(jss.UploadMany({self._file.sha256: _WORKER}))
        await self._submit([name for name, parent in self._parents.items() if not parent], follower)
        for name in (name for name, parent in self._parents.items() if parent):
            await self._submit([name], follower)
        awaited = {job: name for name, job in self.ids.items()}
        while awaited:
            if (ends := await call(CollectEnds(follower, had, 20))) is None:
                follower, had = self._chance.randbytes(8).hex(), 0
                await call(FollowJobs(follower, list(awaited), is_first=True))
                continue
            had += len(ends)
            for end in (each for each in ends if each.id in awaited):
                await self._take(awaited.pop(end.id), end)

    async def _submit(self, names: list[str], follower: str) -> None:
        while None in (found := await self._user.call(FindCalls(names))):
            new = [name for name, job in zip(names, found, strict=True) if not job]
            request = m.SubmitJobs(self._chance.randbytes(8).hex(), "", [self._body(new)], m.Admission.ANY)
            request.follower, request.call_keys = follower, [new]
            try:
                (top,) = (await self._user.call(request)).ids
            except Refused:  # A request of a run that was killed has arrived meanwhile.
                continue
            self._note(new, [f"{top}.{place}" for place in range(len(new))] if new[1:] else [top])
            if new == names:
                return
        self._note(names, list(map(str, found)))
        await self._user.call(FollowJobs(follower, list(map(str, found))))

    def _note(self, names: list[str], ids: list[str]) -> None:
        for name, job in zip(names, ids, strict=True):
            if self.ids.setdefault(name, job) != job:
                self._broken(f"the call {name} is both job {self.ids[name]} and job {job}")

    def _body(self, names: list[str]) -> m.Single | m.GroupSpec:
        job, files = self._work.description, self._work.inputs
        if names[1:]:
            return Sweep((Members(Work(job, files, call=Call("i", mark(0))), len(names), (Column(tuple(names)),)),))
        parents = (self.ids[parent],) if (parent := self._parents[names[0]]) else ()
        return m.Single(Work(job, files, call=Call("i", names[0], parents), after=tuple(map(Dependency, parents))))

    async def _take(self, name: str, end: End) -> None:
        if end.state is not State.DONE or not end.has_value:
            self._broken(f"the call {name}, job {end.id}, is {end.state} with no value: {end.reason}")
            return
        content = end.file.content or await self._user.call(jss.ReadFile(end.file.key, 0)) if end.file else end.value
        value = content.decode().strip()
        if self.values.setdefault(name, value) != value:
            self._broken(f"the call {name} gave both {self.values[name]} and {value}")

    def check(self, runs: list[Run]) -> None:
        for name, parent in self._parents.items():
            found = re.fullmatch(rf"{name}#([0-9]+)\((.*)\)", self.values.get(name, ""))
            run = runs[int(found[1])] if found else None
            if not (found and run and run.completed and run.job == self.ids[name]):
                self._broken(f"the call {name} has the value {self.values.get(name)}, which no run of its job made")
            elif found[2] != self.values.get(parent, ""):
                self._broken(f"the call {name} was given {found[2]}, and not {self.values.get(parent)}")
            self.effects["value of a call collected"] += 1
