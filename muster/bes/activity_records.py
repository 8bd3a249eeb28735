"""An errand is one job's stay at an endpoint. Its record is on disk before it is sent, so it is never sent twice."""

import fcntl
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from muster.bes.activities import Activity, ActivityStatus, FactoryAttributes
from muster.bes.client import BESClient, NotConnected
from muster.bes.soap import Element, Fault, PassingFault, UnknownActivity, descendant, text_of
from muster.bes.staging import new_secret
from muster.bes.transfer import Transfer
from muster.errors import Refused
from muster.files.atomic import replacing


class InDoubt(Refused):
    """There is no telling whether the endpoint has the job."""


class Record(Struct):
    id: str = field(default_factory=lambda: uuid.uuid4().urn)
    secret: str = field(default_factory=new_secret)
    address: str = ""
    """That of the staging server."""
    sent: bool = False
    """The endpoint may have it."""
    activity: str = ""
    ad: str = ""
    """For a job that came by GAHP, its ClassAd. The rest is for those too."""
    submitted: float = 0
    transfer: Transfer | None = None
    end: ActivityStatus | None = None
    """Once its outputs are delivered."""


class Errand:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.record = msgspec.json.decode((folder / "record").read_bytes(), type=Record)
        except FileNotFoundError:
            self.record = Record()

    @property
    def activity(self) -> Activity | None:
        return Activity(self.record.activity) if self.record.activity else None

    def save(self) -> None:
        with replacing(self.folder / "record", 0o600) as file:
            file.write(msgspec.json.encode(self.record))

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def send(self, client: BESClient, factory: FactoryAttributes, definition: Element, via: Sequence[str]) -> Activity:
        """Safe to repeat, after any error and after a crash."""
        record = self.record
        if activity := self.activity or (self.find(client) if record.sent and not factory.idempotent else None):
            return activity
        doubtful, record.sent = record.sent and factory.idempotent, True
        self.save()
        try:
            activity = client.create(definition, idempotent_id=record.id if factory.idempotent else None, via=via)
        except (NotConnected, Fault) as error:
            record.sent = doubtful or isinstance(error, PassingFault)
            self.save()
            raise
        return self._note(activity)

    def find(self, client: BESClient) -> Activity | None:
        """Look for it by its annotation, when the answer to its creation was lost."""
        factory = client.attributes(activities=True, resources=False)
        complete = len(factory.activities) >= factory.total_activities
        for activity, document in zip(factory.activities, client.documents(factory.activities), strict=True):
            if isinstance(document, Fault):
                complete &= not isinstance(document, PassingFault)
            elif self.record.id in text_of(descendant(document, "JobIdentification")):
                return self._note(activity)
        if not complete:
            raise InDoubt(f"{client.url} may have taken it, but did not say so and does not list all its activities")
        return None

    def _note(self, activity: Activity) -> Activity:
        self.record.activity = str(activity)
        self.save()
        return activity

    def call_off(self, client: BESClient) -> bool:
        """Ask for its end. Tells whether nothing more can be done: it has ended, or cannot be found."""
        try:
            activity = self.activity or (self.find(client) if self.record.sent else None)
        except InDoubt:
            return True
        if not activity:
            return True
        with suppress(Fault):  # One that has ended already may be refused. Its status settles it.
            client.terminate([activity])
        [status] = client.statuses([activity])
        return status.state.ended if isinstance(status, ActivityStatus) else isinstance(status, UnknownActivity)


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Tells whether the lock was free, and holds it if so."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            free = False
        else:
            free = True
        yield free


def errands_in(desk: Path) -> list[Errand]:
    return [Errand(record.parent) for record in sorted(desk.glob("*/record"))]


def end_orphans(desk: Path, client: BESClient) -> int:
    """Call off the errands whose proxies have died. Returns how many have yet to end."""
    left = 0
    for folder in (each.folder for each in errands_in(desk)):
        with suppress(FileNotFoundError), locked(folder / "lock") as orphaned:
            if not orphaned:
                continue
            errand = Errand(folder)
            if errand.call_off(client):
                errand.forget()
            else:
                left += 1
    return left
