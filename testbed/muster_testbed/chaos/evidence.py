"""What is known after a run: the jobs' own ledger, and beside it Muster's word on each job."""

import ast
import os
import shutil
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from muster import Client, MusterError, State
from muster.events import Kind
from muster.messages.agent import JobStatus
from muster.states import Code
from muster_testbed import trees
from muster_testbed.chaos.folders import Folder
from muster_testbed.chaos.work import STDOUT, Job, digest


class Record(NamedTuple):
    """A line that `job.sh` wrote."""

    position: int
    what: str
    name: str
    job_id: str
    attempt: str
    rank: str
    site: str
    nonce: str
    detail: str = ""


class Visit(NamedTuple):
    """What `tree_job.py` wrote."""

    folder: str
    seen: trees.Snapshot
    made: trees.Snapshot


@dataclass
class Word:
    """What Muster says of a job."""

    state: State
    code: str = ""
    reason: str = ""
    settled: bool = True
    events: Counter[str] = field(default_factory=Counter)
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each output."""
    nonces: list[str] = field(default_factory=list)
    """What the job printed: a nonce for each rank, or for each step."""
    attempts: int = 0
    accounts: list[tuple[int, str]] = field(default_factory=list)
    """The number and the outcome of each attempt in the JSS's ledger."""
    was_sent_ahead: bool = False
    """Its last dispatch went to the JSS before its parents were done."""


@dataclass
class Case:
    """A job whose submission was acknowledged."""

    job: Job
    id: str
    cancelled: bool = False
    """We asked for that, whether or not it was in time."""
    records: list[Record] = field(default_factory=list)
    word: Word | None = None
    place: Path | None = None
    """The folder of a command."""
    folder: Folder | None = None
    """What its user did there, if anything."""
    left: trees.Snapshot = field(default_factory=dict)
    """What its folder holds in the end."""
    visits: dict[str, Visit] = field(default_factory=dict)
    """By nonce."""

    def noted(self, what: str) -> list[Record]:
        return [record for record in self.records if record.what == what]


Cases = Mapping[str, Case]
Breaches = Iterator[str]


def read_ledger(path: Path) -> list[Record]:
    lines = path.read_text().splitlines()
    return [Record(position, *line.split()) for position, line in enumerate(lines)]


def gather(cases: dict[str, Case], ledger: Path, client: Client) -> None:
    accounts = _accounts(client)
    for case, status in zip(cases.values(), client.find([case.id for case in cases.values()]), strict=True):
        case.left = trees.snapshot(case.place) if case.place else {}
        case.word = _hear(case, status, client) if status else None
        if case.word and status:
            case.word.accounts = accounts[status.uri]
    records = defaultdict(list)
    for record in read_ledger(ledger):
        records[record.name].append(record)
    for name, case in cases.items():
        case.records = records[name]
        for end in case.noted("end") if case.folder else ():
            case.visits[end.nonce] = Visit(*ast.literal_eval((ledger.with_name("trees") / end.nonce).read_text()))


def _accounts(client: Client) -> dict[str, list[tuple[int, str]]]:
    """By the job's uri, as `muster export` gives them."""
    found = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        client.export(path := Path(folder) / "history.db")
        with closing(sqlite3.connect(path)) as history:
            for uri, attempt, outcome in history.execute("select uri, attempt, outcome from attempts order by attempt"):
                found[uri].append((attempt, outcome))
    return found


def _hear(case: Case, status: JobStatus, client: Client) -> Word:
    history = client.events(status.id)
    word = Word(status.state, status.reason_code, status.reason, status.settled, Counter(e.event for e in history))
    word.attempts = status.attempts
    word.was_sent_ahead = any("after" in each.details for each in [e for e in history if e.event == Kind.MATCH][-1:])
    if status.state is State.DONE and (
        case.place or case.job.only_prints
    ):  # Its outputs are to have come by themselves.
        word.nonces = client.logs(status.id).decode(errors="replace").split()
        word.files = {os.fsdecode(name): digest(content) for name, (*_, content) in case.left.items()}
    elif status.state is State.DONE:
        folder = tempfile.mkdtemp(prefix="muster-")
        try:
            for path in client.output(status.id, folder):
                word.files[path.name] = digest(path.read_bytes())
                if path.name == STDOUT:
                    word.nonces = path.read_text(errors="replace").split()
        except MusterError as error:
            word.reason = str(error)
        finally:
            shutil.rmtree(folder)
    return word


def tally(cases: dict[str, Case]) -> dict[str, int]:
    """Signs that the faults did hit the work."""
    events = sum((case.word.events for case in cases.values() if case.word), Counter[str]())
    starts = [sum(record.rank == "0" for record in case.noted("start")) for case in cases.values()]
    resumed = sum(bool(start.detail) for case in cases.values() for start in case.noted("start"))
    in_place = [visit.folder == str(c.folder.path) for c in cases.values() if c.folder for visit in c.visits.values()]
    return {
        "starts": sum(starts),
        "jobs started again": sum(count > 1 for count in starts),
        "starts from a checkpoint": resumed,
        "imports from an environment": sum(len(case.noted("imported")) for case in cases.values()),
        "nodes sent ahead": sum(case.word.was_sent_ahead for case in cases.values() if case.word),
        "resubmissions": events[Kind.RESUBMISSION],
        "suspensions": events[Kind.SUSPEND],
        "jobs with RetryCount = 0": sum(case.job.once for case in cases.values()),
        "commands run in place": sum(in_place),
        "commands run in scratch": in_place.count(False),
        "results put beside an edit": sum(c.word.code == Code.OUTPUT_BESIDE for c in cases.values() if c.word),
    }
